cbuffer arguments { float scale; uint count; };
StructuredBuffer<float> x;
RWStructuredBuffer<float> y;

[numthreads(GROUP_SIZE, 1, 1)]
void Saxpy(uint i : SV_DispatchThreadID)
{
    if (i < count)
        y[i] += scale * x[i];
}

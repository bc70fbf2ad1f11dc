"""HLSL shaders as dispatchables."""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest
from dispatching import EXAMPLES, call, model, resource, show, zeros

pytestmark = pytest.mark.skipif(
    not (importlib.util.find_spec("slangpy") and shutil.which("c++")), reason="needs slangpy and a C++ compiler"
)


def shading(source, resources, *arguments, groups=1, **bindings):
    """Binds each resource to the bind point of its name, unless `bindings` differ, and prints them all."""
    Path("shader.hlsl").write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    shader = {"type": "hlsl", "sourcePath": "shader.hlsl", "compilerArgs": ["-T", "cs_6_2", *arguments]}
    command = call("shader", **{name: name for name in resources} | bindings) | {"threadGroupCount": [groups, 1, 1]}
    return model(resources, {"shader": shader}, command, *map(show, resources))


def test_the_example(dispatch):
    assert dispatch(EXAMPLES / "saxpy.json").texts == {"y": "12.5, 25, 37.5, 50, 62.5"}


def test_views_macros_and_bounds(dispatch):
    Path("include").mkdir()
    Path("include/pair.hlsli").write_text("struct Pair { T a; T b; };")
    source = """
        #include "pair.hlsli"
        StructuredBuffer<Pair> pairs : register(t0);
        RWStructuredBuffer<half> sums;
        ByteAddressBuffer words;
        RWByteAddressBuffer doubled;
        [numthreads(N, 1, 1)] void Run(uint i : SV_DispatchThreadID) {
            sums[i] += pairs[i].a + pairs[i].b + 100;
            doubled.Store(4 * i, 2 * words.Load(4 * i) + 1);
        }"""
    resources = {
        "pairs": resource([1, 2, 3, 4, 5, 6], "FLOAT16"),
        "sums": zeros(5, "FLOAT16"),
        "words": resource([5, 6], "UINT32"),
        "doubled": zeros(3, "UINT32"),
    }
    arguments = ["-E", "Run", "-DN=2", "-D", "T=float16_t", "-I", "include", "-enable-16bit-types", "-O3"]
    views = {
        "pairs": {"name": "pairs", "elementOffset": 1},
        "sums": {"name": "sums", "elementOffset": 1, "elementCount": 3},
    }
    # Far more threads than elements: Direct3D reads zeros there, and drops the writes.
    printed = dispatch(shading(source, resources, *arguments, groups=60000, **views), "-r", 2)
    assert (printed.numbers("sums"), printed.numbers("doubled")) == ([0, 214, 222, 200, 0], [11, 13, 1])


def test_constants_are_packed_as_hlsl_packs_them(dispatch):
    source = """
        struct Inner { float a; float2 b; };
        cbuffer packed { float one; float2 two; float2 next; float list[2]; half tail;
                         Inner inner; float2x3 m; bool no; };
        ConstantBuffer<Inner> typed;
        min16float loose;
        RWStructuredBuffer<float> y;
        [numthreads(1, 1, 1)] void main() {
            float found[] = { one, two.y, next.x, list[1], tail, inner.b.x, m[1][0], m[0][2], no, typed.b.y, loose };
            for (int i = 0; i < 11; ++i) y[i] = found[i];
        }"""
    counting = resource({"valueCount": 64, "valueStart": 0, "valueDelta": 1})
    resources = {"packed": counting, "typed": counting, "$Globals": resource([42]), "y": zeros(11)}
    assert dispatch(shading(source, resources)).numbers("y") == [0, 2, 4, 12, 13, 17, 21, 28, 1, 2, 42]


def test_typed_buffers_convert_their_formats(dispatch):
    source = """
        Buffer<float4> colours;
        Buffer<float4> halves;
        RWBuffer<float2> levels;
        RWBuffer<int> small;
        [numthreads(1, 1, 1)] void main() {
            levels[1] = colours[1].zw * halves[1].xw;
            small[0] = 1000;
        }"""
    resources = {
        "colours": resource([0, 0, 0, 0, 1, 2, 200, 51], "UINT8"),
        "halves": resource([9, 0.5], "FLOAT16"),
        "levels": resource([7, 8, 9, 9], "UINT8"),
        "small": resource([0, -3], "INT8"),
    }
    formats = {"colours": "DXGI_FORMAT_R8G8B8A8_UNORM", "levels": "R8G8_UNORM"}
    printed = dispatch(shading(source, resources, **{x: {"name": x, "format": kind} for x, kind in formats.items()}))
    assert (printed.numbers("levels"), printed.numbers("small")) == ([7, 8, 100, 51], [127, -3])


def body(statement, declarations=""):
    return f"RWStructuredBuffer<float> result; {declarations}\n[numthreads(1, 1, 1)] void main() {{ {statement} }}"


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (body("result[0] = missing;"), [], "shader.hlsl:2:49: undefined identifier 'missing'"),
        (body(""), ["-E", "Main"], "no entry point 'Main' with numthreads; did you mean 'main'?"),
        (body(""), ["-D"], "compilerArgs[2]: -D must be followed by its value"),
        (body("", "Texture2D<float> picture;"), [], "only single buffers can be bound"),
        (body("").replace("result", "results"), [], "bindings.result: there is no bind point 'result'; did you mean"),
        (body("").replace("float", "float4"), [], "1 elements of 16 bytes from element 0 do not fit in the 4 bytes"),
        (body("", "cbuffer c { row_major float2x3 m; };"), [], "row_major is not supported"),
    ],
    ids=range(7),
)
def test_mistakes(refused, source, arguments, message):
    assert message in refused(shading(source, {"result": zeros(1)}, *arguments))


def test_what_the_cpu_cannot_do(refused):
    message = refused(shading(body("GroupMemoryBarrierWithGroupSync();"), {"result": zeros(1)}), "-a", "cpu")
    assert "uses GroupMemoryBarrierWithGroupSync, which Slang's cpu device cannot do" in message


def test_without_slangpy(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "slangpy", None)
    assert "install Directrix with the extra [hlsl]" in refused(shading(body(""), {"result": zeros(1)}))

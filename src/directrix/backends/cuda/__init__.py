"""The CUDA back end: Triton as a compiler only, with kernels launched through the driver."""

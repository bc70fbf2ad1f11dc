"""Back ends emit and launch kernels. They know primitives, never operators."""

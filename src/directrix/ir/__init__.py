"""The intermediate representation: sizes, scalar expressions, tensor programs and kernels."""

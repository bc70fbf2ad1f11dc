"""The CPU back end: explicit vector LLVM IR, compiled by llvmlite and run by a team of threads."""

"""The CPU backend: vectorized kernels emitted as LLVM IR and JIT-compiled with llvmlite."""

"""An LLVM IR builder, vector math on top of it, and JIT compilation to machine code."""

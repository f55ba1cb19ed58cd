"""Kernel definitions. They emit LLVM IR, and neither compile nor run it."""

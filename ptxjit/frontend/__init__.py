"""CPython bytecode to typed SSA, and the analyses of it. No LLVM and no CUDA."""

"""Vectorised, threaded machine code through LLVM."""

"""Writing a lowered kernel as LLVM text."""

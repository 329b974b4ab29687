"""What compiled regions run on: an LLVM builder, the run-time library, and the layout of Python objects."""

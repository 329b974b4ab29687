"""From a syntax tree and the types of live values to the LLVM text of a region."""

"""The emitter, which turns a syntax tree and the kinds of the live values into the LLVM text of a region.

To "write" something here is to append its instructions to the function that is being built. Throughout, `e` is the
`Emitter` and `f` is its `ir.Function`. A `str` is usually an LLVM value: a register or a constant.
"""

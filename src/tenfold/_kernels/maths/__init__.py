"""Element-wise operations, written in the IR's primitives."""

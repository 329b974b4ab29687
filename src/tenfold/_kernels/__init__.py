"""The kernel IR, and the maths functions that are written once in it."""

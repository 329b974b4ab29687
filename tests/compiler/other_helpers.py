"""A helper that lives in another module than its callers, with globals of its own."""

HALF = 0.5


def midpoint(a, b):
    return (a + b) * HALF

"""Contractions that have tiled operands. `einsum` chooses among four ways, and each of the others is one of them."""

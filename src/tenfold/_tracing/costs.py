"""Estimates of NumPy's time, as measured on one core of an AMD EPYC. They depend on shapes and dtypes alone."""

from __future__ import annotations

import math
from collections.abc import Callable

from tenfold._graph.kinds import (
    CHECK,
    CONCAT,
    CONTRACT,
    GATHER,
    IOTA,
    LIBRARY,
    MAP,
    REDUCE,
    SCAN,
    SCATTER,
    TOP,
    UPDATE,
    VIEW,
)
from tenfold._graph.node import Kind, Node
from tenfold._graph.operations import HEAVY, MODERATE

# Costs are in seconds, and `A_CALL` reads as "seconds a call".
A_CALL = 6e-7
SELECTING, COMPACTING = 2e-9, 7e-10  # to select an element by a mask, in NumPy and in our own loop
_A_BYTE, _A_BYTE_PAST_CACHE, _CACHE = 3.5e-11, 9e-11, 1 << 19  # for each byte of an operation's result
_A_BYTE_IN_BLAS = 1.2e-11  # for each byte of an operand, which BLAS reads on every core
_A_MATRIX = 5e-8  # for each matrix in a stack, since each is a call of BLAS
_A_ROW, _SHORT_ROW = 1e-8, 64  # NumPy starts a loop for each row that it cannot join to the next
# For each element of a moderate or a heavy operation, and for each byte of a product's dtype in BLAS.
_MODERATE, _HEAVY, _A_PRODUCT = 4e-10, 2.5e-9, 2.2e-12


def copying(nbytes: int) -> float:
    return nbytes * (_A_BYTE if nbytes < _CACHE else _A_BYTE_PAST_CACHE)


def _rows(shape: tuple[int, ...]) -> float:
    """The overhead of NumPy's loops over short rows."""
    last = next((extent for extent in reversed(shape) if extent > 1), 1)
    return _A_ROW * math.prod(shape) / last if last < _SHORT_ROW else 0


def _map(node: Node) -> float:
    cost, inputs = node.detail.cost, node.inputs
    is_joined = all([x.size == 1 or (x.size == node.size and x.kind is not VIEW) for x in inputs])
    each = _HEAVY if cost >= HEAVY else _MODERATE * (cost >= MODERATE or len(inputs) > 2)
    moved = copying(node.size * max([x.dtype.itemsize for x in (node, *inputs)]))
    return moved + each * node.size * (1 + 3 * (node.dtype.kind == "c")) + (0 if is_joined else _rows(node.shape))


def _contraction(node: Node) -> float:
    each = _A_PRODUCT * node.dtype.itemsize if node.dtype.kind in "fc" else 1e-9  # BLAS has no integer products
    read = _A_BYTE_IN_BLAS * sum([x.nbytes for x in node.inputs])
    calls = _A_MATRIX * math.prod(node.shape[:-2])
    return each * math.prod(node.detail.domain) + read + calls + copying(node.nbytes) / 3


SECONDS: dict[Kind, Callable[[Node], float]] = {
    MAP: _map,
    CONCAT: lambda node: copying(node.nbytes) + 6 * A_CALL,
    UPDATE: lambda node: copying(node.detail.size * node.dtype.itemsize) + _rows(node.detail.shape),
    REDUCE: lambda node: copying(node.inputs[0].nbytes) * 0.7 + (2 * _rows(node.inputs[0].shape) if node.shape else 0),
    CONTRACT: _contraction,
    SCAN: lambda node: 2.5e-9 * node.inputs[0].size,
    TOP: lambda node: 2e-9 * node.inputs[0].size,
    GATHER: lambda node: 2e-9 * node.size,
    SCATTER: lambda node: 3e-9 * node.inputs[1].size,
    **dict.fromkeys((IOTA, VIEW, CHECK, LIBRARY), lambda _: 0),  # a trace would save nothing on these
}


def seconds(node: Node) -> float:
    return SECONDS[node.kind](node) if node.inputs and not node.kind.is_virtual else 0

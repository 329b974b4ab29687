"""Estimates of NumPy's time, as measured on one core of an AMD EPYC. They depend on shapes and dtypes alone."""

from __future__ import annotations

import math

from tenfold._graph.node import CONCAT, CONTRACT, GATHER, MAP, REDUCE, SCAN, SCATTER, TOP, UPDATE, VIEW, Node
from tenfold._graph.operations import HEAVY, MODERATE

A_CALL = 6e-7
SELECTING, COMPACTING = 2e-9, 7e-10  # an element by a mask, in NumPy and in our own loop
_A_BYTE, _A_BYTE_PAST_CACHE, _CACHE = 3.5e-11, 9e-11, 1 << 19  # of an operation's result
_A_BYTE_IN_BLAS = 1.2e-11  # of an operand, which it reads on every core
_A_MATRIX = 5e-8  # in a stack, each of which is a call of BLAS
_A_ROW, _SHORT_ROW = 1e-8, 64  # NumPy starts a loop for each row that it cannot join to the next
_AN_ELEMENT = {SCAN: 2.5e-9, GATHER: 2e-9, SCATTER: 3e-9, TOP: 2e-9}
_MODERATE, _HEAVY, _A_PRODUCT = 4e-10, 2.5e-9, 2.2e-12  # the last for each byte of the dtype


def copying(nbytes: int) -> float:
    return nbytes * (_A_BYTE if nbytes < _CACHE else _A_BYTE_PAST_CACHE)


def _rows(shape: tuple[int, ...]) -> float:
    last = next((extent for extent in reversed(shape) if extent > 1), 1)
    return _A_ROW * math.prod(shape) / last if last < _SHORT_ROW else 0


def is_for_blas(node: Node) -> bool:
    return node.kind is CONTRACT and node.dtype.kind in "fc"


def seconds(node: Node) -> float:
    kind, inputs = node.kind, node.inputs
    if kind is MAP:
        cost, is_joined = (
            node.detail.cost,
            all([x.size == 1 or (x.size == node.size and x.kind is not VIEW) for x in inputs]),
        )
        each = _HEAVY if cost >= HEAVY else _MODERATE * (cost >= MODERATE or len(inputs) > 2)
        moved = copying(node.size * max([x.dtype.itemsize for x in (node, *inputs)]))
        return moved + each * node.size * (1 + 3 * (node.dtype.kind == "c")) + (0 if is_joined else _rows(node.shape))
    if kind is REDUCE:
        return copying(inputs[0].nbytes) * 0.7 + (2 * _rows(inputs[0].shape) if node.shape else 0)
    if kind is CONTRACT:
        each = _A_PRODUCT * node.dtype.itemsize if is_for_blas(node) else 1e-9
        read = _A_BYTE_IN_BLAS * sum([x.nbytes for x in inputs])
        calls = _A_MATRIX * math.prod(node.shape[:-2])
        return each * math.prod(node.detail.domain) + read + calls + copying(node.nbytes) / 3
    if kind is UPDATE:
        return copying(node.detail.size * node.dtype.itemsize) + _rows(node.detail.shape)
    if kind in _AN_ELEMENT:
        return _AN_ELEMENT[kind] * (node if kind is GATHER else inputs[kind is SCATTER]).size
    return copying(node.nbytes) + 6 * A_CALL if kind is CONCAT else 0

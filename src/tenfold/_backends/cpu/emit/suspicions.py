"""Cheap tests for floating-point errors. If none of them fires, the notes that they cover have no error."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from tenfold._backends.cpu.lowering import Note
from tenfold._base.dtypes import FLOAT16, DType
from tenfold._kernels import faults
from tenfold._kernels.maths.floats import at_least, is_infinite, is_nan
from tenfold._kernels.values import Value, constant, number_of

_POLYNOMIAL = ("add", "subtract", "multiply", "square")
_LEAST_LIMIT = 24  # an exponent; ordinary data must not count as large


def findings(value: Value) -> Iterator[tuple[int, Value]]:
    """A note's flags, and exactly when to raise each."""
    note: Note = value.detail
    parts = value.operands[1:]
    if note.operation is None:
        yield note.flag, faults.either(map(is_infinite, parts))
        yield note.flag + 1, faults.either(map(is_nan, parts))
        return
    following = iter(parts)
    result, *operands = [number_of([next(following) for _ in range(count)]) for count in note.counts]
    for kind, condition in faults.conditions(note.operation, operands, result, note.dtype):
        yield note.flag + faults.KINDS.index(kind), condition


def _results(value: Value) -> tuple[Value, ...]:
    return value.operands[1 : 1 + value.detail.counts[0]]


def on_integers(notes: Sequence[Value]) -> list[Value]:
    """The exact conditions for the errors of the notes on integers."""
    return [condition for x in notes if not faults.is_inexact(x.detail.dtype) for _, condition in findings(x)]


def totals(notes: Sequence[Value], trusts_heirs: bool) -> list[Value]:
    """For each dtype, a sum that is finite only if every result is. Heirs among these notes are always trusted."""
    here = {value.detail.flag for value in notes}
    parts: dict[DType, dict[Value, None]] = {}
    for value in notes:
        heir = value.detail.heir
        if faults.is_inexact(value.detail.dtype) and (heir is None or not (trusts_heirs or heir in here)):
            for part in _results(value):
                parts.setdefault(part.dtype, {})[part] = None
    return [functools.reduce(operator.add, each) for each in parts.values()]


def despite_nans(notes: Sequence[Value]) -> list[Value]:
    """Tests that do not fire for a NaN which only spreads from an operand.

    Sums and products have no error while the numbers that go into them are small enough, so only those are tested.
    """
    sizes: dict[Value, tuple[int, int]] = {}  # (a, b): the value is at most 2**(a * limit + b)
    tested: dict[DType, dict[Value, None]] = {}
    limits: dict[DType, int] = {}
    found = []
    for value in [x for x in notes if faults.is_inexact(x.detail.dtype)]:
        note, results = value.detail, _results(value)
        operands, dtype = value.operands[1 + len(results) :], results[0].dtype
        room = int(np.finfo(FLOAT16 if note.dtype is FLOAT16 else dtype).maxexp) - 1
        limits[dtype] = min(limits.get(dtype, room), room)
        if note.operation is None:
            leaves = () if value.operands[0] in sizes and results == value.operands[:1] else results
        elif note.operation in _POLYNOMIAL:
            given = [sizes.get(part, (1, 0)) for part in operands]
            size = _grown(note, given)
            if (room - size[1]) // size[0] < _LEAST_LIMIT:
                given = [(1, 0)] * len(operands)
                leaves, size = operands, _grown(note, given)
            else:
                leaves = tuple([part for part in operands if part not in sizes])
            sizes[value], limits[dtype] = size, min(limits[dtype], (room - size[1]) // size[0])
        else:
            leaves = results
            found += [condition for flag, condition in findings(value) if flag == note.flag + len(faults.KINDS) - 1]
        for leaf in leaves:
            tested.setdefault(leaf.dtype, {})[leaf] = None
    for dtype, each in tested.items():
        # Those that vary least come first, so that their part is hoisted.
        magnitudes = [abs(leaf) for leaf in sorted(each, key=lambda leaf: leaf.axes.bit_count())]
        found.append(functools.reduce(at_least, magnitudes, constant(0, dtype)) > 2.0 ** limits.get(dtype, 0))
    return found


def _grown(note: Note, sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The bound on a sum's or a product's size, from the bounds on its operands."""
    parts = note.counts[0]
    first, second = [tuple(map(max, zip(*each, strict=True))) for each in (sizes[:parts], sizes[-parts:])]
    if note.operation in ("add", "subtract"):
        return max(first[0], second[0]), max(first[1], second[1]) + 1
    return first[0] + second[0], first[1] + second[1] + parts

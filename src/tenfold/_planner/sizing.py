"""A kernel's extents, strides and offsets, as a function of the sizes of a few entries.

Steps that differ only in their entries' ids, such as those of a model's layers, share the function and its results.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tenfold._graph.kinds import INPUT
from tenfold._graph.layout import row_major
from tenfold._kernels.kernel import Kernel
from tenfold._planner.indices import AXIS, EXTENT, INDEXED, START, Polynomial
from tenfold._planner.program import Entry, Geometry
from tenfold._planner.translation import KernelStep, Reference, Step

# A reference at one size: its strides, its offset, and each (view, axis, factor) by which a view's start moves that.
Addressing: TypeAlias = tuple[tuple[int, ...], int, list[tuple[int, int, int]]]


class _Access(NamedTuple):
    """A reference, with entries numbered within its step."""

    entry: int | None  # None if its coordinate counts elements
    itemsize: int  # of an input, whose strides are given in bytes; 0 for a row-major buffer
    coordinates: tuple[Polynomial, ...]
    indices: int


class Formula(NamedTuple):
    extents: tuple[tuple[int, int], ...]
    accesses: tuple[_Access, ...]

    def evaluate(self, sizes: Geometry) -> tuple[tuple[int, ...], list[Addressing]]:
        extents = tuple([sizes[entry][0][axis] for entry, axis in self.extents])
        return extents, [_addressing(each, len(extents), sizes) for each in self.accesses]


class Sizing(NamedTuple):
    kernel: Kernel  # equal kernels are one object here, which makes them quick to compare
    evaluate: functools._lru_cache_wrapper[tuple[tuple[int, ...], list[Addressing]]]  # given the sizes of `sized_by`
    sized_by: list[int]
    entry_ids: list[int]  # what the numbers of views stand for


def sizings(entries: Sequence[Entry], steps: Sequence[Step], spares: Mapping[int, int]) -> list[Sizing | None]:
    shared = functools.cache(lambda formula: functools.lru_cache(4)(formula.evaluate))
    kernels: dict[Kernel, Kernel] = {}

    def sizing(step: KernelStep) -> Sizing:
        numbers: dict[int, int] = {}

        def number(entry_id: int) -> int:
            return numbers.setdefault(entry_id, len(numbers))

        def renumbered(coordinate: Polynomial) -> Polynomial:
            return tuple(
                [
                    (tuple([(kind, number(x) if kind >= START else x, y) for kind, x, y in symbols]), factor)
                    for symbols, factor in coordinate
                ]
            )

        def access(reference: Reference) -> _Access:
            entry_id, coordinates = reference.entry_id, tuple(map(renumbered, reference.coordinates))
            if entry_id is None or reference.flat:
                return _Access(None, 0, coordinates, reference.indices)
            is_input = entry_id not in spares and entries[entry_id].kind is INPUT
            itemsize = entries[entry_id].dtype.itemsize if is_input else 0
            return _Access(number(entry_id), itemsize, coordinates, reference.indices)

        extents = tuple([(number(entry_id), axis) for entry_id, axis in step.extents])
        formula = Formula(extents, tuple(map(access, step.references)))
        sized_by = [spares.get(entry_id, entry_id) for entry_id in numbers]
        return Sizing(kernels.setdefault(step.kernel, step.kernel), shared(formula), sized_by, list(numbers))

    return [sizing(step) if isinstance(step, KernelStep) else None for step in steps]


def _units(access: _Access, sizes: Geometry) -> Iterable[int]:
    """How many elements apart the values of each coordinate are in memory."""
    if access.entry is None:
        return (1,)
    shape, strides = sizes[access.entry]
    return [stride // access.itemsize for stride in strides] if access.itemsize else row_major(shape).strides


def _addressing(access: _Access, rank: int, sizes: Geometry) -> Addressing:
    strides, offset, moves = [0] * (rank + access.indices), 0, []
    for coordinate, unit in zip(access.coordinates, _units(access, sizes), strict=True):
        for symbols, factor in coordinate:
            kind, first, second = symbols[0] if symbols else (EXTENT, 0, 0)
            known = symbols[1:] if kind <= START else symbols
            amount = unit * factor * math.prod([sizes[entry][which != EXTENT][axis] for which, entry, axis in known])
            if kind == AXIS:
                strides[first] += amount
            elif kind == INDEXED:
                strides[rank + first] += amount
            elif kind == START:
                moves.append((first, second, amount))
            else:
                offset += amount
    return tuple(strides), offset, moves

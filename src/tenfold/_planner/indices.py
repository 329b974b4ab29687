"""Index maps: which element of a value a kernel needs at each point of its axes.

A coordinate is a polynomial in the kernel's axes and in the numbers that a program leaves out. It is linear in the
axes and in the starts. Equal polynomials name the same element at every size.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from tenfold._base.dtypes import Shape
from tenfold._planner.program import LONG, Entry, ViewForm

# A symbol is (AXIS, axis, 0), (INDEXED, which of an access's indices, 0), or (START, STEP or EXTENT, entry id,
# axis). They sort with the linear kinds first.
AXIS, INDEXED, START, STEP, EXTENT = range(5)
Symbol: TypeAlias = tuple[int, int, int]
# Sorted terms, each a product of symbols and a factor.
Polynomial: TypeAlias = tuple[tuple[tuple[Symbol, ...], int], ...]

ZERO: Polynomial = ()


def number(value: int) -> Polynomial:
    return (((), value),) if value else ZERO


def symbol(kind: int, first: int, second: int = 0) -> Polynomial:
    return ((((kind, first, second),), 1),)


def total(parts: Iterable[Polynomial]) -> Polynomial:
    terms: dict[tuple[Symbol, ...], int] = {}
    for part in parts:
        for symbols, factor in part:
            terms[symbols] = terms.get(symbols, 0) + factor
    return tuple(sorted([term for term in terms.items() if term[1]]))


def product(left: Polynomial, right: Polynomial) -> Polynomial:
    return total([((tuple(sorted(a + b)), x * y),) for a, x in left for b, y in right])


def extent(entries: Sequence[Entry], entry_id: int, axis: int) -> Polynomial:
    known = entries[entry_id].shape[axis]
    return symbol(EXTENT, entry_id, axis) if known == LONG else number(known)


def axes_in(*coordinates: Polynomial) -> int:
    """The kernel's axes on which these coordinates depend, as a bit set."""
    axes = 0
    for coordinate in coordinates:
        for symbols, _ in coordinate:
            if symbols and symbols[0][0] == AXIS:
                axes |= 1 << symbols[0][1]
    return axes


class Index(NamedTuple):
    """Which element of a value is meant, as a polynomial for each coordinate."""

    coordinates: tuple[Polynomial, ...]
    flat: bool = False  # there is one coordinate, the row-major position
    guards: tuple[tuple[int, int], ...] = ()  # (concat, piece): the element exists only where these are chosen


def moving_axes(shape: Shape) -> list[int]:
    return [axis for axis, length in enumerate(shape) if length != 1]


@functools.lru_cache(1024)
def identity(shape: Shape, axes: tuple[int, ...] | None = None) -> Index:
    """Each axis longer than 1 runs along the next of `axes`, by default 0, 1, 2, ..."""
    following = iter(range(len(shape)) if axes is None else axes)
    return Index(tuple([ZERO if length == 1 else symbol(AXIS, next(following)) for length in shape]))


def broadcast(index: Index, shape: Shape) -> Index:
    """The index of an operand with this shape. Under a flat index, operands have one element or are not broadcast."""
    if index.flat:
        return index if moving_axes(shape) else Index((ZERO,) * len(shape), False, index.guards)
    coordinates = index.coordinates[len(index.coordinates) - len(shape) :]
    if 1 in shape:
        coordinates = tuple([ZERO if length == 1 else c for length, c in zip(shape, coordinates, strict=True)])
    return Index(coordinates, False, index.guards if shape else ())


def through_view(form: ViewForm, index: Index, base: Shape) -> Index:
    """The base's index for an element of a view.

    A flat index passes only through a view that reshapes, or that repeats one element.
    """
    if index.flat:
        return broadcast(index, base)
    moves = [
        coordinate
        if step == 1
        else product(coordinate, symbol(STEP, form.entry_id, axis) if step is None else number(step))
        for axis, (coordinate, step) in enumerate(zip(index.coordinates, form.steps, strict=True))
    ]
    if form.targets is None:
        return Index((total([symbol(START, form.entry_id, 0), *moves]),), True, index.guards)
    coordinates = []
    for axis, whole in enumerate(form.whole):
        along = [move for move, target in zip(moves, form.targets, strict=True) if target == axis]
        coordinates.append(total(along if whole else [symbol(START, form.entry_id, axis), *along]))
    return Index(tuple(coordinates), False, index.guards)


def coordinates_in_pieces(entries: Sequence[Entry], entry_id: int, index: Index) -> list[Polynomial]:
    """A concat's coordinate on its axis, counted from the start of each piece."""
    axis = entries[entry_id].detail
    coordinates = [index.coordinates[axis]]
    for piece in entries[entry_id].inputs[:-1]:
        coordinates.append(total([coordinates[-1], product(number(-1), extent(entries, piece, axis))]))
    return coordinates


def pieces_read(entries: Sequence[Entry], entry_id: int, index: Index) -> list[tuple[int, Index]]:
    """Each piece of a concat, with the element that is read of it wherever that piece is chosen."""
    entry, reads = entries[entry_id], []
    for order, (piece, coordinate) in enumerate(
        zip(entry.inputs, coordinates_in_pieces(entries, entry_id, index), strict=True)
    ):
        coordinates = (*index.coordinates[: entry.detail], coordinate, *index.coordinates[entry.detail + 1 :])
        inside = Index(coordinates, False, (*index.guards, (entry_id, order)))
        reads.append((piece, broadcast(inside, entries[piece].shape)))
    return reads


def indexed(axes: Sequence[int | None], index: Index, shape: Shape) -> Index:
    """The element that a gather reads or a scatter writes, at a point of its domain."""
    count = itertools.count()
    coordinates = [symbol(INDEXED, next(count)) if axis is None else index.coordinates[axis] for axis in axes]
    return broadcast(Index(tuple(coordinates), False, index.guards), shape)


def reduced_axes(entries: Sequence[Entry], entry_id: int) -> list[int]:
    """The axes of a reduction's operand that need a loop."""
    shape = entries[entries[entry_id].inputs[0]].shape
    return [axis for axis in entries[entry_id].detail.axes if shape[axis] != 1]


def into_reduction(entries: Sequence[Entry], entry_id: int, index: Index, loops: Iterable[int]) -> Index:
    """The operand's index, when the reduced axes run along these loops."""
    entry = entries[entry_id]
    shape, reduced = entries[entry.inputs[0]].shape, entry.detail.axes
    coordinates = list(index.coordinates)
    if len(coordinates) != len(shape):
        for axis in reduced:
            coordinates.insert(axis, ZERO)
    for axis, loop in zip(reduced_axes(entries, entry_id), loops, strict=False):
        coordinates[axis] = symbol(AXIS, loop)
    return Index(tuple(coordinates))

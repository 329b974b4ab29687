"""Choosing tiles. Smaller ones store fewer mirror images and zeros, and larger ones cost less to list and to copy."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Sequence

from tenfold._base.dtypes import Array
from tenfold._structure.axes import Tiling, cut
from tenfold._structure.groups import SymmetryGroup
from tenfold._structure.tiles import extents_of

_TILE_COST, _ROW_COST = 4096, 16  # bytes that a tile's share of the lists and loops is taken to cost, and a row's
_MOST_EXCESS = 1.38  # times the elements that a symmetry leaves distinct; for two pairs of axes, 35% of the dense size
_SMALLEST_TILE = 32  # elements, on average; listing smaller ones would take more memory than they save
_MOST_CHOICES = 3  # sets of related axes that each get an edge of their own


def cost(keys: Array, tilings: Sequence[Tiling], itemsize: int) -> int:
    return int(extents_of(keys, tilings).prod(1).sum()) * itemsize + max(len(keys), 1) * _TILE_COST


def _cycles(order: Sequence[int], classes: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """The class and the length of each cycle of a permutation."""
    found, seen = [], set[int]()
    for axis in range(len(order)):
        before = len(seen)
        while axis not in seen:
            seen.add(axis)
            axis = order[axis]
        found += [(classes[axis], len(seen) - before)] * (len(seen) > before)
    return tuple(sorted(found))


@functools.lru_cache(1024)
def for_symmetry(axes: tuple[Tiling, ...], group: SymmetryGroup, itemsize: int) -> tuple[Tiling, ...]:
    """These axes, cut further where that lets a symmetry save memory. Related axes must have the same tiles."""
    classes = [min([element.order[axis] for element in group]) for axis in range(len(axes))]
    related = sorted({each for each in classes if classes.count(each) > 1})
    kinds = collections.Counter([_cycles(element.order, classes) for element in group])

    def stored(sizes: dict[int, list[int]], power: int) -> float:
        """The stored tiles, or with a power of 1 their elements, by Burnside's lemma."""
        fixed = [
            n * math.prod([sum([x ** (power * length) for x in sizes[own]]) for own, length in kind])
            for kind, n in kinds.items()
        ]
        return sum(fixed) / len(group)

    # Powers of two make the tiles of different tensors nest. More than 64 tiles along an axis would save little.
    edges = [
        [1 << n for n in range((axes[x].edge // 64).bit_length(), (2 * axes[x].edge - 1).bit_length())] for x in related
    ]
    choices = (
        itertools.product(*edges) if len(edges) <= _MOST_CHOICES else itertools.zip_longest(*edges, fillvalue=1 << 62)
    )
    most, ranked = _MOST_EXCESS * math.prod([each.extent for each in axes]) / len(group), []
    for choice in choices:
        cuts = {own: cut(axes[own].bounds, edge) for own, edge in zip(related, choice, strict=True)}
        sizes = {own: cuts.get(own, axes[own]).sizes.tolist() for own in classes}
        tiles, elements, last = stored(sizes, 0), stored(sizes, 1), sizes[classes[-1]]
        price = elements * (itemsize + _ROW_COST * len(last) / sum(last)) + tiles * _TILE_COST
        is_tiny = elements < _SMALLEST_TILE * tiles
        ranked.append(((tiles * is_tiny, max(elements, most), price), cuts))
    best = min(ranked, key=lambda each: each[0])[1]
    return tuple(
        [x.recut(best[own].bounds, x.is_chosen) if own in best else x for x, own in zip(axes, classes, strict=True)]
    )

"""A tensor's logical and physical layouts, as users see them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tenfold._base.dtypes import INT64, Shape
from tenfold._base.errors import IndexingError
from tenfold._graph import boxes, build
from tenfold._graph.kinds import TILED
from tenfold._graph.node import Node
from tenfold._runtime import explain
from tenfold._structure import groups
from tenfold._structure.declarations import declarations_of
from tenfold._structure.tiles import Structure, Tiling
from tenfold._tensor.arguments import integer
from tenfold._tensor.tensor import Tensor, wrap

_PICTURE, _MOST_CELLS = 320, 64  # pixels and squares along the longer side


@dataclass(frozen=True)
class Logical:
    """What the user said of a tensor, or what was derived. Sparsity that was derived is "auto"."""

    shape: Shape
    symmetry: tuple[Any, ...] = ()
    sparsity: Any = None


def logical_of(node: Node) -> Logical:
    if node.kind is not TILED:
        return Logical(node.shape)
    structure = node.detail
    return Logical(
        node.shape, declarations_of(structure.group), structure.sparsity or (None if structure.is_full else "auto")
    )


def _checked(index: Any, length: int, what: str) -> int:
    if not -length <= (number := integer(index, what)) < length:
        raise IndexingError(f"{what} {number} is out of bounds for size {length}")
    return number % length


class Shard(NamedTuple):
    slices: tuple[slice, ...]
    place: str  # "memory", "disk", "cluster", a file's name or a GPU


class Physical:
    """The tiles that tenfold chose. It is indexed by a tile, for all of it, or by that and a place within it."""

    def __init__(self, node: Node) -> None:
        self._node, rank = node, len(node.shape)
        whole = [Tiling(np.array([0, extent])) for extent in node.shape]
        is_tiled = node.kind is TILED
        self._structure = (
            node.detail if is_tiled else Structure(whole, groups.trivial(rank), np.zeros((1, rank), INT64))
        )
        self.tile_edges: Shape = self._structure.edges
        self.tile_bounds = tuple([tuple(each.bounds.tolist()) for each in self._structure.tilings])
        self.grid: Shape = tuple([each.count for each in self._structure.tilings])
        self.stored_tiles = len(self._structure.keys)
        self.nbytes = self.stored_tiles * math.prod(self.tile_edges) * node.dtype.itemsize

    @property
    def shards(self) -> tuple[Shard, ...]:
        """The parts that it would be computed in under the present options, or else the one that it is in.

        Those of a tiled tensor are parts of its stack of tiles.
        """
        node = self._node.stored
        edges, place = explain.shards_of(node)
        parts = boxes.tiles(boxes.whole(node.shape), edges) if node.size else [boxes.whole(node.shape)]
        return tuple([Shard(tuple([slice(span.start, span.stop) for span in box]), place) for box in parts])

    def locate(self, index: Any) -> tuple[int, ...]:
        """An element's tile, and then its place within that."""
        if len(index := tuple(index)) != len(self.grid):
            raise IndexingError(f"{len(index)} indices do not name an element of shape {self._node.shape}")
        positions = [_checked(x, extent, "index") for x, extent in zip(index, self._node.shape, strict=True)]
        tiles = [int(tiling.tiles_of(x)) for tiling, x in zip(self._structure.tilings, positions, strict=True)]
        return (*tiles, *[x - bounds[tile] for x, bounds, tile in zip(positions, self.tile_bounds, tiles, strict=True)])

    def __getitem__(self, key: Any) -> Tensor:
        key, rank = key if isinstance(key, tuple) else (key,), len(self.grid)
        if len(key) < rank:
            raise IndexingError(f"a tile of this tensor has {rank} indices, not {len(key)}")
        tiles = [_checked(x, count, "tile") for x, count in zip(key, self.grid, strict=False)]
        slices = [slice(*bounds[tile : tile + 2]) for bounds, tile in zip(self.tile_bounds, tiles, strict=True)]
        tile = wrap(build.reshape(self._node, self._node.shape))[tuple(slices)].copy()
        return tile[key[rank:]] if key[rank:] else tile

    def __iter__(self) -> Iterator[Tensor]:
        """Every tile of the grid in row-major order, whether it is stored, mirrored or zero."""
        return map(self.__getitem__, itertools.product(*map(range, self.grid)))

    def __len__(self) -> int:
        return math.prod(self.grid)

    def __reversed__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, itertools.product(*[range(count)[::-1] for count in self.grid]))

    def __repr__(self) -> str:
        dense, edges = self._node.nbytes, " x ".join(map(str, self.tile_edges))
        return (
            f"{self.stored_tiles:,} of {math.prod(self.grid):,} tiles of {edges or 1} stored: "
            f"{self.nbytes:,} bytes, {self.nbytes / (dense or 1):.1%} of dense"
        )

    def _repr_html_(self) -> str:
        """The first half of the axes run down and the rest across. Stored tiles are dark, and their images pale."""
        half = len(self.grid) // 2
        sides = np.array([math.prod(self.grid[:half]), math.prod(self.grid[half:])])
        cells = np.minimum(sides, _MOST_CELLS)
        numbers, _, elements = self._structure.images
        squares = []
        for colour, chosen in (("#b9d3ee", numbers[elements > 0]), ("#1f5fa8", numbers[elements == 0])):
            positions = np.stack(np.divmod(chosen, sides[1]), axis=1) * cells // sides
            path = "".join([f"M{column} {row}h.9v.9h-.9z" for row, column in np.unique(positions, axis=0).tolist()])
            squares.append(f'<path fill="{colour}" d="{path}"/>')
        height, width = (cells * _PICTURE // cells.max()).tolist()
        frame = f'<rect width="{cells[1]}" height="{cells[0]}" fill="#f3f3f3"/>'
        opening = f'<svg width="{width}" height="{height}" viewBox="0 0 {cells[1]} {cells[0]}">'
        return f"<div>{opening}{frame}{''.join(squares)}</svg><p>{self!r}</p></div>"

"""A tensor's logical and physical layouts, as users see them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tenfold._base.dtypes import BOOL, Shape
from tenfold._base.errors import IndexingError
from tenfold._graph import boxes, build
from tenfold._graph.kinds import TILED
from tenfold._graph.layout import Layout, row_major
from tenfold._graph.node import Node
from tenfold._runtime import explain
from tenfold._structure import assigning, moving, reading, sectors, sums, views
from tenfold._structure.declarations import declarations_of
from tenfold._structure.tiles import Structure, numbers_of
from tenfold._tensor.arguments import integer
from tenfold._tensor.cell import Cell
from tenfold._tensor.tensor import Tensor, wrap

_PICTURE, _MOST_CELLS = 320, 64  # pixels and squares along the longer side


@dataclass(frozen=True)
class Logical:
    """What the user said of a tensor, or what was derived. Sparsity that was derived is "auto", or has labels."""

    shape: Shape
    symmetry: tuple[Any, ...] = ()
    sparsity: Any = None


def logical_of(node: Node) -> Logical:
    symmetry = declarations_of(sums.group_of(node)) if node.size > 1 else ()
    if node.kind is not TILED:
        return Logical(node.shape, symmetry)
    structure, given = node.detail, node.detail.sparsity
    found = given if isinstance(given, sectors.Sectors) else sectors.declaration_of(structure) or given
    return Logical(node.shape, symmetry, found or (None if structure.is_full else "auto"))


def _checked(index: Any, length: int, what: str) -> int:
    if not -length <= (number := integer(index, what)) < length:
        raise IndexingError(f"{what} {number} is out of bounds for size {length}")
    return number % length


class Shard(NamedTuple):
    slices: tuple[slice, ...]
    place: str  # "memory", "disk", "cluster", a file's name or a GPU


class Physical:
    """A tensor's tiles. It is indexed by a tile, for all of it, or by that and a place within it.

    Assigning to a tile changes its mirror images too, so the tensor keeps its symmetry.
    """

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._source, self._read = tensor, (tensor._base_node, tensor._logical_layout), tensor._read()

    @property
    def _node(self) -> Node:
        source = self._tensor._base_node, self._tensor._logical_layout
        if source != self._source or not source[0].kind.is_virtual:
            self._source, self._read = source, self._tensor._read()
        return self._read

    @property
    def _structure(self) -> Structure:
        if (node := self._node).kind is TILED:
            return node.detail  # type: ignore[no-any-return]
        whole = moving.one_tile(row_major(node.shape), node.size)
        return Structure(whole.tilings, whole)

    @property
    def grid(self) -> Shape:
        """The number of tiles along each axis."""
        return tuple([each.count for each in self._structure.tilings])

    @property
    def tile_edges(self) -> Shape:
        """The longest edge of a tile along each axis."""
        return self._structure.edges

    @property
    def shape(self) -> Shape:
        """The range of each index: the grid, and then the edges."""
        return self.grid + self.tile_edges

    @property
    def tile_bounds(self) -> tuple[Shape, ...]:
        """Where the tiles start along each axis, and then its length. Interleaved sectors are counted in turn."""
        return tuple([tuple(each.bounds.tolist()) for each in self._structure.tilings])

    @property
    def stored_tiles(self) -> int:
        return len(self._structure.keys)

    @property
    def nbytes(self) -> int:
        return self._node.stored.nbytes

    @property
    def shards(self) -> tuple[Shard, ...]:
        """The parts that it would be computed in under the present options, or else the one that it is in.

        Those of a tiled tensor are parts of its buffer of tiles.
        """
        node = self._node.stored
        edges, place = explain.shards_of(node)
        parts = boxes.tiles(boxes.whole(node.shape), edges) if node.size else [boxes.whole(node.shape)]
        return tuple([Shard(tuple([slice(span.start, span.stop) for span in box]), place) for box in parts])

    def locate(self, index: Any) -> tuple[int, ...]:
        """An element's tile, and then its place within that."""
        tilings = self._structure.tilings
        if len(index := tuple(index)) != len(tilings):
            raise IndexingError(f"{len(index)} indices do not name an element of shape {self._node.shape}")
        pairs = [(each, _checked(x, each.extent, "index")) for each, x in zip(tilings, index, strict=True)]
        tiles = [int(each.tiles_of(x)) for each, x in pairs]
        return (
            *tiles,
            *[int(each.slots_of(x) - each.bounds[tile]) for (each, x), tile in zip(pairs, tiles, strict=True)],
        )

    def _split(self, key: Any) -> tuple[Shape, tuple[Any, ...]]:
        key, grid = key if isinstance(key, tuple) else (key,), self.grid
        if len(key) < len(grid):
            raise IndexingError(f"a tile of this tensor has {len(grid)} indices, not {len(key)}")
        return tuple([_checked(x, count, "tile") for x, count in zip(key, grid, strict=False)]), key[len(grid) :]

    def region(self, *tile: int) -> tuple[Any, ...]:
        """The key that takes this tile from the tensor, or from an ndarray: slices, or else the arrays of `np.ix_`."""
        pairs = list(zip(self._structure.tilings, self._split(tile)[0], strict=True))
        slices = tuple([slice(*each.bounds[at : at + 2].tolist()) for each, at in pairs])
        if all([each.order is None for each, _ in pairs]):
            return slices
        return np.ix_(
            *[each.positions_in(np.arange(x.start, x.stop)) for (each, _), x in zip(pairs, slices, strict=True)]
        )

    def _tile(self, key: Shape) -> Node:
        if (node := self._node).kind is not TILED:
            return node
        own = node.detail.packing
        exists, rows, elements = own.find(numbers_of(np.array([key]), own.tilings))
        shape = tuple([int(each.sizes[at]) for each, at in zip(own.tilings, key, strict=True)])
        if not exists[0]:
            return build.full(shape, 0, node.dtype)
        block, element = own.blocks(rows, elements), own.group[elements[0]]
        values = build.view(node.stored, Layout(shape, tuple(block.strides[0].tolist()), int(block.offsets[0])))
        return values if element.is_plain else reading.mapped("add", reading.mirrored(values, element), 0)

    def __getitem__(self, key: Any) -> Tensor:
        tile, within = self._split(key)
        return wrap(self._tile(tile))[within] if within else wrap(self._tile(tile))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._tensor._check_writable()
        key, within = self._split(key)
        if (node := self._node).kind is not TILED:
            self._tensor[within or ...] = value
            return
        tile = wrap(self._tile(key))
        tile[within or ...] = value
        written = wrap(build.full(tile.shape, not within, BOOL))
        if within:
            written[within] = True
        self._write(assigning.with_tile(node, key, reading.dense(tile._read(), "assignment"), written._read()))

    def _write(self, value: Node) -> None:
        """Replace the tensor by a value of the same symmetry. A view's base keeps what the view has of its own."""
        tensor, base = self._tensor, self._tensor._base_node
        if tensor._node is None and type(tensor._cell) is Cell and base.kind is TILED:
            tensor._cell.write(row_major(base.shape), views.with_symmetric_part(base, tensor._layout, value))
        else:
            tensor._write(value)

    def keys(self) -> list[Shape]:
        """The index of each stored tile, in row-major order. The rest are zero, or mirror images of these."""
        return sorted(map(tuple, self._structure.keys.tolist()))

    def items(self) -> Iterator[tuple[Shape, Tensor]]:
        """Each stored tile's index, with a copy of it."""
        return ((key, self[key]) for key in self.keys())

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
        numbers, _, elements = self._structure.packing.images
        squares = []
        for colour, chosen in (("#b9d3ee", numbers[elements > 0]), ("#1f5fa8", numbers[elements == 0])):
            positions = np.stack(np.divmod(chosen, sides[1]), axis=1) * cells // sides
            path = "".join([f"M{column} {row}h.9v.9h-.9z" for row, column in np.unique(positions, axis=0).tolist()])
            squares.append(f'<path fill="{colour}" d="{path}"/>')
        height, width = (cells * _PICTURE // cells.max()).tolist()
        frame = f'<rect width="{cells[1]}" height="{cells[0]}" fill="#f3f3f3"/>'
        opening = f'<svg width="{width}" height="{height}" viewBox="0 0 {cells[1]} {cells[0]}">'
        return f"<div>{opening}{frame}{''.join(squares)}</svg><p>{self!r}</p></div>"

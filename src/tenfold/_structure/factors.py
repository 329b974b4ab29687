"""Factorising a tiled matrix sector by sector.

A sector is a set of rows and columns that no stored tile joins to any other. LAPACK factorises each, and the new axis
between the factors gets a tile for each sector. Its positions are in NumPy's order, so its tiles interleave.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

from tenfold._backends.blocks.programs import FIRST_OPERAND, RESULT, BlockProgram
from tenfold._backends.threads import side_by_side
from tenfold._base.dtypes import INT64, Array, DType
from tenfold._base.locks import lock
from tenfold._graph import build
from tenfold._graph.node import Node
from tenfold._runtime.evaluation import data_of
from tenfold._structure import axes, groups, moving, reading, sectors
from tenfold._structure.axes import Labels, Tiling
from tenfold._structure.building import without_zeros
from tenfold._structure.memo import remembered
from tenfold._structure.tiles import Packing, Structure, connected, laid_end_to_end, packing, spread

# In cubes of the sectors' sizes: the least work that is worth a second thread, and that BLAS's threads speed up.
_LEAST_SHARED, _LEAST_THREADED = 1 << 16, 1 << 27

_blas = functools.cache(threadpoolctl.ThreadpoolController)


class _Lines(NamedTuple):
    """The rows or the columns of a matrix, by sector."""

    sectors: Array  # of each tile
    starts: Array  # of each tile, within its sector's matrix
    totals: Array  # of each sector

    def positions(self, tiling: Tiling) -> list[Array]:
        """For each sector, the position of each of its lines."""
        slots = np.argsort(np.repeat(self.sectors, tiling.sizes), stable=True)
        return np.split(tiling.positions_in(slots), np.cumsum(self.totals)[:-1])


@remembered
def _gathering(source: Packing, alike: bytes, dtype: DType) -> tuple[BlockProgram, _Lines, _Lines]:
    """The program that lays out each sector as a matrix. `alike` has pairs of tiles that must be in the same one.

    There the tiles of the rows are numbered first, and then those of the columns.
    """
    (rows, columns), keys = source.tilings, source.image_keys
    links = np.vstack([keys + np.array([0, rows.count]), np.frombuffer(alike, INT64).reshape(-1, 2)])
    found = connected(rows.count + columns.count, *links.T)
    down, across = (
        _Lines(own, *laid_end_to_end(x.sizes, own, found.max() + 1))
        for x, own in zip(source.tilings, np.split(found, [rows.count]), strict=True)
    )
    areas, own, program = down.totals * across.totals, down.sectors[keys[:, 0]], BlockProgram(dtype, 1)
    strides, program.size = np.stack([across.totals[own], own * 0 + 1], 1), int(areas.sum())
    offsets = (np.cumsum(areas) - areas)[own] + down.starts[keys[:, 0]] * strides[:, 0] + across.starts[keys[:, 1]]
    moving.fill(program, (FIRST_OPERAND, RESULT), source.blocks(*source.images[1:]), offsets, strides, program.size)
    return program, down, across


def _flows(structure: Structure) -> Array | None:
    """The charge that each tile of the rows brings in, and then that each of the columns takes on, if they have any."""
    if (model := sectors.model_charges(structure.tilings)) is None:
        return None
    rows, columns = (each.labels for each in structure.tilings)
    total = sectors.charges_of(structure.keys[:1], structure.tilings) if rows else 0
    return np.vstack(
        [*([rows.flows()] if rows else []), *([model.reduced(total - columns.flows())] if columns else [])]
    )


class Sectored:
    """A tiled matrix of floats, computed now and taken apart into the matrices of its sectors."""

    def __init__(self, node: Node, is_square: bool = False) -> None:
        if is_square and (own := node.detail.tilings)[0].bare is not own[1].bare:
            node = reading.retiled(node, axes.alike(*own))
        self.rows, self.columns = node.detail.tilings
        alike = np.arange(self.rows.count)[: self.rows.count * is_square, None] + np.array([0, self.rows.count])
        self._flows = _flows(node.detail)
        if self._flows is not None:  # tiles of one charge are one sector
            firsts: dict[tuple[int, ...], int] = {}
            flows = enumerate(self._flows.tolist(), 0 if self.rows.labels else self.rows.count)
            alike = np.vstack([alike, [(firsts.setdefault(tuple(x), at), at) for at, x in flows]])
        program, self.down, self.across = _gathering(node.detail.packing, alike.astype(INT64).tobytes(), node.dtype)
        flat = program(data_of(node.stored)) if program.size else np.empty(0, node.dtype)
        parts = np.split(flat, np.cumsum(self.down.totals * self.across.totals)[:-1])
        self.matrices = [x.reshape(m, n) for x, m, n in zip(parts, self.down.totals, self.across.totals, strict=True)]

    def each(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """The function's result for each matrix. The largest are begun first."""
        calls = [functools.partial(function, *each) for each in zip(self.matrices, *arguments, strict=True)]
        works = [each.size * min(each.shape) for each in self.matrices]
        if max(works) >= _LEAST_THREADED and max(works) > sum(works) / 2:
            return [call() for call in calls]
        order = sorted(range(len(calls)), key=works.__getitem__, reverse=True)
        # BLAS's own threads gain little on small matrices, and would then spin while ours multiply.
        # Threads take turns: limits that overlap are restored wrongly, and only the thread that set one can lift it.
        with lock, _blas().limit(limits=1, user_api="blas"):
            is_shared = sum(works) - max(works) >= _LEAST_SHARED
            results = side_by_side([calls[at] for at in order]) if is_shared else [calls[at]() for at in order]
        found = dict(zip(order, results, strict=True))
        return [found[at] for at in range(len(calls))]

    @property
    def is_mixed(self) -> bool:
        """Whether a sector has rows with different labels, or columns if only those have any."""
        labels, lines = (self.rows.labels, self.down) if self.rows.labels else (self.columns.labels, self.across)
        owners = lines.sectors.tolist()
        return labels is not None and len(set(zip(owners, labels.names, strict=True))) > len(set(owners))

    def _labels(self) -> Labels | None:
        """A label for each sector, as the new axis of the left factor has it. That factor gets no charge of its own."""
        sides = [(x.labels, lines) for x, lines in ((self.rows, self.down), (self.columns, self.across)) if x.labels]
        if not sides or self.is_mixed:
            return None
        labels = Labels(tuple([name for own, _ in sides for name in own.names]), is_inferred=sides[0][0].is_inferred)
        if self._flows is not None:
            hidden = [x.labels.flows() for x in self.rows.factors if x.extent == 1 < self.rows.extent and x.labels]
            hidden = hidden if self.rows.labels else []
            direction = sides[0][0].direction * (-1 if self.rows.labels else 1)
            labels = sides[0][0].with_flows(-self._flows - sum(hidden), direction)
        owners = np.concatenate([lines.sectors for _, lines in sides]).tolist()
        names = dict(zip(owners[::-1], labels.names[::-1], strict=True))
        return labels._replace(names=tuple([names.get(x, labels.names[0]) for x in range(len(self.matrices))]))

    def factors(self, lefts: Sequence[Array], rights: Sequence[Array] | None, ours: Array, theirs: Array) -> list[Node]:
        """The factors, whose new axes take their next vector from each of these sectors in turn.

        `lefts` has each sector's vectors as columns, and `rights` as rows. In `theirs`, -1 gives a row of zeros.
        """
        count, shared, labels = len(self.matrices), min(len(ours), len(theirs)), self._labels()
        # Vectors that only complete a basis can come from different sectors on the two sides. They follow the others.
        is_usual = ours[:shared] == theirs[:shared]
        kinds = np.where(is_usual, ours[:shared], (ours[:shared] + 1) * (count + 1) + theirs[:shared] + 1)
        found: list[Node] = []
        for own, vectors, tiling, lines in (
            (ours, lefts, self.rows, self.down),
            (theirs, rights, self.columns, self.across),
        ):
            if vectors is not None:
                tiles = np.append(kinds, (count + 1) ** 2 + own[shared:])
                _, firsts, tiles = np.unique(tiles, return_index=True, return_inverse=True)
                named = np.append(ours[:shared], own[shared:])[firsts]
                new = axes.grouped(tiles, axes.labels_at(labels, named))
                found.append(_factor(vectors, tiling, lines, new, own[new.positions_in(new.bounds[:-1])], not found))
        return found


def _sectored(node: Node, is_square: bool = False) -> Sectored:
    """The sectors of a matrix. Tiles of zeros are looked for only if some tile joins different labels."""
    matrix = Sectored(node, is_square)
    if matrix.is_mixed and 0 < len((sparser := without_zeros(node)).detail.keys) < len(node.detail.keys):
        return Sectored(sparser, is_square)
    return matrix


def _factor(vectors: Sequence[Array], old: Tiling, lines: _Lines, new: Tiling, sectors: Array, is_left: bool) -> Node:
    """A factor, whose buffer is each sector's matrix in turn. `sectors` has the sector of each tile of the new axis."""
    used = np.flatnonzero(sectors >= 0)
    used = used[np.argsort(new.positions_in(new.bounds[used]))]
    starts, totals = laid_end_to_end(new.sizes[used], sectors[used], len(vectors))
    parts = [x[:, :n] if is_left else x[:n] for x, n in zip(vectors, totals.tolist(), strict=True)]
    areas, order = lines.totals * totals, np.argsort(lines.sectors, stable=True)
    counts = np.bincount(lines.sectors, minlength=len(vectors))
    which, places = spread((np.cumsum(counts) - counts)[sectors[used]], counts[sectors[used]])
    own, keys = sectors[used][which], np.stack([order[places], used[which]], 1)
    within, strides = np.stack([lines.starts[order[places]], starts[which]], 1), np.ones((len(own), 2), INT64)
    strides[:, 0] = (totals if is_left else lines.totals)[own]
    tilings, (keys, within) = (
        (old, new) if is_left else (new.reversed, old),
        [x[:, :: 1 if is_left else -1] for x in (keys, within)],
    )
    offsets, rows = (np.cumsum(areas) - areas)[own] + (within * strides).sum(1), np.lexsort(keys.T[::-1])
    found = packing(tilings, groups.trivial(2), keys[rows], offsets[rows], strides[rows], int(areas.sum()))
    return reading.tiled(Structure(tilings, found), build.adopt(np.concatenate([each.ravel() for each in parts])))


def _owners(counts: Sequence[int] | Array) -> Array:
    return np.repeat(np.arange(len(counts)), counts)


def _svd(matrix: Array, full_matrices: bool, compute_uv: Any = True) -> Any:
    if matrix.size:
        return np.linalg.svd(matrix, full_matrices, compute_uv)
    values = np.zeros(0, matrix.real.dtype)
    bases = [np.eye(extent, extent * full_matrices, dtype=matrix.dtype) for extent in matrix.shape]
    return (bases[0], values, bases[1].T) if compute_uv else values


def singular_values(node: Node) -> Array:
    values = np.concatenate(Sectored(node).each(functools.partial(_svd, full_matrices=False, compute_uv=False)))
    return np.append(-np.sort(-values), np.zeros(min(node.shape) - len(values), values.dtype))


def _spare(own: Array, other: Array, wanted: int) -> Array:
    """The sectors of this many vectors beyond those that LAPACK gives a sector with these numbers of lines."""
    return _owners(np.maximum(own - other, 0))[:wanted]


def svd(node: Node, full_matrices: bool) -> tuple[Node, Array, Node]:
    """As NumPy's. Where the sectors have fewer singular values than the matrix, the rest are zero."""
    matrix = _sectored(node)
    heights, widths = matrix.down.totals, matrix.across.totals
    rank = int(np.minimum(heights, widths).sum())
    counts = [(extent if full_matrices else min(node.shape)) - rank for extent in node.shape]
    spares = _spare(heights, widths, counts[0]), _spare(widths, heights, counts[1])
    lefts, values, rights = zip(
        *matrix.each(_svd, np.isin(np.arange(len(heights)), np.concatenate(spares)).tolist()), strict=True
    )
    order = np.argsort(-(joined := np.concatenate(values)), stable=True)
    u, vh = matrix.factors(lefts, rights, *[np.append(_owners(list(map(len, values)))[order], each) for each in spares])
    return u, np.append(joined[order], np.zeros(min(node.shape) - rank, joined.dtype)), vh


def truncated_svd(node: Node, count_of: Callable[[Array], int]) -> tuple[Node, Array, Node]:
    """The factors for the largest singular values, and all those values. `count_of` says how many to keep."""
    matrix = _sectored(node)
    lefts, values, rights = zip(*matrix.each(functools.partial(_svd, full_matrices=False)), strict=True)
    order = np.argsort(-(joined := np.concatenate(values)), stable=True)
    kept = _owners(list(map(len, values)))[order[: count_of(joined[order])]]
    u, vh = matrix.factors(lefts, rights, kept, kept)
    return u, joined[order], vh


def _qr(matrix: Array, positions: Array, is_complete: bool) -> tuple[Array, Array]:
    if not matrix.size:
        return np.eye(len(matrix), len(matrix) * is_complete, dtype=matrix.dtype), matrix[:0]
    order = np.argsort(positions)
    q, r = np.linalg.qr(matrix[:, order], "complete" if is_complete else "reduced")
    return q, r[:, np.argsort(order)]


def qr(node: Node, is_complete: bool) -> list[Node]:
    """As NumPy's. The rows of R are in the order of their first columns, which makes it triangular."""
    matrix = _sectored(node)
    heights, widths, columns = matrix.down.totals, matrix.across.totals, matrix.across.positions(matrix.columns)
    ranks = np.minimum(heights, widths)
    spare = _spare(heights, widths, (node.shape[0] if is_complete else min(node.shape)) - int(ranks.sum()))
    lefts, rights = zip(*matrix.each(_qr, columns, np.isin(np.arange(len(ranks)), spare).tolist()), strict=True)
    owners = _owners(ranks)[np.argsort(np.concatenate([np.sort(x)[:n] for x, n in zip(columns, ranks, strict=True)]))]
    return matrix.factors(lefts, rights, np.append(owners, spare), np.append(owners, spare * 0 - 1))


def _eigh(triangle: Any, has_vectors: bool, matrix: Array, positions: Array) -> tuple[Array, Any]:
    order = np.argsort(positions)  # a triangle is one of positions
    matrix = matrix[np.ix_(order, order)]
    if not has_vectors:
        return np.linalg.eigvalsh(matrix, triangle), None
    values, vectors = np.linalg.eigh(matrix, triangle)
    return values, vectors[np.argsort(order)]


def eigh(node: Node, triangle: str, has_vectors: bool) -> tuple[Array, Node | None]:
    matrix = _sectored(node, is_square=True)
    found = matrix.each(functools.partial(_eigh, triangle, has_vectors), matrix.down.positions(matrix.rows))
    values, vectors = zip(*found, strict=True)
    order = np.argsort(joined := np.concatenate(values), stable=True)
    owners = _owners(list(map(len, values)))[order]
    return joined[order], matrix.factors(vectors, None, owners, owners)[0] if has_vectors else None

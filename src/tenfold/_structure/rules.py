"""Giving a node that reads tiles a structure of its own: views, assignments and reductions, and the choice of rule."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tenfold._base.dtypes import INT64, Array
from tenfold._base.errstate import run_with
from tenfold._graph import build, indexed
from tenfold._graph.contractions import working_dtype
from tenfold._graph.elementwise import cast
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
    TILED,
    TOP,
    UPDATE,
    VIEW,
)
from tenfold._graph.layout import Layout, by_axis, row_major
from tenfold._graph.node import Kind, Node, new_node
from tenfold._graph.reductions import reduce
from tenfold._kernels.monoids import Monoid
from tenfold._structure import groups, maps, reading
from tenfold._structure.tiles import (
    OUTSIDE,
    Structure,
    Tiling,
    cut,
    every_key,
    keys_of,
    numbers_of,
    orbits_of,
    representatives,
)

# A reader of more than 1 / _SMALL_PART of the elements takes the dense form, which is faster for each element.
_SMALL_PART = 8


def _selection(layout: Layout, base: tuple[int, ...]) -> tuple[list[range], list[int | None]] | None:
    """The positions that a layout takes on each axis of its base, and the base's axis for each of its own.

    Returns None for a layout that is more than slices and a transpose, such as a diagonal or a broadcast.
    """
    if (axes := by_axis(layout, base)) is None:
        return None
    sources = list(axes.targets)
    moving = [source for source in sources if source is not None]
    if len(set(moving)) < len(moving) or any([x is None and n > 1 for x, n in zip(sources, layout.shape, strict=True)]):
        return None
    taken = [range(start, start + 1) for start in axes.starts]
    for source, step, extent in zip(sources, axes.steps, layout.shape, strict=True):
        if source is not None:
            taken[source] = range(axes.starts[source], axes.starts[source] + step * extent, step)
    return taken, sources


def _pieces(tiling: Tiling, taken: range) -> tuple[Tiling, Array]:
    """Cut some positions of an axis where its tiling does. Returns their tiling, and each piece's original tile."""
    tiles = tiling.tiles_of(np.arange(taken.start, taken.stop, taken.step))
    bounds = np.concatenate([[0], np.flatnonzero(np.diff(tiles)) + 1, [len(tiles)]])
    return Tiling(bounds), tiles[bounds[:-1]]


def _counting(shape: tuple[int, ...], axis: int) -> Node:
    return build.adopt(np.arange(shape[axis], dtype=INT64).reshape(-1, *[1] * (len(shape) - 1 - axis)))


def _picked(node: Node, coordinates: list[Node]) -> Node:
    return build.broadcast_to(reading.elements_at(node.inputs[0], coordinates), node.shape)


def _gather(node: Node) -> Node | None:
    """Read a few elements straight from the tiles. A gather from the dense form would store all of that."""
    if node.inputs[0].kind is not TILED or node.size * _SMALL_PART > node.inputs[0].size:
        return None
    indices = iter([reading.dense(index, node.name) for index in node.inputs[1:]])
    return _picked(node, [next(indices) if axis is None else _counting(node.shape, axis) for axis in node.detail])


def _across_axes(node: Node) -> Node | None:
    """Read a small view that crosses axes, such as a diagonal, straight from the tiles."""
    (base,), (shape, strides, offset) = node.inputs, node.detail
    if node.size * _SMALL_PART > base.size:
        return None
    flat = reading.mapped("add", reading.dot([_counting(shape, axis) for axis in range(len(shape))], strides), offset)
    units = zip(row_major(base.shape).strides, base.shape, strict=True)
    steps = [(reading.mapped("floor_divide", flat, max(unit, 1)), extent) for unit, extent in units]
    return _picked(node, [reading.mapped("remainder", *pair) for pair in steps])


def _view(node: Node) -> Node | None:
    (base,), old = node.inputs, node.inputs[0].detail
    if (found := _selection(node.detail, base.shape)) is None:
        return _across_axes(node)
    (taken, sources), rank = found, len(base.shape)
    pieces = list(map(_pieces, old.tilings, taken))
    keys, tilings = np.empty_like(old.image_keys), [tiling for tiling, _ in pieces]
    for axis, (_, tiles) in enumerate(pieces):
        renumbered = np.full(old.tilings[axis].count, OUTSIDE)
        renumbered[tiles] = np.arange(len(tiles))
        keys[:, axis] = renumbered[old.image_keys[:, axis]]
    keys = keys[(keys != OUTSIDE).all(axis=1)]
    kept = groups.keeping(old.group, [(each, axis in sources) for axis, each in enumerate(taken)])
    is_whole = all([each == range(extent) for each, extent in zip(taken, base.shape, strict=True)])
    cut_out = old if is_whole else Structure(tilings, kept, representatives(keys, tilings, kept))
    group = groups.derived(groups.on_axes(kept, sources), node.dtype.kind == "c")
    if len({each.order for each in groups.on_axes(kept, sources)}) > len(group):
        cut_out, group = Structure(tilings, groups.trivial(rank), keys), groups.trivial(len(sources))
    columns = [cut_out.keys[:, 0] * 0 if x is None else cut_out.keys[:, x] for x in sources]
    new = [cut((0, 1), 1) if x is None else tilings[x] for x in sources]
    structure = Structure(new, group, np.stack(columns, axis=1) if columns else cut_out.keys[:, :0])
    if not len(keys):
        return reading.zeros(structure, node.dtype) if node.size > 1 else build.full(node.shape, 0, node.dtype)
    indices = [
        np.where(x == OUTSIDE, x, own.start + x * own.step) for x, own in zip(cut_out.positions(), taken, strict=True)
    ]
    stack = base.inputs[0] if cut_out is old else reading.windows(base, indices)
    strides = row_major(stack.shape).strides
    moved = (strides[0], *[0 if x is None else strides[x + 1] for x in sources])
    stack = build.view(stack, Layout((stack.shape[0], *structure.edges), moved, 0))
    return reading.compact(reading.tiled(structure, stack)) if node.size > 1 else build.reshape(stack, node.shape)


def _is_zero(value: Node) -> bool:
    """Whether it is known, without computing anything, to be one zero throughout."""
    while value.kind is VIEW:
        (value,) = value.inputs
    return value.size == 1 and value.data is not None and not np.asarray(value.data).any()


def _update(node: Node) -> Node | None:
    """Assign to a region of a sparse tensor. Mirror images do not change with it, so no symmetry is left."""
    base, value = node.inputs
    if base.kind is not TILED or base.detail.is_full or (found := _selection(node.detail, base.shape)) is None:
        return None
    (taken, sources), tilings, rank = found, base.detail.tilings, len(base.shape)
    value = build.reshape(value, (1,) * (len(sources) - len(value.shape)) + value.shape)
    own_axes = [sources.index(axis) if axis in sources else None for axis in range(rank)]
    shape, strides, _ = row_major(value.shape)
    extents = tuple([1 if x is None else shape[x] for x in own_axes])
    arranged = build.view(value, Layout(extents, tuple([0 if x is None else strides[x] for x in own_axes]), 0))
    pieces = list(map(_pieces, tilings, taken))
    cuts = [tiling for tiling, _ in pieces]
    if arranged.kind is TILED and extents == tuple(map(len, taken)):
        met = keys_of(arranged.detail.cover(cuts), cuts)
    else:
        met = np.zeros((0, rank), INT64) if _is_zero(value) else every_key(cuts)
        arranged = reading.dense(arranged, "assignment")
    written = numbers_of(np.stack([tiles[met[:, axis]] for axis, (_, tiles) in enumerate(pieces)], axis=1), tilings)
    structure = Structure(
        tilings, groups.trivial(rank), keys_of(np.union1d(base.detail.images.numbers, written), tilings)
    )
    if not len(structure.keys):
        return reading.zeros(structure, node.dtype)
    indices = []
    for positions, own in zip(structure.positions(), taken, strict=True):
        step, rest = np.divmod(positions - own.start, own.step)
        indices.append(np.where((positions != OUTSIDE) & (rest == 0) & (step >= 0) & (step < len(own)), step, OUTSIDE))
    new, mask = reading.windows(arranged, indices), reading.inside(indices)
    stack = new if mask is None else reading.mapped("where", mask, new, reading.tiles_at(base, structure.keys))
    return reading.compact(reading.tiled(structure, stack))


def _reduce(node: Node) -> Node | None:
    """Reduce each tile, and combine the partial results into the result's tiles by a scatter."""
    (base,), (name, axes, _), old = node.inputs, node.detail, node.inputs[0].detail
    if name not in ("sum", "mean", "max", "min", "prod") or (name not in ("sum", "mean") and node.dtype.kind == "c"):
        return None
    rank, reducer = len(base.shape), "sum" if name == "mean" else name
    sources: list[int | None] = [
        None if x in axes else x for x in range(rank) if x not in axes or len(node.shape) == rank
    ]
    kept = [
        x for x in groups.keeping(old.group, [axis in axes for axis in range(rank)]) if reducer == "sum" or x.is_plain
    ]
    group = groups.derived(groups.on_axes(kept, sources), node.dtype.kind == "c")
    tilings = [cut((0, 1), 1) if x is None else old.tilings[x] for x in sources]
    targets = old.image_keys[:, [x or 0 for x in sources]] * np.array([x is not None for x in sources], INT64)
    numbers = numbers_of(targets, tilings)
    needed = np.flatnonzero(numbers == orbits_of(targets, tilings, group))
    needed = needed[np.argsort(old.images.stack_rows[needed], stable=True)]  # so that the stack is read once, in order
    distinct, stack_rows, counts = np.unique(numbers[needed], return_inverse=True, return_counts=True)
    structure = Structure(tilings, group, keys_of(distinct, tilings))
    if not len(distinct):
        return reading.zeros(structure, node.dtype) if node.size > 1 else build.full(node.shape, 0, node.dtype)
    parts = Structure(old.tilings, groups.trivial(rank), old.image_keys[needed])
    shape = (len(distinct), *structure.edges)
    stack, start = reading.tiles_at(base, parts.keys), build.literal(0, node.dtype)
    if reducer != "sum":
        # A tile that is missing counts as a zero, but padding does not.
        identity = build.literal(Monoid(reducer, working_dtype(node.dtype), 1).identity()[0].detail, node.dtype)
        if (mask := reading.inside(parts.positions())) is not None:
            stack = reading.mapped("where", mask, stack, identity)
        is_complete = counts == math.prod([old.tilings[axis].count for axis in axes])
        start = reading.mapped("where", reading.along(is_complete, None, len(sources)), identity, start)
    partial = reduce(reducer, stack, tuple([axis + 1 for axis in axes]), keepdims=len(sources) == rank)
    if reducer == "sum" and partial is not stack:
        partial.source = node.source
    indices = [reading.along(stack_rows, None, len(sources))]
    wide = reading.accumulator(node.dtype, int(counts.max())) if reducer == "sum" else node.dtype
    start, partial = build.broadcast_to(cast(start, wide), shape), cast(partial, wide)
    total = cast(indexed.scatter(start, (None, *range(1, len(shape))), indices, partial, reducer), node.dtype)
    total = reading.mapped("divide", total, base.size // node.size) if name == "mean" else total
    if node.size == 1:
        return build.reshape(total, node.shape)
    return reading.compact(reading.tiled(structure, total, has_zero_padding=False))


# With None, or when a rule gives None, the node reads the dense form. Products of tiles are recorded by `einsum`.
RULES: dict[Kind, Callable[[Node], Node | None] | None] = {
    MAP: maps.apply,
    VIEW: _view,
    UPDATE: _update,
    REDUCE: _reduce,
    GATHER: _gather,
    **dict.fromkeys((IOTA, CONCAT, CONTRACT, SCAN, TOP, CHECK, SCATTER, LIBRARY)),
}


def rewrite(node: Node) -> Node:
    """A new node that has a tiled input, as one that is tiled itself or has only ordinary inputs."""
    # The rules try values out, and compute with padding. So only what they give the node's source can report errors.
    result = run_with({"all": "ignore"}, rule, node) if (rule := RULES[node.kind]) and node.size else None
    if result is None:
        forms = {x: reading.dense(x, node.name) for x in dict.fromkeys(node.inputs)}
        kind, detail, inputs = node.kind, node.detail, tuple(map(forms.__getitem__, node.inputs))
    elif result.inputs:
        kind, detail, inputs = result.kind, result.detail, result.inputs
    else:
        kind, detail, inputs = VIEW, row_major(node.shape), (result,)
    rewritten = new_node(kind, detail, inputs, node.shape, node.size, node.dtype, node.source)
    rewritten.place = node.place
    return rewritten

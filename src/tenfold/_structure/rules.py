"""The choice of rule for a node that reads tiles, and the rules for gathers, assignments and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tenfold._backends.blocks.programs import FIRST_OPERAND, RESULT, BlockProgram
from tenfold._backends.blocks.tables import Blocks
from tenfold._base.dtypes import INT64, Array, DType, Shape
from tenfold._base.errstate import ignoring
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
from tenfold._graph.layout import Layout, by_axis, resized, row_major
from tenfold._graph.node import Kind, Node, new_node
from tenfold._graph.reductions import combine, reduce
from tenfold._graph.slots import is_traced
from tenfold._kernels.monoids import Monoid
from tenfold._runtime.evaluation import data_of
from tenfold._structure import assigning, axes, groups, maps, moving, reading, values, views
from tenfold._structure.axes import OUTSIDE
from tenfold._structure.memo import remembered
from tenfold._structure.products import blocks
from tenfold._structure.products.terms import Term
from tenfold._structure.tiles import (
    Packing,
    Structure,
    every_key,
    keys_of,
    numbers_of,
    occupied,
    orbits_of,
    packed,
    stacked,
)

# A reader of more than 1 / _SMALL_PART of the elements takes the dense form, which is faster for each element.
_SMALL_PART = 8
# Elements that are assigned. This few always go straight into the buffer, and this many may, each with its own offset.
_FEW_WRITTEN, _MOST_WRITTEN = 1 << 14, 1 << 21


def _counting(shape: tuple[int, ...], axis: int) -> Node:
    return build.adopt(_ramp(shape, axis))


def _picked(node: Node, coordinates: list[Node]) -> Node:
    return build.broadcast_to(reading.elements_at(node.inputs[0], coordinates), node.shape)


def _has_labels(node: Node) -> bool:
    return node.kind is TILED and any([each.has_labels for each in node.detail.tilings])


def _along_axes(node: Node) -> Node | None:
    """Keep the sectors where lists or masks each pick positions of one axis, as in `u[:, s > 1e-8]` and with `ix_`."""
    (base, *indices), rank = node.inputs, len(node.shape)
    if not _has_labels(base) or rank != len(base.shape) or node.size == 1 or any(map(is_traced, indices)):
        return None
    picked = dict(zip([axis for axis, x in enumerate(node.detail) if x is None], indices, strict=True))
    if any(
        [
            x not in (None, axis) or (x is not None and node.shape[x] != base.shape[x])
            for axis, x in enumerate(node.detail)
        ]
    ):
        return None
    for axis, index in picked.items():
        if (*[1] * (rank - len(index.shape)), *index.shape) != resized((1,) * rank, axis, node.shape[axis]):
            return None
    taken = [tuple(data_of(picked[x]).ravel().tolist()) if x in picked else range(n) for x, n in enumerate(base.shape)]
    return views.sliced(base, taken, range(rank))


def _gather(node: Node) -> Node | None:
    """Read a few elements straight from the tiles. A gather from the dense form would store all of that."""
    if node.inputs[0].kind is TILED and (part := _along_axes(node)):
        return part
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


def _from_dense(node: Node, structure: Structure) -> Node:
    """Compute a node on the dense forms, and then store it in these tiles."""
    tight = Structure(structure.tilings, packed(structure.tilings, structure.group, structure.keys))
    return reading.compact(reading.stored_as(_on_dense_forms(node), tight))


def _is_worth_keeping(base: Node) -> bool:
    """Whether an assignment, which ends any symmetry, would leave its tiles something to say."""
    return base.kind is TILED and (base.detail.is_kept or not base.detail.is_full)


def _ramp(shape: Shape, axis: int) -> Array:
    return np.arange(shape[axis], dtype=INT64).reshape(-1, *[1] * (len(shape) - 1 - axis))


def _coordinates(region: Layout, base: Shape) -> Sequence[Array]:
    """For each axis of a base, the positions of a region's elements. They broadcast to its shape."""
    ramps = [_ramp(region.shape, axis) for axis in range(len(region.shape))]
    if (found := by_axis(region, base)) is None:
        return np.unravel_index(region.offset + sum(map(np.multiply, ramps, region.strides)), base)
    coordinates = list(map(np.array, found.starts))
    for ramp, axis, step in zip(ramps, found.targets, found.steps, strict=True):
        if axis is not None:
            coordinates[axis] = coordinates[axis] + step * ramp
    return coordinates


def _scatter(node: Node) -> Node | None:
    (base, new, *indices), (operation, by_domain) = node.inputs, node.detail
    if not _is_worth_keeping(base) or new.size > _MOST_WRITTEN or reading.streams(base) or any(map(is_traced, indices)):
        return None
    given = map(data_of, indices)
    coordinates = [next(given) if axis is None else _ramp(new.shape, axis) for axis in by_domain]
    return assigning.at_elements(node, coordinates, new.shape, operation)


def _update(node: Node) -> Node | None:
    """Assign to a region of a sparse tensor. Mirror images do not change with it, so no symmetry is left."""
    base, value = node.inputs
    if not _is_worth_keeping(base):
        return None
    found, region = views.selection(node.detail, base.shape), node.detail
    is_small = region.size <= max(_FEW_WRITTEN, base.stored.size // _SMALL_PART)
    if (is_small or found is None) and region.size <= _MOST_WRITTEN and not reading.streams(base):
        return assigning.at_elements(node, _coordinates(region, base.shape), region.shape, None)
    if found is None:
        return None
    (taken, sources), tilings, rank = found, base.detail.tilings, len(base.shape)
    value = build.reshape(value, (1,) * (len(sources) - len(value.shape)) + value.shape)
    own_axes = [sources.index(axis) if axis in sources else None for axis in range(rank)]
    shape, strides, _ = row_major(value.shape)
    extents = tuple([1 if x is None else shape[x] for x in own_axes])
    arranged = build.view(value, Layout(extents, tuple([0 if x is None else strides[x] for x in own_axes]), 0))
    cuts = list(map(axes.sliced, tilings, taken))
    if arranged.kind is TILED and extents == tuple(map(len, taken)):
        met = moving.cover(arranged.detail.packing, cuts, moving.reindexes(arranged.detail.tilings, cuts))
    else:
        arranged = reading.dense(arranged, "assignment")
        if values.is_zero(value):
            met = np.zeros((0, rank), INT64)
        elif not base.detail.is_full and region.size <= values.MOST_READ and values.can_read(arranged):
            met = occupied(data_of(arranged) != 0, cuts)
        else:
            met = every_key(cuts)
    firsts = [axes.positions_of(own)[cut.positions_in(cut.bounds[:-1])] for own, cut in zip(taken, cuts, strict=True)]
    written = numbers_of(
        np.stack([x.tiles_of(firsts[axis])[met[:, axis]] for axis, x in enumerate(tilings)], 1), tilings
    )
    keys = keys_of(np.union1d(base.detail.packing.images.numbers, written), tilings)
    structure = stacked(tilings, groups.trivial(rank), keys)
    if not len(keys):
        return reading.zeros(structure, node.dtype)
    if reading.is_wasteful(structure):
        return _from_dense(node, structure)
    indices = []
    for positions, own in zip(structure.positions(), taken, strict=True):
        step, rest = np.divmod(positions - own.start, own.step)
        indices.append(np.where((positions != OUTSIDE) & (rest == 0) & (step >= 0) & (step < len(own)), step, OUTSIDE))
    new, mask = reading.windows(arranged, indices), reading.inside(indices)
    stack = new if mask is None else reading.mapped("where", mask, new, reading.tiles_at(base, keys))
    return reading.compact(reading.from_stack(structure, stack))


@remembered
def _weighing(source: Packing, dtype: DType) -> BlockProgram:
    """The program that multiplies each stored tile by the number of its images, each counted with its sign."""
    program, (_, rows, elements) = BlockProgram(dtype, 1), source.images
    factors = np.stack([np.bincount(rows, each) for each in source.blocks(rows, elements).factors.T], axis=1)
    tiles = Blocks(source.offsets, source.extents, source.strides, factors.astype(INT64))
    program.size = source.size
    program.copy(FIRST_OPERAND, RESULT, tiles, source.offsets, source.strides)
    return program


def _reduce_all(node: Node) -> Node | None:
    """Reduce the buffer itself, where that has no padding."""
    (base,), name = node.inputs, node.detail.name
    own, (buffer,) = base.detail.packing, base.inputs
    if not 0 < own.size == own.elements or (len(own.group) > 1 and reading.streams(base)):
        return None
    if name in ("sum", "mean") and len(own.group) > 1:
        if not values.cannot_overflow(base):
            return None
        buffer = build.library(
            moving.COPYING, _weighing(own, node.dtype), (buffer,), (own.size,), node.dtype, is_native=True
        )
    elif len(own.group) > 1 and (name == "prod" or not all([each.is_plain for each in own.group])):
        return None
    total = reduce("sum" if name == "mean" else name, buffer, tuple(range(len(buffer.shape))))
    total.source = node.source
    if name == "mean":
        total = reading.mapped("divide", total, base.size)
    elif name != "sum" and not own.is_full:
        total = combine(name, total, build.literal(0, node.dtype))
    return build.reshape(total, node.shape)


def _sum_by_product(node: Node) -> Node | None:
    """Sum by a product with ones, in double precision, which needs no pairwise sums."""
    (base,), reduced = node.inputs, node.detail.axes
    labels, ones = tuple(range(len(base.shape))), build.full(tuple([base.shape[x] for x in reduced]), 1, node.dtype)
    if not reduced or reading.streams(base) or not values.cannot_overflow(base):
        return None
    total = blocks.contract(Term(base, labels), Term(ones, reduced), tuple([x for x in labels if x not in reduced]))
    return total and reading.compact(build.reshape(total, node.shape))


def _outer(node: Node) -> Node | None:
    """Keep the labels in a product of operands that broadcast along each other's axes, as in `multiply.outer`."""
    if node.detail.name != "multiply" or not all([x.size > 1 and x.dtype is node.dtype for x in node.inputs]):
        return None
    if node.size != math.prod([x.size for x in node.inputs]) or not any(map(_has_labels, node.inputs)):
        return None
    if not values.have_quiet_products(*node.inputs):
        return None
    left, right = [
        Term(
            build.reshape(x, tuple([extent for extent in x.shape if extent > 1])),
            tuple([axis for axis, extent in enumerate(x.shape, len(node.shape) - len(x.shape)) if extent > 1]),
        )
        for x in node.inputs
    ]
    output = tuple([axis for axis, extent in enumerate(node.shape) if extent > 1])
    is_suited = blocks.suits(left, right, output) and TILED in (left.node.kind, right.node.kind)
    product = blocks.contract(left, right, output) if is_suited else None
    return product and build.reshape(product, node.shape)


def _reduce(node: Node) -> Node | None:
    """Reduce each tile, and combine the partial results into the result's tiles by a scatter."""
    (base,), (name, reduced, _), old = node.inputs, node.detail, node.inputs[0].detail
    if name not in ("sum", "mean", "max", "min", "prod") or (name not in ("sum", "mean") and node.dtype.kind == "c"):
        return None
    if node.size == 1 and (whole := _reduce_all(node)):
        return whole
    if old.is_plain or (node.size == 1 and reading.is_wasteful(old)):
        return None
    if name in ("sum", "mean") and node.dtype.char in "dD" and node.size > 1 and (total := _sum_by_product(node)):
        return total if name == "sum" else reading.mapped("divide", total, base.size // node.size)
    rank, reducer = len(base.shape), "sum" if name == "mean" else name
    sources: list[int | None] = [
        None if x in reduced else x for x in range(rank) if x not in reduced or len(node.shape) == rank
    ]
    kept = [
        x
        for x in groups.keeping(old.group, [axis in reduced for axis in range(rank)])
        if reducer == "sum" or x.is_plain
    ]
    group = groups.derived(groups.on_axes(kept, sources), node.dtype.kind == "c")
    tilings = [axes.whole(1) if x is None else old.tilings[x] for x in sources]
    targets = old.packing.image_keys[:, [x or 0 for x in sources]] * np.array([x is not None for x in sources], INT64)
    numbers = numbers_of(targets, tilings)
    needed = np.flatnonzero(numbers == orbits_of(targets, tilings, group))
    needed = needed[np.argsort(old.packing.images.rows[needed], stable=True)]  # so the stack is read once, in order
    distinct, stack_rows, counts = np.unique(numbers[needed], return_inverse=True, return_counts=True)
    structure = stacked(tilings, group, keys_of(distinct, tilings))
    if not len(distinct):
        return reading.zeros(structure, node.dtype) if node.size > 1 else build.full(node.shape, 0, node.dtype)
    if reading.is_wasteful(old) or (old.is_full and reading.is_unpacked_at_once(base) and not reading.streams(base)):
        return _from_dense(node, structure)
    parts = stacked(old.tilings, groups.trivial(rank), old.packing.image_keys[needed])
    shape = (len(distinct), *structure.edges)
    stack, start = reading.tiles_at(base, parts.keys), build.literal(0, node.dtype)
    if reducer != "sum":
        # A tile that is missing counts as a zero, but padding does not.
        identity = build.literal(Monoid(reducer, working_dtype(node.dtype), 1).identity()[0].detail, node.dtype)
        if (mask := reading.inside(parts.positions())) is not None:
            stack = reading.mapped("where", mask, stack, identity)
        is_complete = counts == math.prod([old.tilings[axis].count for axis in reduced])
        start = reading.mapped("where", reading.along(is_complete, None, len(sources)), identity, start)
    partial = reduce(reducer, stack, tuple([axis + 1 for axis in reduced]), keepdims=len(sources) == rank)
    if reducer == "sum" and partial is not stack:
        partial.source = node.source
    indices = [reading.along(stack_rows, None, len(sources))]
    wide = reading.accumulator(node.dtype, int(counts.max())) if reducer == "sum" else node.dtype
    start, partial = build.broadcast_to(cast(start, wide), shape), cast(partial, wide)
    total = cast(indexed.scatter(start, (None, *range(1, len(shape))), indices, partial, reducer), node.dtype)
    total = reading.mapped("divide", total, base.size // node.size) if name == "mean" else total
    if node.size == 1:
        return build.reshape(total, node.shape)
    return reading.compact(reading.from_stack(structure, total))


# With None, or when a rule gives None, the node reads the dense form. Products of tiles are recorded by `einsum`.
RULES: dict[Kind, Callable[[Node], Node | None] | None] = {
    MAP: lambda node: maps.apply(node) or _outer(node),
    VIEW: lambda node: views.apply(node) or views.diagonal(node) or _across_axes(node),
    UPDATE: _update,
    REDUCE: _reduce,
    GATHER: _gather,
    SCATTER: _scatter,
    **dict.fromkeys((IOTA, CONCAT, CONTRACT, SCAN, TOP, CHECK, LIBRARY)),
}


def _on_dense_forms(node: Node) -> Node:
    forms = {x: reading.dense(x, node.name) for x in dict.fromkeys(node.inputs)}
    return new_node(
        node.kind,
        node.detail,
        tuple(map(forms.__getitem__, node.inputs)),
        node.shape,
        node.size,
        node.dtype,
        node.source,
    )


def rewrite(node: Node) -> Node:
    """A new node that has a tiled input, as one that is tiled itself or has only ordinary inputs."""
    if rule := RULES[node.kind]:
        node.inputs = tuple(reading.frozen(node.inputs))  # nothing else has seen this node yet
    # The rules try values out, and compute with padding. So only what they give the node's source can report errors.
    result = ignoring(rule, node) if rule and node.size else None
    if (result := result or _on_dense_forms(node)).inputs:
        kind, detail, inputs = result.kind, result.detail, result.inputs
    else:
        kind, detail, inputs = VIEW, row_major(node.shape), (result,)
    rewritten = new_node(kind, detail, inputs, node.shape, node.size, node.dtype, node.source)
    rewritten.place = node.place
    return rewritten

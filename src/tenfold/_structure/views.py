"""Views of tiles. A transpose or a reshape only describes the same buffer anew, and a slice copies what it takes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tenfold._backends.blocks.tables import merged
from tenfold._base.dtypes import INT64, Shape
from tenfold._base.errstate import quiet_context
from tenfold._graph import build
from tenfold._graph.layout import Layout, by_axis, row_major
from tenfold._graph.node import Node
from tenfold._graph.stored import is_unread
from tenfold._structure import axes, checks, groups, moving, reading, sums
from tenfold._structure.axes import OUTSIDE, Taken, Tiling
from tenfold._structure.groups import Element, SymmetryGroup
from tenfold._structure.memo import remembered
from tenfold._structure.tiles import (
    Origin,
    Packing,
    Structure,
    extents_of,
    keys_of,
    numbers_of,
    packed,
    packing,
    representatives,
    stacked,
    strides_for,
)

_LONGEST_JOINED = 1 << 22  # positions; each is listed
_DEEPEST_ORIGIN = 8  # slices and reshapes in a row; hashing a token recurses through them all


@functools.lru_cache(4096)
def selection(layout: Layout, base: Shape) -> tuple[tuple[range, ...], tuple[int | None, ...]] | None:
    """The positions that a layout takes on each axis of its base, and the base's axis for each of its own.

    Returns None for a layout that is more than slices and a transpose, such as a diagonal or a broadcast.
    """
    if (found := by_axis(layout, base)) is None:
        return None
    sources = list(found.targets)
    moved = [source for source in sources if source is not None]
    if len(set(moved)) < len(moved) or any([x is None and n > 1 for x, n in zip(sources, layout.shape, strict=True)]):
        return None
    taken, units = [range(start, start + 1) for start in found.starts], row_major(base).strides
    for axis, (source, step, extent) in enumerate(zip(found.targets, found.steps, layout.shape, strict=True)):
        if source is not None:
            taken[source] = range(found.starts[source], found.starts[source] + step * extent, step)
        else:  # an axis of length 1 still has the stride of the one that it came from
            sources[axis] = next(
                (x for x, unit in enumerate(units) if unit == layout.strides[axis] and x not in sources), None
            )
    return tuple(taken), tuple(sources)


@functools.lru_cache(4096)
def _grouping(legs: Shape, counts: tuple[int, ...], layout: Layout) -> tuple[int, ...]:
    """How many of a tensor's unjoined axes to put in each axis, so that the layout may be slices and a transpose.

    `legs` are their lengths, and `counts` is how they are joined now.
    """
    units, long = row_major(legs).strides, [leg for leg, extent in enumerate(legs) if extent > 1]
    cuts, alone = {0, *itertools.accumulate(counts)}, list[int]()
    is_reshaped = selection(layout, tuple([math.prod(legs[a:b]) for a, b in itertools.pairwise(sorted(cuts))])) is None
    for extent, stride in zip(layout.shape, map(abs, layout.strides), strict=True):
        if extent == 1:
            alone += [leg for leg, unit in enumerate(units) if (legs[leg], unit) == (1, stride) and leg not in alone][
                :1
            ]
        elif stride and is_reshaped:
            last = next(leg for leg in long if units[leg] <= stride)
            cuts -= {leg + 1 for leg in range(last) if units[leg] <= stride * (extent - 1)}
            cuts |= {last + 1, *[leg for leg in long if leg <= last and units[leg] * legs[leg] == stride * extent]}
    cuts |= {*alone, *[leg + 1 for leg in alone]}
    found: list[range] = []
    for own in itertools.starmap(range, itertools.pairwise(sorted(cuts))):
        # An axis of length 1 that the view lacks stays within a neighbour, so that a later reshape can bring it back.
        follows_hidden = found and math.prod(legs[found[-1].start : own.start]) == 1
        is_last_hidden = found and own.stop == len(legs) and math.prod(legs[own.start :]) == 1
        if (follows_hidden or is_last_hidden) and found[-1].start not in alone and own.start not in alone:
            own = range(found.pop().start, own.stop)
        found.append(own)
    return tuple(map(len, found))


class _Derivation(NamedTuple):
    """The token of a slice or a reshape, by which two that are made alike are known to be equal."""

    source: Origin
    how: Hashable
    depth: int


def _derived(node: Node, how: Hashable, rank: int) -> Origin:
    source = sums.origin_of(node)
    depth = source.token.depth + 1 if isinstance(source.token, _Derivation) else 1
    return Origin(_Derivation(source, how, depth) if depth <= _DEEPEST_ORIGIN else object(), tuple(range(rank)))


def _in_groups(counts: Sequence[int]) -> list[range]:
    return list(itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(counts)])))


@remembered
def _regrouped(
    source: Packing,
    legs: tuple[Tiling, ...],
    before: tuple[int, ...],
    after: tuple[int, ...],
    tilings: tuple[Tiling, ...],
) -> tuple[Packing | None, Packing]:
    """The packing with its axes joined anew, and the one that the tiles must first be copied into, if any."""
    keys, strides = np.empty((2, len(source.keys), len(legs)), INT64)
    for axis, own in enumerate(_in_groups(before)):
        keys[:, own] = keys_of(source.keys[:, axis], legs[own.start : own.stop])
        strides[:, own] = source.strides[:, axis, None] * strides_for(
            extents_of(keys[:, own], legs[own.start : own.stop])
        )
    extents, columns, steps = extents_of(keys, legs), [], []
    for own in _in_groups(after):
        joined: tuple[np.ndarray, np.ndarray] | None = extents[:, own[-1]], strides[:, own[-1]]
        for leg in reversed(own[:-1]):
            joined = joined and merged(*joined, extents[:, leg], strides[:, leg])
        if joined is None or len(source.group) > 1 or source.size != source.elements:
            copy = packed(source.tilings, groups.trivial(len(before)), source.image_keys)
            return copy, _regrouped(copy, legs, before, after, tilings)[1]
        columns.append(numbers_of(keys[:, own], legs[own.start : own.stop]))
        steps.append(joined[1])
    return None, packing(
        tilings, groups.trivial(len(after)), np.stack(columns, 1), source.offsets, np.stack(steps, 1), source.size
    )


def _reshaped(node: Node, layout: Layout) -> Node:
    """A node with labels, with its axes split and joined to suit a layout."""
    old = node.detail
    legs = tuple([leg for each in old.tilings for leg in each.factors or (each,)])
    before = tuple([len(each.factors) or 1 for each in old.tilings])
    after = _grouping(tuple([leg.extent for leg in legs]), before, layout)
    parts = [legs[own.start : own.stop] for own in _in_groups(after)]
    shape = tuple([math.prod([leg.extent for leg in own]) for own in parts])
    if after == before or max(shape) > _LONGEST_JOINED or selection(layout, shape) is None or reading.streams(node):
        return node
    tilings = tuple(map(axes.joined, parts))
    plain = (tuple([each.plain for each in own]) for own in (legs, tilings))
    copy, found = _regrouped(old.packing, next(plain), before, after, next(plain))
    structure = Structure(tilings, found)
    structure.origin = _derived(node, after, len(after))
    return reading.tiled(structure, moving.read(node, old.tilings, copy) if copy and copy.size else node.inputs[0])


@remembered
def _cut_out(source: Packing, tilings: tuple[Tiling, ...], how: moving.Reindexes, group: SymmetryGroup) -> Packing:
    return packed(tilings, group, representatives(moving.cover(source, tilings, how), tilings, group))


def sliced(node: Node, taken: Sequence[Taken], sources: Sequence[int | None]) -> Node:
    """Some positions of each axis, with the symmetries that will remain among the axes in `sources`."""
    old = node.detail
    group = groups.keeping(old.group, [(each, axis in sources) for axis, each in enumerate(taken)])
    remaining = groups.on_axes(group, sources)
    if len({each.order for each in remaining}) > len(groups.derived(remaining, True)):
        group = groups.trivial(len(taken))
    if group == old.group and all([own == range(extent) for own, extent in zip(taken, node.shape, strict=True)]):
        return node
    tilings = tuple(map(axes.sliced, old.tilings, taken))
    if len(group) == 1 and old.is_full and not old.is_kept:  # it is dense
        tilings = tuple([axes.whole(len(each)) for each in taken])
    how = moving.reindexes(old.tilings, tilings, taken)
    structure = Structure(tilings, _cut_out(old.packing, tuple([each.plain for each in tilings]), how, group))
    if not len(structure.keys):
        result = reading.zeros(structure, node.dtype)
    elif reading.streams(node) or (is_unread(node.stored) and old.packing.is_stack):  # only a part of it is then read
        structure = stacked(tilings, group, structure.keys)
        indices = [
            np.where(x == OUTSIDE, x, axes.positions_of(own)[x])
            for x, own in zip(structure.positions(), taken, strict=True)
        ]
        result = reading.from_stack(structure, reading.windows(node, indices))
    else:
        result = reading.tiled(structure, moving.read(node, tilings, structure.packing, taken))
    result.detail.origin = _derived(node, tuple(taken), len(taken))
    return result


@remembered
def _arranged(source: Packing, sources: tuple[int | None, ...]) -> Packing:
    columns, is_old = [x or 0 for x in sources], np.array([x is not None for x in sources], INT64)
    tilings = [axes.whole(1) if x is None else source.tilings[x] for x in sources]
    group = groups.derived(groups.on_axes(source.group, sources), True)
    return packing(
        tilings,
        group,
        source.keys[:, columns] * is_old,
        source.offsets,
        source.strides[:, columns] * is_old,
        source.size,
    )


def arranged(node: Node, sources: tuple[int | None, ...]) -> Node:
    """A transpose. It may drop axes of length 1, and None adds one."""
    old, origin = node.detail, sums.origin_of(node)
    structure = Structure(
        [axes.whole(1) if x is None else old.tilings[x] for x in sources], _arranged(old.packing, sources)
    )
    structure.origin = origin._replace(axes=tuple([-1 if x is None else origin.axes[x] for x in sources]))
    if old.terms and len(sources) == len(node.shape) and None not in sources:
        structure.terms = sums.transposed(old.terms, sources)  # type: ignore[arg-type]
    return reading.tiled(structure, node.inputs[0])


def with_symmetric_part(base: Node, layout: Layout, value: Node) -> Node:
    """A tiled node with a view of it replaced by a value that has that view's symmetry, which the result then keeps."""
    result, old = build.update(base, layout, value), base.detail
    if result is value or (found := selection(layout, base.shape)) is None:
        return result
    group = groups.keeping(old.group, [(each, axis in found[1]) for axis, each in enumerate(found[0])])
    group = tuple([x for x in group if groups.on_axes([x], found[1])[0] in value.detail.group])
    return reading.retiled(result, old.tilings, group) if len(group) > 1 or old.is_kept else result


def element_at(node: Node, offset: int) -> Node:
    """The element at a row-major position. If the tiles have been computed, so has it."""
    old, number, within = node.detail, 0, []
    for tiling, unit in zip(old.tilings, row_major(node.shape).strides, strict=True):
        tile, place = tiling.place_of(offset // unit % tiling.extent)
        number = number * tiling.count + tile
        within.append(place)
    known, rows, elements = old.packing.images
    if (at := known.searchsorted(number)) == len(known) or known[at] != number:
        return build.literal(0, node.dtype)
    element: Element = old.group[elements[at]]
    strides = old.packing.strides[rows[at]].tolist()
    offset = int(old.packing.offsets[rows[at]]) + sum(
        [strides[x] * n for x, n in zip(element.order, within, strict=True)]
    )
    if type(data := node.stored.data) is np.ndarray:
        found = np.array(data.flat[offset])
        if not element.is_plain:  # adding zero clears the sign that a zero would gain
            found = np.asarray(quiet_context().run(np.add, checks.image_of(found, element), found.dtype.type(0)))
        return build.adopt(found)
    value = build.view(node.stored, Layout((), (), offset))
    return value if element.is_plain else reading.mapped("add", reading.mirrored(value, element), 0)


def apply(node: Node) -> Node | None:
    """The rule for a view. None means that it is no slice, transpose or reshape that tiles can follow."""
    (base,), layout = node.inputs, node.detail
    if node.size == 1:
        return build.reshape(element_at(base, layout.offset), node.shape)
    if any([each.has_labels for each in base.detail.tilings]):
        base = _reshaped(base, layout)
    if (found := selection(layout, base.shape)) is None:
        return None
    if base.detail.is_plain and len(base.detail.keys) == 1 and node.size < base.size:
        return build.view(reading.dense(base, None), layout)
    result = arranged(sliced(base, *found), found[1])
    return result if node.size == base.size else reading.compact(result)


def _diagonal_sources(layout: Layout, base: Shape) -> list[list[int]] | None:
    """The base's axes that each axis of a layout runs along together, if it takes each of them whole and once."""
    units, found = row_major(base).strides, []
    for extent, stride in zip(layout.shape, layout.strides, strict=True):
        found.append(own := list[int]())
        for axis, unit in enumerate(units):
            if base[axis] == extent > 1 and unit <= stride:
                stride -= unit
                own.append(axis)
        if extent > 1 and (stride or not own):
            return None
    is_whole = sorted(itertools.chain(*found)) == [axis for axis, extent in enumerate(base) if extent > 1]
    return found if is_whole and not layout.offset else None


def diagonal(node: Node) -> Node | None:
    """The rule for a diagonal that leaves other axes with labels, as a partial trace does. It has none itself."""
    (base,), layout = node.inputs, node.detail
    if len(node.shape) < 2 or not any([each.has_labels for each in base.detail.tilings]) or reading.streams(base):
        return None
    if _diagonal_sources(layout, base.shape) is None:
        legs = tuple([leg.extent for each in base.detail.tilings for leg in each.factors or (each,)])
        base = _reshaped(base, row_major(legs))
    if (sources := _diagonal_sources(layout, base.shape)) is None:
        return None
    tilings = list(base.detail.tilings)
    for own in [each for each in sources if len(each) > 1]:
        common = functools.reduce(lambda a, b: axes.alike(a, b)[0], [tilings[axis].bare for axis in own])
        tilings = [common if axis in own else each for axis, each in enumerate(tilings)]
    base = reading.retiled(base, tilings, groups.trivial(len(tilings)))
    old, rows = base.detail.packing, np.ones(len(base.detail.keys), bool)
    for own in sources:
        rows &= (old.keys[:, own] == old.keys[:, own[:1]]).all(1)
    tilings = [tilings[own[0]] if own else axes.whole(1) for own in sources]
    keys, strides = (
        np.stack([x[rows][:, own[:count]].sum(1) for own in sources], 1)
        for x, count in ((old.keys, 1), (old.strides, None))
    )
    structure = Structure(tilings, target := packed(tilings, group := groups.trivial(len(sources)), keys))
    if not len(keys):
        return reading.zeros(structure, node.dtype)
    within = packing(tilings, group, keys, old.offsets[rows], strides, old.size)
    return reading.tiled(structure, moving.copied(base.stored, within, target, (None,) * len(sources), target.shape))

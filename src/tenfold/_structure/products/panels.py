"""Contracting a well filled tensor with dense factors, a panel at a time.

A panel is the whole of the contracted axes, unpacked, for a few tiles of the others. It goes through the ordinary
matrix product once for each factor before the next is unpacked, so the steps between are never stored whole.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tenfold._base.dtypes import Array
from tenfold._graph import build
from tenfold._graph.layout import permute, row_major, subscript
from tenfold._graph.node import Node
from tenfold._structure import groups, reading
from tenfold._structure.axes import Tiling, cut
from tenfold._structure.products.stacks import CHUNK_BYTES, STACK, chunks
from tenfold._structure.products.terms import DenseEinsum, Labels, Term
from tenfold._structure.tiles import every_key, representatives, stacked

_LEAST_FILL = 0.3  # of a panel's tiles
_FEWEST_USES = 8  # of each unpacked element
_MOST_FACTORS = 8  # that are considered at once


class Panels(NamedTuple):
    """How to contract a tiled operand by panels: the factors to apply, and the labels that are summed and kept."""

    factors: tuple[int, ...]  # indices into the factors that `choose` was given
    summed: Labels
    kept: Labels
    keys: Array  # of the tiles on the kept axes


def choose(tiled: Term, factors: Sequence[Term], needed: Labels) -> Panels | None:
    """The panels that apply the most factors, and then unpack the least. `needed` has every other label in use."""
    structure, best = tiled.node.detail, None
    tilings = dict(zip(tiled.labels, structure.tilings, strict=True))
    usable = [index for index, each in enumerate(factors) if not tilings.keys().isdisjoint(each.labels)][:_MOST_FACTORS]
    for count in range(1, len(usable) + 1):
        for chosen in itertools.combinations(usable, count):
            extents = {
                x: n for index in chosen for x, n in zip(factors[index].labels, factors[index].node.shape, strict=True)
            }
            elsewhere = {
                *needed,
                *[x for index, each in enumerate(factors) if index not in chosen for x in each.labels],
            }
            summed, kept = (tuple([x for x in tiled.labels if (x in extents) is flag]) for flag in (True, False))
            size = math.prod([tilings[x].edge * (tilings[x].count if x in summed else 1) for x in tiled.labels])
            uses = math.prod([extent for label, extent in extents.items() if label not in tilings])
            if (
                not kept
                or elsewhere & set(summed)
                or uses < _FEWEST_USES
                or size * tiled.node.dtype.itemsize > CHUNK_BYTES
            ):
                continue
            own, axes = [tilings[x] for x in kept], [tiled.labels.index(x) for x in kept]
            filled = representatives(structure.packing.image_keys[:, axes], own, groups.trivial(len(own)))
            if len(structure.packing.image_keys) < _LEAST_FILL * len(filled) * math.prod(
                [tilings[x].count for x in summed]
            ):
                continue
            fixing = groups.keeping(structure.group, [x if x in summed else None for x in tiled.labels])
            keys = representatives(filled, own, groups.derived(groups.on_axes(fixing, axes), True))
            if best is None or (-count, len(keys) * size) < best[0]:
                best = (-count, len(keys) * size), Panels(chosen, summed, kept, keys)
    return best and best[1]


def _padded(factor: Term, tilings: dict[object, Tiling]) -> Node:
    """The factor's node, with each axis padded to whole tiles."""
    own = [tilings[label] for label in factor.labels]
    if not any([each.is_ragged or each.order is not None for each in own]):
        return factor.node
    stack = reading.windows(factor.node, [each.positions(np.arange(each.count)).reshape(1, -1) for each in own])
    return build.reshape(stack, stack.shape[1:])


def _unpacked(tiled: Term, panels: Panels, keys: Array) -> Node:
    """The panel for these keys: the summed axes whole, and then one axis for all the kept elements."""
    node, labels = tiled
    summed, kept = ([labels.index(x) for x in each] for each in (panels.summed, panels.kept))
    tilings = [node.detail.tilings[axis] for axis in summed]
    grid, wanted = (
        every_key(tilings),
        np.empty((math.prod([x.count for x in tilings]), len(keys), len(labels)), keys.dtype),
    )
    wanted[:, :, summed], wanted[:, :, kept] = grid[:, None], keys
    stack, count = reading.tiles_at(node, wanted.reshape(-1, len(labels))), len(summed)
    split = row_major((*[each.count for each in tilings], len(keys), *stack.shape[1:]))
    order = [
        *[x for index, axis in enumerate(summed) for x in (index, count + 1 + axis)],
        count,
        *[count + 1 + x for x in kept],
    ]
    arranged = build.view(stack, permute(split, tuple(order)))
    whole = [each.count * each.edge for each in tilings]
    return build.reshape(arranged, (*whole, stack.size // math.prod(whole)))


def contract(tiled: Term, factors: Sequence[Term], panels: Panels, new: Labels, einsum: DenseEinsum) -> Term:
    """Contract the tiled operand with the factors. The result has the kept labels and then the new ones."""
    node, labels = tiled
    tilings: dict[object, Tiling] = dict(zip(labels, node.detail.tilings, strict=True))
    edge = max([tilings[label].edge for label in panels.kept])
    for factor in factors:
        extents = zip(factor.labels, factor.node.shape, strict=True)
        tilings |= {x: cut((0, n), -(-n // -(-n // edge))) for x, n in extents if x not in labels}
    kept, fresh = ([tilings[x] for x in each] for each in (panels.kept, new))
    fixing = groups.keeping(node.detail.group, [x if x in panels.summed else None for x in labels])
    sources = [*map(labels.index, panels.kept), *[None] * len(new)]
    group = groups.derived(groups.on_axes(fixing, sources), True)
    grid = every_key(fresh)
    keys = np.concatenate([np.repeat(panels.keys, len(grid), axis=0), np.tile(grid, (len(panels.keys), 1))], axis=1)
    structure = stacked([*kept, *fresh], group, keys)
    if not len(keys):
        return Term(reading.zeros(structure, node.dtype), (*panels.kept, *new))
    operands, names = [_padded(factor, tilings) for factor in factors], [factor.labels for factor in factors]
    size = max([math.prod([tilings[x].count * tilings[x].edge for x in each]) for each in (panels.summed, new)])
    inner = [each.edge for each in kept]
    shape = (len(panels.keys), *[each.count for each in fresh], *structure.edges)
    total, rank = build.full(shape, 0, node.dtype), 2 * len(new)
    for part in chunks(len(panels.keys), 2 * size * math.prod(inner) * node.dtype.itemsize):
        panel = _unpacked(tiled, panels, panels.keys[part])
        result = einsum([panel, *operands], [(*panels.summed, STACK), *names], (*new, STACK))
        split = row_major((*[n for each in fresh for n in (each.count, each.edge)], part.stop - part.start, *inner))
        order = (rank, *range(0, rank, 2), *range(rank + 1, len(split.shape)), *range(1, rank, 2))
        total = build.update(total, subscript(row_major(shape), (part,)), build.view(result, permute(split, order)))
    stack = build.reshape(total, (len(keys), *structure.edges))
    return Term(reading.from_stack(structure, stack, stays_stack=True), (*panels.kept, *new))

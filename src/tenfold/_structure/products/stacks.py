"""Contracting stacks of padded tiles by ordinary kernels. These can be streamed, and take any dtype and batch axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from tenfold._base.dtypes import Array
from tenfold._graph import build, indexed
from tenfold._graph.elementwise import cast
from tenfold._graph.kinds import TILED
from tenfold._graph.layout import permute, row_major
from tenfold._graph.node import Node
from tenfold._graph.reductions import reduce
from tenfold._kernels.kernel import CONTRACTION
from tenfold._structure import reading
from tenfold._structure.axes import Tiling, cut
from tenfold._structure.products.terms import DenseEinsum, Labels, Term, symmetry_of
from tenfold._structure.tiles import keys_of, meetings, numbers_of, orbits_of, stacked, suited

STACK = object()  # the label of the axis that counts tiles
CHUNK_BYTES = 1 << 24  # of temporaries
_NEW_EDGE = 128  # for an axis that only a dense operand has


def _meetings(left: Term, right: Term, tilings: dict[Hashable, Tiling]) -> tuple[Array, Array]:
    """The pairs of tiles that agree on their shared labels, as an index into each side's images."""
    shared = [label for label in left.labels if label in right.labels]
    ours, theirs = (
        numbers_of(node.detail.packing.image_keys[:, [labels.index(x) for x in shared]], [tilings[x] for x in shared])
        for node, labels in (left, right)
    )
    return meetings(ours, theirs)


def chunks(count: int, nbytes: int) -> Iterator[slice]:
    """Cut `count` items into nearly equal slices of about `CHUNK_BYTES`. Each item needs `nbytes` of temporaries."""
    parts = min(-(-count * nbytes // CHUNK_BYTES), count)
    return itertools.starmap(slice, itertools.pairwise([count * part // parts for part in range(parts + 1)]))


def _products(stacks: Sequence[Node], labels: Sequence[Labels], output: Labels, einsum: DenseEinsum) -> Node:
    """Contract two stacks, tile by tile."""
    first, second = [(STACK, *each) for each in labels]
    if not set(second) <= set(first):
        return einsum(stacks, (first, second), (STACK, *output))
    # Each element is used once, so the tiles are read where they are rather than packed.
    shape, strides, _ = row_major(stacks[1].shape)
    axes = [second.index(label) if label in second else None for label in first]
    layout = row_major(shape)._replace(
        shape=tuple([1 if x is None else shape[x] for x in axes]),
        strides=tuple([0 if x is None else strides[x] for x in axes]),
    )
    kept = [label for label in first if label is STACK or label in output]
    summed = tuple([axis for axis, label in enumerate(first) if label not in kept])
    # Marking the sum as a contraction has all threads store it, rather than the scatter that follows compute it.
    products = reading.mapped("multiply", stacks[0], build.view(stacks[1], layout))
    total = reduce("sum", products, summed, strategy=CONTRACTION) if summed else products
    return build.view(total, permute(row_major(total.shape), tuple([kept.index(x) for x in (STACK, *output)])))


def by_pairs(left: Term, right: Term, output: Labels, einsum: DenseEinsum) -> Node:
    """Multiply the tiles that meet, a stack at a time, and add each product to its tile of the result."""
    left, right = sorted((left, right), key=lambda term: (term.node.kind is not TILED, -term.node.size))
    tilings = {label: cut((0, extent), _NEW_EDGE) for label, extent in zip(right.labels, right.node.shape, strict=True)}
    for node, labels in (right, left):
        tilings |= dict(zip(labels, node.detail.tilings, strict=True)) if node.kind is TILED else {}
    own = [tilings[label] for label in output]
    group = suited(symmetry_of((left, right), output), own)
    right = Term(reading.retiled(right.node, [tilings[label] for label in right.labels]), right.labels)
    left, right = (Term(reading.as_stack(node), labels) for node, labels in (left, right))
    ours, theirs = _meetings(left, right, tilings)
    columns = {
        x: right.node.detail.packing.image_keys[theirs, axis] for axis, x in enumerate(right.labels) if x in output
    }
    columns |= {x: left.node.detail.packing.image_keys[ours, axis] for axis, x in enumerate(left.labels) if x in output}
    targets = np.stack([ours * 0, *[columns[label] for label in output]], axis=1)[:, 1:]
    numbers = numbers_of(targets, own)
    needed = numbers == orbits_of(targets, own, group)
    distinct, stack_rows = np.unique(numbers[needed], return_inverse=True)
    structure, ours, theirs = stacked(own, group, keys_of(distinct, own)), ours[needed], theirs[needed]
    if not len(distinct):
        return reading.zeros(structure, left.node.dtype)
    wide = reading.accumulator(left.node.dtype, len(stack_rows) // len(distinct))
    total, images = build.full((len(distinct), *structure.edges), 0, wide), left.node.detail.packing.images
    packs = not set(right.labels) <= set(left.labels)
    sizes = [structure.edges, right.node.detail.edges, *[left.node.detail.edges] * packs]
    nbytes = sum(map(math.prod, sizes)) * total.dtype.itemsize
    # A mirrored tile is the stored one with its labels in another order.
    for number, element in enumerate(left.node.detail.group):
        chosen = np.flatnonzero(images.elements[ours] == number)
        chosen = chosen[np.argsort(images.rows[ours[chosen]], stable=True)]
        labels = tuple([left.labels[element.order.index(axis)] for axis in range(len(left.labels))])
        for pairs in map(chosen.__getitem__, chunks(len(chosen), nbytes) if len(chosen) else ()):
            first = reading.mirrored(reading.rows_of(reading.stack_of(left.node), images.rows[ours[pairs]]), element)
            second = reading.tiles_at(right.node, right.node.detail.packing.image_keys[theirs[pairs]])
            values, indices = (
                cast(_products((first, second), (labels, right.labels), output, einsum), wide),
                reading.along(stack_rows[pairs], None, len(output)),
            )
            total = indexed.scatter(total, (None, *range(1, len(output) + 1)), [indices], values, "sum", may_copy=False)
    return reading.from_stack(structure, cast(total, left.node.dtype))

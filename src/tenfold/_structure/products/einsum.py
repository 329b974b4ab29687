"""The steps of an einsum that has tiled operands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tenfold._base.errstate import ignoring
from tenfold._graph import build
from tenfold._graph.kinds import TILED
from tenfold._graph.layout import permute, row_major
from tenfold._graph.node import Node
from tenfold._graph.reductions import reduce
from tenfold._structure import axes, edges, groups, reading, sums
from tenfold._structure.groups import SymmetryGroup
from tenfold._structure.products import blocks, panels, stacks
from tenfold._structure.products.directions import oriented
from tenfold._structure.products.terms import DenseEinsum, Labels, Term, skips_safely, symmetry_of
from tenfold._structure.tiles import suited

__all__ = ["Term", "contract", "oriented"]

_SMALLEST_SWEPT = 1 << 25  # bytes of tiles; from this size on it pays to compile kernels for their shape


def _labels_of(terms: Sequence[Term], output: Labels) -> Labels:
    return tuple(dict.fromkeys([*output, *[label for term in terms for label in term.labels]]))


def _is_large(node: Node) -> bool:
    return reading.streams(node) or (node.stored.nbytes >= _SMALLEST_SWEPT and not reading.is_wasteful(node.detail))


def _in_panels(terms: list[Term], output: Labels, einsum: DenseEinsum) -> list[Term] | None:
    """Apply dense factors to a large tensor, if that keeps the steps between from being stored whole."""
    tiled = max([term for term in terms if term.node.kind is TILED], key=lambda term: term.node.size)
    # A factor that is not real would have to be conjugated along with the tensor.
    if not _is_large(tiled.node) or any([each.conjugates for each in tiled.node.detail.group]):
        return None
    others, fewest = [term for term in terms if term is not tiled], 1 if reading.streams(tiled.node) else 2
    factors, rest = (
        [x for x in others if (x.node.kind is not TILED or x.node.detail.edges == x.node.shape) is flag]
        for flag in (True, False)
    )
    found = len(factors) >= fewest and panels.choose(tiled, factors, _labels_of(rest, output))
    if not found or len(found.factors) < fewest:
        return None
    chosen = [Term(reading.dense(factors[index].node, None), factors[index].labels) for index in found.factors]
    if not skips_safely([tiled.node, *[term.node for term in chosen]]):
        return None
    left = [*[term for index, term in enumerate(factors) if index not in found.factors], *rest]
    new = tuple([x for x in _labels_of(left, output) if x not in tiled.labels and x in _labels_of(chosen, ())])
    return [panels.contract(Term(reading.as_stack(tiled.node), tiled.labels), chosen, found, new, einsum), *left]


def _next_pair(terms: list[Term], output: Labels) -> tuple[tuple[int, int], Labels]:
    """The two terms whose product is smallest, and the labels that it keeps."""
    if len(terms) == 2:
        return (0, 1), output
    extents = {x: n for term in terms for x, n in zip(term.labels, term.node.shape, strict=True)}

    def result_of(pair: tuple[int, int]) -> Labels:
        needed = _labels_of([term for index, term in enumerate(terms) if index not in pair], output)
        return tuple([label for label in needed if label in terms[pair[0]].labels or label in terms[pair[1]].labels])

    def size_of(pair: tuple[int, int]) -> int:
        """An upper bound on the size of the pair's result, which is zero wherever a tiled operand is."""
        result = result_of(pair)
        bounds = [
            node.stored.size * len(node.detail.group) * math.prod([extents[x] for x in result if x not in own])
            for node, own in map(terms.__getitem__, pair)
            if node.kind is TILED
        ]
        return min([math.prod(map(extents.__getitem__, result)), *bounds])

    offers = list(itertools.combinations(range(len(terms)), 2))
    linked = [(a, b) for a, b in offers if not set(terms[a].labels).isdisjoint(terms[b].labels)]
    return (pair := min(linked or offers, key=size_of)), result_of(pair)


def _transposed(term: Term, labels: Labels) -> Node:
    return build.view(term.node, permute(row_major(term.node.shape), tuple(map(term.labels.index, labels))))


def _dot(left: Term, right: Term) -> Node:
    products = reading.mapped("multiply", left.node, _transposed(right, left.labels))
    return reduce("sum", products, tuple(range(len(left.labels))))


def _pair(left: Term, right: Term, kept: Labels, einsum: DenseEinsum, group: SymmetryGroup | None) -> Node:
    nodes = left.node, right.node
    tiled = [node for node in nodes if node.kind is TILED]
    if not tiled:
        return einsum(nodes, (left.labels, right.labels), kept)
    if not left.labels or not right.labels:
        return _transposed(Term(reading.mapped("multiply", *nodes), left.labels or right.labels), kept)
    if not kept:
        return ignoring(_dot, *sorted((left, right), key=lambda term: term.node.kind is not TILED))
    if is_safe := skips_safely(nodes):
        # Where each element of a large tensor is used once, its images are best read while it is in the cache.
        large, small = (left, right) if left.node.size >= right.node.size else (right, left)
        is_swept = (
            large.node.kind is TILED and set(small.labels) < set(large.labels) and len(large.node.detail.group) > 4
        )
        is_by_blocks = not (is_swept and _is_large(large.node)) and blocks.suits(left, right, kept)
        if is_by_blocks and (result := blocks.contract(left, right, kept, group)):
            return result
        if any(map(reading.streams, nodes)) or not any([reading.is_wasteful(node.detail) for node in tiled]):
            return stacks.by_pairs(left, right, kept, einsum)
    reader = "a product of unequal tiles" if is_safe else "a product with infinity or NaN"
    return einsum([reading.dense(node, reader) for node in nodes], (left.labels, right.labels), kept)


def _with_symmetry(node: Node, group: SymmetryGroup) -> Node:
    """The result, stored by all the symmetry that it has."""
    old = node.detail if node.kind is TILED else None
    if len(group) == 1 or (old and len(old.group) >= len(group) and len(old.keys) > 1):
        return node
    if old and (old.is_kept or not old.is_full):
        return reading.retiled(node, old.tilings, group) if len(suited(group, old.tilings)) > len(old.group) else node
    return reading.retiled(
        node, edges.for_symmetry(tuple(map(axes.whole, node.shape)), group, node.dtype.itemsize), group
    )


def contract(terms: list[Term], output: Labels, einsum: DenseEinsum) -> Node:
    """Contract terms of which some are tiled. Each label is in the output or in two operands, and none repeats one."""
    group = symmetry_of(terms, output)
    had_structure = any([term.node.kind is TILED and not term.node.detail.is_plain for term in terms])
    if not had_structure:
        terms = [Term(reading.dense(term.node, None), term.labels) for term in terms]
    while len(terms) > 1 and any([term.node.kind is TILED for term in terms]):
        if (following := _in_panels(terms, output, einsum)) is None:
            pair, kept = _next_pair(terms, output)
            result = Term(_pair(terms[pair[0]], terms[pair[1]], kept, einsum, group if len(terms) == 2 else None), kept)
            following = [result, *[term for index, term in enumerate(terms) if index not in pair]]
        terms = following
    if len(terms) > 1:
        terms = [Term(einsum([term.node for term in terms], [term.labels for term in terms], output), output)]
    node = _transposed(terms[0], output)
    if node.size == 1 or not had_structure:
        return build.reshape(reading.dense(node, None), node.shape)
    node = reading.without_padding(_with_symmetry(node, group))
    # It stays tiled for now if a sum of its transposes could have a symmetry.
    return node if sums.can_gain(node.shape, groups.trivial(len(output))) else reading.compact(node)

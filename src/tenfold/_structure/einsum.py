"""The steps of an einsum that has tiled operands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tenfold._graph import build
from tenfold._graph.kinds import TILED
from tenfold._graph.layout import permute, row_major
from tenfold._graph.node import Node
from tenfold._structure import contractions, groups, panels, reading
from tenfold._structure.contractions import DenseEinsum, Labels, Term

__all__ = ["Term", "contract"]


def _labels_of(terms: Sequence[Term], output: Labels) -> Labels:
    return tuple(dict.fromkeys([*output, *[label for term in terms for label in term.labels]]))


def _step(terms: list[Term], output: Labels, einsum: DenseEinsum) -> list[Term] | None:
    """Contract some of the terms, and return those that remain, or None if missing tiles cannot be skipped."""
    tiled = max([term for term in terms if term.node.kind is TILED], key=lambda term: term.node.size)
    others = [term for term in terms if term is not tiled]
    factors, rest = (
        [x for x in others if (x.node.kind is not TILED or x.node.detail.edges == x.node.shape) is flag]
        for flag in (True, False)
    )
    found = panels.choose(tiled, factors, _labels_of(rest, output))
    # A factor that is not real would have to be conjugated along with the tensor.
    if found and not any([each.conjugates for each in tiled.node.detail.group]):
        chosen = [Term(reading.dense(factors[index].node, None), factors[index].labels) for index in found.factors]
        if not contractions.skips_safely([tiled.node, *[term.node for term in chosen]]):
            return None
        left = [*[term for index, term in enumerate(factors) if index not in found.factors], *rest]
        new = tuple([x for x in _labels_of(left, output) if x not in tiled.labels and x in _labels_of(chosen, ())])
        return [panels.contract(tiled, chosen, found, new, einsum), *left]
    extents = {x: n for term in terms for x, n in zip(term.labels, term.node.shape, strict=True)}

    def result_of(pair: tuple[int, int]) -> Labels:
        needed = _labels_of([term for index, term in enumerate(terms) if index not in pair], output)
        return tuple([label for label in needed if any([label in terms[index].labels for index in pair])])

    def size_of(pair: tuple[int, int]) -> int:
        """An upper bound on the size of the pair's result, which is zero wherever a tiled operand is."""
        result = result_of(pair)
        bounds = [
            len(node.detail.images.numbers)
            * math.prod([*node.detail.edges, *[extents[x] for x in result if x not in own]])
            for node, own in map(terms.__getitem__, pair)
            if node.kind is TILED
        ]
        return min([math.prod(map(extents.__getitem__, result)), *bounds])

    pair = min(itertools.combinations(range(len(terms)), 2), key=size_of)
    (nodes, labels), kept = zip(*[terms[index] for index in pair], strict=True), result_of(pair)
    if not any([node.kind is TILED for node in nodes]):
        node = einsum(nodes, labels, kept)
    elif all([each.shape for each in nodes]) and contractions.skips_safely(nodes):
        node = contractions.by_pairs(terms[pair[0]], terms[pair[1]], kept, einsum)
    elif all([each.shape for each in nodes]):
        return None
    else:
        node, kept = reading.mapped("multiply", *nodes), labels[0] or labels[1]
    return [Term(node, kept), *[term for index, term in enumerate(terms) if index not in pair]]


def contract(terms: list[Term], output: Labels, einsum: DenseEinsum) -> Node:
    """Contract terms of which some are tiled. Each label is in the output or in two operands, and none repeats one."""
    group = contractions.symmetry_of(terms, output)
    while len(terms) > 1:
        is_tiled = any([term.node.kind is TILED for term in terms])
        if not is_tiled or (following := _step(terms, output, einsum)) is None:
            nodes = [reading.dense(term.node, "a product with infinity or NaN") for term in terms]
            return einsum(nodes, [term.labels for term in terms], output)
        terms = following
    ((node, labels),) = terms
    order = tuple(map(labels.index, output))
    if node.kind is TILED:
        inverse = groups.derived(groups.on_axes(group, tuple(map(output.index, labels))), True)
        if len(groups.keeping(inverse, node.detail.tilings)) > len(node.detail.group):
            node = reading.retiled(node, node.detail.tilings, inverse)
    node = build.view(node, permute(row_major(node.shape), order))
    return reading.compact(node) if node.kind is TILED else node

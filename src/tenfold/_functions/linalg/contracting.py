"""Contracting operands whose axes have labels. Every product comes down to this."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfold._base import dtypes, mkl
from tenfold._base.dtypes import BOOL, Array, DType, Shape
from tenfold._base.errors import ArgumentError
from tenfold._base.options import setting, thread_count
from tenfold._functions.fallbacks.steps import SMALLEST_USED_AT_ONCE
from tenfold._functions.linalg.algebra import MAX_TIMES, Algebra, checked_algebra
from tenfold._functions.maths import arithmetic
from tenfold._functions.reductions import statistics
from tenfold._graph import build, contractions, helpers
from tenfold._graph.elementwise import cast
from tenfold._graph.kinds import CONTRACT
from tenfold._graph.kinds.contractions import STANDARD, Contraction, Semiring, as_matrix_product, in_domain
from tenfold._graph.layout import Layout, permute, row_major
from tenfold._graph.node import Node
from tenfold._graph.recording import has_tiles
from tenfold._graph.reductions import reduce
from tenfold._graph.slots import is_traced
from tenfold._tensor.arguments import translated
from tenfold._tensor.operands import are_traced, as_node
from tenfold._tensor.tensor import Tensor, wrap

Labels = tuple[Hashable, ...]


class Term(NamedTuple):
    """An operand of a contraction, with a label for each axis."""

    node: Node
    labels: Labels


def product_of(
    name: str,
    operands: Sequence[Tensor | Array],
    algebra: Algebra,
    size: int,
    record: Callable[[list[Node], Semiring], Node],
    dtype: DType | None = None,
) -> Tensor:
    """Promote the operands, and record their product, which has `size` elements.

    If a large ndarray operand has more elements than that, the product is computed at once, which saves copying it.
    """
    if dtype is None:
        dtype = operands[0].dtype
        if type(operands[0]) is not Tensor or any([x.dtype is not dtype for x in operands]):
            with translated(name):
                dtype = dtypes.supported(np.result_type(*[x.dtype for x in operands]))
    semiring, working = checked_algebra(algebra)._for(dtype), contractions.working_dtype(dtype)
    loans = [type(x) is not Tensor and x.size > size and x.nbytes >= SMALLEST_USED_AT_ONCE for x in operands]
    if any(loans) and are_traced(operands):
        loans = [False] * len(operands)
    # An operand that is given twice stays one node, from which symmetries follow.
    given: dict[int, Any] = {id(x): (x, lent) for x, lent in zip(operands, loans, strict=True)}
    made = {key: cast(build.borrow(x) if lent else as_node(x), working) for key, (x, lent) in given.items()}
    if algebra is MAX_TIMES and name == "einsum" and len(operands) > 1:
        made = {key: _not_negative(node) for key, node in made.items()}
    nodes = [made[id(x)] for x in operands]
    result = wrap(cast(record(nodes, semiring), dtype))
    return result.materialize() if any(loans) else result


def _not_negative(node: Node) -> Node:
    """Refuse negative factors for MAX_TIMES. An einsum takes maxima early, so they would give wrong results."""
    if not node.size or node.dtype.kind == "u":
        return node
    if is_traced(node):
        return build.library("sign check", _refuse_negative, [node], node.shape, node.dtype)
    _refuse_negative(statistics.min(arithmetic.fmin(wrap(node), 0))._array())
    return node


def _refuse_negative(values: Array) -> Array:
    if (values < 0).any():
        raise ArgumentError(f"MAX_TIMES needs operands that are not negative, but one has {np.nanmin(values)}")
    return values


def contract_pair(left: Node, right: Node, how: Contraction, may_copy: bool = True) -> Node:
    """Contract two nodes, on the provider that the `matmul` option names if it has this algebra and dtype."""
    provider = setting("matmul")
    if provider == "tenfold" or how.semiring != STANDARD or 0 in how.domain:
        return contractions.contract(left, right, how, may_copy)
    if provider == "mkl" and left.dtype not in mkl.LETTERS:
        return contractions.contract(left, right, how, may_copy)
    matmul = np.matmul if provider == "numpy" else functools.partial(mkl.matmul, thread_count())
    function = functools.partial(as_matrix_product, how, matmul)
    return build.library(f"matmul by {provider}", function, (left, right), how.domain[:-1], left.dtype)


def distinct(layout: Layout, labels: Labels, extents: Mapping[Hashable, int]) -> tuple[Layout, Labels]:
    """A layout with one axis for each label. A repeated label gives a diagonal, and a broadcast axis is dropped."""
    strides: dict[Hashable, int] = {}
    for label, extent, stride in zip(labels, layout.shape, layout.strides, strict=True):
        if extent == extents[label]:
            strides[label] = strides.get(label, 0) + stride
    return Layout(tuple([extents[label] for label in strides]), tuple(strides.values()), layout.offset), tuple(strides)


def _arranged(term: Term, groups: Sequence[Labels]) -> Node:
    """The term's node, transposed and reshaped to have one axis for each group of labels."""
    order = [term.labels.index(label) for group in groups for label in group]
    shape = [math.prod([term.node.shape[term.labels.index(label)] for label in group]) for group in groups]
    return build.reshape(build.view(term.node, permute(row_major(term.node.shape), order)), tuple(shape))


def _summed(term: Term, kept: Sequence[Hashable], semiring: Semiring) -> Term:
    """The term summed over every label that is not kept."""
    axes = tuple([axis for axis, label in enumerate(term.labels) if label not in kept])
    labels = tuple([label for label in term.labels if label in kept])
    if any(term.node.shape[axis] == 0 for axis in axes):
        shape = tuple([extent for axis, extent in enumerate(term.node.shape) if axis not in axes])
        return Term(build.beside(build.full(shape, semiring.zero, term.node.dtype), (term.node,)), labels)
    return Term(reduce(semiring.add, term.node, axes), labels) if axes else term


def _pair(left: Term, right: Term, output: Labels, semiring: Semiring, may_copy: bool) -> Term:
    left, right = _summed(left, (*output, *right.labels), semiring), _summed(right, (*output, *left.labels), semiring)
    extents = dict(zip(left.labels + right.labels, left.node.shape + right.node.shape, strict=True))
    shared = tuple(
        [label for label in (left if left.node.size >= right.node.size else right).labels if label not in output]
    )
    nodes, axes = [], []
    for term in (left, right):
        kept = [label for label in term.labels if label in output]
        if len(shared) > 1:
            term = Term(_arranged(term, [*[(label,) for label in kept], shared]), (*kept, shared[0]))
        nodes.append(term.node)
        axes.append(tuple([output.index(label) if label in output else len(output) for label in term.labels]))
    shape: Shape = tuple([extents[label] for label in output])
    if not shared:
        views = [
            build.view(node, in_domain(node.shape, own, len(shape))) for node, own in zip(nodes, axes, strict=True)
        ]
        return Term(helpers.record_map(semiring.multiply, left.node.dtype, *views), output)
    domain = (*shape, math.prod([extents[label] for label in shared]))
    return Term(contract_pair(nodes[0], nodes[1], Contraction(semiring, axes[0], axes[1], domain), may_copy), output)


@functools.lru_cache(256)
def _path(terms: tuple[Labels, ...], output: Labels, shapes: tuple[Shape, ...]) -> list[tuple[int, ...]]:
    """The order in which to contract the operands, as opt_einsum gives it."""
    if len(terms) < 3:
        return [(0, 1)] * (len(terms) - 1)
    import opt_einsum  # few programs get here

    letters = {label: opt_einsum.get_symbol(i) for i, label in enumerate(dict.fromkeys(sum(terms, ())))}
    *inputs, result = ["".join(map(letters.__getitem__, labels)) for labels in (*terms, output)]
    path: Any = opt_einsum.contract_path(f"{','.join(inputs)}->{result}", *shapes, shapes=True, optimize="auto")[0]
    return list(path)


def _skips_zeros(semiring: Semiring, dtype: DType) -> bool:
    """Whether a missing tile adds nothing."""
    return semiring == STANDARD or (dtype is BOOL and (semiring.add, semiring.multiply.name) == ("max", "logical_and"))


def _contract_tiles(terms: Sequence[Term], output: Labels, semiring: Semiring) -> Node:
    from tenfold._structure.products import einsum  # few programs get here
    from tenfold._structure.reading import frozen

    def dense(nodes: Sequence[Node], labels: Sequence[Labels], result: Labels) -> Node:
        extents = {x: n for node, own in zip(nodes, labels, strict=True) for x, n in zip(own, node.shape, strict=True)}
        return contract_all(nodes, labels, result, extents, semiring)

    given = map(einsum.Term, frozen([term.node for term in terms]), [term.labels for term in terms])
    terms = [Term(*each) for each in einsum.oriented(list(given), output)]
    others = [[x for other in terms if other is not term for x in other.labels] for term in terms]
    summed = [einsum.Term(*_summed(term, (*output, *own), semiring)) for term, own in zip(terms, others, strict=True)]
    return einsum.contract(summed, output, dense)


def contract_all(
    nodes: Sequence[Node],
    labels: Sequence[Labels],
    output: Labels,
    extents: Mapping[Hashable, int],
    semiring: Semiring,
    may_copy: bool = True,
) -> Node:
    """The sum, over every label that is not in the output, of the product of the operands."""
    terms = []
    for node, own in zip(nodes, labels, strict=True):
        if len(set(own)) == len(own) and node.shape == tuple(map(extents.__getitem__, own)):
            terms.append(Term(node, tuple(own)))
            continue
        layout, kept = distinct(row_major(node.shape), own, extents)
        terms.append(Term(build.view(node, layout), kept))
    if has_tiles(nodes) and _skips_zeros(semiring, nodes[0].dtype) and all([node.size for node in nodes]):
        return _contract_tiles(terms, output, semiring)
    for chosen in _path(tuple([term.labels for term in terms]), output, tuple([term.node.shape for term in terms])):
        waiting = [terms.pop(number) for number in sorted(chosen, reverse=True)]
        while len(waiting) > 1:
            left, right = waiting.pop(), waiting.pop()
            needed = {*output, *[label for term in (*terms, *waiting) for label in term.labels]}
            # Labels that both operands have come first, so that the result is a stack of matrices.
            both = [label for label in left.labels if label in right.labels]
            kept = tuple([label for label in dict.fromkeys((*both, *left.labels, *right.labels)) if label in needed])
            waiting.append(_pair(left, right, kept if terms or waiting else output, semiring, may_copy))
        terms += waiting
    (term,) = terms
    return _arranged(_summed(term, output, semiring), [(label,) for label in output])


def replayed_on_tiles(node: Node, inputs: Sequence[Node]) -> Node | None:
    """A product that was traced as dense, recorded again if some of its new inputs are tiled."""
    if node.kind is not CONTRACT or node.detail.semiring != STANDARD or not has_tiles(inputs):
        return None
    semiring, left, right, domain = node.detail
    return contract_all(inputs, (left, right), tuple(range(len(domain) - 1)), dict(enumerate(domain)), semiring)

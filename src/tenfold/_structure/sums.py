"""Finding the symmetry of a sum of a tensor's own transposes, such as `r + y - y.transpose(1, 0)`.

A sum remembers its terms by name, and holds none of their values. It has a symmetry if that only changes the order of
the terms, so that mirrored elements differ by no more than rounding.
"""

from __future__ import annotations

import cmath
import collections
import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tenfold._base.dtypes import Shape
from tenfold._graph.kinds import CONTRACT, MAP, TILED, VIEW
from tenfold._graph.kinds.contractions import STANDARD
from tenfold._graph.layout import Layout, broadcast, by_axis, row_major
from tenfold._graph.node import Node
from tenfold._structure import groups, values
from tenfold._structure.groups import Element, SymmetryGroup
from tenfold._structure.tiles import Origin

_MOST_TERMS, _DEEPEST = 32, 8
_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,), "positive": (1,), "conj": (1,)}


class Term(NamedTuple):
    """A number times an array. Each of its forms is a way to say that array: its axes, a sign and a conjugation."""

    coefficient: complex
    token: Hashable
    forms: tuple[tuple[tuple[Any, ...], int, bool], ...]


Terms: TypeAlias = tuple[Term, ...]


def origin_of(node: Node, shape: Shape | None = None) -> Origin:
    """A dense node's axes are described by their strides, once it is broadcast to the shape."""
    if node.kind is TILED:
        return node.detail.origin or Origin((node.inputs[0].serial, node.detail.packing), tuple(range(len(node.shape))))
    base, layout = (
        (node.inputs[0], node.detail) if node.kind is VIEW and node.data is None else (node, row_major(node.shape))
    )
    shape, strides, offset = broadcast(layout, node.shape if shape is None else shape)
    return Origin((base.serial, offset), tuple(zip(strides, shape, strict=True)))


def transposed(terms: Terms, order: Sequence[int]) -> Terms:
    def moved(term: Term) -> Term:
        forms = [(tuple([axes[each] for each in order]), sign, flag) for axes, sign, flag in term.forms]
        return Term(term.coefficient, term.token, tuple(forms))

    return tuple(map(moved, terms))


def _single(node: Node, shape: Shape) -> Terms:
    if node.kind is TILED and node.shape != shape:
        return (Term(1, node.serial, ((tuple(broadcast(row_major(node.shape), shape).strides), 1, False),)),)
    token, axes, is_conjugated = origin_of(node, shape)
    group = node.detail.group if node.kind is TILED else groups.trivial(len(shape))
    return (
        Term(
            1,
            token,
            tuple([(tuple([axes[x] for x in order]), sign, flag ^ is_conjugated) for order, sign, flag in group]),
        ),
    )


def _product(left: Origin, right: Origin) -> Terms:
    """A product of two dense arrays. If they are the same one, they can change places."""
    if right.token < left.token:  # type: ignore[operator]
        left, right = right, left
    pairs = [(left, right), (right, left)][: 1 + (left.token == right.token)]
    return (
        Term(
            1, (left.token, right.token), tuple([(tuple(zip(a.axes, b.axes, strict=True)), 1, False) for a, b in pairs])
        ),
    )


def _factor(node: Node, labels: Sequence[int], rank: int) -> Origin:
    """An operand of a dense contraction, by the result's axes. The summed axis is part of its token."""
    token, axes, _ = origin_of(node)
    known = dict(zip(labels, axes, strict=True))
    return Origin((token, known[rank]), tuple([known.get(axis, (0, 0)) for axis in range(rank)]))


def scale_of(node: Node) -> tuple[Node, complex] | None:
    """The array and the finite number that a node is the product of, if it is."""
    for array, number in (node.inputs, node.inputs[::-1])[: 1 + (node.detail.name == "multiply")]:
        if not number.shape and number.data is not None and cmath.isfinite(value := complex(number.data)) and value:
            return array, value if node.detail.name == "multiply" else 1 / value
    return None


def of_map(node: Node, shape: Shape, depth: int = _DEEPEST) -> Terms:
    """The terms of an element-wise node, or none unless it is linear."""
    name, parts = node.detail.name, list[tuple[Node, complex]]()
    if name in _SIGNS:
        parts = [(x, sign) for x, sign in zip(node.inputs, _SIGNS[name], strict=True) if not values.is_zero(x)]
    elif name in ("multiply", "divide") and (scale := scale_of(node)):
        parts = [scale]
    terms = [Term(x.coefficient * factor, *x[1:]) for part, factor in parts for x in terms_of(part, shape, depth - 1)]
    if name == "conj" and node.dtype.kind == "c":
        terms = [
            Term(x.conjugate(), token, tuple([(*each[:2], not each[2]) for each in forms])) for x, token, forms in terms
        ]
    return tuple(terms) if len(terms) <= _MOST_TERMS else ()


def terms_of(node: Node, shape: Shape, depth: int = _DEEPEST) -> Terms:
    """The terms of any node, broadcast to a shape. Those of a dense one can be seen only while it is pending."""
    if node.kind is TILED:
        return (node.shape == shape and node.detail.terms) or _single(node, shape)
    if node.data is not None or depth <= 0:
        return _single(node, shape)
    if node.kind is MAP and (found := of_map(node, shape, depth)):
        return found
    if node.kind is MAP and node.detail.name == "multiply":
        return _product(*[origin_of(each, shape) for each in node.inputs])
    if node.kind is CONTRACT and node.detail.semiring == STANDARD and node.shape == shape:
        return _product(*[_factor(x, axes, len(shape)) for x, axes in zip(node.inputs, node.detail[1:3], strict=True)])
    if node.kind is VIEW and node.shape == shape and (order := _order_of(node.detail, node.inputs[0].shape)):
        return transposed(terms_of(node.inputs[0], node.inputs[0].shape, depth), order)
    return _single(node, shape)


def _order_of(layout: Layout, base: Shape) -> list[int] | None:
    """The order of the axes, if the layout is a transpose."""
    if sorted(layout.shape) != sorted(base) or 0 in base or (axes := by_axis(layout, base)) is None:
        return None
    spare = iter([axis for axis, extent in enumerate(base) if extent == 1])
    order = [next(spare, -1) if target is None else target for target in axes.targets]
    is_whole = sorted(order) == list(range(len(base))) and layout.shape == tuple([base[axis] for axis in order])
    return order if is_whole and not layout.offset else None


@functools.lru_cache(1024)
def _orders(classes: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The permutations that keep each axis in its class, unless there are too many."""
    members = [[axis for axis, x in enumerate(classes) if x == each] for each in set(classes)]
    if math.prod([math.factorial(len(each)) for each in members]) > groups.MOST_ELEMENTS:
        return [tuple(range(len(classes)))]
    choices = itertools.product(*map(itertools.permutations, members))
    moves = [dict(zip(itertools.chain(*members), itertools.chain(*choice), strict=True)) for choice in choices]
    return [tuple([move[axis] for axis in range(len(classes))]) for move in moves]


def _classes(shape: Shape) -> tuple[int, ...]:
    return tuple([axis if extent == 1 else shape.index(extent) for axis, extent in enumerate(shape)])


def can_gain(shape: Shape, group: SymmetryGroup) -> bool:
    """Whether a tensor could have more symmetry than this."""
    return len(_orders(_classes(shape))) > len(group)


@functools.lru_cache(1024)
def _symmetry(terms: Terms, classes: tuple[int, ...], kind: str) -> SymmetryGroup:
    def counted(order: Sequence[int], sign: int, conjugates: bool) -> collections.Counter[Hashable]:
        least = [(x.coefficient, x.token, min(x.forms)) for x in transposed(terms, order)]
        return collections.Counter(
            [
                ((x.conjugate() if conjugates else x) * sign * own, token, axes, flag ^ conjugates)
                for x, token, (axes, own, flag) in least
            ]
        )

    itself = counted(range(len(classes)), 1, False)
    offers = itertools.product(_orders(classes), (1,) if kind in "bu" else (1, -1), {False, kind == "c"})
    return groups.derived([Element(*each) for each in offers if counted(*each) == itself], kind == "c")


def symmetry_of(terms: Terms, node: Node) -> SymmetryGroup:
    numbers: dict[Hashable, int] = {}
    counts = collections.Counter([each.token for each in terms])
    if any([counts[x.token] == 1 == len(x.forms) and len(set(x.forms[0][0])) == len(node.shape) for x in terms]):
        return groups.trivial(len(node.shape))  # no other term can make up for that one
    named = tuple([Term(x.coefficient, numbers.setdefault(x.token, len(numbers)), x.forms) for x in terms])
    return _symmetry(named, _classes(node.shape), node.dtype.kind)


def group_of(node: Node) -> SymmetryGroup:
    """What is known of any node's symmetry without computing it."""
    return node.detail.group if node.kind is TILED else symmetry_of(terms_of(node, node.shape), node)

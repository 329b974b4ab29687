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
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import DType, Shape
from tenfold._graph.kinds import CONTRACT, MAP, TILED, VIEW
from tenfold._graph.kinds.contractions import STANDARD
from tenfold._graph.layout import Layout, broadcast, by_axis, row_major
from tenfold._graph.node import Node
from tenfold._structure import groups, values
from tenfold._structure.groups import Element, SymmetryGroup
from tenfold._structure.tiles import Origin

_MOST_TERMS, _DEEPEST = 32, 8
_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,), "positive": (1,), "conj": (1,)}
_axes_of = operator.itemgetter(0)


class Term(NamedTuple):
    """Numbers times an array. Each of its forms is a way to say that array: its axes, a sign and a conjugation."""

    scales: tuple[complex, ...]  # in the order of their use, and without their signs, which the forms have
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
        return Term(term.scales, term.token, tuple(forms))

    return tuple(map(moved, terms))


def _single(node: Node, shape: Shape) -> Terms:
    if node.kind is TILED and node.shape != shape:
        return (Term((), node.serial, ((tuple(broadcast(row_major(node.shape), shape).strides), 1, False),)),)
    token, axes, is_conjugated = origin_of(node, shape)
    group = node.detail.group if node.kind is TILED else groups.trivial(len(shape))
    return (
        Term(
            (),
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
            (),
            (left.token, right.token),
            tuple([(tuple(zip(a.axes, b.axes, strict=True)), 1, False) for a, b in pairs]),
        ),
    )


def _factor(node: Node, labels: Sequence[int], rank: int) -> Origin:
    """An operand of a dense contraction, by the result's axes. The summed axis is part of its token."""
    token, axes, _ = origin_of(node)
    known = dict(zip(labels, axes, strict=True))
    return Origin((token, known[rank]), tuple([known.get(axis, (0, 0)) for axis in range(rank)]))


def _is_normal(number: complex, dtype: DType) -> bool:
    """Whether a dtype holds a number of this size without losing digits. Integers wrap alike in any order."""
    if dtypes.kind(dtype) not in "fc":
        return abs(number) <= 1 << 64
    limits = np.finfo(np.float32 if dtype.kind == "V" else dtype)
    return float(limits.tiny) <= max(abs(number.real), abs(number.imag)) <= float(limits.max)


def scale_of(node: Node) -> tuple[Node, complex] | None:
    """The array and the finite number that a node is the product of, if it is. An integer stays exact."""
    is_product = node.detail.name == "multiply"
    for array, number in (node.inputs, node.inputs[::-1])[: 1 + is_product]:
        value = 0 if number.shape or number.data is None else np.asarray(number.data).item()
        if value and cmath.isfinite(value) and (is_product or _is_normal(1 / value, node.dtype)):
            return array, value if is_product else 1 / value
    return None


def _scaled(term: Term, factor: complex, dtype: DType) -> Term:
    """The term times a number.

    Two numbers become one only if that hides no overflow or underflow: both enlarge or both shrink, and it fits.
    """
    scales, token, forms = term
    sizes = [math.hypot(x.real, x.imag) for x in (*scales[-1:], factor)]
    if scales and (min(sizes) >= 1 or max(sizes) <= 1) and _is_normal(scales[-1] * factor, dtype):
        scales, factor = scales[:-1], scales[-1] * factor
    if (factor.real, factor.imag) < (0, 0):
        factor, forms = -factor, tuple([(axes, -sign, flag) for axes, sign, flag in forms])
    return Term(scales if factor == 1 else (*scales, factor), token, forms)


def _conjugated(term: Term) -> Term:
    # An imaginary number's conjugate is its negative.
    turn = math.prod([1 if x.real else -1 for x in term.scales])
    forms = [(axes, sign * turn, not flag) for axes, sign, flag in term.forms]
    return Term(tuple([x.conjugate() if x.real else x for x in term.scales]), term.token, tuple(forms))


def of_map(node: Node, shape: Shape, depth: int = _DEEPEST) -> Terms:
    """The terms of an element-wise node, or none unless it is linear."""
    name, parts = node.detail.name, list[tuple[Node, complex]]()
    if name in _SIGNS:
        parts = [(x, sign) for x, sign in zip(node.inputs, _SIGNS[name], strict=True) if not values.is_zero(x)]
    elif name in ("multiply", "divide") and (scale := scale_of(node)):
        parts = [scale]
    terms: list[Term] = []
    for part, factor in parts:
        own = terms_of(part, shape, depth - 1)
        terms += own if factor == 1 else [_scaled(x, factor, node.dtype) for x in own]
    if name == "conj" and node.dtype.kind == "c":
        terms = list(map(_conjugated, terms))
    return tuple(terms) if len(terms) <= _MOST_TERMS and all([len(x.scales) <= _DEEPEST for x in terms]) else ()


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
        moved = transposed(tuple(map(_conjugated, terms)) if conjugates else terms, order)
        least = [(x.scales, x.token, min(x.forms, key=_axes_of)) for x in moved]
        return collections.Counter([(*name, axes, sign * own, flag) for *name, (axes, own, flag) in least])

    itself = counted(range(len(classes)), 1, False)
    offers = itertools.product(_orders(classes), (1,) if kind in "bu" else (1, -1), {False, kind == "c"})
    return groups.generated([Element(*each) for each in offers if counted(*each) == itself], len(classes), kind == "c")


def symmetry_of(terms: Terms, node: Node) -> SymmetryGroup:
    numbers: dict[Hashable, int] = {}
    counts = collections.Counter([each.token for each in terms])
    if any([counts[x.token] == 1 == len(x.forms) and len(set(x.forms[0][0])) == len(node.shape) for x in terms]):
        return groups.trivial(len(node.shape))  # no other term can make up for that one
    named = tuple([Term(x.scales, numbers.setdefault(x.token, len(numbers)), x.forms) for x in terms])
    return _symmetry(named, _classes(node.shape), node.dtype.kind)


def group_of(node: Node) -> SymmetryGroup:
    """What is known of any node's symmetry without computing it."""
    return node.detail.group if node.kind is TILED else symmetry_of(terms_of(node, node.shape), node)

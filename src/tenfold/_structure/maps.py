"""Element-wise operations: the symmetries that survive each, and the tiles that stay zero."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array
from tenfold._graph import build, helpers
from tenfold._graph.kinds import TILED
from tenfold._graph.node import Node
from tenfold._graph.slots import is_traced
from tenfold._kernels.faults import can_fault
from tenfold._runtime.evaluation import data_of
from tenfold._structure import groups, reading
from tenfold._structure.groups import Element
from tenfold._structure.tiles import Structure, Tiling, every_key, keys_of, representatives

_MOST_FILLED_BYTES = 1 << 32  # a result with no zero tiles that is larger than this is left to be streamed

# Odd functions: f(-x) == -f(x). Only the first set holds for integers, whose least value is its own negative.
_ODD = {"negative", "positive", "conj"}, {"real", "imag", "cast", "sign", "rint", "trunc", "cbrt"}
_ODD[1].update(("sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "erf", "deg2rad", "rad2deg"))
_EVEN = {"abs", "square", "fabs", "cos", "cosh", "isnan", "isinf", "isfinite"}
# No branch cut makes these depend on the sign of a zero, which tiles do not keep.
_ON_COMPLEX = {"add", "subtract", "multiply", "divide", "negative", "positive", "conj", "real", "imag", "cast", "abs"}
_ON_COMPLEX |= {"square", "where", "exp", "sin", "cos", "sinh", "cosh", "isnan", "isinf", "isfinite"}
_PRODUCTS = {"multiply", "logical_and", "bitwise_and"}


def _sign(node: Node, signs: Sequence[int]) -> int | None:
    """The sign that the result gains when its operands gain these signs, or None if there is no such rule."""
    name, is_floating = node.detail.name, all([dtypes.kind(x.dtype) in "fc" for x in (node.inputs[-1], node)])
    if min(signs) > 0 or name in _EVEN:
        return 1
    if name == "multiply" or (name == "divide" and signs[1] > 0):
        return math.prod(signs)
    if name in ("add", "subtract") or (name == "where" and signs[0] > 0):
        return signs[-1] if signs[-1] == signs[-2] else None
    return -1 if name in _ODD[0] or (name in _ODD[1] and is_floating) else None


def _image(node: Node, order: tuple[int, ...]) -> Element | None:
    """The result's symmetry under this order of its axes, if its operands' symmetries give it one."""
    signs, conjugations = [], set()
    for operand in node.inputs:
        shape = (1,) * (len(order) - len(operand.shape)) + operand.shape
        if operand.kind is TILED and operand.shape == node.shape:
            own = next((each for each in operand.detail.group if each.order == order), None)
        else:
            own = Element(order) if all([a == b or shape[a] == 1 for a, b in enumerate(order)]) else None
        if own is None:
            return None
        signs.append(own.sign)
        is_real_number = operand.size == 1 and operand.data is not None and not np.asarray(operand.data).imag.any()
        if operand.dtype.kind == "c" and not is_real_number:
            conjugations.add(own.conjugates)
    name, sign, conjugates = node.detail.name, _sign(node, signs), True in conjugations
    is_safe = not conjugations or name in _ON_COMPLEX or (min(signs) > 0 and not conjugates)
    if sign is None or len(conjugations) > 1 or not is_safe:
        return None
    return Element(order, -sign if conjugates and name == "imag" else sign, conjugates)


def _keeps_zero(node: Node, tiled: Sequence[Node]) -> bool:
    """Whether the result is zero wherever all the tiled operands are."""
    others = [x for x in node.inputs if x not in tiled]
    if any(map(is_traced, others)):
        return False
    if all([x.size == 1 for x in others]):
        samples = [np.zeros((), x.dtype) if x in tiled else data_of(x).reshape(()) for x in node.inputs]
        return not data_of(helpers.record_map(node.detail, node.dtype, *map(build.adopt, samples)))
    if node.detail.name == "divide" and node.inputs[0] in tiled:
        return reading.holds_everywhere(reading.mapped("greater", reading.mapped("abs", others[0]), 0))
    return node.detail.name in _PRODUCTS and all(map(reading.is_finite, others))


def _occupied(node: Node, tiled: Sequence[Node], tilings: Sequence[Tiling]) -> Array | None:
    """The numbers of the tiles that may not be zero, or None for all."""
    if all([x.detail.is_full for x in tiled]) or not _keeps_zero(node, tiled):
        return None
    covers: list[Array] = [x.detail.cover(tilings) for x in tiled]
    if node.detail.name in _PRODUCTS and len(tiled) == 2 and not np.array_equal(covers[0], covers[1]):
        return functools.reduce(np.intersect1d if all(map(reading.is_finite, tiled)) else np.union1d, covers)
    return functools.reduce(np.union1d, covers)


def apply(node: Node) -> Node | None:
    """The rule for a map: apply it to the stacks of tiles. None means that it reads the dense form."""
    tiled = list(dict.fromkeys([x for x in node.inputs if x.kind is TILED and x.shape == node.shape]))
    if not tiled:
        return None
    model = min([x.detail for x in tiled], key=lambda each: math.prod(each.edges))
    images = [_image(node, element.order) for element in model.group]
    found = [each for each in images if each is not None]
    group, tilings = groups.derived(found, node.dtype.kind == "c"), model.tilings
    numbers = _occupied(node, tiled, tilings)
    if numbers is None and (len(group) == 1 or node.nbytes > _MOST_FILLED_BYTES * len(group)):
        return None
    keys = every_key(tilings) if numbers is None else keys_of(numbers, tilings)
    # With the same tiles in the same order, an operand's buffer is read as it is.
    is_same = len(group) == len(model.group) and np.array_equal(keys, model.image_keys)
    structure = Structure(tilings, group, model.keys if is_same else representatives(keys, tilings, group))
    if not len(keys):
        return reading.zeros(structure, node.dtype)
    stacks = {
        x: build.reshape(reading.dense(x, None), ()) if x.size == 1 else reading.read_as(x, structure)
        for x in node.inputs
    }
    is_risky = can_fault(node.detail.name, node.inputs[-1].dtype, node.dtype)
    if is_risky and (mask := reading.inside(structure.positions())) is not None:  # padding must have no errors
        harmless = 0 if node.detail.name == "atanh" else 1
        stacks |= {
            x: reading.mapped("where", mask, each, harmless)
            for x, each in stacks.items()
            if x.size > 1 and x.dtype.kind != "b"
        }
    stack = helpers.record_map(node.detail, node.dtype, *map(stacks.__getitem__, node.inputs))
    stack.source = node.source
    stack = build.broadcast_to(stack, (len(structure.keys), *structure.edges))
    return reading.compact(reading.tiled(structure, stack, has_zero_padding=False))

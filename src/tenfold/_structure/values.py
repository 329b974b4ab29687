"""What rules must know of an operand's values before they can skip tiles. Asking computes the operand at once."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array
from tenfold._base.errstate import ignoring
from tenfold._graph import build
from tenfold._graph.kinds import TILED, VIEW
from tenfold._graph.layout import permute, row_major
from tenfold._graph.node import Node
from tenfold._graph.reductions import reduce
from tenfold._graph.slots import is_traced
from tenfold._runtime.evaluation import data_of
from tenfold._runtime.sharding import is_past_memory
from tenfold._structure.groups import Element
from tenfold._structure.reading import mapped, mirrored, streams

_MOST_KNOWN, _SAMPLES, _FEW = 4096, 512, 16
MOST_READ = 1 << 24  # elements of a dense operand that are read to find its zeros
_ROUNDING = 4  # units in the last place by which mirrored factors may differ, as sums in another order do

_known: dict[Hashable, Any] = {}  # by a node's serial number and the question


def _remember(node: Node, question: Hashable, answer: Any) -> Any:
    if len(_known) >= _MOST_KNOWN:
        _known.clear()
    _known[node.serial, question] = answer
    return answer


def holds_everywhere(condition: Node) -> bool:
    """Whether the condition is true throughout. One that is traced counts as false."""
    return not is_traced(condition) and bool(data_of(reduce("min", condition, tuple(range(len(condition.shape))))))


def is_zero(node: Node) -> bool:
    """Whether it is known, without computing anything, to be zero throughout. Tiles are not read for this."""
    is_tiled = node.kind is TILED
    while node.kind is TILED or (node.kind is VIEW and node.data is None):
        (node,) = node.inputs
    if is_tiled and node.size != 1:
        return not node.size
    if type(data := node.data) is not np.ndarray:
        return False
    return not data.flat[:: node.size // _FEW | 1].any() and not data.any()


def can_read(node: Node) -> bool:
    """Whether its values may be computed now, to find where they are zero."""
    return node.size <= MOST_READ and not is_traced(node) and not streams(node.nbytes)


def _buffer(node: Node) -> Node:
    """A node that has all of this one's elements, and which its transposes share."""
    node = node.stored
    if node.kind is not VIEW or node.data is not None or node.size != node.inputs[0].size:
        return node
    shape, strides, _ = node.detail
    return node.inputs[0] if all([step or n == 1 for n, step in zip(shape, strides, strict=True)]) else node


def known_bound(node: Node) -> float:
    """A number that no element's magnitude passes, or infinity if none is known."""
    return _known.get((_buffer(node).serial, "bound"), math.inf)  # type: ignore[no-any-return]


def note_bound(node: Node, bound: float) -> None:
    """Note such a number. A product's follows from its operands', so a chain of products is seldom read."""
    if node.dtype.kind in "fc" and bound < float(np.finfo(node.dtype).max) / 4:
        _remember(node.stored, "bound", bound)


def _norm(array: Array) -> float:
    numbers = array.ravel().view(dtypes.real_dtype(array.dtype))
    return math.sqrt(np.einsum("i,i", numbers, numbers)) + 1  # the one covers squares that underflow


def is_finite(node: Node) -> bool:
    """Whether zero times each element is zero."""
    if dtypes.kind(node.dtype) not in "fc" or not (buffer := _buffer(node)).size or known_bound(node) < math.inf:
        return True
    is_at_hand = buffer.data is not None or (
        node.kind is TILED and not is_past_memory(buffer) and not is_traced(buffer)
    )
    if is_at_hand and not dtypes.is_half(node.dtype) and (bound := ignoring(_norm, data_of(buffer))) < math.inf:
        return bool(_remember(buffer, "bound", bound))
    if (answer := _known.get((buffer.serial, "is finite"))) is None:
        answer = _remember(buffer, "is finite", holds_everywhere(mapped("isfinite", buffer)))
    return bool(answer)


def cannot_overflow(node: Node) -> bool:
    """Whether no sum of its elements has an error to report, which a block program could not do."""
    if dtypes.kind(node.dtype) not in "fc":
        return True
    return is_finite(node) and known_bound(node) * node.size < float(np.finfo(node.dtype).max)


def have_quiet_products(left: Node, right: Node) -> bool:
    """Whether no product of an element of each can overflow or be NaN."""
    if dtypes.kind(left.dtype) not in "fc":
        return True
    if not can_read(left.stored) or not can_read(right.stored) or dtypes.is_half(left.dtype):
        return False
    return 2 * _norm(data_of(left.stored)) * _norm(data_of(right.stored)) < float(np.finfo(left.dtype).max)


def has_no_zero(node: Node) -> bool:
    """Whether zero divided by each element is zero."""
    if (answer := _known.get((node.serial, "has no zero"))) is None:
        # A complex quotient is NaN also for some divisors that are infinite or tiny.
        is_complex = node.dtype.kind == "c"
        holds = (
            mapped("equal", mapped("divide", 0, node), 0) if is_complex else mapped("greater", mapped("abs", node), 0)
        )
        answer = _remember(node, "has no zero", holds_everywhere(holds))
    return bool(answer)


def _agree(values: Any, images: Any, slack: float) -> Any:
    return (values == images) | (abs(values - images) < slack * abs(values)) if slack else values == images


def _have_same_signs(first: Node, second: Node) -> Node:
    if first.dtype.kind != "c":
        return mapped("equal", mapped("signbit", first), mapped("signbit", second))
    parts = [_have_same_signs(mapped(part, first), mapped(part, second)) for part in ("real", "imag")]
    return mapped("logical_and", *parts)


def _symmetry_under(node: Node, order: tuple[int, ...], slack: float) -> Element | None:
    array, kind = data_of(node), dtypes.kind(node.dtype)
    most = max(round(_SAMPLES ** (1 / len(order))), 2)
    sample = array[tuple([slice(None, None, -(-extent // most)) for extent in array.shape])]
    for sign in (1,) if kind in "bu" else (1, -1):
        for conjugates in (False, True)[: 1 + (kind == "c")]:
            image = sample.transpose(order).conj() if conjugates else sample.transpose(order)
            if _agree(sample, image if sign > 0 else -image, slack).all():
                element = Element(order, sign, conjugates)
                other = mirrored(build.view(node, permute(row_major(node.shape), order)), element)
                agrees = mapped("equal", node, other)
                if element.is_plain and kind in "fc":  # under the others, no rule depends on the sign of a zero
                    agrees = mapped("logical_and", agrees, _have_same_signs(node, other))
                if slack:
                    gap, most_gap = (
                        mapped("abs", mapped("subtract", node, other)),
                        mapped("multiply", mapped("abs", node), slack),
                    )
                    agrees = mapped("logical_or", agrees, mapped("less", gap, most_gap))
                if holds_everywhere(agrees):
                    return element
    return None


def symmetry_under(node: Node, order: tuple[int, ...], is_factor: bool) -> Element | None:
    """The symmetry that a dense node's values have under this order of axes. A factor's may be off by rounding."""
    if is_traced(node) or is_past_memory(node) or (node.data is None and not is_factor):
        return None
    slack = _ROUNDING * float(np.finfo(node.dtype).eps) if is_factor and node.dtype.kind in "fc" else 0
    if (answer := _known.get((node.serial, (order, slack)), False)) is False:
        answer = _remember(node, (order, slack), _symmetry_under(node, order, slack))
    return answer  # type: ignore[no-any-return]

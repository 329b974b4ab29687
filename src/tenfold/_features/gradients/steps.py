"""The gradients of NumPy steps."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfold._base.dtypes import DType, Shape
from tenfold._base.errors import GradientError
from tenfold._base.source import describe
from tenfold._features.gradients import folds, moves
from tenfold._features.gradients.terms import Term
from tenfold._functions.indexing import searching
from tenfold._graph import build, indexed, ranking
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS, Derivative, flat
from tenfold._tensor.tensor import Tensor, wrap

CURE = "Give it a derivative with ten.custom_vjp, or pass it ten.stop_gradient(x) if it should have none."


class Step:
    """A NumPy step's function with its pullback, which takes tensors: the gradient, the result and the operands.

    The pullback gives a list with each operand's gradient, or None if that is unknown.
    """

    def __init__(self, function: Callable[..., Any], pullback: Callable[..., Any]) -> None:
        self.function, self.pullback = function, pullback

    def __call__(self, *arrays: Any) -> Any:
        return self.function(*arrays)


def record(name: str, step: Step, operands: Sequence[Tensor], shape: Shape, dtype: DType) -> Tensor:
    return wrap(build.library(name, step, [x._read() for x in operands], shape, dtype))


def opaque(name: str, value: Node, sources: Sequence[Node]) -> Node:
    """A value that was made from the sources in an unknown way. It raises only if a gradient comes to need it."""
    return build.library(name, _first, [value, *sources], value.shape, value.dtype)


def _first(value: Any, *sources: Any) -> Any:
    return value


def unknown(node: Node) -> GradientError:
    if node.name == "float()":
        cure = "Leave out float() or item(), and compute with the array itself."
        return GradientError(f"the number from float() or item() at {describe(node.source)} is computed with. {cure}")
    if node.name.endswith(" tiles"):
        cure = "Make the structured operand dense with np.asarray, outside the function."
        return GradientError(f"{node.name} at {describe(node.source)} has no known derivative. {cure}")
    return GradientError(f"{node.name} at {describe(node.source)} has no known derivative. {CURE}")


def _of_ordering(node: Node, g: Term) -> Sequence[Any]:
    (x,), rank = node.inputs, len(node.shape)
    (axis,) = set(range(rank)) - set(node.detail.independent_axes)
    origins = searching.argsort(wrap(x), axis)._read()
    if node.name == "partition":
        ranks = searching.argsort(searching.argsort(wrap(node), axis), axis)
        origins = ranking.take_along(origins, ranks._read(), axis)
    return [moves.put_back(x, indexed.along_axis(rank, axis), [origins], g)]


def _resized(node: Node, axis: int, extent: int) -> Node:
    return moves.padded(moves.sliced(node, axis, slice(extent)), axis, 0, max(extent - node.shape[axis], 0))


def _of_transform(node: Node, g: Term) -> Sequence[Any] | None:
    """A Fourier matrix is its own transpose. A half spectrum stands for its mirror image too."""
    (x,), name, given = node.inputs, node.name.removeprefix("fft."), node.detail.function.keywords
    axes, lengths = given.get("axes", [given.get("axis")]), given.get("s", [given.get("n")])
    if len(set(axes)) < len(axes) or not axes:
        return None
    whole = np.fft.ifftn if name.startswith("i") else np.fft.fftn
    found: Any = whole(wrap(g.node), lengths, axes, given["norm"])
    if name.startswith(("irfft", "hfft")):
        counts = np.arange(lengths[-1] // 2 + 1)
        weights = np.where((counts == 0) | (2 * counts == lengths[-1]), 1, 2).astype(g.node.dtype)
        found = wrap(moves.sliced(found._read(), axes[-1], slice(len(counts))))
        found = found * weights.reshape(-1, *[1] * (found.ndim - axes[-1] - 1))
    result = found._read()
    for axis in axes:
        result = _resized(result, axis, x.shape[axis])
    return [Term(result)]


def _polygamma(x: Term, order: int) -> Term:
    """A derivative of the digamma function. Only SciPy's own functions lead here, so it has been imported."""
    special, dtype = sys.modules["scipy.special"], x.node.dtype

    def compute(array: Any) -> Any:
        return np.asarray(special.polygamma(order, array) if order else special.psi(array), dtype)

    step = Step(compute, lambda g, z, y: [g * wrap(_polygamma(Term(y._read()), order + 1).node)])
    return Term(build.library("polygamma", step, [x.node], x.node.shape, dtype))


_NORMAL = 1 / math.sqrt(2 * math.pi)
# Element-wise steps, by the names of NumPy's and SciPy's ufuncs and of tenfold's own checks.
_ELEMENTWISE: dict[str, Derivative | None] = {
    "sign check": lambda g, z, x: g,
    "round": flat,
    "heaviside": lambda g, z, x, y: (None, g.only(x == 0)),
    "ldexp": lambda g, z, x, y: (g * y.cast(z.node.dtype).exp2(), None),
    "logaddexp2": lambda g, z, x, y: (g * (x - z).exp2(), g * (y - z).exp2()),
    "float_power": OPERATIONS["pow"].derivative,
    "erf": OPERATIONS["erf"].derivative,
    "erfc": OPERATIONS["erfc"].derivative,
    "expit": lambda g, z, x: g * (z * (1 - z)),
    "log_expit": lambda g, z, x: -g * z.expm1(),
    "logit": lambda g, z, x: g / (x * (1 - x)),
    "ndtr": lambda g, z, x: g * (_NORMAL * (-0.5 * x * x).exp()),
    "gammaln": lambda g, z, x: g * _polygamma(x, 0),
    "gamma": lambda g, z, x: g * (z * _polygamma(x, 0)),
    "psi": lambda g, z, x: g * _polygamma(x, 1),
    "xlogy": lambda g, z, x, y: (g * y.log(), g * (x / (x == 0).choose(1, y, z))),
}


def of_map(derivative: Derivative | None, node: Node, g: Term) -> Sequence[Any] | None:
    if derivative is None:
        return None
    found = derivative(g, Term(node), *map(Term, node.inputs))
    return found if type(found) is tuple else [found]


def of_library(node: Node, g: Term) -> Sequence[Any] | None:
    name, function = node.detail[:2]
    if isinstance(function, Step):
        found = function.pullback(wrap(g.node), wrap(node), *map(wrap, node.inputs))
        return found and [None if each is None else g.of(each._read()) for each in found]
    if function is _first:
        return None
    if name in ("sort", "partition"):
        return _of_ordering(node, g)
    if name.startswith("fft."):
        return _of_transform(node, g)
    if name.startswith("matmul by "):
        return folds.of_product(function.args[0], node, g)
    return of_map(_ELEMENTWISE.get(name), node, g)

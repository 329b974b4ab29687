"""NumPy's linear algebra on tiled tensors: factorisations sector by sector, and norms of the stored tiles."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg._linalg import EighResult, QRResult, SVDResult

from tenfold._base import counters
from tenfold._base.dtypes import FLOAT64, Array
from tenfold._base.errors import ArgumentError, ShapeError
from tenfold._base.source import caller
from tenfold._functions.maths import arithmetic
from tenfold._functions.reductions import statistics
from tenfold._functions.registry import on_tiles
from tenfold._graph import build
from tenfold._graph.elementwise import cast
from tenfold._graph.kinds import TILED
from tenfold._graph.node import Node
from tenfold._graph.slots import is_traced
from tenfold._tensor.arguments import integer, translated
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor, wrap


def _matrix(x: Tensor) -> Node | None:
    """The tensor as a tiled matrix of floats, if it has sectors to work on."""
    if x.ndim != 2 or x._base_node.kind is not TILED or (node := x._read()).kind is not TILED or is_traced(node):
        return None
    if not len(node.detail.keys) or (node.detail.is_full and not any([each.labels for each in node.detail.tilings])):
        return None
    node = cast(node, FLOAT64) if node.dtype.kind in "biu" else node
    return node if node.kind is TILED and node.dtype.char in "fdFD" else None  # a cast may leave it dense


def _run(name: str, *arguments: Any) -> Any:
    from tenfold._structure import factors  # few programs get here

    counters.count_numpy_step(f"{name} by sectors", caller())
    with counters.timed(counters.RUNNING, f"NumPy: {name} by sectors"), translated(name):
        return getattr(factors, name)(*arguments)


def _tensor(value: Node | Array) -> Any:
    return wrap(value if isinstance(value, Node) else build.adopt(value))


def _hermitian_svd(node: Node, has_vectors: bool) -> Any:
    """As in NumPy, it comes from the eigenvalues, and so reads only the lower triangle."""
    values, vectors = _run("eigh", node, "L", has_vectors)
    order = np.argsort(-abs(values), stable=True)
    if not has_vectors:
        return _tensor(abs(values[order]))
    u = _tensor(vectors)[:, order]
    vh: Any = arithmetic.conj(u * np.copysign(1, values[order])).T
    return SVDResult(u, _tensor(abs(values[order])), vh)


@on_tiles(np.linalg.svd)
def _svd(a: Tensor, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if (node := _matrix(a)) is None or (hermitian and node.shape[0] != node.shape[1]):
        return NotImplemented
    if hermitian:
        return _hermitian_svd(node, bool(compute_uv))
    return SVDResult(*map(_tensor, _run("svd", node, bool(full_matrices)))) if compute_uv else _svdvals(a)


@on_tiles(np.linalg.svdvals)
def _svdvals(x: Tensor, /) -> Any:
    return NotImplemented if (node := _matrix(x)) is None else _tensor(_run("singular_values", node))


@on_tiles(np.linalg.qr)
def _qr(a: Tensor, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r") or (node := _matrix(a)) is None:
        return NotImplemented
    result = QRResult(*map(_tensor, _run("qr", node, mode == "complete")))
    return result.R if mode == "r" else result


def _of_square(has_vectors: bool) -> Callable[..., Any]:
    def call(a: Tensor, UPLO: str = "L") -> Any:
        if (node := _matrix(a)) is None or node.shape[0] != node.shape[1]:
            return NotImplemented
        values, vectors = _run("eigh", node, UPLO, has_vectors)
        return EighResult(_tensor(values), _tensor(vectors)) if has_vectors else _tensor(values)

    return call


on_tiles(np.linalg.eigh)(_of_square(True))
on_tiles(np.linalg.eigvalsh)(_of_square(False))


@on_tiles(np.linalg.norm)
def _norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_whole = ord is None or (ord, x.ndim) in (("fro", 2), (2, 1))
    if not is_whole or axis is not None or x.dtype.char not in "fdFD":
        return NotImplemented
    return arithmetic.sqrt(statistics.sum(arithmetic.square(abs(x) if x.dtype.kind == "c" else x), keepdims=keepdims))


@on_tiles(np.linalg.vector_norm)
def _vector_norm(x: Tensor, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _norm(x, None, axis, keepdims) if ord == 2 else NotImplemented


@on_tiles(np.real_if_close)
def _real_if_close(a: Tensor, tol: Any = 100) -> Any:
    if a.dtype.kind != "c" or is_traced(a._base_node) or not a.size:
        return a if a.dtype.kind != "c" else NotImplemented
    most = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return a.real if statistics.max(abs(a.imag)) < most else a


class TruncatedSVD(NamedTuple):
    """The factors that are kept, and the share of the sum of squared singular values that is not."""

    U: Tensor
    S: Tensor
    Vh: Tensor
    discarded: float


def truncated_svd(x: Any, /, *, count: int | None = None, weight: float | None = None) -> TruncatedSVD:
    """The largest singular values of a matrix, and their vectors. Those of all sectors compete together.

    It keeps at most `count`. With `weight`, it also drops the smallest ones while their squares add up to no more than
    that share of all the squares. At least one is kept.
    """
    tensor = as_tensor(x)
    if tensor.ndim != 2 or not tensor.size:
        raise ShapeError(
            f"truncated_svd needs a matrix with elements, not shape {tensor.shape}. Join axes with reshape."
        )
    if count is not None and integer(count, "count") < 1:
        raise ArgumentError(f"count must be at least 1, not {count}")
    if weight is not None and not (isinstance(weight, numbers.Real) and 0 <= weight < 1):
        raise ArgumentError(f"weight must be a share from 0 up to 1, not {weight!r}")

    def tails(values: Array) -> Array:
        """The share of the squares that is lost by keeping none, one, two and so on."""
        sums = np.cumsum(np.square(values[::-1].astype(FLOAT64) / (values[0] or 1)))[::-1]
        return np.append(sums / (sums[0] or 1), 0)

    def count_of(values: Array) -> int:
        enough = len(values) if weight is None else max(int((tails(values) > weight).sum()), 1)
        return min(enough, count or enough)

    if (node := _matrix(tensor)) is None:
        found: Any = np.linalg.svd(tensor, full_matrices=False)
        u, s, vh = found
        kept = count_of(values := np.asarray(s))
        u, vh = u[:, :kept].copy(), vh[:kept].copy()
    else:
        left, values, right = _run("truncated_svd", node, count_of)
        u, vh, kept = wrap(left), wrap(right), left.shape[1]
    return TruncatedSVD(u, _tensor(values[:kept].copy()), vh, float(tails(values)[kept]))

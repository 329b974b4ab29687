"""NumPy's linear algebra as steps that can be differentiated.

A factorisation is one step, whose result holds all its factors. The formulas for those use conjugate transposes, so
their gradients are conjugated on the way in and out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import _linalg  # it has the named tuples

from tenfold._base.dtypes import Shape
from tenfold._base.errors import LinAlgError, ShapeError
from tenfold._features.gradients import steps
from tenfold._features.gradients.terms import Term
from tenfold._graph import helpers
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor, wrap


def _matrices(a: Any, is_square: bool = True) -> Tensor:
    x = as_tensor(a)
    if x.ndim < 2 or (is_square and x.shape[-1] != x.shape[-2]):
        raise LinAlgError(f"this needs {'square ' * is_square}matrices, not the shape {x.shape}")
    return x.astype(np.linalg.inv(np.ones((1, 1), x.dtype)).dtype, copy=False)


def _h(x: Any) -> Any:
    return x.mT.conj()


def _diagonal(values: Any) -> Any:
    return np.where(np.eye(values.shape[-1], dtype=bool), values[..., None], 0)


def _over(x: Any, y: Any) -> Any:
    """`x / y`, but zero where `x` is, as it is for factors that nothing uses."""
    return wrap((Term(x._read(), True) / Term(y._read())).node)


def _gaps(values: Any) -> Any:
    """The differences of each two values, with infinity on the diagonal."""
    return np.where(np.eye(values.shape[-1], dtype=bool), np.inf, values[..., None, :] - values[..., None])


def _by_lower_triangle(x: Any) -> Any:
    """The gradient of a matrix of which NumPy reads only the lower triangle, from that of the Hermitian whole."""
    return np.tril(x + _h(x), -1) + _diagonal(np.linalg.diagonal(x).real)


def inv(a: Any) -> Any:
    step = steps.Step(np.linalg.inv, lambda g, z, x: [-(z.mT @ g @ z.mT)])
    return steps.record("inv", step, [x := _matrices(a)], x.shape, x.dtype)


def solve(a: Any, b: Any) -> Any:
    x, y = _matrices(a), as_tensor(b)
    if y.ndim == 1:
        return solve(x, y[:, None])[..., 0]
    if y.ndim < 2 or y.shape[-2] != x.shape[-1]:
        raise ShapeError(f"solve: the shapes {x.shape} and {y.shape} do not align")
    step = steps.Step(np.linalg.solve, lambda g, z, x, y: [-((back := solve(x.mT, g)) @ z.mT), back])
    shape = (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), *y.shape[-2:])
    return steps.record(
        "solve", step, [x, y], shape, np.linalg.solve(np.ones((1, 1), x.dtype), np.ones(1, y.dtype)).dtype
    )


def det(a: Any) -> Any:
    step = steps.Step(np.linalg.det, lambda g, z, x: [(g * z)[..., None, None] * inv(x).mT])
    return steps.record("det", step, [x := _matrices(a)], x.shape[:-2], x.dtype)


def _factors(
    name: str, function: Callable[..., Any], pullback: Callable[..., Any], x: Tensor, shapes: list[Shape]
) -> list[Any]:
    """The factors, which have these shapes after the axes of the stack. `pullback` takes them, then their gradients."""
    stack, stops = x.shape[:-2], np.cumsum([math.prod(shape) for shape in shapes]).tolist()

    def packed(array: Any) -> Any:
        parts = zip(function(array), shapes, strict=True)
        return np.concatenate([np.reshape(part, (*stack, math.prod(own))) for part, own in parts], -1, dtype=x.dtype)

    def unpacked(z: Any) -> list[Any]:
        return [
            z[..., stop - math.prod(own) : stop].reshape(stack + own) for stop, own in zip(stops, shapes, strict=True)
        ]

    step = steps.Step(packed, lambda g, z, _: [pullback(*unpacked(z), *unpacked(g.conj())).conj()])
    return unpacked(steps.record(name, step, [x], (*stack, stops[-1]), x.dtype))


def slogdet(a: Any) -> Any:
    def pullback(g: Any, z: Any, x: Any) -> Any:
        factor = g[..., 1].real + 1j * (g[..., 0] * z[..., 0]).imag if x.dtype.kind == "c" else g[..., 1]
        return [factor[..., None, None] * inv(x).mT]

    step = steps.Step(lambda array: np.stack(np.linalg.slogdet(array), -1), pullback)
    both = steps.record("slogdet", step, [x := _matrices(a)], (*x.shape[:-2], 2), x.dtype)
    sign = (
        both[..., 0] if x.dtype.kind == "c" else wrap(helpers.record_map(helpers.STOP, x.dtype, both[..., 0]._read()))
    )
    return _linalg.SlogdetResult(sign, both[..., 1].real)


def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    def pullback(low: Any, g: Any) -> Any:
        inner, inverse = _h(low) @ g, inv(low)
        return _by_lower_triangle(_h(inverse) @ (np.tril(inner) - _diagonal(np.linalg.diagonal(inner)) / 2) @ inverse)

    x = _h(_matrices(a)) if upper else _matrices(a)
    (low,) = _factors("cholesky", lambda array: [np.linalg.cholesky(array)], pullback, x, [x.shape[-2:]])
    return _h(low) if upper else low


def eigh(a: Any, UPLO: str = "L") -> Any:
    def pullback(values: Any, vectors: Any, of_values: Any, of_vectors: Any) -> Any:
        inner = _diagonal(of_values.real) + _over(_h(vectors) @ of_vectors, _gaps(values.real))
        return _by_lower_triangle(vectors @ inner @ _h(vectors))

    np.linalg.eigh(np.ones((1, 1)), UPLO)  # type: ignore[call-overload]  # it checks that argument
    x = _h(_matrices(a)) if UPLO.upper() == "U" else _matrices(a)
    function = np.linalg.eigh if UPLO.upper() == "L" else lambda array: np.linalg.eigh(_h(array), "U")
    values, vectors = _factors("eigh", function, pullback, x, [x.shape[-1:], x.shape[-2:]])
    return _linalg.EighResult(values.real, vectors)


def _of_svd(u: Any, s: Any, vh: Any, of_u: Any, of_s: Any, of_vh: Any) -> Any:
    s, left, right = s.real, _h(u) @ of_u, vh @ _h(of_vh)
    turns = (left - _h(left)) * s[..., None, :] + s[..., None] * (right - _h(right))
    inner = _over(turns, _gaps(s * s)) + _diagonal(of_s.real)
    if u.dtype.kind == "c":
        inner = inner + _diagonal(1j * _over(np.linalg.diagonal(left).imag, s))
    found = u @ inner @ vh
    if u.shape[-2] > u.shape[-1]:
        found = found + _over(of_u - u @ left, s[..., None, :]) @ vh
    if vh.shape[-1] > vh.shape[-2]:
        found = found + u @ _over(of_vh - _h(right) @ vh, s[..., None])
    return found


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return NotImplemented
    rows, columns = (x := _matrices(a, is_square=False)).shape[-2:]
    shapes = [(rows, least := min(rows, columns)), (least,), (least, columns)]
    u, s, vh = _factors("svd", functools.partial(np.linalg.svd, full_matrices=False), _of_svd, x, shapes)
    if compute_uv and full_matrices and rows != columns:  # the extra vectors are arbitrary
        steps_of = [steps.Step(lambda array, at=at: np.linalg.svd(array)[at], lambda *_: None) for at in (0, 2)]
        name = "svd with full_matrices=True (pass False)"
        u, vh = (
            steps.record(name, y, [x], (*x.shape[:-2], n, n), x.dtype)
            for y, n in zip(steps_of, (rows, columns), strict=True)
        )
    return _linalg.SVDResult(u, s.real, vh) if compute_uv else s.real


def qr(a: Any, mode: str = "reduced") -> Any:
    def pullback(q: Any, r: Any, of_q: Any, of_r: Any) -> Any:
        inner = r @ _h(np.triu(of_r)) - _h(of_q) @ q
        mirrored = np.tril(inner, -1) + _h(np.tril(inner, -1)) + _diagonal(np.linalg.diagonal(inner).real)
        return _h(solve(r, _h(of_q + q @ mirrored)))

    rows, columns = (x := _matrices(a, is_square=False)).shape[-2:]
    if mode not in ("reduced", "r") or rows < columns:
        return NotImplemented
    q, r = _factors("qr", np.linalg.qr, pullback, x, [(rows, columns), (columns, columns)])
    return r if mode == "r" else _linalg.QRResult(q, r)


def pinv(a: Any) -> Any:
    """Its derivative is that among matrices of the same rank, since a change of rank makes it jump."""

    def pullback(g: Any, z: Any, x: Any) -> Any:
        back = g.mT  # the conjugate transpose of the conjugated gradient
        rows, columns = back - x @ (z @ back), back - (back @ z) @ x
        return [(rows @ z @ _h(z) + _h(z) @ z @ columns - _h(z) @ g.conj() @ _h(z)).conj()]

    x = _matrices(a, is_square=False)
    return steps.record("pinv", steps.Step(np.linalg.pinv, pullback), [x], x.mT.shape, x.dtype)


def matrix_power(a: Any, n: int) -> Any:
    if -2 < n < 2:
        return NotImplemented if not n else as_tensor(a) if n > 0 else inv(a)
    half = matrix_power(inv(a) if n < 0 else a, abs(n) // 2)
    return half @ half @ (inv(a) if n < 0 else a) if n % 2 else half @ half


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np.linalg, f.__name__): f for f in (inv, solve, det, slogdet, cholesky, eigh, svd, qr, matrix_power)},
    np.linalg.pinv: pinv,
    np.linalg.eigvalsh: lambda a, UPLO="L": eigh(a, UPLO)[0],
    np.linalg.svdvals: lambda x, /: svd(x, compute_uv=False),
}

"""Linear algebra by NumPy's LAPACK.

Most of these can raise for some data, or have several results. They run at once, so that an error comes from the line
that a caller's `try` surrounds.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold._backends import spreading
from tenfold._base.errors import ArgumentError, LinAlgError, ShapeError
from tenfold._functions.fallbacks import steps
from tenfold._functions.linalg import products
from tenfold._functions.reductions import statistics
from tenfold._functions.registry import implements
from tenfold._functions.shapes import views
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor


def _complex(x: Any) -> Tensor:
    return as_tensor(x).astype(np.result_type(x.dtype, np.complex64))


def eig(x: Any, /) -> Any:
    """The eigenvalues and eigenvectors. As the standard asks, and unlike NumPy's, they are always complex."""
    result: Any = np.linalg.eig(as_tensor(x))
    return result._make(map(_complex, result))


def eigvals(x: Any, /) -> Tensor:
    """The eigenvalues. As the standard asks, and unlike NumPy's, they are always complex."""
    return _complex(np.linalg.eigvals(as_tensor(x)))


@implements(np.linalg.det)
def det(x: Any, /) -> Tensor:
    """The determinant of each matrix."""
    matrices = steps.arraylike(x)
    if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
        raise LinAlgError(f"det needs square matrices, not shape {matrices.shape}")
    return steps.record("linalg.det", spreading.version(np.linalg.det), (matrices,), matrices.shape[:-2])


@implements(np.linalg.diagonal)
def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A read-only view of a diagonal of each matrix."""
    return views.diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of a diagonal of each matrix."""
    return statistics.sum(diagonal(x, offset=offset), -1, dtype)


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Tensor:
    """The outer product of two vectors."""
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ShapeError(f"linalg.outer needs two vectors, not shapes {np.shape(x1)} and {np.shape(x2)}")
    return products.outer(x1, x2)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any], /) -> Tensor:
    """The product of matrices in the cheapest order. The first and the last may be vectors."""
    operands = [steps.arraylike(x) for x in arrays]
    if len(operands) < 2:
        raise ArgumentError(f"multi_dot needs at least two operands, not {len(operands)}")
    if len(operands) == 2:
        return products.dot(*operands)
    letters = [chr(0x4E00 + number) for number in range(len(operands) + 1)]  # a block of 20,000 letters
    terms = [letters[number] + letters[number + 1] for number in range(len(operands))]
    terms[0], terms[-1] = terms[0][operands[0].ndim == 1 :], terms[-1][: 2 - (operands[-1].ndim == 1)]
    functools.reduce(_chained_shape, [x.shape for x in operands])
    return products.einsum(f"{','.join(terms)}->{terms[0][:-1]}{terms[-1][1:]}", *operands)


def _chained_shape(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...]:
    if not (0 < len(left) <= 2 and 0 < len(right) <= 2 and left[-1] == right[0]):
        raise ShapeError(f"multi_dot: shapes {left} and {right} do not align")
    return right

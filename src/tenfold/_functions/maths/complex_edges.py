"""Two functions for which the Array API standard and NumPy disagree at complex infinities and zeros.

These follow the standard. NumPy's own ufuncs keep NumPy's values on tensors.
"""

from __future__ import annotations

import math
from typing import Any

from tenfold._functions.maths import arithmetic
from tenfold._functions.maths.arithmetic import isfinite, where
from tenfold._tensor.operands import as_tensor
from tenfold._tensor.tensor import Tensor, wrap


def expm1(x: Any, /, **keywords: Any) -> Tensor:
    """`exp(x) - 1` of each element, accurate near zero."""
    if keywords or (x := as_tensor(x)).dtype.kind != "c":
        return arithmetic.expm1(x, **keywords)
    return wrap(where(isfinite(x) & (x != 0), arithmetic.expm1(x), arithmetic.exp(x) - 1)._read())


def tanh(x: Any, /, **keywords: Any) -> Tensor:
    """The hyperbolic tangent of each element."""
    if keywords or (x := as_tensor(x)).dtype.kind != "c":
        return arithmetic.tanh(x, **keywords)
    return wrap(where((x.real == math.inf) & isfinite(x.imag) & (x.imag > 0), 1, arithmetic.tanh(x))._read())

"""Measure the worst error of each compiled maths function against higher precision.

`python -m tests.kernels.measure_accuracy [samples [device]]` prints the table in docs/reference/accuracy.md.
"""

import math
import sys

import mpmath
import numpy as np
import scipy.special

import tenfold as ten
from tenfold._base import dtypes
from tests.support.maths_checks import evaluate, ulp_errors
from tests.support.maths_oracle import COMPLEX_FUNCTIONS, REAL_FUNCTIONS
from tests.support.maths_samples import converted, join, whole_range

_WIDER = {
    dtypes.FLOAT32: np.float64,
    dtypes.FLOAT64: np.longdouble,
    dtypes.COMPLEX64: np.complex128,
    dtypes.COMPLEX128: np.clongdouble,
}
_MPMATH_SHARE = 16  # mpmath is slow, so the functions that need it get this many times fewer samples


def _long_double(number):
    return np.longdouble(float(number)) + np.longdouble(float(number - float(number)))


def _erf(x):
    if x.dtype == np.float64:
        return scipy.special.erf(x)
    with mpmath.workprec(80):
        ratios = [_long_double(mpmath.erf(v) / v) if 0 < abs(v) < 7 else 1 for v in x.astype(float).tolist()]
    return np.where(abs(x) < 7, np.array(ratios) * x, np.sign(x))


def _erfc(x):
    if x.dtype == np.float64:
        return scipy.special.erfc(x)
    with mpmath.workprec(80):
        return np.array([str(mpmath.erfc(v)) for v in np.clip(x, -30, 30).astype(float).tolist()], np.longdouble)


def _complex_power(z, w):
    if z.dtype == np.complex128:
        return z**w
    with mpmath.workprec(120):
        results = [mpmath.mpc(complex(a)) ** mpmath.mpc(complex(b)) for a, b in zip(z, w, strict=True)]
        return np.array([_long_double(each.real) + 1j * _long_double(each.imag) for each in results])


def _complex_log1p(z):
    """NumPy's rounds 1 + z first."""
    x, y = z.real, z.imag
    return join(np.where(abs(z) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, np.log(1 + z).real), np.atan2(y, 1 + x))


def _truth(name, inputs):
    wide = [x.astype(_WIDER[x.dtype]) for x in inputs]
    own = (
        {"pow": _complex_power, "log1p": _complex_log1p} if wide[0].dtype.kind == "c" else {"erf": _erf, "erfc": _erfc}
    )
    return (own.get(name) or getattr(np, name))(*wide)


def _real_inputs(name, dtype, count, rng):
    x = whole_range(dtype, count // _MPMATH_SHARE if name.startswith("erf") and dtype is dtypes.FLOAT64 else count, rng)
    if name not in ("pow", "hypot", "atan2", "logaddexp"):
        return [x]
    # Unrelated pairs mostly saturate, so half of the second operands are chosen to matter.
    limit = np.finfo(dtype).maxexp
    if name == "pow":
        related = rng.uniform(-1.2, 1.05, x.size) * limit / np.log2(abs(x))
        related = np.where(x < 0, np.round(related), related)
    else:
        related = x * rng.uniform(-3, 3, x.size)
    return [x, np.where(rng.random(x.size) < 0.5, converted(related, dtype), rng.permutation(x))]


def _complex_inputs(name, dtype, count, rng):
    part = dtypes.real_dtype(dtype)

    def draw(count):
        x, y = (np.nan_to_num(whole_range(part, count, rng), nan=1.0) for _ in range(2))
        return join(x, np.where(rng.random(x.size) < 0.5, y, rng.permutation(y)))

    if name == "pow":
        z = draw(count // _MPMATH_SHARE)
        z = z[z != 0]
        product = join(*rng.uniform(-0.6, 0.6, (2, z.size))) * np.finfo(part).maxexp
        return [z, converted(product / (np.log(z.astype(np.complex128)) + 1e-3), dtype)]
    if name == "exp2":
        z = draw(count)
        return [join(z.real, np.fmod(z.imag, 1000))]
    return [draw(count), rng.permutation(draw(count))] if name in ("multiply", "divide") else [draw(count)]


def worst_error(name, dtype, count):
    """The largest error in ULP, and the operands that cause it."""
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        inputs = (_complex_inputs if dtype.kind == "c" else _real_inputs)(name, dtype, count, rng)
        actual, truth = evaluate(name, *inputs), _truth(name, inputs)
        errors = ulp_errors(actual, truth)
        if name == "logaddexp":
            # A result near zero is judged by the size of the arguments.
            size = np.maximum(abs(inputs[0]), abs(inputs[1]))
            near_zero = (abs(truth) < np.minimum(size, 1)) & np.isfinite(size)
            errors = np.where(near_zero, abs(actual - truth) / np.spacing(size), errors)
        if dtype.kind == "c":
            errors[~(abs(truth) <= np.finfo(dtype).max)] = 0  # a magnitude out of range has no ULP
    worst = np.argmax(errors)
    return float(errors[worst]), [x[worst].item() for x in inputs]


def main(count):
    print("| Function |", " | ".join(map(str, _WIDER)), "|\n| --- |" + " ---: |" * len(_WIDER))
    for name in dict.fromkeys(REAL_FUNCTIONS + COMPLEX_FUNCTIONS):
        cells = [
            f"{math.ceil(10 * worst_error(name, dtype, count)[0]) / 10:.1f}"
            if name in (COMPLEX_FUNCTIONS if dtype.kind == "c" else REAL_FUNCTIONS)
            else ""
            for dtype in _WIDER
        ]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    ten.configure(device=(sys.argv[2:] or ["cpu"])[0])
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300_000)

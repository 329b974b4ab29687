"""The circular functions and their inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenfold._base.dtypes import FLOAT32, FLOAT64
from tenfold._kernels.maths import coefficients
from tenfold._kernels.maths.exponentials import nearest_integer
from tenfold._kernels.maths.floats import at_least, at_most, bits, flip_sign, format_of, is_nan, polynomial, sign_bit
from tenfold._kernels.values import Value, call, copysign, fma, rarely, select, sqrt

# Up to here, three parts of pi / 2 leave an accurate remainder even for the float nearest to a multiple.
_REDUCIBLE = {FLOAT32: 2.0**17, FLOAT64: 2.0**40}


def _reduce(x: Value, quarter_turns: int = 0) -> tuple[Value, Value]:
    """`r` such that `|x| = n pi / 2 + r` and `|r| <= pi / 4`, and an integer that ends in `n + quarter_turns`."""
    r = abs(x)
    n, held = nearest_integer(r, 2 / math.pi, quarter_turns)
    for part in coefficients.HALF_PI[x.dtype]:
        r = fma(n, -part, r)
    return r, bits(held)


def _unless_huge(name: str, x: Value, fast: Value) -> Value:
    return rarely(abs(x) > _REDUCIBLE[x.dtype], call(name, x), fast)


def _odd_series(x: Value, square: Value, series: Sequence[float]) -> Value:
    return fma(x * square, polynomial(square, series), x)


def _to_top(quadrant: Value, bit: int) -> Value:
    return quadrant << (format_of(quadrant).width - 1 - bit)


def sine_in_quadrant(r: Value, quadrant: Value) -> Value:
    square = r * r
    sine = _odd_series(r, square, coefficients.SIN[r.dtype])
    cosine = polynomial(square, (1.0, *coefficients.COS[r.dtype]))
    return flip_sign(select(sign_bit(_to_top(quadrant, 0)), cosine, sine), _to_top(quadrant, 1))


def sin(x: Value) -> Value:
    return _unless_huge("sin", x, flip_sign(sine_in_quadrant(*_reduce(x)), x))


def cos(x: Value) -> Value:
    return _unless_huge("cos", x, sine_in_quadrant(*_reduce(x, quarter_turns=1)))


def sin_and_cos(x: Value) -> tuple[Value, Value]:
    r, quadrant = _reduce(x)
    square = r * r
    sine = _odd_series(r, square, coefficients.SIN[r.dtype])
    cosine = polynomial(square, (1.0, *coefficients.COS[r.dtype]))
    odd = sign_bit(_to_top(quadrant, 0))
    return (
        _unless_huge("sin", x, flip_sign(select(odd, cosine, sine), _to_top(quadrant, 1) ^ bits(x))),
        _unless_huge("cos", x, flip_sign(select(odd, sine, cosine), _to_top(quadrant + 1, 1))),
    )


def tan(x: Value) -> Value:
    r, quadrant = _reduce(x)
    # Odd quadrants need a division anyway, and r cot(r) has a much shorter series than tan(r).
    cotangent_part = polynomial(r * r, (1.0, *coefficients.COT[x.dtype]))
    parity = _to_top(quadrant, 0)
    odd = sign_bit(parity)
    ratio = select(odd, cotangent_part, r) / select(odd, r, cotangent_part)
    return _unless_huge("tan", x, flip_sign(ratio, parity ^ bits(x)))


def _folded_asin(x: Value) -> tuple[Value, Value]:
    """Whether `|x| > 1/2`, and the arcsine of `sqrt((1 - |x|) / 2)` if so, or else of `|x|`."""
    magnitude = abs(x)
    folded = magnitude > 0.5
    square = at_most(fma(magnitude, -0.5, 0.5), x * x)
    return folded, _odd_series(select(folded, sqrt(square), magnitude), square, coefficients.ASIN[x.dtype])


def asin(x: Value) -> Value:
    folded, angle = _folded_asin(x)
    return copysign(select(folded, fma(angle, -2.0, math.pi / 2), angle), x)


def acos(x: Value) -> Value:
    folded, angle = _folded_asin(x)
    angle = copysign(angle, x)
    return select(folded, fma(angle, 2.0, select(x < 0.0, math.pi, x.like(0.0))), math.pi / 2 - angle)


def _first_quadrant_angle(rise: Value, run: Value) -> Value:
    """`atan2` for arguments that are not negative. A NaN in `rise` gives NaN, and two zeros give pi / 4."""
    ratio = at_most(rise, run) / at_least(rise, run)
    angle = _odd_series(ratio, ratio * ratio, coefficients.ATAN[rise.dtype])
    return select(rise.equals(run), math.pi / 4, select(rise > run, math.pi / 2 - angle, angle))


def atan(x: Value) -> Value:
    return copysign(_first_quadrant_angle(abs(x), x.like(1.0)), x)


def atan2(y: Value, x: Value) -> Value:
    angle = select(y.equals(0.0), 0.0, _first_quadrant_angle(abs(y), abs(x)))
    return select(is_nan(x), x, copysign(select(sign_bit(x), math.pi - angle, angle), y))

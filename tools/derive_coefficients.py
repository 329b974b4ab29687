"""Derive every polynomial and split constant of the maths functions, and write them as a module.

Run `python tools/derive_coefficients.py`. Each polynomial minimises the largest relative error that it causes in the
function that uses it, by Remez's exchange algorithm. Coefficients are rounded one at a time, lowest power first, and
the rest are fitted again to make up for each rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import mpmath
from mpmath import mp, mpf

Real: TypeAlias = Any
Curve: TypeAlias = Callable[[Real], Real]

TARGET = Path(__file__).resolve().parents[1] / "src/tenfold/_kernels/maths/coefficients.py"
PRECISIONS = {"FLOAT32": 24, "FLOAT64": 53}
GRID_POINTS = 400

mp.prec = 200


class Fit(NamedTuple):
    name: str
    meaning: str
    target: Curve  # what the polynomial P should equal
    weight: Curve  # the relative error of the final result for each unit of error in P
    interval: tuple[Real, Real]
    terms: dict[str, int]


def rounded(number: Real, precision: int) -> Real:
    with mp.workprec(precision):
        return +number


def alternating_peaks(errors: Sequence[Real], count: int) -> list[int]:
    """The positions of `count` large errors whose signs alternate."""
    peaks: list[int] = []
    for index, error in enumerate(errors):
        if not peaks or (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(index)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = index
    while len(peaks) > count:
        # Signs still alternate after dropping an end, or two neighbours.
        choices = [peaks[:1], peaks[-1:], *(pairwise(peaks) if len(peaks) > count + 1 else ())]
        dropped = min(choices, key=lambda choice: max(abs(errors[peak]) for peak in choice))
        peaks = [peak for peak in peaks if peak not in dropped]
    return peaks


def remez(rows: Sequence[Sequence[Real]], wanted: Sequence[Real]) -> list[Real]:
    """The combination of columns that is nearest to `wanted` in its worst row."""
    count = len(rows[0]) + 1
    peaks = [int((order + 0.6) * len(rows) / (count + 0.1)) for order in range(count)]
    best: tuple[Real, list[Real]] = (mpmath.inf, [])
    for _ in range(40):
        system = mpmath.matrix([[*rows[peak], (-1) ** order] for order, peak in enumerate(peaks)])
        *solution, level = mpmath.lu_solve(system, [wanted[peak] for peak in peaks])
        errors = [mpmath.fdot(row, solution) - value for row, value in zip(rows, wanted, strict=True)]
        worst = max(map(abs, errors))
        if worst < best[0]:
            best = (worst, solution)
        following = alternating_peaks(errors, len(peaks))
        if worst < 1.01 * abs(level) or len(following) < len(peaks) or following == peaks:
            break
        peaks = following
    return best[1]


def derive(fit: Fit, terms: int, precision: int) -> tuple[list[float], float]:
    """Rounded coefficients, lowest power first, and the largest relative error that they leave."""
    low, high = fit.interval
    angles = [mpmath.pi * (index + 0.5) / GRID_POINTS for index in range(GRID_POINTS)]
    grid = [(low + high) / 2 - (high - low) / 2 * mpmath.cos(angle) for angle in angles]
    weights = [abs(fit.weight(x)) for x in grid]
    wanted = [weight * fit.target(x) for x, weight in zip(grid, weights, strict=True)]
    rows = [[weight * x**power for power in range(terms)] for x, weight in zip(grid, weights, strict=True)]
    coefficients = []
    for power in range(terms):
        # Odd powers change sign at zero. Undoing that keeps the errors of the best fit alternating.
        signs = [mpmath.sign(x) ** power for x in grid]
        solution = remez(
            [[sign * entry for entry in row[power:]] for sign, row in zip(signs, rows, strict=True)],
            [sign * value for sign, value in zip(signs, wanted, strict=True)],
        )
        coefficient = rounded(solution[0], precision)
        coefficients.append(float(coefficient))
        wanted = [value - coefficient * row[power] for value, row in zip(wanted, rows, strict=True)]
    return coefficients, float(max(map(abs, wanted)))


def split(number: Real, precisions: Sequence[int]) -> list[float]:
    """Floats of these precisions, whose sum is as near to the number as can be."""
    parts = []
    for precision in precisions:
        parts.append(rounded(number, precision))
        number -= parts[-1]
    return [float(part) for part in parts]


def both(single: int, double: int) -> dict[str, int]:
    return {"FLOAT32": single, "FLOAT64": double}


def in_square(curve: Curve) -> Curve:
    """A curve in x, as one in z = x**2."""
    return lambda z: curve(mpmath.sqrt(z))


def odd_fit(name: str, function: Curve, limit: Real, terms: dict[str, int]) -> Fit:
    return Fit(
        name,
        f"{name.lower()}(x) = x + x**3 P(x**2)",
        in_square(lambda x: (function(x) - x) / x**3),
        in_square(lambda x: x**3 / function(x)),
        (0, limit**2),
        terms,
    )


def even_fit(name: str, meaning: str, function: Curve, limit: Real, terms: dict[str, int]) -> Fit:
    return Fit(
        name,
        f"{meaning} = 1 + x**2 P(x**2)",
        in_square(lambda x: (function(x) - 1) / x**2),
        in_square(lambda x: x**2 / function(x)),
        (0, limit**2),
        terms,
    )


def erfc_fit(dtype: str, centre: int, limit: Real, terms: int) -> Fit:
    def scaled(u: Real) -> Real:
        x = centre * (1 + u) / (1 - u)
        return (1 + 2 * x) * mpmath.exp(x**2) * mpmath.erfc(x)

    return Fit(
        f"ERFC_{dtype}",
        f"(1 + 2 x) exp(x**2) erfc(x) = 1 + P((x - {centre}) / (x + {centre}))",
        lambda u: scaled(u) - 1,
        lambda u: 1 / scaled(u),
        (mpf(-1), (limit - centre) / (limit + centre)),
        {dtype: terms},
    )


def fits() -> list[Fit]:
    exp, expm1, log1p, atanh, erf, erfc = mpmath.exp, mpmath.expm1, mpmath.log1p, mpmath.atanh, mpmath.erf, mpmath.erfc
    ln2, root2, half = mpmath.log(2), mpmath.sqrt(2), mpf(0.5)
    # A little wider than the ideal intervals, since the multiple that is taken off comes from a rounded product.
    octave, octant = 1.0001 * ln2 / 2, 1.01 * mpmath.pi / 4
    ratio = (root2 - 1) / (root2 + 1)
    return [
        Fit(
            "EXP",
            "exp(x) = 1 + x P(x)",
            lambda x: expm1(x) / x,
            lambda x: x / exp(x),
            (-octave, octave),
            both(5, 11),
        ),
        Fit(
            "EXP2",
            "2**x = 1 + x P(x)",
            lambda x: expm1(x * ln2) / x,
            lambda x: x / 2**x,
            (-half, half),
            both(6, 11),
        ),
        Fit(
            "EXP2_SHORT",
            "2**x = 1 + x P(x), for a float32 result",
            lambda x: expm1(x * ln2) / x,
            lambda x: x / 2**x,
            (-half, half),
            {"FLOAT64": 6},
        ),
        Fit(
            "EXPM1",
            "expm1(x) = x + x**2 P(x)",
            lambda x: (expm1(x) - x) / x**2,
            lambda x: x**2 / expm1(x),
            (-octave, octave),
            both(5, 10),
        ),
        Fit(
            "EXP_LONG",
            "exp(x) = 1 + x + x**2 / 2 + x**3 P(x)",
            lambda x: (expm1(x) - x - x**2 / 2) / x**3,
            lambda x: x**3 / exp(x),
            (-octave, octave),
            {"FLOAT64": 10},
        ),
        odd_fit("SINH", mpmath.sinh, octave, both(2, 5)),
        even_fit("COSH", "cosh(x)", mpmath.cosh, octave, both(3, 5)),
        even_fit("COTH", "x coth(x)", lambda x: x * mpmath.coth(x), octave / 2, both(2, 5)),
        Fit(
            "LOG1P",
            "log1p(x) = x + x**2 P(x)",
            lambda x: (log1p(x) - x) / x**2,
            lambda x: x**2 / log1p(x),
            (1 / root2 - 1, root2 - 1),
            {"FLOAT32": 8},
        ),
        Fit(
            "LOG_RATIO",
            "log((1 + x) / (1 - x)) = 2 x + x**3 P(x**2)",
            in_square(lambda x: 2 * (atanh(x) - x) / x**3),
            in_square(lambda x: x**3 / (2 * atanh(x))),
            (0, ratio**2),
            {"FLOAT64": 7},
        ),
        Fit(
            "LOG_RATIO_LONG",
            "log((1 + x) / (1 - x)) = 2 x + 2/3 x**3 + x**5 P(x**2)",
            in_square(lambda x: 2 * (atanh(x) - x - x**3 / 3) / x**5),
            in_square(lambda x: x**5 / (2 * atanh(x))),
            (0, ratio**2),
            {"FLOAT64": 7},
        ),
        Fit(
            "LOG2_RATIO_SHORT",
            "log2((1 + x) / (1 - x)) = x P(x**2), for a float32 result",
            in_square(lambda x: 2 * atanh(x) / ln2 / x),
            in_square(lambda x: x * ln2 / (2 * atanh(x))),
            (0, ratio**2),
            {"FLOAT64": 5},
        ),
        *[
            Fit(
                f"ERF_{dtype}",
                "erfc(x) = exp(-x - x P(x))",
                lambda x: -mpmath.log(erfc(x)) / x - 1,
                lambda x: x * erfc(x) / erf(x),
                (0, limit),
                {dtype: terms},
            )
            for dtype, limit, terms in (("FLOAT32", mpf(4), 8), ("FLOAT64", mpf(6), 23))
        ],
        *[erfc_fit(*each) for each in (("FLOAT32", 2, mpf(10.1), 10), ("FLOAT64", 4, mpf(27.3), 23))],
        odd_fit("SIN", mpmath.sin, octant, both(3, 6)),
        even_fit("COS", "cos(x)", mpmath.cos, octant, both(4, 7)),
        even_fit("COT", "x cot(x)", lambda x: x * mpmath.cot(x), octant, both(4, 9)),
        odd_fit("ASIN", mpmath.asin, half, both(5, 12)),
        odd_fit("ATAN", mpmath.atan, mpf(1), both(8, 20)),
        Fit(
            "ATAN_LONG",
            "atan(x) = x - 1/3 x**3 + x**5 P(x**2)",
            in_square(lambda x: (mpmath.atan(x) - x + x**3 / 3) / x**5),
            in_square(lambda x: x**5 / mpmath.atan(x)),
            (0, mpf(0.126) ** 2),
            {"FLOAT64": 6},
        ),
    ]


def constants() -> list[tuple[str, str, dict[str, list[float]]]]:
    def in_parts(number: Real, count: int) -> dict[str, list[float]]:
        return {dtype: split(number, [precision] * count) for dtype, precision in PRECISIONS.items()}

    return [
        ("LN2", "log(2) as a sum", in_parts(mpmath.log(2), 2)),
        ("LOG10_2", "log10(2) as a sum", in_parts(mpmath.log10(2), 2)),
        ("HALF_PI", "pi / 2 as a sum", in_parts(mpmath.pi / 2, 3)),
        ("TWO_THIRDS", "2 / 3 as a sum", in_parts(mpf(2) / 3, 2)),
        (
            "ATAN_QUARTERS",
            "atan(1/4), atan(2/4), atan(3/4) and atan(1), each as a sum of two",
            {"FLOAT64": [part for k in range(1, 5) for part in split(mpmath.atan(mpf(k) / 4), [53, 53])]},
        ),
    ]


def table(name: str, comment: str, rows: dict[str, list[float]], notes: dict[str, str]) -> str:
    lines = [f"# {comment}", f"{name} = {{"]
    for dtype, numbers in rows.items():
        lines += [f"    {dtype}: ({notes.get(dtype, '')}", *[f"        {number!r}," for number in numbers], "    ),"]
    return "\n".join([*lines, "}"]).replace("e+", "e")


def module_text() -> str:
    sections = [
        '"""Written by tools/derive_coefficients.py: change that, not this. Polynomials start at the lowest power."""',
        "from tenfold._base.dtypes import FLOAT32, FLOAT64",
        *[table(name, meaning, rows, {}) for name, meaning, rows in constants()],
    ]
    for fit in fits():
        results = {dtype: derive(fit, terms, PRECISIONS[dtype]) for dtype, terms in fit.terms.items()}
        low, high = map(float, fit.interval)
        sections.append(
            table(
                fit.name,
                f"{fit.meaning}, with P fitted on [{low:.4g}, {high:.4g}]",
                {dtype: numbers for dtype, (numbers, _) in results.items()},
                {dtype: f"  # relative error {error:.1e}" for dtype, (_, error) in results.items()},
            )
        )
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    TARGET.write_text(module_text())

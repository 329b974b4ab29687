"""Numbers of about twice the precision, as unevaluated sums of two floats."""

from __future__ import annotations

from typing import NamedTuple

from tenfold._kernels.values import Value, fma, select


class Pair(NamedTuple):
    high: Value
    low: Value


def ordered_sum(larger: Value, smaller: Value) -> Pair:
    """The sum as a pair. It is exact if `larger` is zero or has an exponent no less than that of `smaller`."""
    total = larger + smaller
    return Pair(total, (larger - total) + smaller)


def exact_sum(x: Value, y: Value) -> Pair:
    total = x + y
    taken = total - x
    return Pair(total, (x - (total - taken)) + (y - taken))


def exact_product(x: Value, y: Value) -> Pair:
    product = x * y
    return Pair(product, fma(x, y, -product))


def scale(x: Pair, factor: Value) -> Pair:
    high, low = exact_product(x.high, factor)
    return Pair(high, fma(x.low, factor, low))


def multiply(x: Pair, y: Pair) -> Pair:
    high, low = scale(x, y.high)
    return Pair(high, fma(x.high, y.low, low))


def add(x: Pair, y: Pair) -> Pair:
    high, low = exact_sum(x.high, y.high)
    return Pair(high, low + (x.low + y.low))


def negative(x: Pair) -> Pair:
    return Pair(-x.high, -x.low)


def select_pair(condition: Value, when_true: Pair, when_false: Pair) -> Pair:
    return Pair(select(condition, when_true.high, when_false.high), select(condition, when_true.low, when_false.low))


def plus_series(leading: tuple[float, float], z: Value, series: Value) -> Pair:
    """A two-part constant plus the much smaller `z * series`."""
    high, low = leading
    total = fma(z, series, high)
    return Pair(total, fma(z, series, high - total) + low)

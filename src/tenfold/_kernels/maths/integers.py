"""Integer operations that need more than one primitive. All of them wrap, and none traps."""

from __future__ import annotations

from tenfold._base.dtypes import FLOAT32, FLOAT64, INT32, UINT64
from tenfold._kernels.maths import has_exact_floats
from tenfold._kernels.maths.floats import at_least, at_most, bits, format_of, signed_bits
from tenfold._kernels.values import Value, copysign, floor, rarely, select, trunc

_DIRECT_EXPONENT_BITS = 6


def _width(x: Value) -> int:
    return 8 * x.dtype.itemsize


def sign(x: Value) -> Value:
    return at_most(at_least(x, -1) if x.dtype.kind == "i" else x, 1)


def reciprocal(x: Value) -> Value:
    if x.dtype.kind == "u":
        return select(x.equals(1), x, 0)
    result = select(bits(x + 1) <= 2, x, 0)
    # NumPy converts 1.0 / 0 to an integer, which on x86 is the least int32 or int64.
    return select(x.equals(0), 1 << (_width(x) - 1), result) if _width(x) >= 32 else result


def shift_left(x: Value, count: Value) -> Value:
    return select(bits(count) < _width(x), x << (count & (_width(x) - 1)), 0)


def shift_right(x: Value, count: Value) -> Value:
    if x.dtype.kind == "i":
        return x >> at_most(bits(count), _width(x) - 1).bits_as(x.dtype)
    return select(count < _width(x), x >> (count & (_width(x) - 1)), 0)


def floor_divide(x: Value, y: Value) -> Value:
    return select(y.equals(0), 0, _quotient(x, y, downwards=True))


def remainder(x: Value, y: Value) -> Value:
    return select(y.equals(0), 0, x - _quotient(x, y, downwards=True) * y)


def fmod(x: Value, y: Value) -> Value:
    return select(y.equals(0), 0, x - _quotient(x, y, downwards=False) * y)


def _quotient(x: Value, y: Value, downwards: bool) -> Value:
    """`x / y`, rounded down or towards zero. A zero divisor gives any number.

    CPUs divide vectors of floats but not of integers.
    """
    if not has_exact_floats.get():
        return x / at_least(y, 1) if x.dtype.kind == "u" else _signed_machine_quotient(x, y, downwards)
    if _width(x) <= 16:
        return _whole_quotient(x.to(FLOAT32), y.to(FLOAT32), downwards).to(INT32).to(x.dtype)
    fast = _narrow_quotient(x, y, downwards)
    if _width(x) == 32:
        small = _whole_quotient(x.bits_as(INT32).to(FLOAT32), y.bits_as(INT32).to(FLOAT32), downwards).to(INT32)
        sizes = bits(x | y) if x.dtype.kind == "u" else bits(abs(x) | abs(y))
        return rarely(sizes >= 1 << 20, fast, small.bits_as(x.dtype))
    if x.dtype is UINT64:
        slow = rarely((y >> 34).differs(0), x / at_least(y, 1), _quotient_in_two_steps(x, y, downwards))
        return rarely(((x | y) >> 49).differs(0), slow, fast)
    large = (bits((x + (1 << 49)) | (y + (1 << 49))) >> 50).differs(0)
    is_wide = (bits(y + (1 << 34)) >> 35).differs(0)
    slow = rarely(is_wide, _signed_machine_quotient(x, y, downwards), _quotient_in_two_steps(x, y, downwards))
    return rarely(large, slow, fast)


def _whole_quotient(x: Value, y: Value, downwards: bool) -> Value:
    """The quotient of whole floats with three bits to spare. A divisor that many elements share is inverted once.

    Half a step from the exact quotient is too far from any whole number for the roundings to cross one.
    """
    inverse = 1.0 / y
    rough, half_step = x * inverse, abs(inverse) * 0.5
    return floor(rough + half_step) if downwards else trunc(rough + copysign(half_step, rough))


def _narrow_quotient(x: Value, y: Value, downwards: bool) -> Value:
    """The quotient of integers below 2**49 in magnitude."""
    quotient = _whole_quotient(_to_float64(x), _to_float64(y), downwards)
    rounder = quotient.like(format_of(quotient).rounder)
    return (signed_bits(quotient + rounder) - signed_bits(rounder)).to(x.dtype)


def _quotient_in_two_steps(x: Value, y: Value, downwards: bool) -> Value:
    """Long division, for a divisor below 2**34 in magnitude."""
    upper = _narrow_quotient(x >> 15, y, downwards=True) << 15
    quotient = upper + _narrow_quotient(x - upper * y, y, downwards=True)
    if downwards or x.dtype.kind == "u":
        return quotient
    return select((quotient * y).differs(x) & ((x ^ y) < 0), quotient + 1, quotient)


def _to_float64(x: Value) -> Value:
    """A 64-bit integer must be below 2**51 in magnitude. AVX2 has no instruction that converts one."""
    if _width(x) < 64:
        return x.to(FLOAT64)
    rounder = x.bits_as(FLOAT64).like(format_of(x).rounder)
    return (bits(x) + bits(rounder)).bits_as(FLOAT64) - rounder


def _signed_machine_quotient(x: Value, y: Value, downwards: bool) -> Value:
    divisor = select(bits(y + 1) <= 1, 1, y)  # 0 and -1 can trap
    quotient = x / divisor
    if downwards:
        quotient = select((quotient * divisor).differs(x) & ((x ^ y) < 0), quotient - 1, quotient)
    return select(y.equals(-1), -x, quotient)


def power(base: Value, exponent: Value) -> Value:
    """An integer power, for an exponent that is not negative."""
    square, count = bits(base), bits(exponent)
    result = select((count & 1).equals(0), 1, square)
    for bit in range(1, _DIRECT_EXPONENT_BITS):
        square = square * square
        result = result * select((count & 1 << bit).equals(0), 1, square)
    rest = count >> _DIRECT_EXPONENT_BITS
    # An even base to the 64th power has wrapped to zero.
    whole = select((bits(base) & 1).equals(0), 0, result * _power_near_one(square * square - 1, rest))
    return rarely(rest.differs(0), whole, result).bits_as(base.dtype)


def _power_near_one(excess: Value, exponent: Value) -> Value:
    """`(1 + excess) ** exponent`, where 256 divides the excess, as it does for the 64th power of any odd number.

    The binomial series then wraps to zero after one term for each byte, which spares a step for each exponent bit.
    """
    total = excess.like(1)
    for term in range(excess.dtype.itemsize - 1, 0, -1):
        twos = (term & -term).bit_length() - 1
        excess_over_term = (excess >> twos) * pow(term >> twos, -1, 1 << _width(excess))
        total = total * excess_over_term * (exponent - (term - 1)) + 1
    return total

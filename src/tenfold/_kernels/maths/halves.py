"""float16 and bfloat16, carried as the float32 values that equal them.

Only integer and float primitives are used: LLVM's own half types call a compiler runtime that a JIT does not have.
"""

from __future__ import annotations

from tenfold._base.dtypes import FLOAT16, FLOAT32, INT32, UINT16, UINT32, DType, is_bfloat16
from tenfold._kernels.maths.floats import Format, at_least, at_most, bits, flip_sign, format_of, is_nan, signed_bits
from tenfold._kernels.values import Value, fma, select

_FLOAT16 = Format(16, 10, 15)
_BFLOAT16 = Format(16, 7, 127)

# How float32's format differs from float16's.
_EXTRA_BITS = 23 - 10
_EXTRA_BIAS = 127 - 15
_FLOAT16_INFINITY = 0x7C00
_FLOAT16_NAN = 0x7E00


def round_to_half(x: Value, dtype: DType) -> Value:
    """The nearest number of a half type to a float32 or a float64, ties to even, as a float32."""
    if is_bfloat16(dtype) and x.dtype is FLOAT32:
        carried = bits(x) + 0x7FFF + ((bits(x) >> 16) & 1)
        return select(is_nan(x), float("nan"), (carried & 0xFFFF0000).bits_as(FLOAT32))
    source, half = format_of(x), _FLOAT16 if dtype is FLOAT16 else _BFLOAT16
    binade = (bits(x) & source.bits_of_power(source.bias + 1)).bits_as(x.dtype)
    binade = at_most(at_least(binade, half.smallest_normal), 2.0**half.bias)
    # A sum with this much larger number has no room for the bits that the half type lacks.
    lift = 2.0 ** (source.fraction_bits - half.fraction_bits)
    magnitude = fma(binade, -lift, fma(binade, lift, abs(x)))
    rounded = flip_sign(magnitude, x).to(FLOAT32)
    if is_bfloat16(dtype):
        return rounded
    return rounded * 2.0**_EXTRA_BIAS * 2.0**-_EXTRA_BIAS  # overflows just where float16 does


def decode(stored: Value, dtype: DType) -> Value:
    """The float32 that equals a half number, given as its uint16 bits."""
    wide = stored.to(UINT32)
    if is_bfloat16(dtype):
        return (wide << 16).bits_as(FLOAT32)
    magnitude = (wide & 0x7FFF).bits_as(INT32)
    rebias = select(magnitude < _FLOAT16_INFINITY, magnitude.like(_EXTRA_BIAS << 23), 2 * _EXTRA_BIAS << 23)
    normal = ((magnitude << _EXTRA_BITS) + rebias).bits_as(FLOAT32)
    return flip_sign(select(magnitude < 1 << 10, magnitude.to(FLOAT32) * 2.0**-24, normal), wide << 16)


def encode(x: Value, dtype: DType) -> Value:
    """The uint16 bits of the nearest half number to a float32."""
    if is_bfloat16(dtype):
        return (bits(round_to_half(x, dtype)) >> 16).to(UINT16)
    magnitude = abs(x)
    # The sum's last bit is worth as much as a float16's, so its low bits are the fraction, implicit one included.
    exponent = at_least(signed_bits(magnitude) & 0xFF << 23, (_EXTRA_BIAS + 1) << 23)
    lift = exponent + (_EXTRA_BITS << 23)
    fraction = signed_bits(magnitude + lift.bits_as(FLOAT32)) - lift
    finite = (exponent >> _EXTRA_BITS) - ((_EXTRA_BIAS + 1) << 10) + fraction
    beyond = select(is_nan(x), finite.like(_FLOAT16_NAN), _FLOAT16_INFINITY)
    return (bits(select(magnitude < 2.0**16, finite, beyond)) | ((bits(x) >> 16) & 0x8000)).to(UINT16)

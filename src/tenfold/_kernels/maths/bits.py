"""Functions of a number's bits: random numbers, and keys that order floats as integers."""

from __future__ import annotations

from typing import Any

from tenfold._base.dtypes import UINT32, UINT64
from tenfold._kernels.maths.floats import format_of, is_nan, signed_bits
from tenfold._kernels.values import Value, select

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def threefry_words(low: Any, high: Any, key_low: Any, key_high: Any) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011), on uint32 values or arrays.

    It needs only 32-bit additions, rotations and exclusive ors, which every vector unit and GPU has.
    """
    keys = (key_low, key_high, key_low ^ key_high ^ _KEY_PARITY)
    low, high = low + keys[0], high + keys[1]
    for injection in range(1, 6):
        for distance in _ROTATIONS[(injection - 1) % 2]:
            low = low + high
            high = ((high << distance) | (high >> (32 - distance))) ^ low
        low, high = low + keys[injection % 3], high + (keys[(injection + 1) % 3] + injection)
    return low, high


def threefry(counter: Value, key: Value) -> Value:
    low, high = threefry_words(*[half.to(UINT32) for word in (counter, key) for half in (word, word >> 32)])
    result: Value = low.to(UINT64) | (high.to(UINT64) << 32)
    return result


def order_key(x: Value) -> Value:
    """A signed integer that orders as the float does, with the zeros equal and every NaN largest."""
    width = format_of(x).width
    largest, pattern = (1 << width - 1) - 1, signed_bits(x + 0.0)
    return select(is_nan(x), largest, pattern ^ ((pattern >> width - 1) & largest))

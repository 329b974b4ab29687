"""What WGSL lacks: 64-bit integers, and floating arithmetic that a driver's fast maths cannot rearrange.

A 64-bit integer is a vec2<u32>, low half first. Each float operand passes through an exclusive or with a zero that
the compiler cannot see, and NaN is recognised by its bits.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from tenfold._backends.gpu.webgpu import exact_floats
from tenfold._base.dtypes import FLOAT32, DType


class Floats(NamedTuple):
    """What a driver does with one floating dtype, where WGSL leaves that open."""

    dtype: DType
    fuses: bool  # fma rounds once
    flushes: bool  # subnormal numbers count as zero
    is_loose: bool  # quotients or roots are not the nearest float


_INTEGERS = """
alias Long = vec2<u32>;
fn long_add(a: Long, b: Long) -> Long { let low = a.x + b.x; return Long(low, a.y + b.y + u32(low < a.x)); }
fn long_subtract(a: Long, b: Long) -> Long { return Long(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }
fn long_negate(a: Long) -> Long { return long_subtract(Long(), a); }
fn long_absolute(a: Long) -> Long { return select(a, long_negate(a), a.y >> 31u == 1u); }
fn long_multiply(a: Long, b: Long) -> Long {
  let middle = (a.x >> 16u) * (b.x & 65535u) + (((a.x & 65535u) * (b.x & 65535u)) >> 16u);
  let other = (a.x & 65535u) * (b.x >> 16u) + (middle & 65535u);
  return Long(a.x * b.x, (a.x >> 16u) * (b.x >> 16u) + (middle >> 16u) + (other >> 16u) + a.x * b.y + a.y * b.x);
}
fn long_less(a: Long, b: Long) -> bool { return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x)); }
fn signed_less(a: Long, b: Long) -> bool { return long_less(a ^ Long(0u, 1u << 31u), b ^ Long(0u, 1u << 31u)); }
fn long_shift_left(a: Long, count: Long) -> Long {
  let n = count.x & 31u;
  return select(Long(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n))), Long(0u, a.x << n), count.x > 31u);
}
fn long_shift_right(a: Long, count: Long) -> Long {
  let n = count.x & 31u;
  return select(Long((a.x >> n) | ((a.y << 1u) << (31u - n)), a.y >> n), Long(a.y >> n, 0u), count.x > 31u);
}
fn signed_shift_right(a: Long, count: Long) -> Long {
  let sign = Long(0u - (a.y >> 31u));
  return long_shift_right(a ^ sign, count) ^ sign;
}
fn long_width(a: Long) -> u32 { return select(32u - countLeadingZeros(a.x), 64u - countLeadingZeros(a.y), a.y != 0u); }
fn long_divide(a: Long, b: Long) -> Long {
  if ((a.y | b.y) == 0u) { return Long(a.x / b.x, 0u); }
  var quotient = Long();
  var rest = a;
  for (var n = min(i32(long_width(a)) - i32(long_width(b)), 63); n >= 0; n -= 1) {
    let part = long_shift_left(b, Long(u32(n), 0u));
    let fits = !long_less(rest, part);
    rest = select(rest, long_subtract(rest, part), fits);
    quotient = long_add(quotient, quotient) | Long(u32(fits), 0u);
  }
  return quotient;
}
fn signed_divide(a: Long, b: Long) -> Long {
  let quotient = long_divide(long_absolute(a), long_absolute(b));
  return select(quotient, long_negate(quotient), (a.y ^ b.y) >> 31u == 1u);
}
fn shifted_remainder(a: Long, count: Long, b: Long) -> Long {
  var rest = long_subtract(a, long_multiply(long_divide(a, b), b));
  for (var n = 0u; n < count.x; n += 1u) {
    rest = long_add(rest, rest);
    rest = select(long_subtract(rest, b), rest, long_less(rest, b));
  }
  return rest;
}
"""

_SINGLES = """
var<private> zeros: vec2<u32>;
fn f32_from_bits(a: u32) -> f32 { return bitcast<f32>(a); }
fn f32_bits(x: f32) -> u32 { return bitcast<u32>(x); }
fn f32_hidden(x: f32, zero: u32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ zero); }
fn f32_copysign(x: f32, y: f32) -> f32 {
  return bitcast<f32>((bitcast<u32>(x) & 0x7fffffffu) | (bitcast<u32>(y) & 0x80000000u));
}
fn f32_negate(x: f32) -> f32 { return f32_hidden(x, 0x80000000u); }
fn f32_absolute(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) & 0x7fffffffu); }
fn f32_is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }
fn f32_is_finite(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u; }
fn f32_high_half(x: f32) -> f32 { return bitcast<f32>((bitcast<u32>(x) + 0x800u) & 0xfffff000u); }
fn f32_trunc(x: f32) -> f32 { return trunc(x); }
fn f32_rint(x: f32) -> f32 { return round(x); }
fn f32_from_long(a: Long) -> f32 {
  let excess = max(long_width(a), 32u) - 32u;
  let top = long_shift_right(a, Long(excess, 0u));
  let is_inexact = any(long_shift_left(top, Long(excess, 0u)) != a);
  return bitcast<f32>(bitcast<u32>(f32(top.x | u32(is_inexact))) + (excess << 23u));
}
fn f32_from_signed(a: Long) -> f32 { return f32_hidden(f32_from_long(long_absolute(a)), a.y & 0x80000000u); }
fn f32_to_long(x: f32) -> Long {
  let exponent = i32((bitcast<u32>(x) >> 23u) & 255u) - 150;
  let digits = Long((bitcast<u32>(x) & 0x7fffffu) | 0x800000u, 0u);
  let count = Long(u32(min(abs(exponent), 63)), 0u);
  let size = select(long_shift_left(digits, count), long_shift_right(digits, count), exponent < 0);
  return select(size, long_negate(size), bitcast<i32>(x) < 0);
}
"""

_DOUBLES = """
fn native(a: Long) -> u64 { return u64(a.x) | (u64(a.y) << 32u); }
fn halves(a: u64) -> Long { return Long(u32(a), u32(a >> 32u)); }
fn f64_from_bits(a: Long) -> f64 { return bitcast<f64>(native(a)); }
fn f64_bits(x: f64) -> Long { return halves(bitcast<u64>(x)); }
fn f64_hidden(x: f64, zero: u32) -> f64 { return bitcast<f64>(bitcast<u64>(x) ^ (u64(zero) << 32u)); }
// Written with exclusive ors, this made floor_divide wrong on Mesa 22.
fn f64_copysign(x: f64, y: f64) -> f64 {
  return bitcast<f64>((bitcast<u64>(x) & 0x7ffffffffffffffflu) | (bitcast<u64>(y) & 0x8000000000000000lu));
}
fn f64_negate(x: f64) -> f64 { return f64_hidden(x, 0x80000000u); }
fn f64_absolute(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) & 0x7ffffffffffffffflu); }
fn f64_is_nan(x: f64) -> bool { return (bitcast<u64>(x) & 0x7ffffffffffffffflu) > 0x7ff0000000000000lu; }
fn f64_is_finite(x: f64) -> bool { return (bitcast<u64>(x) & 0x7ffffffffffffffflu) < 0x7ff0000000000000lu; }
fn f64_high_half(x: f64) -> f64 { return bitcast<f64>((bitcast<u64>(x) + 0x4000000lu) & 0xfffffffff8000000lu); }
// Mesa's software driver gets f64's trunc and round wrong on processors without AVX-512.
fn f64_trunc(x: f64) -> f64 { return f64_copysign(floor(f64_absolute(x)), x); }
fn f64_rint(x: f64) -> f64 {
  let whole = f64_native_subtract(f64_native_add(f64_absolute(x), 4503599627370496.0lf), 4503599627370496.0lf);
  return select(x, f64_copysign(whole, x), (f64_bits(x).y & 0x7fffffffu) < 0x43300000u);
}
fn f64_from_long(a: Long) -> f64 { return f64(native(a)); }
fn f64_from_signed(a: Long) -> f64 { return f64(bitcast<i64>(native(a))); }
fn f64_to_long(x: f64) -> Long { return halves(bitcast<u64>(i64(x))); }
"""

_NATIVE = """
fn F_native_add(a: F, b: F) -> F { return F_left(a) + F_right(b); }
fn F_native_subtract(a: F, b: F) -> F { return F_left(a) - F_right(b); }
fn F_native_multiply(a: F, b: F) -> F { return F_left(a) * F_right(b); }
fn F_native_divide(a: F, b: F) -> F { return F_left(a) / F_right(b); }
fn F_native_sqrt(x: F) -> F { return sqrt(x); }
fn F_native_fma(a: F, b: F, c: F) -> F { return fma(F_left(a), F_right(b), F_left(c)); }
"""

_FLOATS = """
fn F_left(x: F) -> F { return F_hidden(x, zeros.x); }
fn F_right(x: F) -> F { return F_hidden(x, zeros.y); }
fn F_are_ordered(a: F, b: F) -> bool { return !(F_is_nan(a) | F_is_nan(b)); }
fn F_not_equal(a: F, b: F) -> bool { return !F_equal(a, b); }
"""

_PLAIN_ARITHMETIC = """
fn F_add(a: F, b: F) -> F { return F_native_add(a, b); }
fn F_subtract(a: F, b: F) -> F { return F_native_subtract(a, b); }
fn F_multiply(a: F, b: F) -> F { return F_native_multiply(a, b); }
fn F_fma(a: F, b: F, c: F) -> F { return F_fused(a, b, c); }
fn F_less(a: F, b: F) -> bool { return (F_left(a) < F_right(b)) & F_are_ordered(a, b); }
fn F_less_equal(a: F, b: F) -> bool { return (F_left(a) <= F_right(b)) & F_are_ordered(a, b); }
fn F_equal(a: F, b: F) -> bool { return (F_left(a) == F_right(b)) & F_are_ordered(a, b); }
fn F_floor(x: F) -> F { return floor(x); }
fn F_ceil(x: F) -> F { return ceil(x); }
"""

_PLAIN_DIVISIONS = """
fn F_divide(a: F, b: F) -> F { return F_native_divide(a, b); }
fn F_sqrt(x: F) -> F { return F_native_sqrt(x); }
"""

_PLAIN_CONVERSIONS = """
fn f64_from_f32(x: f32) -> f64 { return f64(f32_left(x)); }
fn f32_from_f64(x: f64) -> f32 { return f32(f64_left(x)); }
"""

_PLAIN_FMA = """
fn F_fused(a: F, b: F, c: F) -> F { return F_native_fma(a, b, c); }
"""

_EMULATED_FMA = """
fn F_fused(a: F, b: F, c: F) -> F {
  let product = F_native_multiply(a, b);
  let a_high = F_high_half(a);
  let b_high = F_high_half(b);
  let a_low = F_native_subtract(a, a_high);
  let b_low = F_native_subtract(b, b_high);
  let most = F_native_add(F_native_add(F_native_subtract(a_high * b_high, product), a_high * b_low), a_low * b_high);
  let total = F_native_add(product, c);
  let taken = F_native_subtract(total, product);
  let dropped = F_native_add(F_native_subtract(product, F_native_subtract(total, taken)), F_native_subtract(c, taken));
  let error = F_native_add(dropped, F_native_add(most, a_low * b_low));
  // The product may overflow where the sum does not.
  let halved = F_native_add(F_native_multiply(F_native_multiply(a, F(0.5)), b), F_native_multiply(c, F(0.5)));
  let rough = select(total, F_native_multiply(halved, F(2)), F_is_finite(b));
  return select(rough, select(total, F_native_add(total, error), error != F(0)), F_is_finite(error));
}
"""


def _arithmetic(floats: Floats) -> str:
    text = (
        _NATIVE + _FLOATS + (_PLAIN_FMA if floats.fuses else _EMULATED_FMA) + _PLAIN_ARITHMETIC * (not floats.flushes)
    )
    text += exact_floats.source(floats.dtype, floats.flushes) if floats.flushes or floats.is_loose else _PLAIN_DIVISIONS
    return re.sub(r"\b[FUI](?![a-z])", lambda letter: f"{letter[0].lower()}{8 * floats.dtype.itemsize}", text)


@functools.cache
def prelude(floats: tuple[Floats, ...]) -> str:
    """The functions that a kernel may call, for float32 and perhaps float64."""
    flushes_singles = any([each.flushes for each in floats if each.dtype is FLOAT32])
    doubles = _DOUBLES + (exact_floats.CONVERSIONS if flushes_singles else _PLAIN_CONVERSIONS)
    return "".join([_INTEGERS, _SINGLES, doubles * (len(floats) > 1), *map(_arithmetic, floats)])

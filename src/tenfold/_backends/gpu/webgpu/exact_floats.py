"""NumPy's float arithmetic in WGSL, for a driver that flushes subnormal numbers to zero or divides only roughly.

WGSL allows both, and NVIDIA's driver does both. A finite float is a whole number, its mantissa, times a power of two.
The hardware works on the mantissas, which are never subnormal, and integer arithmetic puts the power back.

In the text, F is the float type, and U and I are the integer types of its width.
"""

from __future__ import annotations

import string

import numpy as np

from tenfold._base.dtypes import DType

_PARTS = """
fn F_size(x: F) -> U { return bitcast<U>(x) & U($magnitude); }
fn F_with_size(x: F, size: U) -> F { return bitcast<F>((bitcast<U>(x) & ~U($magnitude)) | size); }
fn F_is_under(x: F, limit: U) -> bool { return F_size(x) - U(1) < limit - U(1); }  // and not zero
fn F_is_ordinary(x: F) -> bool { return F_is_under(x, U($infinity)); }
fn F_digits(x: F) -> U { return select((F_size(x) & U($one - 1)) | U($one), F_size(x), F_size(x) < U($one)); }
fn F_exponent(x: F) -> i32 { return max(i32(F_size(x) >> $fraction), 1) - 1 - $lift; }
fn F_mantissa(x: F) -> F { return select(x, F_with_size(x, bitcast<U>(F(F_digits(x)))), F_is_ordinary(x)); }
// x times a power of two. The sign of `excess` tells whether the true size is above that of x, which settles ties.
fn F_scaled(x: F, power: i32, excess: i32) -> F {
  let field = i32(F_size(x) >> $fraction) + power;
  let digits = U(4) * F_digits(x) + U(clamp(excess, -1, 1) + 1) - U(1);
  let dropped = u32(clamp(3 - field, 3, i32($fraction) + 4));
  let subnormal = (digits + (U(1) << (dropped - 1u)) - U(1) + ((digits >> dropped) & U(1))) >> dropped;
  let normal = (U(field) << $fraction) | (F_size(x) & U($one - 1));
  let size = select(select(normal, U($infinity), field >= $top), subnormal, field <= 0);
  return select(x, F_with_size(x, size), F_is_ordinary(x));
}
"""

# The driver's estimate is corrected by its remainder, which is small and so survives wrapping. That leaves `whole`
# within 1 of the truth, and the sign of the new remainder tells on which side.
_DIVISIONS = """
fn F_rounded(sign: F, whole: U, rest: I, power: i32) -> F {
  let digits = U(2) * whole + U(rest > I(0)) - U(rest < I(0));
  let size = F_left(F(digits));
  return F_scaled(F_with_size(sign, bitcast<U>(size)), power - 1, i32(bitcast<I>(digits - U(size))));
}
fn F_corrected(whole: U, rest: I, slope: F) -> U {
  return whole + bitcast<U>(I(floor(F_native_divide(F(rest), slope) + F(0.5))));
}
fn F_divide(a: F, b: F) -> F {
  let x = F_mantissa(a);
  let y = F_mantissa(b);
  let dividend = F_digits(x) << ($fraction + 2u);
  let divisor = F_digits(y);
  let estimate = U(F_native_divide(F(F_digits(x)), F(divisor)) * F(4 * $one));
  let whole = F_corrected(estimate, bitcast<I>(dividend - estimate * divisor), F(divisor));
  let power = F_exponent(a) + F_exponent(x) - F_exponent(b) - F_exponent(y) - i32($fraction) - 2;
  let rough = F_native_divide(x, y);
  let quotient = F_rounded(rough, whole, bitcast<I>(dividend - whole * divisor), power);
  return select(rough, quotient, F_is_ordinary(a) & F_is_ordinary(b));
}
fn F_sqrt(a: F) -> F {
  let x = F_mantissa(a);
  let power = F_exponent(a) + F_exponent(x) - i32($fraction) - 2;
  let digits = F_digits(x) << u32(power & 1);
  let square = digits << ($fraction + 2u);
  let estimate = U(F_native_sqrt(F(digits) * F(4 * $one)));
  let whole = F_corrected(estimate, bitcast<I>(square - estimate * estimate), F(U(2) * estimate));
  let root = F_rounded(a, whole, bitcast<I>(square - whole * whole), power >> 1u);
  return select(F_native_sqrt(x), root, F_is_ordinary(a) & (bitcast<I>(a) > I(0)));
}
"""

# A sum of numbers under `tiny` is made in units of the least subnormal. Beside a larger number, a subnormal one would
# round away. A product of numbers that are not under `small` has no bit so low as to be subnormal.
_SUBNORMALS = """
fn F_lifted(x: F) -> F {
  return F_with_size(x, select(F_size(x) + U($lift * $one), bitcast<U>(F(F_size(x))), F_size(x) < U($one)));
}
fn F_add(a: F, b: F) -> F {
  if (max(F_size(a), F_size(b)) >= U($tiny)) { return F_native_add(a, b); }
  let sum = F_native_add(F_lifted(a), F_lifted(b));
  let is_normal = F_size(sum) >= U(($lift + 1) * $one);
  return F_with_size(sum, select(U(F_absolute(sum)), F_size(sum) - U($lift * $one), is_normal));
}
fn F_subtract(a: F, b: F) -> F { return F_add(a, F_negate(b)); }
fn F_multiply(a: F, b: F) -> F {
  if (!(F_is_under(a, U($small)) | F_is_under(b, U($small)))) { return F_native_multiply(a, b); }
  let x = F_mantissa(a);
  let y = F_mantissa(b);
  let product = F_native_multiply(x, y);
  let error = F_fused(F_absolute(x), F_absolute(y), F_negate(F_absolute(product)));
  return F_scaled(product, F_exponent(a) + F_exponent(b), i32(sign(error)));
}
// What is lowered further than this could only break a tie.
fn F_lowered(x: F, octaves: i32) -> F {
  let field = $bias - clamp(octaves, 0, 3 * i32($fraction) + 3);
  return F_native_multiply(F_mantissa(x), bitcast<F>(U(field) << $fraction));
}
// A subnormal result is rounded twice. NumPy has no such operation, so no promised bit depends on it.
fn F_fma(a: F, b: F, c: F) -> F {
  if (!(F_is_under(a, U($small)) | F_is_under(b, U($small)) | F_is_under(c, U($small)))) { return F_fused(a, b, c); }
  let of_product = select(F_exponent(c), F_exponent(a) + F_exponent(b), F_is_ordinary(a) & F_is_ordinary(b));
  let power = max(of_product, F_exponent(c));
  let sum = F_fused(F_lowered(a, power - of_product), F_mantissa(b), F_lowered(c, power - F_exponent(c)));
  return F_scaled(sum, power, 0);
}
fn F_rank(x: F) -> I { return select(bitcast<I>(F_size(x)), -bitcast<I>(F_size(x)), bitcast<I>(x) < I(0)); }
fn F_less(a: F, b: F) -> bool { return (F_rank(a) < F_rank(b)) & F_are_ordered(a, b); }
fn F_less_equal(a: F, b: F) -> bool { return (F_rank(a) <= F_rank(b)) & F_are_ordered(a, b); }
fn F_equal(a: F, b: F) -> bool { return (F_rank(a) == F_rank(b)) & F_are_ordered(a, b); }
fn F_normal(x: F) -> F { return select(x, F_with_size(x, U($one)), F_is_under(x, U($one))); }
fn F_floor(x: F) -> F { return floor(F_normal(x)); }
fn F_ceil(x: F) -> F { return ceil(F_normal(x)); }
"""

CONVERSIONS = """
fn f64_from_f32(x: f32) -> f64 {
  let subnormal = f64_hidden(f64(f32_size(x)) * 0x1p-149, bitcast<u32>(x) & 0x80000000u);
  return select(f64(f32_left(x)), subnormal, f32_size(x) < 0x800000u);
}
fn f32_from_f64(x: f64) -> f32 {
  let units = u32(f64_rint(f64_native_multiply(f64_absolute(x), 0x1p149)));
  let subnormal = bitcast<f32>(units | (f64_bits(x).y & 0x80000000u));
  return select(f32(f64_left(x)), subnormal, (f64_bits(x).y & 0x7fffffffu) < 0x38100000u);
}
"""


def source(dtype: DType, flushes: bool) -> str:
    """Division and square roots, and for a driver that flushes, every other operation that it gets wrong."""
    limits = np.finfo(dtype)
    fraction, bias = limits.nmant, limits.maxexp - 1
    return string.Template(_PARTS + _DIVISIONS + _SUBNORMALS * flushes).substitute(
        fraction=f"{fraction}u",
        bias=bias,
        top=2 * bias + 1,
        lift=bias + fraction - 1,  # the least subnormal is 2 to the minus this
        # The bits of some floats.
        one=1 << fraction,  # the least normal one
        tiny=fraction + 4 << fraction,
        small=(bias + 1) // 2 + fraction << fraction,
        infinity=2 * bias + 1 << fraction,
        magnitude=(1 << limits.bits - 1) - 1,
    )

"""Python's operators on numbers, with the meaning that CPython and NumPy's scalars give them.

The kind of a result is found by trying the operator on samples. Whatever would raise, warn or outgrow 64 bits exits.
"""

from __future__ import annotations

import functools
import operator
import platform
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold._backends.cpu.target import host
from tenfold._compiler.emit.core import arithmetic
from tenfold._compiler.emit.core.arithmetic import COMPARISONS, Lanes
from tenfold._compiler.emit.core.state import Emitter, Risk
from tenfold._compiler.emit.core.values import Number, Unsupported, boolean, literal, register_type
from tenfold._compiler.frontend.kinds import NUMBERS, PYTHON_NUMBERS, Dtype
from tenfold._compiler.native import ir
from tenfold._compiler.native.layout import FLOATING_POINT_ERROR

OPERATORS: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv},
    **{"floor_divide": operator.floordiv, "remainder": operator.mod, "power": operator.pow},
    **{"left_shift": operator.lshift, "right_shift": operator.rshift},
    **{"bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor},
    **{"negative": operator.neg, "positive": operator.pos, "invert": operator.invert, "absolute": abs},
    **{name: getattr(operator, test) for name, test in COMPARISONS.items()},
}
OVERFLOW = "an integer outgrows its type"
_BINARY = ("add", "subtract", "multiply", "divide")
_ZERO_DIVISION = "a division by zero"
_EXACT_INTEGERS = 2**53  # a double holds every integer up to this exactly
_OVERFLOW_FLAG = 2
INT64, FLOAT64 = NUMBERS[int], NUMBERS[float]


@functools.cache
def result_kind(function: Callable[..., Any], *classes: type) -> type | None:
    """The class of number that a function gives for operands of these classes, or None if it gives none."""
    try:
        with np.errstate(all="ignore"):
            found = type(function(*[cls(1) for cls in classes]))
    except (TypeError, ValueError, OverflowError):
        return None
    return found if found in NUMBERS else None


def _fits(e: Emitter, number: Number, low: int, high: int) -> str:
    own = np.iinfo(number.dtype)
    if number.literal is not None:
        return "true" if low <= int(number.literal) <= high else "false"
    lanes = Lanes(e.f)
    above = "true" if low <= own.min else lanes.compare("ge", number.dtype, number.x, str(low))
    return e.f.all(above, "true" if high >= own.max else lanes.compare("le", number.dtype, number.x, str(high)))


def convert(e: Emitter, number: Number, cls: type) -> Number:
    """Convert a number to another class, rounding if necessary. A value that does not fit exits."""
    source, target, lanes = number.dtype, NUMBERS[cls], Lanes(e.f)
    if source == target:
        return Number(cls, number.halves, number.literal)
    if source.kind in "iu" and target.kind in "iu":
        e.check(_fits(e, number, np.iinfo(target).min, np.iinfo(target).max), OVERFLOW)
    elif source.kind == "f" and target.kind in "iu":
        wide, limits = convert(e, number, float).x, np.iinfo(target)
        above = lanes.compare("gt", FLOAT64, wide, ir.real(float(limits.min - 1)))
        e.check(e.f.all(above, lanes.compare("lt", FLOAT64, wide, ir.real(float(limits.max + 1)))), OVERFLOW)
    elif source.kind in "iu" and source.itemsize == 8 and target.char in "fF":
        if not number.is_python:  # NumPy rounds it twice on some paths, and once on others
            e.check(_fits(e, number, -_EXACT_INTEGERS, _EXACT_INTEGERS), OVERFLOW)
        return convert(e, convert(e, number, float), cls)
    elif source.kind in "iu" and target.char == "e":
        return convert(e, convert(e, number, float), cls)
    if type(number.literal) is int and target.kind in "if" and abs(number.literal) < 128:
        return Number(cls, literal(target.type(number.literal)).parts, number.literal)
    result = Number(cls, lanes.cast(source, target, number.halves))
    if source.kind in "fc" and target.kind in "fc" and np.finfo(target).bits < np.finfo(source).bits:
        for wide, narrow in zip(number.halves, result.halves, strict=False):
            e.risks.append(Risk(Number(np.float32, [narrow]), [Number(np.finfo(source).dtype.type, [wide])], []))
    return result


def truth(e: Emitter, number: Number) -> str:
    if number.literal is not None:
        return "true" if number.literal else "false"
    return Lanes(e.f).truth(number.dtype, number.halves)


def index(e: Emitter, value: Any) -> str:
    """An integer as a 64-bit word, like `operator.index`. Booleans are refused, since NumPy takes them for masks."""
    if not isinstance(value, Number) or value.dtype.kind not in "iu":
        raise Unsupported
    return convert(e, value, int).x


def operate(e: Emitter, name: str, *operands: Number) -> Number:
    """Apply an operator, given by its ufunc's name, to numbers."""
    if name not in OPERATORS or (name == "invert" and operands[0].cls is bool):
        raise Unsupported
    if (cls := result_kind(OPERATORS[name], *[each.cls for each in operands])) is None:
        raise Unsupported
    e.gain(1)
    are_known = all([type(each.literal) is each.cls is int for each in operands]) and name in (
        "negative",
        "add",
        "subtract",
    )
    if are_known and isinstance(folded := literal(OPERATORS[name](*[each.literal for each in operands])), Number):
        return folded
    if name == "negative" and type(operands[0].literal) is cls is float:
        return Number(float, [ir.real(-operands[0].literal)], -operands[0].literal)
    if name in COMPARISONS:
        return boolean(_compare(e, COMPARISONS[name], *operands), cls)
    if name == "absolute" and operands[0].dtype.kind == "c":
        return _magnitude(e, operands[0], cls)
    if name == "power" and cls is operands[0].cls and NUMBERS[cls].kind == "c" and operands[1].literal == 2:
        return _complex_square(e, operands[0])
    if cls is float and name == "divide" and all([each.dtype.kind != "f" for each in operands]):
        _require_exact(e, *operands)
    if cls is int and name == "power" and (operands[1].literal or 0) < 0:
        cls = float
    dtype, was_real = NUMBERS[cls], [each.dtype.kind != "c" for each in operands]
    converted = [convert(e, each, cls) for each in operands]
    if dtype.kind == "b":
        if not arithmetic.has(name, dtype):
            raise Unsupported
        return Number(cls, Lanes(e.f).apply(name, dtype, [each.halves for each in converted]))
    if dtype.kind == "c":
        return _complex(e, name, cls, converted, was_real)
    return Number(cls, [(_real if dtype.kind == "f" else _integer)(e, name, converted[0], converted[-1])])


def _require_exact(e: Emitter, *numbers: Number) -> None:
    """Exit if a Python integer is too large for a double to hold exactly."""
    for number in numbers:
        if number.cls is int:
            e.check(_fits(e, number, -_EXACT_INTEGERS, _EXACT_INTEGERS), "an integer is too large for a float")


def _compare(e: Emitter, test: str, a: Number, b: Number) -> str:
    f, lanes, both = e.f, Lanes(e.f), a.dtype.kind + b.dtype.kind
    if set(both) <= set("iub"):
        kind = "i128" if np.uint64 in (a.cls, b.cls) else ir.WORD
        x, y = (f.convert("sext" if n.dtype.kind == "i" else "zext", n.x, register_type(n.dtype), kind) for n in (a, b))
        return f.test(test if test in ("eq", "ne") else f"s{test}", x, y, kind)
    cls = result_kind(operator.add, a.cls, b.cls)
    if cls is None or ("c" in both and test not in ("eq", "ne")):
        raise Unsupported
    if cls in PYTHON_NUMBERS:
        _require_exact(e, a, b)
    pairs = zip(convert(e, a, cls).halves, convert(e, b, cls).halves, strict=True)
    return (f.any if test == "ne" else f.all)(*[lanes.compare(test, NUMBERS[cls], *pair) for pair in pairs])


def _checked(e: Emitter, name: str, number: Number, a: str, b: str) -> str:
    """An integer "add", "sub" or "mul" that exits on overflow.

    Python's integers must never wrap. NumPy's wrap with a warning, so they exit unless overflow is being ignored.
    """
    f, kind = e.f, register_type(number.dtype)
    sign, pair = "s" if number.dtype.kind == "i" else "u", f"{{{kind}, i1}}"
    both = f.intrinsic(f"{sign}{name}.with.overflow.{kind}", pair, (kind, a), (kind, b))
    overflows = f.pure(f"extractvalue {pair} {both}, 1")
    if number.is_python:
        e.check(f.negate(overflows), OVERFLOW)
    else:
        with f.when(overflows, is_rare=True):
            e.check(f.test("eq", f.op("and", e.field(e.run, "errors"), _OVERFLOW_FLAG), 0), OVERFLOW)
    result = f.pure(f"extractvalue {pair} {both}, 0")
    if number.is_python and name != "sub" and e.is_negative(a) == e.is_negative(b) == "false":
        e.non_negative.add(result)
    return result


def _integer(e: Emitter, name: str, left: Number, right: Number) -> str:
    f, dtype, a, b = e.f, left.dtype, left.x, right.x
    lanes, kind = Lanes(f), register_type(dtype)
    match name:
        case "add" | "subtract" | "multiply":
            return _checked(e, name[:3], left, a, b)
        case "negative":
            return _checked(e, "sub", left, "0", a)
        case "absolute" if dtype.kind == "i":
            return lanes.select(lanes.compare("lt", dtype, a, "0"), dtype, _checked(e, "sub", left, "0", a), a)
        case "floor_divide" | "remainder":
            return _divide_integers(e, name, dtype, a, b)
        case "power":
            return _integer_power(e, left, right)
        case "left_shift" | "right_shift" if left.is_python:
            e.check(f.test("sge", b, 0), "a negative shift")
            if name == "left_shift":
                e.check(f.test("slt", b, 64), OVERFLOW)
                e.check(f.test("eq", f.op("ashr", f.op("shl", a, b, kind), b, kind), a), OVERFLOW)
    return lanes.apply(name, dtype, [[a], [b]])[0]


def _divide_integers(e: Emitter, name: str, dtype: Dtype, a: str, b: str) -> str:
    f, kind, divisor = e.f, register_type(dtype), ir.literal(b) or 0
    e.check(f.test("ne", b, 0, kind), _ZERO_DIVISION)
    if dtype.kind == "u":
        return f.op("urem" if name == "remainder" else "udiv", a, b, kind)
    if divisor > 0 and divisor.bit_count() == 1:
        is_remainder = name == "remainder"
        return f.op("and", a, divisor - 1, kind) if is_remainder else f.op("ashr", a, divisor.bit_length() - 1, kind)
    if kind == ir.WORD and e.is_negative(a) == e.is_negative(b) == "false":
        e.non_negative.add(result := f.op("urem" if name == "remainder" else "udiv", a, b))
        return result
    e.check(f.any(f.test("ne", b, -1, kind), f.test("ne", a, np.iinfo(dtype).min, kind)), OVERFLOW)
    rest = f.op("srem", a, b, kind)
    is_short = f.all(f.test("ne", rest, 0, kind), f.test("slt", f.op("xor", rest, b, kind), 0, kind))
    if name == "remainder":
        return f.op("add", rest, f.select(is_short, b, 0, kind), kind)
    return f.op("sub", f.op("sdiv", a, b, kind), f.convert("zext", is_short, "i1", kind), kind)


def _integer_power(e: Emitter, base: Number, exponent: Number) -> str:
    """`base ** exponent`, by repeated squaring."""
    f, kind = e.f, register_type(base.dtype)

    def times(a: str, b: str) -> str:
        return _checked(e, "mul", base, a, b) if base.is_python else f.op("mul", a, b, kind)

    if exponent.literal in (1, 2, 3, 4):
        return functools.reduce(times, [base.x] * exponent.literal)
    if base.dtype.kind == "i":
        e.check(f.test("sge", exponent.x, 0, kind), "a negative power of an integer")
    bits = f.convert("zext", exponent.x, kind, ir.WORD)
    result = f.variable(kind)
    f.set(result, 1, kind)
    with f.count(f.intrinsic("ctlz.i64", ir.WORD, (ir.WORD, bits), ("i1", "false")), 64) as bit:
        so_far = f.get(result, kind)
        factor = f.select(f.test("slt", f.op("shl", bits, bit), 0), base.x, 1, kind)
        f.set(result, times(times(so_far, so_far), factor), kind)
    return f.get(result, kind)


def libm(e: Emitter, name: str, dtype: Dtype, *operands: str) -> str:
    """Call a function of the C maths library, in the precision of `dtype`."""
    kind = register_type(dtype)
    e.spend(20)
    return e.f.call(name + "f" * (kind == "float"), *[(kind, x) for x in operands], result=kind)


def require_finite(e: Emitter, result: Number, *operands: Number, reason: str = FLOATING_POINT_ERROR) -> None:
    """Exit unless the result is finite, or an operand was NaN already."""
    with e.f.when(e.f.negate(e.is_finite(result)), is_rare=True):
        lanes = Lanes(e.f)
        e.check(e.f.any(*[lanes.apply("isnan", each.dtype, [each.halves])[0] for each in operands]), reason)


def real_operation(e: Emitter, name: str, cls: type, *operands: Number) -> Number:
    """Apply one of the exact operations of `Lanes`. On NumPy's floats, add a risk for `check_risks` to test."""
    result = Number(cls, Lanes(e.f).apply(name, operands[0].dtype, [each.halves for each in operands]))
    if name in arithmetic.RISKY and result.dtype.kind == "f" and not result.is_python:
        passed_on = operands[: 1 if name == "divide" else 0 if name == "reciprocal" else 2]
        e.risks.append(Risk(result, list(operands), list(passed_on)))
    return result


def _real(e: Emitter, name: str, left: Number, right: Number) -> str:
    dtype, lanes, zero = left.dtype, Lanes(e.f), ir.real(0)
    if name in ("floor_divide", "remainder") or (name == "divide" and left.is_python):
        e.check("true" if right.literal else lanes.compare("ne", dtype, right.x, zero), _ZERO_DIVISION)
    if name not in ("floor_divide", "remainder", "power"):
        return real_operation(e, name, left.cls, *[left, right][: 1 + (name in _BINARY)]).x
    if name == "remainder" and dtype.char == "e":
        _real(e, "floor_divide", left, right)  # NumPy rounds this too, and warns if it overflows
    exact = _power(e, left, right) if name == "power" else _divide_reals(e, name, left, right)
    result = Number(left.cls, [lanes.rounded(dtype, exact)])
    require_finite(e, result, left, right)
    return result.x


def _power(e: Emitter, base: Number, exponent: Number) -> str:
    """`base ** exponent` with the bits of `pow`. A small whole power is computed in line, to twice the precision.

    Between 1e-30 and 1e30 the C library's `pow` errs by under 0.513 ulp. So it gives the rounded power, unless that
    lies almost midway between two doubles, as it does one time in thirty. Other cases call `pow` itself.
    """
    f, x = e.f, base.x
    if exponent.literal not in range(2, 13) or base.dtype != FLOAT64 or not is_pow_known():
        return libm(e, "pow", base.dtype, x, exponent.x)
    (high, is_clear), result = rounded_power(Lanes(f), x, int(exponent.literal)), f.variable("double")
    f.set(result, high, "double")
    with f.when(f.negate(is_clear), is_rare=True):
        f.set(result, libm(e, "pow", FLOAT64, x, exponent.x), "double")
    return f.get(result, "double")


def rounded_power(lanes: Lanes, x: str, exponent: int) -> tuple[str, str]:
    """The rounded power of a double, and the condition that `pow` surely gives the same."""
    f, kind, number = lanes.f, lanes.type(FLOAT64), functools.partial(lanes.constant, FLOAT64)
    fma, high, low = functools.partial(lanes.intrinsic, "fma", FLOAT64), x, ""
    for _ in range(exponent - 1):
        product = f.op("fmul", high, x, kind)
        error = fma(high, x, f.pure(f"fneg {kind} {product}"))
        high, low = product, fma(low, x, error) if low else error
    if exponent > 2:
        total = f.op("fadd", high, low, kind)
        high, low = total, f.op("fadd", f.op("fsub", high, total, kind), low, kind)
    size = lanes.intrinsic("fabs", FLOAT64, high)
    is_clear = lanes.compare("eq", FLOAT64, fma(low, number(1.035), high), high)
    for test, limit in (("gt", 1e-30), ("lt", 1e30)):
        is_clear = f.op("and", is_clear, lanes.compare(test, FLOAT64, size, number(limit)), lanes.widen("i1"))
    return high, is_clear


@functools.cache
def is_pow_known() -> bool:
    """Whether `pow` has the accuracy that `_power` relies on, and the processor has fused multiply-adds."""
    name, version = platform.libc_ver()
    return name == "glibc" and [*map(int, version.split(".")[:2])] >= [2, 28] and "fma" in host().features


def _divide_reals(e: Emitter, name: str, left: Number, right: Number) -> str:
    """`left // right` or `left % right`, by the steps that CPython and NumPy both take."""
    f, lanes, dtype, a, b, zero = e.f, Lanes(e.f), left.dtype, left.x, right.x, ir.real(0)
    kind = register_type(dtype)
    rest = libm(e, "fmod", dtype, a, b)
    is_exact = lanes.compare("eq", dtype, rest, zero)
    differ = f.op("xor", lanes.compare("lt", dtype, b, zero), lanes.compare("lt", dtype, rest, zero), "i1")
    is_short = f.all(f.negate(is_exact), differ)
    if name == "remainder":
        rest = f.select(is_short, f.op("fadd", rest, b, kind), rest, kind)
        return f.select(is_exact, lanes.intrinsic("copysign", dtype, zero, b), rest, kind)
    rough = f.op("fdiv", f.op("fsub", a, rest, kind), b, kind)
    rough = f.select(is_short, f.op("fsub", rough, ir.real(1), kind), rough, kind)
    floor = lanes.intrinsic("floor", dtype, rough)
    is_low = lanes.compare("gt", dtype, f.op("fsub", rough, floor, kind), ir.real(0.5))
    floor = f.select(is_low, f.op("fadd", floor, ir.real(1), kind), floor, kind)
    signed_zero = lanes.intrinsic("copysign", dtype, zero, f.op("fdiv", a, b, kind))
    return f.select(lanes.compare("eq", dtype, rough, zero), signed_zero, floor, kind)


def _magnitude(e: Emitter, number: Number, cls: type) -> Number:
    result = Number(cls, [libm(e, "hypot", number.dtype, *number.halves)])
    require_finite(e, result)
    return result


def _complex(e: Emitter, name: str, cls: type, operands: list[Number], was_real: list[bool]) -> Number:
    f, dtype = e.f, NUMBERS[cls]
    if cls is complex and any(was_real) and name != "power" and sys.version_info >= (3, 14):
        halves = _mixed(e, name, operands, was_real)
    elif arithmetic.has(name, dtype):
        halves = Lanes(f).apply(name, dtype, [each.halves for each in operands])
    elif not host().x86:  # on other processors, C compilers contract these into fused multiply-adds
        raise Unsupported
    elif name == "multiply":
        halves = complex_product(f, dtype, operands[0].halves, operands[1].halves)
    elif name == "divide":
        halves = _complex_quotient(e, operands[0], operands[1])
    else:
        raise Unsupported
    result = Number(cls, halves)
    if cls is not complex or name not in ("add", "subtract", "negative", "positive"):
        require_finite(e, result)
    return result


def _complex_square(e: Emitter, base: Number) -> Number:
    """`z ** 2`. CPython multiplies the square by one, and NumPy has a special case for zero."""
    if not host().x86:
        raise Unsupported
    f, zero = e.f, ir.real(0)
    halves = complex_product(f, base.dtype, base.halves, base.halves)
    if base.is_python:
        halves = complex_product(f, base.dtype, [ir.real(1), zero], halves)
    else:
        halves = [f.select(truth(e, base), half, zero, register_type(base.dtype)) for half in halves]
    require_finite(e, Number(base.cls, halves))
    return Number(base.cls, halves)


def _mixed(e: Emitter, name: str, operands: list[Number], was_real: list[bool]) -> list[str]:
    """An operator on a Python complex and a real. From Python 3.14, the real operand is not made complex first."""
    f, (a, b), (c, d) = e.f, operands[0].halves, operands[1].halves
    if name in ("add", "subtract"):
        imaginary = b if was_real[1] else d if name == "add" else f.pure(f"fneg double {d}")
        return [f.op(f"f{name[:3]}", a, c, "double"), imaginary]
    if name == "multiply":
        return [f.op("fmul", a, c, "double"), f.op("fmul", *((b, c) if was_real[1] else (a, d)), "double")]
    if name == "divide" and was_real[1]:
        return [f.op("fdiv", a, c, "double"), f.op("fdiv", b, c, "double")]
    if name == "divide" and host().x86:
        return _complex_quotient(e, *operands, is_left_real=True)
    raise Unsupported


def complex_product(f: ir.Function, dtype: Dtype, left: list[str], right: list[str]) -> list[str]:
    kind, (a, b), (c, d) = register_type(dtype), left, right
    ac, bd, ad, bc = (f.op("fmul", x, y, kind) for x, y in ((a, c), (b, d), (a, d), (b, c)))
    return [f.op("fsub", ac, bd, kind), f.op("fadd", ad, bc, kind)]


def _complex_quotient(e: Emitter, left: Number, right: Number, *, is_left_real: bool = False) -> list[str]:
    """Divide by Smith's method. CPython divides by the scaled denominator, and NumPy multiplies by its reciprocal."""
    f, lanes, dtype, kind = e.f, Lanes(e.f), left.dtype, register_type(left.dtype)
    (a, b), (c, d) = left.halves, right.halves
    is_wide = lanes.compare("ge", dtype, lanes.intrinsic("fabs", dtype, c), lanes.intrinsic("fabs", dtype, d))
    large, small = f.select(is_wide, c, d, kind), f.select(is_wide, d, c, kind)
    ratio = f.op("fdiv", small, large, kind)
    scale = f.op("fadd", large, f.op("fmul", small, ratio, kind), kind)
    require_finite(e, Number(left.cls, [scale, ratio]))
    ar, br = f.op("fmul", a, ratio, kind), f.op("fmul", b, ratio, kind)
    real = f.select(is_wide, f.op("fadd", a, br, kind), f.op("fadd", ar, b, kind), kind)
    imaginary = f.select(is_wide, f.op("fsub", b, ar, kind), f.op("fsub", br, a, kind), kind)
    if is_left_real:
        real, imaginary = f.select(is_wide, a, ar, kind), f.pure(f"fneg {kind} {f.select(is_wide, ar, a, kind)}")
    if left.is_python:
        return [f.op("fdiv", half, scale, kind) for half in (real, imaginary)]
    return [f.op("fmul", half, f.op("fdiv", ir.real(1), scale, kind), kind) for half in (real, imaginary)]

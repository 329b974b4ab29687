"""The IR's primitives as LLVM instructions. None carries a fast-maths or no-wrap flag."""

from __future__ import annotations

from collections.abc import Sequence

from tenfold._backends.cpu.emit.function import Function, Register, literal, suffix_of, type_of
from tenfold._base.dtypes import BOOL, FLOAT32, FLOAT64, DType
from tenfold._kernels.values import Value

# For float, signed and unsigned operands.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
}
_COLUMN = {"f": 0, "i": 1, "u": 2, "b": 2}
_INTRINSICS = {"absolute": "fabs"} | {op: op for op in ("fma", "copysign", "sqrt", "floor", "ceil", "trunc", "rint")}


def primitive(function: Function, value: Value, operands: Sequence[Register]) -> Register:
    """Emit one primitive. The result is a vector if any operand is."""
    op, dtype = value.op, value.dtype
    if op == "constant":
        return literal(value.detail, dtype)
    lanes = max([operand.lanes for operand in operands])
    operands = [function.widen(operand, lanes) for operand in operands]
    first = operands[0]
    floating = first.dtype.kind == "f"
    if op in _BINARY:
        return function.let(f"{_BINARY[op][_COLUMN[first.dtype.kind]]} {first}, {operands[1].name}", dtype, lanes)
    if op == "select":
        return function.let(f"select {first}, {operands[1]}, {operands[2]}", dtype, lanes)
    if op == "negate":
        text = f"fneg {first}" if floating else f"sub {first.type} zeroinitializer, {first.name}"
        return function.let(text, dtype, lanes)
    if op == "absolute" and not floating:
        return function.call(f"llvm.abs.{suffix_of(dtype, lanes)}", dtype, lanes, first, literal(False, BOOL))
    if op == "reinterpret":
        return function.let(f"bitcast {first} to {type_of(dtype, lanes)}", dtype, lanes)
    if op == "convert":
        return convert(function, first, dtype)
    if op in ("from half", "to half"):
        half = type_of(FLOAT32, lanes).replace("float", "half")
        there, back = ("bitcast", "fpext") if op == "from half" else ("fptrunc", "bitcast")
        middle = function.name(f"{there} {first} to {half}")
        return function.let(f"{back} {half} {middle} to {type_of(dtype, lanes)}", dtype, lanes)
    if op == "call":
        return _call_by_lane(function, value.detail, operands)
    return function.call(f"llvm.{_INTRINSICS[op]}.{suffix_of(dtype, lanes)}", dtype, lanes, *operands)


def convert(function: Function, source: Register, dtype: DType) -> Register:
    if source.dtype is dtype:
        return source
    signed = source.dtype.kind == "i"
    grows = source.dtype is BOOL or dtype.itemsize > source.dtype.itemsize
    if source.dtype.kind == "f" and dtype.kind == "f":
        instruction = "fpext" if grows else "fptrunc"
    elif source.dtype.kind == "f":
        instruction = "fptosi" if dtype.kind == "i" else "fptoui"
    elif dtype.kind == "f":
        instruction = "sitofp" if signed else "uitofp"
    elif grows:
        instruction = "sext" if signed else "zext"
    else:
        instruction = "trunc" if dtype.itemsize < source.dtype.itemsize else "bitcast"
    result = function.let(f"{instruction} {source} to {type_of(dtype, source.lanes)}", dtype, source.lanes)
    # Out of range is poison to LLVM, which could spread to whatever the result is combined with.
    return function.let(f"freeze {result}", dtype, source.lanes) if instruction.startswith("fpto") else result


def any_lane(function: Function, condition: Register) -> Register:
    if condition.lanes == 1:
        return condition
    return function.call(f"llvm.vector.reduce.or.{suffix_of(BOOL, condition.lanes)}", BOOL, 1, condition)


def _call_by_lane(function: Function, name: str, operands: Sequence[Register]) -> Register:
    dtype, lanes = operands[0].dtype, operands[0].lanes

    def call(arguments: Sequence[Register]) -> Register:
        doubles = [convert(function, argument, FLOAT64) for argument in arguments]
        return convert(function, function.call(name, FLOAT64, 1, *doubles), dtype)

    if lanes == 1:
        return call(operands)

    def lane(index: Register, carried: list[Register]) -> list[Register]:
        result = call([function.let(f"extractelement {operand}, {index}", dtype) for operand in operands])
        return [function.let(f"insertelement {carried[0]}, {result}, {index}", dtype, lanes)]

    return function.loop(literal(0), literal(lanes), 1, operands[:1], lane, may_be_empty=False)[0]

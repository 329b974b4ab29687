"""The exact element-wise operations, on one number or on a vector of them. Scalar code and kernels share these.

A number is passed as its "halves": a list of one LLVM value, or of the real and imaginary parts of a complex number.
"""

from __future__ import annotations

from tenfold._backends.cpu.target import host
from tenfold._compiler.emit.core.float16 import Float16
from tenfold._compiler.emit.core.values import Unsupported, register_type
from tenfold._compiler.frontend.kinds import Dtype
from tenfold._compiler.native import ir

COMPARISONS = {
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
}
_FLOAT = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_FLOAT_INTRINSICS = {
    **{"absolute": "fabs", "fabs": "fabs", "sqrt": "sqrt", "copysign": "copysign"},
    **{"floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "roundeven"},
}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_INTEGER = {"add": "add", "subtract": "sub", "multiply": "mul", **_BITWISE}
_LOGICAL = {"logical_and": "and", "logical_or": "or", "logical_xor": "xor"}
_BOOLEAN = {"add": "or", "multiply": "and", "maximum": "or", "minimum": "and", **_BITWISE}
_ALWAYS = {*COMPARISONS, *_LOGICAL, "logical_not", "maximum", "minimum", "absolute"}
_NUMERIC = {"negative", "positive", "square", "conjugate"}
_OPERATIONS = {
    "f": {*_ALWAYS, *_NUMERIC, *_FLOAT, *_FLOAT_INTRINSICS, "reciprocal", "isnan", "isinf", "isfinite"},
    "i": {*_ALWAYS, *_NUMERIC, *_INTEGER, "invert", "left_shift", "right_shift"},
    "b": {*_ALWAYS, *_BOOLEAN, "invert"},
    "c": {"add", "subtract", "negative", "positive", "conjugate"},
}
_OPERATIONS["u"] = _OPERATIONS["i"]
RISKY = frozenset((*_FLOAT, "sqrt", "square", "reciprocal"))  # on floats, these can raise a floating-point flag
_INFINITY = ir.real(float("inf"))


def has(name: str, dtype: Dtype) -> bool:
    """Whether `Lanes.apply` can do this ufunc on this dtype, with NumPy's bits."""
    if dtype.kind == "f" and name in ("maximum", "minimum"):
        return host().x86 and dtype.char != "e"  # elsewhere, NumPy picks differently between 0.0 and -0.0
    return name in _OPERATIONS[dtype.kind]


def can_cast(source: Dtype, target: Dtype) -> bool:
    """Whether `Lanes.cast` gives the same result and floating-point flags as NumPy's cast in C."""
    if source.kind == "c":
        return target.kind == "c"
    return source.kind != "f" or target.kind not in "iu" or (host().x86 and target.kind == "i" and target.itemsize > 2)


class Lanes:
    """Writes arithmetic on vectors of `width` elements. A width of 1 means plain scalars."""

    def __init__(self, f: ir.Function, width: int = 1) -> None:
        self.f, self.width = f, width
        self.float16 = Float16(f, self.widen)

    def widen(self, kind: str) -> str:
        return kind if self.width == 1 else f"<{self.width} x {kind}>"

    def type(self, dtype: Dtype) -> str:
        return self.widen(register_type(dtype))

    def constant(self, dtype: Dtype, value: float | str) -> str:
        text = value if isinstance(value, str) else ir.real(value) if dtype.kind in "fc" else str(value)
        return text if self.width == 1 else f"splat ({register_type(dtype)} {text})"

    def splat(self, dtype: Dtype, x: str) -> str:
        if self.width == 1:
            return x
        kind = self.type(dtype)
        first = self.f.pure(f"insertelement {kind} poison, {register_type(dtype)} {x}, i64 0")
        return self.f.pure(f"shufflevector {kind} {first}, {kind} poison, {self.widen('i32')} zeroinitializer")

    def select(self, condition: str, dtype: Dtype, a: str, b: str) -> str:
        kind = self.type(dtype)
        return self.f.pure(f"select {self.widen('i1')} {condition}, {kind} {a}, {kind} {b}")

    def intrinsic(self, name: str, dtype: Dtype, *operands: str) -> str:
        suffix = {"float": "f32", "double": "f64"}[register_type(dtype)]
        kind = self.type(dtype)
        return self.f.intrinsic(
            f"{name}.{f'v{self.width}' * (self.width > 1)}{suffix}", kind, *[(kind, x) for x in operands]
        )

    def compare(self, test: str, dtype: Dtype, a: str, b: str) -> str:
        if dtype.kind in "fc":
            return self.f.pure(f"fcmp {'u' if test == 'ne' else 'o'}{test} {self.type(dtype)} {a}, {b}")
        sign = "" if test in ("eq", "ne") else "s" if dtype.kind == "i" else "u"
        return self.f.test(sign + test, a, b, self.type(dtype))

    def truth(self, dtype: Dtype, halves: list[str]) -> str:
        if dtype.kind == "b":
            return halves[0]
        tests = [self.compare("ne", dtype, half, self.constant(dtype, 0)) for half in halves]
        return tests[0] if len(tests) == 1 else self.f.op("or", tests[0], tests[1], self.widen("i1"))

    def cast(self, source: Dtype, target: Dtype, halves: list[str]) -> list[str]:
        if target.kind == "b":
            return [self.truth(source, halves)]
        if source.kind == "c" and target.kind != "c":
            raise Unsupported
        if target.char == "e" and source.kind == "f":
            return [self.float16.round(halves[0], register_type(source))]
        old, new = self.type(source), self.type(target)
        if source.kind in "fc" and target.kind in "fc":
            name = "fpext" if "double" in new else "fptrunc"
        elif source.kind in "fc":
            name = "fptosi" if target.kind == "i" else "fptoui"
        elif target.kind in "fc":
            name = "sitofp" if source.kind == "i" else "uitofp"
        elif source.kind != "b" and source.itemsize > target.itemsize:
            name = "trunc"
        else:
            name = "sext" if source.kind == "i" else "zext"
        results = [self.f.convert(name, half, old, new) for half in halves]
        if name.startswith("fpto"):  # out of range, the result is whatever the processor gives
            results = [self.f.pure(f"freeze {new} {results[0]}")]
        return [self.rounded(target, results[0]), *results[1:], self.constant(target, 0)][: 1 + (target.kind == "c")]

    def rounded(self, dtype: Dtype, x: str) -> str:
        """Round a result to `float16` if that is its dtype. Other dtypes need nothing."""
        return self.float16.round(x, "float") if dtype.char == "e" else x

    def apply(self, name: str, dtype: Dtype, operands: list[list[str]]) -> list[str]:
        """Apply the ufunc of this name. `dtype` is that of the operands, and not of the result."""
        if name in ("positive", "conjugate"):
            halves = operands[0]
            return (
                [halves[0], self._real("negative", dtype, halves[1])] if len(halves) > 1 and name[0] == "c" else halves
            )
        if dtype.kind in "fc" and name not in COMPARISONS and not name.startswith("logical"):
            results = [self._real(name, dtype, *halves) for halves in zip(*operands, strict=True)]
            return [self.rounded(dtype, each) for each in results] if name in RISKY else results
        a, b, flag = operands[0][0], operands[-1][0], self.widen("i1")
        if name in COMPARISONS:
            return [self.compare(COMPARISONS[name], dtype, a, b)]
        if name in _LOGICAL:
            return [self.f.op(_LOGICAL[name], self.truth(dtype, [a]), self.truth(dtype, [b]), flag)]
        if name == "logical_not" or (name == "invert" and dtype.kind == "b"):
            return [self.f.op("xor", self.truth(dtype, [a]), "true" if self.width == 1 else "splat (i1 true)", flag)]
        if dtype.kind == "b":
            return [a if name == "absolute" else self.f.op(_BOOLEAN[name], a, b, flag)]
        return [self._integer(name, dtype, a, b)]

    def _real(self, name: str, dtype: Dtype, *operands: str) -> str:
        f, kind, a, b = self.f, self.type(dtype), operands[0], operands[-1]
        if name in _FLOAT_INTRINSICS:
            return self.intrinsic(_FLOAT_INTRINSICS[name], dtype, *operands)
        match name:
            case "negative":
                return f.pure(f"fneg {kind} {a}")
            case "square":
                return f.op("fmul", a, a, kind)
            case "reciprocal":
                return f.op("fdiv", self.constant(dtype, 1), a, kind)
            case "isnan":
                return f.pure(f"fcmp uno {kind} {a}, {a}")
            case "isinf" | "isfinite":
                size = self.intrinsic("fabs", dtype, a)
                return f.pure(
                    f"fcmp {'oeq' if name == 'isinf' else 'one'} {kind} {size}, {self.constant(dtype, _INFINITY)}"
                )
            case "maximum" | "minimum":
                chosen = self.select(self.compare("gt" if name == "maximum" else "lt", dtype, a, b), dtype, a, b)
                return self.select(self._real("isnan", dtype, a), dtype, a, chosen)
        return f.op(_FLOAT[name], a, b, kind)

    def _integer(self, name: str, dtype: Dtype, a: str, b: str) -> str:
        f, kind, zero, bits = self.f, self.type(dtype), self.constant(dtype, 0), 8 * dtype.itemsize
        match name:
            case "negative":
                return f.op("sub", zero, a, kind)
            case "square":
                return f.op("mul", a, a, kind)
            case "invert":
                return f.op("xor", a, self.constant(dtype, -1), kind)
            case "absolute":
                return self.select(self.compare("lt", dtype, a, zero), dtype, f.op("sub", zero, a, kind), a)
            case "maximum" | "minimum":
                return self.select(self.compare("gt" if name == "maximum" else "lt", dtype, a, b), dtype, a, b)
            case "left_shift" | "right_shift":
                is_short = f.test("ult", b, self.constant(dtype, bits), kind)
                if name == "right_shift" and dtype.kind == "i":
                    return f.op("ashr", a, self.select(is_short, dtype, b, self.constant(dtype, bits - 1)), kind)
                return self.select(is_short, dtype, f.op("shl" if name == "left_shift" else "lshr", a, b, kind), zero)
        return f.op(_INTEGER[name], a, b, kind)

    def load(self, pointer: str, dtype: Dtype) -> list[str]:
        f = self.f
        if dtype.kind == "b":
            byte = self.widen("i8")
            return [f.test("ne", f.value(f"load {byte}, ptr {pointer}, align 1"), "zeroinitializer", byte)]
        if dtype.char == "e":
            return [self.float16.from_bits(f.value(f"load {self.widen('i16')}, ptr {pointer}, align 1"))]
        if dtype.kind != "c":
            return [f.value(f"load {self.type(dtype)}, ptr {pointer}, align 1")]
        both = f"<{2 * self.width} x {register_type(dtype)}>"
        pairs = f.value(f"load {both}, ptr {pointer}, align 1")
        if self.width == 1:
            return [f.pure(f"extractelement {both} {pairs}, i64 {half}") for half in (0, 1)]
        return [self._shuffle(both, pairs, "poison", list(range(half, 2 * self.width, 2))) for half in (0, 1)]

    def store(self, pointer: str, dtype: Dtype, halves: list[str]) -> None:
        f, kind, x = self.f, self.type(dtype), halves[0]
        if dtype.kind == "b":
            kind, x = self.widen("i8"), f.convert("zext", x, kind, self.widen("i8"))
        elif dtype.char == "e":
            kind, x = self.widen("i16"), self.float16.to_bits(x)
        elif dtype.kind == "c" and self.width > 1:
            x = self._shuffle(
                kind, x, halves[1], [lane + half for lane in range(self.width) for half in (0, self.width)]
            )
            kind = f"<{2 * self.width} x {register_type(dtype)}>"
        elif dtype.kind == "c":
            second = f.pure(f"getelementptr {kind}, ptr {pointer}, i64 1")
            f.do(f"store {kind} {halves[1]}, ptr {second}, align 1")
        f.do(f"store {kind} {x}, ptr {pointer}, align 1")

    def _shuffle(self, kind: str, a: str, b: str, order: list[int]) -> str:
        mask = ", ".join([f"i32 {each}" for each in order])
        return self.f.pure(f"shufflevector {kind} {a}, {kind} {b}, <{len(order)} x i32> <{mask}>")

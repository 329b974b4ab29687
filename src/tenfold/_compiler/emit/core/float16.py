"""`float16`, which lives in a `float` and is rounded after each operation, as in NumPy.

The conversions are plain arithmetic, since not every processor has instructions for them.
"""

from __future__ import annotations

from collections.abc import Callable

from tenfold._compiler.native import ir

_BIAS_GAP = 2.0**112  # between the exponents of the two formats
_LEAST_NORMAL, _GREATEST_POWER = 2.0**-14, 2.0**15


class Float16:
    """Converts between a `float` and the bits of a `float16`. `widen` makes a scalar LLVM type a vector type."""

    def __init__(self, f: ir.Function, widen: Callable[[str], str]) -> None:
        self.f, self.widen = f, widen

    def _op(self, name: str, kind: str, a: str, b: str | float) -> str:
        return self.f.op(name, a, self._constant(kind, b), self.widen(kind))

    def _constant(self, kind: str, value: str | float) -> str:
        if isinstance(value, str):
            return value
        text = str(value) if kind.startswith("i") else ir.real(value)
        return text if self.widen(kind) == kind else f"splat ({kind} {text})"

    def _convert(self, name: str, x: str, source: str, target: str) -> str:
        return self.f.convert(name, x, self.widen(source), self.widen(target))

    def _select(self, test: str, kind: str, x: str, limit: float, yes: str | float, no: str) -> str:
        wide = self.widen(kind)
        holds = self.f.pure(f"{test} {wide} {x}, {self._constant(kind, limit)}")
        return self.f.pure(f"select {self.widen('i1')} {holds}, {wide} {self._constant(kind, yes)}, {wide} {no}")

    def from_bits(self, bits: str) -> str:
        word = self._convert("zext", bits, "i16", "i32")
        size = self._op("shl", "i32", self._op("and", "i32", word, 0x7FFF), 13)
        scaled = self._op("fmul", "float", self._convert("bitcast", size, "i32", "float"), _BIAS_GAP)
        special, finite = self._op("or", "i32", size, 0x7F800000), self._convert("bitcast", scaled, "float", "i32")
        size = self._select("icmp uge", "i32", size, 0x7C00 << 13, special, finite)
        sign = self._op("shl", "i32", self._op("and", "i32", word, 0x8000), 16)
        return self._convert("bitcast", self._op("or", "i32", size, sign), "i32", "float")

    def to_bits(self, x: str) -> str:
        word = self._convert("bitcast", self._op("fmul", "float", x, 1 / _BIAS_GAP), "float", "i32")
        size = self._op("and", "i32", self._op("lshr", "i32", word, 13), 0x7FFF)
        sign = self._op("and", "i32", self._op("lshr", "i32", word, 16), 0x8000)
        return self._convert("trunc", self._op("or", "i32", size, sign), "i32", "i16")

    def round(self, x: str, kind: str) -> str:
        """Round a `float` or a `double` to the precision of `float16`, and give it as a `float`.

        Adding a large power of two and taking it away leaves just the bits that a `float16` has. The last two products
        raise the overflow flag if it is out of range.
        """
        word, bits, digits = ("i32", 32, 23) if kind == "float" else ("i64", 64, 52)
        own = self._convert("bitcast", x, kind, word)
        size = self._convert("bitcast", self._op("and", word, own, 2 ** (bits - 1) - 1), word, kind)
        power = self._convert("bitcast", self._op("and", word, own, 2 ** (bits - 1) - 2**digits), word, kind)
        power = self._select("fcmp olt", kind, power, _LEAST_NORMAL, _LEAST_NORMAL, power)
        power = self._select("fcmp ogt", kind, power, _GREATEST_POWER, _GREATEST_POWER, power)
        large = self._op("fmul", kind, power, 2.0 ** (digits - 10))
        size = self._convert("bitcast", self._op("fsub", kind, self._op("fadd", kind, size, large), large), kind, word)
        signed = self._op("or", word, size, self._op("and", word, own, -(2 ** (bits - 1))))
        narrow = self._convert("fptrunc", self._convert("bitcast", signed, word, kind), kind, "float")
        return self._op("fmul", "float", self._op("fmul", "float", narrow, _BIAS_GAP), 1 / _BIAS_GAP)

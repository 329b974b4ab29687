"""Numbers that differ among the turns in a vector, and Python's operators on them.

Nothing here exits. Whatever would raise, warn or outgrow its type marks its lane as bad, and the turns of that vector
then run one by one.
"""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfold._compiler.emit.core import arithmetic
from tenfold._compiler.emit.core.arithmetic import COMPARISONS, Lanes
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import Number, Unsupported, Value, register_type
from tenfold._compiler.emit.operators import scalars
from tenfold._compiler.emit.operators.scalars import FLOAT64, INT64
from tenfold._compiler.frontend.kinds import NUMBERS, PYTHON_NUMBERS, Dtype
from tenfold._compiler.native import ir

_CHECKED = {"add": "add", "subtract": "sub", "multiply": "mul"}
_ON_INTEGERS = frozenset(("bitwise_and", "bitwise_or", "bitwise_xor", "positive"))
_ON_REALS = frozenset(("add", "subtract", "multiply", "divide", "negative", "positive", "absolute"))
_ON_EITHER_BOOL = frozenset((*COMPARISONS, "bitwise_and", "bitwise_or", "bitwise_xor"))
_EXACT_INTEGERS = 2**53


@dataclass(eq=False)
class Vector(Value):
    """A real number for each lane."""

    cls: type
    x: str
    first: str | None = None  # if the lanes count up by one, the word in the first
    literals: str | None = None  # the lanes that still hold a Python literal, such as the 0 that a sum starts from
    is_either: bool = False  # whether a lane may be Python's float or bool, or NumPy's

    @property
    def dtype(self) -> Dtype:
        return NUMBERS[self.cls]


def class_of(value: Value) -> type:
    if not isinstance(value, Number | Vector) or value.dtype.kind == "c" or value.dtype.char == "e":
        raise Unsupported
    return value.cls


class Group:
    """The turns that run together: which of them are at this point of the code, and which have gone bad."""

    def __init__(self, e: Emitter, width: int) -> None:
        self.e, self.f, self.width, self.lanes = e, e.f, width, Lanes(e.f, width)
        self.flags, self.mask = self.lanes.widen("i1"), "splat (i1 true)"
        self.bad = e.f.variable(self.flags)
        self.operations = self.by_lanes = 0  # how many have been written for whole vectors, and for one lane at a time
        e.f.set(self.bad, "zeroinitializer", self.flags)

    # Masks

    def both(self, a: str, b: str) -> str:
        return self.f.op("and", a, b, self.flags)

    def opposite(self, a: str) -> str:
        return self.f.op("xor", a, "splat (i1 true)", self.flags)

    def bits(self, mask: str) -> str:
        return self.f.convert(
            "zext", self.f.pure(f"bitcast {self.flags} {mask} to i{self.width}"), f"i{self.width}", ir.WORD
        )

    def has_any(self, mask: str) -> str:
        return self.f.test("ne", self.bits(mask), 0)

    def update(self, variable: str, name: str, mask: str) -> None:
        self.f.set(variable, self.f.op(name, self.f.get(variable, self.flags), mask, self.flags), self.flags)

    def spoil(self, condition: str) -> None:
        self.update(self.bad, "or", self.both(self.mask, condition))

    @contextlib.contextmanager
    def under(self, mask: str) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    # Values

    def counting(self, first: str) -> Vector:
        steps = f"<{', '.join([f'i64 {lane}' for lane in range(self.width)])}>"
        self.e.check(self.f.test("slt", first, 2**62), scalars.OVERFLOW)
        return Vector(int, self.f.op("add", self.lanes.splat(INT64, first), steps, self.lanes.type(INT64)), first)

    def spread(self, value: Value) -> Vector:
        cls = class_of(value)
        return value if isinstance(value, Vector) else Vector(cls, self.lanes.splat(NUMBERS[cls], value.parts[0]))

    def finite(self, value: Value) -> Any:
        """Mark the lanes that are not finite. Sums and products pass them on, and need no test of their own."""
        if isinstance(value, Vector) and value.dtype.kind == "f":
            kind = self.lanes.type(value.dtype)
            zero = self.f.op("fsub", value.x, value.x, kind)
            self.spoil(self.f.pure(f"fcmp uno {kind} {zero}, {zero}"))
        return value

    def settled(self, value: Value, other: Value | None = None) -> Any:
        """A value as its class says. A literal in a lane counts as that only if the other operand makes it so."""
        if not isinstance(value, Vector) or not value.literals:
            return value
        is_strong = isinstance(other, Number | Vector) and not getattr(other, "literals", None)
        cls = class_of(other) if other and is_strong else None
        if cls is not value.cls and not (cls and NUMBERS[cls] == value.dtype == FLOAT64):
            self.spoil(value.literals)
        # A literal and Python's float give Python's float, where the other lanes give NumPy's.
        is_either = value.cls is np.float64 and (cls is float or getattr(other, "is_either", False))
        return dataclasses.replace(value, literals=None, is_either=value.is_either or is_either)

    def _within(self, value: Vector, low: float, high: float) -> None:
        lanes, dtype = self.lanes, value.dtype
        own = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype)
        for test, limit, is_needed in (("lt", low, low > own.min), ("gt", high, high < own.max)):
            if is_needed:
                self.spoil(lanes.compare(test, dtype, value.x, lanes.constant(dtype, limit)))

    def convert(self, value: Value, cls: type) -> Vector:
        """As `scalars.convert`."""
        if isinstance(value, Number):
            return self.spread(scalars.convert(self.e, value, cls))
        assert isinstance(value, Vector)
        source, target = value.dtype, NUMBERS[cls]
        if target.kind == "c" or target.char == "e":
            raise Unsupported
        if source == target:
            return Vector(cls, value.x, value.first)
        if target.kind in "iu" and source.kind != "b":
            most = 2**22 if source.kind == "f" else 2**64  # floats hold this exactly
            self._within(self.finite(value), max(np.iinfo(target).min, -most), min(np.iinfo(target).max, most))
        elif source.kind in "iu" and target.kind == "f" and source.itemsize == 8:
            self._within(value, -_EXACT_INTEGERS, _EXACT_INTEGERS)
        elif target.kind == "b":
            self.finite(value)
        result = Vector(cls, self.lanes.cast(source, target, [value.x])[0])
        return self.finite(result) if source.kind == "f" and target.itemsize < source.itemsize else result

    def _exactly(self, value: Value, cls: type) -> Vector:
        """As `convert`, but an integer is never rounded. Python compares and divides integers exactly."""
        may_round = NUMBERS[class_of(value)].kind in "iu" and NUMBERS[cls].kind == "f"
        return self.convert(self.spread(value) if may_round else value, cls)

    def truth(self, value: Value) -> str:
        return self.convert(dataclasses.replace(self.spread(value), literals=None), bool).x

    def select(self, mask: str, yes: Value, no: Value) -> Vector:
        """One of two values that have the same class, or are both doubles."""
        first, second = (self.spread(self.settled(each)) for each in (yes, no))
        is_either = first.is_either or second.is_either or first.cls is not second.cls
        if is_either and not first.dtype == second.dtype == FLOAT64:
            raise Unsupported
        return Vector(first.cls, self.lanes.select(mask, first.dtype, first.x, second.x), is_either=is_either)

    # Operations

    def operate(self, name: str, *operands: Value) -> Value:
        """As `scalars.operate`."""
        if not any([isinstance(each, Vector) for each in operands]):
            return scalars.operate(self.e, name, *[self.number(each) for each in operands])
        operands = tuple(
            [self.settled(each, operands[1 - at] if operands[1:] else None) for at, each in enumerate(operands)]
        )
        classes, is_either = list(map(class_of, operands)), any([getattr(x, "is_either", False) for x in operands])
        if name not in scalars.OPERATORS or (cls := scalars.result_kind(scalars.OPERATORS[name], *classes)) is None:
            raise Unsupported
        if is_either and any([each not in (*PYTHON_NUMBERS, np.float64) for each in classes]):
            raise Unsupported
        kinds = {NUMBERS[each].kind for each in classes}
        if is_either and name not in _ON_EITHER_BOOL and (kinds == {"b"} or (name == "power" and "f" not in kinds)):
            raise Unsupported  # `True + True` is 2 for Python's bools, and True for NumPy's
        self.operations += 1
        if name in COMPARISONS:
            return self._compare(name, cls, operands)
        kind = NUMBERS[cls].kind
        if kind == "f" and name in _ON_REALS:
            vectors = [(self.convert if "f" in kinds else self._exactly)(each, cls) for each in operands]
            if name == "divide":
                self.finite(vectors[1])
            result = Vector(cls, self.lanes.apply(name, NUMBERS[cls], [[each.x] for each in vectors])[0])
        elif NUMBERS[cls] == FLOAT64 and name == "power" and getattr(operands[1], "literal", None) == 2:
            result = self._square(self.convert(operands[0], cls))
        elif kind in "iu" and (name in _CHECKED or name in _ON_INTEGERS):
            result = self._integer(name, cls, operands)
        elif kind == "b" and arithmetic.has(name, NUMBERS[cls]):
            result = Vector(cls, self.lanes.apply(name, NUMBERS[cls], [[self.truth(x)] for x in operands])[0])
        else:
            result = self.by_lane(lambda *x: scalars.operate(self.e, name, *x), operands)
        is_numpys = any(
            [x is np.float64 and not getattr(y, "is_either", 0) for x, y in zip(classes, operands, strict=True)]
        )
        result.is_either = is_either and not is_numpys
        return result

    @staticmethod
    def number(value: Value) -> Number:
        if not isinstance(value, Number):
            raise Unsupported
        return value

    def _compare(self, name: str, cls: type, operands: Sequence[Value]) -> Vector:
        common = scalars.result_kind(operator.add, *map(class_of, operands))
        if common is None:
            raise Unsupported
        a, b = (self.finite(self._exactly(each, common)) for each in operands)
        return Vector(
            cls,
            self.lanes.compare(COMPARISONS[name], a.dtype, a.x, b.x),
            is_either=any([getattr(x, "is_either", 0) for x in operands]),
        )

    def _integer(self, name: str, cls: type, operands: Sequence[Value]) -> Vector:
        f, dtype, (left, right) = self.f, NUMBERS[cls], (operands[0], operands[-1])
        left, right = (right, left) if name == "add" and isinstance(left, Number) else (left, right)
        first = getattr(left, "first", None) if dtype == INT64 and name in ("add", "subtract") else None
        if first and isinstance(right, Number):
            self.operations -= 1
            moved = scalars.operate(self.e, name, Number(int, [first]), scalars.convert(self.e, right, int))
            return dataclasses.replace(self.counting(moved.x), cls=cls)
        a, b = (self.convert(each, cls).x for each in (left, right))
        if name not in _CHECKED:
            return Vector(cls, self.lanes.apply(name, dtype, [[a], [b]])[0])
        kind, sign = self.lanes.type(dtype), "s" if dtype.kind == "i" else "u"
        if name == "multiply" and dtype.itemsize == 8:  # no processor checks that in vectors
            for each in (a, b):
                self._within(Vector(cls, each), -(2**31), 2**31)
            return Vector(cls, f.op("mul", a, b, kind))
        pair, suffix = f"{{{kind}, {self.flags}}}", f"v{self.width}{register_type(dtype)}"
        both = f.intrinsic(f"{sign}{_CHECKED[name]}.with.overflow.{suffix}", pair, (kind, a), (kind, b))
        self.spoil(f.pure(f"extractvalue {pair} {both}, 1"))
        return Vector(cls, f.pure(f"extractvalue {pair} {both}, 0"))

    def _square(self, base: Vector) -> Vector:
        """`base ** 2`. Only the lanes in which `pow` may round otherwise than the product call it."""
        two = Number(int, ["2"], 2)
        if not scalars.is_pow_known():
            return self.by_lane(lambda x: scalars.operate(self.e, "power", x, two), [base])
        high, is_clear = scalars.rounded_power(self.lanes, base.x, 2)
        is_zero = self.lanes.compare("eq", FLOAT64, base.x, self.lanes.constant(FLOAT64, 0))
        doubtful = self.both(self.mask, self.opposite(self.f.op("or", is_clear, is_zero, self.flags)))
        result = self.f.variable(kind := self.lanes.type(FLOAT64))
        self.f.set(result, high, kind)
        with self.f.when(self.has_any(doubtful)), self.under(doubtful):
            exact = self.by_lane(lambda x: scalars.operate(self.e, "power", x, two), [base])
            self.f.set(result, self.lanes.select(doubtful, FLOAT64, exact.x, high), kind)
        self.by_lanes -= 1
        return Vector(base.cls, self.f.get(result, kind))

    def by_lane(self, action: Callable[..., Value], operands: Sequence[Value]) -> Vector:
        """Apply an operation on single numbers in each active lane."""
        e, f, left = self.e, self.f, self.f.variable()
        e.check_risks()
        self.by_lanes += 1
        places = [f.stack(self.width) if isinstance(each, Vector) else None for each in operands]
        for place, each in zip(places, operands, strict=True):
            if place and isinstance(each, Vector):
                self.lanes.store(f.pointer(place), each.dtype, [self.finite(each).x])
        results, head, body, after, known = f.stack(self.width), f.fresh(), f.fresh(), f.fresh(), f.known
        f.store(results, 0, "zeroinitializer", self.lanes.type(INT64))
        f.set(left, self.bits(self.mask))
        f.start(head, dict(known))
        bits, one = f.get(left), Lanes(f)
        f.branch(f.test("ne", bits, 0), body, after)
        f.start(body, f.known)
        lane = f.intrinsic("cttz.i64", ir.WORD, (ir.WORD, bits), ("i1", "false"))
        numbers = [
            Number(x.cls, one.load(f.pointer(place, f.mul(lane, x.dtype.itemsize)), x.dtype))
            if place and isinstance(x, Vector)
            else x
            for place, x in zip(places, operands, strict=True)
        ]
        result = self.number(action(*numbers))
        e.check_risks()
        one.store(f.pointer(results, f.mul(lane, result.dtype.itemsize)), NUMBERS[class_of(result)], result.halves)
        f.set(left, f.op("and", bits, f.sub(bits, 1)))
        f.jump(head)
        f.start(after, known)
        return Vector(result.cls, self.lanes.load(f.pointer(results), result.dtype)[0])

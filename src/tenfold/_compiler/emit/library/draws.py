"""Draws from NumPy's generators and from `random`, which leave each stream where the real call would.

NumPy's draws run on the generator's own state, under its lock. Other draws are calls of Python.
"""

from __future__ import annotations

import ctypes
import functools
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tenfold._backends.cpu.target import host
from tenfold._compiler.emit.core import callouts, storage, variables
from tenfold._compiler.emit.core.arithmetic import Lanes
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import (
    NONE,
    ArrayValue,
    Compound,
    Number,
    Outside,
    Unsupported,
    Value,
    integer,
    is_none,
    literal,
)
from tenfold._compiler.emit.library import conversions, numeric, reductions
from tenfold._compiler.emit.library.reductions import FALSE
from tenfold._compiler.emit.operators import indexing, scalars, sequences, table, ufuncs
from tenfold._compiler.emit.operators.scalars import FLOAT64
from tenfold._compiler.native import ir, layout

ZERO, ONE = literal(0.0), literal(1.0)
_BAD_ARGUMENT = "a draw has a bad argument"
# Byte offsets in a `bitgen_t`, and in the record that follows it in a RandomState.
_NEXT_DOUBLE, _BITGEN_BYTES, _HAS_SPARE, _SPARE = 24, 40, 48, 56


def _family(owner: Any) -> str | None:
    """ "modern" for a Generator, "legacy" for a RandomState, "python" for the `random` module's own, or else None."""
    module = sys.modules.get("numpy.random")
    if owner is random._inst:
        return "python"
    return {module.RandomState: "legacy", module.Generator: "modern"}.get(type(owner)) if module else None


def is_generator(owner: Any, name: str) -> bool:
    """Whether `owner` is a random generator whose method of this name has native code."""
    return (_family(owner), name) in _WRITERS


@functools.cache
def _offsets(family: str) -> tuple[int, int] | None:
    """The byte offsets of a generator's `bitgen_t` and its lock, found by searching a sample, or None."""
    bits = np.random.MT19937(0)
    sample = np.random.RandomState(bits) if family == "legacy" else np.random.Generator(bits)
    fields = [layout.peek(id(sample) + at) for at in range(0, type(sample).__basicsize__, 8)]
    if id(bits.lock) not in fields or bits.ctypes.state_address not in fields:
        return None
    state = 8 * fields.index(bits.ctypes.state_address)
    if family == "legacy" and fields[(state + _BITGEN_BYTES) // 8] != id(sample) + state:
        return None
    return state, 8 * fields.index(id(bits.lock))


@functools.cache
def _distribution(name: str) -> int | None:
    """The address of one of the C distributions that NumPy exports for extensions, or None."""
    found = getattr(ctypes.CDLL(np.random._generator.__file__), f"random_{name}", None)
    return found and ctypes.cast(found, ctypes.c_void_p).value


class Stream(NamedTuple):
    """A watched generator. The writers of draws take this in place of the emitter."""

    e: Emitter
    family: str
    number: int  # the number of the generator's watch

    def open(self) -> str:
        """Take the lock, and give the address of the `bitgen_t`. No check may follow, since a draw cannot be undone."""
        e = self.e
        if (offsets := _offsets(self.family)) is None:
            raise Unsupported
        lock = variables.address_of(
            e, Outside(e.watches.add(layout.FIELD, self.number, offsets[1], None, "a generator"))
        )
        e.check_risks()
        with e.f.when(e.f.test("ne", e.field(e.run, "lock"), lock), is_rare=True):
            e.check(e.f.test("ne", e.call("lock", e.run, lock), 0), None)
        return e.f.add(variables.address_of(e, Outside(self.number)), offsets[0])

    def next_double(self, bitgen: str) -> str:
        f = self.e.f
        return f.call_address(f.load(bitgen, _NEXT_DOUBLE), f.load(bitgen), result="double")

    def call(self, name: str, *arguments: ir.Word, result: str = "double") -> str:
        if (address := _distribution(name)) is None:
            raise Unsupported
        return self.e.f.call_address(self.e.draft.module.address(address), self.open(), *arguments, result=result)


def draw(e: Emitter, number: int, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    family = _family(e.watches[number].sample)
    assert family is not None
    writer = _WRITERS[family, name]
    e.spend(20)
    e.gain(10)
    return callouts.effect(e, lambda: table.apply(Stream(e, family, number), writer, arguments, keywords))  # type: ignore[arg-type]


def _shaped(stream: Stream, size: Value, single: Callable[..., Number], *parameters: Value) -> Value:
    """Make one draw with `single`, or an array of them. The parameters are checked doubles, or arrays of them."""
    e, f = stream.e, stream.e.f
    arrays = [each for each in parameters if isinstance(each, ArrayValue)]
    if is_none(size) and not arrays:
        return single(*parameters)
    if is_none(size):
        shape = max(arrays, key=lambda each: each.ndim).shape
    elif not (shape := sequences.extents(e, size)):
        raise Unsupported
    result, spread = storage.allocate(e, FLOAT64, shape), []
    for each in parameters:
        spread.append(storage.allocate(e, FLOAT64, shape) if isinstance(each, ArrayValue) else each)
        if isinstance(own := spread[-1], ArrayValue):
            ufuncs.fill(e, own, each)
    stream.open()
    with f.count(0, f.product(shape)) as at:
        offset = f.mul(at, 8)
        given = [Number(float, [f.load(x.data, offset, "double")]) if isinstance(x, ArrayValue) else x for x in spread]
        f.store(result.data, offset, single(*given).x, "double")
    e.spend(f.mul(f.product(shape), 20))
    return result


def _doubles(e: Emitter, value: Value) -> Number | ArrayValue:
    if isinstance(value, Number):
        return numeric.as_float(e, value)
    if (array := ufuncs.array(e, value)).dtype.name not in ("float64", "int64"):
        raise Unsupported
    return ufuncs.array(e, ufuncs.cast(e, array, FLOAT64))


def _unit(stream: Stream) -> Number:
    """Draw a double from [0, 1)."""
    e = stream.e
    if stream.family != "python":
        return Number(float, [stream.next_double(stream.open())])
    e.check_risks()
    bits = e.call("draw_real", e.run, e.draft.module.object(_PYTHON_RANDOM))
    return Number(float, [e.f.convert("bitcast", bits, ir.WORD, "double")])


def _random(stream: Stream, size: Value = NONE) -> Value:
    return _shaped(stream, size, lambda: _unit(stream))


def _by_extents(writer: Callable[..., Value], stream: Stream, /, *extents: Value) -> Value:
    """Adapt a writer that takes a `size` to a function such as `rand`, which takes each extent as an argument."""
    return writer(stream, Compound(None, list(extents)) if extents else NONE)


def _scaled(e: Emitter, start: Number, scale: Number, x: Number) -> Number:
    """`start + scale * x`"""
    if not host().x86:  # on other processors, C compilers contract this into a fused multiply-add
        raise Unsupported
    return scalars.operate(e, "add", start, scalars.operate(e, "multiply", scale, x))


def _scale(e: Emitter, value: Value) -> Number | ArrayValue:
    """A distribution's scale as doubles. One that is negative or not finite exits, and so does an array with a zero."""
    if isinstance(scale := _doubles(e, value), Number):
        bits = e.f.convert("bitcast", scale.x, "double", ir.WORD)
        e.check(e.f.all(e.is_finite(scale), e.f.test("sge", bits, 0)), _BAD_ARGUMENT)
    else:
        is_usual = [ufuncs.apply(e, np.greater, scale, ZERO), ufuncs.apply(e, np.isfinite, scale)]
        are_usual = reductions.reduce(e, np.logical_and, ufuncs.apply(e, np.logical_and, *is_usual), NONE, FALSE)
        e.check(are_usual.parts[0], _BAD_ARGUMENT)
    return scale


def _uniform(stream: Stream, low: Value = ZERO, high: Value = ONE, size: Value = NONE) -> Value:
    e = stream.e
    start, stop = _doubles(e, low), _doubles(e, high)
    if isinstance(start, Number) and isinstance(stop, Number):
        span: Value = scalars.operate(e, "subtract", stop, start)
    else:
        span = ufuncs.apply(e, np.subtract, stop, start)
    return _shaped(stream, size, lambda a, b: _scaled(e, a, b, _unit(stream)), start, _scale(e, span))


def _python_uniform(stream: Stream, a: Value, b: Value) -> Number:
    if not {a.kind, b.kind} <= {int, float}:
        raise Unsupported
    span = scalars.operate(stream.e, "subtract", numeric.number(b), numeric.number(a))
    return _scaled(stream.e, numeric.number(a), span, _unit(stream))


def _gaussian(stream: Stream) -> Number:
    if stream.family == "modern":
        return Number(float, [stream.call("standard_normal")])
    if not host().x86:
        raise Unsupported
    # Marsaglia's polar method gives two at a time, and the generator keeps the spare one.
    e, f, bitgen = stream.e, stream.e.f, stream.open()
    result, has_spare = f.variable("double"), f.test("ne", f.load(bitgen, _HAS_SPARE, "i32"), 0, "i32")
    f.set(result, f.load(bitgen, _SPARE, "double"), "double")
    f.store(bitgen, _HAS_SPARE, f.select(has_spare, 0, 1, "i32"), "i32")
    f.store(bitgen, _SPARE, 0)
    with f.when(f.negate(has_spare)):
        real = functools.partial(f.op, kind="double")
        again, inside, lanes = f.fresh(), f.fresh(), Lanes(f)
        f.start(again)
        x, y = (real("fsub", real("fmul", stream.next_double(bitgen), "2.0"), "1.0") for _ in range(2))
        square = real("fadd", real("fmul", x, x), real("fmul", y, y))
        f.branch(
            f.all(lanes.compare("lt", FLOAT64, square, "1.0"), lanes.compare("ne", FLOAT64, square, "0.0")),
            inside,
            again,
        )
        f.start(inside)
        ratio = real("fdiv", real("fmul", scalars.libm(e, "log", FLOAT64, square), "-2.0"), square)
        factor = lanes.intrinsic("sqrt", FLOAT64, ratio)
        f.store(bitgen, _SPARE, real("fmul", factor, x), "double")
        f.set(result, real("fmul", factor, y), "double")
    return Number(float, [f.get(result, "double")])


def _standard_normal(stream: Stream, size: Value = NONE) -> Value:
    return _shaped(stream, size, lambda: _gaussian(stream))


def _normal(stream: Stream, loc: Value = ZERO, scale: Value = ONE, size: Value = NONE) -> Value:
    e = stream.e
    return _shaped(stream, size, lambda a, b: _scaled(e, a, b, _gaussian(stream)), _doubles(e, loc), _scale(e, scale))


def _exponential(stream: Stream, scale: Value = ONE, size: Value = NONE) -> Value:
    return _shaped(stream, size, functools.partial(_one_exponential, stream), _scale(stream.e, scale))


def _one_exponential(stream: Stream, factor: Number) -> Number:
    e = stream.e
    if stream.family == "modern":
        return scalars.operate(e, "multiply", factor, Number(float, [stream.call("standard_exponential")]))
    logarithm = scalars.libm(e, "log", FLOAT64, e.f.op("fsub", "1.0", _unit(stream).x, "double"))
    return scalars.operate(e, "multiply", factor, scalars.operate(e, "negative", Number(float, [logarithm])))


def _span(e: Emitter, low: Value, high: Value | None) -> tuple[str, str]:
    """The start and the length of a range of integers to draw from. An empty range exits."""
    start, stop = ("0", scalars.index(e, low)) if high is None else (scalars.index(e, low), scalars.index(e, high))
    e.check(e.f.test("slt", start, stop), _BAD_ARGUMENT)
    return start, scalars.operate(e, "subtract", integer(stop), integer(start)).x


def _integer(stream: Stream, low: Value, high: Value = NONE, size: Value = NONE) -> Value:
    e, is_legacy = stream.e, stream.family == "legacy"
    start, span = _span(e, low, None if is_none(high) else high)
    is_narrow = is_legacy and _LONG.itemsize == 4  # as on Windows. The draws are the same, but not their dtype.
    if is_narrow:
        e.check(e.f.all(e.f.test("sge", start, -(2**31)), e.f.test("sle", e.f.add(start, span), 2**31)), _BAD_ARGUMENT)
    result = None if is_none(size) else storage.allocate(e, scalars.INT64, sequences.extents(e, size))
    out, count = (result.data, e.f.product(result.shape)) if result else (e.f.stack(1), "1")
    stream.call("bounded_uint64_fill", start, e.f.sub(span, 1), count, int(is_legacy), out, result=ir.WORD)
    if result and is_narrow:
        return storage.force(e, ufuncs.array(e, ufuncs.cast(e, result, _LONG)))
    return result or Number(int if is_legacy else np.int64, [e.f.load(out)])


def _choice(stream: Stream, a: Value, *, p: Value = NONE) -> Value:
    e = stream.e
    options = None if isinstance(a, Number) else ufuncs.array(e, conversions.as_array(e, a))
    if options and options.ndim > 1:
        raise Unsupported
    count = options.shape[0] if options else scalars.index(e, a)
    drawn = (
        _integer(stream, integer(count)).parts[0]
        if is_none(p)
        else _weighted(stream, count, ufuncs.array(e, conversions.as_array(e, p)))
    )
    if options:
        return indexing.element_at(e, options, drawn)
    return Number(_class_of_choice(stream.family, is_none(p)), [drawn])


@functools.cache
def _class_of_choice(family: str, is_even: bool) -> type:
    """The class of integer that `choice(n)` gives, found by trying it."""
    sample = np.random.RandomState(0) if family == "legacy" else np.random.default_rng(0)
    return type(sample.choice(2, p=None if is_even else [0.5, 0.5]))


def _weighted(stream: Stream, count: str, weights: ArrayValue) -> str:
    """Draw a position below `count` with these probabilities, by searching their running sums as NumPy does."""
    e, f = stream.e, stream.e.f
    if weights.ndim > 1 or weights.dtype != FLOAT64:
        raise Unsupported
    e.check(f.all(f.test("eq", weights.shape[0], count), f.test("ult", f.sub(count, 1), 2**20)), _BAD_ARGUMENT)
    least = reductions.reduce(e, np.minimum, weights, NONE, FALSE).parts[0]
    sums, lanes = ufuncs.array(e, table.call(e, np.cumsum, [weights], {})), Lanes(f)
    total = f.load(sums.data, f.mul(f.sub(count, 1), 8), "double")
    limits = [("ge", least, 0.0), ("gt", total, 1 - 1e-8), ("lt", total, 1 + 1e-8)]  # NumPy allows 1.5e-8
    e.check(f.all(*[lanes.compare(test, FLOAT64, x, ir.real(limit)) for test, x, limit in limits]), _BAD_ARGUMENT)
    drawn, below = _unit(stream).x, f.variable()
    f.set(below, 0)
    with f.count(0, count) as at:
        share = f.op("fdiv", f.load(sums.data, f.mul(at, 8), "double"), total, "double")
        f.set(below, f.add(f.get(below), f.convert("zext", lanes.compare("le", FLOAT64, share, drawn), "i1", ir.WORD)))
    return f.get(below)


def _python_range(stream: Stream, start: Value, stop: Value | None = None, /) -> Number:
    e = stream.e
    low, span = _span(e, start, stop)
    e.check_risks()
    return integer(e.f.add(low, e.call("draw_below", e.run, e.draft.module.object(_PYTHON_BITS), span)))


def _python_integer(stream: Stream, a: Value, b: Value) -> Number:
    return _python_range(stream, a, scalars.operate(stream.e, "add", numeric.number(b, "iu"), integer("1")))


_LONG = np.dtype("long")
_PYTHON_RANDOM, _PYTHON_BITS = random._inst.random, random._inst.getrandbits
_SHARED = {
    **{"random": _random, "uniform": _uniform, "normal": _normal},
    **{"standard_normal": _standard_normal, "exponential": _exponential, "choice": _choice},
}
_FAMILIES: dict[str, dict[str, Any]] = {
    "modern": {**_SHARED, "integers": _integer},
    "legacy": {
        **{**_SHARED, "random_sample": _random, "randint": _integer},
        **{"rand": functools.partial(_by_extents, _random), "randn": functools.partial(_by_extents, _standard_normal)},
    },
    "python": {"random": _unit, "uniform": _python_uniform, "randrange": _python_range, "randint": _python_integer},
}
_WRITERS = {(family, name): writer for family, writers in _FAMILIES.items() for name, writer in writers.items()}

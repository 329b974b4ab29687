"""Random programs over the whole table of operations, recorded on NumPy as a tape that tensors can replay.

Results are compared bit for bit, so the three freedoms that tenfold has are taken out where they arise:

- an inexact function is checked by itself, and tenfold's result then stands for NumPy's;
- whatever accumulates is given small whole numbers, whose sums are exact in any order;
- zero is added to a zero whose sign is open, and a NaN's sign is never read.
"""

import math
import random
import re
from typing import NamedTuple

import numpy as np

import tenfold as ten
from tenfold._base import dtypes
from tests.fuzzers.tensors.random_programs import Program
from tests.support.every_dtype import ALL
from tests.support.maths_oracle import EITHER_ZERO, NAMES, arity, disagreement, is_inexact, numpy_result
from tests.support.maths_samples import converted, ordinary, special

# Each side of a vector's width, an unrolled or tiled edge, and the lengths at which strategies change.
EDGES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257]
LENGTHS = [511, 1023, 1025, 2047, 2049, 4097, 65_535, 65_537, 131_073]
KINDS = {"plain": 55, "guarded": 15, "skeleton": 9, "fuse": 9, "tiles": 4, "shards": 4, "wgpu": 4}
GPUS = ("cuda", "wgpu")
LEVELS = ("x86-64", "x86-64-v3", "x86-64-v4")

_MOVES = re.compile(
    r"slice|transpose|expand|merge|split|reverse|broadcast|diag|concat|stack|roll|pad|fill|shift|copy|zeros|take|points"
)
_EXACT = re.compile(
    r"(centre )?(arg)?m(ax|in) |m..imum scan|any|all|sort|subtract|less|equal|stencil|scale|iota|where|outer"
)
_SUMS = re.compile(r"(centre )?sum |add scan")
_READ_SIGNS = ("divide", "reciprocal", "atan2", "copysign", "signbit", "pow", "floor_divide", "nextafter")


class Case(NamedTuple):
    seed: int
    steps: tuple  # a seed for each, so that any can be left out
    extents: tuple
    largest: int
    kind: str
    threads: int
    level: str


def case_for(seed, gpu=None):
    """With `gpu`, the program runs on that kind of device, and may be large, since races need many threads."""
    choose = random.Random(seed)
    (kind,), is_large = choose.choices(list(KINDS), list(KINDS.values())), choose.random() < 0.4
    kind, is_large = (gpu, is_large) if gpu else (kind, is_large and kind not in ("tiles", "shards", "wgpu"))
    extents = [choose.choice(each) for each in (EDGES[:10], EDGES, EDGES[10:], LENGTHS[: 9 if is_large else 4])]
    steps = tuple(choose.getrandbits(32) for _ in range(choose.choice([1, 2, 3, 4, 6, 10])))
    threads = choose.choice([2, 3, 5] if is_large else [1, 2, 3])
    largest = 500_000 if is_large else 40_000 if kind == "shards" else 10_000
    return Case(seed, steps, tuple(extents), largest, kind, threads, choose.choice(LEVELS))


class Place:
    """Of a value on the tape."""

    cache = None

    def __init__(self, is_index=False):
        self.is_index = is_index


def tamed(x, keeps_specials):
    if x.dtype.kind == "c":
        return (tamed(x.real, False) + 1j * np.clip(tamed(x.imag, False), -1, 1) + 0).astype(x.dtype)
    if x.dtype.kind in "biu":
        return x if x.dtype.kind == "b" else np.where((x >= 0) & (x <= 7), x, x & 7)
    x = x.astype(np.float32) if dtypes.is_half(x.dtype) else x
    return np.where(abs(x) <= 7, abs(np.rint(x)), np.where(np.isfinite(x) | (not keeps_specials), 3, x))


def without_signed_zeros(x):
    return x if x.dtype.kind in "biu" else x + x.dtype.type(0)


def _without_nan(x):
    return np.where(np.isnan(x), x.dtype.type(1), x) if hasattr(x, "dtype") else x


def _cast(x, dtype):
    x = x.real if dtype.kind not in "bc" else x
    is_unspecified = dtype.kind in "iu" and x.dtype.kind not in "biu"
    return (np.where(abs(x) < 100, abs(x), x.dtype.type(0)) if is_unspecified else x).astype(dtype)


def _operation(name, *operands):
    if name in ("signbit", "copysign"):
        operands = (*operands[:-1], _without_nan(operands[-1]))
    if name == "pow" and type(operands[1]) in (int, float) and operands[0].dtype.kind == "c":
        return operands[0] ** operands[1]  # at infinities, `np.pow` has NaN where the operator has the true value
    if not any(isinstance(x, ten.Tensor) for x in operands):
        return numpy_result(name, operands)
    return getattr(ten if name in ("erf", "erfc") else np, name)(*operands)


def _accumulated(name, x, axis):
    wide = x.astype(np.float32) if isinstance(x, np.ndarray) and dtypes.is_half(x.dtype) else x
    result = getattr(np, name)(wide, axis=axis)
    return result if wide is x else result.astype(x.dtype)


class Fuzzed(Program):
    def __init__(self, case):
        super().__init__(case.seed)
        self.case, self.extents, self.largest = case, list(case.extents), case.largest
        allowed = [np.dtype(x) for x in ALL if case.kind != "tiles" or np.dtype(x).kind != "c"]
        self.dtypes = [self.choose.choice([*allowed, *[np.dtype("f4"), np.dtype("f8")] * 3]) for _ in range(2)]
        self.leaves, self.tape, self.scalars = {}, [], set()

    def leaf(self, array, is_index=False):
        self.leaves[place := Place(is_index)] = array.copy()
        return array, place

    def some_shape(self):
        """The first value of a large program is large."""
        least = self.largest // 4 if self.largest > 10_000 and not self.values else 0
        for _ in range(30):
            shape = [self.choose.choice(self.extents) for _ in range(self.choose.choice([1, 2, 2, 2, 3, 3, 4]))]
            if least <= math.prod(shape) <= self.largest:
                return shape
        return [self.largest // 2 // self.extents[1] + 1, self.extents[1]]

    def new(self, shape=None):
        shape = self.some_shape() if shape is None or math.prod(shape) > self.largest else shape
        dtype, count, style = self.choose.choice(self.dtypes), math.prod(shape), self.choose.randrange(4)
        period = min(count, 4099)
        array = (
            ordinary(dtype, period, self.numbers) if style else converted(self.numbers.integers(0, 7, period), dtype)
        )
        array = np.resize(array, count)
        if style > 1 and count:
            places = self.numbers.integers(0, count, min(count // 3 + 1, 3 if style == 2 else 2000))
            array[places] = self.numbers.choice(special(dtype), len(places))
        array = array.reshape(shape)
        if self.case.kind == "tiles" and array.ndim and count:
            array[
                self.numbers.random([n // 4 + 1 for n in shape])[np.ix_(*[np.arange(n) // 4 for n in shape])] < 0.6
            ] = 0
            if array.ndim == 2 and shape[0] == shape[1]:
                array = np.where(np.tri(shape[0], dtype=bool), array, array.T)
        self.log.append(f"new {dtype} {list(shape)}")
        return self.leaf(array)

    def indices(self, shape, length):
        array = self.numbers.integers(-length, length, shape).astype(self.choose.choice(["int64", "int32"]))
        if self.choose.random() < 0.4:
            return self.leaf(array, is_index=True)
        pending = self.record(lambda a: a + 1, self.leaf(array - 1, is_index=True))
        pending[1].is_index = True
        return pending

    def record(self, function, *operands, stand_in=None):
        """A result that NumPy has as a scalar shares no memory with its views, so both sides make it an array."""
        result = function(*[array for array, _ in operands]) if stand_in is None else stand_in
        self.tape.append((function, [place for _, place in operands], place := Place()))
        self.scalars |= {place} if result is not None and not np.ndim(result) else set()
        return None if result is None else (np.array(result) if not np.ndim(result) else result, place)

    def tame(self, value, keeps_specials=False):
        array, place = value
        if place.is_index or (
            not dtypes.is_half(array.dtype) and tamed(array, keeps_specials).tobytes() == array.tobytes()
        ):
            return value
        return self.record(lambda a: tamed(a, keeps_specials), value)

    def keep(self, name, attempt):
        try:
            result = attempt()
        except (TypeError, ValueError, IndexError, OverflowError):  # NumPy has no such operation
            return
        self.log.append(name + ("" if result is None else f" -> {result[0].dtype} {list(result[0].shape)}"))
        if result is not None and result[0].size <= 2 * self.largest:
            self.values.append(result)

    def apply(self, name, function, *operands):
        def attempt():
            is_real = all(array.dtype.kind != "c" for array, _ in operands)
            if _MOVES.match(name):
                return self.record(function, *operands)
            is_exact = is_real and _EXACT.match(name)
            result = self.record(
                function, *[x if is_exact else self.tame(x, bool(_SUMS.match(name))) for x in operands]
            )
            return result and self.record(without_signed_zeros, result)

        if operands:
            self.keep(name, attempt)

    def table_step(self, x):
        choose = self.choose
        name = choose.choice([each for each in NAMES if self.case.kind != "tiles" or each not in _READ_SIGNS])
        others = [self.partner(x[0].shape) for _ in range(arity(name) - 1)]
        number = choose.choice([0, 1, 2, 3, -1, 0.5, -0.0, 6, -1.5, 255, math.inf, math.nan, True])
        if arity(name) == 2 and (choose.random() < 0.3 or (name == "pow" and not others[0][0].ndim)):
            order, others = choose.choice([1, 1, -1]), []
        else:
            order, number = 1, None

        def function(*operands):
            return _operation(name, *(operands if number is None else (*operands, number))[::order])

        def attempt():
            arrays = [array for array, _ in (x, *others)]
            if np.broadcast(*arrays).size > 20 * self.largest:  # `keep` would drop it, after gigabytes of checking
                raise ValueError
            expected, stand_in = np.asarray(function(*arrays)), None
            if not dtypes.is_supported(expected.dtype) or (self.case.kind == "tiles" and expected.dtype.kind == "c"):
                raise TypeError
            if is_inexact(name, arrays, expected) and expected.size:
                if self.case.kind in ("fuse", "skeleton"):  # either NumPy or a kernel may run it
                    raise TypeError
                flat = [np.broadcast_to(array, expected.shape).flatten() for array in arrays]
                stand_in = self.alone(name, function, flat, np.asarray(function(*flat))).reshape(expected.shape)
            result = self.record(function, x, *others, stand_in=stand_in)
            return self.record(without_signed_zeros, result) if name in EITHER_ZERO else result

        self.keep(f"{name} {'' if number is None else [..., number][::order]}", attempt)

    def alone(self, name, function, flat, expected):
        try:
            actual = np.array(function(*map(ten.asarray, flat)))
        except Exception as error:
            raise AssertionError(f"{name} raised {error!r}") from error
        problem = disagreement(name, flat, actual, expected)
        assert not problem, f"{name} of {[str(x.dtype) for x in flat]}: {problem}"
        return actual

    def own_step(self, x):
        choose, y, z = self.choose, self.partner(x[0].shape), self.partner(x[0].shape)
        dtype, axis = np.dtype(choose.choice(ALL)), choose.randrange(max(x[0].ndim, 1))
        dtype = self.dtypes[0] if dtype.kind == "c" and self.case.kind == "tiles" else dtype
        name = choose.choice(["sum", "cumsum", "prod", "cumprod"])

        def accumulate():
            signs = self.record(lambda a: np.where(a.real > 0, a.dtype.type(1), np.sign(a.real).astype(a.dtype)), x)
            return self.record(lambda a: without_signed_zeros(_accumulated(name, a, axis)), signs)

        def add_in_place(a, b):
            a += b

        self.keep(
            *choose.choice(
                [
                    *[(f"cast {dtype}", lambda: self.record(lambda a: _cast(a, dtype), x))] * 2,
                    ("where", lambda: self.record(lambda a, b, c: np.where(c, a, b), x, y, z)),
                    (f"{name} of signs {axis}", accumulate),
                    ("add in place", lambda: self.record(add_in_place, x, y)),
                ]
            )
        )

    def build(self):
        """The values to compare."""
        self.values.append(self.new())
        for seed in self.case.steps:
            self.choose, self.vary, self.numbers = (
                random.Random(seed),
                random.Random(-seed - 1),
                np.random.default_rng(seed),
            )
            draw = self.choose.random()
            self.step() if draw < 0.55 else (self.table_step if draw < 0.87 else self.own_step)(self.pick())
        return [value for value in self.values[:-1] if self.choose.random() < 0.25] + self.values[-1:]

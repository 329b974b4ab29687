"""Random programs, run step by step on ndarrays and on tensors.

Values stay small whole numbers, so every sum is exact in any order and results can be compared bit for bit.
`python -m tests.fuzzers.tensors.random_programs FIRST LAST` runs a range of seeds.
"""

import math
import random
import sys

import numpy as np

import tenfold as ten

DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float32", "float64", "float64", "complex64"]
SHORT, LONG = [1, 2, 3, 4, 5, 8, 16], [17, 31, 64, 67, 130, 259, 1025, 4100, 70_001]
BINARY = ["add", "subtract", "multiply", "maximum", "minimum", "less", "equal", "add", "multiply"]
REDUCTIONS = ["sum", "sum", "sum", "max", "min", "argmax", "argmin", "any", "all"]


def at(ufunc, target, key, values):
    """NumPy's own writes to read-only arrays, and can crash on values that broadcast."""
    if isinstance(target, np.ndarray):
        target[...] = target
        values = np.broadcast_to(values, target[key].shape).copy()
    ufunc.at(target, key, values)


def add_into(target, addend):
    target += addend


class Program:
    """`variant` changes long extents, offsets and numbers, but seldom the steps, so that cached plans are reused."""

    largest = 300_000  # elements

    def __init__(self, seed, variant=0):
        self.choose, self.vary = random.Random(seed), random.Random(f"{seed} {variant}")
        self.numbers = np.random.default_rng([seed, variant])
        self.extents = [self.choose.choice(SHORT)]
        self.extents += [self.choose.choice(each) for each in (LONG, LONG[:5], SHORT + LONG)]
        self.extents = [extent + variant * 3 if extent > 16 else extent for extent in self.extents]
        self.dtypes = self.choose.sample(DTYPES, 2)
        self.values, self.log = [], []

    def new(self, shape=None):
        while shape is None or math.prod(shape) > self.largest:
            shape = [self.choose.choice(self.extents) for _ in range(self.choose.choice([1, 2, 2, 2, 3, 3, 4]))]
        array = self.numbers.integers(0, 7, shape).astype(self.choose.choice(self.dtypes))
        self.log.append(f"new {array.dtype} {shape}")
        if array.ndim and self.choose.random() < 0.2:
            stored = np.repeat(array.T, 2, axis=0)[::2].T if self.choose.random() < 0.5 else array.copy("F")
            device = ten.__array_namespace_info__().default_device()
            return array, ten.asarray(stored, copy=False, device="cpu").to_device(device)
        return array, ten.asarray(array)

    def pick(self):
        return self.values[-1 - min(int(self.choose.expovariate(0.5)), len(self.values) - 1)]

    def partner(self, shape):
        """A value that broadcasts to the shape."""
        fits = [v for v in self.values if v[0].ndim <= len(shape) and self.broadcasts(v[0].shape, shape)]
        draw, place = self.choose.random(), self.choose.random()
        if fits and draw < 0.75:
            return fits[int(place * len(fits))]
        return self.new([1 if self.choose.random() < 0.3 else extent for extent in shape])

    @staticmethod
    def broadcasts(own, shape):
        return all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))

    def windows(self, shape):
        """Two keys that take equal parts of a shape."""
        keys = [], []
        for extent in shape:
            kind, cut = self.choose.randrange(8), min(self.choose.choice([1, 2, 3]), max(extent - 1, 0))
            step = self.choose.choice([1, 1, 1, 1, -1, 2, 3, -2, 7])
            for key in keys:
                start = self.vary.randint(0, cut)
                if kind < 3 or not extent:
                    key.append(slice(None))
                elif kind == 3:
                    key.append(start)
                else:
                    places = range(extent)[start : start + extent - cut][::step]
                    key.append(slice(places.start, None if places.stop < 0 else places.stop, step))
        return [(*key, ...) for key in keys]

    def step(self):
        choose, x = self.choose, self.pick()
        shape, rank = x[0].shape, x[0].ndim
        axis, number = choose.randrange(max(rank, 1)), self.vary.randint(1, 4)
        kind = choose.choice(
            ["map"] * 5 + ["reduce"] * 4 + ["view"] * 4 + ["join", "write"] * 3 + ["other"] * 2 + ["irregular"] * 6
        )
        if kind == "map":
            name, y = choose.choice(BINARY), self.partner(shape)
            first, second = self.windows(shape)
            steps = [
                *[(name, lambda a, b: getattr(np, name)(a, b), x, y)] * 3,
                ("scale", lambda a: a * number - 1, x),
                ("where", lambda a, b: np.where(a.real > 2, a, b), x, y),
                (f"stencil {first} {second}", lambda a: a[first] + a[second], x),
                (
                    "outer",
                    lambda a, b: a[..., None] * b[..., None, :] if a.size * b.shape[-1] < self.largest else a,
                    x,
                    y,
                ),
                ("astype", lambda a: a.real.astype(self.dtypes[0]) if a.dtype.kind != "c" else a + 0, x),
                ("iota", lambda a: a + np.arange(shape[-1], like=a) % 5, x),
                ("costly", lambda a: np.rint(np.exp(np.log(abs(a.real * 1.0) + 1))), x),
            ]
        elif kind == "reduce":
            name, keeps = choose.choice(REDUCTIONS), choose.random() < 0.5
            some = tuple(each for each in range(rank) if choose.random() < 0.5)
            axes = choose.choice([axis, axis, -1, None if name.startswith("arg") else some, None])

            def reduced(a):
                return getattr(np, name)(a, axis=axes, keepdims=keeps)

            steps = [(f"{name} {axes} {keeps}", reduced, x)] * 2
            steps.append((f"centre {name} {axes}", lambda a: a - getattr(np, name)(a, axis=axes, keepdims=True), x))
        elif kind == "view":
            key, order = self.windows(shape)[0], choose.sample(range(rank), rank)
            steps = [
                *[(f"slice {key}", lambda a: a[key], x), (f"transpose {order}", lambda a: a.transpose(order), x)] * 2,
                (f"expand {axis}", lambda a: np.expand_dims(a, axis), x),
                (f"merge {axis}", lambda a: a.copy().reshape(*shape[:axis], -1, *shape[axis + 2 :]), x),
                (f"split {axis}", lambda a: a.copy().reshape(*shape[:axis], -1, 2, *shape[axis + 1 :]), x),
                ("reverse shape", lambda a: a.copy().reshape(shape[::-1]), x),
                ("broadcast", lambda a: np.broadcast_to(a[..., None], (*shape, 3)), x),
                ("diagonal", lambda a: np.diagonal(a), x),
            ]
        elif kind == "join":
            y, count = self.partner(shape), choose.choice([2, 2, 3, 10])
            mode = choose.choice(["constant", "edge", "wrap", "reflect"])
            widths = [(choose.randrange(3), choose.randrange(3)) for _ in shape]

            def pieces(a, b):
                return ([a, np.broadcast_to(b, shape)] * count)[:count]

            steps = [
                (f"concat {axis} {count}", lambda a, b: np.concatenate(pieces(a, b), axis), x, y),
                (f"stack {axis} {count}", lambda a, b: np.stack(pieces(a, b), axis), x, y),
                (f"stack last {count}", lambda a, b: np.stack(pieces(a, b), -1), x, y),
                (f"roll {axis} {number}", lambda a: np.roll(a, number, axis), x),
                (f"pad {widths} {mode}", lambda a: np.pad(a, widths, mode), x),
            ]
        elif kind == "write":
            first, second = self.windows(shape)
            y = self.partner(x[0][first].shape)
            steps = [
                (f"assign {first}", lambda a, b: a.__setitem__(first, b.real.astype(a.dtype)), x, y),
                (f"fill {first}", lambda a: a.__setitem__(first, number), x),
                (f"shift {first} {second}", lambda a: a.__setitem__(first, a[second]), x),
                (f"add at {first} {second}", lambda a: add_into(a[first], a[second]), x),
                ("add", lambda a: add_into(a, np.flip(a)), x),
            ]
            steps = steps if rank else [("nothing", lambda: None)]
        elif kind == "irregular":
            steps = self.irregular_steps(x, axis) if rank and x[0].size else [("nothing", lambda: None)]
        else:
            steps = [
                (f"sort {axis}", lambda a: np.sort(a, axis), x),
                ("copy", lambda a: a.copy(), x),
                ("zeros", lambda a: np.zeros_like(a), x),
                ("read", lambda: self.check(x)),
                ("cache", x[1].cache),
                ("forget", lambda: len(self.values) > 1 and self.values.pop(0)),
            ]
        self.apply(*choose.choice(steps))

    def indices(self, shape, length):
        """Some are pending, and so are checked by a kernel."""
        array = self.numbers.integers(-length, length, shape).astype(self.choose.choice(["int64", "int32"]))
        return array, ten.asarray(array - 1) + 1 if self.choose.random() < 0.6 else ten.asarray(array)

    def irregular_steps(self, x, axis):
        choose, shape = self.choose, x[0].shape
        length, before, after = shape[axis], shape[:axis], shape[axis + 1 :]
        fitting = [extent for extent in self.extents if extent * x[0].size <= self.largest * length] or [1]
        count, ufunc = choose.choice(fitting), choose.choice([np.add, np.add, np.maximum, np.minimum])
        rows, lines = self.indices([count], length), self.indices((*before, count, *after), length)
        few = min(count, 20 * self.largest // max(math.prod(shape[1:-1]), 1) + 1)  # each takes all the middle axes
        points = [self.indices([few], extent) for extent in (shape[0], shape[-1])]
        y, whole = self.partner((*before, count, *after)), (slice(None),) * axis
        k, mode = min(choose.choice([1, 2, 5, 20, 40, 700]), length), choose.choice(["largest", "smallest"])

        matrix = self.new([length, count])

        def of_sums(a, b):
            size = max(a.size * count, math.prod(np.broadcast_shapes((*a.shape, 1), b.shape)))
            return ufunc.reduce(a[..., None] + b, axis=-2) if size < 10 * self.largest else a

        def like(a, b):
            return b.real.astype(a.dtype)

        def top(a):
            if isinstance(a, ten.Tensor):
                return ten.top_k(a.real, k, axis=axis, mode=mode)[k % 2]
            order = np.argsort(a.real * (-1.0 if mode == "largest" else 1.0), axis, stable=True)[(*whole, slice(k))]
            return order if k % 2 else np.take_along_axis(a.real, order, axis)

        def add_along(a, i, b):
            if isinstance(a, ten.Tensor):
                return ten.scatter(a, i, like(a, b), axis, "add")
            key, result = list(np.indices(i.shape, sparse=True)), a.copy()
            np.add.at(result, (*key[:axis], i, *key[axis + 1 :]), like(a, b))
            return result

        def change(a, i):
            a[(*whole, i)] += a.dtype.type(1)

        return [
            *[(f"{ufunc.__name__} scan {axis}", lambda a: ufunc.accumulate(a, axis), x)] * 3,
            (f"top {k} {axis} {mode}", top, x),
            (f"top {k} {axis} {mode}", top, x),
            (f"take {count} {axis}", lambda a, i: np.take(a, i, axis), x, rows),
            (f"take along {count} {axis}", lambda a, i: np.take_along_axis(a, i, axis), x, lines),
            (f"points {few}", lambda a, i, j: a[i, ..., j], x, *points),
            (f"look up {axis}", lambda a, b: np.take(b.ravel(), a.real.astype(np.int64), mode="wrap"), x, y),
            (f"put {count} {axis}", lambda a, i, b: a.__setitem__((*whole, i), like(a, b)), x, rows, y),
            (f"put along {count} {axis}", lambda a, i, b: np.put_along_axis(a, i, like(a, b), axis), x, lines, y),
            (f"{ufunc.__name__} at {count} {axis}", lambda a, i, b: at(ufunc, a, (*whole, i), like(a, b)), x, rows, y),
            (f"add at points {few}", lambda a, i, j: at(np.add, a, (i, ..., j), a.dtype.type(1)), x, *points),
            (f"add along {count} {axis}", add_along, x, lines, y),
            (f"change {count} {axis}", change, x, rows),
            *[(f"contract {count} {axis}", lambda a, b: np.tensordot(a, b, (axis, 0)), x, matrix)] * 2,
            (f"products {count}", lambda a, b: np.moveaxis(a, axis, -1) @ (b + b), x, matrix),
            (f"{ufunc.__name__} of sums {count}", lambda a, b: of_sums(np.moveaxis(a, axis, -1), b), x, matrix),
        ]

    def apply(self, name, function, *operands):
        places = [next((i for i, v in enumerate(self.values) if v is operand), "new") for operand in operands]
        try:
            expected = function(*[operand[0] for operand in operands])
        except (TypeError, ValueError, IndexError):
            return
        self.log.append(f"{name} of {places} -> {len(self.values)}: {getattr(expected, 'shape', '')}")
        if not operands:
            return
        actual = function(*[operand[1] for operand in operands])
        if expected is None or expected.size > self.largest:
            return
        if expected.size and abs(expected * 1.0).max() > 40:
            expected, actual = (np.clip(each.real, 0, 20) for each in (expected, actual))
        # A NumPy scalar shares no memory with its views.
        if not np.ndim(expected):
            expected, actual = np.array(expected), ten.array(actual)
        self.values.append((expected, actual))

    def check(self, value):
        expected, actual = value[0], np.asarray(value[1])
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), "\n".join(self.log)
        assert np.array_equal(actual, expected), "\n".join(self.log)

    def run(self):
        self.values.append(self.new())
        for _ in range(self.choose.choice([3, 6, 10, 16])):
            self.step()
        self.values = [value for value in self.values[:-1] if self.choose.random() < 0.25] + self.values[-1:]
        if self.choose.random() < 0.6:
            ten.materialize(*[tensor for _, tensor in self.values])
        while self.values:
            self.check(self.values.pop())


def run(seed):
    for variant in range(2):
        Program(seed, variant).run()


if __name__ == "__main__":
    ten.configure(compile="always")
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, end=" ", flush=True)
        run(seed)

"""Writes reach every other name for the same memory, and every name sees them at once."""

import ctypes
import types

import numpy as np
import pytest

import tenfold as ten
from tests.support.fuse_oracle import check, module_of, numbers


def interleave(a, b):
    before = b * 1
    a += 1
    middle = b + a
    b *= 2
    return before, middle, a - b


def write_last(a, b):
    a[...] = b[::-1] * 2 + a


@pytest.mark.parametrize("function", [interleave, write_last])
@pytest.mark.parametrize(
    "split",
    [
        lambda m: [m, m],
        lambda m: [m, m[:]],
        lambda m: [m[1:], m[:-1]],
        lambda m: [m[:, 0], m[:, 1]],
        lambda m: [m[:5], m[:5].T],
        lambda m: [m[:3], m[3:6]],
        lambda m: [m, np.broadcast_to(m[1], m.shape).view()],
        lambda m: [m, np.frombuffer(memoryview(m)).reshape(m.shape)],
        lambda m: [m, np.ctypeslib.as_array(m.ctypes.data_as(ctypes.POINTER(ctypes.c_double)), m.shape)],
        lambda m: [np.lib.stride_tricks.as_strided(m, (5, 5), (8, 8)), m[2:]],
    ],
)
def test_overlapping_arguments(function, split, tiny):
    check(function, lambda: split(numbers(*tiny)), raises=..., fuses=False)


WRITES = ["a[:] = {}", "np.copyto(a, {})", "np.positive({}, a)", "np.concatenate([{}], out=a)", "np.stack({}, 0, a)"]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(
    "text",
    [
        "for _ in range(2): {b}\n    return a * 2",
        "{b}; b[:] = 7; {b}; return b * 2",
        "old = a.copy(); b[:] = 7; {old}; return b * 2",
    ],
)
def test_a_write_that_seems_to_change_nothing(text, write, tiny):
    module = module_of(f"def body(a, b):\n    {text.format(b=write.format('b'), old=write.format('old'))}\n")
    check(module.body, lambda: [(m := numbers(*tiny))[:-1], m[1:]], fuses=False)


@pytest.mark.parametrize("write", WRITES)
def test_a_read_only_array_refuses_even_its_own_values(write, tiny):
    module = module_of(f"def body(a):\n    old = a.copy(); {write.format('old')}; return old * 2\n")
    check(module.body, lambda: [np.broadcast_to(numbers(*tiny), tiny)], raises=ValueError, fuses=False)


def test_a_read_only_array_is_refused_when_it_is_named_last(tiny):
    def restore(a):
        np.copyto(src=(old := a.copy()), dst=a)
        return old * 2

    check(restore, lambda: [np.broadcast_to(numbers(*tiny), tiny)], raises=ValueError, fuses=False)


@pytest.mark.parametrize(
    "write",
    ["np.concatenate([b[2:], b[:2]], out=a)", "np.stack([b[1], b[0]], out=a[:2])", "np.fill_diagonal(a, b[::-1, 1])"],
)
def test_numpy_reads_what_it_has_just_written(write, tiny):
    body = module_of(f"def body(a, b):\n    {write}\n    return a * 2\n").body
    splits = [lambda m: [m, m + 1], lambda m: [m, m[:]], lambda m: [m, m]]
    check(body, *[lambda split=split: split(numbers(5, 5)) for split in splits for _ in range(2)])


def test_overlapping_arguments_of_different_dtypes(shape):
    def flip_signs(values, bits):
        before = values + 0
        bits ^= np.uint64(1 << 63)
        return before, values + 0

    check(flip_signs, lambda: [(values := numbers(*shape)), values.view(np.uint64)])


NAMES = """
import functools

class Holder:
    __slots__ = ("_field",)
    field = property(lambda self: self._field)
    def total(self):
        return self.field.sum()

def name(array):
    global field, closure, default, nested, method, fused, opaque, inner
    field = elsewhere.field = model.field = array
    closure, default, nested, inner = lambda: array * 1, lambda a=array: a * 1, {"fields": [array]}, array[1:]
    (holder := Holder())._field = array
    method, fused, opaque = holder.total, ten.fuse(lambda: array.sum()), functools.partial(np.cumsum, array)
    return [array]

def body(x):
    before = x * 1
    x += 1
    %s
    x *= 2
    return before, seen, x + 0
"""


@pytest.mark.parametrize(
    "statement",
    [
        "seen = field * 1",
        "seen = field[1, 1], field[0].copy()",
        "seen = getattr(model, 'fi' + 'eld') * 1",
        "seen = elsewhere.total()",
        "seen = closure(), default()",
        "seen = nested['fields'][0].sum()",
        "seen = method()",
        "seen = fused()",
        "seen = opaque()",
        "seen = globals()['field'] * 1",
        "seen = x * 1; inner[...] = 0",
    ],
)
def test_an_argument_that_has_another_name(statement, shape):
    elsewhere = module_of("def total():\n    return field.sum()\n")
    module = module_of(NAMES % statement, elsewhere=elsewhere, model=types.SimpleNamespace())
    check(module.body, lambda: module.name(numbers(*shape)))


class Probe:
    def __init__(self, u):
        self.u, self.log = u, []

    def record(self):
        self.log.append(float(self.u[0, 0]))


def test_a_callback_sees_each_step(shape):
    def run(u, callback, probe):
        for _ in range(3):
            u += 1
            callback()
            np.apply_along_axis(np.ndarray.sort, 1, u[:3])

    check(run, lambda: [(probe := Probe(numbers(*shape))).u, probe.record, probe])


def test_a_container_is_the_callers_own(shape):
    def tick():
        shared["step"] += 1

    def step(state, same):
        earlier = state["u"] + state["step"]
        tick()
        return earlier, state["u"] + state["step"], state, state is same

    def make():
        shared.update(step=0, u=numbers(*shape))
        return [shared, shared]

    shared = {}
    check(step, make)


def test_two_maps_of_one_file(shape, tmp_path):
    def step(writer, reader):
        writer += 1
        seen = reader + 0
        writer *= 2
        writer.flush()
        return seen, np.load(writer.filename), writer.copy(), np.zeros_like(writer), writer[1:], np.asarray(writer)

    def make():
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", numbers(*shape))
        return [np.load(path, mmap_mode="r+"), np.load(path, mmap_mode="r")]

    check(step, make)


def test_an_address_stays_valid_while_its_array_lives(shape):
    def body(x):
        y = x + 1
        address = y.ctypes.data
        for _ in range(3):
            y += x
            float(y.sum())
        other = x * 5
        ctypes.memset(address, 0, y.nbytes)
        return y, other, address == y.ctypes.data

    check(body, lambda: [numbers(*shape)])


def test_what_outlives_the_call_still_aliases(shape):
    def attach(model, weights):
        weights += 1
        model.weights, model.rows, model.doubled = weights, weights[1:], weights * 2
        model.corner = model.doubled[:2, :2]

        def step():
            weights[:] += 1

        return step

    def use(decorated):
        def call(model, weights):
            decorated(model, weights)()
            model.rows += 1
            model.corner += 1

        return call

    check(use(attach), lambda: [types.SimpleNamespace(), numbers(*shape)], wrap=lambda _: use(ten.fuse(attach)))


def test_writes_in_nested_calls(shape):
    @ten.fuse
    def add_to(target, x):
        target += x
        return target

    def outer(x):
        total = np.zeros(x.shape)
        is_same = add_to(total, x) is total
        add_to(x[1:], total[1:])
        return total, is_same

    check(outer, lambda: [numbers(*shape)])

"""Large statements become kernels wherever their arrays come from."""

import contextlib
import types

import numpy as np
import pytest
import scipy
from numpy.testing import assert_array_equal

import tenfold as ten
from tests.support.fuse_oracle import STORAGE, TRACEABLE, check, module_of, numbers, table

SHAPE = (521, 259)
NBYTES = 8 * SHAPE[0] * SHAPE[1]

PROGRAM = """
import functools

def work(u):
    return np.maximum(u * u - 3 * u, 0) * (u + 1) - abs(u - 2) * 0.5

class Layer:
    def __init__(self, w): self.w = w
    def __call__(self, x): return np.maximum(x * self.w + 1, 0) - self.w
    def __add__(self, other): return Layer(self.w * 2 + other.w)
    def apply(self, x): return work(x + self.w)
    @property
    def energy(self): return work(self.w)

class Solver(Layer):
    def apply(self, x): return super().apply(x * 2) + 1
    def step(self): self.w = work(self.w) %% 7

bound = functools.partial(work, FIELD)

def body(x, solver, weights, layers):
    %s
"""

# A body, and the launches that one call may make.
SOURCES = table("""
    return work(x) # 1
    return work(solver.w) # 1
    return work(FIELD) # 1
    return work(weights["a"]) + weights["b"] # 1
    for layer in layers: x = layer(x)\\n    return x # 1
    return work(np.random.default_rng(0).integers(0, 9, x.shape) * 1.0) # 1
    np.random.seed(0); return work(np.random.randint(0, 9, x.shape) + x) # 1
    return work(scipy.ndimage.maximum_filter(x, 2)) # 1
    return solver.apply(x) # 1
    return solver.energy + 1 # 1
    return (solver + solver).energy # 1
    return elsewhere.twice(work(x)) + package.inner.twice(x) # 1
    return fused(work(x)) + bound() # 1
    for _ in range(3): solver.step() # 1
    t = work(x); u = t + 1; v = u * t; return v.sum(), v.max() # 1
    t = scipy.special.cbrt(work(x) * 0 + 8); return work(t) # 2
    t = work(x); names = np.array([None, "a"], object)[:1]; return work(t), names # 2
    t = work(x); print(t[0, 0]); return work(t) # 2
    with contextlib.nullcontext(): return work(x) # 1
    with np.errstate(all="raise", under="ignore"): return work(x) # 1
    try: return work(x)\\n    except KeyError: pass # 1
    while solver.n < 2: solver.n += 1; x = work(x) % 7\\n    return x # 2
    m = x > 0; x[m] = work(x[m]) # 1
    x[x > 0] = work(x[x > 0]) # 1
    return work(x)[x > 0].sum() # 1
""")


def program(text):
    elsewhere = module_of("def twice(u):\n    return u + u\n")
    package = types.ModuleType("package")
    package.inner = module_of("def twice(u):\n    return 2 * u\n")
    names = {"elsewhere": elsewhere, "package": package, "fused": ten.fuse(package.inner.twice)}
    module = module_of(PROGRAM % text, FIELD=numbers(*SHAPE), scipy=scipy, contextlib=contextlib, **names)
    x = numbers(*SHAPE)

    def make():
        (solver := module.Solver(x + 1)).n = 0
        return [x.copy(), solver, {"a": x, "b": x[0]}, [module.Layer(x[n]) for n in range(3)]]

    return module.body, make


def warm_profile(function, make):
    """Of one call, once there have been enough to pay for compiling."""
    for _ in range(300):
        with ten.profile() as counts:
            function(*make())
        if counts.launches:
            break
    arguments = make()
    with ten.profile() as counts:
        function(*arguments)
    return counts


@pytest.mark.parametrize("line", SOURCES)
def test_a_program_is_a_few_kernels(line, large):
    text, launches = line.replace("\\n", "\n").split(" # ")
    body, make = program(text)
    counts = check(body, make, make, rounds=True)
    assert counts.launches <= 2 * int(launches), counts


@pytest.mark.parametrize("text", ["return work(solver.w)", "return np.tanh(work(FIELD)) + np.exp(x)"])
def test_kernels_run_by_default_and_then_nothing_is_planned(text):
    body, make = program(text)
    counts = warm_profile(ten.fuse(body), make)
    assert (counts.launches, counts.plans, counts.compilations) == (1, 0, 0), counts


def test_a_medium_array_is_not_left_to_numpy():
    def body(u):
        return np.maximum(u * u - 3 * u, 0) * (u + 1) - abs(u - 2) * np.tanh(u)

    assert warm_profile(ten.fuse(body), lambda: [numbers(30_001)]).launches == 1


def test_every_call_gives_the_same_bits():
    fused = ten.fuse(lambda x: (np.exp(x) * np.sin(x)).sum(axis=0))
    x = np.random.default_rng(0).random((101, 203))
    assert len({fused(x).tobytes() for _ in range(200)}) == 1


def test_a_step_number_causes_no_compilation(large):
    def run(u, history, first, last):
        for step in range(first, last):
            u[1:] += (u[:-1] + step) % 3
            history[step % 5] = u * step

    fused, u, history = ten.fuse(run), numbers(20_001), np.zeros((5, 20_001))
    fused(u, history, 100, 164)
    with ten.profile() as counts:
        fused(u, history, 110, 174)
    assert counts.launches >= 64 and (counts.plans, counts.compilations) == (0, 0), counts


@pytest.mark.parametrize("storage", TRACEABLE)
def test_arguments_are_not_copied(storage, large):
    array = STORAGE[storage](numbers(*SHAPE))
    counts = warm_profile(ten.fuse(lambda x: (x * x + 1).sum()), lambda: [array])
    assert counts.launches and counts.bytes_allocated < NBYTES // 4


@pytest.mark.parametrize(
    ("text", "arrays"),
    [
        ("return work(x)", 1),
        ("x += work(solver.w)", 0),
        ("x[...] = work(solver.w)", 0),
        ("x[1:-1, 1:-1] = work(solver.w[2:, 2:])", 0),
        ("np.add(work(solver.w), 1, out=x)", 0),
        ("solver.w *= work(x)", 0),
        ("m = x > 0; x[m] = work(x[m])", 0),
        ("return x[x > 0].sum()", 0),
    ],
)
def test_results_go_straight_into_their_memory(text, arrays, large):
    body, make = program(text)
    counts = warm_profile(ten.fuse(body), make)
    assert counts.launches and counts.bytes_allocated < (arrays + 0.25) * NBYTES, counts


def test_a_selection_is_compacted_natively(large):
    body, make = program("return work(x)[x > 0]")
    assert check(body, make).numpy_steps == 0


def test_tenfolds_functions_fuse_and_give_ndarrays(shape):
    def nearest(points, kept):
        values, places = ten.top_k((points - 1) ** 2, 3)
        kept.append(ten.special.erf(points * 0))
        return values, places, type(values), type(ten.cumulative_sum(points, axis=0))

    points, kept, fused = np.random.default_rng(0).random(shape), [], ten.fuse(nearest)
    for _ in range(3):
        with ten.profile() as counts:
            values, places, *kinds = fused(points, kept)
        assert counts.launches and {type(values), type(places), type(kept[-1]), *kinds} == {np.ndarray}
        assert_array_equal(places, np.argsort(points)[:, :3])
        assert values.flags.writeable
    assert_array_equal(ten.fuse(lambda: ten.arange(3.0) + 1)(), np.arange(3.0) + 1, strict=True)

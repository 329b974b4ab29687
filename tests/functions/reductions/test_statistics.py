import numpy as np
import pytest

import tenfold as ten
from tests.support.every_dtype import ALL, HALF
from tests.support.numpy_oracle import assert_agrees, assert_agrees_fused, assert_same, lines

NAMES = ["sum", "prod", "mean", "var", "std", "max", "min", "max_abs", "argmax", "argmin", "any", "all"]
CASES = [(shape, axis) for shape in [(2, 3, 5), (19, 37, 67)] for axis in [None, 0, 1, -1, (0, 2), (1, 2), ()]]


def sample(name, shape, dtype):
    generator = np.random.default_rng(0)
    if name == "prod":  # mostly of magnitude 1, so that the product is finite and exact
        values = generator.choice([-1, 1], shape)
        values.flat[::9973] = 2
        return values.astype(dtype)
    if name in ("all", "any"):  # mostly the identity, so that results differ
        return ((generator.random(shape) < 1 / max(shape)) != (name == "all")).astype(dtype)
    values = generator.integers(0 if dtype.kind in "bu" else -2, 2 if dtype in HALF else 100, shape)
    return (values + 1j * values[::-1] if dtype.kind == "c" else values).astype(dtype)


def expected(name, array, axis, keepdims):
    if name == "max_abs":
        return np.max(np.abs(array), axis, keepdims=keepdims)
    result = getattr(np, name)(array, axis, keepdims=keepdims)
    if result.dtype.kind not in "fcV":
        return result
    # NumPy's own sums are less accurate than tenfold's across rows and in half types.
    wide = array.astype(complex if array.dtype.kind == "c" else float)
    return getattr(np, name)(wide, axis, keepdims=keepdims).astype(result.dtype)


def check(name, dtype, shape, axis, keepdims):
    axis = axis[-1] if name.startswith("arg") and axis and isinstance(axis, tuple) else axis
    axis = None if name.startswith("arg") and axis == () else axis
    array = sample(name, shape, dtype)
    with ten.profile() as counts:
        result = getattr(ten, name)(ten.asarray(array), axis, keepdims=keepdims).materialize()
    with np.errstate(all="ignore"):
        assert_same(result, expected(name, array, axis, keepdims), rounding=2 if dtype in HALF else 32)
    assert counts.numpy_steps == 0


@pytest.mark.parametrize("dtype", ALL, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_every_reduction_and_dtype_compiles(name, dtype, compiled):
    # Each pair takes a tiny case and a large one in rotation, so that every name and every dtype meets every case.
    turn = (NAMES.index(name) + ALL.index(dtype)) % 7
    for shape, axis in CASES[turn::7]:
        check(name, dtype, shape, axis, keepdims=ALL.index(dtype) % 2 == 0)


@lines("""
    m.sum(), m.sum(0), np.sum(c, (0, -1), keepdims=True), u.sum(), b.sum(), u.sum(dtype="uint8"), v.sum(dtype=int)
    u.prod(), f.mean(), i.mean(), h.mean(), c.mean(1, dtype="float32"), c.mean(dtype=int), xp.full(4, 2**62).mean()
    m.var(ddof=1), np.std(m, 1, correction=1), z.var(), h.std(), b.var(), f.var(dtype=float), v.var(ddof=9)
    xp.asarray([1e8 + 1, 1e8 + 2, 1e8 + 6]).var(), i.var(dtype=int), z.std(dtype="complex64")
    w = xp.asarray([2, np.nan, 7, np.nan]); w.max(), w.min(), w.argmax(), w.argmin(), w.all()
    w = xp.asarray([[1, 2, 9], [4, 9, 3]]); w.argmax(), w.T.argmax(), w[:, ::-1].argmax(1), w.argmin(keepdims=True)
    e.sum(0), e.prod(), e.all(), e.any(0), e.max(1), e.mean(0), e.var(0), e.argmax(1), e.sum(1)
    s.sum(), s.max(0), s.argmax(), s.var(), s.any(), s.sum(keepdims=True), xp.sum([1, 2]), xp.mean(3)
    np.ptp(m, 0), xp.count_nonzero(i), np.count_nonzero(m > 0, axis=1), np.amax(m, axis=0), np.sum(a=m, axis=1)
    np.add.reduce(m), np.maximum.reduce(c, (0, 1)), np.logical_or.reduce(m, None), np.multiply.reduce(u, dtype=float)
    np.sum(m, 1, out=xp.zeros(3)), m.max(0, np.zeros(4)), xp.broadcast_to(f, (5, 3)).sum(0)
""")
def test_reductions_match_numpy(line, backend):
    assert_agrees_fused(line, backend, rounding=8)


@lines("""
    m.sum(initial=5), v.max(where=v < 0, initial=-9), np.mean(m, where=m > 0), m.var(mean=m.mean(keepdims=True))
    m.sum(1, out=f), np.mean(c, (0, 2), out=h), np.argmax(m, 1, out=i), e.max(0, initial=1)
    np.std(m, None, None, None, 1), np.sum(m, 1, None, None, True, 2)
    np.median(m, 0), np.nanmax(v), np.percentile(v, [10, 50]), np.average(f, weights=u), m.trace()
""")
def test_reductions_that_numpy_runs(line, backend):
    assert_agrees(line, rounding=8)

"""NumPy's surface beyond the standard."""

import copy
import math
import pickle

import numpy as np
import pytest

import tenfold as ten
from tests.support.numpy_oracle import assert_agrees, assert_agrees_fused, lines, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LAZY = """
    np.nansum(n), xp.nansum(n, 1), np.nanprod(n, axis=0, keepdims=True), np.nansum(u), np.nansum(h, dtype=float)
    np.nanmean(n, 1), xp.nanmean(n[:2]), np.nanmean(c, (0, 2)), np.nanmean(z), np.nanmean(f), np.nanmean(h)
    np.nanvar(n, 1), np.nanstd(n, 0, ddof=1), np.nanvar(n, 1, ddof=2, keepdims=True), xp.nanstd(f), np.nanvar(i)
    np.nanmin(n, 1), xp.nanmax(n), np.nanmax(n, 0, keepdims=True), np.nanmin(u), np.nanmax(h)
    np.nancumsum(n), np.nancumprod(n, 0), np.nan_to_num(n), np.nan_to_num(-n, nan=7, neginf=-9), np.nan_to_num(f)
    np.sum(m, 0, where=m > 0), m.prod(initial=2), np.max(m, 1, where=m > 5, initial=-9), np.min(e, 0, initial=1)
    np.mean(m, 1, where=m > 0), np.any(b, where=~b), np.all(q > 1, 0, where=b), np.add.reduce(c, 1, initial=5)
    np.trace(q), m.trace(1), np.trace(c, 0, 1, 2), np.diag(v), np.diag(i, -2), xp.diag(m, 1), np.diagflat(q)
    np.delete(v, 2), np.delete(m, -1, 1), np.delete(m, [0, 2], 0), np.delete(m, slice(1, None, 2))
    np.insert(v, 1, 7), np.insert(m, -1, f, 1), np.insert(m, 3, 0, axis=0), np.insert(i, 0, [1.5, 2])
    np.linalg.norm(m), np.linalg.norm(v, 1), np.linalg.norm(m, np.inf, 0), np.linalg.norm(z), np.linalg.norm(c, axis=2)
    xp.linalg.vector_norm(c, axis=(0, 1), ord=3), xp.linalg.matrix_norm(m, ord=1), np.linalg.norm(f, keepdims=True)
    np.average(m), np.average(m, 0), np.isclose(v, 3), xp.isclose(n, n, equal_nan=True), np.angle(z), np.sinc(v)
    np.cov(m), np.cov(f, i), np.corrcoef(m), np.cross(f, i), np.cross(q, q.T, axis=0), np.kron(q, f), np.polyval(f, v)
    np.gradient(m), np.gradient(v, 0.5, edge_order=2), np.trapezoid(m, dx=2), np.trapezoid(f, i), np.unwrap(v * 2)
    np.select([b, i > 0], [f, i], 9), np.resize(v, (2, 4)), np.rot90(m), np.isposinf(n), np.isreal(z), np.ix_(i, u)
    np.convolve(v, f, "valid"), np.correlate(v, z), np.diff(m, 2), np.ptp(m, 0), np.append(v, m), np.outer(f, i)
    np.histogram(v, 4, (-2, 6))[0], np.histogram(f, 3, (-2.5, 3.25), weights=f)[0], np.dsplit(c, 2), np.rollaxis(c, 2)
"""


@lines(LAZY)
def test_they_fuse(line, backend):
    assert_agrees_fused(line, backend, rounding=8)


@lines(LAZY)
def test_they_compute_nothing(line):
    with ten.profile() as counts:
        run(line, ten)
    assert (counts.launches, counts.numpy_steps) == (0, 0), counts


@lines("""
    np.median(m), np.median(c, (0, 2), keepdims=True), np.percentile(m, [25, 50], 1), np.quantile(v, 0.3)
    np.interp(m, [0, 1, 5], f), np.interp(s, np.sort(v), v, left=9), np.lexsort((u, i)), np.isin(c, u)
    np.percentile(f, 30), np.quantile(c, [0, 1], 2), np.percentile(u, 50), np.quantile(h, 1), np.isin(i, [0, 2])
    np.partition(m, 1)[:, 1], np.argpartition(v, -1)[-1]
""")
def test_lazy_numpy_steps(line, backend):
    assert not any(result.is_materialized for result in run(line, ten)[0])
    assert_agrees(line)


@lines("""
    np.nanargmax(n, 0), np.nanargmin(n), np.nanmedian(n, 0), np.nanpercentile(n[:2], 40), np.nanmax(z), np.nanvar(z)
    np.allclose(v, v + 1e-9), xp.array_equal(n, n), np.array_equal(n, n, True), np.array_equal(f, q), np.allclose(v, 0)
    np.average(m, 0, f), np.average(q, weights=q, returned=True), np.cov(m, aweights=[1, 2, 3, 4]), np.gradient(f, u)
    np.unravel_index(np.argmax(c), c.shape), np.unravel_index(u[1:], (2, 2)), np.flatnonzero(m), xp.setdiff1d(c, u)
    np.histogram(m), np.histogram(v, 3, density=True), np.histogram(c, 5), np.histogram(v, [0, 1, 9]), xp.roots(f)
    np.histogram(n, 3, (0, 4)), np.histogram(s), np.histogram(e), np.insert(v, [0, 2], 1), np.delete(f, b)
    np.convolve(v, f), np.convolve(i, v[:4], "same"), np.convolve(v, v[:4], "same"), np.convolve(v, n[2, :2])
    np.correlate(v, v[:4], "same"), np.correlate(z, v, "full"), np.correlate(v, z, "full"), np.convolve(u, u)
    np.linalg.norm(m, 2), np.linalg.norm(q, "nuc"), np.percentile(f, 30), np.median(e), np.median(i), np.median(h)
    np.fill_diagonal(m, 9), np.fill_diagonal(q.T[::-1], f), np.fill_diagonal(c[:, :2, :2], [1, 2, 3])
    np.putmask(m, m > 0, -m), np.putmask(v, v > 0, [1, 2]), np.place(f, b, [7]), xp.put(q.T, [1, 5], 0)
    xp.copyto(m[1], v[:4]), np.nan_to_num(n.T[1:], copy=False), m.T.sort(), v[::2].fill(1), q[::-1].partition(1)
    m.view("int64")[0] += 1; w = z.view(float); w[1] = 5; z[2] = 1; c[0].view("uint8")[1, 1] = 1; w
    w = v[:4].view(complex); w.imag[0] = 8; v[2] = 6; w, w.view("float32").shape, np.float32(1).view("int32")
    f.byteswap(), u.byteswap(inplace=True), c[0].byteswap(True).shape, np.rot90(m).__setitem__(0, 1)
    w = m * 1; w.shape = (2, -1); w[1] = 0; x = v + 0; x.resize(2, 4, refcheck=False); w, x
    y = q.copy(); y.resize(2, refcheck=False); y
    np.split(m, 2, 1)[1].__iadd__(1), np.moveaxis(c, 0, 2)[0].__imul__(2), np.add(f, 1, out=q[:, 1])
    q.ravel().put(0, 3), np.put(m, [[0, -1]], f[:2]), np.put(v, [1, 2, 3], [7, 8])
""")
def test_the_rest(line, backend):
    assert_agrees(line, rounding=8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_large_histogram_puts_values_at_edges_where_numpy_does(dtype, compiled):
    edges = np.linspace(-0.7, 2.3, 301, dtype=dtype)
    values = np.tile([edges, np.nextafter(edges, 9), np.nextafter(edges, -9)], 111)
    for limits in (None, (-0.7, 2.3), (0, 1)):
        np.testing.assert_equal(
            *[[*map(np.asarray, np.histogram(x, 300, limits))] for x in (ten.asarray(values), values)]
        )


@lines("""
    np.nanargmax(n, 1)
    np.average(f, weights=[0, 0, 0])
    np.max(m, where=m > 0)
    np.percentile(v, 101)
    np.histogram(n)
    np.delete(v, 6)
    np.unravel_index(i, (2, 2))
    np.cross(v, v)
    np.linalg.norm(c, 1)
    m.T.view("int8")
    w = m[0]; m.resize(50)
    np.fill_diagonal(np.broadcast_to(f, (3, 3)), 0)
    v.setflags(write=False); v[0] = 1
""")
def test_errors_are_numpy_s(line):
    with pytest.raises(Exception) as expected:
        run(line, np)
    with pytest.raises(expected.type):
        run(line, ten)


def test_a_result_passes_for_a_numpy_scalar():
    total, count = ten.asarray([1.25, 1.5]).sum(), ten.arange(4).sum()
    assert (math.floor(total), math.ceil(total), total.as_integer_ratio(), count.bit_count()) == (2, 3, (11, 4), 2)
    assert {2.75: "found"}[total] == "found" and f"{total:.1f} {count:03d} {total}" == "2.8 006 2.75"
    assert pickle.loads(pickle.dumps(total * 2)) == copy.deepcopy(total + total) == 5.5


def test_a_tensor_has_no_attribute_that_would_mislead_a_library():
    names = ["chunks", "iloc", "fit", "flags", "name", "attrs", "values", "mask", "to_numpy", "data", "numerator"]
    assert [name for name in names if hasattr(ten.ones(2), name)] == []


def test_the_standard_s_values_at_complex_infinities():
    z = np.array([complex(np.inf, 0), complex(-np.inf, np.nan), 1e-20j])
    assert np.asarray(ten.expm1(z)).tolist() == [complex(np.inf, 0), -1, np.expm1(1e-20j)]
    assert not np.signbit(np.asarray(ten.tanh(complex(np.inf, 2))).imag)
    assert ten.linalg.eigvals(np.eye(2)).dtype == complex
    assert np.linalg.eigvals(ten.eye(2)).dtype == np.linalg.eigvals(np.eye(2)).dtype


@pytest.mark.parametrize("bad", [np.array(["a"]), np.array([None]), np.zeros(1, "M8[D]"), np.ma.ones(1)])
@pytest.mark.parametrize("use", [ten.asarray, lambda bad: ten.ones(1) * bad, lambda bad: np.hstack([ten.ones(1), bad])])
def test_arrays_that_no_tensor_can_hold(bad, use):
    with pytest.raises(TypeError, match="masked" if hasattr(bad, "mask") else "dtype .* is not supported"):
        use(bad)

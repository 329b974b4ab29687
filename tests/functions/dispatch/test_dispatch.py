import numpy as np
import pytest

import tenfold as ten
from tests.support.numpy_oracle import assert_agrees, assert_agrees_fused, lines, run


@lines("""
    np.add(v, 1), np.sqrt(abs(f)), np.arange(3) * f, np.float32(2) * i, np.divmod(v, 2), np.maximum(f, [0, 1, 2])
    np.add(v, 1, out=v) is v, np.multiply(f, 2, q[0]), np.negative(f, out=q), np.add(v[:-1], v[1:], out=v[1:])
    w = np.zeros(3); np.add(f, 1, out=w) is w, w
    w = np.ones(3); w += f; w[::-1] *= i; np.add(w[::-1], f, out=w); w
    np.add(f, 1, out=q[0], where=b), np.divide(1, i, out=np.zeros(3), where=i != 0), np.negative(v, out=v, where=False)
    np.add(u, u, dtype="int16"), np.add(f, 1, out=i, casting="unsafe"), np.sqrt(u, dtype=float), np.less(i, 1, out=f)
    np.add(1, 2, out=i), np.add(s, 1, out=s), np.add(f, 0.1, dtype=float), np.less(f, i, dtype=bool)
    np.add.outer(f, i), np.less.outer(m, s), np.subtract.outer([1, 2], f)
    np.shape(m), np.ndim(s), np.size(m, 1), np.iscomplexobj(z), np.result_type(f, 1), np.copy(m), np.astype(v, int)
""")
def test_numpy_calls_fuse(line, backend):
    assert_agrees_fused(line, backend)


@lines("""
    q @ m, f @ q, q @ f, f @ i, np.ones((2, 3)) @ m, c @ m.T, e @ q, e.T @ e, [1, 2, 3] @ q, b @ b
    np.dot(q, m), m.T.dot(f), np.dot(f, 2), np.dot(c, m.T), np.inner(m, m), np.vdot(z, z), np.vecdot(z, q)
    np.tensordot(c, m), xp.tensordot(q, m, ([0], [0])), np.tensordot(f, i, 0), np.kron(f, i), np.cross(f, i)
    np.einsum("ij,jk", q, m), xp.einsum("...j,j->...", c, m[0]), np.einsum("ii", q), np.einsum(q, [0, 1], f, [1])
    np.einsum("i,i,i", f, f, i, optimize=True), np.einsum("ij->j", m, out=v[:4]), np.einsum("i,->i", f, 2)
    np.matmul(q, q, out=q), np.dot(q, f, out=np.zeros(3)), np.matvec(q, f), np.linalg.multi_dot([q, q, m])
    np.sort(m), xp.sort(m, axis=None), np.argsort(v), m.argsort(0), np.searchsorted(np.sort(v), f), np.partition(v, 2)
    xp.sort(v, kind="stable"), xp.argsort(v, kind="stable"), xp.isin(i, [0, 2]), np.lexsort((u, i))
    np.where(b, "yes", "no"), np.where(b, f, None)
    np.unique(c % 3, return_counts=True), xp.unique_counts(b), np.nonzero(m > 0), np.where(b), np.argwhere(b)
    np.linalg.solve(q, f), np.linalg.inv(q), np.linalg.norm(m, axis=1), np.linalg.eigh(q).eigenvalues, np.linalg.det(q)
    np.linalg.svd(m), np.linalg.lstsq(q, f), np.linalg.cholesky(q), np.linalg.matrix_power(q, 1), np.linalg.qr(q)
    np.fft.fft(v), np.fft.irfft(np.fft.rfft(m)), np.fft.fftshift(v), np.fft.fft(z, out=z)
    np.histogram(v, 3), np.bincount(u), np.interp(f, [0, 1], v[:2]), np.convolve(v, f), np.cov(m), np.gradient(m)
    np.allclose(v, v), np.array_equal(f, i), np.isclose(v, 3), np.polyval(f, v), np.select([b], [f]), np.diag(f)
    np.apply_along_axis(np.sum, 0, m), np.vectorize(abs)(v), np.array2string(v), np.nan_to_num(v / 0), np.angle(z)
    np.frexp(v), np.modf(f), np.gcd(c, 6), np.ldexp(f, 2), np.heaviside(v, 0.5), np.float_power(i, 2), np.spacing(f)
    np.modf(v, out=(v, None)), np.divmod(i, 2, out=(i, f)), np.power(i, i, out=i, where=i > 0), np.gcd(i, 4, out=i)
    np.less(u, -1, dtype=bool), np.add(f, 1, order="C"), np.add(f, i, signature="dd->d")
    np.add.accumulate(m, 1), np.maximum.accumulate(v), np.add.reduceat(v, [0, 2]), np.subtract.reduce(v)
    np.add.at(v, [0, 0, 1], f); np.negative.at(m[0], i); w = np.zeros(3); np.add.at(w, i, f); w
    np.cumsum(v, out=v), np.clip(f, 0, 1, out=f), np.round(m, 0, m), np.take(q, [0, 1, 2], out=q[2])
    w = v / 0; np.nan_to_num(w, copy=False); w
    np.compress(b, m, 0), m.compress(b, 0), b.astype(int).choose([f, i]), np.trim_zeros(u), np.resize(v, (2, 4))
    b.choose(i, f), i.choose(f, u, mode="clip")
    np.shares_memory(v, v[1:]), np.may_share_memory(v, m), np.isscalar(v), np.iterable(s), 4 in v
    np.random.default_rng(0).normal(f, 1), np.arange(5)[i], list(range(9))[i[0]], np.ascontiguousarray(m.T)
    xp.add(f, 1, out=q[0]), np.einsum("i,i", f, f, dtype=float), i.astype("int8", casting="same_value")
    xp.round(z, 1), xp.round(xp.asarray([complex(1.25, np.inf), complex(-0.01, -0.01), complex(2, np.nan)]), 1)
""")
def test_calls_that_numpy_runs(line, backend):
    assert_agrees(line, rounding=8)


@lines("""
    np.sort(v)
    np.gcd(c, 6)
""")
def test_a_step_of_known_shape_is_lazy(line, compiled):
    result = run(line, ten)[0]
    assert not result.is_materialized
    assert len(ten.explain(result + 1).numpy_steps) == 1


def test_other_calls_run_at_once_and_profile_names_their_line(compiled):
    with ten.profile() as counts:
        result = np.linalg.inv(ten.eye(3) * 2)
    assert type(result) is ten.Tensor and result.is_materialized
    assert counts.numpy_steps == 1
    assert "inv x 1" in str(counts) and "test_dispatch.py" in str(counts)


def test_an_operand_of_another_library_gets_its_turn():
    class Other:
        __array_ufunc__ = None

        def __radd__(self, other):
            return "other"

    assert ten.ones(2) + Other() == "other"
    with pytest.raises(TypeError):
        ten.ones(2) * Other()

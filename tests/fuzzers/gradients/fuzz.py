"""The gradient fuzzer: `python -m tests.fuzzers.gradients.fuzz FIRST LAST` runs those seeds, and shrinks failures.

Derivatives are compared with central differences, so the templates keep values small and away from poles. A vector is
copied before it is assigned to another, since NumPy may read what it has just written if the two cross. So is a
result whose order in memory NumPy does not promise, since that decides whether `reshape` gives a view.
"""

import random
import re
import sys
import traceback
import warnings

import numpy as np
import pytest

import tenfold as ten
from tenfold._compiler.frontend import faults
from tenfold._features.gradients import checkpoints
from tests.features.gradients.differences import assert_near, check, random_like
from tests.fuzzers.templates import lines, report, table
from tests.support import forcing
from tests.support.fuse_oracle import module_of

# In a template, E is a matrix, V a vector, S a number, M a mask and I an index. A and U are a matrix and a vector that
# may be written, and P is a place that holds a matrix.
GRAMMAR = table(
    P="a | b | c | a | b | c | state.u | rows[0] | rows[-1] | table['u']",
    A="""
        P | P | P | P | A.T | A[::-1] | A[:, ::-1] | A[...] | np.flip(A) | A.real | np.asarray(A) | np.rot90(A)
        np.ascontiguousarray(A) | np.atleast_2d(A) | A.astype(float, copy=False) | np.einsum('ij->ji', A) | A.view()
        A.conj() | A.ravel('K').reshape(4, 4) | A.reshape(4, 4, order='F') | np.squeeze(A[:, None]) | A.mT
        A.reshape(2, 8).T.reshape(4, 4) | A.ravel().reshape(4, 4) | A[None][0] | A.swapaxes(0, 1) | same(A)
    """,
    U="v | v | w | A[I] | A[:, I] | A[I, ::-1] | A.ravel()[1::4] | U[::-1] | A.reshape(-1)[3:7] | np.unstack(A)[I]",
    E="""
        A | A | A | A | A | A | (fixed + E) | (E + E) | (E - V) | (E * E / 2) | (S * E / 2) | (E * V[:, None] / 2)
        (-E) | abs(E) | np.sinc(E / 3)
        (E / (2 + np.cos(E))) | np.sin(E) | np.tanh(E) | np.arctan(E) | np.exp(-E ** 2 / 4) | np.log1p(E ** 2)
        np.sqrt(1 + np.square(E)) | np.logaddexp(E, E) | np.hypot(E, 1) | np.arctan2(E, 2 + np.sin(E)) | np.arcsinh(E)
        ((2 + np.sin(E)) ** np.tanh(E)) | (2 ** np.tanh(E)) | (np.tanh(E) ** 3) | ((E + 0.123) % 2)
        np.maximum(E, E) | np.minimum(E, S) | np.fmax(V, E) | np.clip(E, -0.51, 0.77) | E.clip(V - 1, None)
        np.where(M, E, E) | np.where(M, S, E) | np.where(M, 0, V) | (M * E) | np.select([M, M], [E, E], 0.5)
        np.nan_to_num(E) | np.copysign(E, fixed) | np.where(fixed > 0, np.sqrt(fixed * (2 + np.sin(E))), 0)
        E.copy() | np.array(E) | E.astype(float) | np.asfortranarray(E) | np.zeros((4, 4)) | np.ones_like(E)
        np.full((4, 4), S, float) | np.full_like(E, S) | np.array([V, V, V, V]) | np.array([[S, 0, 1, S], V, V, k])
        np.roll(E, I, 0) | np.roll(E, 1) | E[k] | np.take(E, k, 1) | E[k[:, None], k] | V[k[:, None] - k]
        np.triu(E) | np.tril(E, -1) | np.diag(V) | np.tile(V, (4, 1)) | np.repeat(E[::2], 2, 0) | np.outer(V, V / 2)
        np.take_along_axis(E, np.argsort(E + fixed, 1), 1) | (np.broadcast_to(V, (4, 4)) + 0) | np.meshgrid(V, V)[1]
        np.concatenate([E[2:], E[:2]]) | np.column_stack([V, E[:, 1:]]) | np.block([[E[:1]], [E[1:, :2], E[1:, 2:]]])
        np.pad(E[1:-1, 1:-1], 1) | np.pad(E[2:, 2:], 1, 'edge') | np.pad(E[1:], ((0, 1), (0, 0)), 'wrap')
        np.delete(np.vstack([E, V]), I, 0) | np.insert(E[1:], 1, V, 0) | np.hstack(np.split(E, 2, 1)[::-1])
        (np.cumsum(E, -1) / 3) | np.cumprod(np.tanh(E), 0) | np.maximum.accumulate(E) | np.diff(E, prepend=0)
        np.gradient(E, axis=0) | np.sort(E) | np.sort(E, axis=None).reshape(4, 4) | np.stack([E, E]).max(0)
        (E - E.mean()) | (E - E.max(1, keepdims=True)) | (E @ E / 4) | np.dot(E, fixed / 2) | np.cov(E / 2)
        np.kron(E[:2, :2], E[2:, 2:] / 2) | np.subtract.outer(V, V)
        (E[:, None] + E).min(2) | np.tensordot(E, E / 4, (0, 0)) | np.linalg.matrix_power(np.tanh(E) / 2, 3)
        np.linalg.solve(firm(E), E) | np.linalg.inv(firm(E)) | np.linalg.cholesky(firm(E)) | np.linalg.pinv(firm(E))
        np.linalg.qr(firm(E))[0] | (np.linalg.eigh(firm(E))[1] ** 2) | (np.linalg.svd(firm(E))[2] ** 2)
        (np.fft.fft2(E).imag / 4) | np.fft.irfft(np.fft.rfft(E) * (1 + 1j) / 2) | np.exp(1j * E).real | abs(E + 1j)
        np.angle(3 + np.sin(E) + 1j * E) | ((E + 1j * E) * np.conj(V + 1j) / 3).imag | np.polyval([S, 1], np.sin(E))
        special.expit(E) | special.softmax(E, axis=1) | special.erf(E) | special.gammaln(2 + np.sin(E))
        np.choose(k % 2, [E, E]) | np.where(M, np.expm1(-E ** 2), np.cbrt(1 + E ** 2)) | np.heaviside(E + 0.1, 0)
        np.floor(E + 0.123) | np.fmod(E, 1.234) | np.clip(E, V, V + 1) | np.deg2rad(E) | np.float_power(1.5, np.sin(E))
        np.nancumsum(np.tanh(E), 0) | np.add.accumulate(E / 2, 1) | np.resize(V, (4, 4)) | np.fft.fftshift(E)
        np.unwrap(E) | np.corrcoef(E + 5 * np.eye(4)) | np.inner(E, E / 4) | np.linalg.multi_dot([E, fixed, fixed / 9])
        (np.stack([E, E]) @ fixed / 2).mean(0) | np.pad(E[1:-1, 1:-1], 1, 'reflect') | np.dstack([E, E])[..., I % 2]
        np.c_[V, E[:, 1:]] | np.r_[E[1:], [V]] | np.vectorize(lambda x, y: x * y / 2 if x > 0.123 else y)(E, V)
        linalg.solve_triangular(firm(E), E).copy() | linalg.cho_solve(linalg.cho_factor(firm(E)), E).copy()
        linalg.inv(firm(E)).copy() | E[:, k].copy() | np.einsum('ij,kj,k->ik', E, fixed / 4, V).copy()
        special.log_softmax(E, axis=0) | special.xlogy(E, 2 + np.sin(E)) | special.ndtr(E) | special.log_expit(E)
        np.linalg.solve(firm(E) + 1j * np.tanh(E), E).imag | np.sqrt(2 + np.sin(E) + 1j * E).real | np.fft.ifft(E).real
        shifted(E, S) | bumped(A) | state.scaled(E) | sum([E, E]) | (E if S > 0.123 else E) | np.add(E, E, out=c)
    """,
    V="""
        U | U | U | U | U | (V + V) | (V * S / 2) | np.sin(V) | np.maximum(V, 0.123) | E[I] | E[k, k] | V[k]
        (E.sum(0) / 2) | E.mean(1) | E.max(0) | E.min(-1) | np.tanh(E).prod(0) | (E.var(1) / 2) | np.ptp(E, 0)
        (E + fixed).std(0, ddof=1) | np.median(E, 0) | np.quantile(E, 0.3, 1) | np.sum(E, 1, where=M) | (+np.diag(E))
        np.average(E, 0, 2 + np.sin(V)) | np.nanmean(np.where(fixed > 1, np.nan, E), 0) | np.linalg.norm(E + 3, axis=1)
        (E @ V / 3) | (V @ E / 3) | np.convolve(V, V[:3] / 2, 'same') | np.linspace(S, S, 4) | np.r_[S, V[1:]]
        np.interp(V, [-1.1, 0.2, 0.9, 2.1], V) | np.append(np.cross(V[:3], V[1:] / 2), S) | np.bincount(k, V, 4)
        np.linalg.eigvalsh(firm(E) / 4) | special.logsumexp(E, axis=0) | np.array([S * x for x in np.sin(V)])
        np.percentile(E, [20, 70], axis=0).mean(0) | np.nanmax(E, 1) | np.trapezoid(E, V / 2) | E.flat[2:6] | E[k, I]
        np.linalg.norm(E + 0.123, 1, 0) | np.linalg.svd(firm(E) / 4, compute_uv=False) | np.add.reduce(E / 2, 1)
        np.correlate(V, V / 3, 'full')[2:6] | np.logaddexp.reduce(E) | E[np.triu_indices(4, 1)][:4]
        np.lib.stride_tricks.sliding_window_view(E.ravel()[:7], 4).mean(1) | np.vecdot(E, fixed)
        np.zeros(4) | np.apply_along_axis(np.mean, 0, E) | np.einsum('ii->i', E) | np.partition(V, 1)[[1, 1, 1, 1]]
        np.diff(V, 2, append=[S, 0])
    """,
    S="""
        0.5 | 2 | -1 | s | s | s | V[I] | E[I, I] | E.mean() | E.max() | (S + S) | np.cos(S) | math.sin(S) | max(S, S)
        (V @ V / 4) | (np.trace(E) / 2) | (E[M].sum() / 4) | np.linalg.norm(V + fixed[0]) | (sum(V) / 2) | min(V)
        np.linalg.det(firm(E) / 6) | np.linalg.slogdet(firm(E) / 6)[1] | E.ravel()[(E + fixed).argmax()]
        np.vdot(V, V / 4) | np.median(V) | math.hypot(S, 1) | math.atan2(S, 2) | np.float64(S) | abs(S + 0.123)
    """,
    M="(E > 0.123) | (E < fixed) | (fixed > 0) | (~M) | (M & M) | M.T | np.eye(4, dtype=bool)",
    I="0 | 1 | -1 | 2 | t | t | k[1]",
    statement="""
        d = E; P = d | d = E; P = d | P = A | P, P = A, E | w = U | w = V | s = S | s += S | P += E | P -= V
        P /= 2 + np.sin(S) | A[...] = E | A[:] = V | A[I] = +V | A[:, I] = S | A[I, I] = S | A[I, I] *= np.sin(S)
        A[1:] = E[:-1] | A[1:-1, 1:-1] += E[2:, :-2] | A[::2] -= A[::-2] | A[t:] = E[t:] | A[I][:3] *= 0.5 | A.fill(S)
        U[:] = +V | U[1:] += U[:-1] | U[I] = S | U[k] = V | U[::2] *= np.sin(U[1::2]) | a[I], a[I] = a[I], +V
        A[M] = S | m = M; A[m] = E[m] | m = M; A[m] *= np.sin(E[m]) | A[k] = E | A[k] += V | A[k, k] = V
        A[:, k[:2]] = E[:, :2] | np.add.at(A, k, E) | np.subtract.at(U, k, S) | np.fill_diagonal(A, +V)
        np.add(E, E, out=A) | np.sin(E, A) | np.multiply(E, 0.5, out=A, where=M) | np.copyto(A, E, where=M)
        np.clip(E, -0.51, 0.77, out=A) | np.mean(E, axis=0, out=U) | U.sort() | bumped(A) | state.step(E)
        A.flat[::5] = +V | A.flat[I] = S | np.put(A, [1, 6], S) | np.put_along_axis(A, k[:, None], V[:, None] + 0, 1)
        np.putmask(A, M, +E) | A[np.triu_indices(4, 1)] = S | A[k > 0] = E[1:] | A[np.ix_(k[:2], k[2:])] += S
        np.maximum.at(U, k, +V) | np.matmul(E, fixed / 2, out=A) | np.cumsum(E / 2, 0, out=A) | P @= fixed / 2
        P *= np.tanh(E) | d = A; d **= 1 | A[..., I, None] -= S | A.sort(0)
        z = E + 1j; z.imag *= np.sin(E); z[I] = V; c = z.real + z.imag
        d = E; rows.append(d) | rows.append(rows.pop(0))
    """,
    block="""
        for t in range(2): | for t in (2, 0, 1): | for w in c[:2]: | if t: | if S > 0.123: | if M.all(1).any():
        with np.errstate(all='ignore'):
    """,
)
PLACEHOLDER = re.compile(r"(?<![.\w])[PAUEVSMI]\b")
EVERY = 16  # one seed in so many gets each of the slow checks

HELPERS = """
import math
from scipy import linalg, special

fixed, k = np.sin(np.arange(1.0, 17).reshape(4, 4) ** 2) * 1.2, np.array([3, 1, 1, 0])

def same(x):
    return x

def firm(x):
    return np.diag([3.0, 5, 7, 9]) + np.tanh(x) / 4

def shifted(x, by):
    y = x + by
    y[0] = y[-1]
    return y

def bumped(x):
    x[1:] += 0.25
    return x

class State:
    def __init__(self, u):
        self.u = u

    def scaled(self, x):
        return x * np.cos(self.u)

    def step(self, x):
        self.u -= x / 2

def body(a, b, v):
    c, w, s, t, state, rows, table = np.zeros((4, 4)), b[1], v[0], 1, State(a * b), [a, b + 1], {'u': np.cos(b)}
"""
RESULT = "    return np.arcsinh(a + b + c + v + w[:, None] + s + state.u + rows[0] - rows[-1] / 2 + table['u'])\n"


def expand(choose, template, depth):
    def part(match):
        options = GRAMMAR[match[0]]
        if depth <= 0:  # only those that end soon
            options = [each for each in options if len(each) == 1 or not PLACEHOLDER.search(each)]
        return expand(choose, choose.choice(options), depth - 1)

    return PLACEHOLDER.sub(part, template)


def statements(choose, count, depth=2):
    return [
        (expand(choose, choose.choice(GRAMMAR["block"]), 1), statements(choose, choose.randint(1, 2), depth - 1))
        if depth and choose.random() < 0.15
        else expand(choose, choose.choice(GRAMMAR["statement"]), choose.choice([1, 1, 2]))
        for _ in range(count)
    ]


def program_for(seed):
    choose = random.Random(seed)
    return statements(choose, choose.randint(2, 6))


def point(seed, number):
    return [random_like(np.ones(shape), [seed, number, at]) for at, shape in enumerate([(4, 4), (4, 4), 4])]


def check_replays(body, seed):
    """The second call compiles what it records, and later ones run that code on other values."""

    def loss(*arguments):
        return np.sum(np.sin(body(*arguments)))

    compiled = ten.grad(loss, (0, 1, 2))
    for number in range(4):
        with ten.options(compile="always"):
            found = compiled(*point(seed, number))
        with ten.options(compile="never"):
            expected = ten.vjp(loss, *point(seed, number))[1](1.0)
        for ours, theirs in zip(found, expected, strict=True):
            assert_near(ours, theirs)


def check_jacobian(body, seed):
    """All its columns are computed at once, by other rules than a single one."""
    arguments, directions = point(seed, 0), point(seed, 9)
    parts = ten.jacobian(body, (0, 1, 2))(*arguments)
    found = sum([np.tensordot(part, each, each.ndim) for part, each in zip(parts, directions, strict=True)])
    assert_near(found, ten.jvp(body, arguments, directions)[1])


def check_segments(body, seed):
    """A long loop is cut into segments, which are computed again on the way back."""

    def loss(a, b, v):
        for _ in range(4):
            a = np.sin(body(a, b / 2, v / 2)) / 2
        return a.sum()

    expected = ten.vjp(loss, *point(seed, 0))[1](1.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "FEWEST_TURNS", 4)
        patch.setattr(checkpoints, "LEAST_BYTES", 0)
        for ours, theirs in zip(ten.vjp(loss, *point(seed, 0))[1](1.0), expected, strict=True):
            assert_near(ours, theirs)


SLOW_CHECKS = [check_replays, check_jacobian, check_segments]


def failure(seed, program):
    """A difference counts only if it shows at two of three points, since one may lie beside a corner or a step."""
    body, errors = module_of(HELPERS + "\n".join(lines(program)) + "\n" + RESULT).body, []
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(faults, "IS_STRICT", True)
        forcing._skip_optimisation(patch)
        try:
            for number in range(3):
                try:
                    with ten.options(compile="never"):
                        check(body, *point(seed, number))
                except AssertionError as error:
                    errors.append(error)
                if not errors:
                    break
            if len(errors) > 1:
                raise errors[-1]
            if seed % EVERY < len(SLOW_CHECKS):
                SLOW_CHECKS[seed % EVERY](body, seed)
        except Exception as error:
            return "".join(traceback.format_exception(error, limit=-3))
    return None


def fuzz(seeds):
    reports = []
    for seed in seeds:
        if failure(seed, program_for(seed)):
            reports.append(report(seed, program_for(seed), failure))
            print(reports[-1], end="\n\n", flush=True)
    return reports


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]), int(sys.argv[2]))
    failures = fuzz(seeds)
    print(f"{len(failures)} of {len(seeds)} programs failed")
    sys.exit(bool(failures))

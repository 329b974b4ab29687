"""Every operation's derivative, to second order."""

import numpy as np
import pytest
import scipy.special

import tenfold as ten
from tenfold._features.gradients import reverse
from tenfold._graph import kinds
from tenfold._graph.elementwise import apply, loop_dtypes
from tenfold._graph.operations import OPERATIONS
from tenfold._tensor.tensor import wrap
from tests.features.gradients.differences import assert_near, check, random_like

RANDOM = np.random.default_rng(0)


def arity(operation):
    return 3 if operation.name in ("where", "clip") else (operation.typed_like or operation.reference).nin


def gives_floats(operation, dtype):
    has_maths = any(dtype.kind in each for each in operation.expansions)
    return has_maths and loop_dtypes(operation, (dtype,) * arity(operation))[-1].kind in "fc"


ROWS = [
    (name, dtype.name)
    for name, operation in OPERATIONS.items()
    for dtype in (ten.float64, ten.complex128)
    if name != "cast" and gives_floats(operation, dtype)
]


def operands(name, dtype):
    found = RANDOM.uniform(0.15, 0.85, (arity(OPERATIONS[name]), 7)) + (name == "acosh")
    found *= RANDOM.choice([-1, 1], found.shape) if not name.startswith(("log", "sqrt", "pow", "acosh")) else 1
    found = found + 1j * RANDOM.uniform(0.2, 0.7, found.shape) if dtype == "complex128" else found
    return [found[0].real > 0, *found[1:]] if name == "where" else list(found)


def function_of(name, fixed):
    def function(*xs):
        if not any(type(x) is ten.Tensor for x in xs):
            return OPERATIONS[name].reference(*fixed, *xs)
        return wrap(apply(OPERATIONS[name], [ten.asarray(x)._read() for x in (*fixed, *xs)]))

    return function


@pytest.mark.parametrize("name, dtype", ROWS)
def test_each_row_against_differences(name, dtype):
    xs = operands(name, dtype)
    check(function_of(name, xs[: name == "where"]), *xs[name == "where" :])


def test_each_kind_with_floating_results_has_a_rule():
    assert set(reverse.RULES) == kinds.COMPUTED - {kinds.CHECK, kinds.IOTA}


def written(x, y):
    out = np.zeros((5, 4), x.dtype)
    out[1:4], view = x, out[::-2, 1:]
    view *= y[:3]
    out[0] = out[2] * y
    out.T[1, ::2] += x[:, 0] ** 2
    return out


def scattered(ufunc):
    def function(x, y):
        out = x[0] * 1
        ufunc.at(out, [1, 1, 3, 0], y)
        return out

    return function


def assigned(x, y):
    out = x * x
    out[[0, 2, 0, 1], [1, 3, 1, 0]] = y
    out[out.real > 1] = 2
    return out


def hermitian(x):
    return x @ x.conj().T + np.eye(3)


def rebuilt(u, s, vh):
    return (u * s**2) @ vh


# Each takes a matrix of 3 by 4 and a vector of 4.
ANY_NUMBERS = {
    "broadcasts": lambda x, y: x * y + x[:, :1] ** 3 / (3 + y[0]) + x**2,
    "views": lambda x, y: x.T.reshape(2, 6)[::-1, 1::2] * np.broadcast_to(y[1:], (2, 3)) + x[1, 2],
    "diagonals": lambda x, y: np.diag(y)[1:] * x + np.trace(x) + np.triu(x, 1),
    "windows": lambda x, y: np.lib.stride_tricks.sliding_window_view(x, 2, 1) * y[2:],
    "joins": lambda x, y: np.vstack([np.roll(x, 1, 1), y, np.pad(y[:2], 1, "edge"), np.tile(y[2:], 2)]),
    "long join": lambda x, y: np.stack([y * k + x[k % 3] for k in range(20)]),
    "writes": written,
    "parts": lambda x, y: x.real * y.imag + abs(x) + x.conj() * np.angle(y) + x.astype(complex),
    "sums": lambda x, y: x.sum(0) * x.mean() + y.var() + x.std(1, keepdims=True) + np.linalg.norm(x),
    "products": lambda x, y: x.prod(1)[:, None] * y.prod() + (x * [1, 0, 1, 1]).prod(1, keepdims=True),
    "scans": lambda x, y: x.cumsum(0) + x.cumprod(1) + np.cumprod(y * [1, 0, 1, 1]) + np.diff(x, prepend=0),
    "gathers": lambda x, y: x[[2, 0, 2]][:, [3, 3, 1, 0]] * np.take(y, [1, 1, 0, 2]) + x[x.real > 0].sum(),
    "assignments": assigned,
    "add.at": scattered(np.add),
    "subtract.at": scattered(np.subtract),
    "multiply.at": scattered(np.multiply),
    "contractions": lambda x, y: x @ y + (x @ x.T)[0] + np.einsum("ij,j,kj->i", x, y, x) + np.vdot(y, x[0]),
    "stacked products": lambda x, y: x.reshape(3, 2, 2) @ y.reshape(1, 2, 2),
    "convolutions": lambda x, y: np.convolve(y, x[:, 0], "same") + np.correlate(x[:, 1], y, "full")[:4],
    "fft": lambda x, y: np.fft.fft(x, 6)[:, :4] * np.fft.ifft(y, norm="ortho") + np.fft.fft2(x, (2, 4), (0, 1))[0],
    "irfft": lambda x, y: np.fft.irfft(x, 5)[:, 1:] * np.fft.hfft(y)[:4] + np.fft.irfft2(x, (3, 4), (0, 1)),
    "solve": lambda x, y: (
        np.linalg.solve(x[:, 1:], y[:3]) + np.linalg.solve(x[:, :3], x)[:, 3] + np.linalg.inv(x[:, 1:])
    ),
    "det": lambda x, y: np.linalg.det(x[:, 1:]) + np.stack(np.linalg.slogdet(x[:, :3])),
    "matrix_power": lambda x, y: np.linalg.matrix_power(x[:, 1:], 3) + np.linalg.matrix_power(hermitian(x), -2),
    "cholesky": lambda x, y: (
        np.linalg.cholesky(hermitian(x)) + np.linalg.cholesky(hermitian(x) + x[:, 1:] / 9, upper=True)
    ),
    "eigh": lambda x, y: (
        rebuilt((e := np.linalg.eigh(x[:, 1:]))[1], e[0], e[1].conj().T) + np.linalg.eigvalsh(x[:, :3], "U")
    ),
    "svd": lambda x, y: (
        rebuilt(*np.linalg.svd(x, False)) + rebuilt(*np.linalg.svd(x.T, False)).T + np.linalg.norm(x, 2)
    ),
    "qr": lambda x, y: (q := np.linalg.qr(x.T))[0] * y[:, None] + q[1].sum(0),
}
REAL_NUMBERS = {
    "extremes": lambda x, y: x.max(0) * y.min() + np.maximum.accumulate(x, 1) + ten.cumulative_min(y) + np.ptp(x),
    "maximum.at": scattered(np.maximum),
    "ordering": lambda x, y: (
        np.sort(x, 0) * np.partition(y, 3)[3] + ten.top_k(x, 2, axis=1)[0].sum() * x[:, np.argsort(y)]
    ),
    "quantiles": lambda x, y: np.median(x, 0) + np.percentile(x, [10, 65], 1, keepdims=True) * np.median(y),
    "interp": lambda x, y: np.interp(x, np.sort(y), y**2),
    "missing": lambda x, y: np.nanmean(np.where(x > 0.5, np.nan, x), 1) + np.nan_to_num(y[1:]),
    "rfft": lambda x, y: np.fft.rfft(x, 5) + np.fft.ihfft(y) + np.fft.rfft2(x),
    "max-plus": lambda x, y: ten.matmul(x, x.T * y[0], algebra=ten.algebra.MAX_PLUS),
    "log": lambda x, y: ten.einsum("ij,j->i", x, y, algebra=ten.algebra.LOG) + np.logaddexp.reduce(x, 1),
    "special": lambda x, y: (
        scipy.special.expit(x) * scipy.special.erf(y) + scipy.special.logsumexp(x) + ten.special.softmax(x)
    ),
    "powers": lambda x, y: abs(x) ** y + abs(x) ** -1.5 + x**5 + 2**x + np.round(x, 1) + np.float_power(abs(y), 2.2),
    "bincount": lambda x, y: np.bincount([1, 0, 1, 3], y) * x,
}


@pytest.mark.parametrize("name, unit", [*[(x, 1) for x in ANY_NUMBERS | REAL_NUMBERS], *[(x, 1j) for x in ANY_NUMBERS]])
def test_programs_against_differences(name, unit):
    x, y = random_like(np.full((3, 4), unit), 3), random_like(np.full(4, unit), 4)
    with ten.options(compile="never"):
        check((ANY_NUMBERS | REAL_NUMBERS)[name], x, y)


@pytest.mark.parametrize("name", [*ANY_NUMBERS, *REAL_NUMBERS])
def test_jacobians_in_both_modes(name):
    x, y = random_like(np.ones((3, 4)), 3), random_like(np.ones(4), 4)
    function = (ANY_NUMBERS | REAL_NUMBERS)[name]
    with ten.options(compile="never"):
        expected = np.real(ten.jvp(function, (x, y), (x, y * 0))[1])
        wide = ten.jacobian(lambda x: np.real(function(x, y)).ravel()[:5])(x)
        tall = ten.jacobian(lambda k: np.real(function(x * k[0] + k[1], y)))(np.array([1.0, 0]))
    assert_near(np.tensordot(wide, x), expected.ravel()[:5])
    assert_near(tall[..., 0], expected)


@pytest.mark.parametrize("length", [3, 100_003])
def test_compiled_kernels(compiled, length):
    def function(x, y):
        out = np.zeros(length)
        out[1:] = np.where(x[1:] > 0, np.sqrt(x[1:]), x[:-1] ** 2) * y.max()
        return (out[::-1].cumsum()[[0, 2, 2]] * y).sum() + np.tanh(x[:, None] * y).mean()

    x, y = np.cos(np.arange(length)), np.array([0.3, 0.9, -1])
    with np.errstate(invalid="ignore"):
        found = ten.grad(function, (0, 1))(x, y)
        with ten.options(compile="never"):
            expected = ten.grad(function, (0, 1))(x, y)
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-9, equal_nan=False)


@pytest.mark.download
@pytest.mark.parametrize("name, dtype", ROWS)
def test_each_row_against_jax(name, dtype):
    import jax

    jax.config.update("jax_enable_x64", True)
    xs = operands(name, dtype)
    fixed, xs = xs[: name == "where"], xs[name == "where" :]
    theirs = getattr(jax.scipy.special if name.startswith("erf") else jax.numpy, name)
    if name == "nextafter" or (dtype == "complex128" and name in ("sign", "fmax", "fmin", "clip")):
        pytest.skip("JAX has no such derivative, or takes it for zero")
    found = []
    for library, function in ((ten, function_of(name, fixed)), (jax, lambda *xs: theirs(*fixed, *xs))):
        first = library.grad(lambda xs, function=function: (function(*xs) ** 2 * (1 + 2j)).real.sum())
        second = library.grad(lambda xs, first=first: sum([(g * g).real.sum() for g in first(xs)]))
        found.append(np.array([first(xs), second(xs)]))
    np.testing.assert_allclose(*found, rtol=1e-9, atol=1e-12)

"""Ways of writing that are common in other people's NumPy code. Each is right by every route, or is refused."""

import cmath
import io
import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
import scipy.stats

import tenfold as ten
from tests.features.gradients.differences import assert_near, check, difference, random_like

X = np.array([0.5, 1.2, 2.1, 0.8])
A = np.arange(16.0).reshape(4, 4) / 9 + np.eye(4)


def lists(x):
    pair = [x[0] * x[1], 2]
    joined = np.concatenate([[1, x[2]], x])
    return np.sum(pair) + np.linalg.norm(pair) + np.exp(pair)[0] + np.mean([x, x * x]) + joined @ joined


def method_of_an_ndarray(x):
    return A.dot(x).dot(x) + A.dot([1, x[0], x[1], 0])[0] + np.diff(A[0], append=[x[0], 1]).prod()


def joiners(x):
    return np.sum(np.r_[x, 1, x[0], 0:2, [x[1], 2]] ** 2 * np.arange(10)) + (np.c_[x, A] ** 2 @ np.arange(1, 6)).sum()


def blocks(x):
    whole = np.block([[A * x, x[:, None]], [x, 1]])
    return np.sum(whole @ whole) + np.cross(A[:, 1:], x[1:]).sum() + np.linalg.cross(x[:3], A[0, :3])[0]


def diagonals(x):
    square = np.outer(x, x)
    square.flat[::5] += x
    square.flat[:3] = x[:2]
    np.fill_diagonal(square[1:], x[:2] ** 2)
    return sum(each * each * at for at, each in enumerate(square.flat))


class Padded:
    def __init__(self, x):
        self.values = np.zeros(6)
        self.values[1:5] = x


def constructor(x):
    return np.sum(Padded(x).values ** 2)


class Copies:
    def __init__(self):
        self.one, self.other = A.copy(), A * 2
        self.first = A[0] + 1
        self.layers = [A.copy() for _ in range(2)]
        self.named = {"u": -A, **{name: A + 1 for name in "vw"}}


def copies_of_constants(x):
    made = Copies()
    pair = [A / 2, A / 3]
    arrays = [made.one, made.other, made.first, *made.layers, *made.named.values(), *pair]
    for at, array in enumerate(arrays):
        array[..., 1:] *= x[:3] + at
    return sum([np.sum(array**2) for array in arrays])


def asked_orders(x):
    square, total = np.outer(x, x**2), 0
    for made in (
        *(np.ascontiguousarray(square.T), np.array(square.T, order="C"), np.asfortranarray(square).T),
        *(np.array([x, x * x], order="F").T, np.array(square.T, order="A").T, np.asarray(square.T, float, "C")),
        *(np.zeros_like(square.T, order="C"), np.ones_like(square, order="F").T),
        *(np.copy(square.T, "C"), square.T.astype(float, "C"), np.array(square.T[::-1], order="A")),
    ):
        made.reshape(-1)[1:5] = x  # the write is lost unless the array is row-major
        total += np.sum(made[:3] * np.arange(1, 1 + made.shape[1]))
    return total


def choices(x):
    row, whole = np.broadcast_arrays(x, A)
    chosen = np.choose([0, 2, 1, 0], [x**2, A, 0.5]) * np.resize(x[:3], (4, 4))
    np.put(chosen.T, [1, -2, 7], x[:2])
    return np.sum(chosen**2) + np.sum(np.select([A > 1, A < 0.5], [np.outer(x, x), A], 0.5) * row * whole)


def plain_mathematics(x):
    wave = cmath.exp(complex(x[0], x[1]))
    return math.fsum(map(math.sin, x)) + math.erf(x[0]) + math.erfc(x[3]) + wave.imag + x[np.int64(x[1])]


def callbacks(x):
    rows = np.apply_along_axis(lambda row, k: np.outer(row, row[:3]) * k, 0, A * x, 2)
    return np.sum(rows * np.arange(4)) + np.vectorize(lambda a, b: a * b if a > 1 else -a)(x, [[1], [2]]).sum()


def curves(x):
    return np.polyval(x, np.linspace(x[0], x[1], 5)).sum() + np.linspace(0, x, 3, endpoint=False).sum()


def gaussian_process(x):
    covariance = A @ A.T + np.diag(x)
    total = scipy.linalg.solve(covariance, x).sum() + scipy.linalg.inv(covariance)[0, 1] + scipy.linalg.det(A * x)
    for lower in (False, True):
        total += x @ scipy.linalg.cho_solve(scipy.linalg.cho_factor(covariance, lower=lower), x)
        total += scipy.linalg.solve_triangular(scipy.linalg.cholesky(covariance, lower), x, "T", lower).sum()
    return total


def likelihood(x):
    mixed = scipy.special.logsumexp(x, b=A[0]) + scipy.special.logsumexp([x[0], 1])
    return mixed + np.sum(scipy.special.gammaln(x) + scipy.special.gamma(x) + scipy.special.digamma(x))


def densities(x):
    normal, joint = scipy.stats.norm, scipy.stats.multivariate_normal
    total = normal.logpdf(A, x, x[0]).sum() + normal.pdf(x).sum() + joint.logpdf(A, x, A @ A.T + np.diag(x)).sum()
    return total + joint.pdf(x, A[0], x) + joint.logpdf(A[0], x[0], x[1]).sum()


@pytest.mark.parametrize(
    "function",
    [
        *(lists, method_of_an_ndarray, joiners, diagonals, constructor, plain_mathematics, callbacks, curves),
        *(
            blocks,
            copies_of_constants,
            asked_orders,
            choices,
            densities,
            gaussian_process,
            likelihood,
            scipy.optimize.rosen,
        ),
    ],
    ids=lambda function: function.__name__,
)
def test_idiom(function):
    for turn in range(3):
        x, direction = X + turn / 100, random_like(X, turn)
        value, gradient = ten.value_and_grad(function)(x)
        assert_near(value, function(x))
        assert_near(gradient @ direction, difference(function, [x], [direction]))


@pytest.mark.parametrize("x", [A[:3], A[:, :2] + 1j * A[:, 2:]])
def test_pseudoinverse(x):
    check(np.linalg.pinv, x)


def test_second_derivative_of_gammaln():
    check(scipy.special.gammaln, X)


def test_an_argument_keeps_its_order_in_memory():
    def f(x):
        x.reshape(-1)[1] = 0  # a view only in row-major order
        x.T.reshape(-1)[2] = 0
        return np.sum(x * x)

    for x in [A] * 3 + [np.asfortranarray(A)] * 3 + [A]:
        value, gradient = ten.value_and_grad(f)(x)
        assert_near(value, f(changed := x.copy("K")))
        assert_near(gradient, 2 * changed)


def through_a_file(x):
    np.save(file := io.BytesIO(), x)
    file.seek(0)
    return np.load(file).sum()


def through_a_callback(x):
    seen = []
    np.piecewise(x, [x > 0], [lambda part: seen.append(part) or 0])
    return seen[0].sum()


def through_objects(x):
    return np.sum(np.polyadd(x, [Fraction(1)]))


def through_a_polynomial(x):
    return np.polyadd(np.poly1d([1.0, 2.0]), x)(2.0)


def through_even_coordinates(x):
    return np.gradient(X, (x - X) + np.arange(4))[2]


def through_a_remainder(x):
    return np.sum(A % [x, x, x, x])


@pytest.mark.parametrize(
    "function",
    [
        through_a_file,
        through_a_callback,
        through_objects,
        through_a_polynomial,
        through_even_coordinates,
        through_a_remainder,
    ],
)
def test_hidden_escapes_are_refused(function):
    for _ in range(3):
        with pytest.raises(ten.GradientError, match=r"test_idioms\.py"):
            ten.grad(function)(X)


def test_a_structured_constant_is_refused_with_its_cure():
    tiled = ten.retile(ten.asarray(A), (2, 2))
    with pytest.raises(ten.GradientError, match="operand dense"):
        ten.grad(lambda x: (tiled @ x).sum())(X)


def test_a_function_without_source_is_named(backend):
    exec("def typed(x):\n z = np.zeros(2)\n z[0] = x\n return z.sum()", names := {"np": np})
    with pytest.raises(ten.GradientError, match=r"lost\. tenfold could not read typed, .* is missing.*ten\.zeros"):
        ten.grad(names["typed"])(1.0)


def test_the_cure_that_fits_comes_first():
    column = pytest.importorskip("pandas").Series(X)
    with pytest.raises(ten.GradientError, match=r"lost\. Convert pandas data with \.to_numpy\(\)"):
        ten.grad(lambda x: np.sum(x[0] * column))(X)
    assert ten.grad(lambda x: np.sum(x[0] * column.to_numpy()))(X)[0] == pytest.approx(X.sum())
    with pytest.raises(ten.GradientError, match=r"lost\. If the line calls another library, give it a derivative"):
        ten.grad(lambda x: scipy.stats.poisson.logpmf(2, x[0]))(X)


@pytest.mark.parametrize("indices", [np.ones(16, bool), [True, False], [1.5, 2.0], [], [[1, 2], [2, -1]]])
@pytest.mark.parametrize("values", [slice(2), slice(0), 0])
def test_put_reads_indices_as_numpy_does(indices, values):
    def f(x):
        y = np.outer(x, x)
        np.put(y, indices, x[values])
        return y

    check(f, X)


def test_printing_is_no_escape():
    def f(x):
        print("%.2f" % x[0], np.array2string(x, formatter={"all": str}), file=io.StringIO())  # noqa: UP031
        np.save(io.BytesIO(), ten.stop_gradient(x))
        return x @ x

    assert_near(ten.grad(f)(X), 2 * X)

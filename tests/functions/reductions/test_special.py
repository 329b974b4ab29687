import mpmath
import numpy as np
import pytest
import scipy.special

import tenfold as ten
from tests.support.every_dtype import HALF
from tests.support.platforms import needs_long_double
from tests.support.properties import MODES, on

modes = pytest.mark.parametrize("mode", MODES)
floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-30, 800, -800]


def assert_within_ulp(actual, truth, limit):
    actual = np.asarray(actual)
    with np.errstate(all="ignore"):
        rounded = truth.astype(actual.dtype)
        close = abs(actual - truth) <= limit * np.spacing(abs(rounded)).astype(truth.dtype)
    assert (close | (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))).all()


@needs_long_double
@modes
@floats
def test_expit_and_xlogy(mode, dtype):
    x = np.concatenate([np.linspace(-750, 50, 50_001), np.linspace(-9, 9, 50_001), EDGES]).astype(dtype)
    pairs = [each.ravel().astype(dtype) for each in np.meshgrid([*EDGES, 2.5], [*EDGES, 0.3])]
    with on(mode):
        assert_within_ulp(ten.special.expit(x), 1 / (1 + np.exp(-x.astype(np.longdouble))), 4)
        assert_within_ulp(ten.special.xlogy(*pairs), scipy.special.xlogy(*np.float64(pairs)), 4)
    assert ten.special.xlogy(2, x).dtype == dtype


@modes
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1)])
def test_against_scipy(name, axis, mode):
    x = np.random.default_rng(0).integers(-400, 400, (35, 67)) * 2.5
    x[3, :5] = -np.inf
    with on(mode):
        actual = getattr(ten.special, name)(x, axis=axis).numpy()
    slack = 1e-15 if name == "log_softmax" else 1e-300  # SciPy loses the digits of results near 0
    np.testing.assert_allclose(actual, getattr(scipy.special, name)(x, axis=axis), rtol=1e-13, atol=slack, strict=True)


@modes
def test_logsumexp_at_the_edges(mode):
    rows = np.array([[-np.inf, -np.inf], [np.inf, 1], [np.inf, np.inf], [np.nan, 1], [0, -40]])
    with on(mode):
        np.testing.assert_allclose(
            ten.special.logsumexp(rows, 1).numpy(), [-np.inf, np.inf, np.inf, np.nan, np.exp(-40)]
        )
        assert ten.special.logsumexp(np.zeros((2, 0)), 1).tolist() == [-np.inf] * 2


@pytest.mark.parametrize("name", ["erf", "erfc", "expit", "softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("dtype", [*HALF, ten.float32], ids=str)
def test_each_is_one_kernel_and_keeps_its_dtype(name, dtype):
    x = ten.asarray(np.ones((40, 50), dtype))
    result = getattr(ten.special, name)(x + x, **({"axis": 1} if "log" in name or "max" in name else {}))
    assert (result.dtype, len(ten.explain(result).kernels)) == (dtype, 1)


@pytest.mark.parametrize("convert", [np.array, ten.asarray])
def test_erf_into_an_output(convert):
    out = convert([0.0, np.inf])
    assert ten.erf(out, out=out) is out and out.tolist() == [0, 1]
    with pytest.raises(TypeError, match=r"erf is not defined for \(complex128\)$"):
        ten.erf(out * 1j)


@modes
@floats
def test_integer_power_keeps_its_precision(mode, dtype):
    rng, step = np.random.default_rng(0), float(np.finfo(dtype).eps)
    exponents = np.concatenate([rng.integers(-100, 100, 200), rng.integers(-40 / step, 40 / step, 100), [0, 0, -1, -3]])
    x = np.concatenate([rng.uniform(-2, 2, 200), rng.choice([1 + step, step - 1], 100), [0, 5, 2, -1]]).astype(dtype)
    with mpmath.workprec(200):
        truth = np.array(
            [str(mpmath.mpf(float(a)) ** int(n)) for a, n in zip(x, exponents, strict=True)], np.longdouble
        )
    with on(mode):
        assert_within_ulp(ten.integer_power(x, ten.asarray(exponents)), truth, 4)
        for place in range(0, len(x), 19):
            assert_within_ulp(ten.integer_power(x, int(exponents[place])).numpy()[place], truth[place], 4)


@modes
def test_integer_power_particulars(mode):
    with on(mode):
        x = ten.asarray([-0.0, -np.inf, np.nan, -1.0], ten.float32)
        for n in (-3, 0, 3, 2**40 + 1):
            for exponent in (n, np.full(4, n)):
                result, expected = ten.integer_power(x, exponent), np.float32(np.float64(x) ** np.full(4, n))
                assert (result.dtype, repr(result.tolist())) == (ten.float32, repr(expected.tolist()))
        assert ten.integer_power(np.float16([2]), np.int8([-2])).numpy().tobytes() == np.float16(0.25).tobytes()
        assert ten.integer_power(np.complex64([2j]), np.int8([-2])).item() == pytest.approx(-0.25)
        assert ten.integer_power([2, 3], 3).tolist() == [8, 27]
    with pytest.raises(TypeError, match="exponent must be an integer"):
        ten.integer_power(x, 1.5)
    with pytest.raises(ValueError, match="negative"):
        ten.integer_power([2, 3], -1)

"""Drivers may flush subnormal numbers and divide roughly. Mesa 22's does neither, so these tests make it do both."""

import numpy as np
import pytest

import tenfold as ten
from tenfold._base import devices
from tests.backends.gpu.devices_at_hand import assert_agrees, forget_kernels, need
from tests.support.maths_checks import assert_same, compiled
from tests.support.maths_oracle import assert_agree
from tests.support.maths_samples import LARGE, any_bits, operands

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROUGH = """
fn F_flushed(x: F) -> F { return select(x, F_with_size(x, U(0)), F_size(x) < F_digits(F(1))); }
fn F_off(x: F) -> F {
  return select(x, bitcast<F>(bitcast<U>(x) + bitcast<U>(x) % U(7) - U(3)), F_is_ordinary(x)); }
fn F_native_add(a: F, b: F) -> F { return F_flushed(F_left(F_flushed(a)) + F_right(F_flushed(b))); }
fn F_native_subtract(a: F, b: F) -> F { return F_native_add(a, F_negate(b)); }
fn F_native_multiply(a: F, b: F) -> F { return F_flushed(F_left(F_flushed(a)) * F_right(F_flushed(b))); }
fn F_native_divide(a: F, b: F) -> F { return F_off(F_flushed(F_left(F_flushed(a)) / F_right(F_flushed(b)))); }
fn F_native_sqrt(x: F) -> F { return F_off(sqrt(F_flushed(x))); }
fn F_native_fma(a: F, b: F, c: F) -> F { return F_flushed(fma(F_flushed(a), F_flushed(b), F_flushed(c))); }
"""


@pytest.fixture(params=["as it is", "rough"])
def driver(request, wgpu, monkeypatch):
    from tenfold._backends.gpu.webgpu import prelude

    gpu = devices.resolve(wgpu).accelerator
    if request.param == "rough":
        floats = tuple([each._replace(flushes=True, is_loose=True) for each in gpu.dialect.floats])
        monkeypatch.setattr(gpu, "dialect", gpu.dialect._replace(floats=floats))
        monkeypatch.setattr(prelude, "_NATIVE", ROUGH)
    prelude.prelude.cache_clear()
    forget_kernels(wgpu)
    with ten.options(device=wgpu):
        yield wgpu
    prelude.prelude.cache_clear()
    forget_kernels(wgpu)


def hard_pairs(dtype):
    """Special values, any bits, and pairs whose sums, products and quotients are subnormal or ties."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    tiny = rng.integers(-(2**12), 2**12, (2, LARGE)) * 2.0 ** rng.integers(0, 2 * limits.nmant, (2, LARGE))
    tiny = (tiny * limits.smallest_subnormal).astype(dtype)
    modest = rng.standard_normal(LARGE).astype(dtype), (2.0 ** rng.integers(-30, 30, LARGE)).astype(dtype)
    pairs = [operands(dtype, dtype), any_bits(dtype, 2 * LARGE, rng).reshape(2, -1), tiny, (modest[0], tiny[0])]
    pairs += [(tiny[0], other) for other in modest] + [(modest[0], modest[0][::-1])]
    return list(np.concatenate(pairs, axis=1))


@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")], ids=str)
def test_arithmetic_has_numpys_bits(driver, dtype):
    need(driver, dtype)

    def arithmetic(x, y):
        return x + y, x - y, x * y, x / y, np.sqrt(x), x < y, x <= y, x == y, np.floor(x), np.ceil(x)

    arrays = hard_pairs(dtype)
    for actual, expected in zip(compiled(arithmetic, *arrays), arithmetic(*arrays), strict=True):
        assert_same(actual, expected, arrays)


def test_conversions_keep_subnormal_numbers(driver):
    need(driver, "float64")
    single = hard_pairs(np.dtype("float32"))[0]
    double = np.concatenate([single * np.float64(factor) for factor in (1, 0.5, 0.3)])
    for x, dtype in ((single, np.float64), (double, np.float32)):
        assert_same(compiled(lambda t, dtype=dtype: [t.astype(dtype)], x)[0], x.astype(dtype), [x])


def test_functions_keep_subnormal_numbers(driver):
    assert_agree(["exp", "log", "tanh", "hypot", "fmod"], operands(*[np.dtype("float32")] * 2))


def test_sums_and_products_keep_subnormal_numbers(driver):
    tiny = np.arange(40 * 41, dtype=np.float32).reshape(40, 41) % 7 * np.finfo(np.float32).smallest_subnormal
    assert_agrees(driver, lambda x, y: (x.sum(), x.argmax(1), x @ y), tiny, np.full((41, 42), 3, np.float32))
    with ten.options(reduction=ten.prims.OneShot(7)):
        assert_agrees(driver, np.sum, tiny)

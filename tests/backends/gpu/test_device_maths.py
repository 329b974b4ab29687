"""Every element-wise operation, on ordinary and special values."""

import numpy as np
import pytest

import tenfold as ten
from tenfold._base import dtypes
from tests.backends.gpu.devices_at_hand import has, need
from tests.support.maths_checks import compiled, describe, differs
from tests.support.maths_oracle import NAMES, arity, assert_agree
from tests.support.maths_samples import operands

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = [*map(np.dtype, ("bool", "int8", "uint32", "int64", "uint64", "float16", "float32", "float64", "complex64"))]


def names_for(device, count, arrays):
    """Those whose result stays in the operands' kind of dtype, and that the device can hold."""
    found = []
    for name in NAMES:
        try:
            dtype = (
                getattr(ten, name)(*[ten.asarray(x, device="cpu") for x in arrays]).dtype
                if arity(name) == count
                else None
            )
        except (TypeError, ValueError):
            continue
        is_floating = dtype is not None and (dtype.kind == "f" or name == "signbit")
        if dtype is not None and has(device, dtype) and (arrays[0].dtype.kind in "fc" or not is_floating):
            found.append(name)
    return found


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_operation(device, dtype, count):
    need(device, dtype)
    arrays = list(operands(*[dtype] * count))
    names = names_for(device, count, arrays)
    if dtype.kind == "c" and count == 2 and not has(device, "float64"):
        names.remove("pow")
        with pytest.raises(ten.DeviceError, match="works in float64"):
            ten.pow(*map(ten.asarray, arrays)).materialize()
    assert_agree(names, arrays)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casts(device, dtype):
    need(device, dtype)
    (x,), targets = operands(dtype), [each for each in (*dtypes.STANDARD, dtypes.FLOAT16) if has(device, each)]
    for target, actual in zip(targets, compiled(lambda t: [t.astype(each) for each in targets], x), strict=True):
        wrong = differs(actual, expected := x.astype(target))
        if target.kind in "iu" and dtype.kind in "fc":
            whole, limits = np.trunc(x.real.astype(np.float64)), np.iinfo(target)
            wrong &= (whole >= limits.min) & (whole < limits.max + 1.0)
        assert not describe(wrong, [x], actual, expected), target


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_near_halves_and_powers_of_two(device, dtype):
    need(device, dtype)
    x = (2.0 ** np.arange(-2, 70)[:, None] + [-1.5, -0.5, 0, 0.5, 1, 1.5]).astype(dtype).ravel()
    x = np.concatenate([np.nextafter(x, 0, where=x != 0, out=x.copy()), x, x * (1 + np.finfo(dtype).eps)])
    assert_agree(["floor", "ceil", "trunc", "rint"], [np.concatenate([x, -x])])


def test_a_long_formula_of_numbers_alone(device):
    def formula(x):
        return np.exp(np.log(abs(np.tanh(x)) + 1))

    found = formula(formula(ten.full(224, 0.5, dtype=ten.float32)))
    np.testing.assert_allclose(found, formula(formula(0.5)), rtol=1e-5)


def test_results_just_short_of_overflow(device):
    assert_agree(["sinh", "cosh", "exp", "expm1"], [np.linspace(87, 90, 1031, dtype=np.float32)])


def test_arithmetic_is_not_rearranged(device):
    x = np.array([1, np.nan, np.inf, -0.0, 1 + 2**-12], np.float32)

    def traps(x):
        return (x + 1e10) - 1e10, x - x, x * 0, x + 0, x != x, ~(x < 1), x * x - 1, np.maximum(x, 0.5)

    for actual, expected in zip(compiled(traps, x), traps(x), strict=True):
        assert not describe(differs(actual, expected), [x], actual, expected)

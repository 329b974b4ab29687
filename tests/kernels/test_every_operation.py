"""Every operation on every dtype compiles, and agrees with NumPy on ordinary and special values."""

import numpy as np
import pytest

import tenfold as ten
from tenfold._base import dtypes
from tests.support.every_dtype import ALL
from tests.support.maths_checks import compiled, describe, differs
from tests.support.maths_oracle import COMPARISONS, NAMES, arity, assert_agree, disagreement
from tests.support.maths_samples import operands

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

every_dtype = pytest.mark.parametrize("dtype", ALL, ids=str)
both_sizes = pytest.mark.parametrize("size", [3, None], ids=["tiny", "large"])


@every_dtype
@both_sizes
def test_unary_operations(dtype, size):
    assert_agree([name for name in NAMES if arity(name) == 1], [x[:size] for x in operands(dtype)])


@every_dtype
@both_sizes
def test_binary_operations(dtype, size):
    x, y = (each[:size] for each in operands(dtype, dtype))
    names = [name for name in NAMES if arity(name) == 2]
    if dtype.kind == "i":
        names.remove("pow")
        assert_agree(["pow"], [x, y & np.iinfo(dtype).max])
    assert_agree(names, [x, y])


@every_dtype
@both_sizes
def test_where_and_clip(dtype, size):
    condition = operands(dtypes.BOOL)[0][:size]
    x, low, high = (each[:size] for each in operands(dtype, dtype, dtype))
    chosen, clipped = compiled(lambda c, *t: [ten.where(c, *t[:2]), ten.clip(*t)], condition, x, low, high)
    assert not disagreement("where", [x, low], chosen, np.where(condition, x, low))
    assert not disagreement("clip", [x, low, high], clipped, np.clip(x, low, high))


@both_sizes
@pytest.mark.parametrize("kinds", [(dtypes.INT64, dtypes.UINT64), (dtypes.UINT64, dtypes.INT64)], ids=["iu", "ui"])
def test_comparisons_of_mixed_signedness(kinds, size):
    assert_agree(COMPARISONS, [x[:size] for x in operands(*kinds)])


@every_dtype
@both_sizes
def test_casts(dtype, size):
    x = operands(dtype)[0][:size]
    results = compiled(lambda tensor: [tensor.astype(target) for target in ALL], x)
    for target, actual in zip(ALL, results, strict=True):
        expected = x.astype(target)
        wrong = differs(actual, expected)
        if target.kind in "iu" and dtypes.kind(dtype) in "fc":
            whole, limits = np.trunc(x.real.astype(np.float64)), np.iinfo(target)
            wrong &= (whole >= limits.min) & (whole < limits.max + 1.0)  # any number will do beyond the range
        assert actual.dtype == target
        assert not describe(wrong, [x], actual, expected), target

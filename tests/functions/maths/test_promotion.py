import itertools
import operator

import numpy as np
import pytest

import tenfold as ten
from tests.support.every_dtype import ALL
from tests.support.numpy_oracle import assert_agrees_fused, assert_same, lines, run

OPERATORS = ["add", "sub", "truediv", "floordiv", "mod", "pow", "and_", "lshift", "lt", "eq", "iadd", "itruediv"]
SCALARS = [True, 2, -1, 300, 2**63, 2**70, 0.5, 2j, np.float32(2), np.int8(3), np.float64(2), np.array(2, np.int16)]


@np.errstate(all="ignore")
def assert_same_outcome(function, *operands):
    tensors = [ten.asarray(x) if np.ndim(x) else x for x in operands]
    try:
        expected = function(*[x.copy() if np.ndim(x) else x for x in operands])
    except (TypeError, ValueError, OverflowError) as error:
        with pytest.raises(next(kind for kind in (TypeError, ValueError, OverflowError) if isinstance(error, kind))):
            function(*tensors)
    else:
        assert_same(function(*tensors), expected, rounding=4)


@pytest.mark.parametrize("name", OPERATORS)
def test_pairs_of_dtypes(name):
    for left, right in itertools.product(ALL, ALL):
        assert_same_outcome(getattr(operator, name), np.array([3, 1]).astype(left), np.array([2, 1]).astype(right))


@pytest.mark.parametrize("name", OPERATORS)
def test_scalars_on_either_side(name):
    for dtype, scalar in itertools.product(ALL, SCALARS):
        if dtype is ten.bool and name in ("lt", "eq") and type(scalar) is int and scalar >= 2**63:
            continue  # NumPy overflows here, though it compares such a number with any integer dtype
        array = np.array([3, 1]).astype(dtype)
        assert_same_outcome(getattr(operator, name), array, scalar)
        if not name.startswith("i"):
            assert_same_outcome(getattr(operator, name), scalar, array)


@lines("""
    u + u, u * 1.0, u > 300, u == -1, -u, ~b, abs(z[1:2]), +f, b + b
    f * 0.1, f * np.float64(0.1), f * s, f + [1, 2, 3], (1, 2, 3) - f, f + range(3), h * 0.1
    i + (2**53 + 1), 1 / (f * -0.0), i // 0, divmod(i, 2), divmod(7.5, f), 2**u, b**2
    xp.array([2**63], "uint64") > xp.array([2**63 - 1]), v == None, v != "a"
    xp.where(b, f, 0), xp.where(b, 1, 2.5), xp.where(i, u, 7), xp.where(True, s, f), np.where(b, z, f)
    xp.clip(v, -1, 3), xp.clip(u, -5, 300), v.clip(max=2), np.clip(i, None, 0.5), v.clip(min=0), xp.clip(f, s, 3)
    xp.clip(v, a_min=0, a_max=2), xp.clip(v, 3, 1)
    xp.round(v), v.round(1), xp.round(c * 7, -1), round(v[3], 1), round(v[1]), xp.round(f, 1)
    v.astype(int), i.astype("float16"), z.astype(bool), xp.astype(u, xp.int8), v.astype("f4", copy=False)
    xp.add(1, 2), xp.sqrt(4), xp.maximum(1, 2.5), xp.add([1], 2), xp.less(2**70, 1)
    xp.add(1.5, f, casting="unsafe"), xp.subtract(1, u, out=u), xp.multiply(2, 3, dtype="float32")
    xp.result_type(f, 1.0), xp.result_type(u, xp.int8), np.can_cast(u, "int16"), xp.isdtype(u.dtype, "integral")
    z.real, z.imag, v.imag, z.conj(), np.real(v), z[0].imag
""")
def test_operators_and_scalars(line, backend):
    assert_agrees_fused(line, backend)


@lines("""
    xp.where(b, -1, u)
    np.where(b, u, 300)
""")
def test_where_with_an_integer_that_does_not_fit(line, backend):
    if np.lib.NumpyVersion(np.__version__) < "2.5.0":
        assert_agrees_fused(line, backend)
    else:
        for xp in (np, ten):
            with pytest.raises(OverflowError, match="uint8"):
                run(line, xp)

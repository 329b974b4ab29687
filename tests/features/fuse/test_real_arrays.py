"""Code that is given ndarrays only ever sees NumPy's own objects, and so does whatever it calls or leaves behind."""

import datetime
import functools
import hashlib
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.random import shuffle

import tenfold as ten
from tests.support.fuse_oracle import STORAGE, check, check_text, numbers, table


@functools.singledispatch
def kind_of(value):
    return "other"


kind_of.register(np.ndarray, lambda value: "array")

NAMES = {each.__name__: each for each in (datetime, functools, hashlib, json, pickle, scipy, kind_of)}
NAMES |= {"pd": pd, "shuffle": shuffle}

# Each follows `t = x * 2 + 1`.
USES = table("""
    return type(t) is np.ndarray, type(x) is np.ndarray, kind_of(t), kind_of(t.sum()), t.flags.owndata, repr(t[0, :2])
    match t, t.sum():
        case np.ndarray(), float(): return t
    np.random.seed(0); shuffle(x); shuffle(t); np.random.default_rng(0).shuffle(t.T); return t + x
    np.random.default_rng(0).random(out=t); np.random.default_rng(1).random(out=x); return t + x
    np.frombuffer(t)[0] = 5; memoryview(x)[1, 1] = 6; np.from_dlpack(t)[2] = 7; return t + x
    return hashlib.md5(t).hexdigest(), bytearray(t[0]).hex(), t.tobytes(), pickle.loads(pickle.dumps(t))
    return json.dumps({"loss": (t * t).sum()}), str(datetime.timedelta(seconds=t.max())), t.tolist()[0]
    for n in range(3): x[n] += n
    | return np.histogram(t, bins=5), np.unique(t), np.percentile(t, 50)
    s = pd.Series(t[0], copy=False); s[0] = 99; return t * 2, pd.DataFrame([{"a": t.max()}]).dtypes.tolist()
    limit = t.max() - 9; return len(pd.DataFrame({"a": x[:, 0]}).query("a > @limit")), x + 1
    return scipy.ndimage.maximum_filter(t, 3) + 1, scipy.sparse.csr_array(t).sum() * x
    return scipy.optimize.brentq(lambda p: ((t - p) > 0).sum() - 5.5, -99, 99) > -99
    names = np.array(["a", "b"])[(t > 0) * 1]; return names, np.where(t > 0, names, "none"), names == "a", t * 2
    return np.datetime64("2020-01-01") + t.astype(int), t.astype(int) * np.timedelta64(1, "h"), t[0].astype(str)
    u = t[:2].astype(object) * 2; x[0, :2] = np.array(["1.5", "2"]); return u, np.zeros(1, "f8,i4"), x * 2
    return (t + np.ma.masked_less(x, 0)).filled(99), t.view(t.dtype.newbyteorder()).tobytes()
    memo = functools.cache(lambda n: np.ones(n) * 2); return t * memo(t.shape[1]), memo(t.shape[1])
    t.flags.writeable = False; t += 1
    import numpy as inner; from numpy import zeros; return inner.asarray(t) + zeros(t.shape)
    return np.mgrid[0:2, 0:1:3j] * t[0, 0], np.fromfunction(lambda p, q: p + q, t.shape) + t, np.hanning(len(t))
""")


@pytest.mark.parametrize("text", USES)
def test_code_that_cares_what_an_array_is(text, large):
    check_text(f"t = x * 2 + 1\n{text}", large, names=NAMES, raises=..., fuses="query" not in text)


class Subclass(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return ufunc.__name__


class Deferring:
    __array_ufunc__ = None

    def __rmul__(self, other):
        return other + 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: np.ma.masked_less(x, 0),
        lambda x: x.view(Subclass),
        lambda x: x.astype(object),
        lambda x: x.astype("timedelta64[s]"),
        lambda x: x.astype(np.longdouble),
        lambda x: x.tolist(),
        lambda x: Deferring(),
    ],
)
def test_an_unusual_operand_costs_its_own_statement(convert, tiny):
    def body(special, x):
        y = x * 2 + 1
        return y * special, y - 1

    check(body, lambda: [convert(numbers(*tiny)), numbers(*tiny)])


def relax(grid, source):
    rows, columns = grid.shape
    total, scale, table = 0, source.max(), np.zeros((rows, columns))
    for _ in range(2):
        before = grid * 1
        for i in range(1, rows):
            for j in np.arange(columns - 1):
                grid[i, j] = (grid[i - 1][j] + source[i, j + 1] * scale) % 7
                table[i][j] += grid.T[j, i]
                total += table[i, j]
            grid[i, :2] += before[i, 1:3]
    return total, table, before, sum(grid[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: [numbers(4, 5), numbers(4, 5, seed=1)],
        lambda: [STORAGE["byte-swapped"](numbers(4, 5)), STORAGE["gaps"](numbers(4, 5))],
        lambda: [(memory := numbers(5, 5))[1:], memory[:-1]],
    ],
)
def test_loops_over_elements_between_whole_arrays(make, tiny):
    check(relax, make)


def test_a_dtype_with_no_scalar_type_is_left_to_numpy():
    array = np.arange(3.0).astype(np._core._multiarray_umath._get_sfloat_dtype()(2.0))
    assert ten.fuse(lambda x: (x + x)[::-1].astype(float))(array).tolist() == [4, 2, 0]

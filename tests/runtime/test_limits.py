"""The stated limits, and jobs that are very large or very long."""

import numpy as np
import pytest

import tenfold as ten
from tests.support.child_process import output_of

MANY = (2,) * 1_000_000  # multiplying these out would take a quarter of a minute


@pytest.mark.parametrize(
    "make",
    [
        lambda: ten.ones(MANY),
        lambda: ten.ones(4).reshape(MANY),
        lambda: ten.broadcast_to(ten.ones(2), MANY),
        lambda: ten.ones((1,) * 64)[None],
        lambda: ten.stack([ten.ones((1,) * 64)] * 2),
        lambda: ten.tensordot(ten.ones((1,) * 40), ten.ones((1,) * 40), 0),
        lambda: ten.ones((1,) * 40)[np.zeros((1,) * 40, int)],
    ],
)
def test_more_than_64_axes_are_refused(make):
    with pytest.raises(ten.TenfoldError, match="at most 64 axes"):
        make()


def test_64_axes_work(compiled):
    a = np.arange(1024).reshape((2,) * 10 + (1,) * 54)
    order = np.random.default_rng(0).permutation(64)

    def compute(x):
        return (x.transpose(order) * 2).cumsum(axis=3).sum(axis=tuple(range(0, 64, 2)))

    np.testing.assert_array_equal(compute(ten.asarray(a)), compute(a))


def test_the_operands_of_einsum():
    def product(count):
        return ten.einsum(",".join("i" * count) + "->i", *[ten.asarray([1.0, -1.0, 0.5])] * count)

    assert product(1024).tolist() == [1, 1, 0.5**1024]
    with pytest.raises(ten.ArgumentError, match="at most 1024 operands, not 1025"):
        product(1025)

    assert ten.arange(2.0**26).sum().item() == 2**25 * (2**26 - 1)


@pytest.mark.endurance
def test_more_than_2_to_the_31_stored_elements():
    length = 2**31 + 1001
    x = (ten.arange(length) % 5).astype(ten.int8).materialize()
    x[-2] = 9
    assert (x.argmax().item(), x[::-1].argmax().item()) == (length - 2, 1)
    assert x.sum().item() == length // 5 * 10 + sum(range(length % 5)) + 9 - (length - 2) % 5
    assert x[ten.asarray([2**31 + 2, length - 2, -2])].tolist() == [(2**31 + 2) % 5, 9, 9]
    assert [part.tolist() for part in ten.top_k(x, 1)] == [[9], [length - 2]]
    assert ten.cumulative_max(x).materialize()[-3:].tolist() == [4, 9, 9]
    assert ten.bincount(x, minlength=10)[9].item() == 1
    np.add.at(x, [length - 2] * 2, 1)
    rows = x[1001:].reshape(2**16, 2**15)
    assert (rows.max(axis=1).argmax().item(), rows.max(axis=0).argmax().item()) == (2**16 - 1, 2**15 - 2)
    assert rows.T.copy().materialize()[-2, -1].item() == 11


RESIDENT = """
    import psutil
    def megabytes():
        return psutil.Process().memory_info().rss >> 20
    ten.configure(compile="always")
"""


@pytest.mark.endurance
@pytest.mark.parametrize("step", ["x = x + 1", "x = x + 1; x[0].item()", "x[1:] = x[:-1] + 1; x[0] += 1"])
def test_a_million_operations_in_flat_memory(step):
    program = f"""
    x = ten.zeros(1000)
    for number in range(1, 1_000_001):
        {step}
        if number % 250_000 == 0:
            print(megabytes())
    print(x[-1].item())
    """
    *sizes, last = map(float, output_of(RESIDENT + program, timeout=1800))
    assert last == 1e6
    assert sizes[-1] - sizes[0] < 5


def test_unloaded_code_leaves_nothing_and_other_code_stays():
    program = """
    import ctypes
    from tenfold._backends.cpu import jit
    def load():
        return jit.Unit(lambda: ("define i64 @seven() { ret i64 7 }", ["seven"])).code
    kept = load()
    all(load() for _ in range(500))
    before = megabytes()
    all(load() for _ in range(2000))
    print(megabytes() - before < 6, ctypes.CFUNCTYPE(ctypes.c_int64)(kept.addresses[0])())
    """
    assert output_of(RESIDENT + program) == ["True", "7"]


@pytest.mark.endurance
def test_10_000_kernels_in_flat_memory():
    program = """
    import itertools
    a, count = np.arange(100.0), 0
    functions = [np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.copysign, np.fmax]
    for number, chain in enumerate(itertools.islice(itertools.product(functions, repeat=5), 10_000), 1):
        x, expected = ten.asarray(a), a
        for place, function in enumerate(chain):
            x, expected = function(x, place + 0.5), function(expected, place + 0.5)
        with ten.profile() as profile:
            assert np.array_equal(x, expected)
        count += profile.compilations
        if number % 2500 == 0:
            print(megabytes())
    print(count)
    """
    *sizes, count = map(int, output_of(RESIDENT + program, timeout=1800))
    assert count == 10_000
    assert sizes[-1] - sizes[0] < 20, sizes

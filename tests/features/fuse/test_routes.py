"""Large whole-array work goes to traces, and loops and small arrays go to the compiler."""

import numpy as np
import pytest

import tenfold as ten
from tests.support.loop_oracle import fresh, reals

pytestmark = pytest.mark.usefixtures("compiled")

LARGE = 300_001


def whole(x):
    return (x * 2 + 1) * x


def steps(x):
    for _ in range(3):
        x = x * 0.5 + 1
    return x


def elements(x):
    for i in range(1, 101):
        x[i] += x[i - 1]
    return x


def rows(x):
    table = x[:1001].reshape(-1, 7)
    for i in range(1, len(table)):
        table[i] += table[i - 1]
    return table


def route_of(fused, size):
    fused(reals(size))  # the first call looks for traces, and runs what it does not trace on NumPy
    with ten.profile() as profile:
        result = fused(reals(size))
    assert type(result) is np.ndarray
    np.testing.assert_allclose(result, fused.__wrapped__(reals(size)), rtol=1e-14)
    return {(True, False): "traces", (False, True): "compiler"}[profile.launches > 0, profile.regions > 0]


@pytest.mark.parametrize(
    ("function", "size", "route"),
    [
        (whole, 8, "compiler"),
        (whole, LARGE, "traces"),
        (steps, 1001, "compiler"),
        (steps, LARGE, "traces"),
        (elements, LARGE, "compiler"),
        (rows, LARGE, "compiler"),
    ],
)
def test_the_route(function, size, route):
    assert route_of(ten.fuse(fresh(function)), size) == route


def test_each_call_has_its_own_route():
    fused = ten.fuse(fresh(whole))
    routes = [route_of(fused, size) for size in (8, 8, LARGE, 8, LARGE)]
    assert routes == ["compiler", "compiler", "traces", "compiler", "traces"]


@pytest.mark.parametrize("function", [whole, steps, elements])
def test_tensors_in_give_tensors_out(function):
    fused = ten.fuse(fresh(function))
    fused(reals(101)), fused(reals(101))  # so that a compiled version is ready
    result = fused(ten.asarray(reals(101)))
    assert type(result) is ten.Tensor
    np.testing.assert_allclose(np.asarray(result), function(reals(101)), rtol=1e-14)


@pytest.mark.parametrize(
    "hold",
    [lambda x: [x], lambda x: {0: x}, lambda x: [*[np.ones(3)] * 20, x]],
    ids=["a list", "a dict", "late in a list"],
)
def test_a_tensor_in_a_container_gives_tensors_out(hold):
    fused = ten.fuse(fresh(lambda held, x: (held[len(held) - 1] + 1, x * 2)))
    assert [type(each) for each in fused(hold(reals(3)), reals(3))] == [np.ndarray] * 2
    assert [type(each) for each in fused(hold(ten.asarray(reals(3))), reals(3))] == [ten.Tensor] * 2


def test_a_list_that_holds_itself_can_be_routed():
    held = [reals(5)]
    held.append(held)
    np.testing.assert_array_equal(ten.fuse(lambda held: held[0] + 1)(held), reals(5) + 1)

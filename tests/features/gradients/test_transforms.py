"""Gradients as users ask for them. `thrice` takes each route: on tensors, recorded, and replayed."""

import collections
import functools
import logging
import math
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special

import tenfold as ten
from tenfold._features.gradients import checkpoints
from tests.features.gradients.differences import assert_near, check

X = np.array([0.5, -1.0, 2.0])
Pair = collections.namedtuple("Pair", "a b")


def thrice(function, *arguments, **keywords):
    first, *others = (function(*arguments, **keywords) for _ in range(3))
    for other in others:
        assert repr(other) == repr(first)
    return first


def test_nests_and_kinds_of_result():
    def f(p, scale, *, power):
        return (p["w"][0] ** power).sum() * scale + p["w"][1].a * p["w"][1].b.sum(), {
            "seen": p["w"][0] * 2,
            "name": "f",
        }

    p = {"w": [X.astype("f4"), Pair(2.0, np.array(3.0))], "unused": np.ones(2), "none": None}
    (value, extra), (found, of_scale) = thrice(ten.value_and_grad(f, (0, 1), has_aux=True), p, 2.0, power=2)
    assert (value, of_scale, extra["name"]) == (16.5, 5.25, "f") and type(extra["seen"]) is np.ndarray
    assert found["w"][0].dtype == "f4" and found["w"][0].tolist() == [2, -4, 8] and found["w"][0].flags.writeable
    assert found["w"][1] == Pair(3, 2) and not found["unused"].any() and found["none"] is None


def test_tensors_give_tensors(backend):
    found = thrice(ten.grad(lambda x: (x**3).sum()), ten.asarray(X) * 1)
    assert type(found) is ten.Tensor and found.tolist() == (3 * X**2).tolist()


def test_an_argument_is_neither_written_nor_confused_with_its_other_names():
    def f(x, y):
        x *= y
        return (x * X).sum()

    assert thrice(ten.grad(f), X, X).tolist() == (X * X).tolist() and X.tolist() == [0.5, -1, 2]


def test_later_calls_are_one_launch_and_see_what_has_changed():
    data, calls = np.ones(3), []

    def f(x, k):
        return (np.sin(x * data) * k).sum()

    for k in (1.0, 2.0, 3.0):
        data[:] = k
        with ten.profile() as report:
            found = ten.grad(lambda x: f(x, k))(X)  # noqa: B023
        calls.append((report.launches, report.plans))
        assert_near(found, np.cos(X * k) * k * k)
    assert calls[0][0] == 0 and calls[2] == (1, 0)


def test_jacobians_hessians_and_their_forms():
    assert_near(thrice(ten.hessian(scipy_free_rosen), X), scipy.optimize.rosen_hess(X))
    (by_x, by_k), second = thrice(ten.jacobian(lambda x, k: (np.outer(x, x) * k, x.sum()), (0, 1)), X, 2.0)
    assert by_x.shape == (3, 3, 3) and np.array_equal(by_k, np.outer(X, X)) and second[1] == 0
    assert_near(ten.grad(lambda x: np.trace(ten.hessian(lambda y: (y**4).sum())(x)))(X), 24 * X)
    assert ten.jvp(lambda x: (x * x, 7), (X,), (X,), has_aux=True)[2] == 7
    value, pullback = ten.vjp(lambda p: {"y": p[0] * p[1]}, [X, X])
    assert [pullback({"y": value["y"] * k})[0][1][2] for k in (1, 2)] == [8, 16]


def scipy_free_rosen(x):
    return sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_inner_derivatives_do_not_confuse_their_arguments():
    assert thrice(ten.grad(lambda x: x * ten.grad(lambda y: x + y)(x)), 3.0) == 1
    assert thrice(ten.grad(lambda x: ten.jvp(lambda y: x * y * y if y > x else y, (x + 1,), (1.0,))[1]), 3.0) == 14
    assert ten.grad(lambda x: ten.vjp(lambda y: x * y * y, x)[1](1.0)[0])(3.0) == 12


def test_with_fuse_skeletons_and_pickle():
    expected = scipy.optimize.rosen_der(X)

    @ten.skeleton
    def step(x):
        x -= 0.001 * ten.grad(scipy_free_rosen)(x)

    @ten.fuse
    def descend(x):
        for _ in range(3):
            x = x - 0.001 * ten.grad(scipy_free_rosen)(x)
        return x

    y = X.copy()
    for _ in range(3):
        step(y)
    assert_near(y, descend(X))
    assert step.cache_info().misses == 1 and step.explain(y).kernels
    for wrap in (ten.fuse, ten.skeleton):
        assert_near(thrice(ten.grad(wrap(scipy_free_rosen)), X), expected)
        assert_near(thrice(wrap(ten.grad(scipy_free_rosen)), X), expected)
    slot = ten.slot(3)
    assert_near(ten.Skeleton([slot], ten.grad(scipy_free_rosen)(slot))(X), expected)
    assert_near(pickle.loads(pickle.dumps(ten.grad(scipy_free_rosen)))(X), expected)


def test_scipy_minimises_a_function_that_returns_a_float():
    found = scipy.optimize.minimize(ten.value_and_grad(lambda x: float(scipy_free_rosen(x))), X, jac=True)
    assert found.success and np.allclose(found.x, 1)


class Model:
    def __init__(self):
        self.data, self.losses = np.arange(3.0), []

    def __call__(self, x, shift=0):
        residual = self.data - shift
        residual -= x
        self.last = residual
        loss = math.sqrt(np.array([residual[0], *residual[1:]]) @ residual)
        self.losses.append(loss.item())
        return np.float64(loss)


def test_objects_new_arrays_and_math():
    model = Model()
    assert_near(thrice(ten.grad(functools.partial(model, shift=1)), X), (X - [-1, 0, 1]) / np.sqrt(4.25))
    assert np.allclose(model.losses, np.sqrt(4.25)) and np.array_equal(model.last, [-1.5, 1, -1])


def test_branches_and_loops_on_values():
    def root(a):
        x = a
        while abs(x * x - a) > 1e-14 and not math.isnan(x):
            x = (x + a / x) / 2
        return x * X[int(x)] + max(x, 0.1)

    for a, factor in ((2.0, -1), (5.0, 2), (2.0, -1)):
        assert_near(ten.grad(root)(a), (factor + 1) / 2 / a**0.5)


def test_printing_happens_at_every_call(capsys, caplog):
    def f(x):
        loss = (x * x).sum()
        print(f"{loss:.2f} %.1f" % loss, float(loss), round(float(loss), 1), x, np.linalg.cond(np.diag(x)))
        logging.warning("%.3f", loss)
        return loss

    assert thrice(ten.grad(f), X).tolist() == [1, -2, 4]
    assert capsys.readouterr().out == f"5.25 5.2 5.25 5.2 {X} 4.0\n" * 3 and "5.250" in caplog.text


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_unused_branch_gives_no_nan(backend):
    def distances(x):
        return np.sqrt((x[:, None] - x) ** 2)[np.triu_indices(3, 1)].sum()

    x = np.array([0.0, -1, 4])
    f = lambda x: np.where(x > 0, np.sqrt(x) * np.log(x), 0).sum()  # noqa: E731
    assert_near(thrice(ten.grad(f), x), [0, 0, (np.log(4) / 2 + 1) / 2])
    assert_near(np.diag(ten.hessian(f)(x)), [0, 0, -np.log(4) / 32])
    assert_near(ten.jvp(f, (x,), (x * 0 + 1,))[1], (np.log(4) / 2 + 1) / 2)
    assert_near(ten.grad(distances)(x), [0, -2, 2])
    assert np.isnan(ten.grad(lambda x: np.sqrt(x) ** 2)(0.0))  # no choice has made this zero


def test_second_derivatives_survive_a_gradient_that_is_zero():
    assert np.diag(
        ten.hessian(lambda x: (np.where(x > 0, np.sin(x), 0) - np.sin(X))[::2] @ (np.sin(x) - np.sin(X))[::2])(X)
    ) == pytest.approx(2 * np.cos(X) ** 2 * [1, 0, 1])


def test_the_conventions_for_ties_and_complex_numbers():
    ties = np.array([1.0, 1, 0])
    assert ten.grad(np.max)(ties).tolist() == [0.5, 0.5, 0]
    assert ten.grad(lambda x: (np.maximum(x, 0) + 10 * abs(x) + 100 * np.clip(x, -1, 1)).sum())(ties).tolist() == [
        61,
        61,
        100.5,
    ]
    assert ten.grad(lambda z: abs(z) ** 2)(3 + 4j) == pytest.approx(6 - 8j)
    assert ten.grad(lambda z: z * z, holomorphic=True)(3 + 4j) == 6 + 8j
    assert np.array_equal(ten.grad(lambda a: np.linalg.eigvalsh(a).sum())(np.eye(3)), np.eye(3))


OUTSIDE = np.zeros(3)


def writes_outside(x):
    OUTSIDE[1:] = x[1:]
    return OUTSIDE.sum()


def writes_an_element(x):
    OUTSIDE[0] = x[0]
    return OUTSIDE.sum()


def adds_to_outside(x):
    np.add(OUTSIDE, x, out=OUTSIDE)
    return OUTSIDE.sum()


def swallows(x):
    try:
        return scipy.linalg.norm(x)
    except Exception:
        return x[0]


def computes_with_a_float(x):
    return x[0] * float(x[1])


def calls_a_library(x):
    return scipy.linalg.expm(np.diag(x)).sum()


def calls_a_ufunc(x):
    return scipy.special.cbrt(x).sum() + x[0]


def calls_numpy(x):
    return np.linalg.eigvals(np.diag(x)).real.sum() + x[0]


def views_bytes(x):
    return x.view(np.int64).view(float).sum()


def makes_a_list(x):
    return sum(x.tolist())


@pytest.mark.parametrize(
    "function, line, cure",
    [
        *[(each, 1, "make that array inside") for each in (writes_outside, writes_an_element, adds_to_outside)],
        (computes_with_a_float, 1, "Leave out float"),
        *[(each, 1, "custom_vjp") for each in (calls_a_library, calls_a_ufunc, calls_numpy, views_bytes, makes_a_list)],
        (swallows, 2, "custom_vjp"),
    ],
)
def test_a_gradient_is_never_partial(function, line, cure):
    for _ in range(3):
        with pytest.raises(
            ten.GradientError, match=rf"test_transforms.py:{function.__code__.co_firstlineno + line}\b.*{cure}"
        ):
            ten.grad(function)(X)
    assert not OUTSIDE.any()


def test_stop_gradient_lets_a_value_go_anywhere():
    assert_near(thrice(ten.grad(lambda x: (x * scipy.linalg.norm(ten.stop_gradient(x))).sum()), X), [5.25**0.5] * 3)
    assert thrice(ten.grad(lambda x: x * ten.stop_gradient({"x": x})["x"]), 3.0) == 3 and ten.stop_gradient(X) is X


@functools.partial(ten.custom_vjp, nondiff_argnums=(0,))
def bessel(order, x, scale=1.0):
    return scipy.special.jv(order, x) * scale, "done"


bessel.defvjp(
    lambda order, x, scale: (bessel(order, x, scale), (x, scale)),
    lambda order, kept, g: (g[0] * scipy.special.jvp(order, kept[0]) * kept[1], None),
)


def test_a_custom_derivative():
    f = lambda x: bessel(1, 2 * x, scale=3.0)[0]  # noqa: E731
    expected = 6 * scipy.special.jvp(1, 2 * X)
    assert_near(thrice(ten.grad(lambda x: f(x).sum()), X), expected)
    assert_near(ten.jacobian(lambda k: f(X * k))(1.0), expected * X)
    with pytest.raises(ten.GradientError, match="backward function of bessel"):
        ten.hessian(lambda x: f(x).sum())(X)
    wrong = ten.custom_vjp(np.sum)
    with pytest.raises(ten.GradientError, match="defvjp"):
        ten.grad(wrong)(X)
    wrong = ten.custom_vjp(lambda x: x.sum())
    wrong.defvjp(lambda x: (x.sum(), None), lambda kept, g: (g,))
    with pytest.raises(ten.ShapeError, match=r"shape \(\) for \(3,\)"):
        ten.grad(wrong)(X)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: ten.grad(np.sin)(X), "one number.*jacobian"),
        (lambda: ten.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: ten.grad(np.sin)(1), "Write 1.0"),
        (lambda: ten.grad(np.sin)("1"), "not a str"),
        (lambda: ten.grad(np.sin)(1j), "holomorphic"),
        (lambda: ten.grad(np.argmax)(X), "floating result"),
        (lambda: ten.grad(np.sin, 1)(1.0), "argnums"),
        (lambda: ten.grad(np.sin, has_aux=True)(1.0), "a pair"),
        (lambda: ten.grad(3), "needs a function"),
        (lambda: ten.jvp(np.sin, X, X), "a tuple"),
        (lambda: ten.jvp(np.sin, (X,), (X[1:],)), "shapes"),
        (lambda: ten.vjp(np.sin, X)[1]([X]), "same tuples"),
    ],
)
def test_bad_calls(call, words):
    for _ in range(2):
        with pytest.raises(ten.TenfoldError, match=words):
            call()


def simulate(k, u, steps, branches=False):
    history, total = np.zeros(steps), 0
    for step in range(steps):
        u = u + 0.01 * np.sin(k * np.roll(u, 1))
        history[step] = u[0]
        if not branches or u[1] > -99:
            total = total + u[1] * step
    return (u * u).sum() + total / steps + history.var(), u


@pytest.mark.parametrize("branches", [False, True])
def test_checkpoints_change_no_gradient(monkeypatch, backend, branches):
    u, function = np.linspace(0, 1, 20), ten.value_and_grad(simulate, (0, 1), has_aux=True)
    expected = function(1.5, u, 40, branches) if backend == "never" else None
    monkeypatch.setattr(checkpoints, "LEAST_BYTES", 0)
    with ten.profile() as report:
        (value, last), found = ten.value_and_grad(lambda *x: simulate(*x), (0, 1), True)(1.5, u, 40, branches)
    assert "a loop and its gradient" in str(report)
    assert_near(np.append(last, value), np.append(*simulate(1.5, u, 40)[::-1]))
    if expected:
        assert_near(np.append(*found), np.append(*expected[1]))
        check(lambda k, u: simulate(k, u, 33, branches)[0], np.array(1.5), u)
    else:
        assert_near(found[0], (simulate(1.5 + 1e-6, u, 40)[0] - simulate(1.5 - 1e-6, u, 40)[0]) / 2e-6)


@pytest.mark.parametrize("branches", [False, True])
def test_a_long_loop_takes_memory_as_the_root_of_its_steps(monkeypatch, branches):
    monkeypatch.setattr(checkpoints, "LEAST_BYTES", 0)
    u, peaks = np.ones(50_000), []
    for steps in (32, 192):
        tracemalloc.start()
        with ten.options(compile="never"):
            ten.grad(lambda k, steps: simulate(k, u, steps, branches)[0])(1.0, steps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 3.5 * peaks[0]  # six times the steps


def test_permutations_and_choices():
    rng, table = ten.random.default_rng(0), np.arange(12).reshape(3, 4)
    assert sorted(rng.permutation(50).tolist()) == [*range(50)] != rng.permutation(50).tolist()
    assert sorted(rng.permutation(table, axis=1).T.tolist()) == table.T.tolist()
    p = [0.5, 0, 0.2, 0.3]
    assert np.allclose(np.bincount(rng.choice(4, 20_000, p=p)) / 20_000, p, atol=0.02)
    firsts = [rng.choice(4, 3, False, p).tolist() for _ in range(200)]
    assert all(sorted(each) == [0, 2, 3] for each in firsts) and 80 < [each[0] for each in firsts].count(0) < 120
    assert rng.choice(table, (2, 5), axis=1).shape == (3, 2, 5) and rng.choice(7).shape == ()
    for keywords in ({"size": 5, "replace": False}, {"p": [1, 1, 1, 1]}, {"size": 4, "replace": False, "p": p}):
        with pytest.raises(ten.ArgumentError):
            rng.choice(4, **keywords)

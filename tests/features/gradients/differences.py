"""Checking derivatives against central differences of NumPy's own results."""

import numpy as np

import tenfold as ten

STEP = 1e-5


def random_like(x, seed=1):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *np.shape(x)))
    return real + 1j * imaginary if np.iscomplexobj(x) else real


def difference(function, xs, vs):
    ahead, behind = (function(*[x + sign * STEP * v for x, v in zip(xs, vs, strict=True)]) for sign in (1, -1))
    return (np.asarray(ahead) - np.asarray(behind)) / (2 * STEP)


def dot(xs, ys):
    return sum(np.sum(x * y).real for x, y in zip(xs, ys, strict=True))


def assert_near(found, expected):
    scale = max(np.abs(expected).max(initial=0), 1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-6 * scale)


def check(function, *xs):
    """Both modes, by both routes, and second derivatives, in random directions."""
    vs, everything = [random_like(x, seed) for seed, x in enumerate(xs)], tuple(range(len(xs)))
    value = np.asarray(function(*[x.copy() for x in xs]))
    weights, change = random_like(value, 9), difference(function, xs, vs)

    def loss(*xs):
        result = function(*xs) * weights
        return np.sum(np.real(result + result * result / 8))

    def slope(*xs):
        return dot(ten.grad(loss, everything)(*xs), vs)

    found, tangent = ten.jvp(function, xs, vs)
    assert_near(found, value)
    assert_near(tangent, change)
    gradients = ten.vjp(function, *xs)[1](weights)
    assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in xs]
    assert_near(dot(gradients, vs), dot([change], [weights]))
    assert_near(slope(*xs), difference(loss, xs, vs))
    assert_near(dot(ten.grad(slope, everything)(*xs), vs), difference(slope, xs, vs))

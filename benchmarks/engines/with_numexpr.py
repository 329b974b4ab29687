"""numexpr for the element-wise parts. Its reductions use one thread and lose digits, so NumPy does those."""

import math

import numpy as np
import scipy.special
from numexpr import evaluate

from benchmarks.engines import Engine
from benchmarks.workloads.core import EPSILON, GELU_CUBIC, GELU_SCALE, INTEREST, VOLATILITY
from benchmarks.workloads.fields import TAPS


def _single(**numbers):
    """numexpr reads a literal as a double, which would widen the whole expression."""
    return {name: np.float32(number) for name, number in numbers.items()}


def start_up(x):
    return evaluate("x * x - x", {"x": x})


def axpy(a, b, c, d, e):
    return evaluate("a * b + c * d - e", {"a": a, "b": b, "c": c, "d": d, "e": e})


def black_scholes(spot, strike, years):
    names = {"spot": spot, "strike": strike, "years": years, "r": INTEREST, "v": VOLATILITY, "half": math.sqrt(0.5)}
    upper = evaluate("half * (log(spot / strike) + (r + 0.5 * v * v) * years) / (v * sqrt(years))", names)
    lower = evaluate("upper - half * v * sqrt(years)", {**names, "upper": upper})
    names.update(upper=scipy.special.erf(upper, out=upper), lower=scipy.special.erf(lower, out=lower))
    return evaluate("spot * (0.5 + 0.5 * upper) - strike * exp(-r * years) * (0.5 + 0.5 * lower)", names)


def gelu(x):
    names = {"x": x, **_single(half=0.5, scale=GELU_SCALE, cubic=GELU_CUBIC)}
    return evaluate("half * x * (1 + tanh(scale * (x + cubic * x * x * x)))", names)


def softmax(logits):
    weights = evaluate("exp(logits - top)", {"logits": logits, "top": logits.max(axis=-1, keepdims=True)})
    return evaluate("weights / total", {"weights": weights, "total": weights.sum(axis=-1, keepdims=True)}, out=weights)


def layer_norm(x, gain, bias):
    names = {"x": x, "gain": gain, "bias": bias, "mean": x.mean(axis=-1, keepdims=True)}
    squares = evaluate("(x - mean) ** 2", names)
    names["deviation"] = np.sqrt(squares.mean(axis=-1, keepdims=True) + EPSILON)
    return evaluate("(x - mean) / deviation * gain + bias", names, out=squares)


def kmeans_assign(points, centres):
    return evaluate("(p - c) ** 2", {"p": points[:, None], "c": centres[None]}).sum(axis=-1).argmin(axis=1)


def jacobi(grid):
    names = {"c": grid[1:-1, 1:-1], "n": grid[:-2, 1:-1], "s": grid[2:, 1:-1], "w": grid[1:-1, :-2]}
    return evaluate("0.2 * (c + n + s + w + e)", {**names, "e": grid[1:-1, 2:]})


def transpose_add(matrix):
    return evaluate("matrix + transposed", {"matrix": matrix, "transposed": matrix.T})


def fir_filter(signal, taps):
    names = {f"x{k}": signal[k : len(signal) - TAPS + 1 + k] for k in range(TAPS)}
    names |= {f"t{k}": taps[k] for k in range(TAPS)}
    return evaluate(" + ".join(f"t{k} * x{k}" for k in range(TAPS)), names)


def periodogram(times, values, frequencies):
    names = {"v": values, "t": times, "w": -2j * math.pi * frequencies[:, None]}
    return abs(evaluate("v * exp(w * t)", names).sum(axis=1)) ** 2


def kernel_density(samples, grid):
    terms = evaluate("exp(-0.5 * ((g - s) / 0.2) ** 2)", {"g": grid[:, None], "s": samples})
    return terms.mean(axis=1) / (0.2 * math.sqrt(2 * math.pi))


def moments(table):
    names = {"x": table, "m": table.mean(axis=0)}
    variance, third, fourth = (evaluate(f"(x - m) ** {power}", names).mean(axis=0) for power in (2, 3, 4))
    return third / variance**1.5, fourth / variance**2 - 3


def adam(weights, gradient, mean, spread):
    names = {"w": weights, "g": gradient, "m": mean, "s": spread, **_single(a=0.9, b=0.1, c=0.999, d=0.001, e=1e-8)}
    names.update(m=evaluate("a * m + b * g", names), s=evaluate("c * s + d * g * g", names))
    return evaluate("w - d * m / (sqrt(s) + e)", names), names["m"], names["s"]


ENGINE = Engine(lambda formula: globals().get(formula.__name__))

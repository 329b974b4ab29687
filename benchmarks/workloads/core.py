"""What is timed. To add a workload, write a function of an array namespace `xp` and its inputs, and decorate it.

numexpr and Numba cannot run array code, so they time only the workloads that their own modules spell out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads.inputs import Inputs

Function = Callable[..., Any]


class Workload(NamedTuple):
    name: str
    formula: Function
    inputs: Callable[[Inputs], list[np.ndarray]]
    tolerance: float  # for floats, the worst error over the largest magnitude; for integers, the share that may differ


WORKLOADS: dict[str, Workload] = {}

INTEREST, VOLATILITY = 0.02, 0.3
GELU_SCALE, GELU_CUBIC = 0.7978845608028654, 0.044715
EPSILON = 1e-5


def timed(inputs: Callable[[Inputs], list[np.ndarray]], *, tolerance: float) -> Callable[[Function], Function]:
    def add(formula: Function) -> Function:
        WORKLOADS[formula.__name__] = Workload(formula.__name__, formula, inputs, tolerance)
        return formula

    return add


@timed(lambda make: [make.normal(make.shape(8_000_000)) for _ in "abcde"], tolerance=1e-4)
def axpy(xp, a, b, c, d, e):
    return a * b + c * d - e


@timed(lambda make: [make.uniform(1, top, make.shape(2_000_000), np.float64) for top in (90, 90, 5)], tolerance=1e-12)
def black_scholes(xp, spot, strike, years):
    def normal_distribution(z):
        return 0.5 + 0.5 * xp.erf(z * math.sqrt(0.5))

    deviation = VOLATILITY * xp.sqrt(years)
    upper = (xp.log(spot / strike) + (INTEREST + 0.5 * VOLATILITY * VOLATILITY) * years) / deviation
    delta, exercised = normal_distribution(upper), normal_distribution(upper - deviation)
    return spot * delta - strike * xp.exp(-INTEREST * years) * exercised


@timed(lambda make: [make.normal(make.shape(8_000_000))], tolerance=1e-5)
def gelu(xp, x):
    return 0.5 * x * (1.0 + xp.tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x)))


@timed(lambda make: [make.normal(make.shape(4096, 1024))], tolerance=1e-5)
def softmax(xp, logits):
    weights = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


@timed(lambda make: [make.normal(make.shape(*shape)) for shape in [(8192, 768), (768,), (768,)]], tolerance=1e-5)
def layer_norm(xp, x, gain, bias):
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + EPSILON) * gain + bias


@timed(lambda make: [make.uniform(0, 1, make.shape(16_000_000))], tolerance=1e-5)
def full_sum(xp, x):
    return xp.sum(x)


@timed(lambda make: [make.uniform(9, 11, make.shape(16384, 1024))], tolerance=1e-4)
def column_stats(xp, table):
    return xp.sum(table, axis=0), xp.var(table, axis=0)


@timed(lambda make: [make.normal(make.shape(16384, 1024))], tolerance=0)
def argmax_rows(xp, scores):
    return xp.argmax(scores, axis=1)


@timed(lambda make: [make.normal((make.scaled(rows), 16)) for rows in (20000, 64)], tolerance=5e-4)
def kmeans_assign(xp, points, centres):
    offsets = points[:, None, :] - centres[None, :, :]
    return xp.argmin(xp.sum(offsets * offsets, axis=-1), axis=1)


@timed(lambda make: [make.normal(make.shape(2048, 2048), np.float64)], tolerance=1e-12)
def jacobi(xp, grid):
    return 0.2 * (grid[1:-1, 1:-1] + grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:])


@timed(lambda make: [make.normal(make.shape(3000, 3000))], tolerance=1e-4)
def transpose_add(xp, matrix):
    return matrix + matrix.T


@timed(lambda make: [make.normal(make.shape(8_000_000))], tolerance=1e-3)
def cumsum(xp, x):
    return xp.cumulative_sum(x, axis=0)


@timed(lambda make: [make.normal(make.shape(1024, 8192))], tolerance=1e-3)
def top_k(xp, scores):
    values, places = xp.top_k(scores, 10)
    return values, places


@timed(lambda make: [make.normal((50000, 128)), make.integers(50000, (make.scaled(8192), 32))], tolerance=1e-4)
def embedding_mean(xp, table, words):
    vectors = xp.take(table, xp.reshape(words, (-1,)), axis=0)
    return xp.mean(xp.reshape(vectors, (*words.shape, -1)), axis=1)


@timed(
    lambda make: [np.zeros(1024, np.float32), *[make.uniform(0, 1, make.shape(8_000_000)) for _ in "xw"]],
    tolerance=1e-4,
)
def histogram(xp, bins, x, weights):
    return xp.scatter(bins, xp.astype(x * 1024.0, xp.int64), weights, op="add")


@timed(
    lambda make: [make.normal(shape) for shape in [(make.scaled(1024), 1024), (1024, 1024), (1024,)]], tolerance=1e-5
)
def matmul_relu(xp, x, weights, bias):
    return xp.maximum(x @ weights + bias, 0.0)


@timed(lambda make: [make.uniform(0, 1, make.shape(512, 512)) for _ in "ab"], tolerance=1e-4)
def min_plus(xp, a, b):
    return xp.min(a[:, :, None] + b[None, :, :], axis=1)

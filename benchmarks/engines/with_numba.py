"""Threaded loops written out for Numba, with the arithmetic of the NumPy code.

They take the liberties that tenfold does: a sum may be reordered, and a small power is made of products and a root.
"""

import math

import numpy as np
from numba import prange

from benchmarks.engines import Engine, numba_fields
from benchmarks.engines.numba_tools import kernel, plus, single
from benchmarks.workloads.core import EPSILON, GELU_CUBIC, GELU_SCALE, INTEREST, VOLATILITY

BLOCK = 64


@kernel
def start_up(x):
    return x * x - x


@kernel
def axpy(a, b, c, d, e):
    return a * b + c * d - e


@kernel
def black_scholes(spot, strike, years):
    prices = np.empty_like(spot)
    for i in prange(len(spot)):
        deviation = VOLATILITY * math.sqrt(years[i])
        upper = (math.log(spot[i] / strike[i]) + (INTEREST + 0.5 * VOLATILITY * VOLATILITY) * years[i]) / deviation
        delta = 0.5 + 0.5 * math.erf(upper * math.sqrt(0.5))
        exercised = 0.5 + 0.5 * math.erf((upper - deviation) * math.sqrt(0.5))
        prices[i] = spot[i] * delta - strike[i] * math.exp(-INTEREST * years[i]) * exercised
    return prices


@kernel
def gelu(x):
    return single(0.5) * x * (single(1) + np.tanh(single(GELU_SCALE) * (x + single(GELU_CUBIC) * x * x * x)))


@kernel
def softmax(logits):
    weights = np.empty_like(logits)
    for i in prange(len(logits)):
        top, total = logits[i, 0], single(0)
        for j in range(logits.shape[1]):
            top = max(top, logits[i, j])
        for j in range(logits.shape[1]):
            weights[i, j] = np.exp(logits[i, j] - top)
            total = plus(total, weights[i, j])
        for j in range(logits.shape[1]):
            weights[i, j] /= total
    return weights


@kernel
def layer_norm(x, gain, bias):
    result = np.empty_like(x)
    rows, columns = x.shape
    for i in prange(rows):
        total, squares = single(0), single(0)
        for j in range(columns):
            total = plus(total, x[i, j])
        mean = total / single(columns)
        for j in range(columns):
            squares = plus(squares, (x[i, j] - mean) * (x[i, j] - mean))
        deviation = np.sqrt(squares / single(columns) + single(EPSILON))
        for j in range(columns):
            result[i, j] = (x[i, j] - mean) / deviation * gain[j] + bias[j]
    return result


@kernel
def _sum_by_blocks(x):
    # One running float32 total would miss the tolerance.
    total = 0.0
    for block in prange((len(x) + 4095) // 4096):
        values, part = x[block * 4096 : (block + 1) * 4096], single(0)
        for i in range(len(values)):
            part = plus(part, values[i])
        total += part
    return total


def full_sum(x):
    return single(_sum_by_blocks(x))


@kernel
def column_stats(table):
    rows, columns = table.shape
    parts = np.zeros((BLOCK, columns), table.dtype)
    for part in prange(BLOCK):
        for i in range(part * rows // BLOCK, (part + 1) * rows // BLOCK):
            for j in range(columns):
                parts[part, j] += table[i, j]
    totals = parts.sum(axis=0)
    means = totals / single(rows)
    squares = np.zeros((BLOCK, columns), table.dtype)
    for part in prange(BLOCK):
        for i in range(part * rows // BLOCK, (part + 1) * rows // BLOCK):
            for j in range(columns):
                squares[part, j] += (table[i, j] - means[j]) * (table[i, j] - means[j])
    return totals, squares.sum(axis=0) / single(rows)


@kernel
def argmax_rows(scores):
    positions = np.empty(len(scores), np.int64)
    for i in prange(len(scores)):
        best, position = scores[i, 0], 0
        for j in range(1, scores.shape[1]):
            if scores[i, j] > best:
                best, position = scores[i, j], j
        positions[i] = position
    return positions


@kernel
def kmeans_assign(points, centres):
    labels = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        least, label = np.finfo(np.float32).max, 0
        for k in range(len(centres)):
            distance = single(0)
            for j in range(points.shape[1]):
                distance = plus(distance, (points[i, j] - centres[k, j]) * (points[i, j] - centres[k, j]))
            if distance < least:
                least, label = distance, k
        labels[i] = label
    return labels


@kernel
def jacobi(grid):
    result = np.empty((grid.shape[0] - 2, grid.shape[1] - 2))
    for i in prange(len(result)):
        above, row, below = grid[i], grid[i + 1], grid[i + 2]
        for j in range(result.shape[1]):
            result[i, j] = 0.2 * (row[j + 1] + above[j + 1] + below[j + 1] + row[j] + row[j + 2])
    return result


@kernel
def transpose_add(matrix):
    result, edge = np.empty_like(matrix), len(matrix)
    for block in prange((edge + BLOCK - 1) // BLOCK):
        for left in range(0, edge, BLOCK):
            for i in range(block * BLOCK, min((block + 1) * BLOCK, edge)):
                for j in range(left, min(left + BLOCK, edge)):
                    result[i, j] = matrix[i, j] + matrix[j, i]
    return result


@kernel
def cumsum(x):
    return np.cumsum(x)


@kernel
def embedding_mean(table, words):
    result = np.zeros((len(words), table.shape[1]), single)
    for i in prange(len(words)):
        for word in words[i]:
            for j in range(table.shape[1]):
                result[i, j] += table[word, j]
        for j in range(table.shape[1]):
            result[i, j] /= words.shape[1]
    return result


@kernel
def histogram(bins, x, weights):
    copies = np.zeros((BLOCK, len(bins)), single)
    for block in prange(BLOCK):
        for i in range(block * len(x) // BLOCK, (block + 1) * len(x) // BLOCK):
            copies[block, int(x[i] * single(1024))] += weights[i]
    return bins + copies.sum(axis=0)


ENGINE = Engine(lambda formula: (vars(numba_fields) | globals()).get(formula.__name__))

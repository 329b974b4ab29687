"""The loops for Numba with fast maths, and some with another algorithm. tenfold may use neither."""

import importlib
import math

import numpy as np
from numba import prange

from benchmarks.engines import Engine
from benchmarks.engines.numba_tools import OPTIONS, PARTS, kernel, single
from benchmarks.workloads.fields import BINOMIAL

OPTIONS["fastmath"] = True
_exact = importlib.import_module("benchmarks.engines.with_numba").ENGINE


@kernel
def gaussian_blur(image):
    (height, width), result = image.shape, np.empty_like(image)
    for i in prange(height):
        line = np.zeros(width + 4, single)
        for k in range(5):
            row, weight, inside = image[min(max(i + k - 2, 0), height - 1)], single(BINOMIAL[k]), line[2:-2]
            for j in range(width):
                inside[j] += weight * row[j]
        line[0] = line[1] = line[2]
        line[width + 2] = line[width + 3] = line[width + 1]
        for j in range(width):
            total = single(0)
            for k in range(5):
                total += single(BINOMIAL[k]) * line[j + k]
            result[i, j] = total
    return result


@kernel
def game_of_life(board):
    (height, width), result = board.shape, np.empty_like(board)
    for i in prange(height):
        above, row, below, sums = (
            board[np.int64(i) - 1],
            board[i],
            board[(i + 1) % height],
            np.empty(width + 2, np.uint8),
        )
        for j in range(width):
            sums[j + 1] = above[j] + row[j] + below[j]
        sums[0], sums[width + 1] = sums[width], sums[1]
        for j in range(width):
            total = np.uint8(sums[j] + sums[j + 1] + sums[j + 2])
            result[i, j] = (total == 3) | ((total == 4) & (row[j] == 1))
    return result


@kernel
def lennard_jones(atoms):
    result, columns = np.empty(len(atoms), single), atoms.T.copy()
    for i in prange(len(atoms)):
        total = single(0)
        for j in range(len(atoms)):
            square = single(0.8)
            for k in range(3):
                offset = columns[k, i] - columns[k, j]
                offset -= single(20) * np.rint(offset / single(20))
                square += offset * offset
            sixth = single(1) / (square * square * square)
            total += single(4) * (sixth * sixth - sixth)
        result[i] = total
    return result


@kernel
def rolling_volatility(returns):
    rows, columns = returns.shape[0] - 20, returns.shape[1]
    result = np.empty((rows, columns))
    for part in prange(PARTS):
        start, first, second = part * rows // PARTS, np.zeros(columns), np.zeros(columns)
        for i in range(start, start + 20):
            for j in range(columns):
                first[j] += returns[i, j]
                second[j] += returns[i, j] ** 2
        for i in range(start, (part + 1) * rows // PARTS):
            new, old, out = returns[i + 20], returns[i], result[i]
            for j in range(columns):
                first[j] += new[j] - old[j]
                second[j] += new[j] ** 2 - old[j] ** 2
                out[j] = math.sqrt(second[j] / 20 - (first[j] / 20) ** 2)
    return result


@kernel
def mid_and_side(stereo):
    mid, side = np.empty(len(stereo) // 2, single), np.empty(len(stereo) // 2, single)
    for i in prange(len(mid)):
        left, right = single(stereo[2 * i]) / single(65536), single(stereo[2 * i + 1]) / single(65536)
        mid[i], side[i] = left + right, left - right
    return mid, side


ENGINE = Engine(lambda formula: globals().get(formula.__name__) or _exact.compile(formula))

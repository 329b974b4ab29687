"""The workloads of `fields`, as loops for Numba with the arithmetic of the NumPy code."""

import cmath
import math

import numpy as np
from numba import njit, prange

from benchmarks.engines.numba_tools import PARTS, kernel, plus, single
from benchmarks.workloads.fields import BINOMIAL, LUMA, TAPS


@kernel
def greyscale(image):
    grey = np.empty(image.shape[:2], np.uint8)
    for i in prange(len(image)):
        row = image[i].ravel()
        for j in range(image.shape[1]):
            red, green, blue = single(row[3 * j]), single(row[3 * j + 1]), single(row[3 * j + 2])
            grey[i, j] = single(LUMA[0]) * red + single(LUMA[1]) * green + single(LUMA[2]) * blue + single(0.5)
    return grey


@kernel
def alpha_blend(front, back):
    result = np.empty_like(back)
    for i in prange(len(back)):
        for j in range(back.shape[1]):
            alpha = np.int32(front[i, j, 3])
            for k in range(3):
                result[i, j, k] = np.uint32(front[i, j, k] * alpha + back[i, j, k] * (255 - alpha) + 127) // np.uint32(
                    255
                )
    return result


@njit
def _blur(a, b, c, d, e, out):
    u, v, w = single(BINOMIAL[0]), single(BINOMIAL[1]), single(BINOMIAL[2])
    for j in range(len(out)):
        out[j] = u * a[j] + v * b[j] + w * c[j] + v * d[j] + u * e[j]


@kernel
def gaussian_blur(image):
    (height, width), result = image.shape, np.empty_like(image)
    for part in prange(PARTS):
        start, line, rows = part * height // PARTS, np.empty(width + 4, single), np.empty((5, width), single)
        for i in range(start, (part + 1) * height // PARTS + 4):
            source, inside, row = image[min(max(i - 2, 0), height - 1)], line[2:-2], rows[i % 5]
            for j in range(width):
                inside[j] = source[j]
            line[0] = line[1] = line[2]
            line[width + 2] = line[width + 3] = line[width + 1]
            _blur(line, line[1:], line[2:], line[3:], line[4:], row)
            if i >= start + 4:
                _blur(rows[(i + 1) % 5], rows[(i + 2) % 5], rows[(i + 3) % 5], rows[(i + 4) % 5], row, result[i - 4])
    return result


@kernel
def max_pool(maps):
    count, channels, height, width = maps.shape
    result = np.empty((count, channels, height // 2, width // 2), single)
    for n in prange(count):
        for c in range(channels):
            for i in range(height // 2):
                upper, lower = maps[n, c, 2 * i], maps[n, c, 2 * i + 1]
                for j in range(width // 2):
                    result[n, c, i, j] = max(upper[2 * j], upper[2 * j + 1], lower[2 * j], lower[2 * j + 1])
    return result


@kernel
def warp(image, down, across):
    (height, width), result, one = image.shape, np.empty_like(image), single(1)
    for row in prange(height):
        for column in range(width):
            y = min(max(single(row) + down[row, column], single(0)), single(height - 2))
            x = min(max(single(column) + across[row, column], single(0)), single(width - 2))
            i, j = int(y), int(x)
            v, u = y - single(i), x - single(j)
            upper = image[i, j] * (one - u) + image[i, j + 1] * u
            result[row, column] = upper * (one - v) + (image[i + 1, j] * (one - u) + image[i + 1, j + 1] * u) * v
    return result


@kernel
def fir_filter(signal, taps):
    result = np.empty(len(signal) - TAPS + 1, single)
    for i in prange(len(result)):
        total = single(0)
        for k in range(TAPS):
            total += taps[k] * signal[i + k]
        result[i] = total
    return result


@kernel
def demodulate(samples):
    result = np.empty(len(samples) - 1, single)
    for i in prange(len(result)):
        product = samples[i + 1] * samples[i].conjugate()
        result[i] = math.atan2(product.imag, product.real)
    return result


@kernel
def mid_and_side(stereo):
    mid, side = np.empty(len(stereo) // 2, single), np.empty(len(stereo) // 2, single)
    for i in prange(len(mid)):
        left, right = single(stereo[2 * i]) / single(32768), single(stereo[2 * i + 1]) / single(32768)
        mid[i], side[i] = (left + right) / single(2), (left - right) / single(2)
    return mid, side


@kernel
def periodogram(times, values, frequencies):
    power = np.empty_like(frequencies)
    for i in prange(len(power)):
        total = 0j
        for j in range(len(times)):
            total += cmath.rect(values[j], -2 * math.pi * frequencies[i] * times[j])
        power[i] = abs(total) ** 2
    return power


@kernel
def _heat_step(p, result):
    for i in prange(len(p) - 2):
        for j in range(p.shape[1] - 2):
            row, out = p[i + 1, j + 1], result[i + 1, j + 1]
            below, above, north, south = p[i, j + 1], p[i + 2, j + 1], p[i + 1, j], p[i + 1, j + 2]
            for k in range(p.shape[2] - 2):
                around = below[k + 1] + above[k + 1] + north[k + 1] + south[k + 1] + row[k] + row[k + 2]
                out[k + 1] = row[k + 1] + 0.1 * (around - 6 * row[k + 1])


def heat_3d(field):
    padded = np.pad(field, 1)
    spare = np.zeros_like(padded)
    for _ in range(4):
        _heat_step(padded, spare)
        padded, spare = spare, padded
    return padded[1:-1, 1:-1, 1:-1]


@njit(inline="always")
def _is_alive(above, row, below, left, j, right):
    around = np.uint8(above[left] + above[j] + above[right] + row[left] + row[right])
    around = np.uint8(around + below[left] + below[j] + below[right])
    return (around == 3) | ((row[j] == 1) & (around == 2))


@kernel
def game_of_life(board):
    (height, width), result = board.shape, np.empty_like(board)
    for i in prange(height):
        above, row, below, out = board[np.int64(i) - 1], board[i], board[(i + 1) % height], result[i]
        for j in range(width - 2):
            out[j + 1] = _is_alive(above, row, below, j, j + 1, j + 2)
        out[0], out[-1] = _is_alive(above, row, below, -1, 0, 1), _is_alive(above, row, below, -2, -1, 0)
    return result


@kernel
def gravity(positions, masses):
    result, x, y, z = np.empty_like(positions), positions[:, 0].copy(), positions[:, 1].copy(), positions[:, 2].copy()
    for i in prange(len(x)):
        ax = ay = az = 0.0
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            square = dx * dx + dy * dy + dz * dz + 0.01
            strength = masses[j] * (1 / (square * math.sqrt(square)))
            ax, ay, az = plus(ax, dx * strength), plus(ay, dy * strength), plus(az, dz * strength)
        result[i, 0], result[i, 1], result[i, 2] = ax, ay, az
    return result


@kernel
def lennard_jones(atoms):
    result, columns = np.empty(len(atoms), single), atoms.T.copy()
    for i in prange(len(atoms)):
        total = single(0)
        for j in range(len(atoms)):
            square = single(0)
            for k in range(3):
                offset = columns[k, i] - columns[k, j]
                offset -= single(20) * np.rint(offset / single(20))
                square += offset * offset
            inverse = 1 / np.float64(np.sqrt(square + single(0.8)))  # products in float32 would lose a digit of `**`
            third = inverse * inverse * inverse
            sixth = third * third
            total = plus(total, single(4) * (single(sixth * sixth) - single(sixth)))
        result[i] = total
    return result


@kernel
def lattice_boltzmann(f, cx, cy, weights):
    result = np.empty_like(f)
    for i in prange(len(f)):
        for j in range(f.shape[1]):
            density = ux = uy = single(0)
            for k in range(9):
                density, ux, uy = density + f[i, j, k], ux + f[i, j, k] * cx[k], uy + f[i, j, k] * cy[k]
            ux, uy = ux / density, uy / density
            for k in range(9):
                along = single(3) * (cx[k] * ux + cy[k] * uy)
                shape = single(1) + along + single(0.5) * (along * along) - single(1.5) * (ux * ux + uy * uy)
                result[i, j, k] = f[i, j, k] + single(1.2) * (density * weights[k] * shape - f[i, j, k])
    return result


@kernel
def _central_moments(table, means):
    (rows, columns), sums = table.shape, np.zeros((PARTS, 4, 64))
    for part in prange(PARTS):
        first, second, third, fourth = sums[part, 0], sums[part, 1], sums[part, 2], sums[part, 3]
        for i in range(part * rows // PARTS, (part + 1) * rows // PARTS):
            for j in range(columns):
                x = table[i, j] - means[j]
                first[j] += x
                second[j] += x * x
                third[j] += x * x * x
                fourth[j] += x * x * x * x
    return sums


def _moments(table):
    means = _central_moments(table, np.zeros(table.shape[1])).sum(axis=0)[0, : table.shape[1]] / len(table)
    return means, *_central_moments(table, means).sum(axis=0)[1:, : table.shape[1]] / len(table)


def moments(table):
    _, variance, third, fourth = _moments(table)
    return third / variance**1.5, fourth / variance**2 - 3


@kernel
def kernel_density(samples, grid):
    result = np.empty_like(grid)
    for i in prange(len(grid)):
        total = 0.0
        for j in range(len(samples)):
            total = plus(total, math.exp(-0.5 * ((grid[i] - samples[j]) / 0.2) ** 2))
        result[i] = total / (len(samples) * 0.2 * math.sqrt(2 * math.pi))
    return result


@kernel
def hash_buckets(keys):
    result = np.empty_like(keys)
    for i in prange(len(keys)):
        key = (keys[i] ^ (keys[i] >> 30)) * 0x3F58476D1CE4E5B9
        key = (key ^ (key >> 27)) * 0x14D049BB133111EB
        result[i] = (key ^ (key >> 31)) % 1009
    return result


@kernel
def drawdown(returns):
    result = np.empty(len(returns))
    for i in prange(len(returns)):
        wealth, peak, worst = 1.0, 0.0, 0.0
        for j in range(returns.shape[1]):
            wealth *= 1 + returns[i, j]
            peak = max(peak, wealth)
            worst = max(worst, 1 - wealth / peak)
        result[i] = worst
    return result


@kernel
def rolling_volatility(returns):
    (rows, columns), result = returns.shape, np.empty((len(returns) - 20, returns.shape[1]))
    for half in prange(2):
        start, stop = half * columns // 2, (half + 1) * columns // 2
        firsts, seconds = np.zeros((20, stop - start)), np.zeros((20, stop - start))
        first, second = np.zeros(stop - start), np.zeros(stop - start)
        for i in range(rows):
            new, old_first, old_second = returns[i, start:stop], firsts[i % 20], seconds[i % 20]
            for j in range(len(new)):
                first[j] += new[j]
                second[j] += new[j] * new[j]
            if i >= 20:
                out = result[i - 20, start:stop]
                for j in range(len(new)):
                    out[j] = math.sqrt((second[j] - old_second[j]) / 20 - ((first[j] - old_first[j]) / 20) ** 2)
            for j in range(len(new)):
                old_first[j], old_second[j] = first[j], second[j]
    return result


@kernel
def _payoffs(shocks):
    result = np.empty(len(shocks), single)
    for i in prange(len(shocks)):
        level = total = single(0)
        for j in range(shocks.shape[1]):
            level += single(1e-4) + single(0.02) * shocks[i, j]
            total = plus(total, single(100) * np.exp(level))
        result[i] = max(total / shocks.shape[1] - 100, 0)
    return result


def asian_option(shocks):
    return _payoffs(shocks).mean()


@kernel
def _losses(logits, labels):
    result = np.empty(len(logits), single)
    for i in prange(len(logits)):
        top, total = logits[i, 0], single(0)
        for j in range(logits.shape[1]):
            top = max(top, logits[i, j])
        for j in range(logits.shape[1]):
            total += np.exp(logits[i, j] - top)
        result[i] = np.log(total) + top - logits[i, labels[i]]
    return result


def cross_entropy(logits, labels):
    return _losses(logits, labels).mean()


@kernel
def adam(weights, gradient, mean, spread):
    moved, means, spreads = np.empty_like(weights), np.empty_like(mean), np.empty_like(spread)
    for i in prange(len(weights)):
        means[i] = first = single(0.9) * mean[i] + single(0.1) * gradient[i]
        spreads[i] = second = single(0.999) * spread[i] + single(0.001) * (gradient[i] * gradient[i])
        moved[i] = weights[i] - single(0.001) * first / (np.sqrt(second) + single(1e-8))
    return moved, means, spreads


@kernel
def rotate_covariances(rotations, covariances):
    result = np.empty_like(covariances)
    for n in prange(len(result)):
        r, c = rotations[n], covariances[n]
        for i in range(3):
            x = r[i, 0] * c[0, 0] + r[i, 1] * c[1, 0] + r[i, 2] * c[2, 0]
            y = r[i, 0] * c[0, 1] + r[i, 1] * c[1, 1] + r[i, 2] * c[2, 1]
            z = r[i, 0] * c[0, 2] + r[i, 1] * c[1, 2] + r[i, 2] * c[2, 2]
            for j in range(3):
                result[n, i, j] = x * r[j, 0] + y * r[j, 1] + z * r[j, 2]
    return result


@kernel
def page_rank(ranks, degrees, sources, targets):
    shares, sums = ranks / degrees, np.zeros((2, len(ranks)))
    for half in prange(2):
        for i in range(half * len(sources) // 2, (half + 1) * len(sources) // 2):
            sums[half, targets[i]] += shares[sources[i]]
    return 0.15 + 0.85 * (sums[0] + sums[1])


@kernel
def relax_edges(distances, lengths, sources, targets):
    best = np.stack((distances, distances))
    for half in prange(2):
        for i in range(half * len(sources) // 2, (half + 1) * len(sources) // 2):
            best[half, targets[i]] = min(best[half, targets[i]], distances[sources[i]] + lengths[i])
    return np.minimum(best[0], best[1])


@kernel
def edge_lengths(positions, sources, targets):
    result = np.empty(len(sources), single)
    for i in prange(len(sources)):
        square = single(0)
        for k in range(3):
            square += (positions[sources[i], k] - positions[targets[i], k]) ** 2
        result[i] = np.sqrt(square)
    return result

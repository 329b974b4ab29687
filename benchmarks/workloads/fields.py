"""More workloads, as people in six fields would write them, at sizes that no vector width divides."""

from __future__ import annotations

import math

import numpy as np

from benchmarks.workloads.core import WORKLOADS, timed

f32, f64 = np.float32, np.float64
LUMA = (0.299, 0.587, 0.114)
BINOMIAL = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
TAPS = 16


def pixels(make, *channels):
    return make.integers(256, (*make.shape(1501, 2003), *channels)).astype(np.uint8)


def edges(make, nodes=200_003, count=3_000_017):
    return [make.integers(make.scaled(nodes), make.shape(count)) for _ in "st"]


# Images


@timed(lambda make: [pixels(make, 3)], tolerance=1e-3)
def greyscale(xp, image):
    red, green, blue = (xp.astype(image[..., channel], xp.float32) for channel in range(3))
    return xp.astype(LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue + 0.5, xp.uint8)


@timed(lambda make: [pixels(make, 4), pixels(make, 3)], tolerance=0)
def alpha_blend(xp, front, back):
    colour, alpha = xp.astype(front[..., :3], xp.int32), xp.astype(front[..., 3:], xp.int32)
    return xp.astype((colour * alpha + xp.astype(back, xp.int32) * (255 - alpha) + 127) // 255, xp.uint8)


@timed(lambda make: [make.uniform(0, 1, make.shape(1501, 2003))], tolerance=1e-5)
def gaussian_blur(xp, image):
    (height, width), padded = image.shape, xp.pad(image, 2, mode="edge")
    rows = sum(weight * padded[:, k : k + width] for k, weight in enumerate(BINOMIAL))
    return sum(weight * rows[k : k + height] for k, weight in enumerate(BINOMIAL))


@timed(lambda make: [make.normal((make.scaled(33), 64, 56, 56))], tolerance=0)
def max_pool(xp, maps):
    count, channels, height, width = maps.shape
    return xp.max(xp.reshape(maps, (count, channels, height // 2, 2, width // 2, 2)), axis=(3, 5))


@timed(
    lambda make: [
        make.uniform(0, 1, make.shape(1201, 1601)),
        *[make.uniform(-2, 2, make.shape(1201, 1601)) for _ in "yx"],
    ],
    tolerance=1e-3,
)
def warp(xp, image, down, across):
    height, width = image.shape
    y = xp.clip(xp.arange(height, dtype=xp.float32)[:, None] + down, 0, height - 2)
    x = xp.clip(xp.arange(width, dtype=xp.float32) + across, 0, width - 2)
    i, j, v, u = xp.astype(y, xp.int64), xp.astype(x, xp.int64), y - xp.floor(y), x - xp.floor(x)
    return (image[i, j] * (1 - u) + image[i, j + 1] * u) * (1 - v) + (
        image[i + 1, j] * (1 - u) + image[i + 1, j + 1] * u
    ) * v


# Signals


@timed(lambda make: [make.normal(make.shape(4_000_037)), make.normal((TAPS,))], tolerance=1e-5)
def fir_filter(xp, signal, taps):
    length = signal.shape[0] - TAPS + 1
    return sum(taps[k] * signal[k : k + length] for k in range(TAPS))


@timed(lambda make: [np.exp(1j * make.uniform(-1, 1, make.shape(2_000_003)))], tolerance=1e-5)
def demodulate(xp, samples):
    return xp.angle(samples[1:] * xp.conj(samples[:-1]))


@timed(lambda make: [(make.normal((2 * make.scaled(4_000_037),)) * 5000).astype(np.int16)], tolerance=1e-5)
def mid_and_side(xp, stereo):
    left, right = xp.astype(stereo[::2], xp.float32) / 32768, xp.astype(stereo[1::2], xp.float32) / 32768
    return (left + right) / 2, (left - right) / 2


@timed(
    lambda make: [
        make.uniform(0, 9, make.shape(5003), f64),
        make.normal(make.shape(5003), f64),
        make.uniform(0, 9, (301,), f64),
    ],
    tolerance=1e-10,
)
def periodogram(xp, times, values, frequencies):
    return xp.abs(xp.sum(values * xp.exp(-2j * math.pi * frequencies[:, None] * times), axis=1)) ** 2


# Simulation


@timed(lambda make: [make.uniform(0, 1, make.shape(131, 127, 129), f64)], tolerance=1e-12)
def heat_3d(xp, field):
    for _ in range(4):
        p = xp.pad(field, 1)
        around = p[:-2, 1:-1, 1:-1] + p[2:, 1:-1, 1:-1] + p[1:-1, :-2, 1:-1] + p[1:-1, 2:, 1:-1]
        field = field + 0.1 * (around + p[1:-1, 1:-1, :-2] + p[1:-1, 1:-1, 2:] - 6 * field)
    return field


@timed(lambda make: [make.integers(2, make.shape(3001, 3001)).astype(np.uint8)], tolerance=0)
def game_of_life(xp, board):
    around = sum(xp.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
    return xp.astype((around == 3) | ((board == 1) & (around == 2)), xp.uint8)


@timed(
    lambda make: [make.normal((make.scaled(1501), 3), f64), make.uniform(1, 2, make.shape(1501), f64)], tolerance=1e-11
)
def gravity(xp, positions, masses):
    offsets = positions[None, :, :] - positions[:, None, :]
    strengths = masses * (xp.sum(offsets**2, axis=-1) + 0.01) ** -1.5
    return xp.sum(offsets * strengths[:, :, None], axis=1)


@timed(lambda make: [make.uniform(0, 20, (make.scaled(1999), 3))], tolerance=1e-4)
def lennard_jones(xp, atoms):
    offsets = atoms[:, None] - atoms[None]
    offsets = offsets - 20 * xp.round(offsets / 20)
    distances = xp.sqrt(xp.sum(offsets * offsets, axis=-1) + 0.8)
    return xp.sum(4 * (distances**-12 - distances**-6), axis=1)


def lattice(make):
    directions = np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1)], f32)
    weights = np.outer([1, 4, 1], [1, 4, 1]).ravel().astype(f32) / 36
    return [make.uniform(0.9, 1.1, (*make.shape(601, 801), 9)) * weights, *directions.T.copy(), weights]


@timed(lattice, tolerance=1e-5)
def lattice_boltzmann(xp, f, cx, cy, weights):
    density = xp.sum(f, axis=-1, keepdims=True)
    ux, uy = (xp.sum(f * c, axis=-1, keepdims=True) / density for c in (cx, cy))
    along = 3 * (cx * ux + cy * uy)
    return f + 1.2 * (density * weights * (1 + along + 0.5 * along**2 - 1.5 * (ux**2 + uy**2)) - f)


# Statistics


@timed(lambda make: [make.uniform(0, 1, (make.scaled(100_003), 21), f64) ** 2], tolerance=1e-9)
def moments(xp, table):
    centred = table - xp.mean(table, axis=0)
    variance = xp.mean(centred**2, axis=0)
    return xp.mean(centred**3, axis=0) / variance**1.5, xp.mean(centred**4, axis=0) / variance**2 - 3


@timed(lambda make: [make.normal((make.scaled(200_003), 30), f64)], tolerance=1e-10)
def correlation(xp, table):
    centred = table - xp.mean(table, axis=0)
    scores = centred / xp.sqrt(xp.mean(centred * centred, axis=0))
    return scores.T @ scores / table.shape[0]


@timed(lambda make: [make.normal(make.shape(count), f64) for count in (10_007, 501)], tolerance=1e-11)
def kernel_density(xp, samples, grid):
    return xp.mean(xp.exp(-0.5 * ((grid[:, None] - samples) / 0.2) ** 2), axis=1) / (0.2 * math.sqrt(2 * math.pi))


@timed(lambda make: [make.integers(1 << 62, make.shape(4_000_037))], tolerance=0)
def hash_buckets(xp, keys):
    keys = (keys ^ (keys >> 30)) * 0x3F58476D1CE4E5B9
    keys = (keys ^ (keys >> 27)) * 0x14D049BB133111EB
    return (keys ^ (keys >> 31)) % 1009


# Finance


@timed(lambda make: [make.normal(make.shape(2003, 1261), f64) / 100], tolerance=1e-10)
def drawdown(xp, returns):
    wealth = xp.cumulative_prod(1 + returns, axis=1)
    return xp.max(1 - wealth / xp.cumulative_max(wealth, axis=1), axis=1)


@timed(lambda make: [make.normal(make.shape(5003, 499), f64)], tolerance=1e-9)
def rolling_volatility(xp, returns):
    first, second = xp.cumulative_sum(returns, axis=0), xp.cumulative_sum(returns**2, axis=0)
    return xp.sqrt((second[20:] - second[:-20]) / 20 - ((first[20:] - first[:-20]) / 20) ** 2)


@timed(lambda make: [make.normal((make.scaled(20_011), 252))], tolerance=1e-4)
def asian_option(xp, shocks):
    prices = 100 * xp.exp(xp.cumulative_sum(1e-4 + 0.02 * shocks, axis=1))
    return xp.mean(xp.maximum(xp.mean(prices, axis=1) - 100, 0.0))


# Machine learning


@timed(lambda make: [make.normal((48, make.scaled(197), 64)) for _ in "qkv"], tolerance=1e-4)
def attention(xp, queries, keys, values):
    scores = queries @ keys.mT / 8
    weights = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True) @ values


@timed(lambda make: [make.normal((make.scaled(400_009), 10)), make.integers(10, make.shape(400_009))], tolerance=1e-4)
def cross_entropy(xp, logits, labels):
    shifted = logits - xp.max(logits, axis=1, keepdims=True)
    chosen = xp.take_along_axis(shifted, labels[:, None], axis=1)[:, 0]
    return xp.mean(xp.log(xp.sum(xp.exp(shifted), axis=1)) - chosen)


@timed(lambda make: [make.uniform(0.1, 1, make.shape(3_000_017)) for _ in "wgmv"], tolerance=1e-5)
def adam(xp, weights, gradient, mean, spread):
    mean, spread = 0.9 * mean + 0.1 * gradient, 0.999 * spread + 0.001 * gradient**2
    return weights - 0.001 * mean / (xp.sqrt(spread) + 1e-8), mean, spread


@timed(lambda make: [make.normal((make.scaled(200_003), 3, 3), f64) for _ in "rc"], tolerance=1e-12)
def rotate_covariances(xp, rotations, covariances):
    return rotations @ covariances @ rotations.mT


# Graphs


@timed(lambda make: [*[make.uniform(1, 2, make.shape(200_003), f64) for _ in "rd"], *edges(make)], tolerance=1e-12)
def page_rank(xp, ranks, degrees, sources, targets):
    return 0.15 + 0.85 * xp.scatter(xp.zeros_like(ranks), targets, (ranks / degrees)[sources], op="add")


@timed(
    lambda make: [make.uniform(0, 99, make.shape(200_003)), make.uniform(0, 9, make.shape(3_000_017)), *edges(make)],
    tolerance=0,
)
def relax_edges(xp, distances, lengths, sources, targets):
    return xp.scatter(distances, targets, distances[sources] + lengths, op="min")


@timed(lambda make: [make.normal((make.scaled(200_003), 3)), *edges(make, count=1_000_003)], tolerance=1e-5)
def edge_lengths(xp, positions, sources, targets):
    return xp.sqrt(xp.sum((positions[sources] - positions[targets]) ** 2, axis=1))


ADDED = [name for name, workload in WORKLOADS.items() if workload.formula.__module__ == __name__]
CORE = [name for name in WORKLOADS if name not in ADDED]

"""Whole programs on real data, undecorated: they loop in Python, read scalars, and meet several sizes.

Each takes the function that makes its arrays, which is NumPy's `asarray` or tenfold's. The data comes with scikit-learn
(photographs by danielbuechele and vultilion under CC BY 2.0, and the UCI handwritten digits) and with Matplotlib.
"""

from __future__ import annotations

import importlib
import math
from time import perf_counter

import numpy as np

from benchmarks.checks import check


def photographs():
    from sklearn.datasets import load_sample_images

    china, flower = (image / 255 for image in load_sample_images().images)
    return [china, flower[:401, 50:601], china[::2, ::2]]


def digits():
    from sklearn.datasets import load_digits

    return [load_digits().data[:count] for count in (701, 503)]


def terrain():
    from matplotlib.cbook import get_sample_data

    heights = get_sample_data("jacksboro_fault_dem.npz")["elevation"].astype(float)
    return [heights, np.kron(heights[:301, :351], np.ones((2, 2)))]


def segment_colours(asarray, photograph):
    """Expectation-maximisation for a mixture of five Gaussians."""
    pixels = asarray(photograph).reshape(-1, 3)
    means, variances = pixels[:: len(pixels) // 5][:5], asarray(np.full((5, 3), 0.05))
    weights, before = asarray(np.full(5, 0.2)), -math.inf
    for _ in range(8):
        squares = ((pixels[:, None] - means) ** 2 / variances).sum(axis=2)
        logs = np.log(weights) - 0.5 * (squares + np.log(2 * np.pi * variances).sum(axis=1))
        top = logs.max(axis=1, keepdims=True)
        totals = top + np.log(np.exp(logs - top).sum(axis=1, keepdims=True))
        shares = np.exp(logs - totals)
        counts = shares.sum(axis=0)
        means = shares.T @ pixels / counts[:, None]
        variances = shares.T @ pixels**2 / counts[:, None] - means**2 + 1e-4
        weights, likelihood = counts / len(pixels), float(totals.mean())
        if likelihood - before < 1e-3:
            break
        before = likelihood
    return means


def denoise(asarray, photograph):
    """Total-variation denoising by projection on the dual."""
    image = asarray(photograph).mean(axis=2)
    down, across, before = np.zeros_like(image), np.zeros_like(image), math.inf
    for _ in range(200):
        divergence = down + across
        divergence[1:] -= down[:-1]
        divergence[:, 1:] -= across[:, :-1]
        result = image - divergence
        rise, run = np.diff(result, axis=0, append=result[-1:]), np.diff(result, axis=1, append=result[:, -1:])
        slope = np.sqrt(rise**2 + run**2)
        energy = float((divergence**2).sum() + 0.1 * slope.sum())
        if abs(before - energy) < 2e-6 * energy:
            break
        before, damping = energy, 1 + 2.5 * slope
        down, across = (down - 0.25 * rise) / damping, (across - 0.25 * run) / damping
    return result


def embed_digits(asarray, images):
    """Exact t-SNE: a bisection for each point's bandwidth, then gradient descent."""
    x = asarray(images)
    norms, others = (x * x).sum(axis=1), asarray(1 - np.eye(len(x)))
    distances = norms[:, None] + norms - 2 * x @ x.T
    low, high = np.zeros_like(norms), np.full_like(norms, 0.1)
    for _ in range(30):
        precision = (low + high) / 2
        near = np.exp(-distances * precision[:, None]) * others
        totals = near.sum(axis=1)
        excess = np.log(totals) + precision * (distances * near).sum(axis=1) / totals - math.log(30)
        if abs(excess).max() < 1e-3:
            break
        low, high = np.where(excess > 0, precision, low), np.where(excess > 0, high, precision)
    near = near / totals[:, None]
    p, y = (near + near.T) / (2 * len(x)), asarray(np.random.default_rng(0).normal(0, 0.01, (len(x), 2)))
    velocity = np.zeros_like(y)
    for step in range(40):
        offsets = y[:, None] - y
        closeness = others / (1 + (offsets**2).sum(axis=2))
        q = closeness / closeness.sum()
        velocity = 0.5 * velocity - 200 * (((p - q) * closeness)[:, :, None] * offsets).sum(axis=1)
        y = y + velocity
        if step % 10 == 9 and (p * np.log((p + 1e-12) / (q + 1e-12))).sum() < 0.1:
            break
    return y


def fill_lakes(asarray, heights):
    """Drain a flooded terrain from its edges until the water stops falling."""
    land = asarray(heights)
    water = land.copy()
    water[1:-1, 1:-1] = land.max()
    while True:
        lowest = np.minimum(
            np.minimum(water[:-2, 1:-1], water[2:, 1:-1]), np.minimum(water[1:-1, :-2], water[1:-1, 2:])
        )
        level = np.maximum(land[1:-1, 1:-1], np.minimum(water[1:-1, 1:-1], lowest))
        if not (level < water[1:-1, 1:-1]).any():
            return water - land
        water[1:-1, 1:-1] = level


APPLICATIONS = {
    program.__name__: (program, data)
    for program, data in [
        (segment_colours, photographs),
        (denoise, photographs),
        (embed_digits, digits),
        (fill_lakes, terrain),
    ]
}


def measure(engine: str, name: str) -> dict[str, float]:
    """The first run includes starting tenfold's compiler."""
    (program, data), asarray = APPLICATIONS[name], importlib.import_module(engine).asarray
    inputs, times = data(), []
    for _ in range(4):
        start = perf_counter()
        results = [np.asarray(program(asarray, each)) for each in inputs]
        times.append(perf_counter() - start)
    for result, each in zip(results, inputs, strict=True) if engine != "numpy" else ():
        check(result, program(np.asarray, each), 1e-6)
    return {"first": times[0], "warm": min(times[1:])}

"""Ten programs as scientists write them, with and without `fuse`: `python -m benchmarks.programs`. It prints Markdown.

Then come loops over single elements, which `fuse` compiles.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import timeit

import numpy as np

from benchmarks.checks import check

PROGRAMS, ELEMENT_LOOPS = {}, {}


def given(make, table=PROGRAMS):
    def add(function):
        table[function.__name__] = function, make
        return function

    return add


def _laplacian(field):
    return np.roll(field, 1, 0) + np.roll(field, -1, 0) + np.roll(field, 1, 1) + np.roll(field, -1, 1) - 4 * field


@given(lambda random: [random.random((1024, 1024)), random.random((1024, 1024))])
def reaction_diffusion(u, v, steps=6):
    u, v = np.array(u, dtype=float), np.array(v, dtype=float)
    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * _laplacian(u) - reaction + 0.035 * (1 - u)
        v += 0.08 * _laplacian(v) + reaction - 0.1 * v
    return u, v


@given(lambda random: [random.integers(0, 256, (1200, 1600, 3), np.uint8)])
def edge_detection(image):
    image = np.asarray(image)
    grey = 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]
    across, down = np.zeros(grey.shape), np.zeros(grey.shape)
    across[:, 1:-1] = grey[:, 2:] - grey[:, :-2]
    down[1:-1] = grey[2:] - grey[:-2]
    strength = np.hypot(across, down)
    return np.where(strength > strength.mean(), strength / strength.max(), 0)


@given(lambda random: [random.normal(size=(1200, 3)), random.random(1200)])
def gravity(positions, masses, softening=0.01):
    positions = np.asarray(positions, dtype=np.float64)
    offsets = positions[np.newaxis] - positions[:, np.newaxis]
    distances = np.sqrt(np.sum(offsets**2, axis=-1) + softening**2)
    return np.sum(masses[np.newaxis, :, np.newaxis] * offsets / distances[..., np.newaxis] ** 3, axis=1)


@given(lambda random: [random.normal(size=(20_000, 100))])
def asian_option(shocks, spot=100.0, strike=105.0, rate=0.03, volatility=0.2):
    step = 1 / shocks.shape[1]
    paths = spot * np.exp(np.cumsum((rate - volatility**2 / 2) * step + volatility * np.sqrt(step) * shocks, axis=1))
    payoffs = np.exp(-rate) * np.maximum(paths.mean(axis=1) - strike, 0)
    return payoffs.mean(), payoffs.std(ddof=1) / np.sqrt(len(payoffs))


@given(lambda random: [np.where(random.random((120, 100, 200)) < 0.1, np.nan, random.normal(15, 5, (120, 100, 200)))])
def climate_anomalies(temperatures):
    by_month = np.asarray(temperatures).reshape(-1, 12, *temperatures.shape[1:])
    scores = (by_month - np.nanmean(by_month, axis=0)) / np.nanstd(by_month, axis=0)
    weights = np.cos(np.deg2rad(np.linspace(-89, 89, scores.shape[2])))[:, None]
    return np.nansum(scores * weights, axis=(2, 3)).ravel()


@given(lambda random: [random.normal(size=(100_000, 20)), random.integers(0, 2, 100_000)])
def logistic_regression(features, labels, steps=20):
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    weights = np.zeros(features.shape[1])
    for _ in range(steps):
        predictions = 1 / (1 + np.exp(-features @ weights))
        weights -= 0.5 * features.T.dot(predictions - labels) / len(labels)
    return weights


@given(lambda random: [1000])
def mandelbrot(edge, steps=12):
    x, y = np.meshgrid(np.linspace(-2, 1, edge), np.linspace(-1.5, 1.5, edge))
    c = x + 1j * y
    z, counts = np.zeros_like(c), np.zeros(c.shape, dtype=int)
    for _ in range(steps):
        inside = np.abs(z) <= 2
        z = np.where(inside, z * z + c, z)
        counts += inside
    return counts


@given(lambda random: [random.uniform(-80, 80, 2_000_000), random.uniform(-180, 180, 2_000_000)])
def track_lengths(latitudes, longitudes):
    north, east = np.radians(np.asarray(latitudes)), np.radians(np.asarray(longitudes))
    chord = np.sin(np.diff(north) / 2) ** 2 + np.cos(north[:-1]) * np.cos(north[1:]) * np.sin(np.diff(east) / 2) ** 2
    lengths = 2 * 6371.0 * np.arcsin(np.sqrt(chord))
    return np.histogram(lengths, bins=50, range=(0, 20_000))[0], lengths.sum()


@given(lambda random: [random.normal(size=2**21)])
def spectrum(signal, width=1024):
    smooth = np.convolve(signal - np.mean(signal), np.ones(5) / 5, mode="same")
    power = np.abs(np.fft.rfft(smooth.reshape(-1, width) * np.hanning(width), axis=1)) ** 2
    return 10 * np.log10(power.mean(axis=0))


@given(lambda random: [random.integers(0, 200_000, 2_000_000), random.integers(0, 200_000, 2_000_000), 200_000])
def page_rank(sources, targets, count, steps=8):
    degrees = np.maximum(np.bincount(sources, minlength=count), 1)
    ranks = np.full(count, 1 / count)
    for _ in range(steps):
        ranks = 0.15 / count + 0.85 * np.bincount(targets, weights=(ranks / degrees)[sources], minlength=count)
    return ranks


@given(lambda random: [random.random(200_000)], ELEMENT_LOOPS)
def smoothing(x):
    out = np.zeros(len(x))
    for i in range(1, len(x)):
        out[i] = 0.9 * out[i - 1] + 0.1 * x[i]
    return out


@given(lambda random: [random.random(200_000)], ELEMENT_LOOPS)
def copying(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[i]
    return out


@given(lambda random: [random.random(200_000)], ELEMENT_LOOPS)
def iterating(x):
    total = 0.0
    for value in x:
        total += value
    return total


@given(lambda random: [random.random((300, 300))], ELEMENT_LOOPS)
def relaxing(u):
    u = u.copy()
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


@given(lambda random: [random.random((300, 300))], ELEMENT_LOOPS)
def chained_subscripts(u):
    table = np.zeros(u.shape)
    for i in range(1, len(u)):
        for j in range(1, len(u)):
            table[i][j] = u[i][j] + min(table[i - 1][j], table[i][j - 1])
    return table


@given(lambda random: [random.random(200_000)], ELEMENT_LOOPS)
def beside_a_reduction(x):
    mean, out = x.mean(), np.zeros(len(x))
    for i in range(len(x)):
        out[i] = x[i] - mean
    return out


def least_time(engine: str, function, make) -> float:
    arguments = make(np.random.default_rng(0))
    run = __import__("tenfold").fuse(function) if engine == "tenfold" else function
    result = run(*arguments)
    times: list[float] = []
    while sum(times) < 1:  # for both engines, since optimised code is made in the background
        times += timeit.repeat(lambda: run(*arguments), number=1, repeat=5)
    check(result, function(*arguments), 1e-9)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.programs", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="processes for an engine (default: %(default)s)")
    parser.add_argument("--engine", choices=("numpy", "tenfold"), help="time only this, and print JSON")
    options, cases = parser.parse_args(), PROGRAMS | ELEMENT_LOOPS
    if options.engine:
        print(json.dumps([least_time(options.engine, *case) for case in cases.values()]))
        return
    from benchmarks.processes import KEEP_HEAP, UNSET

    times: dict[str, list] = {"numpy": [], "tenfold": []}
    for _ in range(options.rounds):
        for engine, rounds in times.items():
            environment = {name: value for name, value in os.environ.items() if name not in UNSET}
            environment.update(KEEP_HEAP if engine == "numpy" else {})
            command = [sys.executable, "-m", "benchmarks.programs", "--engine", engine]
            rounds.append(json.loads(subprocess.check_output(command, env=environment)))
    rows = list(zip(cases, *[np.min(rounds, axis=0) * 1e3 for rounds in times.values()], strict=True))
    print("| Program | NumPy (ms) | Under `fuse` |\n| --- | --: | --: |")
    for name, plain, fused in rows[: len(PROGRAMS)]:
        print(f"| {name} | {plain:.1f} | {fused:.1f} ({plain / fused:.1f}x) |")
    mean = np.exp(np.mean([np.log(plain / fused) for _, plain, fused in rows[: len(PROGRAMS)]]))
    print(
        f"| **Geometric mean** | | **{mean:.1f}x** |\n"
        "\n| Loop over elements | NumPy (ms) | Under `fuse` |\n| --- | --: | --: |"
    )
    for name, plain, fused in rows[len(PROGRAMS) :]:
        print(f"| {name} | {plain:.1f} | {fused:.2f} ({plain / fused:.0f}x) |")


if __name__ == "__main__":
    main()

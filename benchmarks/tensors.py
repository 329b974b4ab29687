"""Undecorated programs whose cost is mostly per operation: `python -m benchmarks.tensors`. It prints Markdown.

A transformer gets a new batch size and length at every call, and Viterbi decoding takes thousands of small steps.
"""

from __future__ import annotations

import argparse
import itertools
import math
import time
import timeit

import numpy as np

from benchmarks import engines
from benchmarks.checks import check
from benchmarks.processes import in_process, in_rounds

LAYERS, WIDTH, HEADS, WORDS = 6, 384, 12, 5000  # as in MiniLM, but for the vocabulary
CALLS, WARMING_CALLS = 60, 60


def _norm(xp, x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-12) * gain + bias


def _layer(xp, x, mask, query, key, value, out, up, down, first_norm, second_norm):
    def heads(weights):
        return (x @ weights[0] + weights[1]).reshape(*x.shape[:2], HEADS, -1).transpose(0, 2, 1, 3)

    scores = heads(query) @ heads(key).transpose(0, 1, 3, 2) / math.sqrt(WIDTH // HEADS) + mask
    odds = xp.exp(scores - scores.max(-1, keepdims=True))
    mixed = ((odds / odds.sum(-1, keepdims=True)) @ heads(value)).transpose(0, 2, 1, 3).reshape(x.shape)
    x = _norm(xp, x + mixed @ out[0] + out[1], *first_norm)
    h = x @ up[0] + up[1]
    h = 0.5 * h * (1 + xp.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))
    return _norm(xp, x + h @ down[0] + down[1], *second_norm)


def transformer(xp, rng):
    """No pair of a batch size and a length comes twice."""

    def normal(*shape):
        return xp.asarray(0.05 * rng.standard_normal(shape, np.float32))

    sizes = [(WIDTH, WIDTH)] * 4 + [(WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    layers = [
        [(normal(*size), normal(size[1])) for size in sizes] + [(normal(WIDTH) + 1, normal(WIDTH)) for _ in "ab"]
        for _ in range(LAYERS)
    ]
    words, places = normal(WORDS, WIDTH), normal(96, WIDTH)

    def encode(tokens):
        tokens = xp.asarray(tokens)
        x = words[tokens] + places[: tokens.shape[1]]
        mask = ((tokens == 0).astype(np.float32) * -1e4)[:, None, None, :]
        for layer in layers:
            x = _layer(xp, x, mask, *layer)
        return np.asarray(x.mean(1))

    shapes = rng.permutation(list(itertools.product(range(1, 9), range(8, 97))))[: WARMING_CALLS + CALLS]
    return encode, [rng.integers(0, WORDS, shape) for shape in shapes], WARMING_CALLS


def viterbi(xp, rng):
    """2,000 steps over 64 states."""
    moves, emissions = (xp.asarray(np.log(rng.dirichlet(np.ones(n), 64))) for n in (64, 30))

    def decode(seen):
        scores, choices = emissions[:, seen[0]], []
        for symbol in seen[1:]:
            candidates = scores[:, None] + moves
            choices.append(candidates.argmax(0))
            scores = candidates.max(0) + emissions[:, symbol]
        path = [int(scores.argmax())]
        for row in np.asarray(xp.stack(choices))[::-1]:
            path.append(row[path[-1]])
        return np.array(path)

    return decode, rng.integers(0, 30, (8, 2000)).tolist(), 3


PROGRAMS = {"transformer": transformer, "viterbi": viterbi}


def measure(engine: str, name: str) -> dict[str, float]:
    """The mean seconds of the warming calls, and of the rest."""
    program, inputs, warming = PROGRAMS[name](__import__(engines.package(engine)), np.random.default_rng(0))
    times = []
    for each in inputs:
        start = time.perf_counter()
        result = program(each)
        times.append(time.perf_counter() - start)
    check(result, PROGRAMS[name](np, np.random.default_rng(0))[0](inputs[-1]), 1e-4)
    return {"warming": float(np.mean(times[:warming])), "warm": float(np.mean(times[warming:]))}


def fixed_costs() -> dict[str, float]:
    """The seconds of steps whose arithmetic takes next to no time."""
    import tenfold as ten

    def chain(x):
        for _ in range(100):
            x = np.sin(x)
        return x

    def least(call, number=200):
        return min(timeit.repeat(call, number=number, repeat=20)) / number

    small, large, fused = np.ones(8), ten.ones(100_000, ten.int8).materialize(), ten.fuse(lambda x: x * 2 + 1)
    figures, sizes = {"Recording an operation on a tensor": least(lambda: large + 1)}, iter(range(50_000, 100_000))
    with ten.options(compile="always"):
        figures["Recording and running one kernel on 100,000 bytes"] = least(lambda: (large + 1).materialize())
        figures["That kernel at a new size"] = least(lambda: (large[: next(sizes)] + 1).materialize(), 20)
        with ten.profile():
            figures["That kernel under `ten.profile()`"] = least(lambda: (large + 1).materialize())
    figures["A fused call of two operations on 8 elements"] = least(lambda: fused(small), 20_000)
    with ten.profile():
        figures["That call under `ten.profile()`"] = least(lambda: fused(small), 20_000)
    figures["One operation under `vjp`, forwards and back"] = least(lambda: ten.vjp(chain, small)[1](small), 2) / 100
    return figures


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tensors", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print("| Program | NumPy (ms) | tenfold | While warming, from an empty cache |\n| --- | --: | --: | --: |")
    for name in PROGRAMS:
        figures = in_rounds("tensors.measure", ["numpy", "tenfold"], rounds, name)
        theirs, ours = figures["numpy"], figures["tenfold"]
        cells = [f"{theirs['warm'] * 1e3:.1f}", *[f"{theirs[x] / ours[x]:.2f}x" for x in ("warm", "warming")]]
        print(f"| {name} | {' | '.join(cells)} |")
    print("\n| Step | Microseconds |\n| --- | --: |")
    for name, seconds in in_process("tensors.fixed_costs").items():
        print(f"| {name} | {seconds * 1e6:.1f} |")


if __name__ == "__main__":
    main()

"""The arrays that generated programs are called with."""

import functools
import math

import numpy as np


@functools.cache
def pool(dtype, edges):
    """Values to cut arrays from, which is much quicker than drawing them."""
    draws, dtype, size = np.random.default_rng(0), np.dtype(dtype), 4096
    if dtype.kind == "b":
        return draws.random(size) < 0.5
    if dtype.kind == "c":
        values, parts = np.empty(size, dtype), pool(np.finfo(dtype).dtype.name, edges)
        values.real, values.imag = parts, parts[::-1]
        return values
    if dtype.kind == "f":
        values, limits = (draws.standard_normal(size) * 2).astype(dtype), np.finfo(dtype)
        special = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, limits.max, limits.min, limits.smallest_subnormal]
    else:
        values, limits = draws.integers(0 if dtype.kind == "u" else -6, 12, size).astype(dtype), np.iinfo(dtype)
        special = [0, limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 2 + 1]
    if edges:
        values = np.where(draws.random(size) < 0.3, draws.choice(np.array(special, dtype), size), values)
    return values


def sample(dtype, shape, seed, layout="C", edges=False, below=None):
    """Make an input array. With `below`, it holds valid indices into an axis of that length."""
    stored = {"F": shape[::-1], "strided": (*shape[:-1], 2 * shape[-1]), "inner": tuple(n + 2 for n in shape)}
    stored = stored.get(layout, shape)
    values = pool(dtype, edges).take(np.arange(seed, seed + math.prod(stored)).reshape(stored), mode="wrap")
    if below is not None:
        values = np.where(values < -3, values % max(below, 1) - below, values % max(below, 1))
    match layout:
        case "F":
            return values.T
        case "reversed":
            return np.flip(values, seed % len(shape))
        case "strided":
            return values[..., ::2]
        case "inner":
            return values[(slice(1, -1),) * len(shape)]
        case "swapped":
            return values.astype(values.dtype.newbyteorder())
        case "unaligned":
            moved = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(shape)
            moved[...] = values
            return moved
        case "read-only":
            values.flags.writeable = False
    return values

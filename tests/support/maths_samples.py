"""Seeded inputs that reach the edges of each dtype."""

import itertools

import ml_dtypes
import numpy as np

from tenfold._base import dtypes

LARGE = 20_011  # odd, so that it ends in a partial vector


def converted(values, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


def join(real, imaginary):
    """Unlike `real + 1j * imaginary`, this keeps infinities and signed zeros."""
    result = np.empty(len(real), np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def special(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits, width = np.iinfo(dtype), 8 * dtype.itemsize
        numbers = [0, 1, 2, 3, 7, 100, width - 1, width, width + 1, 2**24 + 1, 2**51 - 1, 2**51, 2**53 + 1]
        numbers += [-n for n in numbers] + [limits.min, limits.min + 1, limits.max - 1, limits.max, limits.max // 2 + 1]
        return np.array(sorted({n for n in numbers if limits.min <= n <= limits.max}), dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -3.0, np.inf, -np.inf, np.nan]
        return converted([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    limits = ml_dtypes.finfo(dtype)
    numbers = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 10, 49, 800, np.inf, np.nan]
    numbers += map(float, [limits.smallest_subnormal, limits.smallest_normal, limits.eps, limits.max])
    return converted(numbers + [-float(n) for n in numbers], dtype)


def any_bits(dtype, count, rng):
    return rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)


def ordinary(dtype, count, rng):
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if dtype.kind in "iu":
        return any_bits(dtype, count, rng) >> rng.integers(0, 8 * dtype.itemsize, count).astype(dtype)
    if dtype.kind == "c":
        return join(*[ordinary(dtypes.real_dtype(dtype), count, rng) for _ in range(2)])
    return converted(rng.standard_normal(count) * 2.0 ** rng.integers(-3, 4, count), dtype)


def operands(*kinds):
    """Arrays of a large odd length: combinations of special values, and ordinary ones, in a random order."""
    rng = np.random.default_rng(0)
    grids = [grid.ravel() for grid in np.meshgrid(*map(special, kinds))]
    kept, order = rng.permutation(grids[0].size)[:15_000], rng.permutation(LARGE)
    return [np.concatenate([grid[kept], ordinary(grid.dtype, LARGE - kept.size, rng)])[order] for grid in grids]


def whole_range(dtype, count, rng):
    """Real floats: every exponent, the ranges where functions turn or saturate, and the neighbours of hard points."""
    limits, share = np.finfo(dtype), count // 8
    signs = rng.choice([-1.0, 1.0], share)
    edges = [0.5, 1, 2, np.sqrt(0.5), np.sqrt(2), np.log(2) / 2, np.log(2) / 4, np.pi / 4, limits.maxexp]
    edges += [np.log(limits.max), np.log(limits.max) + np.log(2), -np.log(limits.smallest_subnormal)]
    parts = [
        any_bits(dtype, share, rng),
        rng.uniform(-1, 1, share),
        rng.uniform(-7, 7, share),
        rng.uniform(-1.2, 1.2, share) * limits.maxexp,
        signs * 2.0 ** rng.uniform(-limits.nmant - 4, limits.nmant, share),
        signs
        * rng.choice(edges, share)
        * (1 + rng.uniform(-1, 1, share) * 2.0 ** -rng.uniform(0, limits.nmant, share)),
        np.round(2.0 ** rng.uniform(0, limits.nmant, share)) * (np.pi / 2),
        signs * limits.smallest_normal * 2.0 ** rng.uniform(-limits.nmant, 8, share),
    ]
    return np.concatenate([converted(part, dtype) for part in parts])

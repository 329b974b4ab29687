"""Sparse and banded products: `python -m benchmarks.structure`. Times include recording and the work list."""

from __future__ import annotations

import time
import timeit
import tracemalloc

import numpy as np

import tenfold as ten
from benchmarks.checks import check


def block_sparse(random, edge, block, share):
    count = edge // block
    chosen = random.permutation(count * count).reshape(count, count) < share * count * count
    return random.standard_normal((edge, edge)) * np.kron(chosen, np.ones((block, block)))


def band(half_width):
    def block(slices):
        rows, columns = (np.arange(each.start, each.stop) for each in slices)
        if max(rows[0] - columns[-1], columns[0] - rows[-1]) > half_width:
            return None
        distance = abs(rows[:, None] - columns)
        return np.where(distance <= half_width, 1 / (1 + distance), 0)

    return block


def square_and_apply(length, half_width):
    matrix = ten.from_blocks((length, length), band(half_width), symmetry=ten.Symmetric(0, 1))
    square, vector = (matrix @ matrix).materialize(), np.random.default_rng(0).standard_normal(length)
    weights = 1 / (1 + abs(np.arange(-half_width, half_width + 1)))
    check(np.asarray(square @ vector), np.convolve(np.convolve(vector, weights, "same"), weights, "same"), 1e-12)
    return matrix, square


def main():
    tracemalloc.start()
    start = time.perf_counter()
    matrix, square = square_and_apply(200_000, 100)
    print(f"Banded: {time.perf_counter() - start:.1f} s, at most {tracemalloc.get_traced_memory()[1] / 1e9:.2f} GB")
    print(f"  the matrix has {matrix.physical}\n  its square has {square.physical}")
    tracemalloc.stop()
    del matrix, square
    arrays = [block_sparse(np.random.default_rng(seed), 4096, 64, 0.1) for seed in range(2)]
    a, b = (ten.asarray(array, sparsity="auto") for array in arrays)
    ours = min(timeit.repeat(lambda: (a @ b).materialize(), number=1, repeat=7))
    check(np.asarray(a @ b), arrays[0] @ arrays[1], 1e-12)
    theirs = min(timeit.repeat(lambda: arrays[0] @ arrays[1], number=1, repeat=3))
    print(f"Block-sparse product: {ours * 1e3:.0f} ms, and NumPy's {theirs * 1e3:.0f} ms ({theirs / ours:.1f}x)")


if __name__ == "__main__":
    main()

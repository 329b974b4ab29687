"""Sparse, banded, symmetric and charged tensors: `python -m benchmarks.structure`. Times include recording."""

from __future__ import annotations

import functools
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


def least(call, repeats=15):
    time.sleep(0.2)  # the other side's threads stop spinning
    return min(timeit.repeat(call, number=1, repeat=repeats))


def bond(dimension, parity):
    """The charges of a bond in a spin chain. The sizes of its sectors are bell-shaped."""
    charges = np.arange(parity - 10, 11, 2)
    shares = np.cumsum(np.exp(-(charges**2) / 14))
    return np.repeat(charges, np.diff(np.rint(shares / shares[-1] * dimension).astype(int), prepend=0))


def site(random, left, right):
    """A tensor of a matrix product state, and the same as a dict of blocks by their charges."""
    labels = left, np.array([1, -1]), right
    array = random.standard_normal(tuple(map(len, labels))) * (left[:, None, None] + labels[1][:, None] == right)
    keys = [(a, s, a + s) for a in set(left) for s in (1, -1) if a + s in right]
    blocks = {key: array[np.ix_(*[own == x for own, x in zip(labels, key, strict=True)])] for key in keys}
    return ten.asarray(array, sparsity=ten.Sectors(*labels, directions=(1, 1, -1))), blocks


def joined_blocks(first, second):
    pairs = [(x, y) for x in first for y in second if x[2] == y[0]]
    return {x[:2] + y[1:]: np.tensordot(first[x], second[y], 1) for x, y in pairs}


def sector_matrices(blocks):
    """Each charge's matrix, for two joined sites."""
    found = []
    for charge in {key[0] + key[1] for key in blocks}:
        rows, columns = (
            sorted({key[at] for key in blocks if key[0] + key[1] == charge}) for at in (np.s_[:2], np.s_[2:])
        )
        found.append(np.block([[blocks[row + column][:, 0, 0] for column in columns] for row in rows]))
    return found


def networks(dimension):
    random, even, odd = np.random.default_rng(0), bond(dimension, 0), bond(dimension, 1)
    (a, first), (b, second) = site(random, even, odd), site(random, odd, even)
    pair, blocks = ten.tensordot(a, b, 1).materialize(), joined_blocks(first, second)
    check(np.asarray(np.linalg.norm(pair)), np.sqrt(sum([(x * x).sum() for x in blocks.values()])), 1e-12)
    ours, theirs = least(lambda: ten.tensordot(a, b, 1).materialize()), least(lambda: joined_blocks(first, second))
    print(f"Bond {dimension}, contraction: {ours * 1e3:.2f} ms, and a dict of NumPy blocks {theirs * 1e3:.2f} ms")
    matrices = sector_matrices(blocks)
    ours = least(lambda: ten.linalg.truncated_svd(pair.reshape(2 * dimension, -1), count=dimension), 5)
    theirs = least(lambda: [np.linalg.svd(each, full_matrices=False) for each in matrices], 5)
    print(f"Bond {dimension}, SVD: {ours * 1e3:.1f} ms, and NumPy on the sectors' matrices {theirs * 1e3:.1f} ms")


OPERATIONS = {
    "x * x + x": lambda xp, x, v: x * x + x,
    "x - x.T": lambda xp, x, v: x - x.T,
    "x * v": lambda xp, x, v: x * v,
    "x.sum()": lambda xp, x, v: x.sum(),
    "x.sum(-1)": lambda xp, x, v: x.sum(-1),
    "abs(x).max(0)": lambda xp, x, v: abs(x).max(0),
    "x[1:] * 2": lambda xp, x, v: x[1:] * 2,
    "x @ v": lambda xp, x, v: x @ v,
    "x by x": lambda xp, x, v: xp.tensordot(x, x, [range(x.ndim // 2, x.ndim)] * 2),
}


def against_dense():
    """Each operation's speed over NumPy's on the dense array."""
    random = np.random.default_rng(0)
    matrix, amplitudes = random.standard_normal((1500, 1500)), random.standard_normal((20, 20, 60, 60))
    amplitudes -= amplitudes.transpose(1, 0, 2, 3)
    cases = {
        "Symmetric 1500²": (matrix + matrix.T, ten.Symmetric()),
        "Amplitudes 20² x 60²": (amplitudes - amplitudes.mT, [ten.Antisymmetric(0, 1), ten.Antisymmetric(2, 3)]),
    }
    for name, (array, symmetry) in cases.items():
        tensor, vector, cells = ten.asarray(array, symmetry=symmetry), random.standard_normal(array.shape[-1]), []
        for text, call in OPERATIONS.items():
            if text != "x - x.T" or array.ndim == 2:
                ours, theirs = functools.partial(call, ten, tensor, vector), functools.partial(call, np, array, vector)
                np.testing.assert_allclose(ours(), theirs(), 1e-9, 1e-9)
                cells.append(f"{text} {least(theirs, 7) / least(lambda: ours().materialize(), 7):.1f}x")  # noqa: B023
        print(f"{name}: {', '.join(cells)}")


def single_elements():
    array = np.ones((1500, 1500))
    for name, x in (("tenfold", ten.asarray(array, symmetry=ten.Symmetric())), ("NumPy", array)):
        reading, dividing = (
            min(timeit.repeat(text, number=100, repeat=5, globals={"x": x})) / 100
            for text in ("float(x[3, 700])", "x[3, 700] /= 1.5; float(x[3, 700])")
        )
        print(f"One element in {name}: reading {reading * 1e6:.2f} us, dividing and reading {dividing * 1e6:.2f} us")
    state = (np.bitwise_count(np.arange(2**20)) == 10).reshape((2,) * 20) * 1.0
    sectors = ten.Sectors(*[[1, -1]] * 20, directions=[1] * 20)
    seconds = least(lambda: ten.asarray(state, sparsity=sectors).materialize(), 1)
    print(f"A state of 20 spins, with a tile for each element: {seconds:.1f} s")


def main():
    networks(256)
    networks(1024)
    against_dense()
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
    single_elements()


if __name__ == "__main__":
    main()

"""Native block programs against NumPy's, at sizes that take every branch."""

import pickle

import numpy as np
import pytest

import tenfold as ten
from tenfold._backends.blocks.programs import FIRST_OPERAND, RESULT, BlockProgram
from tenfold._backends.blocks.tables import Blocks, Products
from tenfold._structure.tiles import strides_for


def laid_out(extents, orders):
    sizes = extents.prod(1)
    strides = np.vstack([strides_for(each[None], order) for each, order in zip(extents, orders, strict=True)])
    return Blocks(np.cumsum(sizes) - sizes, extents, strides, np.ones((len(sizes), 2), int)), int(sizes.sum())


def numbers(random, size, dtype):
    values = random.integers(-2, 3, size) * np.array(1.0) * random.choice([1, -1], size)
    return (values + 1j * values[::-1] if dtype.kind == "c" else abs(values) if dtype.kind in "bu" else values).astype(
        dtype
    )


def both_ways(program, *operands):
    results = []
    for mode, threads in (("never", 1), ("always", 1), ("always", 3)):
        with ten.options(compile=mode, threads=threads):
            results.append(program(*operands))
    with ten.options(compile="always"):
        assert results[1].tobytes() == results[2].tobytes() == pickle.loads(pickle.dumps(program))(*operands).tobytes()
    return results[:2]


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16", "int32", "float32", "float64", "complex128"])
@pytest.mark.parametrize("longest", [(3, 2, 4, 3, 2), (9, 40), (700, 300), (2, 37, 19)])
def test_copies(dtype, longest):
    random, dtype, rank = np.random.default_rng(0), ten.zeros((), dtype).dtype, len(longest)
    extents = random.integers(1, np.add(longest, 1), (12, rank))
    source, size = laid_out(extents, [random.permutation(rank) for _ in extents])
    target, _ = laid_out(extents, [range(rank)] * len(extents))
    source.factors[:] = 1 if dtype.kind == "b" else random.choice([1, -1], (12, 2))
    program = BlockProgram(dtype, 1)
    program.size = size + 1000
    program.clear(RESULT, program.size)
    program.copy(FIRST_OPERAND, RESULT, source, target.offsets, target.strides)
    expected, actual = both_ways(program, numbers(random, size, dtype))
    assert expected.tobytes() == actual.tobytes() and actual.any()


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("longest", [(9, 9, 9), (600, 300, 1), (1, 600, 70), (530, 280, 530), (5, 3, 9000)])
def test_products(dtype, longest):
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    sizes = random.integers(1, np.add(longest, 1), (6, 3))
    sizes[1::2, ::2] = sizes[::2, ::2]  # each result is a sum of two products
    (lefts, first), (rights, second) = (
        laid_out(x, [random.permutation(2) for _ in x]) for x in (sizes[:, :2], sizes[:, 1:])
    )
    rights.factors[:] = random.choice([1, 2], (6, 1)) * random.choice([1, -1], (6, 1 + (dtype.kind == "c")))
    program = BlockProgram(dtype, 2)
    results, program.size = laid_out(sizes[::2, ::2], [(0, 1)] * 3)
    program.multiply(Products(FIRST_OPERAND, FIRST_OPERAND + 1, RESULT, results, np.arange(0, 7, 2), lefts, rights))
    np.testing.assert_array_equal(*both_ways(program, numbers(random, first, dtype), numbers(random, second, dtype)))

"""Arrays that are like `np.empty`'s, but reuse freed memory."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenfold._backends.cpu import allocator
from tenfold._backends.cpu.allocator import owned
from tests.support.child_process import output_of

BYTES, FLOATS = np.dtype(np.uint8), np.dtype(np.float64)


@pytest.mark.parametrize("shape", [(2, 0, 3), (2, 3, 4), (31, 33, 35)])
@pytest.mark.parametrize("order", [None, *itertools.permutations(range(3))])
def test_layout(shape, order):
    array = owned(shape, FLOATS, order)
    assert (type(array), array.shape, array.dtype, array.base) == (np.ndarray, shape, FLOATS, None)
    assert array.flags.owndata
    assert array.transpose(order or range(3)).flags.carray
    assert array.size < 100 or array.ctypes.data % 64 == 0


@pytest.mark.parametrize("size", [0, 5, 9001, 2_000_003])
def test_resize(size):
    array = owned((9000,), FLOATS)
    array[:] = expected = np.arange(9000.0)
    array.resize(size, refcheck=False)
    expected.resize(size, refcheck=False)
    assert_array_equal(array, expected)


def test_freed_blocks_are_reused_and_live_ones_never():
    arrays = [owned((100_003,), BYTES) for _ in range(3)]
    addresses = [array.ctypes.data for array in arrays]
    view = arrays[0][5:]
    del arrays[:2]
    reused, fresh = owned((100_000,), BYTES), owned((100_000,), BYTES)
    assert reused.ctypes.data == addresses[1]
    assert not np.shares_memory(fresh, view)
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_idle_memory_is_bounded():
    for size in (50_000, 9_000_000, 200_000_000):
        arrays = [owned((size,), BYTES) for _ in range(min(100, 400_000_000 // size))]
        arrays.clear()
        assert 0 < allocator.idle_bytes() <= allocator.MOST_IDLE_BYTES
    assert allocator.idle_bytes() <= allocator.LEFT_IDLE_BYTES


def test_too_large():
    with pytest.raises(MemoryError):
        owned((1 << 60,), BYTES)


def test_arrays_outlive_the_modules():
    program = """
        import gc
        from tenfold._backends.cpu.allocator import owned
        first, np.last = [owned((100_003,), np.dtype(float)) for _ in range(2)]
        for name in ("allocator", "jit"):
            vars(sys.modules.pop(f"tenfold._backends.cpu.{name}")).clear()
        gc.collect()
        first.resize(200_000, refcheck=False)
        del first
        print("done")
    """
    assert output_of(program) == ["done"]

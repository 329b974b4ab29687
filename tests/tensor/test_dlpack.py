"""Consumers write to what DLPack gives them, so these tests do too."""

import numpy as np
import pytest

import tenfold as ten


def consumed(tensor):
    """Writable whatever the flags say, as it is in torch."""
    array = np.from_dlpack(tensor)
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(type("Consumer", (), {"__array_interface__": interface, "owner": array})())


def test_it_copies_nothing_when_nothing_else_shares():
    tensor = (ten.arange(6.0) * 2).materialize()
    with ten.profile() as counts:
        array = np.from_dlpack(tensor[1:], copy=False)
    assert counts.bytes_allocated == 0 and np.shares_memory(array, np.asarray(tensor))
    assert not array.flags.writeable and not np.asarray(tensor).flags.writeable


def test_a_consumer_s_writes_reach_no_other_tensor(backend):
    tensor = ten.asarray([1.0, 2, 3])
    before = [tensor.copy(), tensor * 1, np.asarray(tensor)]
    array = consumed(tensor)
    after = [tensor.copy(), tensor * 1]
    array[:] = 0
    assert [each.tolist() for each in before + after] == [[1, 2, 3]] * 5


def test_the_tensor_s_writes_do_not_reach_the_export():
    tensor = ten.asarray([1.0, 2])
    array = np.from_dlpack(tensor)
    tensor[0] = 9
    assert (array.tolist(), tensor.tolist()) == ([1, 2], [9, 2])


def test_no_stride_is_negative():
    for tensor in (ten.arange(4)[::-1], ten.asarray(np.arange(4)[::-1], copy=False)):
        assert np.from_dlpack(tensor).strides == (8,) and np.from_dlpack(tensor).tolist() == [3, 2, 1, 0]
    with pytest.raises(BufferError, match="needs a copy"):
        np.from_dlpack(ten.arange(4)[::-1], copy=False)


def test_old_consumers_scalars_and_bfloat16():
    assert "dltensor" in repr(ten.ones(2).__dlpack__()) and np.from_dlpack(ten.ones(2).sum()) == 2
    with pytest.raises(BufferError, match="bfloat16"):
        ten.ones(2, ten.bfloat16).__dlpack__()


def test_importing():
    array = np.arange(3)
    copied, borrowed = ten.from_dlpack(array), ten.from_dlpack(array, copy=False)
    assert np.shares_memory(array, np.asarray(borrowed)) and not np.shares_memory(array, np.asarray(copied))

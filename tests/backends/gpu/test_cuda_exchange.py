"""The CUDA array interface, and DLPack's flag for copies."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import tenfold as ten
from tenfold._base.accelerators import capsule_contents
from tests.backends.gpu import emulator
from tests.backends.gpu.devices_at_hand import cuda_is_emulated

READ_ONLY, IS_COPIED = 1, 2
NUMBERS = np.arange(12, dtype=np.float32).reshape(3, 4)


def flags(tensor, **keywords):
    capsule = tensor.__dlpack__(max_version=(1, 0), **keywords)
    return ctypes.c_uint64.from_address(capsule_contents(capsule)[0] + 24).value


class Producer:
    """Another library's array, which has only the interface."""

    def __init__(self, tensor, **changes):
        self.owner, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__ | changes


def consumed(tensor):
    """An ndarray over an export, as the emulator's memory is the host's. Like Numba, it keeps only the tensor alive."""
    return np.asarray(type("Consumer", (), {"__array_interface__": tensor.__cuda_array_interface__, "of": tensor})())


def test_dlpack_marks_copies_on_cuda(cuda):
    x = ten.asarray(NUMBERS, device=cuda)
    assert (flags(x), flags(x, copy=False)) == (0, 0)
    assert {flags(x, copy=True), flags(x[1]), flags(x[:0], copy=True), flags(x, copy=True, dl_device=(1, 0))} == {2}
    assert flags(x, dl_device=(1, 0)) & IS_COPIED and "versioned" not in repr(x.__dlpack__(copy=True))


def test_dlpack_marks_copies_on_the_host():
    x, reversed_memory = ten.asarray(NUMBERS), ten.asarray(np.arange(4)[::-1], copy=False)
    assert flags(x) == READ_ONLY
    assert {flags(x, copy=True), flags(x[::-1]), flags(x.sum()), flags(reversed_memory)} == {IS_COPIED}
    with pytest.raises(BufferError, match="needs a copy"):
        flags(reversed_memory, copy=False)


def test_only_cuda_has_the_interface(device):
    assert hasattr(ten.ones(0, ten.float32), "__cuda_array_interface__") == device.startswith("cuda")
    assert not hasattr(ten.ones(3, ten.bfloat16), "__cuda_array_interface__")


def test_the_interface_describes_views_without_copying(emulated):
    x = ten.asarray(NUMBERS, device=emulated)
    with ten.profile() as profile:
        interface = x.__cuda_array_interface__
        for view in (lambda x: x.T, lambda x: x[1:, ::-2], lambda x: x[1, 2, ...]):
            assert np.array_equal(consumed(view(x)), view(NUMBERS))
    assert profile.bytes_allocated == 0 and interface.pop("data")[1] is False
    assert interface == dict(shape=(3, 4), strides=None, typestr="<f4", descr=[("", "<f4")], stream=1, version=3)
    assert x[:0].__cuda_array_interface__["data"] == (0, False)
    for read_only, expected in ((ten.broadcast_to(x[0], (2, 4)), NUMBERS[[0, 0]]), (x[1, 2], 6)):
        assert not (array := consumed(read_only)).flags.writeable and np.array_equal(array, expected)


def test_a_consumers_writes_reach_no_other_tensor(emulated):
    x = ten.asarray(NUMBERS, device=emulated)
    earlier = [x.copy(), x + x]
    array = consumed(x[1])
    array[:] = 0
    later = x.copy()
    array[:] = 7
    assert np.array_equal(earlier[0], NUMBERS) and np.array_equal(earlier[1], 2 * NUMBERS)
    assert later.tolist() == x.tolist() == (NUMBERS * [[1], [0], [1]]).tolist()


def test_exported_memory_lasts_as_long_as_the_tensor_and_is_refilled(emulated):
    gc.collect()
    used = emulator.counter("used")
    before, x = used.value, ten.asarray(NUMBERS, device=emulated)
    array = consumed(x)
    for step in range(5):
        x += 1
        x.materialize()
        assert np.array_equal(array, NUMBERS + 2 * step)
        consumed(x)[...] += 1
        assert used.value == before + x.nbytes
    assert np.array_equal(x, NUMBERS + 10)
    with pytest.raises(ten.ArgumentError, match="cannot resize"):
        x.resize(5)
    del x, array
    gc.collect()
    assert used.value == before


def test_refilling_spares_an_export_by_dlpack(emulated):
    x = ten.asarray(NUMBERS, device=emulated)
    consumed(x)
    shared = ten.from_dlpack(
        type("Foreign", (), dict(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__))(), copy=False
    )
    x += 1
    assert np.array_equal(consumed(x), NUMBERS + 1) and np.array_equal(shared, NUMBERS)


def test_asarray_takes_the_interface(cuda):
    x = ten.asarray(NUMBERS, device=cuda)
    producer = Producer(x[1:, ::-2])
    with ten.profile() as profile:
        shared = ten.asarray(producer, copy=False)
    assert (profile.bytes_allocated, profile.bytes_transferred, shared.device) == (0, 0, cuda)
    copied, on_host = ten.asarray(producer), ten.asarray(producer, ten.int8, device="cpu")
    assert (copied.device, on_host.device, on_host.dtype) == (cuda, "cpu", ten.int8)
    if cuda_is_emulated():
        consumed(x)[...] = 0
        assert not np.asarray(shared).any()
    assert copied.tolist() == on_host.tolist() == NUMBERS[1:, ::-2].tolist()
    alive = weakref.ref(producer)
    del producer
    assert alive()
    del shared
    assert not alive() and ten.asarray(Producer(x[:0])).shape == (0, 4)


def test_asarray_waits_for_the_producers_stream(emulated):
    ten.asarray(Producer(ten.asarray(NUMBERS, device=emulated), stream=12345), copy=False)
    assert emulator.counter("last_stream_waited_for").value == 12345


def test_asarray_prefers_dlpack_which_orders_streams(cuda):
    x = ten.asarray(NUMBERS, device=cuda)
    producer = Producer(x, typestr="<V4")
    producer.__dlpack__, producer.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__
    assert np.array_equal(ten.asarray(producer), NUMBERS)


def test_asarray_leaves_a_gpu_that_it_cannot_open_to_numpy(cuda):
    producer = Producer(ten.asarray(NUMBERS, device=cuda))
    producer.__dlpack_device__ = lambda: (2, 999)
    with pytest.raises(ten.DeviceError, match="cuda:999"):
        ten.asarray(producer)
    producer.__array__ = lambda dtype=None, copy=None: NUMBERS
    assert ten.asarray(producer).device == "cpu"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stream": 0}, "stream 0"),
        ({"mask": object()}, "mask"),
        ({"typestr": ">f4"}, "byte order"),
        ({"typestr": "<V4"}, "not supported"),
        ({"strides": (16, 3)}, "not aligned"),
    ],
)
def test_what_asarray_refuses(cuda, changes, message):
    with pytest.raises(ten.TenfoldError, match=message):
        ten.asarray(Producer(ten.asarray(NUMBERS, device=cuda), **changes))


@pytest.mark.parametrize(("module", "function"), [("cupy", "asarray"), ("numba.cuda", "as_cuda_array")])
def test_the_interface_with_real_libraries(cuda, module, function):
    if cuda_is_emulated():
        pytest.skip("it needs a real GPU")
    x = ten.asarray(NUMBERS, device=cuda) + 1
    theirs = getattr(pytest.importorskip(module), function)(x[1:])
    theirs[0, 0] = -1
    assert ten.asarray(theirs)[0].tolist() == x[1].tolist() == [-1, 6, 7, 8]

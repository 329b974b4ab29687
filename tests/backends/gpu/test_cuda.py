"""CUDA's host code, its machine code, DLPack, and the emulator's own sharpness."""

import gc
import importlib.metadata
import subprocess

import ml_dtypes
import numpy as np
import pytest

import tenfold as ten
from tests.backends.gpu import emulator
from tests.backends.gpu.devices_at_hand import assert_agrees, cuda_is_emulated, forget_kernels, whole_numbers

F32 = ten.float32


def sources_of(compute, monkeypatch):
    from tenfold._backends.gpu.cuda import printer

    found, source = [], printer.source
    forget_kernels("cuda")
    monkeypatch.setattr(printer, "source", lambda program: found.append(source(program)) or found[-1])
    compute()
    return found


def test_loads_are_wide_and_nothing_spills(cuda, monkeypatch, tmp_path):
    from tenfold._backends.gpu.cuda.driver import compile_cubin

    try:
        tool = next(x.locate() for x in importlib.metadata.files("nvidia-cuda-nvdisasm") if x.stem == "nvdisasm")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("no nvdisasm")
    x = ten.ones((64, 16384), F32, device=cuda).materialize()

    def compute():
        for result in (x * x + 1, x.sum(axis=1), ten.special.softmax(x, axis=1), x.cumsum(axis=1), x[np.arange(60)]):
            result.materialize()

    listings = []
    for source in sources_of(compute, monkeypatch):
        (tmp_path / "kernel").write_bytes(compile_cubin(source, 90))
        listings.append(subprocess.check_output([tool, tmp_path / "kernel"], text=True))
        assert compile_cubin(source, 75)
    assert sum(["LDG.E.128" in listing for listing in listings]) >= 5
    assert not any(["STL" in listing for listing in listings])


def test_kernels_are_cached_on_disk(cuda, monkeypatch):
    x = ten.ones(100, F32, device=cuda).materialize()
    with ten.profile() as first:
        (ten.cbrt(x) - x).materialize()
    with ten.profile() as second:
        assert len(sources_of((ten.cbrt(x) - x).materialize, monkeypatch)) == 1
    assert (first.compilations, second.compilations) == (1, 0)


def test_standard_products_go_to_cublas(cuda):
    a = ten.ones((40, 50), F32, device=cuda).materialize()
    schedules = [ten.explain(each).kernels[0].schedule for each in (a @ a.T, (a[:, None] * a).sum(axis=2))]
    assert schedules == ["cuBLAS", "tiled product"]


def test_offsets_past_an_int32(cuda, monkeypatch):
    from tenfold._backends.gpu.cuda import device

    monkeypatch.setattr(device, "NARROW", 0)
    x, rows = whole_numbers((67, 1031)), np.arange(67) % 5

    def compute(x, rows):
        np.add.at(x, rows, x[::-1].cumsum(axis=1))
        return x, x.argmax(), (x[:, None, :40] + x[:, :40]).min(axis=2)

    assert_agrees(cuda, compute, x, rows)
    assert ten.arange(2**40, device=cuda)[-2:].tolist() == [2**40 - 2, 2**40 - 1]


def test_memory_goes_back(emulated):
    gc.collect()
    used = emulator.counter("used").value
    x = ten.ones(70_001, F32, device=emulated).cumsum().materialize()
    assert emulator.counter("used").value == used + x.nbytes
    del x
    assert emulator.counter("used").value == used


class Foreign:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize("dtype", [F32, ml_dtypes.bfloat16, bool])
def test_dlpack_round_trip(cuda, dtype):
    array = whole_numbers((4, 5)).astype(dtype)
    x = ten.asarray(array, device=cuda)
    with ten.profile() as profile:
        shared = ten.from_dlpack(Foreign(x), copy=False)
    assert (x.__dlpack_device__(), profile.bytes_allocated, profile.bytes_transferred) == ((2, 0), 0, 0)
    part, empty = ten.from_dlpack(Foreign(x[::-1, 1])), ten.from_dlpack(Foreign(x[:0]))
    x[...] = 1
    assert np.asarray(x).all() and (shared.device, shared.dtype, empty.shape) == (cuda, array.dtype, (0, 5))
    assert np.array_equal(np.asarray(shared), array) and np.array_equal(np.asarray(part), array[::-1, 1])


def test_dlpack_holds_up_the_consumers_stream(emulated):
    x, waits = ten.ones(3, device=emulated), emulator.counter("waits").value
    for stream in (None, 1, -1, 12345):
        x.__dlpack__(stream=stream)
    assert emulator.counter("waits").value == waits + 1
    with pytest.raises(BufferError, match="names no CUDA stream"):
        x.__dlpack__(stream=0)


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_dlpack_with_real_libraries(cuda, name):
    if cuda_is_emulated():
        pytest.skip("it needs a real GPU")
    library, x = pytest.importorskip(name), ten.arange(6, dtype=F32, device=cuda).reshape(2, 3) + 1
    theirs = library.from_dlpack(x)
    assert theirs.tolist() == [[1, 2, 3], [4, 5, 6]]
    copied, borrowed = ten.from_dlpack(theirs.T), ten.from_dlpack((theirs * 2)[:, ::2], copy=False)
    x += 1
    x.materialize()
    theirs *= 0
    assert (copied.tolist(), (borrowed + 1).tolist()) == ([[1, 4], [2, 5], [3, 6]], [[3, 7], [9, 13]])
    assert x.tolist() == [[2, 3, 4], [5, 6, 7]]


@pytest.mark.parametrize("fault", ["", "if (thread < 200) __syncthreads();"], ids=["missing", "divergent"])
def test_the_emulator_catches_a_bad_barrier(emulated, monkeypatch, fault):
    from tenfold._backends.gpu.cuda import printer

    source, x = printer.source, ten.asarray(whole_numbers((40, 2053)), device=emulated)
    monkeypatch.setattr(printer, "source", lambda program: source(program).replace("__syncthreads();", fault, 1))
    forget_kernels(emulated)
    try:
        # Launches take turns at the orders of threads, and not every order shows the fault.
        assert any([x.sum(axis=1).tolist() != np.asarray(x).sum(axis=1).tolist() for _ in range(6)])
    except ten.DeviceError as error:
        assert fault and "LAUNCH_FAILED" in str(error)
    finally:
        forget_kernels(emulated)


def test_a_sort_counts_in_64_bits_before_its_runs_overflow(cuda):
    from tenfold._backends.gpu import device, jobs, sorting

    count = 2**29 + 1
    column = jobs.whole(np.dtype("int32"), count)
    assert not any(map(device.is_narrow, sorting.dispatches(column, column, 1, count)))


def test_an_export_to_another_stream_is_waited_for_when_it_dies(cuda, monkeypatch):
    from cuda.bindings import driver

    x, waits, synchronize = ten.ones(3, device=cuda), [], driver.cuCtxSynchronize
    capsule = x.__dlpack__(stream=2)
    gc.collect()
    monkeypatch.setattr(driver, "cuCtxSynchronize", lambda: waits.append(synchronize()))
    del capsule
    assert len(waits) == 1 and x.tolist() == [1, 1, 1]

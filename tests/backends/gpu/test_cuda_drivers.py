"""GPUs and drivers that lack something, and atomic additions."""

import gc

import numpy as np
import pytest

import tenfold as ten
from tenfold import prims
from tenfold._base import devices
from tests.backends.gpu import emulator
from tests.backends.gpu.devices_at_hand import assert_agrees, whole_numbers


@pytest.fixture
def machine(emulated, monkeypatch):
    """A function that changes the emulated machine, on which no GPU is open yet and WebGPU has no adapter."""
    usable, opened = devices._usable, dict(devices.gpus)
    monkeypatch.setattr(devices, "_known", {"cpu": devices.HOST})
    monkeypatch.setattr(devices, "_usable", lambda kind, **wanted: usable(kind, **wanted) if kind == "cuda" else [])

    def change(**numbers):
        for name, number in numbers.items():
            monkeypatch.setattr(emulator.counter(name), "value", number)

    yield change
    devices.gpus.clear()
    devices.gpus.update(opened)


@pytest.mark.parametrize("reports_pools", [0, 1])
def test_a_device_without_pools_reuses_and_frees_memory(machine, monkeypatch, reports_pools):
    from cuda.bindings import driver

    gc.collect()
    used = emulator.counter("used")
    before = used.value
    machine(reports_pools=reports_pools, makes_pools=0, capacity=before + (1 << 24))
    for name in ("cuMemAllocFromPoolAsync", "cuMemFreeAsync", "cuMemPoolTrimTo", "cuMemPoolCreate")[
        : 4 - reports_pools
    ]:
        monkeypatch.delattr(driver, name)
    gpu = devices.resolve("cuda").accelerator
    assert_agrees(gpu.device, lambda x: x + x, whole_numbers(1000))
    address = gpu.allocate(1000).address
    assert gpu.allocate(900).address == address
    whole = gpu.allocate(1 << 24)  # it fits only once the idle blocks are freed
    with pytest.raises(ten.OutOfMemory, match="on cuda:0"):
        gpu.allocate(1)
    del whole
    assert used.value == before  # it is too large to keep


@pytest.mark.parametrize(("count", "chosen"), [(1, "cpu"), (2, "cuda:1")])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"first_architecture": 70}, "older than CUDA 13 allows"),
        ({"first_architecture": 990}, "cannot compile for Emulated CUDA"),
        ({"first_is_busy": 1}, "DEVICE_UNAVAILABLE"),
    ],
    ids=["V100", "too new", "busy"],
)
def test_auto_goes_on_past_a_gpu_that_cannot_be_used(machine, fault, message, count, chosen):
    machine(device_count=count, **fault)
    assert ten.ones(1, device="auto").device == chosen
    assert ("cuda:0" in ten.devices()) == ("first_is_busy" in fault)
    with pytest.raises(ten.DeviceError, match=message):
        ten.ones(1, device="cuda:0")


def test_auto_goes_on_without_nvrtc(machine, monkeypatch):
    from cuda.bindings import nvrtc

    def missing():
        raise RuntimeError("no libnvrtc")

    monkeypatch.setattr(nvrtc, "nvrtcVersion", missing)
    assert ten.ones(1, device="auto").device == "cpu"
    with pytest.raises(ten.DeviceError, match="NVRTC cannot be loaded"):
        ten.ones(1, device="cuda")


def test_atomic_additions_keep_subnormal_numbers(cuda):
    x, tiny = np.zeros((6, 64), np.float32), np.finfo(np.float32).smallest_normal
    x[0], x[1, 0], x[2, [0, -1]] = tiny / 1024, tiny / 2, (1.5 * tiny, -tiny)
    x[3, [0, -1]], x[4, [0, -1]], x[5, [0, -1]] = (tiny / 2, 2.0**-100), (tiny / 2, 2.0**-110), (tiny / 2, np.nan)

    def scattered(x):
        np.add.at(x[0], np.arange(64) % 3, x[1])
        return x

    with ten.options(reduction=prims.OneShot(8)):
        assert ten.explain(ten.asarray(x, device=cuda).sum(axis=1)).kernels[0].schedule == "one shot"
        assert_agrees(cuda, lambda x: x.sum(axis=1), x)
    assert_agrees(cuda, scattered, x)

"""Opening devices for tests, and comparing their results with NumPy's."""

import ctypes.util
import functools

import numpy as np
import pytest

import tenfold as ten
from tenfold._base import devices
from tenfold._runtime import planning
from tests.backends.gpu import emulator

BARE = "wgpu:bare"  # no optional features, the fewest bindings that WebGPU allows, and very small ones
BARE_LIMITS = {
    "max-storage-buffers-per-shader-stage": 8,
    "max-storage-buffer-binding-size": 1 << 20,
    "max-buffer-size": 1 << 26,
    "max-compute-workgroup-storage-size": 1 << 14,
    "max-compute-invocations-per-workgroup": 256,
}


@functools.cache
def cuda_is_emulated():
    return ctypes.util.find_library("cuda") is None and emulator.can_run()


@functools.cache
def open_device(name):
    if name == "cuda" and cuda_is_emulated():
        emulator.install()
    if name == BARE:
        from tenfold._backends.gpu.webgpu import device

        device.count()
        devices.register(BARE, device.WebGpu(device.adapters()[0], (), BARE_LIMITS))
    return devices.resolve(name).device


def forget_kernels(device):
    accelerator = devices.resolve(device).accelerator
    (accelerator._function if device.startswith("cuda") else accelerator._pipeline).cache_clear()
    planning._gpu_backend.cache_clear()  # plans hold their kernels too


def has(device, dtype):
    return np.dtype(dtype).itemsize < 8 or np.dtype(dtype).name in ten.__array_namespace_info__().dtypes(device=device)


def need(device, dtype):
    if not has(device, dtype):
        pytest.skip(f"{device} has no {np.dtype(dtype)}")


def whole_numbers(shape, dtype="float32", seed=0):
    """Their sums are exact in any order."""
    random = np.random.default_rng(seed)
    array = random.integers(-3 * (np.dtype(dtype).kind != "u"), 4, shape).astype(dtype)
    return array + 1j * random.integers(-3, 4, shape).astype(dtype) if array.dtype.kind == "c" else array


def _listed(results):
    return list(results) if isinstance(results, (tuple, list)) else [results]


def assert_agrees(device, function, *arrays, tolerance=0, reference=None):
    """The function gives NumPy's results on the device, with no help from NumPy. The profile is returned."""
    expected = _listed((reference or function)(*[array.copy() for array in arrays]))
    tensors = [ten.asarray(array, device=device) for array in arrays]
    with ten.profile() as profile:
        results = ten.materialize(*_listed(function(*tensors)))
    assert (profile.numpy_steps, profile.launches > 0) == (0, True)
    for actual, wanted in zip(results, expected, strict=True):
        assert (actual.device, actual.dtype, actual.shape) == (device, wanted.dtype, wanted.shape)
        if tolerance:
            np.testing.assert_allclose(np.asarray(actual), wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(np.asarray(actual), wanted)
    return profile

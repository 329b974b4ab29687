"""The devices that the suite runs on. Without an NVIDIA driver, CUDA is emulated.

A device that is missing is skipped, unless TENFOLD_REQUIRED_DEVICES names its kind.
"""

import functools
import os

import pytest

import tenfold as ten
from tests.backends.gpu.devices_at_hand import BARE, cuda_is_emulated, open_device

GPUS = ["cuda", "wgpu", BARE]


@functools.cache
def _problem(name):
    try:
        open_device(name)
    except (ImportError, ten.DeviceError) as error:
        return f"no {name}: {error}"
    return None


def _opened(name):
    if problem := _problem(name):
        is_required = name.partition(":")[0] in os.environ.get("TENFOLD_REQUIRED_DEVICES", "").split(",")
        (pytest.fail if is_required else pytest.skip)(problem)
    return open_device(name)


@pytest.fixture(params=["cpu", *GPUS])
def device(request):
    """It is also the default device, with compilation forced."""
    with ten.options(device=(opened := _opened(request.param)), compile="always"):
        yield opened


@pytest.fixture(params=GPUS)
def gpu(request):
    """The default device stays the CPU."""
    return _opened(request.param)


@pytest.fixture(params=["cuda"])
def cuda(request):
    return _opened(request.param)


@pytest.fixture
def emulated(cuda):
    if not cuda_is_emulated():
        pytest.skip("it looks inside the emulator")
    return cuda


@pytest.fixture(params=["wgpu"])
def wgpu(request):
    return _opened(request.param)


@pytest.fixture(params=[BARE])
def bare(request):
    return _opened(request.param)

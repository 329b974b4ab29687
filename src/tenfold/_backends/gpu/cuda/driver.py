"""Calling the driver and NVRTC, whose functions report failure only by their first result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver, nvrtc

from tenfold._base import counters, disk_cache, telemetry
from tenfold._base.errors import DeviceError

STREAM = 1  # the default one that all threads share, even if the bindings are set to give each its own

# Contracting a * b + c into a fused multiply-add would change its bits.
_OPTIONS = ("--std=c++17", "--fmad=false")


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status:
        error = MemoryError if status is driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise error(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def attribute(handle: Any, name: str) -> int:
    which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call(driver.cuDeviceGetAttribute, which, handle))


def nvrtc_version() -> list[int]:
    try:
        return list(call(nvrtc.nvrtcVersion))
    except RuntimeError as error:
        raise DeviceError(f'NVRTC cannot be loaded ({error}). Run: pip install "tenfold[cuda]"') from None


def compile_cubin(source: str, architecture: int) -> bytes:
    """Compile to machine code rather than to PTX, which a driver older than NVRTC would refuse."""
    options = [each.encode() for each in (*_OPTIONS, f"--gpu-architecture=sm_{architecture}")]
    version = nvrtc_version()
    key = f"NVRTC {version} {options}\n{source}"
    if (cubin := disk_cache.read(key)) is None:
        counters.count("compilations")
        program = call(nvrtc.nvrtcCreateProgram, source.encode(), b"tenfold.cu", 0, [], [])
        try:
            with telemetry.span("compile"):
                (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
            if status:
                log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode()
                raise DeviceError(f"NVRTC {version} cannot compile for sm_{architecture}: {log}")
            cubin = _text(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        finally:
            nvrtc.nvrtcDestroyProgram(program)
        disk_cache.write(key, cubin)
    return cubin


def _text(program: Any, size: Callable[..., Any], fill: Callable[..., Any]) -> bytes:
    call(fill, program, text := bytearray(call(size, program)))
    return bytes(text)

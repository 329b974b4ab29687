"""A CUDA device for tests. Each kernel goes through the real NVRTC, and its source then runs as C++.

It cannot show speed, stream ordering, the device's maths library, atomics that race, or cuBLAS itself.
"""

import ctypes
import functools
import hashlib
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).parent
# A misaligned access ends the process, as it would end a kernel.
FLAGS = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv", "-w", "-pipe"]
KERNEL_FLAGS = [
    "-O0",
    "-nostdlib",
    "-fsanitize=alignment",
    "-fsanitize-undefined-trap-on-error",
    "-include",
    "kernel.h",
]
ENTER = 'extern "C" void enter(const Words* words) { run(*words); }\n'

sources = {}  # by the cubin's address


def can_run():
    return sys.platform == "linux" and platform.machine() == "x86_64" and shutil.which("g++") is not None


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()


def _build(source, *flags):
    path = Path(_folder().name, f"{hashlib.sha256(source.encode()).hexdigest()}.so")
    if not path.exists():
        subprocess.run(
            ["g++", *FLAGS, *flags, "-x", "c++", "-", "-o", path], input=source.encode(), cwd=HERE, check=True
        )
    return str(path)


@functools.cache
def _library_path(source):
    marker = "int synchronises;\n" * ("__sync" in source or "__shfl" in source)
    return ctypes.create_string_buffer(_build(source + ENTER + marker, *KERNEL_FLAGS).encode())


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
def _library_of(cubin):
    return ctypes.addressof(_library_path(sources.pop(cubin)))


@functools.cache
def install():
    """Call it before anything asks for CUDA. Later requests for the driver find this library by its name."""
    from tenfold._backends.gpu.cuda import cublas, device

    path = _build((HERE / "driver.cpp").read_text(), "-O2", "-Wl,-soname,libcuda.so.1")
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    ctypes.c_void_p.in_dll(library, "library_of").value = ctypes.cast(_library_of, ctypes.c_void_p).value
    compile_cubin = device.compile_cubin

    def remembering(source, architecture):
        cubin = compile_cubin(source, architecture)
        sources[ctypes.cast(cubin, ctypes.c_void_p).value] = source
        return cubin

    device.compile_cubin = remembering
    cublas.pathfinder = SimpleNamespace(load_nvidia_dynamic_lib=lambda name: SimpleNamespace(abs_path=path))
    return library


def counter(name):
    """One of the driver's numbers, such as capacity, used, waits or products. Setting one changes the device."""
    return ctypes.c_size_t.in_dll(install(), name)

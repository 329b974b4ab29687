"""A CUDA device. It works in the primary context and on the default stream, as torch and CuPy do unless told."""

from __future__ import annotations

import contextlib
import functools
import weakref
from array import array
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from cuda.bindings import driver, nvrtc

from tenfold._backends.gpu import blas
from tenfold._backends.gpu.cuda import pools, printer
from tenfold._backends.gpu.cuda.cublas import Cublas
from tenfold._backends.gpu.cuda.driver import STREAM, attribute, call, compile_cubin, nvrtc_version
from tenfold._backends.gpu.device import (
    MOST_KERNELS,
    NARROW,
    Arguments,
    Command,
    CompiledDispatch,
    Gpu,
    Words,
    is_narrow,
)
from tenfold._backends.gpu.jobs import THREADS, BufferKey, Dispatch, Job, Limits
from tenfold._backends.gpu.writer import KernelText
from tenfold._base import buffers, counters
from tenfold._base.accelerators import DeviceArray
from tenfold._base.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, Array
from tenfold._base.errors import DeviceError, OutOfMemory, UnsupportedError

_OLDEST = 75
_MOST_GROUPS = 2**31 - 1


def count() -> int:
    try:
        call(driver.cuInit, 0)
    except (RuntimeError, DeviceError) as error:
        raise DeviceError(
            f"CUDA is not available ({error}). It needs an NVIDIA GPU and driver 580 or later, and cannot be used "
            'in a process that was forked after using it. For other GPUs, use device="wgpu".'
        ) from None
    if (version := call(driver.cuDriverGetVersion)) < 13000:
        raise DeviceError(f"the NVIDIA driver is for CUDA {version // 1000}, not 13. Install driver 580 or later.")
    return int(call(driver.cuDeviceGetCount))


def _identify(handle: Any) -> tuple[str, int]:
    """A GPU's name and architecture. It raises DeviceError if no kernel can be compiled for that GPU."""
    name = call(driver.cuDeviceGetName, 256, handle).partition(b"\0")[0].decode()
    architecture = 10 * attribute(handle, "COMPUTE_CAPABILITY_MAJOR") + attribute(handle, "COMPUTE_CAPABILITY_MINOR")
    if architecture < _OLDEST:
        raise DeviceError(f'{name} is older than CUDA 13 allows (sm_{_OLDEST}). Use device="wgpu".')
    major, minor = nvrtc_version()
    if architecture not in call(nvrtc.nvrtcGetSupportedArchs):
        raise DeviceError(
            f"NVRTC {major}.{minor} cannot compile for {name} (sm_{architecture}). "
            "Run: pip install --upgrade nvidia-cuda-nvrtc"
        )
    return name, architecture


def usable(hardware: bool = False) -> list[int]:
    """The numbers of the GPUs that tenfold supports, found without opening any. All of them are hardware."""
    numbers = []
    for number in range(count()):
        with contextlib.suppress(DeviceError):
            _identify(call(driver.cuDeviceGet, number))
            numbers.append(number)
    return numbers


def number_holding(address: int) -> int:
    """The number of the GPU that has some memory. An empty array's address is 0, and counts as the first GPU's."""
    count()  # this starts the driver
    ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(call(driver.cuPointerGetAttribute, ordinal, address)) if address else 0


class Memory:
    def __init__(self, address: int) -> None:
        self.address = address


class _Context:
    """A device's primary context, which is the thread's current one within a `with` block."""

    def __init__(self, device: Any) -> None:
        self._handle = call(driver.cuDevicePrimaryCtxRetain, device)

    def __enter__(self) -> None:
        call(driver.cuCtxPushCurrent, self._handle)

    def __exit__(self, *_: object) -> None:
        driver.cuCtxPopCurrent()


class _Function:
    def __init__(self, gpu: Cuda, code: KernelText) -> None:
        with counters.timed(counters.COMPILING, "compile"), gpu.current():
            module = call(driver.cuModuleLoadData, compile_cubin(printer.source(code), gpu.architecture))
            self.handle = call(driver.cuModuleGetFunction, module, printer.ENTRY.encode())
        weakref.finalize(self, gpu.release, driver.cuModuleUnload, (module,), True).atexit = False


class Cuda(Gpu):
    atomic_dtypes = frozenset((INT32, UINT32, INT64, UINT64, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128))
    limits = Limits(32, 16, 64, INT64, atomic_dtypes, has_blas=True)
    dialect = printer.CudaDialect()
    has_exact_floats = True

    def __init__(self, number: int) -> None:
        self.number, handle = number, call(driver.cuDeviceGet, number)
        self.description, self.architecture = _identify(handle)
        self._context = _Context(handle)
        with self.current():
            self._pool = pools.pool_for(number, handle)
        self._function = functools.lru_cache(MOST_KERNELS)(functools.partial(_Function, self))

    def current(self) -> _Context:
        return self._context

    def release(self, function: Any, what: Sequence[Any], waits: bool) -> None:
        """Free something, first waiting for the device if asked. Errors are dropped, since finalisers call this."""
        with contextlib.suppress(DeviceError), self.current():
            if waits:
                driver.cuCtxSynchronize()
            function(*what)

    @functools.cached_property
    def _cublas(self) -> Cublas:
        with self.current():
            return Cublas()

    def allocate(self, nbytes: int) -> Memory:
        with self.current():
            try:
                block = self._pool.take(nbytes)
            except MemoryError:
                self._pool.trim()
                try:
                    block = self._pool.take(nbytes)
                except MemoryError:
                    raise OutOfMemory(nbytes, call(driver.cuMemGetInfo)[0], self.device) from None
        memory = Memory(block[0])
        weakref.finalize(memory, self.release, self._pool.give_back, block, False).atexit = False
        return memory

    def write(self, target: DeviceArray, source: Array) -> None:
        with self.current():
            call(driver.cuMemcpyHtoD, target.memory.address, buffers.address_of(source), source.size)

    def read(self, source: DeviceArray, start: int, target: Array) -> None:
        with self.current():
            call(driver.cuMemcpyDtoH, buffers.address_of(target), source.memory.address + start, target.size)

    def synchronize(self) -> None:
        with self.current():
            call(driver.cuStreamSynchronize, STREAM)

    def hold_up(self, stream: int) -> None:
        """Make another library's stream wait for the work so far."""
        with self.current():
            event = call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            call(driver.cuEventRecord, event, STREAM)
            call(driver.cuStreamWaitEvent, stream, event, 0)
            call(driver.cuEventDestroy, event)

    def clear(self, memory: DeviceArray, nbytes: int) -> Command:
        return lambda _: call(driver.cuMemsetD8Async, memory.memory.address, 0, nbytes, STREAM)

    def submit(self, commands: Sequence[Command]) -> None:
        with self.current():
            for command in commands:
                command(None)

    def traits(self, job: Job, frame: Arguments) -> Hashable:
        return tuple([frame.nbytes(bound.buffer) for bound in job.bound_accesses])

    def steps(self, job: Job, dispatches: Sequence[Dispatch], frame: Arguments) -> list[CompiledDispatch]:
        return [self._launch(each, frame) if each.template else self._product(each) for each in dispatches]

    def _launch(self, dispatch: Dispatch, frame: Arguments) -> CompiledDispatch:
        if dispatch.groups > _MOST_GROUPS:
            raise UnsupportedError(f"this kernel needs {dispatch.groups:,} blocks, but CUDA has 2**31. Compute parts.")
        accesses = dispatch.all_accesses()
        # Complex elements count as two.
        fits = all(
            [frame.nbytes(x.buffer) < NARROW * min(x.dtype.itemsize, 8) for x in accesses if x.dtype is not None]
        )
        code = self.generate(dispatch, frame, INT32 if fits and is_narrow(dispatch) else INT64)
        function, words = self._function(code), Words(code, dispatch)
        keys: Any = tuple([dispatch.bound_access(access).buffer for access, _ in code.uses])

        def bind(memories: Mapping[BufferKey, DeviceArray], frame: Arguments) -> Command:
            held = [memories[key].memory for key in keys]

            def launch(_: None) -> None:
                block = array("Q", words.of(frame) + [each.address for each in held])
                pointer = array("Q", block.buffer_info()[:1])
                grid = dispatch.groups, 1, 1, THREADS, 1, 1
                call(driver.cuLaunchKernel, function.handle, *grid, 0, STREAM, pointer.buffer_info()[0], 0)

            return launch

        return CompiledDispatch(keys, bind)

    def _product(self, dispatch: Dispatch) -> CompiledDispatch:
        cublas, form = self._cublas, dispatch.form
        assert isinstance(form, blas.BlasCall)
        matrices: Any = [dispatch.extras[name] for name in blas.OPERANDS]
        types = [bound.dtype for bound in matrices]

        def bind(memories: Mapping[BufferKey, DeviceArray], frame: Arguments) -> Command:
            pairs = [(memories[bound.buffer], frame.offset(bound) * bound.dtype.itemsize) for bound in matrices]
            return lambda _: cublas.multiply(form, [each.memory.address + shift for each, shift in pairs], types)

        return CompiledDispatch(tuple([bound.buffer for bound in matrices]), bind)


open_device = Cuda

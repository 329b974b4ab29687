"""A WebGPU device."""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from array import array
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import wgpu

from tenfold._backends.gpu import scheduling
from tenfold._backends.gpu.device import MOST_KERNELS, Arguments, Command, CompiledDispatch, Gpu, Words, is_narrow
from tenfold._backends.gpu.jobs import REPORTS, THREADS, BufferKey, Dispatch, Job, Limits, Scratch, divided_up
from tenfold._backends.gpu.webgpu import printer
from tenfold._backends.gpu.webgpu.prelude import Floats
from tenfold._backends.gpu.webgpu.printer import Bank
from tenfold._backends.gpu.webgpu.windows import Bindings, Window, halves, rounded_up, windows_of
from tenfold._backends.gpu.writer import WRITE, KernelText
from tenfold._base import counters, telemetry
from tenfold._base.accelerators import DeviceArray
from tenfold._base.dtypes import (
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT32,
    UINT64,
    Array,
    DType,
    unsigned_like,
)
from tenfold._base.errors import DeviceError, OutOfMemory, UnsupportedError

_DOUBLES = {"shader-f64", "shader-int64"}
_SUBGROUPS = {"subgroup", "subgroups"}  # wgpu reports the first, and the standard's name is the second
_SMALLEST_SUBGROUP = 4  # the standard's least; a device's own size may vary from kernel to kernel
# The standard's defaults, which kernels take for granted. wgpu also lists adapters that fall short of them.
_LEAST_LIMITS = {
    "max-compute-invocations-per-workgroup": THREADS,
    "max-compute-workgroup-size-x": THREADS,
    "max-compute-workgroup-storage-size": 1 << 14,
    "max-compute-workgroups-per-dimension": 65535,
}
_USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
_MOST_IDLE_BYTES, _MOST_IDLE_BUFFERS = 1 << 29, 64
_LARGEST_TRANSFER = 1 << 26
_MOST_GROUPS = 65535  # along one edge of a grid
_PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")

_FLOAT_PROBE = f"""
@group(0) @binding(0) var<storage, read_write> x: array<vec4<F>>;
@compute @workgroup_size({THREADS}) fn run(@builtin(local_invocation_index) own: u32) {{
  let v = x[own]; x[own] = vec4(fma(v.x, v.y, v.z), v.x + v.x, v.x / v.y, sqrt(v.x)); }}
"""
_SHUFFLE_PROBE = f"""
@group(0) @binding(0) var<storage, read_write> x: array<vec2<u32>>;
@compute @workgroup_size({THREADS}) fn run(@builtin(local_invocation_index) own: u32) {{
  x[own] = vec2(subgroupShuffleXor(own, 1u), subgroupShuffleXor(own, 2u)); }}
"""


@functools.cache
def adapters() -> list[Any]:
    """The adapters, best first. OpenGL's are left out, and a GPU that has two drivers appears once."""
    found = [each for each in wgpu.gpu.enumerate_adapters_sync() if not each.info["backend_type"].startswith("OpenGL")]
    found.sort(key=lambda each: _PREFERENCE.index(each.info["adapter_type"]))
    return [each for each in found if each.info["backend_type"] == found[0].info["backend_type"]]


def count() -> int:
    if not adapters():
        raise DeviceError(
            "WebGPU has no adapter. Install the GPU's Vulkan, Metal or Direct3D 12 driver; "
            "on Debian, mesa-vulkan-drivers also has one in software."
        )
    return len(adapters())


def _shortfalls(adapter: Any) -> list[str]:
    return [f"{name} of {least}" for name, least in _LEAST_LIMITS.items() if adapter.limits[name] < least]


def usable(hardware: bool = False) -> list[int]:
    """The numbers of the adapters that tenfold supports, found without opening any."""
    return [
        number
        for number, each in enumerate(adapters())
        if not _shortfalls(each) and not (hardware and each.info["adapter_type"] == "CPU")
    ]


def open_device(number: int) -> WebGpu:
    adapter = adapters()[number]
    if lacking := _shortfalls(adapter):
        raise DeviceError(f"{adapter.summary} lacks limits that tenfold needs: {', '.join(lacking)}.")
    try:
        return WebGpu(adapter, adapter.features)
    except (RuntimeError, wgpu.GPUError, wgpu.GPUPipelineError) as error:
        raise DeviceError(f"{adapter.summary} cannot be opened ({error}). Update its driver.") from error


class Memory:
    """A buffer, which returns to the idle list when this object is freed."""

    def __init__(self, buffer: Any, idle: list[Any]) -> None:
        self.buffer = buffer
        # With __del__, a collection of cycles would finalise the buffer too.
        weakref.finalize(self, _keep, buffer, idle).atexit = False


def _keep(buffer: Any, idle: list[Any]) -> None:
    idle.append(buffer)
    # A loop over large tensors needs a few buffers of their size, and a new one is slow since it must be cleared.
    most = max(_MOST_IDLE_BYTES, *[3 * each.size for each in (buffer, *idle)])
    while sum([each.size for each in idle]) > most or len(idle) > _MOST_IDLE_BUFFERS:
        del idle[:1]


class WebGpu(Gpu):
    atomic_dtypes = frozenset((INT32, UINT32, INT64, UINT64, FLOAT32, COMPLEX64))
    has_exact_floats = False
    dialect: printer.WgslDialect

    def __init__(self, adapter: Any, features: Collection[str], limits: Mapping[str, int] = {}) -> None:
        """Open the adapter, with those of `features` that tenfold uses. `limits` lowers the adapter's own."""
        has_doubles, subgroups = _DOUBLES.issubset(features), sorted(_SUBGROUPS.intersection(features))
        wanted = [*(_DOUBLES if has_doubles else ()), *subgroups[:1]]
        self._device = adapter.request_device_sync(
            required_features=wanted, required_limits={**adapter.limits, **limits}
        )
        self.description, granted = adapter.summary, self._device.limits
        self.may_cut_loops = adapter.info["adapter_type"] == "CPU"
        self.missing_dtypes = frozenset(() if has_doubles else (FLOAT64, COMPLEX128))
        subgroup = _SMALLEST_SUBGROUP if subgroups and self._shuffles_neighbours() else 1
        self.limits = Limits(subgroup, 0, 0, INT32, self.atomic_dtypes, False)
        page_bytes = 1 << granted["max-storage-buffer-binding-size"].bit_length() - 1
        # One binding holds the arguments.
        pages = min(granted["max-storage-buffers-per-shader-stage"], granted["max-bindings-per-bind-group"] - 1)
        self._bindings = Bindings(pages, page_bytes, granted["max-buffer-size"])
        self._idle: list[Any] = []
        self.dialect = printer.WgslDialect(tuple(map(self._floats, (FLOAT32, FLOAT64)[: 1 + has_doubles])))
        self._pipeline = functools.lru_cache(MOST_KERNELS)(self._compile)

    def _floats(self, dtype: DType) -> Floats:
        """Find out how the driver rounds."""
        limits, rows = np.finfo(dtype), np.random.default_rng(0).uniform(1, 4, (THREADS, 4)).astype(dtype)
        rows[0, :3] = 1 + limits.eps, 1 - limits.eps, -1
        rows[1, :3] = limits.smallest_subnormal, 2, 0
        found = self._probe(_FLOAT_PROBE.replace("F", f"f{limits.bits}"), rows.ravel()).reshape(rows.shape)
        a, b = rows[2:, :2].T
        # The bits are compared, since this thread may have been set to flush too.
        doubled = found[1, :2].view(unsigned_like(dtype))
        is_exact = np.array_equal(found[2:, 2:].T, [a / b, np.sqrt(a)])
        return Floats(dtype, bool(found[0, 0] == -limits.eps * limits.eps), bool((doubled != 2).any()), not is_exact)

    def _shuffles_neighbours(self) -> bool:
        """Whether a subgroup's lanes are consecutive threads, which WGSL also leaves open."""
        try:
            partners = self._probe(_SHUFFLE_PROBE, np.zeros(2 * THREADS, UINT32))
        except (wgpu.GPUError, wgpu.GPUPipelineError):
            return False
        return np.array_equal(partners, [thread ^ distance for thread in range(THREADS) for distance in (1, 2)])

    def _probe(self, code: str, data: Array) -> Array:
        """What one group of a shader makes of a buffer."""
        device = self._device
        module = device.create_shader_module(code=code)
        pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "run"})
        buffer = device.create_buffer_with_data(data=data, usage=_USAGE)
        entries = [{"binding": 0, "resource": {"buffer": buffer}}]
        group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        self.submit([functools.partial(_encode, pipeline, group, 1)])
        return np.frombuffer(device.queue.read_buffer(buffer), data.dtype)

    def allocate(self, nbytes: int) -> Memory:
        size = rounded_up(nbytes)
        if size > self._bindings.largest_buffer:
            raise OutOfMemory(nbytes, self._bindings.largest_buffer, f"{self.device}, in one buffer")
        for buffer in self._idle[::-1]:
            if size <= buffer.size <= size + size // 2:
                with contextlib.suppress(ValueError):  # another thread has taken it
                    self._idle.remove(buffer)
                    return Memory(buffer, self._idle)
        while True:
            try:
                return Memory(self._device.create_buffer(size=size, usage=_USAGE), self._idle)
            except wgpu.GPUError:
                if not self._idle:
                    raise OutOfMemory(nbytes, None, self.device) from None
                self._idle.clear()
                self.synchronize()

    def write(self, target: DeviceArray, source: Array) -> None:
        for start in range(0, source.size, _LARGEST_TRANSFER):
            part = source[start : start + _LARGEST_TRANSFER]
            padded = np.pad(part, (0, -part.size % 4)) if part.size % 4 else part
            self._device.queue.write_buffer(target.memory.buffer, start, padded)
            self.submit(())  # or the copies would wait in staging memory

    def read(self, source: DeviceArray, start: int, target: Array) -> None:
        for first in range(0, target.size, _LARGEST_TRANSFER):
            part = target[first : first + _LARGEST_TRANSFER]
            words = self._device.queue.read_buffer(source.memory.buffer, start + first, rounded_up(part.size, 4))
            part[:] = np.frombuffer(words, part.dtype, part.size)

    def synchronize(self) -> None:
        self._device.queue.read_buffer(self.allocate(4).buffer, 0, 4)

    def clear(self, memory: DeviceArray, nbytes: int) -> Command:
        return lambda encoder: encoder.clear_buffer(memory.memory.buffer, 0, rounded_up(nbytes, 4))

    def submit(self, commands: Sequence[Command]) -> None:
        encoder = self._device.create_command_encoder()
        for command in commands:
            command(encoder)
        self._device.queue.submit([encoder.finish()])

    def steps(self, job: Job, dispatches: Sequence[Dispatch], frame: Arguments) -> list[CompiledDispatch]:
        """Compile a job's dispatches, halving the job until each fits the device's bindings."""
        fitted = []
        for dispatch in dispatches:
            code = self.generate(dispatch, frame)
            witnesses = self.may_cut_loops and frame.has_reports
            uses = dict(code.uses)
            uses.update({REPORTS: uses.get(REPORTS, WRITE)} if witnesses else {})
            windows = windows_of(dispatch, uses, frame, self._bindings)
            if not is_narrow(dispatch) or not (self._bindings.hold(windows) or self._bindings.hold_together(windows)):
                break
            fitted.append((dispatch, code, windows, witnesses))
        else:
            return [self._step(*each) for each in fitted]
        if (parts := halves(job)) is None:
            count, page_bytes, _ = self._bindings
            raise UnsupportedError(
                f"one element of this result needs more memory at once than {self.device} can bind: {count} pages of "
                f"{page_bytes:,} bytes, and less than 2 GiB of any tensor. Index or rank a smaller tensor."
            )
        return [step for part in parts for step in self.steps(part, scheduling.schedule(part, self.limits)[1], frame)]

    def _step(self, dispatch: Dispatch, code: KernelText, windows: list[Window], witnesses: bool) -> CompiledDispatch:
        copied, starts = [], [0] * len(windows)
        if not self._bindings.hold(windows):
            *starts, total = np.cumsum([0, *[rounded_up(window.nbytes) for window in windows]]).tolist()
            copied = list(zip(windows, starts, strict=True))
        moved = {
            access: (start - window.start) // dtype.itemsize
            for window, start in zip(windows, starts, strict=True)
            for access in window.accesses
            if (dtype := dispatch.bound_access(access).dtype) is not None
        }
        keys = tuple([window.buffer for window in windows])
        if copied:
            accesses = tuple([access for window in windows for access in window.accesses])
            windows = [
                Window(Scratch(total), 0, total, accesses, functools.reduce(int.__or__, [x.use for x in windows]))
            ]
        banks = tuple([Bank(x.accesses, x.use, self._bindings.pages(x.nbytes)) for x in windows])
        layout, pipeline = self._pipeline(code, banks, witnesses)
        header = (0, dispatch.groups | 2 << 32, 4 * moved.get(REPORTS, 0))
        arguments = Words(code, dispatch, moved)

        def bind(memories: Mapping[BufferKey, DeviceArray], frame: Arguments) -> Command:
            words = array("Q", [*header, *arguments.of(frame), 0])
            held = {key: memories[key] for key in (*keys, windows[0].buffer)}
            buffers, page = {key: each.memory.buffer for key, each in held.items()}, self._bindings.page_bytes
            resources = [{"buffer": self._device.create_buffer_with_data(data=words, usage=wgpu.BufferUsage.UNIFORM)}]
            resources += [
                {"buffer": buffers[window.buffer], "offset": start, "size": min(page, window.end - start)}
                for window in windows
                for start in range(window.start, window.end, page)
            ]
            entries = [{"binding": number, "resource": resource} for number, resource in enumerate(resources)]
            group = self._device.create_bind_group(layout=layout, entries=entries)

            def command(encoder: Any) -> None:
                together = held[windows[0].buffer].memory.buffer
                for window, start in copied:
                    encoder.copy_buffer_to_buffer(buffers[window.buffer], window.start, together, start, window.nbytes)
                _encode(pipeline, group, dispatch.groups, encoder)
                for window, start in copied:
                    if window.use & WRITE:
                        encoder.copy_buffer_to_buffer(
                            together, start, buffers[window.buffer], window.start, window.nbytes
                        )

            return command

        return CompiledDispatch((*keys, windows[0].buffer), bind)

    def _compile(self, code: KernelText, banks: tuple[Bank, ...], witnesses: bool) -> tuple[Any, Any]:
        device, page_bits = self._device, int(math.log2(self._bindings.page_bytes // 4))
        kinds = ["storage" if bank.use & WRITE else "read-only-storage" for bank in banks for _ in range(bank.pages)]
        entries = [
            {"binding": number, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
            for number, kind in enumerate(["uniform", *kinds])
        ]
        counters.count("compilations")
        with counters.timed(counters.COMPILING, "compile"), telemetry.span("compile"):
            layout = device.create_bind_group_layout(entries=entries)
            module = device.create_shader_module(code=printer.source(self.dialect, code, banks, page_bits, witnesses))
            stage = {"module": module, "entry_point": printer.ENTRY}
            whole = device.create_pipeline_layout(bind_group_layouts=[layout])
            return layout, device.create_compute_pipeline(layout=whole, compute=stage)


def _encode(pipeline: Any, group: Any, groups: int, encoder: Any) -> None:
    rows = divided_up(groups, _MOST_GROUPS)
    work = encoder.begin_compute_pass()
    work.set_pipeline(pipeline)
    work.set_bind_group(0, group)
    work.dispatch_workgroups(divided_up(groups, rows), rows)
    work.end()

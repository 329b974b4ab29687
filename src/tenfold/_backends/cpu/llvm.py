"""LLVM text to object code. Several threads may do this at once, since each has its own context and machine."""

from __future__ import annotations

import collections
import contextlib
import ctypes
from typing import Any

from tenfold._backends.cpu.target import Target
from tenfold._base.signals import uninterrupted

# How hard LLVM works. Kernels are written as they should run, so they need no passes. Quick code generation ends the
# process on a masked load.
QUICK, NO_PASSES, FEW_PASSES, ALL_PASSES = range(4)

_FEW_PASSES = ("sroa", "always_inliner", "simplify_cfg", "instruction_combine", "simplify_cfg")
_idle_machines: dict[Any, list[Any]] = collections.defaultdict(list)  # a new one takes milliseconds to warm up


def new_machine(target: Target, triple: str | None = None, is_quick: bool = False) -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    triple = triple or binding.get_process_triple()
    # Windows has only RuntimeDyld, which mislinks COFF, and may put sections over 2 GB apart. So, like Numba, we give
    # it ELF with absolute addresses. The calling convention is still that of Windows.
    triple, reloc, model = (f"{triple}-elf", "static", "large") if "windows" in triple else (triple, "pic", "small")
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=target.name, features=target.flags, opt=0 if is_quick else 2, reloc=reloc, codemodel=model, jit=True
    )


@uninterrupted()  # an exception in the middle of llvmlite can free a module twice, or leave its lock held
def object_code(text: str, target: Target, triple: str | None = None, effort: int = NO_PASSES) -> bytes:
    from llvmlite import binding

    kind, machine = (target, triple, effort == QUICK), None
    with contextlib.suppress(IndexError):
        machine = _idle_machines[kind].pop()
    machine = machine or new_machine(*kind)
    # A context of its own takes the module's types and constants with it when it is freed.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()  # a fault found later would end the process
        if effort >= FEW_PASSES:
            _optimise(module, machine, effort)
        code = _emit(module, machine)
    _idle_machines[kind].append(machine)
    return code


def _optimise(module: Any, machine: Any, effort: int) -> None:
    from llvmlite import binding

    with binding.create_pipeline_tuning_options(speed_level=1) as tuning:
        # Loops that can be vectorised are written so, and the rest have exits.
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = False
        is_usual = effort == ALL_PASSES
        with (
            binding.create_pass_builder(machine, tuning) as builder,
            builder.getModulePassManager() if is_usual else binding.create_new_module_pass_manager() as passes,
        ):
            for name in () if is_usual else _FEW_PASSES:
                getattr(passes, f"add_{name}_pass")()
            _unlocked("RunNewModulePassManager")(passes, module, builder)


def _emit(module: Any, machine: Any) -> bytes:
    from llvmlite.binding import ffi

    with ffi.OutputString() as error:
        if not (buffer := _unlocked("TargetMachineEmitToMemory")(machine, module, 1, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def _unlocked(name: str) -> Any:
    """One of llvmlite's C functions, without the lock that it puts around them all."""
    from llvmlite.binding import ffi

    return getattr(ffi.lib, f"LLVMPY_{name}")._cfn

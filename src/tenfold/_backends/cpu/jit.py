"""LLVM text to machine code. The text itself is the disk cache's key."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tenfold._backends.cpu.target import Target, host
from tenfold._base import counters, disk_cache, telemetry
from tenfold._base.signals import uninterrupted

# A JIT leaks 9 KB for each library that it unloads, so a new JIT replaces it after this many libraries. The old one is
# freed with its last library.
LIBRARIES_IN_A_JIT = 128

_FEW_PASSES = ("sroa", "always_inliner", "simplify_cfg", "instruction_combine", "simplify_cfg")

_library_numbers = itertools.count()


class Code(NamedTuple):
    """Loaded machine code, with the address of each function that was asked for."""

    addresses: list[int]
    owner: Any  # the code is unloaded when this is freed


@functools.cache
def _machine(target: Target, triple: str | None) -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # Code generation without optimisation ends the process on a masked load.
    return binding.Target.from_triple(triple or binding.get_process_triple()).create_target_machine(
        cpu=target.name, features=target.flags, opt=2, reloc="pic", codemodel="small", jit=True
    )


@functools.lru_cache(1)
def _jit(generation: int) -> Any:
    from llvmlite import binding

    return binding.create_lljit_compiler(_machine(host(), None), use_jit_link=True)


def object_code(text: str, target: Target, triple: str | None = None, effort: int = 0) -> bytes:
    """With an `effort` of 1 a few of LLVM's passes run first, and with 2 its usual pipeline."""
    from llvmlite import binding

    machine = _machine(target, triple)
    # A context of its own takes the module's types and constants with it when it is freed.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()  # a fault found later would end the process
        if effort:
            _optimise(module, machine, effort)
        code: bytes = machine.emit_object(module)
    return code


def _optimise(module: Any, machine: Any, effort: int) -> None:
    from llvmlite import binding

    with binding.create_pipeline_tuning_options(speed_level=1) as tuning:
        # Loops that can be vectorised are written so, and the rest have exits.
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = False
        with (
            binding.create_pass_builder(machine, tuning) as builder,
            builder.getModulePassManager() if effort > 1 else binding.create_new_module_pass_manager() as passes,
        ):
            for name in _FEW_PASSES if effort == 1 else ():
                getattr(passes, f"add_{name}_pass")()
            passes.run(module, builder)


def load(text: str, names: Sequence[str], is_kernel: bool = True) -> Code:
    """Compile and load some text without LLVM's optimiser, since kernels are written as they should run."""
    return _load(text, lambda target: object_code(text, target), names, {}, is_kernel)


def load_optimised(
    key: str,
    text: Callable[[], str],
    names: Sequence[str],
    imports: Mapping[str, int],
    is_counted: bool,
    effort: int = 1,
) -> Code:
    """Optimise, compile and load some text, which is made only if the disk cache lacks `key`.

    `key` must determine the text. `imports` has the addresses of the symbols that the process does not export.
    """
    key = f"optimised {effort} {key}"
    return _load(key, lambda target: object_code(text(), target, None, effort), names, imports, is_counted)


@uninterrupted()  # an exception in the middle of llvmlite can free a module twice, or leave its lock held
def _load(
    key: str, make: Callable[[Target], bytes], names: Sequence[str], imports: Mapping[str, int], is_counted: bool
) -> Code:
    import llvmlite
    from llvmlite import binding

    with counters.timed(counters.COMPILING, "compile"):
        target = host()
        key = f"{llvmlite.__version__} {binding.get_process_triple()} {target.name} {target.flags}\n{key}"
        if (code := disk_cache.read(key)) is None:
            counters.count("compilations", is_counted)
            with telemetry.span("compile"):
                code = make(target)
            disk_cache.write(key, code)
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in names:
            builder.export_symbol(name)
        number = next(_library_numbers)
        library = builder.link(_jit(number // LIBRARIES_IN_A_JIT), f"tenfold{number}")
    return Code([library[name] for name in names], library)

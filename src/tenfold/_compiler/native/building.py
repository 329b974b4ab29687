"""Machine code in two grades. Quick code takes LLVM a tenth of the time, and is a few times slower in scalar loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from tenfold._backends.cpu import jit
from tenfold._backends.cpu.target import Target


class _NotCached(Exception):
    pass


def _refuse() -> NoReturn:
    raise _NotCached


def find_optimised(key: str, names: Sequence[str], imports: Mapping[str, int]) -> jit.Code | None:
    """The optimised code for this key if the disk cache has it, or else None. Nothing is compiled."""
    try:
        return jit.load_optimised(key, _refuse, names, imports, False)
    except _NotCached:
        return None


def build(
    key: str,
    text: Callable[[], str],
    names: Sequence[str],
    imports: Mapping[str, int],
    is_quick: bool,
    is_counted: bool,
    is_thorough: bool = False,
) -> jit.Code:
    if not is_quick:
        return jit.load_optimised(key, text, names, imports, is_counted, 1 + is_thorough)
    return jit._load(f"quick {key}", lambda target: _quick_code(text(), target), names, imports, is_counted)


@functools.cache
def _quick_machine(target: Target) -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=target.name, features=target.flags, opt=0, reloc="pic", codemodel="small", jit=True
    )


def _quick_code(text: str, target: Target) -> bytes:
    from llvmlite import binding

    machine = _quick_machine(target)
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        code: bytes = machine.emit_object(module)
    return code

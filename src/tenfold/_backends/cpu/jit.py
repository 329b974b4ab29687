"""Loading machine code, from the disk cache or from LLVM. The text itself is the cache's key."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tenfold._backends.cpu import failures, llvm
from tenfold._backends.cpu.target import host
from tenfold._backends.threads import side_by_side
from tenfold._base import counters, disk_cache, telemetry
from tenfold._base.signals import uninterrupted

# A JIT leaks 9 KB for each library that it unloads, so a new JIT replaces it after this many libraries. The old one is
# freed with its last library.
LIBRARIES_IN_A_JIT = 128

_IS_WINDOWS = sys.platform == "win32"
_C_MEMORY = "calloc free malloc memcpy memmove memset realloc"
_C_MATHS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor fma fmod hypot log log10
    log1p log2 nearbyint pow rint sin sinh sqrt tan tanh trunc
"""

_library_numbers = itertools.count()


class Code(NamedTuple):
    """Loaded machine code, with the address of each function that was asked for."""

    addresses: list[int]
    owner: Any  # the code is unloaded when this is freed


class Unit:
    """Functions that are written, compiled and loaded when they are first wanted."""

    def __init__(self, write: Any = None, is_kernel: bool = True) -> None:
        self._write, self.is_kernel = write, is_kernel
        self.loaded: list[Code] = []  # threads that load it at once each add a copy, and the first is used

    def write(self) -> tuple[str, Sequence[str]]:
        """The text, and the names of the functions that are wanted."""
        return self._write()  # type: ignore[no-any-return]

    @property
    def code(self) -> Code:
        if not self.loaded:
            load_all([self])
        return self.loaded[0]


def load_all(units: Iterable[Unit]) -> None:
    """Load the units that are not loaded yet. Those that the disk cache lacks are compiled side by side."""
    written = {unit: unit.write() for unit in dict.fromkeys(units) if not unit.loaded}
    if not written:
        return
    with counters.timed(counters.COMPILING, "compile"):
        counted = {text: unit.is_kernel for unit, (text, _) in written.items()}
        found: dict[str, Any] = {text: _read(text, llvm.NO_PASSES) for text in counted}
        missing = sorted([text for text in found if found[text] is None], key=len, reverse=True)
        jobs = [functools.partial(_compile_needed, text, text, llvm.NO_PASSES) for text in missing]
        counters.count("compilations", sum([counted[text] for text in missing]))
        with telemetry.span("compile") if jobs else counters.NOTHING:
            found |= zip(missing, side_by_side(jobs), strict=True)
        for unit, (text, names) in written.items():
            unit.loaded.append(_link(found[text], names, {}))


def find(key: str, effort: int, names: Sequence[str], imports: Mapping[str, int]) -> Code | None:
    """Load code from the disk cache, if it is there. `imports` has the symbols that the process does not export."""
    with counters.timed(counters.COMPILING, "compile"):
        code = _read(key, effort)
        return None if code is None else _link(code, names, imports)


def build(
    key: str, text: Callable[[], str], effort: int, names: Sequence[str], imports: Mapping[str, int], is_region: bool
) -> Code:
    """As `find`, but compile the text if it must. `key` determines the text, which is made only then."""
    if found := find(key, effort, names, imports):
        return found
    with counters.timed(counters.COMPILING, "compile"), telemetry.span("compile"):
        counters.count("compilations", is_region)
        return _link((_compile if is_region else _compile_needed)(key, text(), effort), names, imports)


@uninterrupted()  # the first read imports packages
def _read(key: str, effort: int) -> bytes | None:
    return disk_cache.read(_full_key(key, effort))


def _full_key(key: str, effort: int) -> str:
    return f"{_platform()} {effort}\n{key}"


@functools.cache
def _platform() -> str:
    cpu = host()  # first, since it notices if LLVM cannot be loaded
    import llvmlite
    from llvmlite import binding

    return f"{llvmlite.__version__} {binding.get_process_triple()} {cpu.name} {cpu.flags}"


def _compile(key: str, text: str, effort: int) -> bytes:
    code = llvm.object_code(text, host(), None, effort)
    disk_cache.write(_full_key(key, effort), code)
    return code


@uninterrupted()
@failures.noticed()
def _compile_needed(key: str, text: str, effort: int) -> bytes:
    """`_compile` for any code but a region's, whose failure costs only that region."""
    return _compile(key, text, effort)


@functools.cache
def _c_library() -> dict[str, int]:
    """On Windows, the functions of the C library that Python and NumPy use. A search might find an older library's."""
    if not _IS_WINDOWS:
        return {}
    library = ctypes.CDLL("ucrtbase")
    names = [*_C_MEMORY.split(), *[name + suffix for name in _C_MATHS.split() for suffix in ("", "f")]]
    exported = {name: library["_hypotf" if name == "hypotf" else name] for name in names}
    return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in exported.items()}


@functools.lru_cache(1)
def _jit(generation: int) -> Any:
    from llvmlite import binding

    return binding.create_lljit_compiler(llvm.new_machine(host()), use_jit_link=not _IS_WINDOWS)


@uninterrupted()  # see `llvm.object_code`
@failures.noticed()
def _link(code: bytes, names: Sequence[str], imports: Mapping[str, int]) -> Code:
    from llvmlite import binding

    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in {**_c_library(), **imports}.items():
        builder.import_symbol(name, address)
    for name in names:
        builder.export_symbol(name)
    number = next(_library_numbers)
    library = builder.link(_jit(number // LIBRARIES_IN_A_JIT), f"tenfold{number}")
    return Code([library[name] for name in names], library)

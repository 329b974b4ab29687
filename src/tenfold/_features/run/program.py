"""Running a script or a module as `__main__`, as the `python` command does."""

from __future__ import annotations

import builtins
import importlib
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType
from typing import Any

from tenfold._compiler.ownership import OURS
from tenfold._features.run import importing, modules

LOADED_LATER = (
    *("tenfold._features.run.loops", "tenfold._features.fuse.automatic", "tenfold._features.fuse.recording"),
    *("tenfold._compiler.emit.regions", "tenfold._runtime.reporting", "tenfold._runtime.routines"),
    *("tenfold._backends.cpu.device", "llvmlite.binding", "platformdirs", "psutil"),
)
# The standard modules that those import.
STANDARD_MODULES = frozenset(
    """
    array ast base64 binascii bisect bz2 cmath collections contextlib contextvars copy copyreg ctypes dataclasses
    datetime dis enum fcntl fnmatch functools glob hashlib heapq hmac html importlib inspect ipaddress keyword
    linecache locale lzma math mmap ntpath numbers opcode operator pathlib pickle platform posixpath queue random re
    reprlib resource secrets select selectors shutil signal socket string struct subprocess sysconfig tempfile textwrap
    threading token tokenize traceback types typing urllib warnings weakref zipfile zlib
    """.split()  # noqa: SIM905
)
_launcher = sys.modules["__main__"]  # kept alive, since it is still running


def _become_main(arguments: list[str], first_path: str, is_path_optional: bool = True) -> dict[str, Any]:
    """Set up the interpreter as `python` would have, and give the globals of a fresh `__main__`."""
    sys.argv[:] = arguments
    if not sys.flags.safe_path:
        del sys.path[0]
    if not (sys.flags.safe_path and is_path_optional):
        _make_way_for(first_path)
        sys.path.insert(0, first_path)
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update({"__annotations__": {}} if sys.version_info < (3, 14) else {}, __builtins__=builtins)
    return vars(main)


def _make_way_for(folder: str) -> None:
    """Let the program have modules of its own with the names of standard ones that tenfold needs, such as `signal`.

    tenfold is then loaded at once, while those names still mean the standard modules, and they are forgotten after.
    """
    own = {name.removesuffix(".py") for name in (os.listdir(folder) if os.path.isdir(folder) else ())}
    for name in LOADED_LATER if not STANDARD_MODULES.isdisjoint(own) else ():
        importlib.import_module(name)
    loaded = list(sys.modules)
    for name in loaded[loaded.index("site") + 1 if "site" in loaded else 0 :]:
        if name in own and name in sys.stdlib_module_names and _is_module(os.path.join(folder, name)):
            del sys.modules[name]


def _is_module(path: str) -> bool:
    return os.path.isfile(f"{path}.py") or os.path.isfile(os.path.join(path, "__init__.py"))


def _run_main_of(name: str, alters_argv: bool) -> None:
    import runpy

    runpy._run_module_as_main(name, alters_argv)  # type: ignore[attr-defined]  # `python -m` calls this too


def run_module(name: str, arguments: list[str]) -> None:
    _become_main(["-m", *arguments], os.getcwd())
    _run_main_of(name, alters_argv=True)


def run_script(script: str, arguments: list[str]) -> None:
    path = os.path.abspath(script) if os.name == "nt" else os.path.join(os.getcwd(), script)  # as `python` does
    if os.path.isdir(path) or path.endswith((".zip", ".pyz")):
        _become_main([script, *arguments], path, is_path_optional=False)
        return _run_main_of("__main__", alters_argv=False)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        print(f"{sys.orig_argv[0]}: can't open file {path!r}: [Errno {error.errno}] {error.strerror}", file=sys.stderr)
        sys.exit(2)
    names = _become_main([script, *arguments], os.path.dirname(os.path.realpath(path)))
    loader = (SourcelessFileLoader if path.endswith(".pyc") else SourceFileLoader)("__main__", path)
    names.update({"__cached__": None} if sys.version_info < (3, 15) else {}, __file__=path, __loader__=loader)
    code: Any
    if path.endswith(".pyc"):
        code = loader.get_code("__main__")
    elif importing.is_off():
        code = compile(source, path, "exec", dont_inherit=True)
    else:
        code = modules.with_hooks(modules.compiled(source, path), modules.ModuleHooks(source))
    exec(code, names)


def without_our_frames(entry: TracebackType | None) -> TracebackType | None:
    """A traceback from where the program started, without the frames of the `tenfold` command."""
    entries = []
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    are_ours = [each.tb_frame.f_code.co_filename.startswith(OURS) for each in entries]
    first = are_ours.index(True) if True in are_ours else 0
    while first < len(entries) and are_ours[first]:
        first += 1
    return entries[first] if first < len(entries) else None


def as_python_would(run: Callable[[], None]) -> None:
    """Run the program. An exception goes on to the interpreter, which prints it and picks the exit code."""
    try:
        run()
    except SystemExit:
        raise
    except BaseException:
        hook = sys.excepthook

        def print_error(cls: type[BaseException], error: BaseException, entry: TracebackType | None) -> None:
            sys.excepthook, entry = hook, without_our_frames(entry)
            sys.last_traceback = entry
            hook(cls, error.with_traceback(entry), entry)

        sys.excepthook = print_error
        raise

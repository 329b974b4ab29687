"""The import hook that rewrites the user's modules. Their code is kept in tenfold's cache, and not in `__pycache__`."""

from __future__ import annotations

import marshal
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from tenfold._compiler import Program, has_tracer, ownership
from tenfold._features.fuse import trampolines
from tenfold._features.run import modules, reaching, stacklevels

_LEAST_CACHED_BYTES = 2000  # a shorter module is compiled sooner than the cache is opened


def is_off() -> bool:
    return os.environ.get("TENFOLD_COMPILE") == "never" or has_tracer()


class Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        if is_off():
            return super().get_code(fullname)
        source = self.get_data(self.path)
        reaching.sources.append(source)
        try:
            code = self._cached(source) if len(source) >= _LEAST_CACHED_BYTES else modules.compiled(source, self.path)
        except SyntaxError:
            code = None
        if code is not None:
            return modules.with_hooks(code, modules.ModuleHooks(source))
        try:
            return super().get_code(fullname)
        except SyntaxError:
            trampolines.Trampoline.trim()  # Python then hides the rest of the import, as it usually does
            raise

    def _cached(self, source: bytes) -> CodeType:
        from tenfold._base import disk_cache

        rewriter = os.stat(modules.__file__).st_mtime_ns
        key = f"module {sys.version} {sys.flags.optimize} {rewriter} {self.path!a} {source!r}"
        if (content := disk_cache.read(key)) is not None:
            return marshal.loads(content)  # type: ignore[no-any-return]
        code = modules.compiled(source, self.path)
        disk_cache.write(key, marshal.dumps(code))
        return code


class InstalledLoader(Loader):
    """Loads an included package from its own bytecode, which is quicker. Its top-level loops only fill in tables."""

    def exec_module(self, module: ModuleType) -> None:
        try:
            SourceFileLoader(self.name, self.path).exec_module(module)
        except BaseException:
            trampolines.Trampoline.trim()
            raise
        if not is_off():
            trampolines.attach_all(module)


class Finder:
    """Finds modules as the other finders do, and gives the user's own our loader."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in trampolines.BYTECODE_READERS:
            trampolines.detach_all()
        if name.startswith("multiprocessing."):
            _pass_on_to_children()
        others = sys.meta_path[sys.meta_path.index(cls) + 1 :] if cls in sys.meta_path else []
        for finder in [each for each in others if hasattr(each, "find_spec")]:
            if (spec := finder.find_spec(name, path, target)) is not None:
                if type(spec.loader) is SourceFileLoader and ownership.is_users(str(spec.origin), name):
                    loader = InstalledLoader if ownership.is_installed(str(spec.origin)) else Loader
                    spec.loader = loader(name, str(spec.origin))
                return spec
        return None


def install(included: Sequence[str] = ()) -> None:
    """Compile the user's modules from now on, with those of the `included` packages."""
    ownership.included += [name for name in included if name not in ownership.included]
    if Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
        Program.is_automatic = True
        stacklevels.install()
        _pass_on_to_children()


def uninstall() -> None:
    if Finder in sys.meta_path:
        sys.meta_path.remove(Finder)
        stacklevels.uninstall()


def adopt_imported() -> None:
    """Give trampolines to the functions of the user's modules that were imported before the hook."""
    for name, module in list(sys.modules.items()):
        filename = vars(module).get("__file__") if type(module) is ModuleType else None
        if type(filename) is str and filename.endswith(".py") and ownership.is_users(filename, name):
            trampolines.attach_all(module)


def _start_child(included: list[str]) -> _Inheritance:
    install(included)
    adopt_imported()
    return _Inheritance()


class _Inheritance:
    """Installs the hook in a process that `multiprocessing` spawns, by being unpickled there."""

    def __reduce__(self) -> Any:
        return _start_child, (ownership.included,)


def _pass_on_to_children() -> None:
    """Add to the settings that each new `Process` copies from its parent's."""
    if current_process := getattr(sys.modules.get("multiprocessing.process"), "current_process", None):
        current_process()._config.setdefault("tenfold", _Inheritance())

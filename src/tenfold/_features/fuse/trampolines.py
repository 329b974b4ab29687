"""Compiling functions that stay the same objects, as those of `tenfold run` and of a fused class or module do.

A trampoline replaces only a function's `__code__`, with code that has the same signature and asks how each call should
run. So calls from libraries, threads and generators are seen, and a function that gains nothing gets its own code back.
This module does not import NumPy, and a program that never does pays almost nothing.
"""

from __future__ import annotations

import atexit
import functools
import sys
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from tenfold._compiler import FUSED, TRAMPOLINE, as_written, has_tracer, looks_at_the_stack, written_code
from tenfold._compiler.frontend import faults
from tenfold._compiler.ownership import OURS

if TYPE_CHECKING:
    from tenfold._features.fuse.automatic import Chooser

_VARARGS, _VARKEYWORDS, _SUSPENDS = 0x4, 0x8, 0x2A0  # flags of code; `inspect` takes 10 ms to import
_MOST_CALLS_WITHOUT_NUMPY = 16
_DEEP_FRAMES = 200
_REFERENCE_COUNTERS = frozenset(("getrefcount", "resize"))  # a trampoline holds one more reference to each argument
# These packages compile functions from their bytecode.
BYTECODE_READERS = ("numba", "torch._dynamo", "cupyx.jit", "line_profiler")

attached: weakref.WeakSet[FunctionType] = weakref.WeakSet()
_raised_limit = 0  # the recursion limit, if it is one that `_is_deep` has set


class Trampoline:
    """What a trampoline's code calls. It is a constant of that code."""

    def __init__(self, code: CodeType, function: FunctionType | None = None) -> None:
        self.code, self.calls = code, 0
        self.function: Callable[[], FunctionType | None] = weakref.ref(function) if function else lambda: None
        self.chooser: Chooser | None = None
        self.module = function and sys.modules.get(function.__module__)  # see `FunctionSource.module`

    def __reduce__(self) -> Any:
        """Pickle with no function, for picklers that copy code, as joblib's does."""
        return Trampoline, (self.code,)

    def choose(self, witness: FunctionType, arguments: tuple[Any, ...]) -> Any:
        """What is to take a call. `witness` has the globals and the closure of the function that was called."""
        function = self.function()
        if function is None or not _is_copy(witness, function) or has_tracer():
            return FunctionType(self.code, witness.__globals__, closure=witness.__closure__)
        self.calls += 1
        try:
            if self.chooser is None and ("numpy" in sys.modules or "numpy" in self.code.co_names):
                from tenfold._features.fuse.automatic import Chooser

                self.chooser = Chooser(as_written(function))
            if not self.calls & 15 and _is_deep():
                self.chooser = None
            elif self.chooser and (chosen := self.chooser.choose(arguments, self.calls)):
                return chosen
        except RecursionError:
            detach(function)
        except Exception as error:
            detach(function)
            faults.report(error, f"{self.code.co_filename}:{self.code.co_firstlineno}")
        if self.chooser or self.calls >= _MOST_CALLS_WITHOUT_NUMPY:
            detach(function)
        return as_written(function)

    @staticmethod
    def trim() -> None:
        """Drop the present frame and ours from the traceback, if the function's own frame follows them."""
        error: Any = sys.exception()
        entry = error.__traceback__.tb_next
        while entry is not None and entry.tb_frame.f_code.co_filename.startswith(OURS):
            entry = entry.tb_next
        error.__traceback__ = entry or error.__traceback__


def _is_deep() -> bool:
    """Whether a recursion has gone far. Trampolines double its frames, so it gets back those that they have taken."""
    global _raised_limit
    try:
        sys._getframe(_DEEP_FRAMES)
    except ValueError:
        return False
    if (limit := sys.getrecursionlimit()) != _raised_limit and limit < 1 << 30:
        sys.setrecursionlimit(_raised_limit := limit + 2 * _DEEP_FRAMES)
    return True


def _is_copy(witness: FunctionType, function: FunctionType) -> bool:
    """Whether two functions share their globals and their cells. One made from another's `__code__` may not."""
    cells = witness.__closure__
    return witness.__globals__ is function.__globals__ and (
        not cells or [*map(id, cells)] == [*map(id, function.__closure__ or ())]
    )


@functools.cache
def _template(positional: int, named: tuple[str, ...], flags: int, free: tuple[str, ...]) -> CodeType:
    """A trampoline's code for one shape of signature. All of it counts as the line of the `def`."""
    import ast

    values = [f"_tenfold_{number}" for number in range(positional)]
    rest, more = ["*_tenfold_rest"] * bool(flags & _VARARGS), ["**_tenfold_more"] * bool(flags & _VARKEYWORDS)
    parameters = [*values, *(rest or ["*"] * bool(named)), *named, *more]
    given = "".join([f"{name.strip('*')}, " for name in (*values, *rest, *named, *more)])
    moved = "({0}, {0} := None)[0]".format  # so that an argument is freed as soon as the function lets go of it
    passed = ", ".join([*map(moved, values), *rest, *[f"{name}={moved(name)}" for name in named], *more])
    tree = ast.parse(
        f"def outer({', '.join(free)}):\n def inner({', '.join(parameters)}):\n  'no docstring'\n"
        f"  try: return {TRAMPOLINE!r}.choose(lambda: [{', '.join(free)}], ({given}))({passed})\n"
        f"  except: {TRAMPOLINE!r}.trim(); raise"  # a bare `raise` adds no entry to the traceback
    )
    for node in [each for each in ast.walk(tree) if hasattr(each, "lineno")]:
        vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    code = compile(tree, "<trampoline>", "exec", dont_inherit=True, optimize=0)
    for _ in ("outer", "inner"):
        code = next(each for each in code.co_consts if type(each) is CodeType)
    return code


def attach(function: FunctionType) -> FunctionType:
    """Give a function a trampoline, if it can have one, and return that same function."""
    code = function.__code__
    if (
        code.co_flags & _SUSPENDS
        or code is not written_code(function)
        or function in FUSED
        or looks_at_the_stack(code)
        or not _REFERENCE_COUNTERS.isdisjoint(code.co_names)
        or any([name in sys.modules for name in BYTECODE_READERS])
    ):
        return function
    named = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    template = _template(code.co_argcount, named, code.co_flags & (_VARARGS | _VARKEYWORDS), code.co_freevars)
    own = {"no docstring": function.__doc__, TRAMPOLINE: Trampoline(code, function)}
    function.__code__ = template.replace(
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_filename=code.co_filename,
        co_firstlineno=code.co_firstlineno,
        co_posonlyargcount=code.co_posonlyargcount,
        co_varnames=code.co_varnames[: template.co_nlocals],
        co_names=(*template.co_names, TRAMPOLINE),
        # Picklers that copy code look for the globals that it needs in its constants too.
        co_consts=(*[own.get(each, each) for each in template.co_consts], code),
    )
    attached.add(function)
    return function


def detach(function: FunctionType) -> None:
    if function in attached:
        attached.discard(function)
        for trampoline in [each for each in function.__code__.co_consts if type(each) is Trampoline]:
            trampoline.chooser = trampoline.module = None  # the old code may outlive this
        function.__code__ = written_code(function)


@atexit.register  # the collector cannot see a cycle through code, so trampolines would keep globals from being freed
def detach_all() -> None:
    for function in list(attached):
        detach(function)


def attach_all(owner: type | ModuleType) -> None:
    """Give trampolines to the functions that a class or a module defines, and to those of its classes."""
    module, found = owner.__module__ if isinstance(owner, type) else owner.__name__, list[Any]([owner])
    seen = {id(owner)}
    for each in found:
        cls, parts = type(each), []
        if each is owner or (issubclass(cls, type) and each.__module__ == module):
            parts = [*vars(each).values()]
        elif cls is FunctionType and each not in FUSED:
            parts = [vars(each).get("__wrapped__")]
            if each.__globals__.get("__name__") == module or each.__qualname__.startswith(f"{owner.__name__}."):
                attach(each)
        elif cls in (staticmethod, classmethod, type(_template)):  # the last is that of `functools.cache`
            parts = [each.__wrapped__]
        elif cls is functools.cached_property:
            parts = [each.func]
        elif cls is property:
            parts = [each.fget, each.fset]
        found += [part for part in parts if id(part) not in seen]
        seen.update(map(id, parts))

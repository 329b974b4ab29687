"""Floating-point errors of lazy work. They are noted as it is computed, and reported as NumPy would once it is done."""

from __future__ import annotations

import contextvars
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tenfold._base.errstate import IGNORING, WORDS, Modes, T, run_with
from tenfold._base.source import Origin, Source, caller, describe

_KINDS = {words: kind for kind, words in WORDS.items()}
_FLAGS = {"divide": 1, "over": 2, "under": 4, "invalid": 8}  # as NumPy passes them to a handler


class Error(NamedTuple):
    """A floating-point error that has been noted and not yet reported."""

    thread: int
    line: str
    modes: Modes
    kind: str
    message: str


# All threads share these two lists, since testing a thread-local would add a tenth to the cost of a tiny operation.
logged: list[tuple[int, str]] = []  # the thread and text of each message from NumPy about the step that is running
noted: list[Error] = []  # errors that wait for `report`
_registries: dict[str, dict[Any, Any]] = {}  # warning registries for the files that belong to no module


def log(message: str) -> None:
    logged.append((threading.get_ident(), message))


class _Log:
    def write(self, text: str) -> None:
        log(text.removeprefix("Warning: ").rstrip())


_context = contextvars.Context()
_context.run(np.seterr, all="log")
_context.run(np.seterrcall, _Log())

# A context in which NumPy logs its errors instead of warning. Follow `logging_context().run(function, *arguments)` with
# `if logged: note_logged(source)`.
logging_context: Callable[[], contextvars.Context] = _context.copy


def _take_own(entries: list[Any]) -> list[Any]:
    """Remove this thread's items from a shared list, and return them."""
    own = [each for each in entries.copy() if each[0] == threading.get_ident()]
    for each in own:
        entries.remove(each)
    return own


def modes_of(source: Source | str | None) -> Modes | None:
    return source[2] if type(source) is tuple else source.current_modes() if type(source) is Origin else None


def note(source: Source | str | None, message: str) -> None:
    """Note an error unless its line ignores it. The message is NumPy's, such as "overflow encountered in exp"."""
    kind = _KINDS[message.partition(" encountered")[0]]
    if (modes := modes_of(source)) is None or modes.by_kind[kind] == "ignore":
        return
    if (error := Error(threading.get_ident(), describe(source), modes, kind, message)) not in noted:
        noted.append(error)


def note_logged(source: Source | str | None) -> None:
    for _, message in _take_own(logged):
        note(source, message)


def muted(source: Source | None) -> Source | None:
    """The same source with errors ignored, so that a node which is computed again does not report them twice."""
    return (source[0], source[1], IGNORING) if type(source) is tuple else source


def at_callers_line(function: Callable[..., T], *arguments: Any) -> T:
    """Call NumPy, and report its floating-point errors at the user's line instead of one of ours."""
    try:
        result = run_with({"all": "log"}, function, *arguments, handler=_Log())
    finally:
        if logged:
            note_logged(caller())
    report()
    return result


def take_raising() -> list[Error]:
    """Remove and return this thread's noted errors whose mode is "raise"."""
    own = _take_own(noted)
    noted.extend([each for each in own if each.modes.by_kind[each.kind] != "raise"])
    return [each for each in own if each.modes.by_kind[each.kind] == "raise"]


def abandon(error: BaseException) -> None:
    """Clean up after a failed evaluation. Earlier errors are reported first, as in NumPy, unless it was interrupted."""
    _take_own(logged)
    if isinstance(error, Exception):
        report()


class Reporting:
    """A context manager for an evaluation, which reports the noted errors at its end."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            abandon(error)
        elif noted:
            report()


def report() -> None:
    """Report this thread's noted errors. The first that raises drops the rest, as it would have ended the program."""
    for error in _take_own(noted):
        mode, handler = error.modes.by_kind[error.kind], error.modes.handler
        if mode == "warn":
            _warn(error)
        elif mode == "raise":
            raised = FloatingPointError(error.message)
            raised.add_note(f"The operation was written at {error.line}.")
            raise raised
        elif mode == "print":
            print(f"Warning: {error.message}", file=sys.stderr)
        elif handler is None:
            raise NameError(f'the mode for "{error.message}" is {mode!r}, but np.seterrcall was given nothing')
        elif mode == "call":
            handler(WORDS[error.kind], _FLAGS[error.kind])
        else:
            handler.write(f"Warning: {error.message}\n")


def _warn(error: Error) -> None:
    filename, _, line = error.line.rpartition(":")
    spaces = [getattr(module, "__dict__", {}) for module in list(sys.modules.values()) if type(module) is type(sys)]
    names = next((each for each in spaces if each.get("__file__") == filename), None)
    module = names["__name__"] if names else filename.removesuffix(".py")
    if error.modes.filters is not warnings.filters and _action(error, module, int(line)) == "ignore":
        return
    registry = names.setdefault("__warningregistry__", {}) if names else _registries.setdefault(filename, {})
    warnings.warn_explicit(error.message, RuntimeWarning, filename, int(line), module, registry)


def _action(error: Error, module: str, line: int) -> str | None:
    """What the filters of a `catch_warnings` block that has ended would have done."""

    def matches(pattern: Any, text: str) -> bool:
        return pattern is None or bool(pattern == text if isinstance(pattern, str) else pattern.match(text))

    for action, message, category, modules, number in error.modes.filters:
        is_named = matches(message, error.message) and matches(modules, module) and number in (0, line)
        if is_named and issubclass(RuntimeWarning, category):
            return str(action)
    return None

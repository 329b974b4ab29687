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
    thread: int
    line: str
    modes: Modes
    kind: str
    message: str


# Both are lists for all threads, since testing a thread's own would add a tenth to a tiny operation.
logged: list[tuple[int, str]] = []  # what NumPy has said of the step that is running, with the thread
noted: list[Error] = []
_registries: dict[str, dict[Any, Any]] = {}  # of the warnings given in files that are no module's


def log(message: str) -> None:
    logged.append((threading.get_ident(), message))


class _Log:
    def write(self, text: str) -> None:
        log(text.removeprefix("Warning: ").rstrip())


_context = contextvars.Context()
_context.run(np.seterr, all="log")
_context.run(np.seterrcall, _Log())

# `logging_context().run(function, *arguments)` is to be followed by `if logged: note_logged(source)`.
logging_context: Callable[[], contextvars.Context] = _context.copy


def _take_own(entries: list[Any]) -> list[Any]:
    own = [each for each in entries.copy() if each[0] == threading.get_ident()]
    for each in own:
        entries.remove(each)
    return own


def modes_of(source: Source | str | None) -> Modes | None:
    return source[2] if type(source) is tuple else source.current_modes() if type(source) is Origin else None


def note(source: Source | str | None, message: str) -> None:
    """The message is NumPy's, such as "overflow encountered in exp"."""
    kind = _KINDS[message.partition(" encountered")[0]]
    if (modes := modes_of(source)) is None or modes.by_kind[kind] == "ignore":
        return
    if (error := Error(threading.get_ident(), describe(source), modes, kind, message)) not in noted:
        noted.append(error)


def note_logged(source: Source | str | None) -> None:
    for _, message in _take_own(logged):
        note(source, message)


def muted(source: Source | None) -> Source | None:
    """For a node whose errors have been noted. One that was not stored may be computed again."""
    return (source[0], source[1], IGNORING) if type(source) is tuple else source


def at_callers_line(function: Callable[..., T], *arguments: Any) -> T:
    """Call NumPy, whose warnings would name one of our lines."""
    try:
        result = run_with({"all": "log"}, function, *arguments, handler=_Log())
    finally:
        if logged:
            note_logged(caller())
    report()
    return result


def take_raising() -> list[Error]:
    own = _take_own(noted)
    noted.extend([each for each in own if each.modes.by_kind[each.kind] != "raise"])
    return [each for each in own if each.modes.by_kind[each.kind] == "raise"]


def abandon(error: BaseException) -> None:
    """For an evaluation that fails. NumPy would have reported the earlier errors first, unless it was interrupted."""
    _take_own(logged)
    if isinstance(error, Exception):
        report()


class Reporting:
    """Goes around an evaluation."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            abandon(error)
        elif noted:
            report()


def report() -> None:
    """Give this thread's errors. The first that raises ends it, as that would have ended the program."""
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

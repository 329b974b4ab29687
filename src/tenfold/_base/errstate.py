"""NumPy's state for floating-point errors, as it was where an operation was written."""

from __future__ import annotations

import contextvars
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

T = TypeVar("T")

# How NumPy's messages name each kind of error.
WORDS = {"divide": "divide by zero", "over": "overflow", "under": "underflow", "invalid": "invalid value"}
_QUIET = frozenset(("ignore", "warn"))
numpy_state = _multiarray_umath._extobj_contextvar.get


class Modes:
    """A snapshot of `np.errstate` and the warning filters. Taking one costs a microsecond, so the last is reused."""

    __slots__ = ("by_kind", "filters", "handler", "is_strict", "only_warn", "raising", "reports_underflow", "state")

    last: ClassVar[Modes]
    before: ClassVar[Modes]  # `ignoring` goes back and forth between two
    have_been_strict = False  # whether any modes in this process have been strict

    def __init__(self) -> None:
        self.state, self.handler = numpy_state(), np.geterrcall()
        self.filters: Any = warnings.filters  # `catch_warnings` swaps this list for the length of its block
        self.by_kind: dict[str, Any] = dict(np.geterr())
        self.only_warn = _QUIET.issuperset(self.by_kind.values())
        self.reports_underflow = self.by_kind["under"] != "ignore"
        # The modes for a trace's script. Every error that is not ignored raises, so that Python can take over.
        self.raising: Any = {kind: "ignore" if mode == "ignore" else "raise" for kind, mode in self.by_kind.items()}
        # Strict modes ask for more than NumPy's usual warnings.
        self.is_strict = self.reports_underflow or not self.only_warn
        Modes.have_been_strict |= self.is_strict

    @classmethod
    def current(cls) -> Modes:
        if (modes := cls.last).state is not numpy_state() or modes.filters is not warnings.filters:
            is_back = cls.before.state is numpy_state() and cls.before.filters is warnings.filters
            cls.before, cls.last = modes, (modes := cls.before if is_back else cls())
        return modes

    @property
    def may_raise(self) -> bool:
        return not self.only_warn or any(
            [each[0] == "error" and issubclass(RuntimeWarning, each[2]) for each in self.filters]
        )

    def __reduce__(self) -> Any:
        return changed, (self.by_kind,)

    # Modes are equal by value, so that a line in a loop is one source even if each turn enters its own `np.errstate`.
    def __eq__(self, other: object) -> bool:
        return type(other) is Modes and (self.by_kind, self.handler) == (other.by_kind, other.handler)

    def __hash__(self) -> int:
        return self.only_warn


def changed(by_kind: Mapping[str, Any]) -> Modes:
    """The present modes, with those in `by_kind` replaced."""
    return run_with(by_kind, Modes)


def run_with(modes: Mapping[str, Any], function: Callable[..., T], *arguments: Any, handler: Any = None) -> T:
    """Call a function under these modes. It uses a copied context, since Ctrl-C can leave `np.errstate` in force."""

    def call() -> T:
        np.seterr(**modes)
        if handler is not None:
            np.seterrcall(handler)
        return function(*arguments)

    return contextvars.copy_context().run(call)


Modes.last, IGNORING = Modes(), changed({"all": "ignore"})
Modes.before = IGNORING


def ignoring(function: Callable[..., T], *arguments: Any) -> T:
    """`run_with` all errors ignored, in a third of the time."""
    context = contextvars.copy_context()
    context.run(_multiarray_umath._extobj_contextvar.set, IGNORING.state)
    return context.run(function, *arguments)


_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")

# For calling NumPy on work that the user did not write. `quiet_context().run(function, *arguments)` costs a tenth of
# `np.errstate`. The function sees no options or profile.
quiet_context: Callable[[], contextvars.Context] = _quiet.copy

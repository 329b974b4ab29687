"""Recording a whole call of a skeleton's function as one trace."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from tenfold._base.errors import DTypeError, TraceError
from tenfold._base.options import all_settings, setting
from tenfold._compiler.ownership import package_of
from tenfold._features.fuse.on_tensors import substitute_our_functions, tensors_in
from tenfold._graph.places import default_place
from tenfold._runtime.explanations import Plan
from tenfold._tracing import containers, reading, traces
from tenfold._tracing.state import Frame, Recorder, Rules
from tenfold._tracing.traces import Trace
from tenfold._tracing.values import ATOMS, Break, Overlaps, Raises, Ref, Untraceable, leaves

_SMALL, _MOST_TURNS, _MOST_STEPS = 4096, 100_000, 3_000_000  # the first three fields of `Rules`


def _settings() -> Any:
    """The settings that a trace depends on."""
    return setting("matmul"), setting("reduction"), setting("backend"), setting("compile") == "never", default_place()


class Traced:
    """The recording of one kind of call. If the call cannot be recorded, `trace` is None and `why` gives the reason."""

    def __init__(self, function: Any, given: Any, names: list[str], static: Collection[str]) -> None:
        self.settings: Any = all_settings()
        self._settings, self._gives_tensors = _settings(), bool(tensors_in(given))
        self.trace: Trace | None = None
        self.why = ""
        substitute_our_functions()
        # A view at a varying index is a separate input. If such inputs overlap, record again without them.
        for do_integers_vary in (True, False):
            rules = Rules(_SMALL, _MOST_TURNS, _MOST_STEPS, True, do_integers_vary)
            with traces.recording(rules, _package(function)) as r:
                try:
                    self.trace = Trace(r, _record(r, function, given, names, static))
                except Break as why:
                    failure, self.check = why, traces.checker(r, "()") if not isinstance(why, Raises) else _never
                else:
                    self.check, printed = self.trace.check, r.printed
            if self.trace or not isinstance(failure, Overlaps):
                break
        if self.trace:
            for values, keywords in printed:
                print(*values, **keywords)
        elif isinstance(failure, Untraceable):
            raise TraceError(f"{failure}. Use @ten.fuse, which runs the body on every call.")
        elif isinstance(failure.__cause__, DTypeError):
            raise failure.__cause__
        else:
            self.why = str(failure)

    def suits(self, settings: Any) -> bool:
        """Whether the trace holds under these settings. If so, they are kept, so that the next comparison is quick."""
        if self.settings != settings and self._settings == _settings():
            self.settings = settings
        return bool(self.settings == settings)

    @property
    def plan(self) -> Plan:
        if self.trace is None:
            raise TraceError(f"this call has no plan, since {self.why}")
        if (replay := self.trace.replay) is None:
            return Plan()
        return replay.routine.plan if replay.is_native else replay.graph.plan

    def replay(self, values: list[Any], is_shared: Any, kept: Any) -> Any:
        """Run the trace, and return the call's result, or `self` if Python must run the call."""
        trace = self.trace
        made: Any = ()
        assert trace is not None
        if values is None:
            return self
        for position, take in trace.draws:
            drawn = take()
            if position is not None:
                values[position] = drawn
        if (replay := trace.replay) is not None:
            is_plain = replay.is_native and not trace.has_odd_inputs and not self._gives_tensors
            made = replay.run(values, is_shared) if is_plain else replay.run_anywhere(values, self._gives_tensors)
        return self if made is None else trace.commit(None, kept, made)


def _never(given: Any, function: Any) -> None:
    """A check that always fails. It is for a call that raised, since an error may depend on unguarded values."""


def _package(function: Any) -> str:
    function = getattr(function, "func", function)
    return package_of(function) if hasattr(function, "__module__") else ""


def _record(r: Recorder, function: Any, given: Any, names: list[str], static: Collection[str]) -> Any:
    arguments, keywords = given
    r.frame = Frame(None, None, {}, ())  # type: ignore[arg-type]
    r.script.require(f"len(given[0]) == {len(arguments)} and [*given[1]] == {r.script.constant([*keywords])}")
    values = [reading.take(r, f"given[0][{at}]", each) for at, each in enumerate(arguments)]
    values += [reading.take(r, f"given[1][{r.script.constant(name)}]", each) for name, each in keywords.items()]
    for name, value in zip(names, values, strict=True):
        if name in static:
            _fix(r, value)
        elif isinstance(value, Ref) and hasattr(type(value.value), "__array__") and type(value.value) not in ATOMS:
            what = (
                f"has dtype {value.value.dtype}"
                if type(value.value) is np.ndarray
                else f"is a {type(value.value).__name__}"
            )
            raise Break from DTypeError(
                f"argument {name!r} {what}, which a skeleton cannot trace. Convert it, or use @ten.fuse."
            )
    callee = reading.take(r, "function", function)
    return r.call(callee, values[: len(arguments)], dict(zip(keywords, values[len(arguments) :], strict=True)))


def _fix(r: Recorder, value: Any) -> None:
    """Guard the value of each number and string in a static argument."""
    for leaf in leaves(containers.opened(r, value)):
        if isinstance(leaf, Ref) and type(leaf.value) in ATOMS:
            r.script.require(f"repr({leaf.register}) == {r.script.constant(repr(leaf.value))}")
            leaf.is_fixed = True

"""Skeletons that are traced from a function, once for each kind of call."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import MethodType
from typing import Any, NamedTuple, overload

import numpy as np

from tenfold._api.fuse import fuse
from tenfold._api.fuse.names import Decorated
from tenfold._api.fuse.overlap import overlapping_groups
from tenfold._api.scope import scope
from tenfold._api.skeletons import replaying
from tenfold._api.skeletons.forms import CONSTANT, OBJECT, Form, Reading
from tenfold._api.skeletons.matching import Matcher, matcher
from tenfold._api.skeletons.policies import LRU, EvictionPolicy
from tenfold._api.skeletons.tracing import Argument, Trace
from tenfold._api.tensor import Tensor
from tenfold._base import counters
from tenfold._base.devices import CPU
from tenfold._base.errors import ArgumentError, DTypeError
from tenfold._base.options import setting
from tenfold._base.source import caller
from tenfold._graph.places import default_place
from tenfold._runtime.evaluation import lock
from tenfold._runtime.explain import Plan

_MOST_RECENT = 4  # kinds of call that are recognised without a key


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    size: int


class _Call(NamedTuple):
    arguments: list[Argument]
    names: list[str]
    forms: tuple[Form, ...]
    reading: Reading
    key: Hashable


class _Entry:
    """A trace in a cache. It is also the policy's key, so skeletons may share a policy."""

    def __init__(self, owner: DynamicSkeleton, key: Hashable, trace: Trace) -> None:
        self.owner, self.key, self.trace = weakref.ref(owner), key, trace
        self.is_cached = True
        self.unmatched = 0  # calls that came by their key
        # The key has these objects' ids, which others may take over once they die.
        dead, own = owner._dead, weakref.ref(self)
        self.objects = [
            weakref.ref(each, lambda _: dead.append(own)) if type(each).__weakrefoffset__ else each
            for each in trace.reading.objects
        ]

    def replay(self) -> Callable[[Sequence[Any], Sequence[Any]], Any]:
        """On ndarrays that a matcher has found."""
        trace = self.trace
        if trace.written or trace.effects or trace.draws or not all([node.shape for node in trace.recording.outputs]):
            return functools.partial(replaying.on_arrays, trace)
        run, build = trace.recording.routine.run, trace.build
        return lambda values, mutable: build(run(values), values, mutable)


class DynamicSkeleton(Decorated):
    """A function that is traced once for each kind of call, and then replayed with no Python body and no planning."""

    __module__ = "tenfold"

    def __init__(
        self, function: Callable[..., Any], cache: EvictionPolicy | None = None, *, static: str | Iterable[str] = ()
    ) -> None:
        if not callable(function):
            raise DTypeError(f"a skeleton needs a function, not {type(function).__name__}")
        is_policy = all([hasattr(cache, name) for name in ("added", "used", "removed")]) and not isinstance(cache, type)
        if cache is not None and not is_policy:
            raise DTypeError(f"cache must be ten.LRU(n), ten.Unbounded() or another EvictionPolicy, not {cache!r}")
        if not isinstance(static, Iterable):
            raise DTypeError(f"static must be a parameter's name, or several, not {static!r}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._policy = function, LRU(128) if cache is None else cache
        self._static = frozenset([static] if isinstance(static, str) else static)
        parameters = inspect.signature(function, follow_wrapped=True).parameters.values()
        self._positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "")
        takes_any = any([each.kind is each.VAR_KEYWORD for each in parameters])
        for name in () if takes_any else self._static.difference([each.name for each in parameters]):
            raise ArgumentError(f"static names {name!r}, but the parameters are {[each.name for each in parameters]}")
        self._entries: dict[Hashable, _Entry] = {}
        self._recent: tuple[tuple[Matcher, _Entry, Callable[..., Any]], ...] = ()
        self._dead: list[weakref.ref[_Entry]] = []
        self._last: _Entry | None = None
        self._hits = self._misses = 0

    def run(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Call the function, tracing it first if this kind of call is new."""
        if scope.trace is not None:
            return scope.trace.inline(self._function, arguments, keywords)
        for match, entry, replay in self._recent:
            if (found := match(arguments, keywords)) is not None:
                with lock:
                    self._hits += 1
                    if entry is not self._last:
                        self._switch_to(entry)
                    if entry.is_cached:
                        self._policy.used(entry)
                return replay(*found)
        return self._run_by_key(arguments, keywords)

    __call__ = run

    def contains(self, /, *arguments: Any, **keywords: Any) -> bool:
        """Whether this call would need no tracing."""
        return self._find(self._take_apart(arguments, keywords)) is not None

    def remove(self, /, *arguments: Any, **keywords: Any) -> bool:
        """Drop the trace for this kind of call, and say whether there was one."""
        key = self._take_apart(arguments, keywords).key
        with lock:
            return self._drop(self._entries.get(key))

    def explain(self, /, *arguments: Any, **keywords: Any) -> Plan:
        """The plan for this kind of call. It is traced if need be, but nothing runs."""
        call = self._take_apart(arguments, keywords)
        return (self._find(call) or self._trace(call)[0]).trace.recording.plan

    def cache_info(self) -> CacheInfo:
        with lock:
            self._drop_dead()
            return CacheInfo(self._hits, self._misses, len(self._entries))

    def cache_clear(self) -> None:
        """Drop every trace, so that whatever they froze is read again, and reset the counts."""
        with lock:
            for entry in list(self._entries.values()):
                self._drop(entry)
            self._hits = self._misses = 0

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        """A decorated function is pickled by its name, as a plain one is."""
        if getattr(self._function, "__globals__", {}).get(name := getattr(self, "__qualname__", "")) is self:
            return name
        return functools.partial(DynamicSkeleton, static=self._static), (self._function,)

    def __repr__(self) -> str:
        return f"DynamicSkeleton({self._function!r})"

    def _take_apart(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> _Call:
        names, reading = [*self._positional[: len(arguments)]], Reading()
        names += [self._rest or "?"] * (len(arguments) - len(names))
        listed = [
            Argument(value, f"argument {name!r}", name in self._static)
            for name, value in (*zip(names, arguments, strict=True), *keywords.items())
        ]
        found = tuple([_argument_form(reading, *argument) for argument in listed])
        arrays = [value for value in reading.values if isinstance(value, np.ndarray)]
        places = {id(value): place for place, value in enumerate(reading.values)}
        overlaps = frozenset([frozenset([places[id(x)] for x in group]) for group in overlapping_groups(arrays)])
        devices = {place: x.device for place, x in enumerate(reading.values) if type(x) is Tensor and x.device != CPU}
        settings = setting("matmul"), setting("reduction"), default_place()
        key = found, tuple(keywords), overlaps, tuple(devices.items()), settings
        return _Call(listed, list(keywords), found, reading, key)

    def _find(self, call: _Call) -> _Entry | None:
        """The reading goes on through whatever the function names."""
        with lock:
            self._drop_dead()
            entry = self._entries.get(call.key)
        for guard in entry.trace.guards if entry else ():
            if not guard.holds(call.reading):
                counters.note(f"a skeleton needed a new trace, since {guard.place.name} had changed", caller())
                return None
        return entry

    def _trace(self, call: _Call) -> tuple[_Entry, Reading]:
        with counters.timed(counters.PLANNING, "trace a skeleton"):
            trace = Trace(self._function, call.arguments, call.names)
        entry, reading = _Entry(self, call.key, trace), trace.reading
        del trace.reading  # it holds the caller's arrays
        with lock:
            self._misses += 1
            self._drop(self._entries.get(call.key))
            self._entries[call.key] = entry
            for evicted in list(self._policy.added(entry) or ()):
                if not isinstance(evicted, _Entry):
                    raise ArgumentError(f"{self._policy!r} evicts {evicted!r}, which is not a key that it was given")
                if (owner := evicted.owner()) is None:
                    self._policy.removed(evicted)
                else:
                    owner._drop(evicted)
        return entry, reading

    def _run_by_key(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        call = self._take_apart(arguments, keywords)
        gives_tensors = any([type(value) is Tensor for value in call.reading.values])
        found = self._find(call)
        entry, reading = (found, call.reading) if found else self._trace(call)
        trace, values = entry.trace, reading.values
        with lock:
            self._hits += found is not None
            self._switch_to(entry)
            if found and entry.is_cached:
                self._policy.used(entry)
        if trace.needs_body or replaying.writes_to_shared_memory(trace, values):
            counters.count_numpy_step("the skeleton's body, for the sake of its arguments' layout,", caller())
            return fuse(self._function)(*arguments, **keywords)
        if not any([type(value) is Tensor for value in values]) and trace.recording.can_run(()):
            self._remember(entry, call, reading, arguments, keywords)
        return replaying.on_anything(trace, values, reading.mutable, gives_tensors)

    def _remember(self, entry: _Entry, call: _Call, reading: Reading, *given: Any) -> None:
        """Writing a matcher costs as much as many keys, so a call that it could not take is not tried again soon."""
        entry.unmatched += 1
        if entry.unmatched & entry.unmatched - 1:
            return
        match = matcher(call.forms, call.names, entry.trace.guards, reading.objects)
        if match(*given) is not None:
            replay = entry.replay()
            with lock:
                others = [each for each in self._recent if each[1] is not entry][: _MOST_RECENT - 1]
                self._recent = ((match, entry, replay), *others) if entry.is_cached else self._recent

    def _switch_to(self, entry: _Entry) -> None:
        """Only the trace in use keeps large scratch memory."""
        if self._last is not None and self._last is not entry:
            self._last.trace.recording.release()
        self._last = entry if entry.is_cached else None

    def _drop(self, entry: _Entry | None) -> bool:
        if entry is None or not entry.is_cached:
            return False
        entry.is_cached = False
        del self._entries[entry.key]
        self._recent = tuple([each for each in self._recent if each[1] is not entry])
        self._last = None if self._last is entry else self._last
        self._policy.removed(entry)
        return True

    def _drop_dead(self) -> None:
        while self._dead:
            self._drop(self._dead.pop()())


def _argument_form(reading: Reading, value: Any, label: str, static: bool) -> Form:
    form = reading.form(value, label, static)
    is_method = type(value) is MethodType
    if (
        static
        and form[0] is OBJECT
        and not is_method
        and getattr(type(value), "__hash__", None) not in (None, object.__hash__)
    ):
        reading.objects.pop()
        return CONSTANT, type(value), value, repr(value)  # equality would confuse 1 with 1.0, and the two zeros
    return form


class _Method:
    __slots__ = ("__func__", "__self__")

    def __init__(self, skeleton: DynamicSkeleton, instance: Any) -> None:
        self.__func__, self.__self__ = skeleton, instance

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.__func__.run(self.__self__, *arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__func__, name)
        return functools.partial(found, self.__self__) if name in ("run", "contains", "remove", "explain") else found

    def __reduce__(self) -> Any:
        return getattr, (self.__self__, self.__name__)


@overload
def skeleton(
    function: Callable[..., Any], /, *, static: str | Iterable[str] = (), cache: EvictionPolicy | None = None
) -> DynamicSkeleton: ...
@overload
def skeleton(
    *, static: str | Iterable[str] = (), cache: EvictionPolicy | None = None
) -> Callable[[Callable[..., Any]], DynamicSkeleton]: ...
def skeleton(function: Any = None, /, *, static: str | Iterable[str] = (), cache: EvictionPolicy | None = None) -> Any:
    """Make a function a `DynamicSkeleton`. Floats are run-time values, unless `static` names their parameters."""
    if function is None:
        return functools.partial(skeleton, static=static, cache=cache)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(skeleton(function.__func__, static=static, cache=cache))
    return DynamicSkeleton(function, cache, static=static)

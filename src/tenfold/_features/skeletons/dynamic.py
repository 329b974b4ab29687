"""Skeletons that are traced from a function, once for each kind of call."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from tenfold._base import counters
from tenfold._base.errors import ArgumentError, DTypeError
from tenfold._base.locks import lock
from tenfold._base.options import all_settings
from tenfold._base.source import caller
from tenfold._features.fuse.routes import fuse
from tenfold._features.skeletons.policies import LRU, EvictionPolicy
from tenfold._runtime.explanations import Plan

if TYPE_CHECKING:
    from tenfold._features.skeletons.tracing import Traced

Given = tuple[tuple[Any, ...], dict[str, Any]]  # a call's arguments and keywords


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    size: int


class _Entry:
    """A trace in a cache. It is also the policy's key, so skeletons may share a policy."""

    def __init__(self, owner: DynamicSkeleton, key: Hashable, traced: Traced) -> None:
        self.owner, self.key, self.traced = weakref.ref(owner), key, traced
        self.is_cached = True


def _key(given: Given) -> tuple[Any, ...]:
    """A call's key in the cache. It only narrows the search, and a trace's own guards decide whether it applies."""
    return tuple([x.shape if type(x) is np.ndarray else type(x) for x in (*given[0], *given[1].values())])


class DynamicSkeleton:
    """A function that is traced once for each kind of call, and then replayed with no Python body and no planning."""

    __module__ = "tenfold"
    _is_skeleton = True  # the recorder knows a skeleton by this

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
        self._entries: dict[Hashable, list[_Entry]] = {}
        self._last: _Entry | None = None
        self._hits = self._misses = 0

    def run(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Call the function, tracing it first if this kind of call is new."""
        given = arguments, keywords
        entry, found = self._find(given)
        if entry is None:
            entry, found = self._trace(given)
        else:
            with lock:
                self._hits += 1
                if entry.is_cached:
                    self._policy.used(entry)
        traced, self._last = entry.traced, entry
        if traced.trace is None:
            counters.note(f"the skeleton's body runs on every call, since {traced.why}", caller())
            return self._fused(*arguments, **keywords)
        if (result := traced.replay(*found)) is traced:
            return self._function(*arguments, **keywords)  # for NumPy's own error or warning
        return result

    __call__ = run

    def contains(self, /, *arguments: Any, **keywords: Any) -> bool:
        """Whether this call would need no tracing."""
        return self._find((arguments, keywords))[0] is not None

    def remove(self, /, *arguments: Any, **keywords: Any) -> bool:
        """Drop the trace for this kind of call, and say whether there was one."""
        entry = self._find((arguments, keywords))[0]
        with lock:
            return self._drop(entry)

    def explain(self, /, *arguments: Any, **keywords: Any) -> Plan:
        """The plan for this kind of call. It is traced if need be, but nothing runs."""
        given = arguments, keywords
        return (self._find(given)[0] or self._trace(given)[0]).traced.plan

    def cache_info(self) -> CacheInfo:
        with lock:
            return CacheInfo(self._hits, self._misses, sum(map(len, self._entries.values())))

    def cache_clear(self) -> None:
        """Drop every trace, and reset the counts."""
        with lock:
            for entry in [entry for entries in self._entries.values() for entry in entries]:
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

    @functools.cached_property
    def _fused(self) -> Callable[..., Any]:
        return fuse(self._function)

    def _find(self, given: Given) -> tuple[_Entry | None, Any]:
        """The entry whose guards this call passes, and what its check returned."""
        last, function, settings = self._last, self._function, all_settings()
        if last and last.traced.settings == settings and (found := last.traced.check(given, function)) is not None:
            return last, found
        for entry in self._entries.get(_key(given), ()):
            if entry.traced.suits(settings) and (found := entry.traced.check(given, function)) is not None:
                return entry, found
        return None, None

    def _trace(self, given: Given) -> tuple[_Entry, Any]:
        from tenfold._features.skeletons.tracing import Traced  # this loads the recorder

        names = [*[*self._positional, *[self._rest] * len(given[0])][: len(given[0])], *given[1]]
        entry = _Entry(self, _key(given), Traced(self._function, given, names, self._static))
        with lock:
            self._misses += 1
            if entry.key in self._entries:
                counters.note("a skeleton needed a new trace, since something that it reads had changed", caller())
            self._entries[entry.key] = [entry, *self._entries.get(entry.key, ())]
            for evicted in list(self._policy.added(entry) or ()):
                if not isinstance(evicted, _Entry):
                    raise ArgumentError(f"{self._policy!r} evicts {evicted!r}, which is not a key that it was given")
                if (owner := evicted.owner()) is None:
                    self._policy.removed(evicted)
                else:
                    owner._drop(evicted)
        return entry, entry.traced.check(given, self._function) or (None, None, None)

    def _drop(self, entry: _Entry | None) -> bool:
        if entry is None or not entry.is_cached:
            return False
        entry.is_cached = False
        if others := [each for each in self._entries.pop(entry.key) if each is not entry]:
            self._entries[entry.key] = others
        entry.traced.settings = None
        self._policy.removed(entry)
        return True


class _Method:
    """A skeleton that is bound to an instance."""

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

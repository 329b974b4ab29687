"""Which traces a `DynamicSkeleton` keeps."""

from __future__ import annotations

import abc
from collections import OrderedDict
from collections.abc import Hashable, Iterable

from tenfold._base.errors import ArgumentError
from tenfold._tensor.arguments import integer


class EvictionPolicy(abc.ABC):
    """A key stands for one trace, and means nothing else. A policy is never called from two threads at once."""

    __module__ = "tenfold"

    @abc.abstractmethod
    def added(self, key: Hashable) -> Iterable[Hashable]:
        """A trace has been made. Return the keys of those to drop; `removed` is then called for each."""

    def used(self, key: Hashable) -> None:  # noqa: B027
        """A call has found this trace."""

    def removed(self, key: Hashable) -> None:  # noqa: B027
        """This trace is gone, whether the policy asked for that or not."""


class Unbounded(EvictionPolicy):
    """Keep every trace."""

    __module__ = "tenfold"

    def added(self, key: Hashable) -> Iterable[Hashable]:
        return ()


class LRU(EvictionPolicy):
    """Keep the traces that were used last."""

    __module__ = "tenfold"

    def __init__(self, capacity: int = 128) -> None:
        self.capacity = integer(capacity, "the capacity")
        if self.capacity < 1:
            raise ArgumentError(f"an LRU must keep at least one trace, not {capacity}")
        self._keys: OrderedDict[Hashable, None] = OrderedDict()

    def added(self, key: Hashable) -> Iterable[Hashable]:
        self._keys[key] = None
        return [oldest for oldest, _ in zip(self._keys, range(len(self._keys) - self.capacity), strict=False)]

    def used(self, key: Hashable) -> None:
        self._keys.move_to_end(key)

    def removed(self, key: Hashable) -> None:
        del self._keys[key]

"""Stand-ins for functions that pass for them: their attributes are the originals', and so are their pickles."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


class _Lookalike(functools.partial[Any]):
    __slots__ = ("__wrapped__",)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __eq__(self, other: Any) -> bool:
        return self.__wrapped__ is (other.__wrapped__ if type(other) is _Lookalike else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return getattr, (functools.partial(self.__wrapped__), "func")


def lookalike(function: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    made = _Lookalike(function)
    vars(_Lookalike)["__wrapped__"].__set__(made, original)
    return made

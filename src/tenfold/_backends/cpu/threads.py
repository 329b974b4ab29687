"""Running calls that release the GIL, such as LLVM's and NumPy's, on several cores."""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tenfold._base.options import thread_count

T = TypeVar("T")


def side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Each job's result. The caller works too. After an exception no job is begun, and it is raised here."""
    results: list[Any] = [None] * len(jobs)
    waiting, errors = [*enumerate(jobs)][::-1], []

    def work() -> None:
        try:
            for number, job in iter(take, None):
                results[number] = job()
        except BaseException as error:
            waiting.clear()
            errors.append(error)

    def take() -> Any:
        with contextlib.suppress(IndexError):
            return waiting.pop()

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # no more threads can be started
            for _ in range(min(thread_count(), len(jobs)) - 1):
                helper = threading.Thread(target=contextvars.copy_context().run, args=[work], name="tenfold-helper")
                helper.start()
                helpers.append(helper)
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors.pop(0)
    return results

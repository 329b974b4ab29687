"""Running calls that release the GIL, such as LLVM's and NumPy's, on several cores."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tenfold._base.options import thread_count
from tenfold._base.signals import uninterrupted

T = TypeVar("T")

_IDLE_SECONDS = 0.5  # after which a helper ends. Starting one takes as long as a small FFT.


class _Helpers:
    def __init__(self) -> None:
        self.requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.threads: list[threading.Thread] = []

    def ask(self, requests: Sequence[Callable[[], None]]) -> None:
        self.threads = [each for each in self.threads if each.is_alive()]
        for request in requests:
            self.requests.put(request)
        with contextlib.suppress(RuntimeError):  # no more threads can be started
            while len(self.threads) < len(requests):
                thread = threading.Thread(target=self.serve, name="tenfold-helper", daemon=True)
                thread.start()
                self.threads.append(thread)

    def serve(self) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                self.requests.get(timeout=_IDLE_SECONDS)()


_helpers = _Helpers()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.__init__)  # type: ignore[misc]


def side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Each job's result. The caller works too. After an exception no job is begun, and it is raised here."""
    results: dict[int, Any] = {}
    waiting: list[Any] = [*enumerate(jobs)][::-1]
    errors: list[BaseException] = []
    threads = 1 if sys.is_finalizing() else thread_count()  # starting a thread then would never return
    busy = [threading.Lock() for _ in range(min(threads, len(jobs)) - 1)]

    def take() -> Any:
        with contextlib.suppress(IndexError):
            return waiting.pop()

    def work() -> None:
        for number, job in iter(take, None):
            results[number] = job()

    def assist(own: threading.Lock) -> None:
        with own:
            try:
                work()
            except BaseException as error:
                waiting.clear()
                errors.append(error)

    try:
        _helpers.ask([functools.partial(contextvars.copy_context().run, assist, each) for each in busy])
        work()
    finally:
        waiting.clear()
        for each in [each for each in busy if each.locked()]:  # a helper that comes later finds nothing to do
            with uninterrupted(), each:
                pass
    if errors:
        raise errors.pop(0)
    return [results.pop(number) for number in range(len(jobs))]

"""A frozen copy of the process, which can run a task any number of times from the same state.

The copy is a sealed child. It forks a worker for each order, and each worker streams its messages back through a pipe.
Both forks are the C library's, since `os.fork` would run the program's at-fork handlers, and reseed `random`.
"""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from tenfold._compiler.tiers import background
from tenfold._features.checking import memory, sealing
from tenfold._features.checking.findings import Unchecked

_SECONDS_TO_SEAL = 2.0
_SECONDS_TO_SEND = 5.0
_LIFETIME = 30.0  # seconds for which a snapshot waits for an order, since it holds on to memory
_MESSAGE, _DONE, _EXCUSE, _ENDED = range(4)


class TooSlow(Unchecked):
    """The task passed its budget of time."""


def _send(descriptor: int, tag: int, message: Any = None) -> None:
    buffers: list[pickle.PickleBuffer] = []
    parts = [memoryview(pickle.dumps((tag, message), 5, buffer_callback=buffers.append)), *[x.raw() for x in buffers]]
    for part in [memoryview(b"".join([n.to_bytes(8) for n in (len(parts), *map(len, parts))])), *parts]:
        while part:
            part = part[os.write(descriptor, part) :]


def _receive(descriptor: int, seconds: float | None) -> tuple[int, Any]:
    waiter = select.poll()  # a sealed process cannot poll, and waits with no limit
    waiter.register(descriptor, select.POLLIN)

    def read(size: int) -> bytearray:
        rest = memoryview(content := bytearray(size))
        while rest:
            if (seconds and not waiter.poll(1000 * seconds)) or not (count := os.readv(descriptor, [rest])):
                raise Unchecked("the copy of the process did not answer")
            rest = rest[count:]
        return content

    sizes = [int.from_bytes(read(8)) for _ in range(int.from_bytes(read(8)))]
    first, *buffers = map(read, sizes)
    return pickle.loads(first, buffers=buffers)  # type: ignore[no-any-return]


def _fork() -> int:
    """Fork with every signal blocked in the child, and with no other thread about to ask for the GIL."""
    interval, mask = sys.getswitchinterval(), signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    process: int = -1
    try:
        sys.setswitchinterval(0.1)  # a child would wait for ever to hand the GIL to a thread that it lacks
        time.sleep(0)
        process = int(memory.libc.fork())
    finally:
        if process:
            sys.setswitchinterval(interval + 1e-9)  # it is rounded down to a microsecond
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return process


class Snapshot:
    """The process as it is now. `task` runs only in copies of it, where it turns an order into messages."""

    def __init__(self, task: Callable[[Any], Iterable[Any]], spare_bytes: int) -> None:
        if signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL:
            raise Unchecked("the program handles SIGCHLD")
        background.finish()  # LLVM must not be copied in the middle of a job
        for thread in threading.enumerate():
            if thread.name == "tenfold-compiler" and thread.is_alive():
                thread.join()
        (orders, self._orders), (self._answers, answers) = os.pipe(), os.pipe()
        self._owner, self._process = os.getpid(), _fork()
        if not self._process:
            try:
                os.close(self._orders)
                _serve(task, orders, answers, spare_bytes)
            finally:
                os._exit(0)
        # The far end of the orders stays open here too, so that an order to a dead child cannot raise SIGPIPE.
        self._descriptors = [orders, self._orders, self._answers]
        try:
            os.close(answers)
            if self._process < 0:
                raise Unchecked("the process could not be forked")
            if (answer := _receive(self._answers, _SECONDS_TO_SEAL))[0] == _EXCUSE:
                raise Unchecked(answer[1])
        except BaseException:
            self.close()
            raise

    def ask(self, order: Any, seconds: float) -> Iterator[Any]:
        """The messages of one run of the task, which has `seconds` for the first. Read them all before asking again."""
        _send(self._orders, _MESSAGE, (order, seconds))
        is_done, excuse = False, ""
        while (answer := _receive(self._answers, seconds + _SECONDS_TO_SEND))[0] != _ENDED:
            if answer[0] == _MESSAGE:
                yield answer[1]
            is_done, excuse = answer[0] == _DONE, answer[1] if answer[0] == _EXCUSE else ""
        if answer[1] == -signal.SIGALRM:
            raise TooSlow(f"NumPy needs more than {seconds:.2g} s")
        if answer[1] in (signal.SIGSEGV, signal.SIGBUS) and memory.shared_spans(b"rw"):
            raise Unchecked("it uses shared memory or a mapped file")
        if not is_done:
            raise Unchecked(excuse or "the copy of the process ended early")

    def close(self) -> None:
        """End the child. A worker that is still running ends at its next message, or at its time limit."""
        for descriptor in self._descriptors:
            with contextlib.suppress(OSError):
                os.close(descriptor)
        if self._process > 0 and os.getpid() == self._owner:
            with contextlib.suppress(ChildProcessError):  # the program has waited for it
                if not os.waitpid(self._process, os.WNOHANG)[0]:
                    os.kill(self._process, signal.SIGKILL)
                    os.waitpid(self._process, 0)


def _serve(task: Callable[[Any], Iterable[Any]], orders: int, answers: int, spare_bytes: int) -> None:
    def give_up(why: str) -> NoReturn:
        try:
            _send(answers, _EXCUSE, why)
        finally:
            os._exit(0)

    gc.freeze()  # the finalisers of the program's garbage are the parent's to run
    try:
        sealing.seal((orders, answers), spare_bytes)
    except Unchecked as why:
        give_up(str(why))
    _send(answers, _DONE)
    while True:
        signal.setitimer(signal.ITIMER_REAL, _LIFETIME)
        order, seconds = _receive(orders, None)[1]
        signal.setitimer(signal.ITIMER_REAL, 0)
        if not (worker := memory.libc.fork()):
            break
        _send(answers, _ENDED, os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]) if worker > 0 else 0)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    sealing.forbid_effects(give_up)
    try:
        for message in task(order):
            signal.setitimer(signal.ITIMER_REAL, 0)  # which would cut a message in half
            _send(answers, _MESSAGE, message)
    except Unchecked as why:
        give_up(str(why))
    except MemoryError:
        give_up("NumPy would pass the budget of memory")
    except Exception as error:
        give_up(f"the check failed with {error!r}")
    _send(answers, _DONE)

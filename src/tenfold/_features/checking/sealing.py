"""Cutting a forked process off from the world, so that the program's code can run in it with no side effects.

This guards against ordinary programs, and not against one that is trying to get out.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import signal
import sys
import warnings
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from tenfold._features.checking import memory
from tenfold._features.checking.findings import Unchecked

# What each audit event, or each family of them, shows about the code.
_EVENTS = {
    "import": "it imports a module",
    "builtins.input": "it reads input",
    "socket": "it uses the network",
    **dict.fromkeys(("open", "os", "shutil", "tempfile", "glob", "mmap", "fcntl", "sqlite3"), "it uses files"),
    **dict.fromkeys(
        "subprocess pty webbrowser os.system os.exec os.fork os.forkpty os.posix_spawn os.kill os.killpg".split(),  # noqa: SIM905
        "it starts or signals a process",
    ),
    **dict.fromkeys(("_thread", "signal"), "it starts or signals a thread"),
    **dict.fromkeys(("syslog", "resource", "builtins.breakpoint"), "it acts outside the process"),
}
# These act on a path, and have no audit event.
_UNAUDITED = ("mkfifo", "mknod")


def _descriptors() -> list[int]:
    return [*map(int, os.listdir("/proc/self/fd"))]


def _target(descriptor: int) -> str:
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:  # it was the listing's own
        return ""


def seal(kept: Collection[int], spare_bytes: int) -> None:
    """Leave the process no way out but the `kept` descriptors, and only so much more memory."""
    descriptors = [each for each in _descriptors() if each not in kept and _target(each)]
    has_journal = any([_target(each).endswith("-journal") for each in descriptors])
    null = os.open(os.devnull, os.O_WRONLY)  # so that writes vanish and reads fail
    for descriptor in descriptors:
        os.dup2(null, descriptor)
    if has_journal:  # SQLite would delete it by name
        raise Unchecked("a database transaction was open")
    for span in memory.shared_spans(b"rw"):
        if memory.libc.mprotect(*span.arguments, 0):  # not even reads, as the parent will have written to it
            raise Unchecked("its shared memory could not be protected")
    for number in (signal.SIGSEGV, signal.SIGBUS):  # a quiet end, with the signal's number as the exit code
        memory.libc.signal(number, memory.libc._exit)
    memory.libc.signal(signal.SIGALRM, ctypes.c_void_p(0))
    memory.libc.signal(signal.SIGCHLD, ctypes.c_void_p(0))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGSEGV, signal.SIGBUS, signal.SIGALRM))
    limits = {resource.RLIMIT_AS: memory.address_space() + spare_bytes}
    limits |= dict.fromkeys((resource.RLIMIT_CORE, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE), 0)
    for name, most in limits.items():
        with contextlib.suppress(ValueError):  # it is lower already
            resource.setrlimit(name, (most, most))
    # Showing a warning would open the file that it quotes.
    vars(warnings)["_showwarnmsg_impl"] = lambda message: None


def forbid_effects(give_up: Callable[[str], NoReturn]) -> None:
    """End the process just before any action that `seal` cannot make harmless, or whose failure might be caught."""

    def audit(event: str, arguments: Any) -> None:
        if why := _EVENTS.get(event) or _EVENTS.get(event.partition(".")[0]):
            give_up(why)

    for name in _UNAUDITED:
        setattr(os, name, lambda *arguments, **keywords: give_up("it uses files"))
    sys.addaudithook(audit)

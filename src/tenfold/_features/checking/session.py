"""A program's run under `--check`, with its report and its exit code. This module does not import NumPy."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

from tenfold._compiler import Program
from tenfold._features.checking.findings import Findings


def is_possible() -> bool:
    return hasattr(os, "fork") and os.path.exists("/proc/self/maps")


class _Waiting:
    """Stands in for the checker until there is compiled code, since the program must be the one to import NumPy."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings

    def __getattr__(self, name: str) -> Any:
        from tenfold._compiler.tiers.clock import uncounted

        with uncounted():
            from tenfold._features.checking.checker import Checker

        Program.checker = checker = Checker(self.findings)
        return getattr(checker, name)


def _stop() -> None:
    Program.checker = None


def _report(findings: Findings, process: int, folder: str) -> None:
    if os.getpid() == process:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # the program may have closed either stream
            sys.stdout.flush()
        with contextlib.suppress(OSError, ValueError):
            print(findings.table(folder), file=sys.__stderr__, flush=True)


def run_checked(run: Callable[[], None]) -> None:
    """Run the program, and exit with 1 if compiled code was wrong. The report follows all of the program's output."""
    findings, process = Findings(), os.getpid()
    atexit.register(_report, findings, process, os.getcwd())
    os.register_at_fork(after_in_child=_stop)
    Program.checker = _Waiting(findings)
    try:
        run()
    except SystemExit as leaving:
        is_message = leaving.code is not None and not isinstance(leaving.code, int)  # which exits with 1 already
        if is_message or not findings.has_faults or os.getpid() != process:
            raise
    finally:
        _stop()
    if findings.has_faults and os.getpid() == process:
        sys.exit(1)

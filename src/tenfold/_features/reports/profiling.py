"""`tenfold run --profile`: sampling a program, and reporting however it ends."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Callable

from tenfold._features.reports import findings, page, table
from tenfold._features.reports.sampling import Sampler


def objection_to(path: str) -> str:
    """Why a report cannot be written to a path, or "" if it can. Nothing there is changed."""
    try:
        if not os.path.lexists(path):
            open(path, "xb").close()
            os.remove(path)
            return ""
        if not os.path.isfile(path):
            return "it is not a plain file"
        with open(path, "r+b") as file:
            start = file.read(1024).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    except OSError as error:
        return str(error.strerror)
    is_html = start.startswith((b"<!doctype html", b"<html")) or (not start and path.endswith((".html", ".htm")))
    return "" if is_html else "it exists and is not HTML, so it is not overwritten"


class _Profiler:
    def __init__(self, program: str, path: str) -> None:
        self.program, self.path, self.folder = program, path and os.path.join(os.getcwd(), path), os.getcwd()
        self.process, self.sampler = os.getpid(), Sampler()
        self.findings: findings.Findings | None = None

    def gather(self) -> None:
        if os.getpid() == self.process:
            self.sampler.stop()
            if self.sampler.globals or "__file__" in vars(sys.modules["__main__"]):  # else the program was not found
                self.findings = findings.gather(self.sampler, self.folder)
        self.sampler.globals.clear()  # see `emptied_at_exit`
        self.sampler.seconds.clear()

    def report(self) -> None:
        if self.findings is None:
            return
        text = table.table(self.findings) + (f"\n\n{self._write_page(self.findings)}" if self.path else "")
        with contextlib.suppress(OSError, ValueError, AttributeError):  # the program may have closed its streams
            sys.stdout.flush()
        with contextlib.suppress(OSError, ValueError):
            print(text, file=sys.__stderr__, flush=True)

    def _write_page(self, found: findings.Findings) -> str:
        name = findings.printable(self.path)
        if not (why := objection_to(self.path)):  # the program may have made a file of that name
            try:
                with open(self.path, "w", encoding="utf-8") as file:
                    file.write(page.page(found, self.program))
            except OSError as error:
                why = str(error.strerror)
        return f"The report could not be written to {name}: {why}" if why else f"The report is in {name}"


def run_profiled(run: Callable[[], None], program: str, path: str) -> None:
    """Run a program, and report at exit. The report is also written as HTML if there is a `path`."""
    profiler = _Profiler(program, path)
    # The last handler to be registered runs first. So the findings are gathered before the compiler forgets what it
    # knows, and are printed after any traceback and all the program's own output.
    atexit.register(profiler.report)
    profiler.sampler.start()
    try:
        run()
    finally:
        atexit.register(profiler.gather)

"""A program's run under `--check`."""

from __future__ import annotations

import os
from collections.abc import Callable


def is_possible() -> bool:
    return hasattr(os, "fork") and os.path.exists("/proc/self/maps")


def run_checked(run: Callable[[], None]) -> None:
    run()

"""Marks for tests that need something of the system."""

import os
import platform
import sys
import sysconfig

import numpy as np
import pytest

IS_WINDOWS = os.name == "nt"
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
HAS_GLIBC = platform.libc_ver()[0] == "glibc"
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 52

posix_only = pytest.mark.skipif(IS_WINDOWS, reason="it needs fork, signals, links or permissions")
needs_native_loops = pytest.mark.skipif(IS_FREE_THREADED, reason="free-threaded Python compiles no loops")
needs_full_speed = pytest.mark.skipif(
    sys.executable.endswith("emulated"), reason="it depends on the compiler's clock, and qemu is many times slower"
)
needs_long_double = pytest.mark.skipif(not HAS_LONG_DOUBLE, reason="long double is no wider than float64 here")

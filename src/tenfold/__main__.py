"""`python -m tenfold`: what to put in a bug report, and the disk cache."""

from __future__ import annotations

import argparse
import importlib.metadata
import platform
import sys
import textwrap

import llvmlite
import llvmlite.binding
import numpy as np

import tenfold
from tenfold._backends.cpu.target import host
from tenfold._base import disk_cache


def _cache_summary() -> str:
    sizes, limit = disk_cache.entries().values(), disk_cache.FOLDERS * disk_cache.MOST_FOLDER_BYTES
    return f"{disk_cache.location()}: {len(sizes):,} entries, {sum(sizes):,} bytes of at most {limit:,}"


def _print_facts() -> None:
    cpu = host()
    facts = {
        "tenfold": tenfold.__version__,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "NumPy": np.__version__,
        "ml_dtypes": importlib.metadata.version("ml_dtypes"),
        "llvmlite": f"{llvmlite.__version__} (LLVM {'.'.join(map(str, llvmlite.binding.llvm_version_info))})",
        "CPU": f"{cpu.name}, {cpu.vector_bytes * 8}-bit vectors",
        "features": " ".join(sorted(cpu.features)),
        "threads": str(tenfold.thread_count()),
        "devices": ", ".join(map(str, tenfold.devices())),
        "backends": ", ".join(tenfold.backend.names()) or "none from other packages",
    }
    for label, fact in facts.items():
        print(textwrap.fill(fact, 100, initial_indent=f"{label:<11}", subsequent_indent=" " * 11))
    print(f"{'cache':<11}{_cache_summary()}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m tenfold", description="Print versions, CPU features and devices.")
    cache = parser.add_subparsers(dest="command").add_parser("cache", help="show or clear the compiled kernels on disk")
    cache.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    options = parser.parse_args()
    try:
        if options.command is None:
            _print_facts()
            return
        for path in disk_cache.entries() if options.action == "clear" else ():
            path.unlink(missing_ok=True)
        print(_cache_summary())
    except OSError as error:
        sys.exit(f"The cache is out of reach: {error}")


if __name__ == "__main__":
    main()

"""`python -m tenfold`: what to put in a bug report."""

from __future__ import annotations

import argparse
import importlib.metadata
import platform
import textwrap

import llvmlite
import llvmlite.binding
import numpy as np

import tenfold
from tenfold._backends.cpu.target import host


def main() -> None:
    parser = argparse.ArgumentParser("python -m tenfold", description="Print versions, CPU features and devices.")
    parser.parse_args()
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
    }
    for label, fact in facts.items():
        print(textwrap.fill(fact, 100, initial_indent=f"{label:<11}", subsequent_indent=" " * 11))


if __name__ == "__main__":
    main()

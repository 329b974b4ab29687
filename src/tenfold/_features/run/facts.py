"""What `tenfold` and `tenfold cache` print."""

from __future__ import annotations

import importlib.metadata
import platform
import sys
import textwrap

from tenfold._base import disk_cache


def _cache_summary() -> str:
    sizes, limit = disk_cache.entries().values(), disk_cache.FOLDERS * disk_cache.MOST_FOLDER_BYTES
    return f"{disk_cache.location()}: {len(sizes):,} entries, {sum(sizes):,} bytes of at most {limit:,}"


def _compiler_facts() -> dict[str, str]:
    from tenfold._backends.cpu import pool, target
    from tenfold._base.errors import NativeCodeError

    try:
        cpu, _ = target.host(), pool.load()
    except NativeCodeError as error:
        return {"llvmlite": str(error)}
    import llvmlite.binding

    return {
        "llvmlite": f"{llvmlite.__version__} (LLVM {'.'.join(map(str, llvmlite.binding.llvm_version_info))})",
        "CPU": f"{cpu.name}, {cpu.vector_bytes * 8}-bit vectors",
        "features": " ".join(sorted(cpu.features)),
    }


def print_facts() -> None:
    """Print what belongs in a bug report."""
    import numpy as np

    tenfold = sys.modules["tenfold"]
    facts = {
        "tenfold": tenfold.__version__,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "NumPy": np.__version__,
        "ml_dtypes": importlib.metadata.version("ml_dtypes"),
        **_compiler_facts(),
        "threads": str(tenfold.thread_count()),
        "devices": ", ".join(map(str, tenfold.devices())),
        "backends": ", ".join(tenfold.backend.names()) or "none from other packages",
    }
    for label, fact in facts.items():
        print(textwrap.fill(fact, 100, initial_indent=f"{label:<11}", subsequent_indent=" " * 11))
    print(f"{'cache':<11}{_cache_summary()}")


def manage_cache(action: str) -> None:
    for path in disk_cache.entries() if action == "clear" else ():
        path.unlink(missing_ok=True)
    print(_cache_summary())

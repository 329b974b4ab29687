"""Small files that are remembered between processes. A damaged, raced or unwritable one is a miss, never an error."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from tenfold._base.version import __version__


def _path(key: str) -> Path:
    import platformdirs  # few programs get here

    folder = os.environ.get("TENFOLD_CACHE_DIR") or platformdirs.user_cache_dir("tenfold", appauthor=False)
    return Path(folder, hashlib.sha256(f"{__version__} {key}".encode()).hexdigest())


def read(key: str) -> bytes | None:
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    return stored[32:] if stored[:32] == hashlib.sha256(stored[32:]).digest() else None


def write(key: str, content: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "entry")
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(path)

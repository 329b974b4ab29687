"""Small files that are remembered between processes. A damaged, raced or unwritable one is a miss, never an error.

Entries hold machine code, so only files that nobody else could have written are read. They are spread over many
folders, each bounded by itself, so that a write never has to scan the whole cache.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from pathlib import Path

from tenfold._base.version import __version__

FOLDERS, MOST_FOLDER_BYTES, MOST_FOLDER_ENTRIES = 256, 1 << 20, 64

_USER = os.getuid() if hasattr(os, "getuid") else None  # on Windows, the user's cache folder is private already


def location() -> Path:
    if not (root := os.environ.get("TENFOLD_CACHE_DIR")):
        import platformdirs  # programs that compile nothing never get here

        root = platformdirs.user_cache_dir("tenfold", appauthor=False)
    return Path(root, f"user-{_USER or 0}")


def _path(key: str) -> Path:
    name = hashlib.sha256(f"{__version__} {key}".encode()).hexdigest()
    return location() / f"{int(name[:4], 16) % FOLDERS:02x}" / name


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _require_private(status: os.stat_result) -> None:
    if _USER is not None and (status.st_uid != _USER or status.st_mode & 0o022):
        raise PermissionError


def read(key: str) -> bytes | None:
    path = _path(key)
    try:
        _require_private(path.parents[1].stat())
        with path.open("rb") as file:
            _require_private(os.fstat(file.fileno()))
            checksum, content = file.read(32), file.read(MOST_FOLDER_BYTES)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used are dropped first
    return content if checksum == _checksum(path, content) else None


def write(key: str, content: bytes) -> None:
    path = _path(key)
    draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    with contextlib.suppress(OSError):
        for folder in (path.parents[2], path.parents[1]):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _require_private(folder.stat())
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_checksum(path, content) + content)
        draft.replace(path)
        _trim(path.parent)


def _trim(folder: Path) -> None:
    total = 0
    newest_first = sorted([(each.stat(), each) for each in folder.iterdir()], key=lambda pair: -pair[0].st_mtime_ns)
    for count, (status, path) in enumerate(newest_first, 1):
        total += status.st_size
        if total > MOST_FOLDER_BYTES or count > MOST_FOLDER_ENTRIES:
            path.unlink()


def entries() -> dict[Path, int]:
    """Each file of the cache, with its size. Unrelated files in the same folders are left out."""
    found = {}
    for path in location().glob(f"{'[0-9a-f]' * 2}/{'[0-9a-f]' * 64}*"):
        with contextlib.suppress(FileNotFoundError):
            found[path] = path.stat().st_size
    return found

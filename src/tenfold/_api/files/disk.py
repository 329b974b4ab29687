"""Files that tensors have yet to read, and replacing one without disturbing them."""

from __future__ import annotations

import contextlib
import glob
import os
import platform
import re
import shutil
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

import psutil

from tenfold._base.errors import FormatError, file_errors
from tenfold._runtime import evaluation

_loaded: weakref.WeakSet[Loaded] = weakref.WeakSet()


class Loaded:
    """A file or folder as it was when it was loaded. It is not held open, so that thousands can be."""

    def __init__(self, name: str, witness: str = "") -> None:
        """A folder's `witness` is the file in it that would show its being replaced."""
        self.name, self._witness = name, witness
        self.path = os.path.realpath(name)
        self.keeper: Any = None  # of its contents, once they have been saved over
        self._stamp = self._present_stamp()
        _loaded.add(self)

    @property
    def is_shared(self) -> bool:
        return not isinstance(self.keeper, _Descriptor)

    def _present_stamp(self) -> tuple[int, int]:
        status = os.stat(os.path.join(self.path, self._witness) if self._witness else self.path)
        return status.st_size, status.st_mtime_ns

    def _require_unchanged(self) -> None:
        if self._present_stamp() != self._stamp:
            raise FormatError(f"{self.name} has changed since it was loaded. Load it again.")

    @contextlib.contextmanager
    def reading(self, *malformed: type[BaseException]) -> Iterator[str]:
        with file_errors(self.name, *malformed):
            self._require_unchanged()
            yield self.path
            self._require_unchanged()  # another program may have replaced it meanwhile

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "keeper": None}


class _Descriptor:
    """It keeps a file's contents after the name has gone to another."""

    def __init__(self, path: str) -> None:
        number = os.open(path, os.O_RDONLY)
        self.path = f"/dev/fd/{number}"
        weakref.finalize(self, os.close, number)


class _Aside:
    """A folder cannot be replaced in one step, nor kept without a name."""

    def __init__(self, path: str) -> None:
        self.folder = _beside(path, "old")
        self.path = os.path.join(self.folder, os.path.basename(path))  # one level down, it is no member of a Zarr group
        os.mkdir(self.folder)

    def expire(self) -> None:
        # A forked child must leave it to the parent, whose tensors still read it.
        weakref.finalize(
            self, lambda owner, path: _remove(path) if os.getpid() == owner else None, os.getpid(), self.folder
        )


def _prefix(path: str) -> str:
    folder, name = os.path.split(path)
    start = os.fsencode(name)[:80].decode(errors="ignore")  # the limit on a name is in bytes
    return os.path.join(folder, f".{start}.{platform.node()[:64]}.")


def _beside(path: str, role: str) -> str:
    return f"{_prefix(path)}{os.getpid()}.{uuid.uuid4().hex[:8]}.{role}"


def is_temporary(name: str) -> bool:
    """Whether `_beside` gave it."""
    return re.fullmatch(r"\..*\.\d+\.[0-9a-f]{8}\.(draft|old)", name) is not None


def _remove(path: str) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.remove(path)


def _remove_abandoned(path: str) -> None:
    """What killed saves left. An old folder may be the only copy, unless a new one is in place."""
    for role in ("draft", "old")[: 1 + os.path.exists(path)]:
        for found in glob.glob(f"{glob.escape(_prefix(path))}[0-9]*.????????.{role}"):
            owner = found.rsplit(".", 3)[1]
            if owner.isdigit() and not psutil.pid_exists(int(owner)):
                _remove(found)


def _replace(draft: str, path: str) -> None:
    readers = [each for each in _loaded if (each.path + os.sep).startswith(path + os.sep)]
    keeper: Any = None
    if os.path.exists(path):
        shutil.copymode(path, draft)
    if os.path.isdir(draft) and os.path.isdir(path):
        keeper = _Aside(path)
        try:
            os.rename(path, keeper.path)
            os.rename(draft, path)
        finally:
            if not os.path.exists(path):
                os.rename(keeper.path, path)
            keeper.expire()
    else:
        keeper = _Descriptor(path) if readers and os.path.isfile(path) else None
        os.replace(draft, path)
    for each in readers if keeper else ():
        each.keeper, each.path = keeper, keeper.path + each.path.removeprefix(path)


@contextlib.contextmanager
def replacing(name: str) -> Iterator[str]:
    """Give a free path beside this one, and put what the block makes there in its place."""
    path = os.path.realpath(name)
    draft = _beside(path, "draft")
    try:
        with file_errors(name):
            _remove_abandoned(path)
            yield draft
            with evaluation.lock:  # so that no other thread is halfway through a load or a read
                _replace(draft, path)
    finally:
        _remove(draft)

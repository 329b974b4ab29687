"""Replacing a file or folder so that a kill or a power cut at any moment leaves the old one or the new one whole.

A save works in a hidden folder beside its target. The draft is in `new` there, where it is no member of a Zarr group,
and it is on the disk before it gets the target's name.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import glob
import os
import platform
import re
import shutil
import stat
import sys
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TypeAlias

import psutil

from tenfold._base.errors import FileError, ForbiddenFile, file_errors
from tenfold._base.signals import uninterrupted
from tenfold._features.files import loaded
from tenfold._features.files.loaded import status_of

# Given the draft and the target. What it gives is called if the target is about to be missing for a moment.
Around: TypeAlias = Callable[[str, str], AbstractContextManager[Callable[[], None]]]

_WORKING_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD, and RENAME_EXCHANGE or macOS's RENAME_SWAP


class _Workplace:
    """The hidden folder. It outlives the save while tensors read a folder that was replaced, which is at `path`."""

    def __init__(self, target: str) -> None:
        self.folder = f"{_prefix(target)}{os.getpid()}.{uuid.uuid4().hex[:8]}.draft"
        self.path = self.draft = os.path.join(self.folder, "new", os.path.basename(target))
        self.is_read = False
        self.remove = weakref.finalize(self, _remove_own, os.getpid(), self.folder)


def _prefix(path: str) -> str:
    folder, name = os.path.split(path)
    start = os.fsencode(name)[:80].decode(errors="ignore")  # the limit on a name is in bytes
    return os.path.join(folder, f".{start}.{platform.node()[:64]}.")


def is_temporary(name: str) -> bool:
    return re.fullmatch(r"\..*\.\d+\.[0-9a-f]{8}\.draft", name) is not None


def _remove_own(owner: int, folder: str) -> None:
    if os.getpid() == owner:  # a forked child must leave it to the parent
        _remove(folder)


def _remove(folder: str) -> None:
    with contextlib.suppress(OSError):
        # Between the two renames it has the only copies.
        if not (os.path.exists(os.path.join(folder, "old")) and os.listdir(os.path.join(folder, "new"))):
            shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(path: str) -> None:
    for found in glob.glob(f"{glob.escape(_prefix(path))}[0-9]*.????????.draft"):
        owner = found.rsplit(".", 3)[1]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            _remove(found)


def finish_renames(folder: str) -> None:
    """Complete the saves into this folder that stopped between their two renames."""
    with loaded.renaming:
        for old in glob.glob(os.path.join(glob.escape(folder), ".*.????????.draft", "old")):
            with contextlib.suppress(FileNotFoundError):  # its own process may be doing the same
                for draft in list(os.scandir(os.path.join(os.path.dirname(old), "new"))):
                    if not os.path.lexists(target := os.path.join(folder, draft.name)):
                        os.rename(draft.path, target)


def require_writable(path: str) -> None:
    """A rename asks only the folder, and would ignore that the file is protected."""
    before, is_writable = (
        status_of(path),
        os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids),
    )
    if before and not is_writable and before == status_of(path):  # or else another process has just removed it
        raise ForbiddenFile(errno.EACCES, os.strerror(errno.EACCES), path)


def sync(path: str) -> None:
    """Wait until a file's contents, or the names in a folder, are on the disk."""
    if os.name == "nt" and os.path.isdir(path):  # Windows cannot open one
        return
    number = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(number)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems have no such call for a folder
            raise
    finally:
        os.close(number)


def _sync_all(path: str) -> None:
    for each in list(os.scandir(path)) if os.path.isdir(path) else ():
        _sync_all(each.path)
    sync(path)


def _exchange(first: str, second: str) -> bool:
    """Swap two names in one step, if the file system can. NFS cannot."""
    one, other = os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return not ctypes.CDLL(None).renamex_np(one, other, _EXCHANGE)
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return swap is not None and not swap(_WORKING_FOLDER, one, _WORKING_FOLDER, other, _EXCHANGE)


def _rename_twice(place: _Workplace, path: str) -> None:
    os.rename(path, old := os.path.join(place.folder, "old"))
    place.path = old
    try:
        os.rename(place.draft, path)
    except OSError:
        if os.path.exists(place.draft):  # or else another process has finished it
            os.rename(old, path)
            raise


def _swap(place: _Workplace, path: str, before_gap: Callable[[], None]) -> None:
    readers = loaded.readers_of(path)
    if status := status_of(path):
        with contextlib.suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no owners
            os.chown(place.draft, -1, status.st_gid)
            os.chown(place.draft, status.st_uid, -1)
        os.chmod(place.draft, stat.S_IMODE(status.st_mode))
    if os.path.isdir(place.draft) and os.path.isdir(path):
        if not _exchange(place.draft, path):
            before_gap()
            _rename_twice(place, path)
        loaded.redirect(readers, path, place)
        place.is_read = bool(readers)
    else:
        keeper = loaded.OpenFile(path) if readers else None
        os.replace(place.draft, path)
        loaded.redirect(readers, path, keeper)
    sync(os.path.dirname(path))


@contextlib.contextmanager
def replacing(name: str, around: Around | None = None) -> Iterator[str]:
    """Give a free path, and put what the block makes there in this one's place, within `around(draft, path)`."""
    place = _Workplace(path := os.path.realpath(name))
    try:
        with file_errors(name):
            with loaded.renaming:
                finish_renames(os.path.dirname(path))
                if (status := status_of(path)) and stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                    raise FileError(errno.EEXIST, "It exists and is no ordinary file, so it is not replaced", name)
                require_writable(path)
            _remove_abandoned(path)
            os.mkdir(place.folder)
            os.mkdir(os.path.dirname(place.draft))
            yield place.draft
            _sync_all(place.folder)
            swapping = around(place.draft, path) if around else contextlib.nullcontext(lambda: None)
            with loaded.renaming, uninterrupted(), swapping as before_gap:
                _swap(place, path, before_gap)
    finally:
        if not place.is_read:
            place.remove()

"""Replacing a file or folder so that a kill or a power cut at any moment leaves the old one or the new one whole.

A save works in a hidden folder beside its target. It writes the new contents, the draft, in the subfolder `new`, where
Zarr cannot take them for a member of a group. The draft is on the disk before it gets the target's name. Where two
folders cannot be exchanged in one step, the target is first renamed to `old` in the hidden folder.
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
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import psutil

from tenfold._base.errors import FileError, ForbiddenFile, file_errors
from tenfold._base.signals import uninterrupted
from tenfold._features.files import loaded
from tenfold._features.files.loaded import status_of

# A context manager around the swap, given the draft and the target. It yields a function, which is called if the
# target is about to be missing for a moment.
Around: TypeAlias = Callable[[str, str], AbstractContextManager[Callable[[], None]]]

_SECONDS_FOR_READERS = 2
_WORKING_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD, and RENAME_EXCHANGE or macOS's RENAME_SWAP


class _Workplace:
    """A save's hidden folder. It outlives the save while tensors read what it replaced, which is then at `path`."""

    def __init__(self, target: str) -> None:
        self.folder = f"{_prefix(target)}{os.getpid()}.{uuid.uuid4().hex[:8]}.draft"
        self.path = self.draft = os.path.join(self.folder, "new", os.path.basename(target))
        self.is_read = False  # whether tensors still read what it replaced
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
        # Between the two renames, this folder has the only copies of both the old and the new contents.
        if not (os.path.exists(os.path.join(folder, "old")) and os.listdir(os.path.join(folder, "new"))):
            shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(path: str) -> None:
    """Remove the hidden folders that this machine's dead processes left beside a path."""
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
    """Raise if a path is read-only. A rename checks only the folder, and would replace a protected file."""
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
    # Windows needs a writable descriptor, and opening one as text would cut off a last byte of 26, which is Ctrl-Z.
    number = os.open(path, os.O_RDWR | getattr(os, "O_BINARY", 0) if sys.platform == "win32" else os.O_RDONLY)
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


def _move(rename: Callable[[str, str], None], source: str, target: str) -> None:
    """Windows refuses while a file is open, if only in a thread that is reading it or in a virus scanner. So wait."""
    deadline = time.monotonic() + _SECONDS_FOR_READERS
    while os.name == "nt" and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return rename(source, target)
        time.sleep(0.005)
    rename(source, target)


def _rename_twice(workplace: _Workplace, path: str) -> None:
    _move(os.rename, path, old := os.path.join(workplace.folder, "old"))
    workplace.path = old
    try:
        _move(os.rename, workplace.draft, path)
    except OSError:
        if os.path.exists(workplace.draft):  # or else another process has finished it
            os.rename(old, path)
            raise


def _swap(workplace: _Workplace, path: str, before_gap: Callable[[], None]) -> None:
    """Give the draft the target's name, owner and mode, and keep the old contents for tensors that read them."""
    status = status_of(path)
    readers = loaded.readers_of(path) if status else []  # tensors may outlive a folder that has been deleted
    if status:
        with contextlib.suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no owners
            os.chown(workplace.draft, -1, status.st_gid)
            os.chown(workplace.draft, status.st_uid, -1)
        os.chmod(workplace.draft, stat.S_IMODE(status.st_mode))
    is_folder = os.path.isdir(workplace.draft) and os.path.isdir(path)
    is_file = os.path.isfile(workplace.draft) and os.path.isfile(path)
    # Windows cannot replace a file that is open, and its removable disks have no hard links.
    if is_folder or (is_file and readers and os.name == "nt"):
        if not _exchange(workplace.draft, path):
            before_gap()
            _rename_twice(workplace, path)
        loaded.redirect(readers, path, workplace)
        workplace.is_read = bool(readers)
    else:
        keeper: Any = None
        if any([each.needs_name for each in readers]):
            os.link(path, kept := os.path.join(workplace.folder, "kept"))
            keeper, workplace.path, workplace.is_read = workplace, kept, True
        elif readers:
            keeper = loaded.OpenFile(path)
        _move(os.replace, workplace.draft, path)
        loaded.redirect(readers, path, keeper)
    sync(os.path.dirname(path))


@contextlib.contextmanager
def replacing(name: str, around: Around | None = None) -> Iterator[str]:
    """Yield the path of a draft. What the block makes there then replaces `name`, within `around(draft, path)`."""
    workplace = _Workplace(path := os.path.realpath(name))
    try:
        with file_errors(name):
            with loaded.renaming:
                finish_renames(os.path.dirname(path))
                if (status := status_of(path)) and stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                    raise FileError(errno.EEXIST, "It exists and is no ordinary file, so it is not replaced", name)
                require_writable(path)
            _remove_abandoned(path)
            os.mkdir(workplace.folder)
            os.mkdir(os.path.dirname(workplace.draft))
            yield workplace.draft
            _sync_all(workplace.folder)
            swapping = around(workplace.draft, path) if around else contextlib.nullcontext(lambda: None)
            with loaded.renaming, uninterrupted(), swapping as before_gap:
                _swap(workplace, path, before_gap)
    finally:
        if not workplace.is_read:
            with uninterrupted():  # nothing would remove the rest while this process lives
                workplace.remove()

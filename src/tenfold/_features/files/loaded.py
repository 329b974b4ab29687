"""Files that tensors have yet to read. A read gives what was there at the load, or raises.

Reads take no lock. If a save in this process disturbs a read, the read is repeated where the old contents have gone.
"""

from __future__ import annotations

import contextlib
import copy
import os
import time
import weakref
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from tenfold._base.errors import FormatError, file_errors
from tenfold._base.locks import fork_safe_lock

T = TypeVar("T")

_IS_WINDOWS = os.name == "nt"
_SECOND = 10**9  # nanoseconds
_TICK = 16_000_000 if _IS_WINDOWS else 10_000_000  # files are dated by a clock that ticks at least this often
_ITSELF = ("",)  # the keys of a plain file, whose path from itself is empty

renaming = fork_safe_lock()  # no save in this process changes what a name refers to while it is held
_loaded: weakref.WeakSet[Loaded] = weakref.WeakSet()


class _Stamp(NamedTuple):
    """What shows that a file has changed."""

    size: int
    modified: int
    changed: int  # unlike `modified`, no program can set it back. Python on Windows gives the time of creation.
    inode: int


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _stamp(path: str) -> _Stamp | None:
    if (status := status_of(path)) is None:
        return None
    return _Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _stamps(path: str) -> dict[str, _Stamp]:
    """The stamp of a file, under the key "", or of each file in a folder, under its path from there."""
    files = [f"{folder}/{name}" for folder, _, names in os.walk(path, followlinks=True) for name in names] or [path]
    return {file[len(path) + 1 :].replace(os.sep, "/"): stamp for file in files if (stamp := _stamp(file))}


class Loaded:
    """A file or folder as it was when it was loaded. It is not held open, so that thousands can be."""

    def __init__(self, name: str, needs_name: bool = False) -> None:
        """`needs_name` says that its library cannot open a file that has only a descriptor left, as HDF5 cannot."""
        self.name, self.path, self.needs_name = name, os.path.realpath(name), needs_name
        self.keeper: Any = None  # what keeps the old contents alive, once they have been saved over
        self._compared = len(_Stamp._fields)  # how many fields of a stamp must match
        with file_errors(name), renaming:
            self._stamps = _stamps(self.path)
            _loaded.add(self)
        # A change in the same tick as the last one would leave the same times.
        newest = max([stamp.modified if _IS_WINDOWS else stamp.changed for stamp in self._stamps.values()], default=0)
        tick = _TICK if newest % _SECOND else _SECOND + _TICK
        if (left := newest + tick - time.time_ns()) > 0:
            time.sleep(min(left, tick) / _SECOND)
        if os.path.isfile(self.path):
            # Writes through a map change no time while their page is dirty. Read-only file systems may refuse this.
            with contextlib.suppress(OSError), open(self.path, "rb") as file:
                os.fsync(file.fileno())

    @property
    def is_shared(self) -> bool:
        """Whether another process can open the contents."""
        return not isinstance(self.keeper, OpenFile)

    @property
    def keys(self) -> list[str]:
        return list(self._stamps)

    def only(self, keys: Collection[str]) -> Loaded:
        """A copy that is small enough to send, through which only these files of the folder can be read."""
        with renaming:
            part = copy.copy(self)
        part._stamps = {key: self._stamps[key] for key in keys if key in self._stamps}
        return part

    def _has_changed(self, path: str, key: str) -> bool:
        now, then = _stamp(f"{path}/{key}" if key else path), self._stamps.get(key)
        return (now and now[: self._compared]) != (then and then[: self._compared])

    def _require_unchanged(self, path: str, keys: Collection[str]) -> None:
        if any([self._has_changed(path, key) for key in keys]):
            os.stat(path)  # its own error says more
            raise FormatError(f"{self.name} has changed since it was loaded. Load it again.")

    def read(self, function: Callable[[str], T], *malformed: type[BaseException], keys: Collection[str] = _ITSELF) -> T:
        """Call a function with the path of the contents, and raise if they have changed since the load.

        `malformed` are the errors that mean a damaged file. In a folder, `keys` are the files that the read depends on,
        which need not exist.
        """
        while True:
            path = self.path
            try:
                with file_errors(self.name, *malformed):
                    self._require_unchanged(path, keys)
                    try:
                        return function(path)
                    finally:
                        self._require_unchanged(path, keys)  # another program may have written meanwhile
            except Exception:
                with renaming:
                    if self.path == path:
                        raise

    def __getstate__(self) -> dict[str, Any]:
        # On some shared file systems each machine numbers the inodes itself.
        return {**vars(self), "keeper": None, "_compared": _Stamp._fields.index("inode")}


class OpenFile:
    """An open descriptor, which keeps a file's contents readable after another file has taken its name."""

    def __init__(self, path: str) -> None:
        number = os.open(path, os.O_RDONLY)
        self.path = f"/dev/fd/{number}"
        weakref.finalize(self, os.close, number)


def readers_of(path: str) -> list[Loaded]:
    """The loaded files at or under a path, whose contents a save must keep. The caller holds `renaming`."""
    found = [each for each in _loaded if (each.path + os.sep).startswith(path + os.sep)]
    return [each for each in found if "" not in each._stamps or not each._has_changed(each.path, "")]


def redirect(readers: list[Loaded], path: str, keeper: Any) -> None:
    """Tell the readers that what was at `path` is now at the keeper's path."""
    for each in readers:
        moved = keeper.path + each.path.removeprefix(path)
        if "" in each._stamps:  # losing its name counts as a change to a file
            each._stamps = _stamps(moved)
        each.keeper, each.path = keeper, moved

"""What the planned back end asks of a device."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from tenfold._base.devices import Device
from tenfold._kernels.kernel import Launch


class Executable(Protocol):
    """Launches that are ready to run in order, any number of times."""

    is_brief: bool  # short enough to run to its end even after Ctrl-C

    schedules: list[str]  # how each launch is shared out, in the user's words

    def scratch_bytes(self) -> int: ...

    def compile(self, count: int | None = None) -> None:
        """Do now what the first run would have to, for this many launches or for all."""

    def run(self, frame: array[int], progress: array[int], count: int | None = None) -> None:
        """Go on until this many launches, or all, are done. `progress` is two words, zero at first.

        A run that began with a `count` must go on with one.
        """

    def prepared_call(self, frame: array[int], scratch: int, is_brief: bool = False) -> Callable[[], None]:
        """A quick way to run on whatever the frame holds by then, with scratch memory at this address.

        With `is_brief`, Ctrl-C waits until the call ends.
        """


class KernelDevice(Protocol):
    device: Device

    def prepare(self, launches: Sequence[Launch], hosts: Mapping[int, tuple[int, int]] = {}) -> Executable:
        """`hosts` gives, by word, the host and the offset of each buffer that lies in another. No others overlap."""

    def load(self, executables: Sequence[Executable | None]) -> None:
        """Compile the kernels of several executables, if that is quicker than one after another."""

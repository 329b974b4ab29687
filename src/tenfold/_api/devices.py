"""Where tensors live."""

from __future__ import annotations

from typing import Any

from tenfold._base.errors import DeviceError


class Device(str):
    """A place that holds and computes tensors. It equals its name, so NumPy accepts it too."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


CPU = Device("cpu")


def devices() -> list[Device]:
    """The devices that this process can use."""
    return [CPU]


def check_device(device: Any) -> None:
    if device is not None and str(device) not in (CPU, "auto"):
        raise DeviceError(f"device {device!r} is not available. The devices are {devices()}.")

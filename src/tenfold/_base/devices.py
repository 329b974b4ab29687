"""Devices: their names, opening them, and the places that nodes have on them."""

from __future__ import annotations

import contextlib
import importlib
import re
import threading
from typing import Any

from tenfold._base.accelerators import Accelerator, Device as Device
from tenfold._base.errors import DeviceError

# Each driver module has `count()`, `usable(hardware)` and `open_device(number)`, and raises DeviceError if the system
# lacks the driver. They are in the order that "auto" tries.
_DRIVERS = {"cuda": "tenfold._backends.gpu.cuda.device", "wgpu": "tenfold._backends.gpu.webgpu.device"}


class Place:
    """Where a node is computed. A tensor's place is firm, and refuses to mix with another.

    Numbers, ndarray operands and what is made of those alone have loose places: they go wherever their reader is.
    """

    __slots__ = ("accelerator", "device", "firm", "loose")

    def __init__(self, device: Device, accelerator: Accelerator | None, firm: Place | None = None) -> None:
        self.device, self.accelerator = device, accelerator
        self.firm: Place = firm or self
        self.loose: Place = self if firm else Place(device, accelerator, self)


THROUGH_THE_HOST = " (through the host)"  # a profile appends this to the name of a NumPy step on a GPU's tensors

CPU = Device("cpu")
HOST = Place(CPU, None)
ANYWHERE = HOST.loose

gpus: dict[str, Place] = {}  # the GPUs that are open; until one is, nodes spend no time on places
_known: dict[str, Place] = {CPU: HOST}
_opening = threading.RLock()


def driver(kind: str) -> Any:
    try:
        return importlib.import_module(_DRIVERS[kind])
    except (ImportError, OSError) as error:  # the second is from a native library that does not load
        raise DeviceError(f'device {kind!r} needs its extra ({error}). Run: pip install "tenfold[{kind}]"') from None


def _usable(kind: str, hardware: bool = False) -> list[Device]:
    try:
        return [Device(f"{kind}:{number}") for number in driver(kind).usable(hardware)]
    except DeviceError:
        return []


def devices() -> list[Device]:
    """The devices that this process can use. A GPU that tenfold does not support is left out."""
    return [CPU, *[device for kind in _DRIVERS for device in _usable(kind)]]


def _best() -> Place:
    """The first GPU that opens, or else the CPU. A supported GPU may still be full, or reserved by another process."""
    for kind in _DRIVERS:
        for device in _usable(kind, hardware=True):
            with contextlib.suppress(DeviceError, MemoryError):
                return resolve(device)
    return HOST


def register(name: str, accelerator: Accelerator) -> Place:
    accelerator.device = Device(name)
    gpus[name] = _known[name] = Place(accelerator.device, accelerator)
    return gpus[name]


def resolve(device: Any) -> Place:
    """The firm place on a device, which is opened if need be."""
    if (place := _known.get(name := str(device))) is not None:
        return place
    with _opening:
        if name == "auto" or name in _DRIVERS:
            _known[name] = _best() if name == "auto" else resolve(f"{name}:0")
        elif not (parts := re.fullmatch(r"(cuda|wgpu):(0|[1-9][0-9]{0,3})", name)):
            raise DeviceError(
                f'device {device!r} is not available. Use "cpu", "cuda", "wgpu", "auto" or a name like "cuda:1".'
            )
        elif int(parts[2]) >= driver(parts[1]).count():
            raise DeviceError(f"device {device!r} is not available. The devices are {devices()}.")
        elif name not in _known:
            register(name, driver(parts[1]).open_device(int(parts[2])))
        return _known[name]

"""Devices: their names, opening them, and the places that nodes have on them."""

from __future__ import annotations

import functools
import importlib
import re
import threading
from typing import Any

from tenfold._base.accelerators import Accelerator, Device as Device
from tenfold._base.errors import DeviceError

# Each driver module has `count()` and `open_device(number)`, and raises DeviceError if the system lacks the driver.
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


def _driver(kind: str) -> Any:
    try:
        return importlib.import_module(_DRIVERS[kind])
    except ImportError as error:
        raise DeviceError(f'device {kind!r} needs its extra ({error}). Run: pip install "tenfold[{kind}]"') from None


def _count(kind: str, **wanted: bool) -> int:
    try:
        return int(_driver(kind).count(**wanted))
    except DeviceError:
        return 0


def devices() -> list[Device]:
    """The devices that this process can use."""
    return [CPU, *[Device(f"{kind}:{number}") for kind in _DRIVERS for number in range(_count(kind))]]


@functools.cache
def _best() -> str:
    return "cuda" if _count("cuda") else "wgpu" if _count("wgpu", hardware=True) else CPU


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
            _known[name] = resolve(_best() if name == "auto" else f"{name}:0")
        elif not (parts := re.fullmatch(r"(cuda|wgpu):(0|[1-9][0-9]{0,3})", name)):
            raise DeviceError(
                f'device {device!r} is not available. Use "cpu", "cuda", "wgpu", "auto" or a name like "cuda:1".'
            )
        elif int(parts[2]) >= _driver(parts[1]).count():
            raise DeviceError(f"device {device!r} is not available. The devices are {devices()}.")
        elif name not in _known:
            register(name, _driver(parts[1]).open_device(int(parts[2])))
        return _known[name]

"""Kernels: what the planner hands to a device.

A kernel is a set of stores, each of a pure scalar value, over numbered axes. It holds no extent, stride, offset or
number: a `Launch` supplies those, so one kernel serves every size. Its values are of these kinds:

    load, scalar   an element of an access (`detail`); a scalar's access has no axes and is always readable
    position       the int64 offset that an access names, with no memory behind it
    apply          an element-wise operation (`detail`) on the operands
    choose         the second operand where the first, a position, is negative, else the third; only that one is read.
                   `detail` says whether it is nearly always negative, or nearly never, or is None
    reduce         the first operand combined over some axes (`detail`, a `Reduction`); an arg reduction has a position
                   as its second
    scan           the operand combined along the inner axis (`detail`, a `Reduction`), up to each point
    top            the positions along the inner axis of the operand's greatest values, best first, on the last axis
    check          the first operand as an index below the second, a scalar; if it is out of range the result is 0, and
                   the index is reported in the word after that scalar, whose access is `detail`
    gather         a load whose access also takes the operands as coordinates
    scatter        only as a store's value: (value, length of the first indexed axis, *coordinates), combined with
                   what is there by an operation (`detail`), if any

Reductions over the inner axes are the kernel's passes, and their results are per-row values that later passes may
use. A reduction over any other axes is nested in whatever uses it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tenfold._base.dtypes import DType
from tenfold._kernels.monoids import Fold
from tenfold._kernels.values import Value, in_order

SHORT = 16  # an axis up to this long may be unrolled, so its extent may select a plan or a kernel
MOST_SHARING = 4  # points that may share a costly value without its being stored


class Access(NamedTuple):
    """An affine function of some axes."""

    dtype: DType | None  # of the elements there; None for a bare position
    axes: int


class Strategy(NamedTuple):
    """How a reduction is to be run."""

    schedule: str  # one of SCHEDULES, or ONE_SHOT
    groups: int = 0


SCHEDULES = ROWS, CHUNKS, COLUMNS = ("rows", "chunks", "columns")
ONE_SHOT = "one shot"
CONTRACTION = Strategy("contraction")  # the device chooses, and products need not round before they are added


class Reduction(NamedTuple):
    """The detail of a reduce, scan or top value. `axes` is a bit set."""

    name: Fold
    axes: int


class Store(NamedTuple):
    access: int
    value: Value


@dataclass(frozen=True, eq=False)
class Kernel:
    """Equal kernels compute the same thing, wherever they were planned."""

    rank: int
    outer: int  # the axes whose points are independent, as a bit set
    inner: int
    accesses: tuple[Access, ...]
    stores: tuple[Store, ...]
    ordered: int = 0  # outer axes of a scatter whose points may meet, and so must take effect in row-major order
    strategy: Strategy | None = None

    @property
    def chosen_strategy(self) -> Strategy | None:
        """The user's, if any."""
        return None if self.strategy == CONTRACTION else self.strategy

    @cached_property
    def values(self) -> list[Value]:
        return in_order([store.value for store in self.stores])

    @cached_property
    def _signature(self) -> tuple[int, Hashable]:
        number = {value: index for index, value in enumerate(self.values)}
        body = tuple([(v.op, v.dtype, v.detail, *[number[operand] for operand in v.operands]) for v in self.values])
        stores = tuple([(store.access, number[store.value]) for store in self.stores])
        signature = (self.rank, self.outer, self.inner, self.accesses, body, stores, self.ordered, self.strategy)
        return hash(signature), signature

    def __hash__(self) -> int:
        return self._signature[0]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Kernel) and self._signature == other._signature)


class Placement(NamedTuple):
    """An access at one size. A run supplies a frame of words, among them its buffer's address and its offset."""

    address_word: int
    offset_word: int
    strides: tuple[int, ...]  # in elements, for each of the kernel's axes and then each indexed coordinate
    fixed_offset: int | None  # the offset, unless it can change from run to run


class Site(NamedTuple):
    """A value at which NumPy might report a floating-point error."""

    place: int  # its index in the kernel's values
    heir: int | None  # another site that any infinity or NaN here would spread to
    is_contraction: bool


# A watched launch's flags. The first says that some value was not finite, and is all that a coarse watch raises.
# Each site then has four. An element-wise site has one for each kind of error. A reduction or a scan has two for
# whether its result has an infinity and a NaN, and from `OF_OPERAND` on, the same two for its operand.
SUSPECT, LARGE_OPERANDS, _FIRST_SITE, SITE_FLAGS = 0, 1, 2, 4
OF_OPERAND = 2


def first_flag(site: int) -> int:
    return _FIRST_SITE + SITE_FLAGS * site


class Watch(NamedTuple):
    """How a launch looks for errors. Being precise changes no bit of its results."""

    sites: tuple[Site, ...]
    is_precise: bool
    expects_nans: bool = False  # a precise watch then passes over them quickly, at some cost to other data
    word: int = 0  # the frame's word that holds the address of the flags, a byte each

    @property
    def flags(self) -> int:
        return first_flag(len(self.sites))


class Launch(NamedTuple):
    """A kernel with its extents and strides."""

    kernel: Kernel
    extents: tuple[int, ...]
    placements: tuple[Placement, ...]
    watch: Watch | None = None


def members(axes: int) -> Iterator[int]:
    """The axes in a bit set, in ascending order."""
    return (axis for axis in range(axes.bit_length()) if axes >> axis & 1)

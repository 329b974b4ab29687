"""How the threads share a reduction."""

from __future__ import annotations

from dataclasses import dataclass

from tenfold._base.devices import Place
from tenfold._base.dtypes import DType
from tenfold._base.errors import ArgumentError, MissingAtomicAdd
from tenfold._base.options import ReductionStrategy
from tenfold._graph.contractions import working_dtype
from tenfold._graph.node import Node
from tenfold._kernels.kernel import ONE_SHOT, SCHEDULES, Strategy
from tenfold._kernels.monoids import Fold
from tenfold._tensor.arguments import integer


@dataclass(frozen=True)
class Chained(ReductionStrategy):
    """Stages that give the same bits on every run. `schedule` is "rows", "chunks" or "columns", or None to choose."""

    schedule: str | None = None

    def __post_init__(self) -> None:
        if self.schedule is not None and self.schedule not in SCHEDULES:
            raise ArgumentError(f"schedule must be None or one of {SCHEDULES}, not {self.schedule!r}")


@dataclass(frozen=True)
class OneShot(ReductionStrategy):
    """One stage, in which up to `groups` tasks add to the result atomically, in an order that varies."""

    groups: int
    fallback: bool = False

    def __post_init__(self) -> None:
        if integer(self.groups, "the number of groups") < 1:
            raise ArgumentError(f"the number of groups must be at least 1, not {self.groups}")


@dataclass(frozen=True)
class Autotune(ReductionStrategy):
    """The `Chained` schedule that was fastest when this kind of shape was first seen on this machine."""


def _adds(name: Fold, dtype: DType, place: Place) -> bool:
    has_atomics = place.accelerator is None or working_dtype(dtype) in place.accelerator.atomic_dtypes
    return name in ("sum", "mean") and dtype.kind != "b" and has_atomics


def require_atomic_add(strategy: ReductionStrategy | None, name: Fold, dtype: DType, place: Place) -> None:
    if isinstance(strategy, OneShot) and not strategy.fallback and not _adds(name, dtype, place):
        raise MissingAtomicAdd(
            f"atomic additions on {place.device} cannot find the {name} of {dtype}. Use Chained, or fallback=True."
        )


def resolve(strategy: ReductionStrategy | None, name: Fold, node: Node, axes: tuple[int, ...]) -> Strategy | None:
    """What the planner is told for one reduction. None leaves the choice to it."""
    if isinstance(strategy, OneShot):
        return Strategy(ONE_SHOT, int(strategy.groups)) if _adds(name, node.dtype, node.place) else None
    if isinstance(strategy, Autotune) and node.size and axes:
        from tenfold._runtime.autotuning import fastest_schedule  # it loads the compiler

        return Strategy(fastest_schedule(name, node, axes))
    return Strategy(strategy.schedule) if isinstance(strategy, Chained) and strategy.schedule else None

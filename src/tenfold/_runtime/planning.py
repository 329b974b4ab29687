"""The fourth stage of an evaluation: choosing a back end, which plans the work.

The choice depends on the graph and the options alone, never on what is cached, so that results repeat.
Back ends are imported when they are first chosen, since programs that stay small never need the compiler.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tenfold._backends import reference
from tenfold._base import counters, plugins
from tenfold._base.devices import Place
from tenfold._base.errors import NativeCodeError
from tenfold._base.options import setting
from tenfold._base.signals import uninterrupted
from tenfold._graph.node import Node
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.work import Work, results_to_plan

if TYPE_CHECKING:
    from tenfold._backends.planned import PlannedBackend

# In the units of `Kind.effort`: what finding and launching a known plan costs, in all and for each node.
_PLAN_EFFORT, NODE_EFFORT = 200_000, 3000


def plan(work: Work) -> Callable[[], None]:
    """A call that settles the outputs. After any exception, each node that is still pending can be computed."""
    plugin = setting("backend") if work.place.accelerator is None else None
    if plugin is None and _is_for_numpy(work):
        return functools.partial(reference.run, work.nodes, work.outputs)
    if not (results := results_to_plan(work.nodes, work.outputs)):
        return lambda: None
    if plugin is None and work.place.accelerator is None:
        return _planned_for_cpu(work.nodes, results)
    if plugin is None:
        return backend_at(work.place).plan(work.nodes, results)
    from tenfold._backends import plugged

    return functools.partial(plugged.run, plugins.resolve(plugin), work.nodes, results)


def _planned_for_cpu(nodes: list[Node], results: Sequence[Node]) -> Callable[[], None]:
    def run_on_numpy() -> None:
        reference.run(pending_nodes(results), results)

    try:
        run = cpu_backend().plan(nodes, results)
    except NativeCodeError:
        return run_on_numpy

    def run_either() -> None:
        try:
            run()
        except NativeCodeError:  # a run that has overwritten an input does not raise this
            run_on_numpy()

    return run_either


def _is_for_numpy(work: Work) -> bool:
    if work.place.accelerator is not None:
        return False
    choice = setting("compile")
    if choice == "auto" and work.effort <= _PLAN_EFFORT + NODE_EFFORT * len(work.nodes):
        return True
    return choice == "never" or work.reports_underflow  # kernels cannot report that


def backend_at(place: Place) -> PlannedBackend:
    return cpu_backend() if place.accelerator is None else _gpu_backend(place.firm)


@functools.cache
@uninterrupted()  # an import that is cut short can leave a package half made
def cpu_backend() -> PlannedBackend:
    with counters.timed(counters.COMPILING, "load the compiler"):
        from tenfold._backends.cpu.device import CpuDevice
        from tenfold._backends.planned import PlannedBackend
        from tenfold._backends.watched import WatchedFitted, WatchedRun

        return PlannedBackend(CpuDevice(), WatchedRun, WatchedFitted)


@functools.cache
def _gpu_backend(place: Place) -> PlannedBackend:
    from tenfold._backends.gpu.running import GpuRun
    from tenfold._backends.planned import PlannedBackend

    gpu: Any = place.accelerator
    return PlannedBackend(gpu, GpuRun)

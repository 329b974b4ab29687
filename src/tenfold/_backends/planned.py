"""The back end that plans a graph and runs it as kernels on a device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tenfold._backends.attribution import shares_of
from tenfold._backends.protocol import KernelDevice
from tenfold._backends.running import Fitted, Run
from tenfold._base import counters, telemetry
from tenfold._base.signals import without_collections
from tenfold._graph.node import Node
from tenfold._planner.binding import Binding
from tenfold._planner.program import Entry, Geometry, Instance, Program, describe
from tenfold._planner.recognition import Fingerprint, Shortcut
from tenfold._planner.template import make_template
from tenfold._planner.watching import partly_used

MOST_PLANS = 256
MOST_SIZES = 8  # for each plan
_MOST_RECOGNISED, _LARGEST_RECOGNISED = 64, 4096  # graphs, and the nodes in one


class _CachedPlan:
    """One program's templates, and its plans at the most recent sizes."""

    def __init__(self, make: Callable[[Binding], Fitted], program: Program) -> None:
        counters.count("plans")
        template = functools.cache(functools.partial(make_template, program))
        self.fit = functools.lru_cache(MOST_SIZES)(functools.partial(_fit, make, template))


def _fit(make: Callable[[Binding], Fitted], template: Any, geometry: Geometry) -> Fitted:
    fitted = make(Binding(template(True), geometry))
    # Once an input is overwritten there is no way back, so a run that may be interrupted leaves its inputs alone.
    if fitted.binding.overwrites_inputs and not all(each and each.is_brief for each in fitted.executables):
        return make(Binding(template(False), geometry))
    return fitted


class _Known:
    """What is remembered about the graphs that have one fingerprint key."""

    was_seen = False  # a shortcut is made only at the second sight, since most graphs never come again
    shortcut: tuple[Shortcut, Fitted] | None = None


class PlannedBackend:
    """Plans graphs for one device, and caches the plans."""

    def __init__(self, device: KernelDevice, run_type: type[Run], fitted_type: type[Fitted] = Fitted) -> None:
        self.device, self.run_type = device, run_type
        make = functools.partial(fitted_type, device=device)
        self._plan = functools.lru_cache(MOST_PLANS)(functools.partial(_CachedPlan, make))
        self._known = functools.lru_cache(_MOST_RECOGNISED)(lambda key: _Known())

    def fit(self, nodes: list[Node], outputs: Sequence[Node]) -> tuple[Fitted, Instance, list[Node]]:
        """The plan for these nodes, none of them empty; what to run it on; and the nodes that others hold."""
        with _planning(nodes), telemetry.span("plan", nodes=len(nodes)):
            fingerprint = Fingerprint(nodes, outputs)
            known = self._known(fingerprint.key) if len(nodes) <= _LARGEST_RECOGNISED else _Known()
            if known.shortcut and (found := known.shortcut[0].follow(fingerprint)):
                return known.shortcut[1], *found
            held, disposable = fingerprint.held_and_disposable()
            with without_collections():
                program, instance = describe(nodes, outputs, held, disposable)
                fitted = self._plan(program).fit(instance.geometry)
            if known.was_seen:
                known.shortcut = Shortcut(fingerprint, instance, held, fitted.binding.template.kept), fitted
            known.was_seen = True
            return fitted, instance, held

    def plan(self, nodes: list[Node], outputs: Sequence[Node]) -> Callable[[], None]:
        """A call that settles the outputs. After any exception, each node that is still pending can be computed."""
        run = self.run_type(*self.fit(nodes, outputs))
        run.nodes = nodes
        run.require_memory()
        return run.execute


_recent_template = functools.lru_cache(8)(make_template)  # the segments of a long loop are alike


def plan_routine(
    nodes: list[Node], results: Sequence[Node], given_up: Collection[Node], reports_errors: bool
) -> tuple[Binding, Instance]:
    """A new plan, which may work in the memory of the slots `given_up` and no other input. It needs no device."""
    counters.count("plans")
    with _planning(nodes), telemetry.span("plan", nodes=len(nodes)):
        program, instance = describe(nodes, results, (), given_up)
        entries = [Entry(*entry) for entry in program.entries]
        tested_whole = partly_used(entries, program.outputs, instance) if reports_errors else []
        return Binding(_recent_template(program, True, tuple(tested_whole)), instance.geometry), instance


def _planning(nodes: list[Node]) -> AbstractContextManager[None]:
    return counters.timed(counters.PLANNING, "plan", shares_of(nodes)) if counters.active.get() else counters.NOTHING

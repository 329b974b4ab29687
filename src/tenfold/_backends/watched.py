"""Runs of tensors' plans on the CPU, which note floating-point errors.

Launches begin with a coarse watch. Those that meet an infinity or a NaN get a precise one, and the run is repeated.
A plan that overwrites its inputs cannot be repeated, so it is precise from the start.
"""

from __future__ import annotations

from array import array

from tenfold._backends.findings import PATIENCE, Findings, note_errors
from tenfold._backends.protocol import KernelDevice
from tenfold._backends.running import Fitted, Run
from tenfold._base import float_errors
from tenfold._base.locks import lock
from tenfold._graph.node import Node
from tenfold._planner.binding import Binding
from tenfold._planner.program import describe


class WatchedFitted(Fitted):
    """A fitted plan that remembers which of its launches have needed a precise watch."""

    def __init__(self, binding: Binding, device: KernelDevice) -> None:
        self.findings = Findings(binding, 0 if binding.overwrites_inputs else None)
        self.clean = bytes(self.findings.size)
        self.precise: set[int] = set()
        self.quiet_runs = 0
        super().__init__(binding, device)

    def expect_nans_in(self, launches: set[int]) -> None:
        with lock:
            parts = self.findings.launches_by_stretch(launches)
            self.executables = [self.device.prepare(each) if each else None for each in parts]
            for executable in filter(None, self.executables if launches else ()):
                executable.compile()
            self.precise, self.quiet_runs = launches, 0


class WatchedRun(Run):
    """A run that notes floating-point errors. It runs again if a coarse watch finds a suspect."""

    fitted: WatchedFitted
    is_settled = False

    def execute(self) -> None:
        fitted = self.fitted
        self.report, self.precise = array("B", fitted.clean), fitted.precise
        start = self.report.buffer_info()[0]
        self.frame.extend([start + each.start for each in fitted.findings.watched])
        super().execute()
        if not self.is_settled:  # the watches have been made precise
            self.precise = fitted.precise
            super().execute()

    def settle(self) -> None:
        fitted = self.fitted
        if self.is_settled:
            return
        if (report := self.report.tobytes()) != fitted.clean:
            suspects, fitted.quiet_runs = fitted.findings.suspects(report), 0
            if not suspects <= self.precise and any(map(_is_watched, self.nodes)):
                fitted.expect_nans_in(fitted.precise | suspects)
                if not self.must_end:
                    return
            self._note_errors(report)
        elif fitted.precise:
            fitted.quiet_runs += 1
            if fitted.quiet_runs == PATIENCE:
                fitted.expect_nans_in(set())
        super().settle()
        self.is_settled = True

    def _note_errors(self, report: bytes) -> None:
        findings, pending = self.fitted.findings, [node for node in self.nodes if node.data is None]
        if findings.has_errors(report) and len(pending) == len(self.nodes):
            # Equal nodes share an entry but not their error modes, and a recognised instance knows only the first.
            errors = findings.errors(report, describe(pending, (), (), ())[1].entry_ids)
            note_errors(errors)
            for node, _ in errors if self.held else ():  # a routine's nodes serve every run
                node.source = float_errors.muted(node.source)


def _is_watched(node: Node) -> bool:
    modes = float_errors.modes_of(node.source)
    return modes is not None and any([mode != "ignore" for mode in modes.by_kind.values()])

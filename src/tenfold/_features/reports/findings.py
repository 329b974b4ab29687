"""Turning samples into a row for each line: its time, how it ran, why, and what to change."""

from __future__ import annotations

import linecache
import os
from collections import defaultdict
from typing import Any, NamedTuple

from tenfold._features.reports import reasons
from tenfold._features.reports.advice import advice_for
from tenfold._features.reports.sampling import COMPILING, FUSED, IMPORTING, NATIVE, Place, Sampler

_MOST_ROWS, _LEAST_SHARE = 8, 0.02  # of the table
_LONGEST_WARMING_SECONDS = 0.25  # a line that is worth compiling spends less than this in Python first
_NOTABLE_SHARE = 0.2  # of a line's time, for another state to be mentioned


class Row(NamedTuple):
    filename: str
    line: int
    seconds: float
    state: str  # the one that took most of its time
    reason: str
    advice: str


class Findings(NamedTuple):
    """A whole run, as the table and the page show it."""

    seconds: float
    compiling: float  # the seconds that went on loading the compiler and compiling, which no row counts
    summary: str
    rows: list[Row]  # the costliest first
    covered: dict[str, str]  # the state of each "file:line" that is part of a region or a trace
    texts: dict[str, list[str]]  # the lines of each file that has a row
    folder: str  # where the run began

    @property
    def leading(self) -> list[Row]:
        return [row for row in self.rows[:_MOST_ROWS] if row.seconds >= _LEAST_SHARE * self.seconds]

    def name_of(self, filename: str) -> str:
        return os.path.normpath(filename).removeprefix(self.folder + os.sep).rpartition(f"-packages{os.sep}")[2]

    def text_of(self, row: Row) -> str:
        return "".join(self.texts[row.filename][row.line - 1 : row.line]).strip()


def printable(text: str) -> str:
    """The text with escapes for its control characters, which could drive a terminal, and for lone surrogates."""
    return "".join([letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text.expandtabs(4)])


def _traced_lines(decision: Any) -> set[str]:
    replay = decision and decision.trace and decision.trace.replay
    return {str(node.source) for node in replay.graph.nodes if isinstance(node.source, str)} if replay else set()


def _state_and_reason(place: Place, evidence: reasons.Evidence) -> tuple[str, str]:
    if place.state == NATIVE:
        notes = reasons.left_to_python(place.owner) if place.owner else []
        whole = "it is" if not place.owner else "the whole loop is" if place.owner.loop else "the whole function is"
        more = f" and {len(notes) - 1} more" * (len(notes) > 1)
        return NATIVE, f"{whole} compiled" + (f"; {notes[0]}{more}" if notes else "")
    if place.state == FUSED:
        count = len(_traced_lines(place.owner))
        return FUSED, "fused into kernels" + f", which do the work of {count} lines from here on" * (count > 1)
    return (IMPORTING, "importing a module") if place.state == IMPORTING else evidence.state_and_reason(place)


def _by_state(times: dict[tuple[str, str], float]) -> list[tuple[str, float]]:
    """The seconds in each state, the most first."""
    states: dict[str, float] = defaultdict(float)
    for (state, _), seconds in times.items():
        states[state] += seconds
    return sorted(states.items(), key=lambda each: -each[1])


def _row(where: tuple[str, int], times: dict[tuple[str, str], float]) -> Row:
    """A line's row, given its seconds by state and reason."""
    ((state, _), *others), total = _by_state(times), sum(times.values())
    reason = max([each for each in times if each[0] == state], key=times.__getitem__)[1]
    if reason == reasons.BEFORE_COMPILING and times[state, reason] > _LONGEST_WARMING_SECONDS:
        reason = "it is native in some calls, but not in these, which may have larger arrays or other types"
    rest = [f"{seconds / total:.0%} {name}" for name, seconds in others if seconds >= _NOTABLE_SHARE * total]
    return Row(*where, total, state, reason + f" (also {', '.join(rest)})" * bool(rest), advice_for(reason))


def gather(sampler: Sampler, folder: str) -> Findings:
    evidence, total = reasons.Evidence(sampler), sum(sampler.seconds.values())
    covered = {line: NATIVE for line, notes in evidence.native.items() if not notes}
    lines: dict[tuple[str, int], dict[tuple[str, str], float]] = defaultdict(lambda: defaultdict(float))
    overall: dict[tuple[str, str], float] = defaultdict(float)
    for place, seconds in sampler.seconds.items():
        if place is None or place.state == COMPILING:
            overall[COMPILING if place else "outside your code", ""] += seconds
            continue
        where = place.filename, reasons.line_of(place.code, place.offset)
        if place.state == NATIVE and place.owner:
            where = reasons.first_line(place.owner)
        elif place.state == FUSED:
            covered |= dict.fromkeys(_traced_lines(place.owner), FUSED)
            filename, _, line = str(getattr(place.owner, "line", "")).rpartition(":")
            where = (filename, int(line)) if filename else where  # a long statement is sampled at any of its lines
        lines[where][key := _state_and_reason(place, evidence)] += seconds
        overall[key] += seconds
    rows = sorted([_row(where, times) for where, times in lines.items()], key=lambda row: -row.seconds)
    parts = [f"{seconds / total:.0%} {state}" for state, seconds in _by_state(overall) if seconds > total / 100]
    summary = f"{total:.2f} s" + f": {', '.join(parts)}" * bool(parts)
    texts = {name: linecache.getlines(name, sampler.globals.get(name)) for name, _ in lines}
    return Findings(total, overall[COMPILING, ""], summary, rows, covered, texts, folder)

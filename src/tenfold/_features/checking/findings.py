"""What the checks have found, and the table that reports it."""

from __future__ import annotations

import os
from typing import NamedTuple

_MOST_ROWS = 30  # apart from those with faults, which are all shown


class Unchecked(Exception):
    """A run that cannot be checked. The message says why."""


class Verdict(NamedTuple):
    """The result of comparing one run."""

    difference: float = 0.0  # the largest, as a share of the largest magnitude in the same value
    fault: str = ""  # what differs by more than rounding, if anything does
    remark: str = ""


class Row:
    """The checks of one loop, function or trace."""

    def __init__(self) -> None:
        self.verdicts: list[Verdict] = []
        self.gains: list[float] = []
        self.excuse = ""  # why a check could not be made

    @property
    def fault(self) -> str:
        return next((each.fault for each in self.verdicts if each.fault), "")

    def cells(self) -> list[str]:
        if not self.verdicts:
            return ["-", "-", f"not checked: {self.excuse or 'it did not finish'}"]
        worst = max(self.verdicts, key=lambda each: each.difference)
        gain = sorted(self.gains)[len(self.gains) // 2] if self.gains else None
        return [
            "-" if worst.difference == float("inf") else f"{worst.difference:.1e}" if worst.difference else "0",
            "-" if gain is None else f"{gain:.{(gain < 10) + (gain < 1)}f}x",
            f"WRONG: {self.fault}" if self.fault else worst.remark or ("rounding" if worst.difference else "same bits"),
        ]


class Findings:
    def __init__(self) -> None:
        self.rows: dict[tuple[str, str], Row] = {}  # keyed by "file:line" and the kind of compiled code

    @property
    def has_faults(self) -> bool:
        return any([row.fault for row in self.rows.values()])

    def row(self, line: str, kind: str) -> Row:
        return self.rows.setdefault((line, kind), Row())

    def table(self, folder: str) -> str:
        """The report, with the paths that are inside `folder` made relative to it."""
        if not self.rows:
            return "tenfold --check: nothing was compiled, so there was nothing to check."
        rows = self.rows
        wrong, checked = sum([bool(x.fault) for x in rows.values()]), sum([bool(x.verdicts) for x in rows.values()])
        ranked = sorted(rows, key=lambda key: (not rows[key].fault, not rows[key].verdicts))
        shown = sorted(ranked[: wrong + _MOST_ROWS], key=_position)
        lines = [["where", "kind", "difference", "gain", "result"]]
        lines += [[line.removeprefix(folder + os.sep), kind, *rows[line, kind].cells()] for line, kind in shown]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        texts = [
            "  ".join([f"{cell:{side}{width}}" for cell, side, width in zip(line, "<<>><", widths, strict=True)])
            for line in lines
        ]
        texts += [f"... and {len(rows) - len(shown)} more"] * (len(rows) > len(shown))
        outcome = f"{wrong or 'none'} differed by more than rounding"
        title = f"tenfold --check: {checked} of {len(rows)} compiled regions were checked, and {outcome}."
        return "\n".join([title, *[f"  {text.rstrip()}" for text in texts]])


def _position(key: tuple[str, str]) -> tuple[str, int]:
    filename, _, number = key[0].rpartition(":")
    return filename, int(number)

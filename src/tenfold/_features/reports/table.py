"""The table with which `--profile` ends."""

from __future__ import annotations

import textwrap

from tenfold._features.reports.findings import Findings, printable

WIDTH = 100
_MARGIN = 16  # the width of the columns of numbers
_LONGEST_NAME = 36


def _wrapped(label: str, text: str) -> list[str]:
    first = " " * _MARGIN + f"{label:<11}"
    indents = {"initial_indent": first, "subsequent_indent": " " * len(first)}
    return textwrap.wrap(printable(text), WIDTH, break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def table(findings: Findings) -> str:
    lines = ["", *textwrap.wrap(f"tenfold profile of {findings.summary}", WIDTH)]
    if not findings.leading:
        return "\n".join([*lines, "No line took a noticeable share of the time."])
    lines += ["", f"{'Seconds':>7}{'Share':>7}  {'Ran as':<11}Line"]
    last = None
    for row in findings.leading:
        name = printable(findings.name_of(row.filename))
        name = name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]
        head = f"{row.seconds:7.2f}{row.seconds / findings.seconds:7.0%}  {row.state:<11}{name}:{row.line}"
        head = f"{head}  {printable(findings.text_of(row))}".rstrip()
        lines.append(head if len(head) <= WIDTH else head[: WIDTH - 3] + "...")
        if row.reason == last:
            lines += _wrapped("Why:", "the same")
        else:
            lines += _wrapped("Why:", row.reason) + _wrapped("Change:", row.advice)
        last = row.reason
    if rest := findings.rows[len(findings.leading) :]:
        seconds, others = sum([row.seconds for row in rest]), f"{len(rest)} other line{'s' * (len(rest) > 1)}"
        lines.append(f"{seconds:7.2f}{seconds / findings.seconds:7.0%}  {'':<11}{others}")
    if (share := findings.compiling / findings.seconds) >= 0.01:
        what = "tenfold's own work, some of which is kept on disk for later runs"
        lines.append(f"{findings.compiling:7.2f}{share:7.0%}  {'compiling':<11}{what}")
    return "\n".join(lines)

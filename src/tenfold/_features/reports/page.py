"""The report as one HTML file. It has no scripts and loads nothing, and all that comes from the user is escaped."""

from __future__ import annotations

import html

from tenfold._features.reports.findings import Findings, Row, printable

_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; }
body { font: 14px/1.4 system-ui, sans-serif; margin: 1.5em; }
h1 { font-size: 1.4em; overflow-wrap: anywhere; } h2 { font-size: 1.1em; margin-top: 2em; overflow-wrap: anywhere; }
table { border-collapse: collapse; width: 100%; }
th { text-align: left; border-bottom: 1px solid #888; white-space: nowrap; }
td, th { padding: 1px 8px; vertical-align: top; }
.number { text-align: right; white-space: nowrap; width: 1%; font-variant-numeric: tabular-nums; }
.line { color: #888; } .state { width: 1%; }
.code { font: 13px/1.5 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere; }
.why { width: 38%; overflow-wrap: anywhere; }
.native .state, .fused .state { background: #22c55e40; }
.Python .state, .NumPy .state, .library .state { background: #f59e0b50; }
.importing .state, .waiting .state { background: #3b82f640; }
.costly { background: #8881; border-block: 1px solid #8883; } tr:target { outline: 2px solid #3b82f6; }
</style>"""
_COLUMNS = (
    '<table><tr><th class="number">Seconds</th><th class="number">Share</th><th>Ran as</th>'
    '<th class="number">Line</th><th>Source</th><th>Why, and what to change</th></tr>'
)
_KEY = (
    "<p>The time of a native loop or function is shown at its first line, and so is that of statements that were fused "
    "together. Times come from samples, so small ones are rough.</p>"
)


def _text(text: str) -> str:
    return html.escape(printable(text))


def _cells(findings: Findings, row: Row | None, state: str, line: str, source: str) -> str:
    """A table row's cells. `line` is already HTML."""
    seconds, share = (f"{row.seconds:.2f}", f"{row.seconds / findings.seconds:.0%}") if row else ("", "")
    why = _text(row.reason) + f"<br><b>Change:</b> {_text(row.advice)}" * bool(row.advice) if row else ""
    return (
        f'<td class="number">{seconds}</td><td class="number">{share}</td><td class="state">{state}</td>'
        f'<td class="number line">{line}</td><td class="code">{_text(source)}</td><td class="why">{why}</td>'
    )


def page(findings: Findings, program: str) -> str:
    files, title = list(dict.fromkeys([row.filename for row in findings.rows])), f"tenfold profile of {_text(program)}"
    parts = [_HEAD, f"<title>{title}</title></head><body><h1>{title}</h1><p>{findings.summary}</p>", _KEY, _COLUMNS]
    for row in findings.leading:
        name = _text(findings.name_of(row.filename))
        link = f'<a href="#file{files.index(row.filename)}-{row.line}">{name}:{row.line}</a>'
        cells = _cells(findings, row, row.state, link, findings.text_of(row))
        parts.append(f'<tr class="{row.state} costly">{cells}</tr>')
    parts.append("</table>")
    for number, filename in enumerate(files):
        rows, texts = {x.line: x for x in findings.rows if x.filename == filename}, findings.texts[filename]
        parts += [f"<h2>{_text(findings.name_of(filename))}</h2>", _COLUMNS]
        for line in sorted({*range(1, len(texts) + 1), *rows}):
            own, covered = rows.get(line), findings.covered.get(f"{filename}:{line}", "")
            if own and covered and own.seconds < findings.seconds / 100:  # it is only the time before it was compiled
                own = own if own.state == covered else None
            state = own.state if own else covered
            cells = _cells(findings, own, state, str(line), "".join(texts[line - 1 : line]).rstrip())
            parts.append(f'<tr id="file{number}-{line}" class="{state}{" costly" * bool(own)}">{cells}</tr>')
        parts.append("</table>")
    return "\n".join([*parts, "</body></html>", ""])

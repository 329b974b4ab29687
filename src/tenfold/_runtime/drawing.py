"""Plans as pictures. Names and paths come from users, so all text is escaped."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenfold._runtime.explain import Plan

MOST_DRAWN = 200  # steps, in a notebook
_KERNEL, _NUMPY, _INPUT = "#dbeafe", "#fde68a", "#e5e7eb"
_LINE, _GAP, _MARGIN, _CHARACTER = 16, 14, 90, 7.3  # pixels


def _printable(text: str) -> str:
    return "".join([letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text])


def _quoted(lines: list[str]) -> str:
    # Graphviz reads HTML's entities in plain labels too.
    escaped = [_printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines]
    return '"' + "".join([line + "\\l" for line in escaped]) + '"'


def to_dot(plan: Plan) -> str:
    rows = ["digraph plan {", f"  label={_quoted(plan._summary())};", "  node [shape=box, style=filled];"]
    makers = {value: f"input{number}" for number, value in enumerate(plan.inputs)}
    rows += [f'  {name} [label={_quoted([value._type])}, fillcolor="{_INPUT}"];' for value, name in makers.items()]
    for number, step in enumerate(plan.steps, 1):
        rows += [
            f'  step{number} [label={_quoted(step._lines())}, fillcolor="{_KERNEL if step.is_kernel else _NUMPY}"];'
        ]
        rows += [f"  {makers[value]} -> step{number};" for value in step.reads]
        makers.update(dict.fromkeys(step.stores, f"step{number}"))
    return "\n".join([*rows, "}", ""])


def to_html(plan: Plan) -> str:
    """The steps from top to bottom, with an arc to each from those whose results it reads."""
    texts = [[_printable(line) for line in step._lines()] for step in plan.steps[:MOST_DRAWN]]
    width = round(_CHARACTER * (4 + max([len(line) for lines in texts for line in lines], default=0))) + 16
    shapes, top = [], 1
    middles: dict[object, int] = {}  # where each value's arcs start
    for number, (step, lines) in enumerate(zip(plan.steps, texts, strict=False), 1):
        height, colour = _LINE * len(lines) + 10, _KERNEL if step.is_kernel else _NUMPY
        shapes += [f'<rect x="{_MARGIN}" y="{top}" width="{width}" height="{height}" rx="5" fill="{colour}"/>']
        for row, line in enumerate([f"{number}. {lines[0]}", *lines[1:]], 1):
            shapes += [f'<text x="{_MARGIN + 8}" y="{top + _LINE * row}" fill="#111">{html.escape(line)}</text>']
        end = top + 12
        for start in sorted({middles[value] for value in step.reads if value in middles}):
            bend = _MARGIN - min(_MARGIN + 20, 16 + (end - start) // 4)
            curve = f"M{_MARGIN} {start} C{bend} {start} {bend} {end} {_MARGIN} {end} m-6 -4 l6 4 l-6 4"
            shapes += [f'<path d="{curve}" fill="none" stroke="#6b7280"/>']
        middles.update(dict.fromkeys(step.stores, top + height - 10))
        top += height + _GAP
    notes = plan._summary() + [f"The first {MOST_DRAWN} steps are drawn."] * (len(plan.steps) > MOST_DRAWN)
    size = f'width="{_MARGIN + width + 1}" height="{top}"'
    return (
        f'<div style="overflow-x:auto"><p>{"<br/>".join(map(html.escape, notes))}</p>'
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="12">'
        f"{''.join(shapes)}</svg></div>"
    )

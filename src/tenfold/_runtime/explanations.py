"""Plans as users see them: as records, as text and as pictures. Names and paths come from users, so text is escaped."""

from __future__ import annotations

import html
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tenfold._base.devices import CPU
from tenfold._base.dtypes import DType, Shape

_MOST_SHOWN = 12  # names, lines or sizes in one list
MOST_DRAWN = 200  # steps, in a notebook
_KERNEL, _NUMPY, _INPUT = "#dbeafe", "#fde68a", "#e5e7eb"
_LINE, _GAP, _MARGIN, _CHARACTER = 16, 14, 90, 7.3  # pixels


@dataclass(frozen=True, eq=False)
class StoredValue:
    """A value in memory: an input, or what a step writes."""

    name: str
    shape: Shape
    dtype: DType
    reason: str
    source: str

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def _type(self) -> str:
        return f"{self.name} {self.dtype}{list(self.shape)}"

    def __str__(self) -> str:
        return f"{self._type}, {self.nbytes:,} bytes, because {self.reason}"


@dataclass(frozen=True)
class Step:
    """A kernel launch, or a call that NumPy runs."""

    is_kernel: bool
    operations: tuple[str, ...]
    reads: tuple[StoredValue, ...]
    stores: tuple[StoredValue, ...]
    sources: tuple[str, ...]  # "file:line" for each line that wrote one of the operations
    schedule: str | None  # how threads share a kernel

    def _lines(self) -> list[str]:
        names = [name if times == 1 else f"{name} x {times}" for name, times in Counter(self.operations).items()]
        lines = [f"{f'kernel ({self.schedule})' if self.is_kernel else 'NumPy'}: {_listed(names) or 'copy'}"]
        lines += [f"reads {_listed([value._type for value in self.reads])}"] * bool(self.reads)
        return [*lines, *[f"stores {value}" for value in self.stores], f"from {_listed(self.sources)}"]

    def __str__(self) -> str:
        return "\n     ".join(self._lines())


@dataclass(frozen=True)
class Pass:
    """Values that are computed together, a shard at a time."""

    names: tuple[str, ...]
    sources: tuple[str, ...]
    places: tuple[str, ...]  # where each is put: "memory", "disk", "cluster" or a file's name
    shards: int
    shard_shape: Shape  # along the first value's axes, and then those that it reduces
    bytes_read: int  # from files and spills
    bytes_written: int
    peak_bytes: int  # of one shard

    def __str__(self) -> str:
        stores = _listed([f"{name} to {place}" for name, place in zip(self.names, self.places, strict=True)])
        return (
            f"{stores}, in {_counted(self.shards, 'shard')} of {list(self.shard_shape)} and {self.peak_bytes:,} bytes; "
            f"reads {self.bytes_read:,} bytes and writes {self.bytes_written:,}; from {_listed(self.sources)}"
        )


@dataclass(frozen=True, repr=False)
class Plan:
    """What computing some tensors would do, in order, and the memory that it would take.

    If it has passes, its steps, inputs and buffers are those of one shard of each.
    """

    steps: tuple[Step, ...] = ()
    inputs: tuple[StoredValue, ...] = ()  # single numbers are left out
    peak_bytes: int = 0  # the most that it holds at once beyond its inputs, with its threads' scratch memory
    buffer_sizes: tuple[int, ...] = ()  # the bytes of each buffer that it allocates; one may serve several values
    output_bytes: int = 0  # of the values that outlive it
    device: str = CPU
    passes: tuple[Pass, ...] = ()  # none if it runs whole

    @property
    def shards(self) -> int:
        return sum([each.shards for each in self.passes])

    @property
    def kernels(self) -> list[Step]:
        return [step for step in self.steps if step.is_kernel]

    @property
    def numpy_steps(self) -> list[Step]:
        return [step for step in self.steps if not step.is_kernel]

    @property
    def allocations(self) -> int:
        return len(self.buffer_sizes)

    def to_dot(self) -> str:
        """The plan in Graphviz's language."""
        return _to_dot(self)

    def _repr_html_(self) -> str:
        return _to_html(self)

    def _summary(self) -> list[str]:
        title = "Plan" if self.device == CPU else f"Plan on {self.device}"
        counts = sorted(Counter(self.buffer_sizes).items(), reverse=True)
        sizes = _listed([f"{size:,} bytes" if times == 1 else f"{times} x {size:,} bytes" for size, times in counts])
        return [
            f"{title}: {_counted(len(self.kernels), 'kernel')}, {_counted(len(self.numpy_steps), 'NumPy step')}",
            f"Memory: a peak of {self.peak_bytes:,} bytes beyond its inputs, an output of {self.output_bytes:,} bytes, "
            f"{_counted(self.allocations, 'allocation')}{f' ({sizes})' if sizes else ''}",
            *[f"Pass {number}: {each}" for number, each in enumerate(self.passes, 1)],
            *["One shard of each pass runs:"] * bool(self.passes and self.steps),
        ]

    def __repr__(self) -> str:
        return "\n".join([*self._summary(), *[f"{number:>3}. {step}" for number, step in enumerate(self.steps, 1)]])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _listed(items: Sequence[str]) -> str:
    rest = f" and {len(items) - _MOST_SHOWN} more" if len(items) > _MOST_SHOWN else ""
    return ", ".join(items[:_MOST_SHOWN]) + rest


def _printable(text: str) -> str:
    return "".join([letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text])


def _quoted(lines: list[str]) -> str:
    # Graphviz reads HTML's entities in plain labels too.
    escaped = [_printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines]
    return '"' + "".join([line + "\\l" for line in escaped]) + '"'


def _to_dot(plan: Plan) -> str:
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


def _to_html(plan: Plan) -> str:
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

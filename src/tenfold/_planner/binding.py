"""Fitting a template to one set of sizes: the launches, and the memory that they work in.

Nothing is decided here that could change a kernel. Slice offsets and scalars stay open until the run, whose frame
holds a word for the address of each buffer and then one for each offset.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tenfold._base.dtypes import DType, Shape
from tenfold._graph.kinds import CHECK, INPUT, LIBRARY
from tenfold._graph.layout import row_major
from tenfold._kernels.kernel import Launch, Placement
from tenfold._planner.indices import AXIS, EXTENT, INDEXED, START, Symbol
from tenfold._planner.program import SCALAR, Geometry
from tenfold._planner.template import Template
from tenfold._planner.translation import Addressing, KernelStep, LibraryStep, Reference


@dataclass(slots=True)
class Buffer:
    """Memory that a plan allocates. A temporary one may serve several values in turn, each from its start."""

    word: int  # the frame's word that holds its address
    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(slots=True)
class Stretch:
    """Launches that run with no Python between them, or else one NumPy step."""

    library: LibraryStep | None = None
    steps: list[KernelStep] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    allocates: list[Buffer] = field(default_factory=list)  # a NumPy step makes its own
    frees: list[Buffer] = field(default_factory=list)


class Binding:
    """A template at one set of sizes: its stretches of launches, their buffers, and the layout of a run's frame."""

    def __init__(self, template: Template, geometry: Geometry) -> None:
        self.template = template
        self.geometry = geometry
        self.words: dict[int, int] = {}  # by entry id: the frame's word that holds its buffer's address
        self.stretches: list[Stretch] = []
        self._fixed_offsets: list[int] = []
        self._moving_offsets: list[tuple[int, int, int, int]] = []  # (which offset, view's id, axis, factor)
        entries = template.entries
        self.inputs = [entry_id for entry_id, entry in enumerate(entries) if entry.kind is INPUT]
        self.scalars = [entry_id for entry_id, entry in enumerate(entries) if entry.kind is SCALAR]
        self.checks = [entry_id for entry_id, entry in enumerate(entries) if entry.kind is CHECK]
        self.words.update({entry_id: word for word, entry_id in enumerate((*self.inputs, *self.scalars))})
        self.address_count = len(self.words)
        self.overwrites_inputs = any(home in self.words for home in template.homes.values())
        stretch_of = self._lay_out()
        for step, stretch in zip(template.steps, stretch_of, strict=True):
            if isinstance(step, KernelStep):
                stretch.steps.append(step)
                stretch.launches.append(self._launch(step))

    @property
    def frame_size(self) -> int:
        return self.address_count + len(self._fixed_offsets)

    def offsets(self, starts: Mapping[int, tuple[int, ...]]) -> list[int]:
        """The frame's offset words, given where each view starts in this run."""
        offsets = self._fixed_offsets.copy()
        for which, entry_id, axis, factor in self._moving_offsets:
            offsets[which] += starts[entry_id][axis] * factor
        return offsets

    def shape_of(self, entry_id: int) -> Shape:
        return self.geometry[self.template.spares.get(entry_id, entry_id)][0]

    def dtype_of(self, entry_id: int) -> DType:
        return self.template.entries[self.template.spares.get(entry_id, entry_id)].dtype

    def peak_bytes(self, scratch: Iterable[int]) -> int:
        """The most that a run holds at once beyond its inputs, given the scratch memory of each stretch."""
        peak = live = 0
        for stretch, extra in zip(self.stretches, scratch, strict=True):
            live += sum([buffer.nbytes for buffer in stretch.allocates])
            peak = max(peak, live + extra)
            live -= sum([buffer.nbytes for buffer in stretch.frees])
        return peak

    def _lay_out(self) -> list[Stretch]:
        """Give each stored value a buffer, reusing those of dead values within a stretch."""
        template = self.template
        last_use = {template.home(s): i for i, step in enumerate(template.steps) for s in (*step.reads, *step.writes)}
        kept = {template.home(entry_id) for entry_id in template.kept}
        # NumPy steps and results need an array of their own shape.
        shaped = kept | {template.home(s) for step in template.steps if type(step) is LibraryStep for s in step.reads}
        in_use: dict[int, Buffer] = {}
        idle: list[tuple[int, int, Buffer]] = []
        stretch_of = []
        for order, step in enumerate(template.steps):
            if isinstance(step, LibraryStep) or not self.stretches or self.stretches[-1].library:
                if self.stretches:
                    self.stretches[-1].frees += [buffer for _, _, buffer in idle]
                    idle.clear()
                self.stretches.append(Stretch(step if isinstance(step, LibraryStep) else None))
            stretch_of.append(self.stretches[-1])
            for entry_id in step.writes:
                home = template.home(entry_id)
                if home not in self.words:
                    in_use[home] = self._find_buffer(home, idle, exact=home in shaped)
                    self.words[home] = in_use[home].word
                self.words[entry_id] = self.words[home]
            for home in map(template.home, (*step.reads, *step.writes)):
                if last_use[home] == order and home in in_use and home not in kept:
                    buffer = in_use.pop(home)
                    bisect.insort(idle, (buffer.nbytes, buffer.word, buffer))
        self.stretches[-1].frees += [buffer for _, _, buffer in idle]
        return stretch_of

    def _find_buffer(self, entry_id: int, idle: list[tuple[int, int, Buffer]], exact: bool) -> Buffer:
        wanted = Buffer(self.address_count, self.shape_of(entry_id), self.dtype_of(entry_id))
        made_by_numpy = entry_id not in self.template.spares and self.template.entries[entry_id].kind is LIBRARY
        at = bisect.bisect_left(idle, (wanted.nbytes,))
        # A small value that lives long must not hold a large buffer.
        if at < len(idle) and idle[at][0] <= 4 * wanted.nbytes and not made_by_numpy:
            buffer = idle[at][2]
            if (buffer.shape, buffer.dtype) == (wanted.shape, wanted.dtype) or not exact:
                return idle.pop(at)[2]
        self.address_count += 1
        self.stretches[-1].allocates.append(wanted)
        return wanted

    def _launch(self, step: KernelStep) -> Launch:
        """The step at these sizes. The step caches its last launch, which is reused if nothing in it has changed."""
        if not step.sized_by:
            step.sized_by = self._sized_by(step)
        # When one size of a plan changes, most steps' sizes do not.
        sizes = [self.geometry[entry_id] for entry_id in step.sized_by]
        if step.fitted is None or step.fitted[0] != sizes:
            extents = tuple([self.geometry[entry_id][0][axis] for entry_id, axis in step.extents])
            step.fitted = sizes, extents, [self._addressing(each, len(extents)) for each in step.references]
        _, extents, addressings = step.fitted
        first, words = len(self._fixed_offsets), self.words
        self._fixed_offsets += [offset for _, offset, _ in addressings]
        self._moving_offsets += [(which, *move) for which, each in enumerate(addressings, first) for move in each[2]]
        numbers = [
            self.address_count + first,
            *[0 if each.entry_id is None else words[each.entry_id] for each in step.references],
        ]
        if step.launched is None or step.launched[0] is not addressings or step.launched[1] != numbers:
            placements = [
                Placement(word, which, strides, None if moves else offset)
                for which, (word, (strides, offset, moves)) in enumerate(
                    zip(numbers[1:], addressings, strict=True), numbers[0]
                )
            ]
            step.launched = addressings, numbers, Launch(step.kernel, extents, tuple(placements))
        return step.launched[2]

    def _sized_by(self, step: KernelStep) -> list[int]:
        """The entries whose geometry the step's extents and strides depend on."""
        entry_ids = {entry_id for entry_id, _ in step.extents} | {
            each.entry_id for each in step.references if each.entry_id is not None
        }
        terms = [symbols for each in step.references for coordinate in each.coordinates for symbols, _ in coordinate]
        entry_ids |= {entry_id for symbols in terms for kind, entry_id, _ in symbols if kind > START}
        return sorted({self.template.spares.get(entry_id, entry_id) for entry_id in entry_ids})

    def _units(self, reference: Reference) -> Iterable[int]:
        """How many elements apart the values of each coordinate are in memory."""
        entry_id = reference.entry_id
        if entry_id is None or reference.flat:
            return (1,)
        if entry_id not in self.template.spares and self.template.entries[entry_id].kind is INPUT:
            return [stride // self.dtype_of(entry_id).itemsize for stride in self.geometry[entry_id][1]]
        return row_major(self.shape_of(entry_id)).strides

    def _addressing(self, reference: Reference, rank: int) -> Addressing:
        """Evaluate a reference's polynomials at these sizes."""
        strides, offset, moves = [0] * (rank + reference.indices), 0, []
        for coordinate, unit in zip(reference.coordinates, self._units(reference), strict=True):
            for symbols, factor in coordinate:
                kind, first, second = symbols[0] if symbols else (EXTENT, 0, 0)
                amount = unit * factor * math.prod(map(self._value, symbols[1:] if kind <= START else symbols))
                if kind == AXIS:
                    strides[first] += amount
                elif kind == INDEXED:
                    strides[rank + first] += amount
                elif kind == START:
                    moves.append((first, second, amount))
                else:
                    offset += amount
        return tuple(strides), offset, moves

    def _value(self, symbol: Symbol) -> int:
        kind, entry_id, axis = symbol
        return self.geometry[entry_id][0 if kind == EXTENT else 1][axis]

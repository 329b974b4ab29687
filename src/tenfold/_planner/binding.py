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
from tenfold._kernels.kernel import Launch, Placement
from tenfold._planner.program import SCALAR, Geometry
from tenfold._planner.sizing import Sizing
from tenfold._planner.template import Template
from tenfold._planner.translation import KernelStep, LibraryStep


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
        self.inputs, self.scalars, self.checks = (template.ids_by_kind[kind] for kind in (INPUT, SCALAR, CHECK))
        self.words.update({entry_id: word for word, entry_id in enumerate((*self.inputs, *self.scalars))})
        self.address_count = len(self.words)
        self.overwrites_inputs = any(home in self.words for home in template.homes.values())
        stretch_of = self._lay_out()
        for step, sizing, stretch in zip(template.steps, template.sizings, stretch_of, strict=True):
            if isinstance(step, KernelStep):
                assert sizing is not None
                stretch.steps.append(step)
                stretch.launches.append(self._launch(step, sizing))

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
        in_use: dict[int, Buffer] = {}
        idle: list[tuple[int, int, Buffer]] = []
        stretch_of = []
        for step, (writes, dying) in zip(template.steps, template.lifetimes, strict=True):
            if isinstance(step, LibraryStep) or not self.stretches or self.stretches[-1].library:
                if self.stretches:
                    self.stretches[-1].frees += [buffer for _, _, buffer in idle]
                    idle.clear()
                self.stretches.append(Stretch(step if isinstance(step, LibraryStep) else None))
            stretch_of.append(self.stretches[-1])
            for entry_id, home, is_shaped in writes:
                if home not in self.words:
                    in_use[home] = self._find_buffer(home, idle, exact=is_shaped)
                    self.words[home] = in_use[home].word
                self.words[entry_id] = self.words[home]
            for home in dying:
                if buffer := in_use.pop(home, None):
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

    def _launch(self, step: KernelStep, sizing: Sizing) -> Launch:
        geometry, words, offsets, placements = self.geometry, self.words, self._fixed_offsets, []
        extents, addressings = sizing.evaluate(tuple([geometry[entry_id] for entry_id in sizing.sized_by]))
        for reference, (strides, offset, moves) in zip(step.references, addressings, strict=True):
            for view, axis, factor in moves:
                self._moving_offsets.append((len(offsets), sizing.entry_ids[view], axis, factor))
            word = 0 if reference.entry_id is None else words[reference.entry_id]
            fields = word, self.address_count + len(offsets), strides, None if moves else offset
            placements.append(tuple.__new__(Placement, fields))  # the class's own constructor is slower
            offsets.append(offset)
        return Launch(sizing.kernel, extents, tuple(placements))

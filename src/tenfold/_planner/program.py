"""Programs: pending graphs with the sizes taken out.

The planner reads a program and nothing else, and the program is the plan cache's key. So every fact behind a decision
is guarded by construction. What is left out (long extents, strides, slice offsets, scalars) is bound at each run.
An entry's id is its index in the program. Equal nodes share an entry, which removes common subexpressions; scalars are
never equal by value.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tenfold._base.dtypes import DType, Shape
from tenfold._graph.kinds import (
    CHECK,
    CONCAT,
    CONTRACT,
    GATHER,
    INPUT,
    IOTA,
    LIBRARY,
    LITERAL,
    MAP,
    REDUCE,
    SCAN,
    SCATTER,
    SLOT,
    TOP,
    UPDATE,
    VIEW,
)
from tenfold._graph.kinds.contractions import in_domain
from tenfold._graph.layout import Layout, axes_of, is_row_major, row_major
from tenfold._graph.node import Kind, Node
from tenfold._kernels.kernel import CONTRACTION, SHORT, Strategy
from tenfold._kernels.monoids import Fold

LONG = -1  # stands for any extent above SHORT
SCALAR = dataclasses.replace(INPUT, name="scalar")  # a 0-d input

# With fewer rows than this and more elements in each, threads must share a row, so its readers need a later kernel.
_FEW_ROWS, _LONG_ROW = 32, 1 << 16


class Entry(NamedTuple):
    """One value of a program. Its inputs are entry ids, and its shape has `LONG` for each long extent."""

    kind: Kind
    detail: Any
    inputs: tuple[int, ...]  # an update's are the base, the value and a view of the region
    shape: Shape
    dtype: DType


class InputForm(NamedTuple):
    """The detail of an input's entry."""

    entry_id: int
    contiguous: bool
    disposable: bool  # nothing outside this program can see its memory


class ViewForm(NamedTuple):
    """The detail of a view's entry: what is known of its layout without the sizes."""

    entry_id: int
    targets: tuple[int | None, ...] | None  # as in AxisMap, or None if the view runs across its base's axes
    steps: tuple[int | None, ...]  # None unless short
    whole: tuple[bool, ...]  # for each base axis, whether the view takes all of it, in order
    reshapes: bool  # it has all the base's elements, in their order
    covers: bool  # it has them all, in any order and any number of times


class ReduceForm(NamedTuple):
    """The detail of a reduction's entry."""

    name: Fold
    axes: tuple[int, ...]
    shared_rows: bool  # threads may have to share a row, so its readers need a later kernel
    strategy: Strategy | None


class ScanForm(NamedTuple):
    """The detail of a scan's entry."""

    name: Fold
    axis: int
    is_alone: bool  # its device has no kernels with several scans
    has_whole_rows: bool  # each task can take whole rows, so that reductions and later scans can join its kernel


class Program(NamedTuple):
    entries: tuple[tuple[Any, ...], ...]  # the fields of an Entry; plain tuples are quicker to make
    outputs: tuple[int, ...]
    held: tuple[int, ...]  # pending values that something else refers to


Geometry: TypeAlias = tuple[tuple[Shape, tuple[int, ...]], ...]


class Instance(NamedTuple):
    """What a program leaves out, by entry id."""

    nodes: list[Node]
    geometry: Geometry  # the shape, with an input's byte strides or a view's steps
    starts: dict[int, tuple[int, ...]]  # where each view starts on each axis of its base
    layouts: dict[int, Layout]
    entry_ids: dict[Node, int]  # each node's entry id
    regions: dict[Node, int]  # the view that each update writes


@functools.lru_cache(4096)
def _classes(shape: Shape) -> Shape:
    return tuple([extent if extent <= SHORT else LONG for extent in shape])


@functools.lru_cache(4096)
def _view_forms(shape: Shape, strides: tuple[int, ...], base: Shape) -> tuple[Any, ...]:
    """A view's `AxisSteps`, if any, and two versions of its `ViewForm` fields after the id.

    The first version is for an offset at which the view runs across its base's axes, and the second for one at which it
    does not.
    """
    dense = row_major(shape)
    moving = [axis for axis, extent in enumerate(shape) if extent > 1]
    reshapes = all(strides[axis] == dense.strides[axis] for axis in moving) and _size(shape) == _size(base)
    reach = 1  # of the stretch with no gaps that the finest axes make
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        reach += (extent - 1) * stride * (stride <= reach)

    def known(steps: tuple[int, ...]) -> tuple[int | None, ...]:
        return tuple([0 if axis not in moving else s if abs(s) <= SHORT else None for axis, s in enumerate(steps)])

    flat = None, known(strides), (False,) * len(base), reshapes, reach == _size(base)
    if (axes := axes_of(shape, strides, base)) is None:
        return None, flat, None
    taken = set(zip(axes.targets, axes.steps, shape, strict=True))
    whole = tuple([extent == 1 or (axis, 1, extent) in taken for axis, extent in enumerate(base)])
    return axes, flat, (axes.targets, known(axes.steps), whole, reshapes, flat[-1])


def _size(shape: Shape) -> int:
    return row_major(shape).strides[0] * shape[0] if shape else 1


class _Describer:
    """Builds a program and its instance, a node at a time."""

    def __init__(self, disposable: Collection[Node]) -> None:
        self.disposable = disposable
        self.regions: dict[Node, int] = {}
        self.entries: list[tuple[Any, ...]] = []
        self.geometry: list[tuple[Shape, tuple[int, ...]]] = []
        self.nodes: list[Node] = []
        self.starts: dict[int, tuple[int, ...]] = {}
        self.layouts: dict[int, Layout] = {}
        self.entry_ids: dict[Node, int] = {}
        self.equal: dict[Hashable, int] = {}

    def append(self, entry: tuple[Any, ...], node: Node, shape: Shape, steps: tuple[int, ...] = ()) -> int:
        self.entries.append(entry)
        self.nodes.append(node)
        self.geometry.append((shape, steps))
        return len(self.entries) - 1

    def input(self, node: Node) -> int:
        entry_id, shape = len(self.entries), node.shape
        if node.kind is not LITERAL:
            self.entry_ids[node] = entry_id
        if not shape:
            return self.append((SCALAR, entry_id, (), (), node.dtype), node, ())
        if node.data is None:
            strides = node.detail.strides
            contiguous = is_row_major(shape, strides, node.dtype)
        else:
            strides, contiguous = node.data.strides, node.data.flags.c_contiguous
        form = InputForm(entry_id, contiguous, node in self.disposable)
        return self.append((INPUT, form, (), _classes(shape), node.dtype), node, shape, strides)

    def view(self, node: Node, base: int, layout: Layout) -> int:
        entry_id = self.equal.get((base, layout))
        if entry_id is None:
            base_shape = self.geometry[base][0]
            axes, flat, form = _view_forms(layout.shape, layout.strides, base_shape)
            if (starts := axes and axes.starts(layout.offset)) is None:
                form, steps, starts = flat, layout.strides, (layout.offset,)
            else:
                steps = axes.steps
            key, (kind, base_form) = (base, layout), self.entries[base][:2]
            if form[0] is None and kind is INPUT and not base_form.contiguous:
                # Positions mean nothing in memory with gaps, so read through a view that the planner can store.
                base = self.view(node, base, row_major(base_shape))
            entry = (VIEW, ViewForm(len(self.entries), *form), (base,), _classes(layout.shape), node.dtype)
            entry_id = self.equal[key] = self.append(entry, node, layout.shape, steps)
            self.starts[entry_id], self.layouts[entry_id] = starts, layout
        return entry_id

    def entry(self, node: Node, kind: Kind, detail: Any, inputs: tuple[int, ...]) -> int:
        """The id of an entry for a node in this form. An equal entry that came earlier is reused."""
        entry = (kind, detail, inputs, _classes(node.shape), node.dtype)
        key = entry if kind is MAP else (entry, node.shape)
        entry_id = self.equal.get(key)
        if entry_id is None:
            entry_id = self.equal[key] = self.append(entry, node, node.shape)
        return entry_id

    def add(self, node: Node) -> None:
        entry_ids, kind = self.entry_ids, node.kind
        if kind is SLOT:
            self.input(node)
            return
        inputs = tuple([entry_ids[operand] if operand in entry_ids else self.input(operand) for operand in node.inputs])
        form = FORMS[kind]
        entry_ids[node] = form.describe(self, node, inputs) if form else self.entry(node, kind, node.detail, inputs)


def _reduce(describer: _Describer, node: Node, inputs: tuple[int, ...]) -> int:
    (name, axes, strategy), (operand,) = node.detail, node.inputs
    has_few_long_rows = node.size < _FEW_ROWS and operand.size // node.size > _LONG_ROW
    shares_rows = len(axes) == len(operand.shape) or strategy is not None or has_few_long_rows
    return describer.entry(node, REDUCE, ReduceForm(name, axes, shares_rows, strategy), inputs)


def _scan(describer: _Describer, node: Node, inputs: tuple[int, ...]) -> int:
    (name, axis), is_alone = node.detail, node.place.accelerator is not None
    length = node.shape[axis]
    is_last, has_rows = _size(node.shape[axis:]) == length, node.size >= _FEW_ROWS * length
    return describer.entry(node, SCAN, ScanForm(name, axis, is_alone, is_last and has_rows and not is_alone), inputs)


def _contraction(describer: _Describer, node: Node, inputs: tuple[int, ...]) -> int:
    """Enter a contraction as the broadcast of products that it stands for, and their reduction."""
    semiring, left_axes, right_axes, domain = node.detail
    left = describer.view(node, inputs[0], in_domain(node.inputs[0].shape, left_axes, len(domain)))
    right = describer.view(node, inputs[1], in_domain(node.inputs[1].shape, right_axes, len(domain)))
    if (key := (left, right, semiring)) not in describer.equal:
        products = (MAP, semiring.multiply, (left, right), _classes(domain), node.dtype)
        describer.equal[key] = describer.append(products, node, domain)
    form = ReduceForm(semiring.add, (len(node.shape),), True, CONTRACTION)
    return describer.entry(node, REDUCE, form, (describer.equal[key],))


def _update(describer: _Describer, node: Node, inputs: tuple[int, ...]) -> int:
    region = describer.regions[node] = describer.view(node, inputs[0], node.detail)
    return describer.entry(node, UPDATE, None, (*inputs, region))


class Form(NamedTuple):
    """How a kind of node enters a program."""

    kind: Kind  # of its entry, which is all that the rest of the planner sees
    describe: Callable[[_Describer, Node, tuple[int, ...]], int]


# The plan calls the kind's reference. Its entry's detail is its own id, so that no two such steps are merged.
NUMPY_STEP = Form(
    LIBRARY, lambda describer, node, inputs: describer.entry(node, LIBRARY, len(describer.entries), inputs)
)

# With None, the entry has the node's own kind and detail. That detail must be hashable, and free of long extents.
FORMS: dict[Kind, Form | None] = {
    **dict.fromkeys((IOTA, MAP, CONCAT, TOP, CHECK, GATHER, SCATTER)),
    VIEW: Form(VIEW, lambda describer, node, inputs: describer.view(node, inputs[0], node.detail)),
    UPDATE: Form(UPDATE, _update),
    REDUCE: Form(REDUCE, _reduce),
    SCAN: Form(SCAN, _scan),
    CONTRACT: Form(REDUCE, _contraction),
    LIBRARY: NUMPY_STEP,
}


def describe(
    nodes: Sequence[Node], outputs: Sequence[Node], held: Collection[Node], disposable: Collection[Node]
) -> tuple[Program, Instance]:
    """Split pending nodes into a program and an instance. They are in recorded order, and none is empty."""
    describer = _Describer(disposable)
    for node in nodes:
        describer.add(node)
    entry_ids = describer.entry_ids
    program = Program(
        tuple(describer.entries),
        tuple(sorted({entry_ids[node] for node in outputs})),
        tuple(sorted({entry_ids[node] for node in held})),
    )
    return program, Instance(
        describer.nodes, tuple(describer.geometry), describer.starts, describer.layouts, entry_ids, describer.regions
    )

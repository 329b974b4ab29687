"""Gradients of long loops, in memory that grows as the square root of their steps.

The graph is cut into segments at the same point of every so many turns. Going forwards keeps only the values that
cross a cut. Going back, each segment is computed again together with its gradient. The segments are alike, so they
share their plans and kernels. All this is one NumPy step, whose result has the values and then the gradients.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array, DType
from tenfold._base.options import options, setting
from tenfold._features.gradients import moves, reverse
from tenfold._features.gradients.terms import Term
from tenfold._graph import build, slots
from tenfold._graph.kinds import SLOT, VIEW
from tenfold._graph.node import Node
from tenfold._graph.stored import file_of
from tenfold._graph.walk import pending_nodes
from tenfold._runtime.evaluation import data_of
from tenfold._runtime.routines import Routine
from tenfold._tracing.graphs import TracedGraph
from tenfold._tracing.replays import runs_natively

FEWEST_TURNS, LEAST_BYTES = 32, 1 << 26
_MOST_PLANNED = 3000  # nodes, beyond which one plan takes long to make


def _cuts(nodes: Sequence[Node], results: Sequence[Node]) -> list[int]:
    """Where the segments end, if the graph is a long loop: after the operation at which the least is alive."""
    if len(nodes) < _MOST_PLANNED and sum([x.nbytes for x in nodes if x.kind is not VIEW]) < LEAST_BYTES:
        return []
    last = {x: at for at, node in enumerate(nodes) for x in node.inputs} | dict.fromkeys(results, len(nodes))
    changes, turns = [0] * (len(nodes) + 1), defaultdict[Hashable, list[int]](list)
    for at, node in enumerate(nodes):
        changes[at] += node.nbytes + 64
        changes[last[node]] -= node.nbytes + 64
        line = (id(node.source[0]), node.source[1]) if type(node.source) is tuple else node.source
        turns[line, node.name].append(at)
    alive = list(itertools.accumulate(changes))
    loops = [each for each in turns.values() if len(each) >= FEWEST_TURNS]
    # Of loops that follow one another, or that nest, a short one would leave the others uncut.
    gaps = [max(np.diff([0, *each, len(nodes)])) for each in loops]
    if not (loops := [each for each, gap in zip(loops, gaps, strict=True) if gap <= 4 * min(gaps)]):
        return []
    ends = min(loops, key=lambda each: (sum([alive[at] for at in each]) / len(each), len(each)))
    step = math.isqrt(len(ends))
    if 8 * min(gaps) > len(nodes):
        step = math.isqrt(len(nodes))
        return [*range(step, len(nodes), step), len(nodes)]
    return [*[at + 1 for at in ends[step - 1 :: step] if at + 1 < len(nodes)], len(nodes)]


class _Part:
    """A graph whose inputs and outputs are known by keys, which hold no node."""

    def __init__(self, inputs: dict[Hashable, Node], outputs: dict[Hashable, Node]) -> None:
        self.reads, self.writes = list(inputs), list(outputs)
        self._graph = TracedGraph(list(inputs.values()), list(outputs.values()))
        self._routine: Routine | None = None

    def run(self, values: list[Array]) -> list[Array]:
        if not (graph := self._graph).is_runnable or not runs_natively():
            return [data_of(node) for node in graph.inline(values, at_once=True)]
        self._routine = routine = self._routine or Routine(graph.inputs, graph.outputs)
        try:
            return routine.run(graph.arrays_for(values))
        finally:
            routine.release()  # or each segment would keep the memory for all its turns


class _Program:
    def __init__(
        self, reads: list[Hashable], parts: list[_Part], writes: list[tuple[Hashable, int]], dtype: DType
    ) -> None:
        self._reads, self._parts, self._writes, self._dtype = reads, parts, writes, dtype
        # A step may run in a context of its own, which has no options.
        self._options: dict[str, Any] = {name: setting(name) for name in ("compile", "threads", "backend", "device")}
        self._last = {key: part for part in parts for key in part.reads} | {key: None for key, _ in writes}

    def __call__(self, *arrays: Array) -> Array:
        values = dict(zip(self._reads, arrays, strict=True))
        for part in self._parts:
            with options(**self._options):
                found = part.run([values.pop(key) if self._last[key] is part else values[key] for key in part.reads])
            values.update(zip(part.writes, found, strict=True))
        pieces = [values[key].ravel() if key in values else np.zeros(size) for key, size in self._writes]
        return np.concatenate(pieces, dtype=self._dtype, casting="unsafe")


def _backward(
    copies: dict[Node, Node],
    ins: list[Node],
    outs: list[Node],
    wanted: set[Node],
    gradients: dict[Node, tuple[Hashable, bool]],
) -> _Part | None:
    """A segment's gradient. `gradients` has the key of each that is known so far, and whether it is masked."""
    known = {x: gradients.pop(x) for x in (*outs, *ins) if x in gradients}
    given = {x: Term(reverse.slot_like(x), is_masked) for x, (_, is_masked) in known.items()}
    starts = [x for x in ins if x in wanted]
    found = reverse.pulled_back([copies[x] for x in starts], [copies[x] for x in given], list(given.values()))
    made = {object(): (x, term) for x, term in zip(starts, found, strict=True) if term is not None}
    gradients.update({x: (key, term.is_masked) for key, (x, term) in made.items()})
    outputs: dict[Hashable, Node] = {key: term.node for key, (_, term) in made.items()}
    reverse.quieten(list(outputs.values()), 0, outs[0].source)
    inputs = {x.serial: copies[x] for x in ins} | {known[x][0]: term.node for x, term in given.items()}
    return _Part(inputs, outputs) if outputs else None


def checkpointed(
    inputs: Sequence[Node], results: Sequence[Node], seeds: Sequence[Node], others: Sequence[Node] = ()
) -> list[Node] | None:
    """The results, the other floating values and then the inputs' gradients, or None if the graph is no long loop.

    The results must differ from each other.
    """
    everything = pending_nodes(kept := [*results, *others])
    leaves = [x for x in everything if x.kind is SLOT or file_of(x)]
    nodes = [x for x in everything if x.kind is not SLOT and not file_of(x)]
    is_on_host = all([x.place.accelerator is None for x in everything])
    if not is_on_host or not all([x.inputs for x in kept]) or len(ends := _cuts(nodes, kept)) < 2:
        return None
    wanted, last = reverse.dependents(inputs, nodes), {x: at for at, node in enumerate(nodes) for x in node.inputs}
    last |= dict.fromkeys(kept, len(nodes))
    parts, segments = [], []
    for start, stop in itertools.pairwise([0, *ends]):
        own = set(segment := nodes[start:stop])
        ins = [
            x for x in dict.fromkeys([x for node in segment for x in node.inputs]) if x.data is None and x not in own
        ]
        outs = [x for x in segment if last[x] >= stop]
        copies = slots.copied(segment, {x: reverse.slot_like(x) for x in ins})
        parts.append(_Part({x.serial: copies[x] for x in ins}, {x.serial: copies[x] for x in outs}))
        segments.append((copies, ins, outs))
    gradients: dict[Node, tuple[Hashable, bool]] = {x: (object(), False) for x in results}
    reads = [*[x.serial for x in leaves], *[key for key, _ in gradients.values()]]
    while segments:
        parts += filter(None, [_backward(*segments.pop(), wanted, gradients)])
    models = [*kept, *inputs]
    keys = [*[x.serial for x in kept], *[gradients.get(x, (None,))[0] for x in inputs]]
    dtype = dtypes.supported(np.result_type(np.float32, *[x.dtype for x in models if x.dtype.kind != "V"]))
    program = _Program(reads, parts, [(key, x.size) for key, x in zip(keys, models, strict=True)], dtype)
    stops = list(itertools.accumulate([x.size for x in models]))
    packed = build.library("a loop and its gradient", program, [*leaves, *seeds], (stops[-1],), dtype)
    pieces = [Term(moves.sliced(packed, 0, slice(*each))) for each in itertools.pairwise([0, *stops])]
    return [piece.reshape(x.shape).cast(x.dtype).node for piece, x in zip(pieces, models, strict=True)]

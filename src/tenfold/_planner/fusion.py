"""How each kind of entry takes part in a kernel: what recomputing it costs, and which elements it reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tenfold._base.dtypes import Shape
from tenfold._graph.kinds import (
    CHECK,
    CONCAT,
    GATHER,
    INPUT,
    IOTA,
    LIBRARY,
    MAP,
    REDUCE,
    SCAN,
    SCATTER,
    TOP,
    UPDATE,
    VIEW,
)
from tenfold._graph.node import Kind
from tenfold._kernels.kernel import CONTRACTION
from tenfold._planner.indices import Index, broadcast, moving_axes, pieces_read, through_view
from tenfold._planner.program import LONG, SCALAR, Entry

# In the units of `Operation.cost`, where a load costs 1. It bounds compile time, which grows faster than code does.
KERNEL_COST = 400


class Facts(NamedTuple):
    """What the choice between storing a value and recomputing it depends on."""

    cost: int  # of recomputing the value from memory
    dense: bool  # it can be computed from a row-major position alone
    expands: bool = False  # it is larger than anything that it reads
    follows_product: bool = False  # it could be computed as a contraction stores its result
    only_moves: bool = False  # it is the plan's inputs, rearranged


_Operands: TypeAlias = list[tuple[Shape, Facts]]
_Reads: TypeAlias = list[tuple[int, Index]]


def _map_facts(entry: Entry, operands: _Operands) -> Facts:
    shape, distinct = entry.shape, dict(zip(entry.inputs, operands, strict=True)).values()
    own = entry.detail.cost if entry.kind is MAP else 1
    dense = all((other == shape and fact.dense) or not moving_axes(other) for other, fact in operands)
    long = shape.count(LONG)
    expands = long > 1 and all(fact.expands or other.count(LONG) < long for other, fact in operands)
    follows = any(fact.follows_product and other == shape for other, fact in operands)
    return Facts(min(own + sum([fact.cost for _, fact in distinct]), KERNEL_COST), dense, expands, follows)


def _view_facts(entry: Entry, operands: _Operands) -> Facts:
    ((base, fact),), form = operands, entry.detail
    repeats = any(step == 0 and length == LONG for step, length in zip(form.steps, entry.shape, strict=True))
    dense = not moving_axes(base) or (form.reshapes and fact.dense)
    return Facts(fact.cost, dense, repeats or (fact.expands and all(form.whole)), only_moves=fact.only_moves)


def _gather_facts(entry: Entry, operands: _Operands) -> Facts:
    return Facts(min(2 + sum([fact.cost for _, fact in operands[1:]]), KERNEL_COST), dense=False)


def _concat_facts(entry: Entry, operands: _Operands) -> Facts:
    cost = 1 + max([fact.cost for _, fact in operands])
    return Facts(cost, dense=False, only_moves=all([fact.only_moves for _, fact in operands]))


def _one_load(entry: Entry, operands: _Operands) -> Facts:
    return Facts(1, dense=True)


def _broadcast_reads(entries: Sequence[Entry], entry_id: int, index: Index, first: int = 0) -> _Reads:
    return [(operand, broadcast(index, entries[operand].shape)) for operand in entries[entry_id].inputs[first:]]


def _view_reads(entries: Sequence[Entry], entry_id: int, index: Index) -> _Reads:
    (base,) = entries[entry_id].inputs
    return [(base, through_view(entries[entry_id].detail, index, entries[base].shape))]


class Fusion(NamedTuple):
    """The fusion rules of one kind of entry."""

    facts: Callable[[Entry, _Operands], Facts] = _one_load
    # The operands, each with its index, that one element is computed from. A reduction opens loops of its own instead.
    reads: Callable[[Sequence[Entry], int, Index], _Reads] = lambda entries, entry_id, index: []
    is_sealed: bool = False  # it is a step of its own, and merges with no other group
    domain: int | None = None  # the input whose elements that step goes through, if not the entry's own


FUSION: dict[Kind, Fusion] = {
    INPUT: Fusion(lambda entry, _: Facts(1, entry.detail.contiguous, only_moves=True)),
    SCALAR: Fusion(lambda entry, _: Facts(0, True, only_moves=True)),
    IOTA: Fusion(),
    MAP: Fusion(_map_facts, _broadcast_reads),
    CHECK: Fusion(_map_facts, _broadcast_reads),
    VIEW: Fusion(_view_facts, _view_reads),
    CONCAT: Fusion(_concat_facts, pieces_read),
    GATHER: Fusion(_gather_facts, lambda entries, entry_id, index: _broadcast_reads(entries, entry_id, index, first=1)),
    REDUCE: Fusion(lambda entry, _: Facts(1, True, follows_product=entry.detail.strategy == CONTRACTION)),
    SCAN: Fusion(reads=lambda entries, entry_id, index: [(entries[entry_id].inputs[0], index)]),
    TOP: Fusion(is_sealed=True, domain=0),
    SCATTER: Fusion(is_sealed=True, domain=1),
    UPDATE: Fusion(is_sealed=True, domain=2),
    LIBRARY: Fusion(is_sealed=True),
}


def facts_of(entries: Sequence[Entry]) -> list[Facts]:
    facts: list[Facts] = []
    for entry in entries:
        facts.append(FUSION[entry.kind].facts(entry, [(entries[each].shape, facts[each]) for each in entry.inputs]))
    return facts


def operand_indices(entries: Sequence[Entry], entry_id: int, index: Index) -> _Reads:
    return FUSION[entries[entry_id].kind].reads(entries, entry_id, index)


def is_sealed(entry: Entry) -> bool:
    return FUSION[entry.kind].is_sealed

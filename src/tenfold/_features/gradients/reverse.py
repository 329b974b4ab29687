"""Going back through a graph from the gradients of its results. Forward mode is the same done twice."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from tenfold._base.errstate import WORDS
from tenfold._base.source import Origin, describe
from tenfold._features.gradients import folds, moves, steps
from tenfold._features.gradients.terms import Term, is_inexact, zeros
from tenfold._graph import build, helpers, slots
from tenfold._graph.kinds import CONCAT, CONTRACT, GATHER, LIBRARY, MAP, REDUCE, SCAN, SCATTER, SLOT, TOP, UPDATE, VIEW
from tenfold._graph.layout import row_major
from tenfold._graph.node import FRESH, TRACED, Kind, Node
from tenfold._graph.walk import pending_nodes

# A rule gives None if the node has no known derivative. The other kinds have only integer results.
RULES: dict[Kind, Callable[[Node, Term], Sequence[Any] | None]] = {
    MAP: lambda node, g: steps.of_map(node.detail.derivative, node, g),
    VIEW: moves.of_view,
    UPDATE: moves.of_update,
    CONCAT: moves.of_concat,
    GATHER: moves.of_gather,
    SCATTER: moves.of_scatter,
    TOP: moves.of_top,
    REDUCE: folds.of_reduce,
    SCAN: folds.of_scan,
    CONTRACT: lambda node, g: folds.of_product(node.detail, node, g),
    LIBRARY: steps.of_library,
}


def passes_gradients(node: Node) -> bool:
    """Whether a node changes smoothly with its inputs. A float's bytes do, though they are viewed as integers."""
    return node.detail is not helpers.STOP and (
        is_inexact(node.dtype) or (node.kind is LIBRARY and node.name == "view")
    )


def dependents(inputs: Collection[Node], nodes: Sequence[Node]) -> set[Node]:
    """The inputs, and those of these nodes, which are in order, that change smoothly with them."""
    found = set(inputs)
    for node in nodes:
        if not found.isdisjoint(node.inputs) and passes_gradients(node):
            if not is_inexact(node.dtype):
                raise steps.unknown(node)
            found.add(node)
    return found


def _total(node: Node, parts: list[Any]) -> Term:
    whole = [part for part in parts if type(part) is Term]
    total = functools.reduce(Term.__add__, whole) if whole else Term(zeros(node))
    for number, (region, term) in enumerate([part for part in parts if type(part) is moves.Patch]):
        added = Term(build.view(total.node, region)) + term if whole or number else term
        total = Term(build.update(total.node, region, added.node), True)
    return total


def pulled_back(inputs: Sequence[Node], results: Sequence[Node], seeds: Sequence[Term | None]) -> list[Term | None]:
    """The gradient of each input, or None where it is zero, given that of each result."""
    nodes, parts = pending_nodes(results), dict[Node, list[Any]]()
    wanted, starts = dependents(inputs, nodes), set(inputs)
    for result, seed in zip(results, seeds, strict=True):
        if seed is not None and result in wanted:
            parts.setdefault(result, []).append(seed)
    for node in reversed(nodes):
        if node not in parts or node in starts or not node.size:
            continue
        if (found := RULES[node.kind](node, _total(node, parts.pop(node)))) is None:
            raise steps.unknown(node)
        for operand, part in zip(node.inputs, found, strict=False):
            if part is not None and operand in wanted:
                parts.setdefault(operand, []).append(part.fitted(operand) if type(part) is Term else part)
    return [_total(node, parts[node]) if node in parts else None for node in inputs]


def or_zeros(terms: Sequence[Term | None], models: Sequence[Node]) -> list[Node]:
    return [zeros(model) if term is None else term.node for term, model in zip(terms, models, strict=True)]


def slot_like(node: Node) -> Node:
    made = slots.slot(node.shape, node.dtype, label="a differentiated argument")
    made.place = node.place
    return made


def bind(slot: Node, value: Node) -> None:
    """Turn a slot into a view of an older node. All that was recorded on it becomes an ordinary pending graph."""
    slot.kind, slot.detail, slot.inputs, slot.keep = VIEW, row_major(slot.shape), (value,), FRESH


def release(roots: Sequence[Node]) -> None:
    """Forget which nodes were known to depend on a slot, now that some slots are bound."""
    for node in pending_nodes(roots):
        if node.keep == TRACED and node.kind is not SLOT:
            node.keep = FRESH


def pushed_forward(
    inputs: Sequence[Node], results: Sequence[Node], tangents: Sequence[Term | None]
) -> list[Term | None]:
    """The change of each result, given that of each input. A gradient is linear in its seed, with this transpose."""
    values = [zeros(result) for result in results]
    seeds = [slot_like(result) for result in results]
    gradients = pulled_back(inputs, results, [Term(seed) if is_inexact(seed.dtype) else None for seed in seeds])
    found = pulled_back(seeds, or_zeros(gradients, inputs), tangents)
    for seed, value in zip(seeds, values, strict=True):
        bind(seed, value)
    return found


def quieten(roots: Sequence[Node], first_serial: int, source: Any) -> None:
    """Make the newer nodes ignore floating-point errors. The user wrote no such operations, and masks hide many."""
    origin = Origin(describe(source))
    origin.first_serial, origin.operation, origin.globals = first_serial, None, {}
    origin.modes = dict.fromkeys(WORDS, "ignore")
    for node in pending_nodes(roots):
        if node.serial > first_serial:
            node.source = origin  # type: ignore[assignment]

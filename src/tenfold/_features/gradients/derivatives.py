"""What each transform makes of a function's graph.

A rule is given the tape, the differentiated arguments and the result as nests of nodes, and the nodes among the
auxiliary values. It gives its answer as a nest of nodes, and nodes to take the place of the auxiliary ones.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from tenfold._base.errors import DTypeError, GradientError, ShapeError
from tenfold._features.gradients import batching, checkpoints, reverse
from tenfold._features.gradients.tapes import Tape
from tenfold._features.gradients.terms import Term, is_inexact
from tenfold._graph import build
from tenfold._graph.layout import permute, row_major
from tenfold._graph.node import Node
from tenfold._tracing.values import leaves, mapped


def nodes_in(nest: Any) -> list[Node]:
    return [x for x in leaves(nest) if x is not None]


def filled(nest: Any, items: Sequence[Any]) -> Any:
    """A nest with these items in place of its leaves, in order."""
    following = iter(items)
    return mapped(lambda x: None if x is None else next(following), nest)


def gradients(
    tape: Tape, inputs: Sequence[Node], results: list[Node], seeds: list[Node], others: list[Node]
) -> tuple[list[Node], list[Node], list[Node]]:
    """The results, the other values and the inputs' gradients."""
    floats = [x for x in others if is_inexact(x.dtype) and x.inputs]
    # An outer derivative could not see into checkpoints, and makes its own.
    may_cut = tape.outer is None and len(set(results)) == len(results)
    if not may_cut or (found := checkpoints.checkpointed(inputs, results, seeds, floats)) is None:
        return results, others, reverse.or_zeros(reverse.pulled_back(inputs, results, [*map(Term, seeds)]), inputs)
    again = dict(zip([*results, *floats], found, strict=False))
    return [again[x] for x in results], [again.get(x, x) for x in others], found[len(found) - len(inputs) :]


def _check_result(result: Node, is_holomorphic: bool, name: str) -> None:
    if not is_inexact(result.dtype) or (result.dtype.kind == "c") != is_holomorphic:
        cure = "Return its real part or its size, or pass holomorphic=True." if result.dtype.kind == "c" else ""
        raise DTypeError(
            f"{name} needs a {'complex' if is_holomorphic else 'floating'} result, not {result.dtype}. {cure}"
        )


def value_and_grad(tape: Tape, given: Any, result: Any, others: list[Node], is_holomorphic: bool) -> tuple[Any, Any]:
    if not isinstance(result, Node) or result.shape:
        what = f"has the shape {result.shape}" if isinstance(result, Node) else f"is a {type(result).__name__}"
        cure = "Sum it, or use ten.jacobian." if isinstance(result, Node) else "To return more, pass has_aux=True."
        raise ShapeError(f"grad needs a function whose result is one number, but it {what}. {cure}")
    _check_result(result, is_holomorphic, "grad")
    (value,), others, found = gradients(tape, tape.slots, [result], [build.literal(1, result.dtype)], others)
    return (value, filled(given, found)), others


def _identity(like: Node) -> Node:
    counts = build.iota(like.size)
    ones = (Term(build.reshape(counts, (like.size, 1))) == Term(counts)).cast(like.dtype)
    return ones.reshape((like.size, *like.shape)).node


def _rows(inputs: Sequence[Node], result: Node) -> list[Node]:
    """The derivatives of one result by each input, in reverse mode."""
    seed = reverse.slot_like(result) if result.shape else build.literal(1, result.dtype)
    found = reverse.or_zeros(reverse.pulled_back(inputs, [result], [Term(seed, bool(result.shape))]), inputs)
    rows = batching.stacked(found, seed, _identity(result)) if result.shape else found
    return [build.reshape(each, result.shape + x.shape) for each, x in zip(rows, inputs, strict=True)]


def _columns(x: Node, results: Sequence[Node]) -> list[Node]:
    """The derivatives of each result by one input, in forward mode."""
    found = reverse.pushed_forward([x], results, [Term(tangent := reverse.slot_like(x), True)])
    stacks = batching.stacked(reverse.or_zeros(found, results), tangent, _identity(x))
    moved = [build.view(each, permute(row_major(each.shape), [*range(1, len(each.shape)), 0])) for each in stacks]
    return [build.reshape(each, result.shape + x.shape) for each, result in zip(moved, results, strict=True)]


def jacobian(tape: Tape, given: Any, result: Any, others: list[Node], is_holomorphic: bool) -> tuple[Any, Any]:
    inputs, results, blocks = tape.slots, nodes_in(result), None
    for each in results:
        _check_result(each, is_holomorphic, "jacobian")
    is_tall = sum([x.size for x in inputs]) < sum([x.size for x in results])
    if inputs and is_tall and {x.dtype for x in inputs} == {x.dtype for x in results} == {inputs[0].dtype}:
        with contextlib.suppress(GradientError):  # a custom derivative has only the reverse mode
            blocks = [*zip(*[_columns(x, results) for x in inputs], strict=True)]
    rows = blocks or [_rows(inputs, each) for each in results]
    return filled(result, [filled(given, each) for each in rows]), others

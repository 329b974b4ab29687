"""Starting a recording, and putting its trace together."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from tenfold._base import counters
from tenfold._base.errstate import Modes, run_with
from tenfold._compiler.cursors import UNBOUND
from tenfold._compiler.frontend import faults
from tenfold._compiler.tiers.resuming import fill
from tenfold._functions.methods import attaching  # noqa: F401
from tenfold._graph.build import is_borrowable
from tenfold._graph.kinds import SLOT
from tenfold._graph.node import Node
from tenfold._graph.walk import pending_nodes
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import wrap
from tenfold._tracing import containers, overlap, reading
from tenfold._tracing.interpreter import calls  # noqa: F401  # `calls` fills the recorder's tables
from tenfold._tracing.outputs import OutputScript
from tenfold._tracing.postponed import HUGE_BYTES
from tenfold._tracing.replays import Replay
from tenfold._tracing.script import registers_in
from tenfold._tracing.state import Recorder, Rules
from tenfold._tracing.values import ABSENT, Break, Input, MadeObject, TracedArray, leaves


@contextlib.contextmanager
def recording(rules: Rules, package: str) -> Iterator[Recorder]:
    """Give a new recorder, which is this thread's active one within the block."""
    r, earlier = Recorder(rules, package), (scope.recorder, scope.makes_tensors)
    scope.recorder, scope.makes_tensors = r, True
    try:
        with counters.timed(counters.PLANNING, "record"):
            yield r
    except Break:
        raise
    except RecursionError:
        raise Break("it is nested too deeply") from None
    except Exception as error:
        raise Break(faults.report(error, r.location)) from error
    finally:
        scope.recorder, scope.makes_tensors = earlier
        vars(r).clear()  # it has cycles, and must not keep the user's arrays alive


def _leaving_errors_to_python(check: Callable[..., Any], given: Any, function: Any) -> Any:
    return run_with(Modes.current().raising, check, given, function)


def checker(r: Recorder, result: str, is_brief: bool = False) -> Callable[..., Any]:
    """Compile the check script. A floating-point error in it fails the check, so that Python reports the error."""
    check = r.script.checker(result, is_brief)
    return functools.partial(_leaving_errors_to_python, check) if r.script.uses_numpy and not is_brief else check


class Trace:
    """A finished recording: its check script, its replay and its commit script.

    `check(given, function)` returns None if the trace does not apply. Otherwise it returns the values of the replay's
    slots, the pairs of inputs that overlap, and `kept`, the registers that the commit script needs. After the replay
    has run, `commit(given, kept, made)` stores the results, where `made` lists the replay's new arrays.
    """

    def __init__(self, r: Recorder, result: Any = None, live: Collection[str] = ()) -> None:
        """`live` lists the variables of the first frame that may be read later."""
        outputs, script = OutputScript(r), r.script
        # The script's text for the value of each slot.
        values_of = {each.slot: _in_memory_order(r, each) for each in r.inputs}
        values_of |= {slot: register for register, slot in r.numbers.items()}
        values_of |= {slot: "None" for _, slot in r.draws}
        stores = [effect.text.format(*map(outputs.text, effect.values)) for effect in r.effects.values()]
        returned = outputs.text(result)
        stores += _assignments(r, outputs, live, values_of)
        for each in outputs.compacted:
            reading.touch(r, each)
        written = [(each.slot, each.cell._node) for each in r.written]
        roots = [*[node for node, _ in outputs.made], *[node for _, node in written]]
        for node in _roots_for_errors(r, [*roots, *outputs.postponed]):
            outputs.made.append((node, ()))
            roots.append(node)
        used = {*[node for node in pending_nodes(roots) if node.kind is SLOT], *[slot for slot, _ in written]}
        slots = [slot for slot in values_of if slot in used]

        self.replay = Replay(slots, outputs.made, written) if roots else None
        self.draws = [(slots.index(slot) if slot in used else None, take) for take, slot in r.draws]
        self.has_odd_inputs = not all([isinstance(x.value, np.ndarray) and is_borrowable(x.value) for x in r.inputs])
        self.postpones, self.is_exact = bool(outputs.postponed), r.is_exact
        self.commit_seconds = outputs.seconds
        self.numpy_seconds, self.numpy_bytes = r.numpy_seconds, r.most_held
        if self.replay:
            self.replay.may_need_numpy, self.replay.is_huge = r.may_need_numpy, r.most_held >= 4 * HUGE_BYTES
        for x in r.inputs:
            if x.slot in used and isinstance(x.value, np.ndarray):
                script.require(f"{x.register}.flags.aligned is {x.value.flags.aligned}")
        containers.require_distinct(r)
        is_shared = _require_apart(r, [x for x in r.inputs if x.slot in used or any([x in pair for pair in r.apart])])
        values = [each.value for each in r.inputs]
        self.has_overlaps = bool(overlap.overlapping_pairs(values, [*map(r.inputs.index, r.written)]))
        body = [*outputs.lines, *stores, f"return {returned}"]
        kept = "".join([f"{register}, " for register in sorted(registers_in(body))])
        self.check = checker(r, f"[{', '.join([values_of[slot] for slot in slots])}], {is_shared}, ({kept})")
        self.commit = script.function("given, kept, made", [f"[{kept}] = kept", *body])
        self.lines = len(script.lines) + len(body)


def _roots_for_errors(r: Recorder, roots: list[Node]) -> Iterator[Node]:
    """More roots, for the values that nothing reads but that may still raise or warn.

    Each root counts the zeros of such a value, so that the value is computed without being stored.
    """
    reached = set(pending_nodes(roots))
    for node in reversed(r.risky):
        if node not in reached and not r.rules.is_skeleton:
            reached.update(pending_nodes([node]))
            yield (wrap(node) == 0).sum()._read()


def _in_memory_order(r: Recorder, each: Input) -> str:
    is_plain = each.order == tuple(sorted(each.order))
    return each.register if is_plain else f"{each.register}.transpose({r.script.constant(each.order)})"


def _memories(value: Any) -> list[Any]:
    """The memory of each array that a value refers to. Any other item stands for itself."""
    found = leaves([*value.fields.values()] if isinstance(value, MadeObject) else value)
    return [x.memory if isinstance(x, TracedArray) else getattr(getattr(x, "owner", None), "memory", x) for x in found]


def _assignments(r: Recorder, outputs: OutputScript, live: Collection[str], values_of: dict[Any, str]) -> list[str]:
    """The lines that assign the variables. A dead variable is unbound, so the graph need not store its array."""
    frame, lines = r.frame, []
    assigned = {name: value for name, value in frame.variables.items() if name in frame.cells}
    memories = [memory for name in assigned if name in live for memory in _memories(assigned[name])]
    has_objects = any([isinstance(each, MadeObject) for each in memories])
    for name, value in assigned.items():
        cell = f"given[{frame.cells[name][1]}]"
        if value is ABSENT or (name not in live and not _is_at_hand(value)):
            lines.append(f"{r.script.constant(fill)}({cell}, {r.script.constant(UNBOUND)})")
        else:
            is_alone = (
                isinstance(value, TracedArray)
                and not has_objects
                and [x is value.memory for x in memories].count(True) == 1
            )
            lines.append(f"{cell}.cell_contents = {outputs.variable(value, is_alone, values_of)}")
    return lines


def _is_at_hand(value: Any) -> bool:
    """Whether the script already has a value. A dead variable is assigned such a one, as that may keep it alive."""
    return hasattr(value, "register") or getattr(value, "real", None) is not None


def _require_apart(r: Recorder, inputs: list[Input]) -> str:
    """Guard that the pairs in `r.apart` do not overlap, and return the text for the pairs that do."""
    if not r.written or len(inputs) < 2:
        return "False"
    script, written = r.script, tuple([inputs.index(each) for each in r.written])
    listed = ", ".join([each.register for each in inputs])
    pairs = script.let(f"{script.constant(overlap.overlapping_pairs)}([{listed}], {script.constant(written)})")
    if apart := frozenset([frozenset(map(inputs.index, pair)) for pair in r.apart]):
        script.require(f"{pairs}.isdisjoint({script.constant(apart)})")
    return pairs

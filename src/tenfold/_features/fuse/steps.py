"""Several turns of a loop as one trace, so that time steps share a replay and a pass through the cache.

Only work without reductions is joined, since its bits do not depend on how it is fused.
"""

from __future__ import annotations

import ast

from tenfold._backends import estimates
from tenfold._compiler.frontend import trees
from tenfold._features.fuse import recording
from tenfold._features.fuse.decisions import Arrival, Decision
from tenfold._features.fuse.statements import Statement
from tenfold._graph.kinds import CONTRACT, REDUCE, SCAN, SCATTER
from tenfold._tracing.traces import Trace

MOST_TURNS, _MOST_NODES = 8, 600
_LONGEST = 0.08  # seconds, within which a replay may still write in place
_A_REPLAY, _A_NODE = 12e-6, 1.5e-4  # seconds: the Python around a replay, and recording and planning a node
_SHARE_SAVED = 0.3  # of the time of a turn whose arrays do not fit in the cache
_MARGIN = 4
_REORDERED = (REDUCE, CONTRACT, SCAN, SCATTER)


def turns_to_join(single: Decision, expected: int) -> int:
    """How many turns should be one trace, if `expected` more are to come. It is 0 if that may yet change."""
    replay = single.trace and single.trace.replay
    if not replay or not replay.is_native or any([node.kind in _REORDERED for node in replay.graph.nodes]):
        return 1
    nodes, seconds = len(replay.graph.nodes), replay.routine.seconds
    count = max(1, min(MOST_TURNS, _MOST_NODES // nodes, int(_LONGEST / seconds)))
    is_large = max([each.nbytes for each in replay.graph.outputs]) >= estimates.SMALLEST_CHAINED
    saving = _A_REPLAY + _SHARE_SAVED * seconds * is_large
    if saving < seconds / 10:
        return 1
    return count if expected * saving >= _MARGIN * _A_NODE * nodes * count else 0


def _may_round_differently(joined: Trace, single: Trace) -> bool:
    """Whether joining could change the bits of the loop's other statements, which `joined` has and `single` has not."""
    if not joined.replay or not joined.replay.is_native or (single.is_exact and not joined.is_exact):
        return True
    return any([node.kind in _REORDERED and node.dtype.kind not in "biu" for node in joined.replay.graph.nodes])


def record(call: Arrival, first: Statement, single: Decision, count: int) -> Decision | None:
    """A decision that ends where `single` does, but `count - 1` turns later, if all that is one trace."""
    loop = call.statements.all[first.loops[-1]]
    body, node = loop.blocks[0], loop.node
    assert isinstance(node, ast.For) and isinstance(node.target, ast.Name)
    name, changing = node.target.id, {*trees.assigned_names(trees.walk(node.body)), *call.statements.source.shared}
    if first.block is not body or name in changing:
        return None
    step = trees.at(node, ast.Assign([trees.store(name)], ast.BinOp(trees.load(name), ast.Add(), ast.Constant(1))))
    advance = Statement(step, first.number, body, first.loops)
    last = [each for each in body if each.end <= single.end]
    found = recording.attempt(call, [*first.following, *[advance, *body] * (count - 2), advance, *last], True)
    if not isinstance(found, Decision) or not found.trace or found.trace.postpones or found.end != single.end:
        return None
    if single.trace is None or _may_round_differently(found.trace, single.trace):
        return None
    found.line, found.turns = single.line, count
    return found

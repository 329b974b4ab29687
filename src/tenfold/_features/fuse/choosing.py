"""Whether a trace is used, and when it is compiled.

A trace that rounds as NumPy does may wait until it has paid for its kernels. Any other must give the same bits at every
call, so it is used from the start or never, by the sizes and the loops of the call that first meets it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tenfold._base.options import setting
from tenfold._features.fuse.signatures import LARGE
from tenfold._tracing.replays import runs_natively
from tenfold._tracing.state import Rules
from tenfold._tracing.traces import Trace

MOST_TURNS, MOST_STEPS = 32, 6000  # the longest loop that is unrolled, and the most steps of the interpreter

# Seconds, as measured on two cores of an AMD EPYC.
SECONDS_A_KERNEL = 0.03  # to compile
_A_REPLAY, _A_LINE = 5e-6, 1e-7  # the overhead of a replay, and of each line of its scripts
_LEAST_GAIN = 1.15  # a trace must be this many times as fast as NumPy
# What a call must save, as a share of the time to compile. A function is expected to be called again, and a statement
# that sets up an application's loops is not.
_SHARE_IN_A_FUNCTION, _SHARE_AMONG_LOOPS = 0.002, 0.08
_BRIEF_WITH_COPIES = 1e-4  # a briefer trace that must copy what it writes is slower than a compiled loop
_SPARE_BYTES = 1 << 22


class Choice(NamedTuple):
    saving: float  # seconds, at each replay
    price: float  # what it must have saved before it is compiled


def rules(do_integers_vary: bool) -> Rules:
    return Rules(LARGE if runs_natively() else 0, MOST_TURNS, MOST_STEPS, False, do_integers_vary)


def fits_in_memory(trace: Trace) -> bool:
    """Whether a trace needs little more memory than NumPy would.

    A trace holds all its inputs until it ends, and may copy those that it writes. NumPy does neither.
    """
    if (replay := trace.replay) is None or not replay.is_native:
        return True
    given = sum([slot.nbytes for slot in replay.graph.inputs])
    allowed = 1.1 * max(trace.numpy_bytes, 0) + 0.1 * given + _SPARE_BYTES
    if sum([node.nbytes for node in replay.graph.nodes]) <= allowed:  # this bound needs no plan
        return True
    replay.has_room_for_copies = replay.bytes_needed(with_copies=True) <= allowed
    return replay.bytes_needed() <= allowed


def choose(trace: Trace, turns: float, may_run_once: bool) -> Choice | None:
    """What a trace saves and when to compile it, or None to do without. This call will reach it `turns` times."""
    replay = trace.replay
    if trace.postpones or (replay and (replay.is_huge or not runs_natively())):
        return Choice(math.inf, 0.0)
    if not (replay or trace.commit_seconds):
        return None
    if setting("compile") == "always":
        return Choice(math.inf, 0.0)
    if replay and not replay.is_native:
        return None
    share = _SHARE_AMONG_LOOPS if may_run_once else _SHARE_IN_A_FUNCTION
    seconds = _A_REPLAY + _A_LINE * trace.lines + trace.commit_seconds
    is_rare = trace.numpy_seconds * turns < share * SECONDS_A_KERNEL
    if is_rare or trace.numpy_seconds < _LEAST_GAIN * seconds:  # planning it would be a waste
        return None
    seconds += replay.seconds if replay else 0
    price = SECONDS_A_KERNEL * (replay.routine.kernels if replay else 1)
    saving = trace.numpy_seconds - seconds
    if trace.numpy_seconds < _LEAST_GAIN * seconds or saving * turns < share * price:
        return None
    if trace.is_exact and trace.has_overlaps and turns > 1 and seconds < _BRIEF_WITH_COPIES:
        return None
    if not trace.is_exact or saving >= price:
        return Choice(saving, 0.0)
    return Choice(saving, price if saving * turns < price else 1.5 * saving)  # once its shapes have come twice

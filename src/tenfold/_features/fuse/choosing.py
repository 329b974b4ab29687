"""Whether a trace is used, and when it is compiled.

A trace that rounds as NumPy does may wait until it has paid for its kernels. Any other must give the same bits at every
call, so it is used from the start or never, by the sizes and the loops of the call that first meets it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tenfold._base.options import setting
from tenfold._tracing.programs import runs_natively
from tenfold._tracing.state import Rules
from tenfold._tracing.traces import Trace

# Elements. Below this the compiler's regions, which have no Python between their kernels, are the quicker.
LARGE = 8000
MOST_TURNS, MOST_STEPS = 32, 6000

# Seconds, as measured on two cores of an AMD EPYC.
SECONDS_A_KERNEL = 0.03  # to compile
_A_REPLAY, _A_LINE = 5e-6, 1e-7
_LEAST_GAIN = 1.15
# What a call must save, as a share of the time to compile. A function is expected to be called again, and a statement
# that sets up a program's loops is not.
_SHARE_IN_A_FUNCTION, _SHARE_IN_A_PROGRAM = 0.002, 0.08
_SPARE_BYTES = 1 << 22


class Choice(NamedTuple):
    saving: float  # seconds, at each replay
    price: float  # what it must have saved before it is compiled


def rules(do_integers_vary: bool) -> Rules:
    return Rules(LARGE if runs_natively() else 0, MOST_TURNS, MOST_STEPS, False, do_integers_vary)


def fits_in_memory(trace: Trace) -> bool:
    """A trace holds all its inputs until it ends, and may copy those that it writes. NumPy does neither."""
    if (program := trace.program) is None or not program.is_native:
        return True
    given = sum([slot.nbytes for slot in program.graph.inputs])
    allowed = 1.1 * max(trace.numpy_bytes, 0) + 0.1 * given + _SPARE_BYTES
    if sum([node.nbytes for node in program.graph.nodes]) <= allowed:  # which needs no plan
        return True
    program.has_room_for_copies = program.bytes_needed(with_copies=True) <= allowed
    return program.bytes_needed() <= allowed


def choose(trace: Trace, turns: float, is_in_program: bool) -> Choice | None:
    """`turns` is how often this call will reach it."""
    program = trace.program
    if trace.postpones or (program and (program.is_huge or not runs_natively())):
        return Choice(math.inf, 0.0)
    if not (program or trace.commit_seconds):
        return None
    if setting("compile") == "always":
        return Choice(math.inf, 0.0)
    if program and not program.is_native:
        return None
    share = _SHARE_IN_A_PROGRAM if is_in_program else _SHARE_IN_A_FUNCTION
    seconds = _A_REPLAY + _A_LINE * trace.lines + trace.commit_seconds
    is_rare = trace.numpy_seconds * turns < share * SECONDS_A_KERNEL
    if is_rare or trace.numpy_seconds < _LEAST_GAIN * seconds:  # planning it would be a waste
        return None
    seconds += program.seconds if program else 0
    price = SECONDS_A_KERNEL * (program.routine.kernels if program else 1)
    saving = trace.numpy_seconds - seconds
    if trace.numpy_seconds < _LEAST_GAIN * seconds or saving * turns < share * price:
        return None
    if not trace.is_exact or saving >= price:
        return Choice(saving, 0.0)
    return Choice(saving, price if saving * turns < price else 1.5 * saving)  # once its shapes have come twice

"""NumPy's side of a check. All of this runs in a sealed copy of the process, which it is free to spoil."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from tenfold._base import options
from tenfold._compiler import Program
from tenfold._compiler.cursors import Outcome
from tenfold._compiler.frontend.exits import Compiled
from tenfold._compiler.tiers.resuming import contents, fill
from tenfold._compiler.tiers.turns import Leave
from tenfold._features.checking import differences, memory
from tenfold._features.checking.findings import Unchecked
from tenfold._features.checking.states import Named, State
from tenfold._features.checking.subjects import LoopSubject, Subject, TraceSubject

# `automatic` is imported for trampolines, since nothing can be imported later.
from tenfold._features.fuse import automatic, trampolines  # noqa: F401

_VALUES_A_MESSAGE = 1000
_REPEATS = 7
_PERTURB = -6  # glibc's option to fill each new block with the complement of a byte
_CLOCKS = frozenset(("now", "utcnow", "today"))
_INEXACT = """
    exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh
    cbrt hypot power linspace
    """.split()  # noqa: SIM905
_QUESTIONS = frozenset(("tell", "seek", "isatty", "fileno", "seed"))


class Way(enum.Enum):
    PLAIN = enum.auto()
    WATCHED = enum.auto()  # to learn whether the code is repeatable
    NUDGED = enum.auto()  # with the last bits of inputs and of maths functions changed, to learn how much that matters
    WIDENED = enum.auto()  # in double precision, to learn how far off NumPy itself is
    TIMED = enum.auto()  # both sides, several times over, since one short run cannot be timed


class Order(NamedTuple):
    way: Way
    turns: int | None
    wanted: frozenset[int] | None = None  # the positions of the values to send, if not all
    seed: int = 0


class Summary(NamedTuple):
    """The first message of a run. Each later one is a list of positions, names and values."""

    seconds: float
    count: int  # type: ignore[assignment]  # of the values in the state
    influence: str = ""  # what it read from outside the process


def state_after(
    subject: Subject, result: Any, error: BaseException | None, generators: list[Named], shared: Sequence[memory.Span]
) -> State:
    function = subject.function.__name__, subject.function
    return State([*subject.ending(result, error), *subject.variables(), function, *generators], shared)


class Rerun:
    """The task of a snapshot, which was taken as `compiled` was about to be given these inputs."""

    def __init__(
        self,
        subject: Subject,
        compiled: Compiled | None,
        inputs: Sequence[Any],
        generators: list[Named],
        shared: Sequence[memory.Span],
        spans: set[memory.Span],
    ) -> None:
        self.subject, self.compiled, self.inputs = subject, compiled, inputs
        self.generators, self.shared, self.spans = generators, shared, spans
        self.influence = ""

    def __call__(self, order: Order) -> Iterator[Any]:
        Program.checker = None
        memory.touch(self.spans)
        if order.way is Way.TIMED:
            yield self._gain(order.turns)
            return
        if order.way is Way.NUDGED:
            self._nudge(order.seed)
        if order.way is Way.WIDENED:
            self._widen()
        trampolines.detach_all()
        result, error = None, None
        with options.options(compile="never"):
            plain = self.subject.plain(order.turns)
            with self._watching() if order.way is Way.WATCHED else contextlib.nullcontext():
                start = time.perf_counter()
                try:
                    result = plain()
                except BaseException as raised:
                    error = raised
                seconds = time.perf_counter() - start
        if isinstance(error, MemoryError):
            raise error
        if isinstance(error, OSError | EOFError):
            raise Unchecked("it reads input")
        if isinstance(error, RecursionError):
            raise Unchecked("it recurses too deeply")
        values = state_after(self.subject, result, error, self.generators, self.shared).values
        yield Summary(seconds, len(values), self.influence)
        wanted = [(at, *named) for at, named in enumerate(values) if order.wanted is None or at in order.wanted]
        batch: list[tuple[int, str, Any]] = []
        for each in wanted:
            batch.append(each)
            if len(batch) >= _VALUES_A_MESSAGE or getattr(each[2], "nbytes", 0) > 1 << 14:
                yield batch
                batch = []
        yield batch

    def _replace(self, function: Any, other: Any) -> None:
        for names in (vars(np), self.subject.function.__globals__):
            names.update({name: other for name, value in names.items() if value is function})

    def _nudge(self, seed: int) -> None:
        for each in self.inputs:
            _nudge(each, seed)
        for number, function in enumerate([getattr(np, name) for name in _INEXACT], 1):
            self._replace(function, _nudging(function, seed + number))

    def _widen(self) -> None:
        """Give the variables and the globals that hold narrow inputs wider copies."""
        assert isinstance(self.subject, TraceSubject)
        for cell in self.subject.cells.values():
            fill(cell, _widened(contents(cell)))
        names = self.subject.function.__globals__
        names.update({name: _widened(names[name]) for name in self.subject.source.code.co_names if name in names})

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Note what the code reads from outside, and change what it must not rely on: addresses and fresh memory."""
        ballast = [bytes(size) for size in range(512) for _ in range(1 + size % 5)], [object() for _ in range(99)]
        if hasattr(memory.libc, "mallopt"):
            memory.libc.mallopt(_PERTURB, differences.POISON ^ 0xFF)
        for make in (np.empty, np.empty_like):  # NumPy keeps its small blocks from the C library
            self._replace(make, _poisoning(make))
        sys.setprofile(self._note_call)
        sys.settrace(self._note_error)
        yield
        sys.settrace(None)
        sys.setprofile(None)
        del ballast

    def _note_call(self, frame: FrameType, event: str, callee: Any) -> None:
        if event == "c_call" and not str(frame.f_globals.get("__name__")).startswith(("tenfold.", "logging", "tqdm")):
            module, name = callee.__module__, callee.__name__
            if (module == "time" and name != "sleep") or name in _CLOCKS:
                self.influence = "it reads the clock"
            elif name in ("urandom", "getrandom"):
                self.influence = "it uses an unseeded generator"
            elif name == "id":
                self.influence = self.influence or "it uses the addresses of objects"
            elif module in ("posix", "select", "resource", "gc") or (name in _QUESTIONS and _is_system(callee)):
                self.influence = self.influence or "it asks the system"

    def _note_error(self, frame: FrameType, event: str, argument: Any) -> Any:
        frame.f_trace_lines = False
        if event == "exception" and issubclass(argument[0], OSError | EOFError | MemoryError):
            self.influence = "NumPy would pass the budget of memory" if argument[0] is MemoryError else "it reads input"
        return self._note_error

    def _gain(self, turns: int | None) -> float:
        """The ratio of the best times, or 0 if native code leaves some of the work to Python."""
        subject, compiled = self.subject, self.compiled
        assert compiled is not None
        cells = [*subject.loop_run.cells.values()] if isinstance(subject, LoopSubject) else []
        first = [*map(contents, cells)]

        def timed(run: Callable[[], Any]) -> float:
            for cell, value in zip(cells, first, strict=True):
                fill(cell, value)
            start = time.perf_counter()
            try:
                result = run()
            except Leave:
                result = None
            seconds = time.perf_counter() - start
            if type(result) is not Outcome:
                return seconds
            is_finished = result.has_exits and compiled.exits[result[0]].reason is None and result[-1] is None
            return seconds if is_finished else math.inf

        inputs = [cells[at - 1] if cells and at in subject.owner.handed else x for at, x in enumerate(self.inputs)]
        ours = min([timed(functools.partial(compiled.entry, *inputs)) for _ in range(_REPEATS)])
        trampolines.detach_all()
        with options.options(compile="never"):
            plain = subject.plain(turns)
            return min([timed(plain) for _ in range(_REPEATS)]) / ours


def _is_system(method: Any) -> bool:
    return any([cls.__module__ in ("_io", "_random") for cls in type(method.__self__).__mro__])


def _poisoning(make: Callable[..., Any]) -> Callable[..., Any]:
    def poisoned(*arguments: Any, **keywords: Any) -> Any:
        made = make(*arguments, **keywords)
        if type(made) is np.ndarray and not made.dtype.hasobject:
            ctypes.memset(made.ctypes.data, differences.POISON, made.nbytes)
        return made

    return poisoned


def _nudge(value: Any, seed: int) -> Any:
    """Raise a floating array in place by up to 4 ULP. Whole numbers stay, since they may be labels or exact zeros."""
    if type(value) is np.ndarray and value.dtype.kind in "fc" and value.flags.writeable:
        steps = np.resize((np.arange(seed, seed + 1009) ** 2 % 1009 % 5).astype(value.real.dtype), value.shape)
        with np.errstate(all="ignore"):
            np.multiply(value, 1 + np.finfo(value.dtype).eps * steps, out=value, where=value != np.rint(value))
    return value


def _nudging(function: Callable[..., Any], seed: int) -> Callable[..., Any]:
    return lambda *arguments, **keywords: _nudge(function(*arguments, **keywords), seed)


def _widened(value: Any) -> Any:
    is_narrow = type(value) is np.ndarray and value.dtype in (np.float16, np.float32, np.complex64)
    return value.astype(np.result_type(value, np.float64)) if is_narrow else value

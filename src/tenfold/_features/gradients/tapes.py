"""The state of a call that is being differentiated.

Its nodes depend on slots, so nothing computes them and they keep their history. When the code needs a value, to branch
or to print, a copy of the graph is computed on the real arguments.
"""

from __future__ import annotations

import contextlib
import dis
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array
from tenfold._base.errors import GradientError, TraceError
from tenfold._base.errstate import IGNORING
from tenfold._base.source import caller, describe
from tenfold._compiler.frontend.source import why_unreadable
from tenfold._compiler.ownership import is_users
from tenfold._features.gradients import composites, reverse, steps
from tenfold._features.gradients.terms import is_inexact
from tenfold._graph import slots
from tenfold._graph.elementwise import strong
from tenfold._graph.node import Node
from tenfold._graph.recording import Tiles, has_tiles, record_like
from tenfold._runtime import holders
from tenfold._runtime.evaluation import data_of, evaluate_unasked
from tenfold._tensor.operands import are_traced, as_node
from tenfold._tensor.tensor import Tensor, wrap, wrap_array
from tenfold._tracing.values import leaves, mapped

_REMAINDER = (dis.opmap["BINARY_OP"], 6)  # the instruction for `%`
_LONGEST_COPY = 256  # nodes that are copied before those of the live tensors are computed, and drop their history


def _is_formatting(source: Any) -> bool:
    """Whether a string's `%` is reading a tensor. An ndarray's would ask for an array, not for a float."""
    if source is None or tuple(source[0].co_code[source[1] : source[1] + 2]) != _REMAINDER:
        return False
    return any([frame.f_code is Tensor.__float__.__code__ for frame, _ in traceback.walk_stack(sys._getframe())])


def _is_safe(x: Any) -> bool:
    """Whether a result of NumPy's either holds no floats, or can be marked as having no derivative."""
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind in "biuSU" or (type(x) is np.ndarray and dtypes.is_supported(x.dtype))
    return x is None or isinstance(x, Tensor | str | int | float | complex | np.dtype | type)


def _users_line() -> str:
    """The nearest line outside installed libraries, and the function of one that it calls."""
    library = ""
    for frame, line in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if is_users(frame.f_code.co_filename, module):
            return f"{frame.f_code.co_filename}:{line}{library}"
        if not module.startswith("tenfold"):
            library = f", through {module.partition('.')[0]}'s {frame.f_code.co_name},"
    return describe(caller())


def _unread_caller() -> str:
    """A sentence about a running function that has no stand-ins, and gives its helpers none, or else ""."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if why := why_unreadable(frame.f_code):
            return (
                f" tenfold could not read {frame.f_code.co_name}, since {why}. In it and in what it calls, "
                "make arrays with ten.zeros or ten.array, and use NumPy's functions, not those of math or SciPy."
            )
        if frame.f_globals.get("__name__") == f"{__package__}.transforms":
            break
    return ""


def _lost_gradient() -> str:
    """The message for a value that leaves the graph. The cures that the stack points to come before the guesses."""
    line = _users_line()
    column = " Convert pandas data with .to_numpy() before you compute with it." * ("through pandas's" in line)
    library = f" If the line calls another library, {steps.CURE[0].lower()}{steps.CURE[1:]}"
    guesses = (
        " If the line writes to an array from outside the function, make that array inside it, or a copy,"
        " and assign it to a variable."
        " If it uses a list as an array, pass the list to np.array first."
        " If it calls float(), item() or tolist(), leave that out."
    )
    return (
        f"{line} turns a value that is being differentiated into a plain number or ndarray, so its gradient would be "
        f"lost.{column}{_unread_caller()}{library + guesses if ', through ' in line else guesses + library}"
    )


class Tape:
    def __init__(self, values: Sequence[Node], has_values: bool) -> None:
        self.values = [strong(Tiles.dense(node) if has_tiles([node]) else node) for node in values]
        self.slots = [reverse.slot_like(node) for node in self.values]
        self.outer: Tape | None = slots.taping.tape  # type: ignore[assignment]
        self.has_values: bool = has_values and (self.outer is None or self.outer.has_values)
        self.escape: GradientError | None = None  # kept, since the code or NumPy may catch it and go on
        self.numbers: list[Tensor] = []  # the results of float()
        self._bound: dict[Node, Node] = {
            **(self.outer._bound if self.outer else {}),
            **dict(zip(self.slots, self.values, strict=True)),
        }
        # For some nodes: a copy on the real arguments, and whether the node changes smoothly with any of them.
        self._copies: dict[Node, tuple[Node, bool]] = {}
        self._uncomputed = 0

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Afterwards the slots are the arguments, so tensors that the call has left behind are ordinary ones."""
        slots.open_tapes.append(self)
        try:
            slots.taping.tape = self
            yield
        finally:
            slots.taping.tape = self.outer
            slots.open_tapes.remove(self)
            for slot, value in zip(self.slots, self.values, strict=True):
                reverse.bind(slot, value)
            reverse.release(holders.pending_roots())

    def _copied(self, roots: Sequence[Node]) -> dict[Node, tuple[Node, bool]]:
        copies, nodes = dict(self._copies), list(dict.fromkeys(roots))
        seen = set(nodes)
        for node in nodes:
            if node not in copies and node.data is None:
                fresh = [x for x in ([self._bound[node]] if node in self._bound else node.inputs) if x not in seen]
                seen.update(fresh)
                nodes += dict.fromkeys(fresh)
        for node in sorted([x for x in nodes if x not in copies], key=lambda x: x.serial):
            if node in self._bound:
                copies[node] = copies.get(value := self._bound[node], (value,))[0], True
            elif any([x in copies for x in node.inputs]):
                inputs, are_smooth = zip(*[copies.get(x, (x, False)) for x in node.inputs], strict=True)
                copy = record_like(node, inputs)
                if type(node.source) is tuple:  # the node itself will give any warning
                    copy.source = (*node.source[:2], IGNORING)
                copies[node] = copy, any(are_smooth) and reverse.passes_gradients(node)
                self._uncomputed += 1
        return copies

    def look(self, node: Node) -> tuple[Node, bool]:
        """A node with the same value that can be computed, and whether a gradient would flow through the original."""
        if not self.has_values:
            raise TraceError(f"{describe(caller())} needs the value of an array, which has none while it is traced")
        # Only live tensors can be operands from now on, so only their copies are kept.
        copies = self._copied(roots := [*holders.pending_roots(), node])
        self._copies = {x: copies[x] for x in roots if x in copies}
        del copies
        if self._uncomputed > _LONGEST_COPY:
            self._uncomputed = 0
            evaluate_unasked([copy for copy, _ in self._copies.values()], None)
        return self._copies.get(node, (node, False))

    def refuse(self, what: str) -> GradientError:
        error = GradientError(what)
        self.escape = self.escape or error
        return error

    def _unknown(self, name: str) -> GradientError:
        return self.refuse(f"{name} at {describe(caller())} has no known derivative. {steps.CURE}")

    def read(self, node: Node) -> Array:
        copy, is_smooth = self.look(node)
        if is_smooth and not _is_formatting(caller()):
            raise self.refuse(_lost_gradient())
        with suspended():
            return data_of(copy)

    def call(self, function: Any, arguments: Any, keywords: Any) -> Any:
        ours = composites.FUNCTIONS.get(function)
        if ours is None or not are_traced(leaves([arguments, keywords])):
            return NotImplemented
        return ours(*arguments, **keywords) if composites.accepts(ours, arguments, keywords) else NotImplemented

    def call_at_once(self, name: str, run: Callable[..., Any], arguments: Any, keywords: Any, written: Any) -> Any:
        if (found := self.call(name, arguments, keywords)) is not NotImplemented:
            return found
        traced = [x for x in leaves([arguments, keywords]) if type(x) is Tensor and are_traced([x])]
        if not traced or not self.has_values:
            return NotImplemented
        looks = {id(x): self.look(x._read()) for x in traced}
        sources = [x._read() for x in traced if looks[id(x)][1]]
        if any([x is not None and (sources or id(x) in looks) for x in written]):
            raise self.refuse(f"{name} at {describe(caller())} writes to an array, and has no known derivative.")
        # A file or a callback could pass the values on unseen.
        calls_back = any([callable(x) and not isinstance(x, type) for x in leaves([arguments, keywords])])
        if sources and (name.startswith("save") or (calls_back and not name.startswith("array2string"))):
            raise self._unknown(name)
        plain = {id(x): (wrap if x._is_scalar else wrap_array)(looks[id(x)][0]) for x in traced}
        with suspended():
            result = run(*mapped(lambda x: plain.get(id(x), x), [arguments, keywords]))

        if sources and not all(map(_is_safe, leaves(result))):
            raise self._unknown(name)

        def marked(x: Any) -> Any:
            is_number = type(x) in (float, complex) or (isinstance(x, Tensor | np.ndarray) and is_inexact(x.dtype))
            return wrap(steps.opaque(name, as_node(x), sources)) if is_number else x

        return mapped(marked, result) if sources else result

    def number(self, x: Tensor) -> Tensor:
        """What `float` gives: a 0-d tensor that may be printed, compared or returned, but not computed with."""
        self.numbers.append(made := wrap(steps.opaque("float()", node := x.reshape(())._read(), [node])))
        return made


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    tape, slots.taping.tape = slots.taping.tape, None
    try:
        yield
    finally:
        slots.taping.tape = tape


def current() -> Tape | None:
    return slots.taping.tape  # type: ignore[return-value]

"""The state of one recording."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from types import CellType
from typing import Any, NamedTuple, TypeVar

from tenfold._base.dtypes import DType
from tenfold._compiler.frontend.source import FunctionSource
from tenfold._graph import slots
from tenfold._graph.node import Node
from tenfold._tensor.tensor import Tensor, wrap
from tenfold._tracing.script import Script
from tenfold._tracing.values import Break, Input, Ref, TracedArray

Handler = TypeVar("Handler", bound=Callable[..., Any])


class Rules(NamedTuple):
    """The limits and choices of one recording."""

    large: int  # the script itself does an operation on fewer elements than this
    most_turns: int  # the longest loop that is unrolled
    most_steps: int  # the most expressions that are evaluated
    is_skeleton: bool = False  # if so, arrays are never read, and may be tensors
    do_integers_vary: bool = False  # if not, an index is taken to be the same at each replay


@dataclass(eq=False)
class Frame:
    """The variables of one call or comprehension that is being interpreted."""

    source: FunctionSource
    function: Any  # the value that stands for the function
    globals: dict[str, Any]
    own: Collection[str]  # the names of its local variables
    variables: dict[str, Any] = field(default_factory=dict)
    parent: Frame | None = None  # whose variables a comprehension or a closure sees
    # For a function that Python is running: each variable's cell, and its index in the script's `given`.
    cells: Mapping[str, tuple[CellType, int]] = field(default_factory=dict)
    varying: Collection[str] = ()  # the variables that are assigned in the loop around the trace
    line: int = 0


class Effect(NamedTuple):
    """A line of the commit script. Its text has a `{}` for each value."""

    text: str
    values: tuple[Any, ...]


class Recorder:
    """All that one recording has found so far. The modules of `interpreter` fill in its tables and its `call`."""

    expressions: dict[type, Callable[[Recorder, Any], Any]] = {}  # noqa: RUF012
    statements: dict[type, Callable[[Recorder, Any], None]] = {}  # noqa: RUF012
    call: Callable[..., Any]  # calls any value, with a list of arguments and a dict of keywords

    frame: Frame

    def __init__(self, rules: Rules, package: str) -> None:
        self.rules, self.package, self.script = rules, package, Script()
        self.steps = self.depth = 0  # expressions evaluated so far, and the depth of calls
        self.repeats = 1  # how many times the loops that are being unrolled repeat the present statement

        self.loaded: dict[str, Any] = {}  # the value of each read, by its text in the script
        self.objects: dict[int, Ref | TracedArray] = {}  # the value for each outside object, by its id
        self.stores: dict[tuple[int, Any], Any] = {}  # the last value stored, by the owner's id and the name or key
        self.changed_classes: set[type] = set()  # the classes of the outside objects that are changed
        self.class_stores: set[str] = set()  # the names of the class attributes that are assigned
        self.appended: dict[int, list[Any]] = {}  # items appended to outside containers with no shadow, by id
        self.shadows: dict[int, Any] = {}  # copies of outside containers, which hold values
        self.effects: dict[Hashable, Effect] = {}

        self.inputs: list[Input] = []
        self.written: list[Input] = []
        self.apart: set[frozenset[Input]] = set()  # pairs that must not overlap
        self.numbers: dict[str, Node] = {}  # the slots of the script's numbers, by register
        self.draws: list[tuple[Callable[[], Any], Node]] = []  # each random number: what draws it, and its slot
        self.error_modes: dict[str, str] = {}  # the modes that a recorded `np.errstate` has set
        self.may_need_numpy = False  # whether the graph may meet an error that only NumPy can confirm
        self.is_exact = True  # whether the graph has NumPy's bits
        self.large_operations = self.reductions = 0  # the second counts scatters too
        self.risky: list[Node] = []  # the nodes at which NumPy could raise or warn
        self.numpy_seconds = 0.0  # the estimate of NumPy's time for the same work
        # The bytes that NumPy would be holding now and at its peak, beyond those that it held at the start. The first
        # is in a list so that each `Block` can share it.
        self.held, self.most_held = [0], 0
        self.printed: list[tuple[Any, Any]] = []  # the arguments and keywords of a skeleton's calls of `print`

    def evaluate(self, node: ast.expr) -> Any:
        self.steps += 1
        if self.steps > self.rules.most_steps:
            raise Break("it is too long")
        if type(node) not in self.expressions:
            raise Break(f"`{ast.unparse(node)}` is not recorded")
        frame = self.frame
        outer, frame.line = frame.line, node.lineno
        value = self.expressions[type(node)](self, node)
        frame.line = outer
        return value

    def block(self, statements: list[ast.stmt]) -> None:
        for node in statements:
            self.frame.line = node.lineno
            if type(node) not in self.statements:
                raise Break(f"`{ast.unparse(node).split()[0].rstrip(':')}` is not recorded")
            self.statements[type(node)](self, node)

    @property
    def is_skeleton(self) -> bool:
        return self.rules.is_skeleton

    def draw(self, take: Callable[[], Any], dtype: DType) -> Tensor:
        """A random number, which `take` draws anew for each replay."""
        self.draws.append((take, slots.slot((), dtype, label="a random number")))
        return wrap(self.draws[-1][1])

    @property
    def location(self) -> str:
        """The "file:line" that is being recorded."""
        return f"{self.frame.source.code.co_filename if self.frame.source else None}:{self.frame.line}"


def expression(*kinds: type) -> Callable[[Handler], Handler]:
    """A decorator that registers the handler for these classes of expression."""
    return lambda function: Recorder.expressions.update(dict.fromkeys(kinds, function)) or function


def statement(*kinds: type) -> Callable[[Handler], Handler]:
    """A decorator that registers the handler for these classes of statement."""
    return lambda function: Recorder.statements.update(dict.fromkeys(kinds, function)) or function

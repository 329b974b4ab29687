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
    large: int  # elements, below which the script does an operation itself
    most_turns: int  # of a loop
    most_steps: int  # of the interpreter
    is_strict: bool = False  # for a skeleton: arrays are never read, and may be tensors
    do_integers_vary: bool = False  # if not, an index is taken to be the same at each replay


@dataclass(eq=False)
class Frame:
    source: FunctionSource
    function: Any  # a value
    globals: dict[str, Any]
    own: Collection[str]
    variables: dict[str, Any] = field(default_factory=dict)
    parent: Frame | None = None  # whose variables a comprehension or a closure sees
    # For a function that Python is running: each variable's cell, and its place among those that the script is given.
    cells: Mapping[str, tuple[CellType, int]] = field(default_factory=dict)
    varying: Collection[str] = ()
    line: int = 0


class Effect(NamedTuple):
    """A line of the last script. Its text has a `{}` for each value."""

    text: str
    values: tuple[Any, ...]


class Recorder:
    expressions: dict[type, Callable[[Recorder, Any], Any]] = {}  # noqa: RUF012
    statements: dict[type, Callable[[Recorder, Any], None]] = {}  # noqa: RUF012
    call: Callable[..., Any]  # of any value, with a list of arguments and a dict of keywords

    frame: Frame

    def __init__(self, rules: Rules, package: str) -> None:
        self.rules, self.package, self.script = rules, package, Script()
        self.steps = self.depth = 0
        self.repeats = 1  # of the present statement, by the loops that are being unrolled

        self.loaded: dict[str, Any] = {}  # by the text that reads it
        self.objects: dict[int, Ref | TracedArray] = {}  # by id
        self.stores: dict[tuple[int, Any], Any] = {}  # by an object's id, and an attribute's name or a key
        self.changed_classes: set[type] = set()
        self.class_stores: set[str] = set()
        self.appended: dict[int, list[Any]] = {}
        self.shadows: dict[int, Any] = {}  # copies of outside containers, which hold values
        self.effects: dict[Hashable, Effect] = {}

        self.inputs: list[Input] = []
        self.written: list[Input] = []
        self.apart: set[frozenset[Input]] = set()  # pairs that must not overlap
        self.numbers: dict[str, Node] = {}  # the slots of the script's numbers, by register
        self.draws: list[tuple[Callable[[], Any], Node]] = []
        self.error_modes: dict[str, str] = {}  # those that a recorded `np.errstate` has set
        self.may_need_numpy = False  # to tell whether an error is real
        self.is_exact = True  # whether the graph has NumPy's bits
        self.large_operations = self.reductions = 0  # the second counts scatters too
        self.risky: list[Node] = []  # those at which NumPy could raise or warn
        self.numpy_seconds = self.blas_seconds = 0.0  # the second is a part of the first
        self.held, self.most_held = [0], 0  # bytes, beyond those that NumPy held at the start
        self.printed: list[tuple[Any, Any]] = []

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
    def is_strict(self) -> bool:
        return self.rules.is_strict

    def draw(self, take: Callable[[], Any], dtype: DType) -> Tensor:
        """A number that is taken anew for each replay."""
        self.draws.append((take, slots.slot((), dtype, label="a random number")))
        return wrap(self.draws[-1][1])

    @property
    def place(self) -> str:
        return f"{self.frame.source.code.co_filename if self.frame.source else None}:{self.frame.line}"


def expression(*kinds: type) -> Callable[[Handler], Handler]:
    return lambda function: Recorder.expressions.update(dict.fromkeys(kinds, function)) or function


def statement(*kinds: type) -> Callable[[Handler], Handler]:
    return lambda function: Recorder.statements.update(dict.fromkeys(kinds, function)) or function

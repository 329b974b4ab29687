"""The three kinds of compiled code, each with the plain Python that does the same."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np

from tenfold._compiler import SUBSTITUTES, as_written, cursors
from tenfold._compiler.frontend import rewriting, trees
from tenfold._compiler.frontend.source import FunctionSource
from tenfold._compiler.tiers.hooks import Hooks
from tenfold._compiler.tiers.resuming import contents
from tenfold._compiler.tiers.turns import Leave, LoopRun
from tenfold._features.checking import differences
from tenfold._features.checking.differences import Bound
from tenfold._features.checking.findings import Unchecked
from tenfold._features.checking.states import Named
from tenfold._features.fuse.decisions import Decision
from tenfold._features.fuse.statements import Statements
from tenfold._tracing.postponed import Postponed

_STEPS = frozenset(("floor", "ceil", "trunc", "round", "rint", "sign", "remainder", "fmod", "floor_divide"))


def _rewriter(source: FunctionSource) -> type[rewriting.Rewriter]:
    """Code that has called a substitute needs its hooks, which compile nothing on NumPy's side."""
    return rewriting.Rewriter if source.substitutes else rewriting.Plain


class Subject:
    """One run of compiled code."""

    kind: str
    owner: Any  # the region or the decision, which lasts from run to run
    function: Any  # the function that it is in
    extra_bytes = 0  # what NumPy is known to need for temporaries
    is_exact = True

    def run(self) -> Any:
        """Run the compiled code, for real."""
        raise NotImplementedError

    def has_run(self, result: Any) -> bool:
        return True

    def turns(self, result: Any) -> int | None:
        """How many turns a loop ran, unless it ran to its end."""
        return None

    def plain(self, turns: int | None) -> Callable[[], Any]:
        """Something that does the same in plain Python, and gives a result of the same form as `run`."""
        raise NotImplementedError

    def variables(self) -> list[Named]:
        raise NotImplementedError

    def ending(self, result: Any, error: BaseException | None) -> list[Named]:
        if error is not None:
            return [("the outcome", type(error).__name__), ("the exception's arguments", error.args)]
        return [("the outcome", "no exception"), ("the result", result)]

    def bound(self, inputs: Sequence[Any]) -> Bound | None:
        """How far it may round differently, given the values that the compiled code is about to take."""
        return None


class LoopSubject(Subject):
    kind = "loop"

    def __init__(self, run: LoopRun, turn: int, may_compile: bool) -> None:
        self.loop_run, self.turn, self.may_compile = run, turn, may_compile
        self.owner, self.function = run.loop, run.function

    def run(self) -> Any:
        return self.loop_run._enter(self.turn, self.may_compile)

    def has_run(self, result: Any) -> bool:
        return bool(result != (self.turn, True))

    def turns(self, result: Any) -> int | None:
        return None if result is None or result[0] is None else result[0] - self.turn

    def plain(self, turns: int | None) -> Callable[[], Any]:
        run, rewriter = self.loop_run, _rewriter(self.owner.source)
        rewriting.turns_code(self.owner.source, self.owner.loop, rewriter)  # now, so that compiling it is not timed

        def take_turns() -> tuple[int | None, bool]:
            goes_on = run._run_turns(itertools.islice(cursors.iterator_at(run.walk, self.turn), turns), rewriter, {})
            return self.turn + turns if goes_on and turns is not None else None, False

        return take_turns

    def variables(self) -> list[Named]:
        cells = self.loop_run.cells
        found = [(name, contents(cell)) for name, cell in cells.items() if not name.startswith(trees.HIDDEN)]
        return [*found, ("the loop's sequence", self.loop_run.walk if type(self.loop_run.walk) is np.ndarray else None)]

    def ending(self, result: Any, error: BaseException | None) -> list[Named]:
        if isinstance(error, Leave):
            return super().ending(error.value, error.error)
        if error is not None:
            return super().ending(None, error)
        return [("the outcome", "the loop's end" if result[0] is None else "another turn"), ("the result", None)]


class CallSubject(Subject):
    kind = "function"

    def __init__(self, hooks: Hooks, parameters: Sequence[Any], may_compile: bool) -> None:
        self.hooks, self.parameters, self.may_compile = hooks, parameters, may_compile
        self.owner, self.function = hooks.whole, hooks.function

    def run(self) -> Any:
        return self.hooks.call(self.parameters, self.may_compile, is_from_checker=True)

    def has_run(self, result: Any) -> bool:
        return result is not self.hooks

    def plain(self, turns: int | None) -> Callable[[], Any]:
        source = self.hooks.source
        function = self.hooks.version(rewriting.cold_code(source)) if source.substitutes else as_written(self.function)
        signature, given = source.node.args, dict(self.variables())
        arguments = [given[each.arg] for each in (*signature.posonlyargs, *signature.args)]
        arguments += given[signature.vararg.arg] if signature.vararg else ()
        keywords = {each.arg: given[each.arg] for each in signature.kwonlyargs}
        keywords |= given[signature.kwarg.arg] if signature.kwarg else {}
        return functools.partial(function, *arguments, **keywords)

    def variables(self) -> list[Named]:
        source = self.hooks.source
        return [*zip(source.parameters, self.parameters, strict=True)]


class TraceSubject(Subject):
    kind = "trace"

    def __init__(
        self,
        decision: Decision,
        statements: Statements,
        number: int,
        function: FunctionType,
        cells: tuple[CellType, ...],
        found: Any,
    ) -> None:
        assert decision.trace is not None
        self.owner, self.function, self.trace, self.found = decision, function, decision.trace, found
        self.source, self.cells = statements.source, dict(zip(statements.variables, cells, strict=True))
        self.block = [each for each in statements.all[number].following if each.number < decision.end]
        self.extra_bytes, self.is_exact = max(0, int(self.trace.numpy_bytes)), self.trace.is_exact

    def run(self) -> Any:
        return self.owner.run(tuple(self.cells.values()), *self.found)

    def has_run(self, result: Any) -> bool:
        return bool(result)

    def plain(self, turns: int | None) -> Callable[[], Any]:
        source, nodes = self.source, [each.node for each in self.block]
        # A `break` or a `continue` that is not taken still needs a loop around it.
        once = ast.Tuple([ast.Constant(0)], ast.Load())
        body = ast.For(trees.store(f"{trees.HIDDEN}once"), once, _Calling(source).block(nodes), [])
        free = [*source.code.co_freevars, *self.cells, rewriting.HOOKS]
        code = rewriting.compile_function(source, trees.parameters([]), [body], free)
        cells = {**self.cells, rewriting.HOOKS: CellType(Hooks(self.function))}
        return rewriting.instantiate(code, self.function, cells)

    def variables(self) -> list[Named]:
        """Those that may be read later, since a trace does not store the rest."""
        live = self.block[-1].live
        return [
            ("<temporary>" if name.startswith(trees.HIDDEN) else name, contents(cell))
            for name, cell in self.cells.items()
            if name in live
        ]

    def ending(self, result: Any, error: BaseException | None) -> list[Named]:
        return super().ending(None, error)

    def bound(self, inputs: Sequence[Any]) -> Bound | None:
        if self.trace.postpones or any([type(contents(cell)) is Postponed for cell in self.cells.values()]):
            raise Unchecked("NumPy would pass the budget of memory")
        if self.is_exact or self.trace.replay is None:
            return None
        graph = self.trace.replay.graph
        nodes = [each for each in graph.nodes if each.inputs]
        epsilons = [differences.epsilon_of(np.dtype(each.dtype)) for each in (*nodes, *graph.inputs)]
        floats = [x for x in inputs if isinstance(x, np.ndarray) and differences.epsilon_of(x.dtype)]
        has_steps = any(
            [
                getattr(node.detail, "name", "") in _STEPS
                or (not epsilon and any([differences.epsilon_of(np.dtype(x.dtype)) for x in node.inputs]))
                for node, epsilon in zip(nodes, epsilons, strict=False)
            ]
        )
        magnitude = max(map(differences.magnitude_of, floats), default=1.0)
        return Bound(max(epsilons, default=0.0), magnitude, max([x.size for x in graph.nodes], default=1), has_steps)


class _Calling(rewriting.Plain):
    """Copies a tree with no hooks but those that give tenfold's own functions their substitutes."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and SUBSTITUTES:
            return rewriting.Rewriter(self.source).visit(node)
        return super().visit(node)

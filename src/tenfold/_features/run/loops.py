"""Running a module's top-level loop as a function, which the compiler and the traces can take."""

from __future__ import annotations

import ast
import contextlib
import functools
import time
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from tenfold._base.options import setting
from tenfold._compiler import emptied_at_exit
from tenfold._compiler.cursors import UNBOUND
from tenfold._compiler.frontend import parsing, rewriting, trees
from tenfold._compiler.frontend.source import FunctionSource, Unreadable, register
from tenfold._compiler.tiers.hooks import Hooks
from tenfold._compiler.tiers.resuming import contents
from tenfold._features.fuse.dispatching import Dispatcher, Frame, Route
from tenfold._features.fuse.versions import ENTER
from tenfold._features.run import reaching
from tenfold._features.run.scopes import Scope

# These mean something else in a function, or are not allowed there.
_ONLY_AT_TOP = (ast.AnnAssign, ast.ClassDef, ast.Global, ast.Await, ast.AsyncFor, ast.AsyncWith)
_MOST_KEPT = 64
_MOST_SHORT_RUNS, _SHORT_RUN_SECONDS = 100, 1e-3  # starting a loop as a function takes up to 0.1 ms

# A loop starts again if it is inside another that runs as written.
_dispatchers: dict[ast.stmt, Dispatcher | None] = emptied_at_exit({})


class TopLevelLoops:
    """The top-level loops of one module, or of one cell of a notebook."""

    def __init__(self, source: bytes | ast.Module, filename: str) -> None:
        self.tree = source if isinstance(source, ast.Module) else parsing.parse(source, filename)
        self.is_interactive = self.tree is source  # whether any variable may be read later
        self.top = trees.walk(self.tree.body)
        self.offers: dict[ast.stmt, tuple[float, int]] = {}  # when each loop first started, and how often it has
        self.loops = {(x.lineno, x.col_offset): x for x in self.top if isinstance(x, ast.For | ast.While)}

    @functools.cached_property
    def scope(self) -> Scope:
        return Scope(self.tree)

    def prepare(self, position: tuple[int, int], names: dict[str, Any], code: CodeType) -> Callable[[], None] | None:
        """Something that runs a loop in these globals, or None if it must run as written."""
        if (loop := self.loops.get(position)) is None or setting("compile") == "never":
            return None
        if loop not in _dispatchers:
            if len(_dispatchers) >= _MOST_KEPT:
                _dispatchers.clear()
            _dispatchers[loop] = None
            with contextlib.suppress(Unreadable, SyntaxError, RecursionError):
                _dispatchers[loop] = Dispatcher(Route(is_asked_for=False), self._source(loop, names, code))
        dispatcher = _dispatchers[loop]
        first, count = self.offers.get(loop, (time.perf_counter(), 0))
        self.offers[loop] = first, count + 1
        is_petty = count > _MOST_SHORT_RUNS and time.perf_counter() - first < _SHORT_RUN_SECONDS * count
        if not dispatcher or (is_petty and not dispatcher.route.uses and not dispatcher.route.roundings):
            return None
        return functools.partial(_run, dispatcher, names)

    def _source(self, loop: ast.stmt, names: dict[str, Any], module: CodeType) -> FunctionSource:
        nodes = trees.walk([loop])
        if any([isinstance(x, _ONLY_AT_TOP) or (isinstance(x, ast.alias) and x.name == "*") for x in nodes]):
            raise Unreadable("it has a statement that belongs at the top level")
        if "f_locals" in self.scope.words | reaching.names_in_cells or reaching.are_frames_read():
            raise Unreadable("the program reads the variables of frames")
        assigned, own = trees.assigned_names(nodes), set[str]()
        if names.get("__name__") == "__main__" and not reaching.is_main_reached():  # others import any other module
            own = self.scope.locals_of(loop, assigned, reaching.names_in_cells)
        body: list[ast.stmt] = [ast.Global(sorted(assigned - own))] * bool(assigned - own)
        tree: Any = parsing.parse("def loop(): pass").body[0]
        tree.body = [*[trees.at(loop, each) for each in body], loop]
        flags = module.co_flags & parsing.ANNOTATIONS
        made = parsing.compile_quietly(ast.Module([ast.copy_location(tree, loop)], []), module.co_filename, flags)
        code = next(parsing.nested_codes(made)).replace(co_name="<module>", co_qualname="<module>")
        register(source := FunctionSource(code, names, tree))
        around = [x for x in self.top if isinstance(x, ast.stmt) and x is not loop and loop in ast.walk(x)]
        is_all_read = self.is_interactive or any([isinstance(x, ast.For | ast.While) for x in around])
        source.read_after = frozenset(own if is_all_read or not own else self.scope.read_outside(loop, own))
        if self.is_interactive or not all([isinstance(x, ast.If) for x in around]):
            source.read_after_errors = source.read_after
        return source


def _run(dispatcher: Dispatcher, names: dict[str, Any]) -> None:
    """Run a loop. Its variables move from the globals to its cells, and back however it ends."""
    source, cells = dispatcher.source, dict[str, CellType]()
    hooks = Hooks(function := FunctionType(source.code, names))

    def enter(variables: FunctionType) -> Frame:
        every = zip(dispatcher.statements.variables, variables.__closure__ or (), strict=True)
        for name, cell in [(name, cell) for name, cell in every if not name.startswith(trees.HIDDEN)]:
            if name in names:
                cell.cell_contents = names[name]
            cells[name] = cell
            names.pop(name, None)
        return Frame(dispatcher, function, hooks.adopt, variables)

    def leave() -> None:
        for name, value in [(name, contents(cell)) for name, cell in cells.items()]:
            is_postponed = type(value).__module__ == "tenfold._tracing.postponed"  # which may not be loaded
            if value is not UNBOUND and (not is_postponed or name in source.read_after):
                names[name] = value.force() if is_postponed else value

    try:
        rewriting.instantiate(dispatcher.code, function, {rewriting.HOOKS: CellType(hooks), ENTER: CellType(enter)})()
    except UnboundLocalError as error:
        failure = _as_for_a_global(error)
    else:
        return
    finally:
        try:
            leave()
        except KeyboardInterrupt:  # which must not leave the globals half restored
            leave()
            raise
    raise failure


def _as_for_a_global(error: UnboundLocalError) -> NameError:
    """The error that Python would have raised, if the variable that had no value is a global to the user."""
    last: Any = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    if last.tb_frame.f_code.co_name != "<module>" or not str(error).startswith("cannot access local variable '"):
        return error
    name = str(error).split("'")[1]
    made = NameError(f"name {name!r} is not defined", name=name)
    made.__context__ = error.__context__
    return made.with_traceback(error.__traceback__)

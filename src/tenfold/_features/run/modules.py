"""Rewriting a module, so that its functions get trampolines and its top-level loops can be compiled.

The functions' own code is exactly what Python makes. The new statements call the module's `ModuleHooks` through a
placeholder among the constants, so the module gets no new name, and its rewritten code can be cached.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from tenfold._compiler import has_tracer
from tenfold._compiler.frontend import faults
from tenfold._features.fuse import trampolines

_PLACEHOLDER = "<the hooks of tenfold run>"
_REFUSED = (ast.AnnAssign, ast.ClassDef, ast.Await, ast.Import, ast.ImportFrom)  # an import may be of NumPy
_INTROSPECTIVE = ("locals", "vars", "dir", "eval", "exec")
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def _hook(hooks: str, name: str) -> ast.expr:
    return ast.Attribute(ast.parse(hooks, mode="eval").body, name, ast.Load())


def _located(node: Any, origin: ast.stmt) -> Any:
    """Put a new node at the start of the line of `origin`."""
    for each in ast.walk(node):
        if "lineno" in each._attributes:
            line, column = origin.lineno, origin.col_offset
            vars(each).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
    return node


def rewrite(block: list[Any], hooks: str = repr(_PLACEHOLDER), is_top_level: bool = True) -> None:
    """Rewrite a module's statements in place. `hooks` is an expression that gives its `ModuleHooks`."""
    for number, node in enumerate(block):
        is_loop = isinstance(node, ast.For | ast.While)
        if isinstance(node, ast.FunctionDef):
            node.decorator_list.append(_located(_hook(hooks, "attach"), node))
        elif _may_run_as_written(node) if is_loop else not isinstance(node, ast.AsyncFunctionDef):
            for name in _BLOCKS:
                rewrite(getattr(node, name, []), hooks, is_top_level and not isinstance(node, ast.ClassDef))
        if is_top_level and is_loop:
            block[number] = _offered(node, hooks)


def _may_run_as_written(loop: ast.stmt) -> bool:
    """Whether a loop is likely to be refused, so that the loops inside it are worth offering by themselves."""
    return any([isinstance(x, _REFUSED) or getattr(x, "id", None) in _INTROSPECTIVE for x in ast.walk(loop)])


def _offered(loop: ast.For | ast.While, hooks: str) -> ast.stmt:
    """A statement that lets the hooks run a loop, and runs it as written if they do not."""
    position: list[ast.expr] = [ast.Constant(loop.lineno), ast.Constant(loop.col_offset)]
    failing = ast.ExceptHandler(None, None, [ast.Expr(ast.Call(_hook(hooks, "trim"), [], [])), ast.Raise()])
    running = ast.Try([ast.Expr(ast.Call(_hook(hooks, "run"), [], []))], [failing], [], [])
    offer = _located(ast.If(ast.Call(_hook(hooks, "takes"), position, []), [running], []), loop)
    offer.orelse = [loop]
    return offer  # type: ignore[no-any-return]


def compiled(source: bytes, filename: str) -> CodeType:
    """A module's rewritten code, with the placeholder in it. Errors and warnings are Python's own."""
    try:
        tree = compile(source, filename, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        rewrite(tree.body)  # type: ignore[attr-defined]
        return compile(tree, filename, "exec", dont_inherit=True)  # type: ignore[no-any-return, call-overload]
    except RecursionError:  # Python can compile deeper text than trees
        pass
    except SyntaxError as error:
        if "too many statically nested" not in error.msg:
            raise
    return compile(source, filename, "exec", dont_inherit=True)


def with_hooks(code: CodeType, hooks: ModuleHooks) -> CodeType:
    def filled(constant: Any) -> Any:
        if type(constant) is CodeType:
            return with_hooks(constant, hooks)
        return hooks if type(constant) is str and constant == _PLACEHOLDER else constant

    constants = tuple(map(filled, code.co_consts))
    is_same = all([old is new for old, new in zip(code.co_consts, constants, strict=True)])
    return code if is_same else code.replace(co_consts=constants)


class ModuleHooks:
    """What the rewritten code of one module calls."""

    attach, trim = staticmethod(trampolines.attach), staticmethod(trampolines.Trampoline.trim)

    def __init__(self, source: bytes | ast.Module) -> None:
        self.source = source  # a tree if it is a notebook's cell
        self._loops: Any = None
        self._refused: set[tuple[int, int]] = set()
        self._taken: list[Callable[[], None]] = []

    def takes(self, line: int, column: int) -> bool:
        """Whether `run` is to take the loop that is about to start."""
        if "numpy" not in sys.modules or (line, column) in self._refused or has_tracer():
            return False
        frame, loop = sys._getframe(1), None
        if frame.f_code.co_name == "<module>" and frame.f_locals is frame.f_globals:  # `%timeit` makes a function
            try:
                from tenfold._features.run.loops import TopLevelLoops

                self._loops = self._loops or TopLevelLoops(self.source, frame.f_code.co_filename)
                loop = self._loops.prepare((line, column), frame.f_globals, frame.f_code)
            except Exception as error:
                faults.report(error, f"{frame.f_code.co_filename}:{line}")
        if loop:
            self._taken.append(loop)
        else:
            self._refused.add((line, column))
        return bool(loop)

    def run(self) -> None:
        self._taken.pop()()

"""Which of a module's globals a top-level loop may keep in local variables while it runs.

A global costs a compiled loop an object and a dict for each assignment. It can be a local if only the module's top
level can reach it. Meanwhile it is missing from the globals, so code that reads it in an unforeseen way gets an error
rather than an old value.
"""

from __future__ import annotations

import ast
import builtins
import dis
import re
from collections.abc import Iterable
from types import CodeType
from typing import Any

from tenfold._compiler.frontend import parsing, trees
from tenfold._compiler.frontend.source import consumed_closures

# Code with one of these words may reach any global without naming it, or tell a global from a local.
_REFLECTIVE = frozenset(
    """
    globals vars locals dir eval exec modules __main__ __globals__ f_globals f_locals _getframe currentframe getmodule
    import_module __import__ user_ns breakpoint set_trace embed interact dump_session dump_module evaluate query
    numexpr NameError
    """.split()  # noqa: SIM905
)
_HARMLESS = ("print", "run_cell_magic", "run_line_magic")  # the code of a magic is read as a cell of its own
_MAY_BE_CODE = re.compile(r"[(~@]|import")  # as in `timeit("f(x)")`, `ols("y ~ x")` and `query("a > @x")`


def _words(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that some nodes mention, even as attributes or in imports."""
    found: set[str] = set()
    for node in nodes:
        match node:
            case ast.Name(word) | ast.Attribute(_, word) | ast.alias(word) | ast.ImportFrom(str(word)):
                found.add(word)
            case ast.Global(words):
                found.update(words)
    return found


def _words_in_strings(nodes: list[ast.AST]) -> set[str]:
    docstrings = {each.value for each in nodes if isinstance(each, ast.Expr)}
    calls = [each for each in nodes if isinstance(each, ast.Call)]
    prints = [each for each in calls if getattr(each.func, "id", getattr(each.func, "attr", "")) in _HARMLESS]
    printed = {
        part
        for call in prints
        for each in call.args
        for part in (each, getattr(each, "left", None), *getattr(each, "values", ()))
    }
    texts = [x.value for x in nodes if isinstance(x, ast.Constant) and x not in docstrings and x not in printed]
    words = {word for x in texts if type(x) is str and _MAY_BE_CODE.search(x) for word in re.findall(r"\w+", x)}
    return words - {"evaluate", "query", "modules", "interact", "dir"}  # these are common in prose


def globals_of_code(code: CodeType) -> set[str]:
    """The globals that some code uses, and any reflective word that it has as an attribute or in an import."""
    found: set[str] = set()
    for each in (code, *parsing.nested_codes(code)):
        found |= {*_REFLECTIVE, "get_ipython"}.intersection(each.co_names)
        found |= {x.argval for x in dis.get_instructions(each) if x.opname.endswith(("_GLOBAL", "_NAME", "_GLOBALS"))}
    return found


class Scope:
    """What a module's text says of who can reach its globals."""

    def __init__(self, tree: ast.Module) -> None:
        self.nodes = list(ast.walk(tree))
        consumed = {inner for x in self.nodes if isinstance(x, ast.Call) for inner in consumed_closures(x)}
        top = trees.walk(tree.body)
        closures = [x for x in top if isinstance(x, (*trees.DEFINITIONS, ast.GeneratorExp)) and x not in consumed]
        self.words = _words(self.nodes)
        # The names that code which runs later, or elsewhere, may use. One `globals()` may be kept for any time.
        self.shared = _words_in_strings(self.nodes).union(*map(_globals_of, closures), self.words & _REFLECTIVE)
        self.shared |= {x.name for x in closures if hasattr(x, "name")}  # so that they can be pickled

    def locals_of(self, loop: ast.stmt, assigned: set[str], elsewhere: set[str]) -> set[str]:
        """Those of the names that a loop assigns which can be its locals. Other code may use the names `elsewhere`."""
        if not {*_REFLECTIVE, "get_ipython"}.isdisjoint(self.shared | elsewhere | _words(ast.walk(loop))):
            return set()
        return {name for name in assigned - self.shared - elsewhere - vars(builtins).keys() if name[:2] != "__"}

    def read_outside(self, loop: ast.stmt, names: set[str]) -> set[str]:
        """Those of the names that the rest of the module may read."""
        inside = set(ast.walk(loop))
        return names & _words([each for each in self.nodes if each not in inside])


def _globals_of(closure: Any) -> set[str]:
    """The names that a function, a class or a generator expression may use from its module."""
    module = ast.Module([closure if isinstance(closure, ast.stmt) else trees.at(closure, ast.Expr(closure))], [])
    try:
        return globals_of_code(parsing.compile_quietly(module, "<scope>", 0))
    except SyntaxError:  # it has an `await`
        return _words(ast.walk(closure))

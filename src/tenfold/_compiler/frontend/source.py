"""A function's normalised tree, its variables, and what has been learnt about it while it ran."""

from __future__ import annotations

import ast
import builtins
import collections
import functools
import inspect
import sys
import weakref
from collections.abc import Collection, Hashable
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tenfold._backends import spreading
from tenfold._compiler import SUBSTITUTES, emptied_at_exit, looks_at_the_stack, written_code
from tenfold._compiler.frontend import faults, kinds, parsing, trees
from tenfold._compiler.frontend.normalising import Normaliser

# These depend on the frame that they run in, or on reference counts.
_INTROSPECTIVE = frozenset(("locals", "vars", "dir", "eval", "exec", "breakpoint", "warn", "bmat"))
_INTROSPECTIVE_ATTRIBUTES = frozenset(("getrefcount", "resize", "warn", "set_trace", "bmat"))
_EVALUATORS = {"evaluate": "numexpr", "eval": "pandas", "query": "pandas"}  # these look up names in the caller's frame
# These are done with a generator expression, or a key function, by the time that they return.
_CONSUMERS = frozenset(("sum", "min", "max", "any", "all", "list", "tuple", "set", "dict", "sorted"))
_CONSUMING_METHODS = frozenset(("sort", "join", "fsum", "prod", "fromiter"))
_COMMON_METHODS = {name for cls in (list, dict, set, str, collections.deque, np.ndarray) for name in vars(cls)}
_COMMON_METHODS.remove("update")  # `update` is more often the user's own method, at the heart of a simulation
_OPERATIONS = (ast.Subscript, ast.BinOp)
_UNIQUE = ("None", "True", "False", "type(")  # how an expression starts if its value is a singleton or a class
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
MOST_SOURCES = 1024


class TreePosition(NamedTuple):
    """Where a statement is in the tree: it is `block[number]`, in a block of `parent`."""

    parent: ast.stmt | None
    block: list[ast.stmt]
    number: int


class Unreadable(Exception):
    """A function that must run as it is. The message says why."""


def is_closure(node: ast.AST) -> bool:
    return isinstance(node, (*trees.DEFINITIONS, ast.GeneratorExp))


def consumed_closures(node: ast.Call) -> list[ast.expr]:
    """The generator expression and key function among a call's arguments, if they cannot outlive the call."""
    if getattr(node.func, "id", None) not in _CONSUMERS and getattr(node.func, "attr", None) not in _CONSUMING_METHODS:
        return []
    keys = [each.value for each in node.keywords if each.arg == "key" and isinstance(each.value, ast.Lambda)]
    return [*[each for each in node.args[:1] if isinstance(each, ast.GeneratorExp)], *keys]


def is_plain_errstate(statement: ast.stmt) -> bool:
    """Whether it looks like `with np.errstate(...)`, with constant modes, around statements that need no pause."""
    match statement:
        case ast.With([ast.withitem(ast.Call(ast.Name("errstate") | ast.Attribute(_, "errstate"), [], modes), None)]):
            are_constant = all([each.arg and isinstance(each.value, ast.Constant) for each in modes])
            jumps = (ast.For, ast.Break, ast.Continue, ast.Try, ast.With)
            return are_constant and not any([isinstance(each, jumps) for each in trees.walk(statement.body)])
    return False


def _may_evaluate(owner: ast.expr, name: str, text: ast.expr) -> bool:
    """Whether a call of `eval`, `evaluate` or `query` may be pandas' or numexpr's, and not the user's own method."""
    if isinstance(text, ast.Constant | ast.JoinedStr):
        return isinstance(getattr(text, "value", ""), str)
    return _EVALUATORS[name] in sys.modules and getattr(owner, "id", None) != "self"


def _first_name(node: ast.expr) -> str:
    """The name that a chain of attributes starts from, or "" if it starts from anything else."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _module_named(node: ast.expr, names: dict[str, Any]) -> ModuleType | None:
    """The module that a global, or a chain of attributes of one, holds now."""
    if isinstance(node, ast.Attribute):
        found = (parent := _module_named(node.value, names)) and vars(parent).get(node.attr)
    else:
        found = names.get(getattr(node, "id", ""))
    return found if isinstance(found, ModuleType) else None


def _may_be_spread(function: ast.expr, names: dict[str, Any]) -> bool:
    value = names.get(_first_name(function))
    if isinstance(function, ast.Attribute):
        return function.attr in spreading.NAMES and type(value) is ModuleType and value.__name__.startswith("numpy")
    return spreading.is_spread(value)


def _identity_tests(nodes: list[ast.AST]) -> list[tuple[ast.Compare, list[ast.expr]]]:
    """Each use of `is`, with its two operands."""
    comparisons = [each for each in nodes if isinstance(each, ast.Compare)]
    links = [(each, at, op) for each in comparisons for at, op in enumerate(each.ops)]
    return [(x, [x.left, *x.comparators][at : at + 2]) for x, at, op in links if isinstance(op, ast.Is | ast.IsNot)]


def _is_never_remade(node: ast.expr, names: dict[str, Any]) -> bool:
    """Whether an expression's text, or a global's present value, shows that it is neither a number nor a tuple."""
    text = ast.unparse(node)
    first, *attributes = text.split(".")
    value = names.get(first, vars(builtins).get(first, 0))
    for name in attributes:
        value = vars(value).get(name, 0) if isinstance(value, ModuleType | type) else 0
    return text.startswith(_UNIQUE) or not kinds.is_remade(kinds.kind_of(value))


class FunctionSource:
    """What the compiler knows of one code object. All functions that have this code share it.

    Making one raises `Unreadable` if the function cannot safely be rewritten.
    """

    def __init__(self, code: CodeType, names: dict[str, Any], tree: ast.FunctionDef | None = None) -> None:
        if code.co_flags & _SUSPENDS:
            raise Unreadable("it is a generator or a coroutine")
        if (found := (tree, tree) if tree else parsing.find(code, names)) is None:
            raise Unreadable("its source is missing, or is not what is running")
        self.code = code
        # If this still holds the globals at exit, Python clears them only as long as their module is alive too.
        self.module = sys.modules.get(str(names.get("__name__")))
        self.node, top = found
        node = self.node
        body: list[ast.stmt]
        body = node.body if isinstance(node, ast.FunctionDef) else [trees.at(node.body, ast.Return(node.body))]
        originals = trees.walk(body) if any([type(each) is ast.Global for each in trees.statements(node)]) else []
        self.globals = {name for each in originals if isinstance(each, ast.Global) for name in each.names}
        self.parameters = trees.parameter_names(node.args)
        # A call with this many positional arguments needs no binding. It is -1 if every call needs binding.
        self.simple_count = code.co_argcount if code.co_argcount == len(self.parameters) else -1
        normaliser = Normaliser(_class_of(node, top), (*self.parameters, None)[0], {*self.globals, *code.co_freevars})
        named = [each for each in map(names.get, code.co_names) if type(each) is FunctionType]
        if any([each.__module__ == "numexpr.necompiler" for each in named]):  # whatever name it was imported by
            raise Unreadable("it calls numexpr")
        self._refuse_introspection(normaliser, names)
        self.body = normaliser.block(body)
        nodes = trees.walk(self.body)
        self.assigned = trees.assigned_names(nodes)
        self.variables = sorted({*self.parameters, *self.assigned} - normaliser.outside)

        consumed = {inner for each in nodes if isinstance(each, ast.Call) for inner in consumed_closures(each)}
        self.closures = {each for each in nodes if is_closure(each) and each not in consumed}
        captured = {each.id for closure in self.closures for each in ast.walk(closure) if isinstance(each, ast.Name)}
        # Variables that a closure may read or write at any time. They stay in their cells.
        self.shared = frozenset(captured & {*code.co_cellvars} & {*self.variables})
        self.rebound = {name for each in trees.statements(top) if isinstance(each, ast.Nonlocal) for name in each.names}
        self.loops = [each for each in nodes if isinstance(each, ast.For)]
        # The nodes of each loop, and under None those of the whole body.
        self.nodes_in: dict[ast.AST | None, list[ast.AST]] = {
            None: nodes,
            **{loop: trees.walk([loop]) for loop in self.loops},
        }
        self.assigned_in = {
            root: trees.assigned_names(found) if root else self.assigned for root, found in self.nodes_in.items()
        }
        self.calls = [each for each in nodes if isinstance(each, ast.Call)]
        self.imported = trees.assigned_names([each for each in nodes if isinstance(each, ast.alias)])
        self.library_calls = {each for each in self.calls if self._is_library(each.func, names)}
        self.named_in_expressions = {each.target.id for each in nodes if isinstance(each, ast.NamedExpr)}
        operands = {part for each in nodes if isinstance(each, _OPERATIONS) for part in trees.children(each)}
        # Names that are used other than as operands. For the rest, a view may be made anew at each use.
        self.escaping = {each.id for each in nodes if isinstance(each, ast.Name) and each not in operands}
        self.helper_calls = {*self.calls} - self.library_calls
        self.spread_calls = {each for each in self.library_calls if _may_be_spread(each.func, names)}
        self.helper_lines = {each.lineno for each in self.helper_calls | self.spread_calls}
        outer = {name: names[name] for name in {*code.co_names} & names.keys() - {*self.variables}}
        tests = _identity_tests(nodes)
        self.identity_tests = [(x, pair) for x, pair in tests if not any([_is_never_remade(y, outer) for y in pair])]
        self.size = len(nodes)
        self.positions: dict[ast.stmt, TreePosition] = {}
        self._note_positions(None, self.body)
        for loop in self.loops:
            if loop not in self.positions:  # it is inside a `with` or a handler
                self._note_positions(None, [loop])

        self.seen: dict[Any, set[Any]] = {}  # the kinds that a node has given, where they cannot be inferred
        self.demoted: dict[ast.AST, str] = {}  # operations that are left to Python since they kept exiting, and why
        # The variables that are read from outside after it ends, or after it raises, as those of a top-level loop are.
        self.read_after = self.read_after_errors = frozenset[str]()
        self.unfused: dict[int, str] = {}  # the lines at which a trace had to end, and why
        self.is_probed = False  # once it has been probed, a call or a loop that `seen` lacks has never run
        self.substitutes = False  # whether it has called one of `SUBSTITUTES`, directly or not
        self.regions: Any = None  # its `tiers.hooks.Regions`, once it has run
        self.unrolled: dict[Any, Any] = {}  # the sources and functions that `unrolling` has made from this
        # In an unrolled source, the original node that each new one stands for.
        self.origins: dict[ast.AST, ast.AST] = {}
        self.generated: dict[Any, CodeType] = {}  # the code that `rewriting` has made from it

    @functools.cached_property
    def numbers(self) -> dict[ast.AST, int]:
        return {node: number for number, node in enumerate(self.nodes_in[None])}

    @functools.cached_property
    def parents(self) -> dict[Any, ast.AST]:
        return {child: node for node in self.nodes_in[None] for child in trees.children(node)}

    def handed_to(self, loop: ast.For) -> list[str]:
        """The variables whose values a loop's native code may take out of their cells, since it assigns to them."""
        return [name for name in self.variables if name in self.assigned_in[loop] and name not in self.shared]

    def has_run(self, loop: ast.For) -> bool:
        """Whether a probe or an exit has reached a loop. Before any probe, every loop counts as reached."""
        return not self.is_probed or self.item_key(loop) in self.seen

    def item_key(self, loop: ast.For | ast.comprehension) -> Hashable:
        """The key in `seen` for the kinds of a loop's items."""
        return self.origins.get(loop.iter, loop.iter), "item"

    def has_safe_identities(self, safe: Collection[ast.AST]) -> bool:
        """Whether no `is` test can compare two numbers or tuples, which native code makes anew."""

        def is_seen_safe(node: ast.expr) -> bool:
            return bool(self.seen.get(node)) and not any(map(kinds.is_remade, self.seen[node]))

        return all([test in safe or any(map(is_seen_safe, pair)) for test, pair in self.identity_tests])

    def is_only_passed_on(self, name: str) -> bool:
        """Whether each use of a variable is as `**name` in a call."""
        uses = [self.parents[each] for each in self.nodes_in[None] if isinstance(each, ast.Name) and each.id == name]
        return all([isinstance(each, ast.keyword) and each.arg is None for each in uses])

    def _refuse_introspection(self, normaliser: Normaliser, names: dict[str, Any]) -> None:
        """Raise `Unreadable` if the function may inspect its frame, or has a private name that we cannot mangle."""
        if any(map(looks_at_the_stack, (self.code, *parsing.nested_codes(self.code)))):
            raise Unreadable("it uses the stack")
        used = {name for code in (self.code, *parsing.nested_codes(self.code)) for name in code.co_names}
        for each in (
            ast.walk(self.node) if used & (_INTROSPECTIVE | _INTROSPECTIVE_ATTRIBUTES | _EVALUATORS.keys()) else ()
        ):
            match each:
                case ast.Call(ast.Name(name)) if name in _INTROSPECTIVE or (
                    name == "evaluate" and "numexpr" in sys.modules
                ):
                    raise Unreadable(f"it calls {name}")
                case ast.Call(ast.Attribute(owner, name), [text, *_]) if name in _EVALUATORS:
                    if _may_evaluate(owner, name, text):
                        raise Unreadable(f"it uses {name}")
                case ast.Attribute(owner, "resize") if _module_named(owner, names):
                    pass  # only the method of an array counts references
                case ast.Attribute(_, name) if name in _INTROSPECTIVE_ATTRIBUTES:
                    raise Unreadable(f"it uses {name}")
                case ast.keyword("expr") | ast.keyword("ex") if used & _EVALUATORS.keys():
                    raise Unreadable("it evaluates an expression")
        if not normaliser.prefix:
            return
        # Outside its class, only the function's own names and attributes are mangled as Python would.
        inner = [each for each in ast.walk(self.node) if each is not self.node and isinstance(each, trees.DEFINITIONS)]
        hidden = [*self.parameters, *self.globals]
        hidden += [value for each in inner for part in ast.walk(each) for _, value in ast.iter_fields(part)]
        if any([isinstance(name, str) and normaliser.mangle(name) != name for name in hidden]):
            raise Unreadable("it has a private name in an unusual place")

    def _is_library(self, function: ast.expr, names: dict[str, Any]) -> bool:
        """Guess whether a callee is library code. This decides only whether cold code looks for loops in it."""
        name = _first_name(function)
        value = None if name in self.variables else names.get(name, vars(builtins).get(name))
        module = value.__name__ if isinstance(value, ModuleType) else getattr(type(value), "__module__", "")
        package = str(module).partition(".")[0]
        if package == "tenfold" or id(value) in SUBSTITUTES or name in (*self.imported, *self.code.co_freevars):
            return False
        if isinstance(function, ast.Attribute) and function.attr in _COMMON_METHODS:
            return getattr(function.value, "id", None) != "self"
        if isinstance(value, type):
            return not kinds.is_users_class(value)
        return isinstance(value, BuiltinFunctionType) or package in ("numpy", "math", "cmath", "random", "scipy")

    def _note_positions(self, parent: ast.stmt | None, block: list[ast.stmt]) -> None:
        for number, statement in enumerate(block):
            self.positions[statement] = TreePosition(parent, block, number)
            if isinstance(statement, ast.For | ast.If | ast.Try):
                self._note_positions(statement, statement.body)
                self._note_positions(statement, statement.orelse)
            elif is_plain_errstate(statement):
                self._note_positions(statement, statement.body)  # type: ignore[attr-defined]

    def loops_around(self, statement: ast.stmt) -> list[ast.For]:
        """The loops around a statement, innermost first.

        Those outside a `with` or a handler do not count, since no region spans one.
        """
        found = []
        while statement in self.positions and (parent := self.positions[statement].parent):
            statement = parent
            if isinstance(parent, ast.For):
                found.append(parent)
        return found


def _class_of(node: ast.FunctionDef | ast.Lambda, top: ast.stmt) -> str | None:
    classes = [each for each in trees.statements(top) if isinstance(each, ast.ClassDef)]
    around = [each for each in classes if each.lineno <= node.lineno <= (each.end_lineno or 0)]
    return around[-1].name if around else None


# Equal code objects can come from different files, so they are told apart by identity.
_sources: dict[int, tuple[CodeType, FunctionSource | str]] = emptied_at_exit({})
_made_up: weakref.WeakValueDictionary[int, FunctionSource] = weakref.WeakValueDictionary()
_namesakes: dict[tuple[str, str], weakref.WeakSet[FunctionSource]] = {}


def register(source: FunctionSource) -> None:
    """Let `source_of` find a generated source, which has no text, for as long as that source lives."""
    _made_up[id(source.code)] = source


def source_of(function: FunctionType) -> FunctionSource:
    code = written_code(function)
    if (known := _sources.get(id(code))) is None:
        if id(code) in _made_up:
            return _made_up[id(code)]
        if len(_sources) >= MOST_SOURCES:
            _sources.clear()
        try:
            source = FunctionSource(code, function.__globals__)
            _namesakes.setdefault((code.co_filename, code.co_qualname), weakref.WeakSet()).add(source)
            known = code, source
        except Unreadable as why:
            known = code, str(why)
        except RecursionError:
            known = code, "it is nested too deeply"
        except Exception as error:
            known = code, faults.report(error, f"{code.co_filename}:{code.co_firstlineno}")
        _sources[id(code)] = known
    if isinstance(known[1], str):
        raise Unreadable(known[1])
    return known[1]


def why_unreadable(code: CodeType) -> str:
    """Why `source_of` has refused this code, or "" if it has not."""
    known = _sources.get(id(code), (code, ""))[1]
    return known if isinstance(known, str) else ""


def note_substitution() -> None:
    """Mark the source of every running function as having called a substitute.

    Sources are found by file and name, since generated code keeps those of its original.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        for source in _namesakes.get((frame.f_code.co_filename, frame.f_code.co_qualname), ()):
            source.substitutes = True
        frame = frame.f_back


def is_known(code: CodeType) -> bool:
    """Whether a source has been made of this code, or of the code that it was generated from."""
    return (code.co_filename, code.co_qualname) in _namesakes

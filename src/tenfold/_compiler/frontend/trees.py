"""Small tools for syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)

HIDDEN = "_tenfold_"  # the prefix of every name that we add
TAKEN = f"{HIDDEN}part"  # the prefix of a variable that holds a part of a statement, until it is read once
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_BINDERS = {ast.Name, ast.alias, ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping, *DEFINITIONS}
_CHILD_FIELDS = {
    cls: [name for name in cls._fields if name not in ("ctx", "op", "ops", "id", "attr") and cls is not ast.Constant]
    for cls in vars(ast).values()
    if type(cls) is type and issubclass(cls, ast.AST)
}


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def call(function: ast.expr, *arguments: ast.expr) -> ast.Call:
    return ast.Call(function, list(arguments), [])


def at(origin: ast.AST, node: Node) -> Node:
    """Give the new parts of `node` the source location of `origin`."""
    pending: list[ast.AST] = [node]
    for each in pending:
        if "lineno" in each._attributes:
            if hasattr(each, "lineno"):
                continue
            ast.copy_location(each, origin)
        pending += children(each)
    return node


def replace(node: Node, **fields: Any) -> Node:
    """A shallow copy of a node, with these fields replaced."""
    return ast.copy_location(type(node)(**{**dict(ast.iter_fields(node)), **fields}), node)


def rebuild(node: Node, change: Callable[[Any], Any]) -> Node:
    """A copy whose children have gone through `change`, which may give a list in place of a statement."""
    fields: dict[str, Any] = {}
    for name, value in ast.iter_fields(node):
        if isinstance(value, list):
            results = [change(each) if isinstance(each, ast.AST) else each for each in value]
            fields[name] = [each for result in results for each in (result if isinstance(result, list) else [result])]
        elif isinstance(value, ast.AST) and not isinstance(value, ast.expr_context):
            fields[name] = change(value)
    return replace(node, **fields)


def children(node: ast.AST) -> list[ast.AST]:
    """A node's children, without contexts and operators.

    This is three times as quick as `ast.iter_child_nodes`, which matters because a first call pays for every walk.
    """
    found: list[Any] = []
    for name in _CHILD_FIELDS[type(node)]:
        value = getattr(node, name, None)
        if type(value) is list:
            found += [each for each in value if isinstance(each, ast.AST)]
        elif isinstance(value, ast.AST):
            found.append(value)
    return found


def walk(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    """Like `ast.walk`, but it does not look inside functions and classes."""
    found = list(nodes)
    for node in found:
        if not isinstance(node, DEFINITIONS):
            found += children(node)
    return found


def statements(top: ast.AST) -> list[ast.AST]:
    """`top` and every node in it that is not part of an expression, even inside functions and classes."""
    found = [top]
    for node in found:
        found += [each for each in children(node) if not isinstance(each, ast.expr)]
    return found


def assigned_names(found: list[ast.AST]) -> set[str]:
    """The names that the nodes of a `walk` bind or delete, apart from the targets of comprehensions."""
    private = {each for node in found if type(node) is ast.comprehension for each in ast.walk(node.target)}
    names: set[str | None] = set()
    for node in [each for each in found if type(each) in _BINDERS]:
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) if node not in private:
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case ast.MatchMapping(rest=rest):
                names.add(rest)
            case _:
                names.add(getattr(node, "name", None))
    return {name for name in names if name}


def free_names(node: ast.AST) -> set[str]:
    """The names that an expression reads from outside itself."""
    if isinstance(node, ast.Name):
        return {node.id}
    inner = set[str]().union(*map(free_names, ast.iter_child_nodes(node)))
    if isinstance(node, COMPREHENSIONS):
        own = set[str]().union(*[free_names(each.target) for each in node.generators])
        return (inner - own) | free_names(node.generators[0].iter)
    if isinstance(node, ast.Lambda):
        return (inner - set(parameter_names(node.args))) | free_names(node.args)
    return inner


def parameter_names(arguments: ast.arguments) -> list[str]:
    listed = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, arguments.vararg, arguments.kwarg)
    return [each.arg for each in listed if each]


def parameters(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def excerpt(node: ast.AST) -> str:
    text = ast.unparse(node).partition("\n")[0]
    return text if len(text) <= 48 else f"{text[:45]}..."

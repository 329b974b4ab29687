"""Comprehensions, and builtins that consume an iterable, written out as functions with plain loops.

The emitter inlines such a function as it does a helper, so an exit can come in the middle of a comprehension. It takes
the first iterable and the variables that the comprehension reads, and it shares its nodes with the original.
"""

from __future__ import annotations

import ast
import dis
import functools
import sys
from types import FunctionType
from typing import Any

from tenfold._compiler.frontend import parsing, rewriting, trees
from tenfold._compiler.frontend.source import FunctionSource, register
from tenfold._compiler.frontend.trees import HIDDEN, at, load, store

_ITEMS, _RESULT, _ITEM, _IS_FIRST = (f"{HIDDEN}{name}" for name in ("items", "result", "item", "is_first"))
# From Python 3.12, `sum` uses compensated summation, so a plain loop would round differently.
CONSUMERS = (list, any, all, min, max, *[sum] * (sys.version_info < (3, 12)))


def _set(name: str, value: Any) -> ast.stmt:
    return ast.Assign([store(name)], value if isinstance(value, ast.expr) else ast.Constant(value))


@functools.cache
def _blames_the_iterable() -> bool:
    """Whether an error in taking an item names the iterable, as in later Pythons, or the whole comprehension."""
    (code,) = parsing.nested_codes(compile("(0 for _ in\n_)", "", "eval"))
    return any([x.opname == "FOR_ITER" and x.positions and x.positions.lineno == 2 for x in dis.get_instructions(code)])


def _parts(consumer: Any, element: ast.expr) -> tuple[list[ast.stmt], list[ast.stmt], list[ast.stmt]]:
    """The statements that do a consumer's work: those before the loop, those in it, and those after it."""
    done: list[ast.stmt] = [ast.Return(load(_RESULT))]
    if consumer is list:
        append = trees.call(ast.Attribute(load(_RESULT), "append", ast.Load()), element)
        return [_set(_RESULT, ast.List([], ast.Load()))], [ast.Expr(append)], done
    if consumer is sum:
        return [_set(_RESULT, 0)], [_set(_RESULT, ast.BinOp(load(_RESULT), ast.Add(), element))], done
    if consumer is any or consumer is all:
        test = element if consumer is any else ast.UnaryOp(ast.Not(), element)
        return (
            [],
            [ast.If(test, [ast.Return(ast.Constant(consumer is any))], [])],
            [ast.Return(ast.Constant(consumer is all))],
        )
    is_better = ast.Compare(load(_ITEM), [ast.Lt() if consumer is min else ast.Gt()], [load(_RESULT)])
    first, later = [_set(_RESULT, load(_ITEM)), _set(_IS_FIRST, False)], [_set(_RESULT, load(_ITEM))]
    choice = ast.If(load(_IS_FIRST), first, [ast.If(is_better, later, [])])
    failure = ast.Raise(trees.call(load(consumer.__name__), ast.Tuple([], ast.Load())))  # the call itself raises
    return [_set(_IS_FIRST, True)], [_set(_ITEM, element), choice], [ast.If(load(_IS_FIRST), [failure], []), *done]


def function(
    source: FunctionSource,
    names: dict[str, Any],
    consumer: Any,
    node: ast.ListComp | ast.GeneratorExp | ast.Call,
    used: list[str],
) -> FunctionType:
    """The function that does the work of `node`, which is a comprehension or a call of a consumer on one iterable."""
    key = consumer, node
    if key not in source.unrolled:
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            element, generators = node.elt, node.generators
        else:
            element, generators = load(_ITEM), [ast.comprehension(store(_ITEM), node.args[0], [], 0)]
        before, body, after = _parts(consumer, element)
        items = at(generators[0].iter if _blames_the_iterable() else node, load(_ITEMS))
        for generator in reversed(generators):
            for test in reversed(generator.ifs):
                body = [ast.If(test, body, [])]
            body = [ast.For(generator.target, items if generator is generators[0] else generator.iter, body, [])]
        parameters = trees.parameters([_ITEMS, *used])
        tree: Any = parsing.parse("def unrolled(): pass").body[0]
        tree.args, tree.body = at(node, parameters), [at(node, each) for each in (*before, *body, *after)]
        name = {ast.ListComp: "<listcomp>", ast.GeneratorExp: "<genexpr>"}.get(type(node), f"<{consumer.__name__}>")
        code = rewriting.compile_function(source, parameters, [ast.Pass()], [])
        code = code.replace(co_name=name, co_qualname=f"{source.code.co_qualname}.<locals>.{name}")
        own = FunctionSource(code, names, ast.copy_location(tree, node))
        own.seen, own.demoted, own.origins = source.seen, source.demoted, {items: generators[0].iter}
        register(own)
        source.unrolled[key] = own, FunctionType(code, names)
    made: FunctionType = source.unrolled[key][1]
    return made

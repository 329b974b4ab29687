"""Finding the syntax tree of a running function.

A tree is trusted only if compiling it gives a code object equal to the running one, so an edited file is never
mistaken for the program. The whole file is compiled, since a function's bytecode depends on its module's imports.
"""

from __future__ import annotations
import __future__

import ast
import cmath
import functools
import linecache
import struct
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

from tenfold._base.locks import fork_safe_lock
from tenfold._compiler.frontend import trees

ANNOTATIONS = __future__.annotations.compiler_flag

_QUIET = [("ignore", None, category, None, 0) for category in (SyntaxWarning, DeprecationWarning)]
_lock = fork_safe_lock()  # neither changing the filters nor, in Python 3.11, making a tree is safe in two threads


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_codes(constant)


def compile_quietly(tree: ast.Module | str | bytes, filename: str, flags: int) -> Any:
    """Compile without warnings, since Python has already warned about this text once."""
    filters: Any = warnings.filters  # `catch_warnings` would make each warning that is shown once appear again
    with _lock:
        filters[:0] = _QUIET
        try:
            return compile(tree, filename, "exec", flags, dont_inherit=True)
        finally:
            filters[:] = [each for each in filters if not any([each is ours for ours in _QUIET])]


def parse(text: str | bytes, filename: str = "<tenfold>") -> ast.Module:
    tree: ast.Module = compile_quietly(text, filename, ast.PyCF_ONLY_AST)
    return tree


@functools.lru_cache(16)
def _parse(text: str, filename: str, flags: int) -> tuple[ast.Module, list[CodeType]] | None:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        tree = parse(text, filename)
        return tree, list(nested_codes(compile_quietly(tree, filename, flags)))
    except (SyntaxError, ValueError, RecursionError):
        return None


def find(code: CodeType, names: dict[str, Any]) -> tuple[ast.FunctionDef | ast.Lambda, ast.stmt] | None:
    """The function's node, and the top-level statement that holds it. Both are shared, and must not be changed."""
    flags = code.co_flags & ANNOTATIONS
    parsed = _parse("".join(linecache.getlines(code.co_filename, names)), code.co_filename, flags)
    if parsed is None:
        return None
    tree, codes = parsed
    for top in tree.body:
        if not _first_line(top) <= code.co_firstlineno <= (top.end_lineno or 0):
            continue
        found = [
            node for node in (ast.walk if code.co_name == "<lambda>" else trees.statements)(top) if _may_be(node, code)
        ]
        # A notebook compiles each statement of a cell by itself.
        alone = ast.Module([top], [])
        if found and (
            _is_among(code, codes) or _is_among(code, nested_codes(compile_quietly(alone, code.co_filename, flags)))
        ):
            node = found[-1]
            assert isinstance(node, ast.FunctionDef | ast.Lambda)
            return node, top
    return None


def _is_among(code: CodeType, codes: Iterable[CodeType]) -> bool:
    rivals = [each for each in codes if each.co_firstlineno == code.co_firstlineno]
    return code in rivals or _comparable(code) in map(_comparable, rivals)


def _comparable(constant: Any) -> Any:
    """A constant with bits in place of each NaN, which equals nothing. Python folds `1e999 * 0` into one."""
    if isinstance(constant, CodeType):
        return constant.replace(co_consts=_comparable(constant.co_consts))
    if isinstance(constant, tuple | frozenset):
        return type(constant)(map(_comparable, constant))
    if isinstance(constant, float | complex) and cmath.isnan(constant):
        return type(constant), struct.pack("dd", constant.real, constant.imag)
    return constant


def _first_line(node: ast.stmt) -> int:
    return min([node.lineno, *[each.lineno for each in getattr(node, "decorator_list", ())]])


def _may_be(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name and _first_line(node) == code.co_firstlineno
    if not isinstance(node, ast.Lambda) or code.co_name != "<lambda>" or node.lineno != code.co_firstlineno:
        return False
    body = node.body  # several lambdas can share a line
    return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in code.co_positions()

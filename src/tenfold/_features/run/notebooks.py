"""`%load_ext tenfold`: compiling the cells of IPython and Jupyter."""

from __future__ import annotations

import ast
import copy
import gc
from types import CodeType, FunctionType
from typing import Any

from tenfold._compiler import written_code
from tenfold._features.fuse import trampolines
from tenfold._features.run import importing, modules, reaching, scopes


class _Cells:
    """Wraps the two methods by which IPython runs a cell: one takes its trees, and the other each statement's code."""

    def __init__(self, shell: Any) -> None:
        self.shell, self.run_statements, self.run_code = shell, shell.run_ast_nodes, shell.run_code
        self.hooks: list[modules.ModuleHooks] = []  # of the cells that are running, since one may run another

    async def run_ast_nodes(self, nodes: list[ast.stmt], name: str, *arguments: Any, **keywords: Any) -> Any:
        if importing.is_off() or keywords.get("interactivity") == "all":  # that shows values from inside loops too
            return await self.run_statements(nodes, name, *arguments, **keywords)
        pristine = ast.Module(copy.deepcopy(nodes), [])
        reaching.names_in_cells |= scopes.Scope(pristine).shared
        modules.rewrite(nodes)
        self.hooks.append(modules.ModuleHooks(pristine, name, is_interactive=True))
        try:
            return await self.run_statements(nodes, name, *arguments, **keywords)
        finally:
            self.hooks.pop()

    def run_with_hooks(self, code: CodeType, *arguments: Any, **keywords: Any) -> Any:
        return self.run_code(modules.with_hooks(code, self.hooks[-1]) if self.hooks else code, *arguments, **keywords)


def load(shell: Any) -> None:
    """Compile the cells that follow, the functions that earlier cells have defined, and the user's modules."""
    names = shell.user_global_ns
    for function in [x for x in gc.get_referrers(names) if type(x) is FunctionType and x.__globals__ is names]:
        reaching.names_in_cells |= scopes.globals_of_code(written_code(function))
        if not importing.is_off():
            trampolines.attach(function)
    importing.install()
    if not importing.is_off():
        importing.adopt_imported()
    cells = _Cells(shell)
    shell.run_ast_nodes, shell.run_code = cells.run_ast_nodes, cells.run_with_hooks


def unload(shell: Any) -> None:
    cells = shell.run_code.__self__
    shell.run_ast_nodes, shell.run_code = cells.run_statements, cells.run_code
    importing.uninstall()
    trampolines.detach_all()

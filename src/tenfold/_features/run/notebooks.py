"""`%load_ext tenfold`: compiling the cells of IPython and Jupyter."""

from __future__ import annotations

import ast
import copy
import gc
import itertools
from types import FunctionType
from typing import Any

from tenfold._compiler import written_code
from tenfold._features.fuse import trampolines
from tenfold._features.run import importing, modules, reaching, scopes

_MOST_CELLS = 64  # that may be running at once, since one can run another


class _Cells(dict[int, modules.ModuleHooks]):
    """One of IPython's transformers of trees, which `%time` applies too. It holds the hooks of the latest cells."""

    def __init__(self, shell: Any) -> None:
        self.shell, self.numbers = shell, itertools.count()

    def visit(self, tree: ast.Module) -> ast.Module:
        pristine = copy.deepcopy(tree)
        reaching.names_in_cells |= scopes.Scope(pristine).shared
        # With "all", IPython shows the values of expressions inside loops too.
        if not importing.is_off() and self.shell.ast_node_interactivity != "all":
            self[number := next(self.numbers)] = modules.ModuleHooks(pristine)
            self.pop(number - _MOST_CELLS, None)
            modules.rewrite(tree.body, f"__import__('IPython').get_ipython().tenfold_cells[{number}]")
        return tree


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
    shell.tenfold_cells = _Cells(shell)
    shell.ast_transformers.append(shell.tenfold_cells)


def unload(shell: Any) -> None:
    shell.ast_transformers[:] = [each for each in shell.ast_transformers if each is not shell.tenfold_cells]
    importing.uninstall()
    trampolines.detach_all()

"""A Griffe extension for the API reference. It describes the functions that factories make, and `Tensor`'s methods."""

import importlib
import inspect
from typing import Any

import griffe

import tenfold
from tenfold._functions.methods.attaching import ATTACHED
from tenfold._tensor.tensor import Tensor


class MadeFunctions(griffe.Extension):
    def on_module_members(self, *, mod: griffe.Module, **_: Any) -> None:
        if mod.path == "tenfold":  # its `__all__` is made at run time
            mod.exports = list(tenfold.__all__)
        if mod.path.startswith(("tenfold._functions", "tenfold._tensor.tensor", "tenfold.linalg")):
            _describe_members(mod, importlib.import_module(mod.path))


def _describe_members(holder: griffe.Object, live: Any) -> None:
    for name, member in list(holder.members.items()):
        value = getattr(live, name, None)
        if not member.is_alias and member.is_class:
            if value is Tensor:
                _describe_attached(member)
            _describe_members(member, value)
        elif not member.is_alias and member.is_attribute and inspect.isfunction(value):
            holder.set_member(name, _described(name, value))


def _describe_attached(tensor: griffe.Object) -> None:
    for name, value in ATTACHED.items():
        if inspect.isfunction(value):
            tensor.set_member(name, _described(name, value))
        else:
            tensor.set_member(name, griffe.Attribute(name, docstring=griffe.Docstring(value.__doc__ or "")))


def _described(name: str, function: Any) -> griffe.Function:
    parameters = [
        griffe.Parameter(
            each.name,
            kind=griffe.ParameterKind[each.kind.name.lower()],
            default=None if each.default is each.empty else repr(each.default).replace("<no value>", "..."),
        )
        for each in inspect.signature(function).parameters.values()
    ]
    docstring = griffe.Docstring(function.__doc__ or "")
    return griffe.Function(name, parameters=griffe.Parameters(*parameters), docstring=docstring)

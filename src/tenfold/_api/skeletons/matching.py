"""Recognising a repeated call by straight-line code, at a quarter of the cost of making its key.

The source holds only generated names. A call that it does not recognise takes the general way, so it may be too strict.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tenfold._api.skeletons.forms import ARRAY, CONSTANT, CONTAINER, NUMBER, SEEN, Form, constant_form
from tenfold._api.skeletons.stand_ins import Guard
from tenfold._base.buffers import address_of
from tenfold._base.options import all_settings

# From the arguments and keywords, to a reading's values and its mutable ones.
Matcher: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], tuple[tuple[Any, ...], tuple[Any, ...]] | None]


class _Writer:
    def __init__(self, objects: Sequence[Any]) -> None:
        self.objects = {id(each): each for each in objects}
        self.lines: list[str] = []
        self.names: dict[str, Any] = {"ndarray": np.ndarray, "constant_form": constant_form}
        self.values: list[str] = []
        self.mutable: list[str] = []
        self.arrays: dict[str, Form] = {}

    def name(self, value: Any) -> str:
        self.names[name := f"fact{len(self.names)}"] = value
        return name

    def variable(self, expression: str) -> str:
        self.lines.append(f"value{len(self.lines)} = {expression}")
        return self.lines[-1].partition(" ")[0]

    def refuse(self, *conditions: str) -> None:
        self.lines.append(f"if {' or '.join(conditions)}: return None")

    def check(self, x: str, form: Form) -> None:
        kind = form[0]
        if kind is ARRAY:
            shape, strides, dtype = map(self.name, form[1:])
            self.refuse(f"type({x}) is not ndarray or {x}.shape != {shape} or {x}.strides != {strides}")
            self.refuse(f"{x}.dtype is not {dtype}")
            self.values.append(x)
            self.mutable.append(x)
            self.arrays[x] = form
        elif kind is NUMBER:
            self.refuse(f"type({x}) is not {self.name(form[1] if isinstance(form[1], type) else form[1].type)}")
            self.values.append(x)
        elif kind is SEEN:
            self.refuse(f"{x} is not {self.mutable[form[1]]}" if form[1] < len(self.mutable) else "True")
        elif kind is CONSTANT:
            self.refuse(
                f"{x} is not {self.name(form[2])} and constant_form({x}) != {self.name(form)}"
                if type(form[2]) is form[1]
                else f"constant_form({x}) != {self.name(form)}"
            )
        elif kind is CONTAINER:
            self._check_container(x, *form[1:])
        elif len(form) > 2 or not type(value := self.objects[form[1]]).__weakrefoffset__:
            self.refuse("True" if len(form) > 2 else f"{x} is not {self.name(value)}")
        else:
            self.refuse(f"{x} is None or {x} is not {self.name(weakref.ref(value))}()")

    def _check_container(self, x: str, kind: type, keys: tuple[Form, ...], items: tuple[Form, ...]) -> None:
        self.refuse(f"type({x}) is not {self.name(kind)} or len({x}) != {len(items)}")
        if not issubclass(kind, tuple):
            self.mutable.append(x)
        if keys:
            self.check_items(self.variable(f"[*{x}]"), keys)
        self.check_items(self.variable(f"[*{x}.values()]") if keys else x, items)

    def check_items(self, sequence: str, items: Sequence[Form]) -> None:
        for place, form in enumerate(items):
            self.check(self.variable(f"{sequence}[{place}]"), form)

    def check_apart(self) -> None:
        """Arrays that own their memory are aligned, and overlap only if they are one."""
        arrays = list(self.arrays)
        if len(self.mutable) > 1:
            pairs = [f"{a} is {b}" for place, a in enumerate(self.mutable) for b in self.mutable[:place]]
            listed = ", ".join([f"id({x})" for x in self.mutable])
            self.refuse(*pairs if len(self.mutable) < 6 else [f"len({{{listed}}}) < {len(self.mutable)}"])
        if arrays:
            are_views = " or ".join([f"{x}.base is not None" for x in arrays])
            self.refuse(
                f"({are_views}) and not {self.name(_are_apart(list(self.arrays.values())))}({', '.join(arrays)})"
            )


def _are_apart(array_forms: Sequence[Form]) -> Callable[..., bool]:
    spans = []
    for _, shape, strides, dtype in array_forms:
        reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
        below = sum([reach for reach in reaches if reach < 0])
        spans.append((below, sum(reaches) - below + dtype.itemsize, dtype.alignment - 1))

    def are_apart(*arrays: Any) -> bool:
        reach = 0
        for address, (below, above, mask) in sorted(zip(map(address_of, arrays), spans)):  # noqa: B905
            if address + below < reach or address & mask:
                return False
            reach = address + above
        return True

    return are_apart


def matcher(
    arguments: Sequence[Form], names: Sequence[str], guards: Sequence[Guard], objects: Sequence[Any]
) -> Matcher:
    """For calls under the present options, on ndarrays that do not overlap. The last arguments have these names."""
    writer, count = _Writer(objects), len(arguments) - len(names)
    writer.refuse(f"len(arguments) != {count}", f"[*keywords] != {writer.name(list(names))}" if names else "keywords")
    writer.refuse(f"{writer.name(all_settings)}() != {writer.name(all_settings())}")
    writer.check_items("arguments", arguments[:count])
    if names:
        writer.check_items(writer.variable("[*keywords.values()]"), arguments[count:])
    for place, form, value in guards:
        if form is None:
            writer.refuse(f"{writer.name(place.read)}() is not {writer.name(value)}")
        else:
            writer.check(writer.variable(f"{writer.name(place.read)}()"), form)
    writer.check_apart()
    values, mutable = ("".join([f"{x}, " for x in group]) for group in (writer.values, writer.mutable))
    exec(
        "\n ".join(["def match(arguments, keywords):", *writer.lines, f"return ({values}), ({mutable})"]), writer.names
    )
    return writer.names.pop("match")  # type: ignore[no-any-return]

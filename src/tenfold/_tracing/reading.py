"""How the script reads the outside world, and computes with small things. Every read is guarded."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.devices import ANYWHERE
from tenfold._base.errstate import Modes, run_with
from tenfold._graph import build, slots
from tenfold._graph.layout import permute, row_major, row_major_bytes
from tenfold._graph.orders import memory_order
from tenfold._tensor.cell import Cell
from tenfold._tensor.tensor import Tensor, view
from tenfold._tracing.errors import raising_warnings
from tenfold._tracing.overlap import do_overlap
from tenfold._tracing.state import Recorder
from tenfold._tracing.values import (
    ATOMS,
    NUMBERS,
    Break,
    Input,
    MaskedValue,
    Overlaps,
    Raises,
    Ref,
    TracedArray,
    Untraceable,
    is_unique,
    leaves,
)

_MOST_BRIEF_GUARDS = 6


def take(r: Recorder, text: str, value: Any, is_varying: bool = False) -> Any:
    """The value for an outside object, which `text` reads.

    The script reads each text only once, since all of a trace's reads come before its stores.
    """
    if text not in r.loaded:
        r.loaded[text] = guarded(r, r.script.let(text), value, is_varying)
    return r.loaded[text]


def guarded(r: Recorder, register: str, value: Any, is_varying: bool = False, is_made: bool = False) -> Any:
    """Guard the object in a register, and return its value. `is_made` says that the script computed the object."""
    script, cls = r.script, type(value)
    if is_unique(value):
        script.require(f"{register} is {script.constant(value)}")
        return value
    if issubclass(cls, np.dtype) or (cls is BuiltinFunctionType and type(value.__self__) is np.ufunc):
        script.require(f"type({register}) is {script.constant(cls)} and {register} == {script.constant(value)}")
        return value
    if (known := r.objects.get(id(value))) is not None:
        script.require(f"{register} is {known.register if isinstance(known, Ref) else real_of(known).register}")
        return known
    found: Ref | TracedArray = Ref(value, register, is_varying)
    if _is_input(r, value):
        found = new_input(r, value, register, is_made or not r.rules.is_skeleton, is_made)
    else:
        script.require(f"type({register}) is {script.constant(cls)}")
    if cls not in ATOMS and not issubclass(cls, tuple):
        r.objects[id(value)] = found
    return found


def real_of(array: TracedArray) -> Ref:
    assert array.real is not None
    return array.real


def _is_input(r: Recorder, value: Any) -> bool:
    cls = type(value)
    if cls not in (np.ndarray, np.memmap) or not dtypes.is_supported(value.dtype):
        return cls is Tensor and r.rules.is_skeleton
    is_plain = value.dtype.type in NUMBERS and value.dtype.metadata is None and build.is_borrowable(value)
    return r.rules.is_skeleton or bool(is_plain and value.size)


def in_order(cell: Cell, order: Sequence[int], is_writable: bool = True) -> Tensor:
    """A view with an array's own axes, of a cell that has them in the order of the array's memory."""
    return view(cell, permute(row_major(cell._node.shape), np.argsort(order).tolist()), is_writable)


def new_input(r: Recorder, value: Any, register: str, is_readable: bool, is_made: bool) -> TracedArray:
    """Make an outside array an input of the graph, and guard its class, shape, strides and dtype."""
    script, dtype = r.script, dtypes.supported(value.dtype)
    order, strides = memory_order(value.shape, value.strides), value.strides
    shape = tuple([value.shape[axis] for axis in order])
    facts = ["shape", "strides", "dtype", *["device", "_is_scalar"] * (type(value) is Tensor)]
    tests = [f"{register}.{fact} == {script.constant(getattr(value, fact))}" for fact in facts]
    is_brief = not is_made and len(script.brief_guards) < _MOST_BRIEF_GUARDS
    script.require(" and ".join([f"type({register}) is {script.constant(type(value))}", *tests]), is_brief)
    is_copied = type(value) is Tensor or not build.is_borrowable(value)
    slot = slots.slot(shape, dtype, row_major_bytes(shape, dtype) if is_copied else tuple([strides[a] for a in order]))
    slot.place = value._place if type(value) is Tensor else ANYWHERE
    memory = Input(value, register, slot, order, Cell(slot), is_readable)
    r.inputs.append(memory)
    tensor = in_order(memory.cell, order)
    return TracedArray(tensor[()] if getattr(value, "_is_scalar", False) else tensor, memory, Ref(value, register))


def touch(r: Recorder, array: TracedArray) -> None:
    """Note that an array's elements are used.

    The graph would miss a write to the same memory through another input, so the array must not overlap any that has
    been written.
    """
    if isinstance(memory := array.memory, Input):
        for other in r.written:
            if other is not memory and (pair := frozenset((memory, other))) not in r.apart:
                if do_overlap(memory.value, other.value):
                    raise Overlaps("it uses an array that overlaps one which has just been written")
                r.apart.add(pair)


def is_readable(value: Any) -> bool:
    """Whether the script can read an array's present elements. It is true of any value that is not an array."""
    if isinstance(value, TracedArray):
        memory = value.memory
        return isinstance(memory, Input) and memory.is_readable and not memory.is_written and value.real is not None
    return not isinstance(value, MaskedValue)


def is_small(r: Recorder, values: Any) -> bool:
    """Whether the script should compute with these values: all their arrays are readable and small."""
    found = leaves(values)
    sizes = [each.tensor.size for each in found if isinstance(each, TracedArray)]
    return all(map(is_readable, found)) and max(sizes, default=-1) < r.rules.large


def needs_value(r: Recorder) -> Break:
    """The error to raise when code needs elements that only the graph has."""
    if not r.rules.is_skeleton:
        return Break("it needs values that are still to be computed")
    return Untraceable(f"{r.location} needs the value of an array, which has none while it is traced")


def spell(r: Recorder, value: Any, reads: bool = True) -> tuple[str, Any]:
    """The script's text and the real object for a number, a string or an array, or for containers of them.

    `reads` says that the elements of arrays are needed, as they are not for a view.
    """
    if isinstance(value, TracedArray | MaskedValue):
        if not isinstance(value, TracedArray) or value.real is None or (reads and not is_readable(value)):
            raise needs_value(r)
        if reads:
            touch(r, value)
        return value.real.register, value.real.value
    if isinstance(value, Ref) and type(value.value) in ATOMS:
        return value.register, value.value
    if type(value) in (tuple, list, slice):
        pairs = [spell(r, each, reads) for each in (leaves(value) if type(value) is slice else value)]
        text, items = "".join([f"{text}, " for text, _ in pairs]), [item for _, item in pairs]
        if type(value) is slice:
            return f"slice({text})", slice(*items)
        return (f"[{text}]", items) if type(value) is list else (f"({text})", tuple(items))
    if type(value) in ATOMS or isinstance(value, np.dtype) or (type(value) is type and value in NUMBERS | {str}):
        return r.script.constant(value), value
    raise Break(f"it computes with a {type(getattr(value, 'value', value)).__name__}")


def call_text(
    r: Recorder, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], reads: bool = True
) -> tuple[str, Callable[[], Any]]:
    """The text of a call, and a way to make it now."""
    given = [spell(r, each, reads) for each in arguments]
    named = {name: spell(r, each, reads) for name, each in keywords.items()}
    if not all([name.isascii() and name.isidentifier() for name in named]):
        raise Break("a keyword is not a name")
    texts = [*[text for text, _ in given], *[f"{name}={text}" for name, (text, _) in named.items()]]
    return (
        f"{r.script.constant(function)}({', '.join(texts)})",
        lambda: function(*[item for _, item in given], **{name: item for name, (_, item) in named.items()}),
    )


def attempt(call: Callable[[], Any]) -> Any:
    """Make a call now, and turn any error or warning into `Raises`."""
    try:
        with raising_warnings():
            return run_with(Modes.current().raising, call)
    except Exception as error:
        raise Raises(f"it raises {type(error).__name__}") from None


def compute(
    r: Recorder, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] = {}, form: str | None = None
) -> Any:
    """Have the script call a function that has no effect. `form` is a quicker spelling, with `{}` for each argument."""
    text, call = call_text(r, function, arguments, keywords)
    result = attempt(call)
    operands = leaves([*arguments, *keywords.values()])
    is_numpys = any([isinstance(each, np.ndarray | np.generic) for each in leaves(result)])
    if not any([isinstance(each, Ref | TracedArray) for each in operands]) and not is_numpys:
        return result
    r.script.uses_numpy |= is_numpys
    if form:
        text = form.format(*[spell(r, each)[0] for each in arguments])
    return _made(r, r.script.let(text), result, any([getattr(each, "is_varying", False) for each in operands]))


def _made(r: Recorder, register: str, result: Any, is_varying: bool) -> Any:
    """The value for a result that the script computes. A tuple or list gets a value for each item."""
    if type(result) not in (tuple, list):
        return guarded(r, register, result, is_varying, is_made=True)
    if len(result) > r.rules.most_turns:
        raise Break("it makes a long list")
    r.script.require(f"len({register}) == {len(result)}")
    return type(result)([_made(r, r.script.let(f"{register}[{at}]"), x, is_varying) for at, x in enumerate(result)])


def fix(r: Recorder, value: Any) -> Any:
    """The number or string that a value stands for. A guard makes the trace apply only while that stays the same."""
    if isinstance(value, TracedArray | MaskedValue):
        raise needs_value(r) if not is_readable(value) else Break("it uses an array as a constant")
    if not isinstance(value, Ref) or value.is_fixed:
        return value.value if isinstance(value, Ref) else value
    fixed, register = value.value, value.register
    if type(fixed) not in ATOMS or isinstance(fixed, complex | np.complexfloating) or fixed != fixed:
        raise Break(f"it uses a {type(fixed).__name__} as a constant")
    r.script.require(f"{register} == {r.script.constant(fixed)}")
    if isinstance(fixed, float | np.floating) and not fixed:  # the two zeros are equal
        r.script.require(f"{r.script.constant(math.copysign)}(1, {register}) == {math.copysign(1, fixed)}")
    return fixed

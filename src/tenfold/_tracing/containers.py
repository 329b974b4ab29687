"""Tuples, lists and dicts, both the recorded code's own and those outside.

A change to an outside container is put off until the commit script. If the code needs more than one item of such a
container, the recorder makes a shadow: a copy that holds values, and that includes the changes so far.
"""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from tenfold._tracing import reading
from tenfold._tracing.reading import fix, take
from tenfold._tracing.state import Effect, Recorder
from tenfold._tracing.values import ABSENT, ATOMS, Break, Raises, Ref, TracedArray, class_of, is_unique, leaves, mapped

MOST_ITEMS = 256
_DICTS = (dict, OrderedDict, defaultdict)
_SEQUENCES = (tuple, list, deque)
_READS = frozenset(("copy", "get", "keys", "values", "items", "_asdict", "_replace"))
_CHANGES = frozenset("append appendleft extend insert pop popleft reverse clear update setdefault".split())  # noqa: SIM905


def is_container(value: Any) -> bool:
    cls = type(value.value if isinstance(value, Ref) else value)
    return cls in _DICTS or cls in _SEQUENCES or is_named_tuple(cls)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and cls.__getitem__ is tuple.__getitem__


def is_dict(value: Any) -> bool:
    return is_container(value) and class_of(value) in _DICTS


def key_of(r: Recorder, key: Any) -> Any:
    """The constant that a key stands for, with its numbers and strings fixed."""
    fixed = mapped(lambda leaf: fix(r, leaf), opened(r, key))
    if not all([type(leaf) in ATOMS or is_unique(leaf) or isinstance(leaf, np.dtype) for leaf in leaves(fixed)]):
        raise Break("a key is an object")
    return fixed


def contents(r: Recorder, value: Any) -> Any:
    """A container with values as its items. For an outside container, that is its shadow."""
    if not isinstance(value, Ref):
        return value
    outside, register, constant = value.value, value.register, r.script.constant
    if (shadow := r.shadows.get(id(outside))) is not None:
        return shadow
    if len(outside) > MOST_ITEMS:
        raise Break("it uses the whole of a long container")
    if type(outside) in _DICTS:
        if not all([type(key) in (str, int) for key in outside]):
            raise Break("it uses the whole of a dict with unusual keys")
        r.script.require(f"[*{register}] == {constant([*outside])}")
        shadow = {key: take(r, f"{register}[{constant(key)}]", item) for key, item in outside.items()}
        shadow.update({key: item for (owner, key), item in r.stores.items() if owner == id(outside)})
    else:
        r.script.require(f"len({register}) == {len(outside)}")
        shadow = [take(r, f"{register}[{at}]", item, value.is_varying) for at, item in enumerate(outside)]
        shadow += r.appended.get(id(outside), ())
        if isinstance(outside, tuple):
            return getattr(type(outside), "_make", tuple)(shadow)
        if type(outside) is deque:
            shadow = deque(shadow, fix(r, take(r, f"{register}.maxlen", outside.maxlen)))
    r.shadows[id(outside)] = shadow
    return shadow


def opened(r: Recorder, value: Any, depth: int = 0) -> Any:
    """A value with each outside sequence and slice in it replaced by its contents. The result is for reading only."""

    def open_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Ref) and type(outside := leaf.value) is slice:
            return slice(*[take(r, f"{leaf.register}.{x}", getattr(outside, x)) for x in ("start", "stop", "step")])
        if isinstance(leaf, Ref) and is_container(leaf) and not is_dict(leaf) and depth < 4:
            return opened(r, contents(r, leaf), depth + 1)
        return leaf

    return mapped(open_leaf, value)


def is_untouched(r: Recorder, value: Any) -> bool:
    """Whether a value is an outside container with no shadow and nothing appended, so its items can be read singly."""
    return isinstance(value, Ref) and id(value.value) not in r.shadows and id(value.value) not in r.appended


def length(r: Recorder, value: Any) -> Any:
    if is_untouched(r, value) and not any([owner == id(value.value) for owner, _ in r.stores]):
        return take(r, f"len({value.register})", len(value.value))
    return len(contents(r, value))


def look_up(r: Recorder, owner: Any, key: Any) -> Any:
    """A dict's item at a fixed key, or ABSENT."""
    if not is_untouched(r, owner):
        return contents(r, owner).get(key, ABSENT)
    if (id(owner.value), key) in r.stores:
        return r.stores[id(owner.value), key]
    spelt = r.script.constant(key)
    if key not in owner.value or type(owner.value) is defaultdict:  # reading a missing key changes a defaultdict
        r.script.require(f"({spelt} in {owner.register}) is {key in owner.value}")
    return take(r, f"{owner.register}[{spelt}]", owner.value[key]) if key in owner.value else ABSENT


def get_item(r: Recorder, owner: Any, key: Any) -> Any:
    if is_dict(owner):
        if (found := look_up(r, owner, key_of(r, key))) is ABSENT:
            raise (Break if class_of(owner) is defaultdict else Raises)("a key is missing")
        return found
    if is_untouched(r, owner) and class_of(key) in ATOMS:
        text, index = reading.spell(r, key)
        item = _checked(operator.getitem, owner.value, index)
        return take(r, f"{owner.register}[{text}]", item, getattr(key, "is_varying", False))
    return _checked(operator.getitem, contents(r, owner), key_of(r, key))


def set_item(r: Recorder, owner: Any, key: Any, value: Any) -> None:
    key = key_of(r, key)
    if isinstance(owner, Ref) and is_dict(owner):
        if id(owner.value) in r.shadows:
            r.shadows[id(owner.value)][key] = value
        store(r, owner, key, value, f"{owner.register}[{r.script.constant(key)}]")
    else:
        _checked(operator.setitem, _to_change(r, owner), key, [*iterate(r, value)] if type(key) is slice else value)


def delete_item(r: Recorder, owner: Any, key: Any) -> None:
    _checked(operator.delitem, _to_change(r, owner), key_of(r, key))


def store(r: Recorder, owner: Ref, key: Any, value: Any, target: str) -> None:
    """Record a store. Only the last one to each target is made, so the earlier values need not be computed."""
    address = id(owner.value), key
    # A dict keeps the first of equal keys.
    text = r.effects[address].text if address in r.effects else f"{target} = {{}}"
    r.stores[address], r.effects[address] = value, Effect(text, (value,))
    r.changed_classes.add(type(owner.value))


def _to_change(r: Recorder, owner: Any) -> Any:
    """The contents to change. For an outside container, the commit script refills it from them."""
    shadow = contents(r, owner)
    if isinstance(owner, Ref) and not isinstance(shadow, tuple):
        x, refill = owner.register, "update" if isinstance(shadow, dict) else "extend"
        text = f"{x}[:] = {{}}" if type(shadow) is list else f"{x}.clear(); {x}.{refill}({{}})"
        r.effects.pop(id(owner.value), None)
        r.effects[id(owner.value)] = Effect(text, (shadow,))
        r.changed_classes.add(type(owner.value))
    return shadow


def call_method(r: Recorder, owner: Any, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if name not in _READS and name not in _CHANGES:
        raise Break(f"`{name}` of a container is not recorded")
    if name == "append" and isinstance(owner, Ref) and id(owner.value) not in r.effects and len(arguments) == 1:
        r.effects[len(r.effects), name] = Effect(f"{owner.register}.append({{}})", (arguments[0],))
        r.changed_classes.add(type(owner.value))
        shadow = r.shadows.get(id(owner.value))
        return (r.appended.setdefault(id(owner.value), []) if shadow is None else shadow).append(arguments[0])
    if name in ("get", "pop", "insert", "setdefault") and arguments:
        arguments = [key_of(r, arguments[0]), *arguments[1:]]
    elif name in ("extend", "update") and arguments:
        if name == "update" and not is_dict(arguments[0]):
            raise Break("a dict is updated from pairs")
        arguments = [contents(r, arguments[0]) if name == "update" else [*iterate(r, arguments[0])], *arguments[1:]]
    if name == "get" and 0 < len(arguments) < 3 and not keywords:
        found = look_up(r, owner, arguments[0])
        return found if found is not ABSENT else (*arguments, None)[1]
    if name == "copy" and class_of(owner) not in (list, dict):
        raise Break("it copies an unusual container")
    shadow = _to_change(r, owner) if name in _CHANGES else contents(r, owner)
    return _checked(getattr(shadow, name), *arguments, **keywords)


def iterate(r: Recorder, value: Any) -> Iterator[Any]:
    """An iterator over the values in a container, a range, a string, an iterator or an array's first axis."""
    if is_container(value):
        value = contents(r, value)
    if isinstance(value, Ref) and type(value.value) is range:
        if len(value.value[: r.rules.most_turns + 1]) > r.rules.most_turns:
            raise Break("a loop is long")
        r.script.require(f"len({value.register}) == {len(value.value)}")
        if value.is_varying:
            return iter([take(r, f"{value.register}[{at}]", x, True) for at, x in enumerate(value.value)])
        value = fix(r, value)
    is_own = is_container(value) or type(value) in (range, str) or type(value).__name__.startswith("dict_")
    if is_own or isinstance(value, Iterator):
        return iter(value)  # type: ignore[no-any-return]
    if isinstance(value, TracedArray):
        shape = value.tensor.shape
        if not shape:
            raise Raises("it iterates over a number")
        if shape[0] > r.rules.most_turns:
            raise Break("a loop is long")
        return (r.call(operator.getitem, [value, at], {}) for at in range(shape[0]))
    raise Break(f"it iterates over a {class_of(value).__name__}")


def _checked(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except (LookupError, TypeError, ValueError) as error:
        raise Raises(f"it raises {type(error).__name__}") from None


def require_distinct(r: Recorder) -> None:
    """Guard that changed objects stay distinct, or a read through one name could miss a store through another."""
    refs = [each for each in r.objects.values() if isinstance(each, Ref)]
    for cls in r.changed_classes:
        _require_distinct(r, {x.register: x.value for x in refs if type(x.value) is cls})
    # A dict may be the one that holds an object's attributes.
    dicts = {x.register: x.value for x in refs if type(x.value) is dict and x.register.startswith("r")}
    owners = [x for x in refs if type(x.value).__dictoffset__ and not is_container(x) and x.register.startswith("r")]
    owners = [x for x in owners if not r.changed_classes.isdisjoint((dict, type(x.value)))]
    if dicts and owners:
        _require_distinct(r, dicts | {f"{x.register}.__dict__": vars(x.value) for x in owners})


def _require_distinct(r: Recorder, objects: dict[str, Any]) -> None:
    if len({*map(id, objects.values())}) < len(objects):
        raise Break("it changes an object and its `__dict__`")
    if len(objects) > 1:
        r.script.require(f"len({{{', '.join([f'id({each})' for each in objects])}}}) == {len(objects)}")

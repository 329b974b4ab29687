"""The state that some code can reach, as a flat list of named values. Listing it runs none of the program's code."""

from __future__ import annotations

import array
import collections
import contextlib
import functools
import sys
from collections.abc import Iterable, Sequence
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from tenfold._compiler import FUSED, HEAP_TYPE, ownership, written_code
from tenfold._compiler.cursors import Marker
from tenfold._compiler.frontend import parsing
from tenfold._compiler.tiers.resuming import contents
from tenfold._features.checking import memory
from tenfold._features.checking.findings import Unchecked

Named = tuple[str, Any]
MOST_OBJECTS = 200_000
_LONGEST_NAME = 60
_SIMPLE = frozenset((type(None), bool, int, float, complex, str, bytes, range))
_NUMBERS = frozenset((bool, int, float, complex, np.float64, np.float32, np.int64))
_FEWEST_PACKED = 16  # a longer list of numbers of one class is compared as an array
_SEQUENCES = (list, tuple, collections.deque)


class Text(str):
    """A description that stands for a value, such as the class and length of a list whose items follow."""

    __slots__ = ()


def global_generators() -> list[Named]:
    """The generators behind the functions of `random` and `np.random`, if they have been imported."""
    places = (("random", "random", "_inst"), ("np.random", "numpy.random.mtrand", "_rand"))
    return [(name, getattr(sys.modules.get(module), member, None)) for name, module, member in places]


def _is_users(module: Any) -> bool:
    names = vars(module) if type(module) is ModuleType else {}
    filename = names.get("__file__")
    return type(filename) is str and ownership.is_users(filename, str(names.get("__name__")))


def _is_users_class(cls: type) -> bool:
    return bool(cls.__flags__ & HEAP_TYPE) and _is_users(sys.modules.get(cls.__module__))


def _is_a(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _members(prefix: str, names: Iterable[Named]) -> list[Named]:
    return [(prefix + name, value) for name, value in names if type(name) is str and not name.startswith("__")]


class State:
    """What can be reached from some roots. Each value in `values` is an ndarray, a number, a string or a `Text`.

    It follows containers, random generators, and the user's functions, classes, objects and modules. Any other object
    is known only by its class. The arrays are the program's own, and not copies.
    """

    def __init__(self, roots: Sequence[Named], shared: Sequence[memory.Span]) -> None:
        """Arrays in the `shared` memory are left out."""
        self.values: list[Named] = []
        self.spans: set[memory.Span] = set()  # the memory of the arrays that can be written to
        self.has_tensors = False
        self.nbytes = 0
        self._shared = shared
        self._seen: dict[Any, Named] = {}
        waiting, count = collections.deque(roots), 0
        while waiting:  # breadth first, so that each value gets its shortest name
            name, value = waiting.popleft()
            parts = self._visit(name if len(name) <= _LONGEST_NAME else f"{name[:27]}...{name[-30:]}", value)
            if (count := count + len(parts)) > MOST_OBJECTS:
                raise _too_many()
            waiting += parts

    def _visit(self, name: str, value: Any) -> list[Named]:
        """Note one value, and give its parts."""
        cls: Any = type(value)
        if cls in _SIMPLE or (issubclass(cls, np.generic) and not value.dtype.hasobject):
            self.values.append((name, value))
            return []
        if issubclass(cls, np.ndarray):
            return self._array(name, np.ndarray.view(value, np.ndarray))
        if cls is Marker:
            self.values.append((name, Text("unbound")))
            return []
        if cls in (bytearray, array.array):
            is_text = getattr(value, "typecode", "") in ("u", "w")
            self.values.append((name, value.tounicode() if is_text else np.array(value)))
            return []
        if cls is MethodType:
            return [(name, value.__self__), (name, value.__func__)]
        if not issubclass(cls, tuple):  # compiled code makes tuples anew
            if id(value) in self._seen:
                is_container = issubclass(cls, list | dict | set) or _is_users_class(cls)
                self.values += [(name, Text(f"the same object as {self._seen[id(value)][0]}"))] * is_container
                return []
            self._seen[id(value)] = name, value
        self.has_tensors |= _is_a(value, "tenfold._tensor.tensor", "Tensor")
        self.values.append((name, Text(f"a {cls.__name__}")))
        return self._items(name, value) + self._attributes(name, value)

    def _array(self, name: str, value: np.ndarray[Any, Any]) -> list[Named]:
        span = memory.span_of(value)
        if any([each.start <= span.start < each.stop for each in self._shared]):
            self.values.append((name, Text("a mapped array")))
            return []
        if value.dtype.names:
            return [(f"{name}[{field!r}]", value[field]) for field in value.dtype.names]
        if value.dtype.hasobject:
            self.values.append((name, Text(f"an array of shape {value.shape}")))
            if (key := (span, value.shape, value.strides)) in self._seen:
                return []
            self._seen[key] = name, value
            return _numbered(f"{name}.flat", value.ravel().tolist())
        if value.nbytes > span.stop - span.start and 0 in value.strides:  # it is broadcast, and may be huge
            self.values.append((name, Text(f"an array of shape {value.shape}")))
            value = value[tuple([slice(None if stride else 1) for stride in value.strides])]
        self.values.append((name, value))
        self.nbytes += value.nbytes * (span not in self.spans)
        self.spans |= {span} if value.flags.writeable else set()
        return []

    def _items(self, name: str, value: Any) -> list[Named]:
        cls = type(value)
        if base := next((each for each in _SEQUENCES if issubclass(cls, each)), None):
            items = [*base.__iter__(value)]
            self.values.append((f"len({name})", Text(len(items))))
            if len(items) > _FEWEST_PACKED and len(classes := {*map(type, items)}) == 1 and classes <= _NUMBERS:
                with contextlib.suppress(OverflowError):
                    packed = np.array(items, type(items[0]))
                    self.values += [(name, Text(f"made of {type(items[0]).__name__}")), (name, packed)]
                    self.nbytes += packed.nbytes
                    return []
            return _numbered(name, items)
        if issubclass(cls, dict):
            if dict.__len__(value) > MOST_OBJECTS:
                raise _too_many()
            self.values.append((f"len({name})", Text(dict.__len__(value))))
            return [(f"{name}[{_spelling(key)}]", item) for key, item in [*dict.items(value)]]
        if cls in (set, frozenset):
            self.values.append((name, Text(f"{{{', '.join(sorted(map(_spelling, [*value])))}}}")))
        return []

    def _attributes(self, name: str, value: Any) -> list[Named]:
        cls: Any = type(value)
        if cls is FunctionType:
            return _used_by(name, value)
        if cls is functools.partial:
            return [(name, value.func), (f"{name}.args", value.args), (f"{name}.keywords", value.keywords)]
        if cls is staticmethod or cls is classmethod:
            return [(name, value.__func__)]
        if cls is property:
            return [(name, value.fget), (name, value.fset)]
        if cls is ModuleType:
            return _members(f"{name}.", sorted(vars(value).items())) if _is_users(value) else []
        if issubclass(cls, type):
            owners = [each for each in value.__mro__ if _is_users_class(each)]
            members = [pair for owner in owners for pair in vars(owner).items()]
            return [(f"{value.__name__}.{x}", y) for x, y in members if x[:2] != "__" or type(y) is FunctionType]
        if _is_a(value, "numpy.random", "Generator"):
            return [(name, value.bit_generator)]
        if _is_a(value, "numpy.random", "BitGenerator"):
            return [(f"{name}.state", value.state)]
        if _is_a(value, "numpy.random", "RandomState"):
            return [(f"{name}.state", value.get_state(legacy=False))]
        if _is_a(value, "_random", "Random"):
            return [(f"{name}.state", sys.modules["_random"].Random.getstate(value))]
        if cls is not SimpleNamespace and not _is_users_class(cls):
            return []
        found: list[Named] = []
        with contextlib.suppress(AttributeError):
            found += object.__getattribute__(value, "__dict__").items()
        for member, slot in [pair for owner in cls.__mro__ if _is_users_class(owner) for pair in vars(owner).items()]:
            if type(slot) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found.append((member, slot.__get__(value)))
        return [*sorted(_members(f"{name}.", found), key=lambda pair: pair[0]), (cls.__name__, cls)]


def _too_many() -> Unchecked:
    return Unchecked(f"it can reach more than {MOST_OBJECTS:,} objects")


def _numbered(name: str, items: list[Any]) -> list[Named]:
    if len(items) > MOST_OBJECTS:
        raise _too_many()
    return [(f"{name}[{at}]", item) for at, item in enumerate(items)]


def _spelling(key: Any) -> str:
    if type(key) is tuple:
        return f"({', '.join(map(_spelling, key))})"
    if type(key) is int and key.bit_length() > 64:
        return hex(key)  # `repr` refuses very long numbers
    return repr(key) if type(key) in _SIMPLE or type(key) in _NUMBERS else f"<{type(key).__name__}>"


def _used_by(name: str, function: FunctionType) -> list[Named]:
    """A function's closure and defaults, and the globals that it names."""
    if function in FUSED:
        return [(name, vars(function)["__wrapped__"])]
    code, names = written_code(function), function.__globals__
    if not ownership.is_users(code.co_filename, str(names.get("__name__"))):
        return [(name, vars(function)["__wrapped__"])] if "__wrapped__" in vars(function) else []
    used = sorted({each for inner in (code, *parsing.nested_codes(code)) for each in inner.co_names})
    cells = zip(code.co_freevars, map(contents, function.__closure__ or ()), strict=False)
    found = _members("", [*[(each, names[each]) for each in used if each in names], *cells])
    found += _members(f"{name}.", [*vars(function).items()])
    return found + [(f"{name}.{each}", getattr(function, each)) for each in ("__defaults__", "__kwdefaults__")]

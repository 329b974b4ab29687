"""Running a function plainly and under `fuse`, and comparing everything that a caller could see.

pytest rewrites `assert` statements, and `fuse` would then find no source that matches. So no function under test may
hold one.
"""

import collections
import contextlib
import functools
import io
import itertools
import linecache
import re
import textwrap
import traceback
import types
import warnings

import numpy as np

import tenfold as ten

TINY, LARGE = (7, 5), (263, 131)  # NumPy computes into a temporary as large as the second
CALLS = 3  # the first records, the second replays, and the third meets what a replay has left behind
_programs = itertools.count()


def numbers(*shape, dtype=np.float64, seed=0):
    """Small whole numbers, so that sums are exact in any order."""
    return np.random.default_rng(sum(shape) + seed).integers(-9, 10, shape).astype(dtype)


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def packed_field(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def inside_larger(array):
    larger = np.full((2 * array.shape[0] + 1, array.shape[1] + 3), 77, array.dtype)
    larger[1::2, 2:-1] = array
    return larger[1::2, 2:-1]


# The same matrix, stored in each way that a writable array can be. Traces take the first five.
STORAGE = {
    "row-major": np.array,
    "fortran": np.asfortranarray,
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": inside_larger,
    "steps": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "packed": packed_field,
}
TRACEABLE = list(STORAGE)[:5]


def _without_module(error):
    """Its message, in which newer Pythons name the module of a class."""
    return re.sub(r"program_\d+\.", "", str(error))


def module_of(text, **names):
    """A module of the user's, whose source can be found."""
    module = types.ModuleType(f"program_{next(_programs)}")
    text, filename = textwrap.dedent(text), f"/{module.__name__}.py"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    vars(module).update({"np": np, "ten": ten} | names)
    exec(compile(text, filename, "exec"), vars(module))
    return module


def owner(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Snapshot:
    """Facts about everything that can be reached from some values, each under a path such as `result[0].strides`."""

    def __init__(self):
        self.facts, self._paths, self._arrays = {}, {}, {}

    def add(self, path, value):
        facts = self.facts
        facts[f"{path}: type"] = type(value).__module__.rstrip("0123456789"), type(value).__qualname__
        if isinstance(value, np.generic | float | complex):
            facts[path] = np.array(value)
        elif isinstance(value, int | str | bytes | range | slice | np.dtype | set | frozenset | None):
            facts[path] = repr(value)
        elif callable(value) and hasattr(value, "__qualname__"):
            facts[path] = value.__qualname__
        elif not isinstance(value, tuple) and id(value) in self._paths:
            facts[f"{path}: is"] = self._paths[id(value)][0]
        else:
            self._paths[id(value)] = path, value
            self._add_parts(path, value)

    def _add_parts(self, path, value):
        if isinstance(value, np.ndarray):
            return self._add_array(path, value)
        if isinstance(value, dict):
            parts = dict(value)
        elif isinstance(value, list | tuple | collections.deque):
            parts = dict(enumerate(value))
        else:
            slots = [name for name in getattr(value, "__slots__", ()) if hasattr(value, name)]
            parts = getattr(value, "__dict__", {}) | {name: getattr(value, name) for name in slots}
        self.facts[f"{path}: keys"] = repr(list(parts))
        for key, part in parts.items():
            self.add(f"{path}[{key!r}]", part)

    def _add_array(self, path, array):
        strides = [stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1]
        sharers = [name for name, other in self._arrays.items() if np.shares_memory(array, other)]
        self.facts |= {
            f"{path}: dtype": (array.dtype, array.dtype.char),
            f"{path}: shape": array.shape,
            path: np.array(array),
            f"{path}: strides": strides if array.size else None,
            f"{path}: is writable": not array.__array_interface__["data"][1],
            f"{path}: shares memory with": sharers,
        }
        self._arrays[path] = array


def outcome(function, arguments, filters="always", watched=()):
    """Of one call: the result or the error, the warnings, the output, and the arguments with the memory around them."""
    snapshot, given = Snapshot(), [each for each in arguments if isinstance(each, np.ndarray)]
    with (
        warnings.catch_warnings(record=True, action=filters) as caught,
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        try:
            result = function(*arguments)
        except Exception as error:
            filename = getattr(getattr(getattr(function, "__wrapped__", function), "__code__", 0), "co_filename", 0)
            lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == filename]
            result, snapshot.facts["error"] = None, (type(error), _without_module(error), lines[-1:])
    snapshot.add("arguments", tuple(arguments))
    snapshot.add("result", result)
    snapshot.add("watched", tuple(watched))
    snapshot.facts |= {f"the memory of array {at}": np.array(owner(each)) for at, each in enumerate(given)}
    seen = [(each.category.__name__, str(each.message), each.filename, each.lineno) for each in caught]
    return snapshot.facts | {"warnings": seen, "output": printed.getvalue()}


def _differences(got, expected, rounds):
    if got.dtype.kind == "c":
        return _differences(got.real, expected.real, rounds) | _differences(got.imag, expected.imag, rounds)
    if got.dtype.kind != "f":
        return np.asarray(got != expected)
    if rounds:
        tolerance = 200 * float(np.finfo(got.dtype).eps)
        return ~np.isclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return (got != expected) & ~(np.isnan(got) & np.isnan(expected))


def _located_as(got, expected):
    """A warning from within NumPy's own Python, as those of `sum` are, may name the user's line instead."""
    pairs = itertools.zip_longest(got, expected[: len(got)])
    return [(*a[:2], *b[2:]) if b and b[2].startswith(np.__path__[0]) else a for a, b in pairs]


def assert_same(got, expected, rounds=False):
    """Two outcomes. With `rounds`, floats may differ in their last bits."""
    for path in dict.fromkeys(["error", *expected, *got]):
        ours, theirs = got.get(path), expected.get(path)
        if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
            with np.errstate(all="ignore"):
                wrong = _differences(ours, theirs, rounds)
            assert not wrong.any(), f"{path}\nfused: {ours[wrong][:5]}\nplain: {theirs[wrong][:5]}"
        else:
            ours = _located_as(ours, theirs) if path == "warnings" else ours
            assert ours == theirs, f"{path}\nfused: {ours}\nplain: {theirs}"


def check(function, *makers, fuses=True, rounds=False, filters="always", raises=None, wrap=ten.fuse):
    """Each maker gives the arguments of one call, and a lone one serves for several. It returns the fused profile.

    With `fuses`, kernels must have run. `raises` is the last call's error, or `...` for any or none.
    """
    makers = makers * CALLS if len(makers) == 1 else makers
    expected, fused = [outcome(function, make(), filters) for make in makers], wrap(function)
    assert raises in (..., expected[-1].get("error", [None])[0]), expected[-1].get("error")
    with ten.profile() as counts:
        for make, each in zip(makers, expected, strict=True):
            assert_same(outcome(fused, make(), filters), each, rounds)
    assert counts.launches or not fuses, f"no kernel ran\n{counts}"
    return counts


# Programs of a line or two, for tables

_ARGUMENTS = {
    "x": lambda shape: numbers(*shape),
    "y": lambda shape: numbers(*shape, seed=1),
    "f": lambda shape: numbers(*shape, dtype=np.float32, seed=2),
    "i": lambda shape: numbers(*shape, dtype=np.int64, seed=3),
    "b": lambda shape: numbers(*shape, dtype=np.int8, seed=4),
    "z": lambda shape: numbers(*shape, seed=5) + 1j * numbers(*shape, seed=6),
    "m": lambda shape: numbers(*shape, seed=7) > 0,
    "odd": lambda shape: np.resize([0.0, 1, -1, np.nan, np.inf, -np.inf, 1e308, 2], shape).copy(),
    "row": lambda shape: numbers(shape[1], seed=8),
    "k": lambda shape: numbers(shape[0], dtype=np.int64, seed=9) % 5,
    "lone": lambda shape: np.array(2.0),
    "log": lambda shape: [0.5, "first"],
    "table": lambda shape: {"u": numbers(*shape, seed=10), "n": 1},
    "state": lambda shape: types.SimpleNamespace(u=numbers(*shape, seed=11), n=1),
}


def check_text(text, shape, storage="row-major", names=None, is_inlined=False, **keywords):
    """`text` is a function's body. It is given those of the usual arguments that it names.

    A trace ends at its last large operation. With `is_inlined` one follows the call, so that all of it is recorded.
    """
    used = [name for name in _ARGUMENTS if name in re.findall(r"(?<![.\w])\w+", text)]
    listed = "".join([f"{name}, " for name in used])
    module = module_of(
        f"def body({listed}):\n{textwrap.indent(text, '    ')}\n"
        f"def caller({listed}last):\n    return body({listed}), last * 2\n",
        **names or {},
    )

    def make(call):
        made = [_ARGUMENTS[name](shape) for name in [*used, *["x"] * is_inlined]]
        made = [np.roll(each, call).copy() if type(each) is np.ndarray else each for each in made]
        return [STORAGE[storage](each) if getattr(each, "ndim", 0) == 2 else each for each in made]

    makers = [functools.partial(make, call) for call in range(CALLS)]
    return check(module.caller if is_inlined else module.body, *makers, **keywords)


def table(text):
    """One program on each line, or on several if the later ones are indented or begin with `|`."""
    programs = []
    for line in textwrap.dedent(text).strip().splitlines():
        if line.startswith((" ", "|")):
            programs[-1] += "\n" + line.removeprefix("| ")
        elif line:
            programs.append(line)
    return programs

"""Why a line ran in Python, from what the compiler has kept for its own use."""

from __future__ import annotations

import ast
import dis
import itertools
import linecache
import os
import sys
import warnings
from collections import Counter, defaultdict
from types import CodeType
from typing import Any

from tenfold._compiler import has_tracer
from tenfold._features.fuse.trampolines import BYTECODE_READERS
from tenfold._features.reports import callees
from tenfold._features.reports.sampling import PYTHON, Place, Sampler

NUMPY, LIBRARY, WAITING = "NumPy", "library", "waiting"  # the states that are told apart within `PYTHON`

_SPANNING = (ast.Call, ast.BinOp, ast.AugAssign, ast.For, ast.While, ast.FunctionDef)
_SUSPENDS = 0x2A0  # the flags of a generator's or a coroutine's code
BEFORE_COMPILING = "it ran in Python before it was compiled"
_ONE_CALL = 0.8  # a library with this share of its samples at one instruction is in a call of C, and not in Python
_FEWEST_EXITS = 20  # fewer are not worth a mention
# Python never gives up the GIL at these, so a sample there shows that NumPy did, for a loop over a large array.
_OPERATORS = ("BINARY_", "COMPARE_", "STORE_SUBSCR", "STORE_SLICE", "UNARY_")


def line_of(code: CodeType, offset: int) -> int:
    """An instruction's line. One that has none, such as a jump, takes that of the instruction before it."""
    lines = [line for start, _, line in code.co_lines() if line and start <= offset]
    return lines[-1] if lines else code.co_firstlineno


def _spans(node: Any, line: int) -> bool:
    return bool(node.lineno <= line <= (node.end_lineno or node.lineno))


def first_line(region: Any) -> tuple[str, int]:
    return region.source.code.co_filename, (region.loop or region.source.node).lineno


def left_to_python(region: Any) -> list[str]:
    return sorted({note for _, compiled in region.variants for notes in compiled.lines.values() for note in notes})


class Evidence:
    """What the compiler knows of the program's lines."""

    def __init__(self, sampler: Sampler) -> None:
        self._globals = sampler.globals
        spots: dict[str, dict[Any, float]] = defaultdict(lambda: defaultdict(float))
        for place, seconds in sampler.seconds.items():
            if place and place.callee:
                spots[place.callee][place.spot] += seconds
        self._interpreted = {name for name, x in spots.items() if max(x.values()) < _ONE_CALL * sum(x.values())}
        self._nodes: dict[str, dict[int | None, list[Any]]] = {}
        self._sources: dict[str, list[Any]] = defaultdict(list)
        self._unreadable: dict[tuple[str, str], str] = {}  # by file and function
        self.native: dict[str, set[str]] = defaultdict(set)  # each "file:line" in a region, with its notes
        self._exits: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
        if module := sys.modules.get("tenfold._compiler.frontend.source"):
            for code, source in [*module._sources.values(), *[(x.code, x) for x in list(module._made_up.values())]]:
                if isinstance(source, str):
                    self._unreadable[code.co_filename, code.co_qualname] = source
                elif not source.origins:
                    self._add(source)

    def _add(self, source: Any) -> None:
        self._sources[source.code.co_filename].append(source)
        for region in (source.regions.whole, *source.regions.loops) if source.regions else ():
            for _, compiled in region.variants:
                for line, notes in compiled.lines.items():
                    self.native[line] |= notes
                for each in [each for each in compiled.exits if each.count]:
                    point = each.points[0]
                    where = point.scope.source.code.co_filename, point.statement.lineno
                    self._exits[where][each.last_reason] += each.count

    def _nodes_at(self, filename: str, line: int | None) -> list[Any]:
        """The statements and operations that span a line."""
        if filename not in self._nodes:
            try:
                with warnings.catch_warnings(action="ignore"):
                    tree: Any = ast.parse("".join(linecache.getlines(filename, self._globals.get(filename))))
            except (SyntaxError, ValueError, RecursionError):
                tree = ast.Pass()
            self._nodes[filename] = by_line = defaultdict(list)
            for node in [each for each in ast.walk(tree) if isinstance(each, _SPANNING)]:
                for number in range(node.lineno, (node.end_lineno or 0) + 1):
                    by_line[number].append(node)
        return self._nodes[filename][line]

    def _routine(self, place: Place) -> str:
        """The library routine that a sample was in, or "" if none is known."""
        position = next(itertools.islice(place.code.co_positions(), max(place.offset, 0) // 2, None), (None,) * 4)
        # The instruction of a method's call may start at the method's own line.
        nodes = [
            x for x in self._nodes_at(place.filename, position[1]) if (x.end_lineno, x.end_col_offset) == position[1::2]
        ]
        nodes = [x for x in nodes if x.col_offset == position[2] or x.lineno != position[0]]
        written = callees.of_expression(nodes[-1] if nodes else None, self._globals.get(place.filename, {}))
        sampled = callees.of_frame(place.callee) if place.callee else written
        return written if sampled.startswith("numpy.") and written.startswith("numpy.") else sampled

    def _hindering_reader(self, filename: str, line: int) -> str:
        """The package whose import kept a function's loop at this line from the compiler, or ""."""
        around = {type(each) for each in self._nodes_at(filename, line)}
        is_in_loop = ast.FunctionDef in around and bool(around & {ast.For, ast.While})
        is_read = any([_spans(each.node, line) for each in self._sources[filename]])
        is_off = os.environ.get("TENFOLD_COMPILE") == "never" or has_tracer()
        readers = [name for name in BYTECODE_READERS if name in sys.modules]
        return readers[0] if readers and is_in_loop and not is_read and not is_off else ""

    def state_and_reason(self, place: Place) -> tuple[str, str]:
        """Whether the samples at a place were in Python, NumPy or another library, and why."""
        line, routine = line_of(place.code, place.offset), self._routine(place)
        operation = dis.opname[place.code.co_code[max(place.offset, 0)]]
        is_numpy, is_large = routine.startswith("numpy."), operation.startswith(_OPERATORS) and not place.callee
        if (not routine or is_numpy) and (reader := self._hindering_reader(place.filename, line)):
            return NUMPY if is_numpy else PYTHON, f"this function is not compiled, since {reader} is imported"
        if reason := callees.reason_for(routine, place.callee in self._interpreted):
            return WAITING if reason.startswith("waiting") else NUMPY if is_numpy else LIBRARY, reason
        state = NUMPY if is_numpy or (is_large and "numpy" in sys.modules) else PYTHON
        if os.environ.get("TENFOLD_COMPILE") == "never":
            return state, 'nothing is compiled while TENFOLD_COMPILE is "never"'
        if has_tracer():
            return state, "nothing is compiled under a debugger or a coverage tool"
        if notes := sorted(self.native.get(f"{place.filename}:{line}", ())):
            if is_numpy:
                return state, f"tenfold has no native code for this call of {routine}; the code around it is native"
            return state, f"{max(notes, key=len)}; the code around it is native"
        return state, self._compilers_reason(place, line, routine * is_numpy, is_large)

    def _compilers_reason(self, place: Place, line: int, routine: str, is_large: bool) -> str:
        code, filename = place.code, place.filename
        if code.co_flags & _SUSPENDS and code.co_name != "<genexpr>":
            return "this function is not compiled, since it is a generator or a coroutine"
        function = code.co_qualname.removesuffix(f".<locals>.{code.co_name}") if "<" in code.co_name else None
        if why := self._unreadable.get((filename, function or code.co_qualname)):
            return f"this function is not compiled, since {why}"
        sources = [x for x in self._sources[filename] if any([_spans(y, line) for y in (x.node, *x.loops)])]
        source = max(sources, key=lambda each: each.node.lineno, default=None)
        if source and line in source.unfused:
            return f"it is not fused, since {source.unfused[line]}"
        if source and source.regions and not is_large:
            loops = [each for each in reversed(source.regions.loops) if _spans(each.loop, line)]
            if why := self._regions_reason([*loops, source.regions.whole], filename, line):
                is_to_blame = routine and why.endswith(("left to Python", "too often"))
                return f"{why}, such as this call of {routine}" if is_to_blame else why
        if "numpy" not in sys.modules:
            return "nothing is compiled, since the program does not import NumPy"
        around = {type(each) for each in self._nodes_at(filename, line)}
        if not source and ast.FunctionDef not in around and code.co_name != "<lambda>":
            if around & {ast.For, ast.While}:
                return "this top-level loop could not be run as a function, or began before NumPy was imported"
            if is_large or not routine:
                return "nothing outside any loop or function is compiled"
        if is_large or routine:
            return f"the time is in NumPy's own loops{f' ({routine})' * bool(routine)}, which were not fused"
        if not around & {ast.For, ast.While}:
            return "it is in no loop, and compiling its whole function was not expected to pay"
        return "compiling it was expected to cost more than it would save"

    def _regions_reason(self, regions: list[Any], filename: str, line: int) -> str:
        """What the regions around a line, innermost first, say of it."""
        for region in regions:
            name = f"the loop at line {region.loop.lineno}" if region.loop else "this function"
            if region.refusal:
                return f"{name} is not compiled: {region.refusal}"
            first = first_line(region)[1]
            exits = [
                (count, at, why)
                for (file, at), counts in self._exits.items()
                for why, count in counts.items()
                if file == filename and first <= at <= line
            ]
            if exits and (most := max(exits))[0] >= _FEWEST_EXITS:
                return "it left native code {:,} times at line {}: {}".format(*most)
            if f"{filename}:{line}" in self.native or (region.variants and line == first):
                return BEFORE_COMPILING
        return ""

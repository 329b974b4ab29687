"""A launch with its code, its tasks and its arguments."""

from __future__ import annotations

import functools
import itertools
import math
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from tenfold._backends.cpu import jit, pool
from tenfold._backends.cpu.emit import codegen, transposing
from tenfold._backends.cpu.emit.codegen import Module
from tenfold._backends.cpu.products import driver, screening, tiles
from tenfold._backends.cpu.products.blocking import Blocking
from tenfold._backends.cpu.products.recognition import Product, recognise
from tenfold._backends.cpu.schedule import schedule
from tenfold._backends.cpu.sharing import CHAINED, RANGES, WHOLE
from tenfold._backends.cpu.target import host
from tenfold._backends.cpu.tasks import Cuts, cut
from tenfold._base import buffers, counters
from tenfold._kernels.kernel import Kernel, Launch, Placement, Store, Watch, members

MOST_KERNELS = 1024  # each keeps about 0.1 MB
MOST_LAUNCHES = 2048  # each keeps its kernel too
# Larger results, in bytes, bypass the caches, since their reader would not find them there. The second is for scans.
_LARGEST_CACHED = 1 << 24, 1 << 23
_MOST_RANGES = 8  # of a scatter's target; the task for each range reads all the indices

# A row of the pool's table, its arguments, and each (argument, access, field of its placement) still to be filled in.
_Step: TypeAlias = tuple[pool.TableRow, "array[int]", list[tuple[int, int, int]]]


class _Variant(jit.Unit):
    """A kernel under one schedule. It is compiled when it first runs, so that explaining a plan compiles nothing."""

    def __init__(self, generate: Callable[..., Module], kernel: Kernel, chosen: Any, watch: Watch | None) -> None:
        super().__init__()
        self._generate = functools.partial(generate, kernel, chosen, host(), watch)

    @functools.cached_property
    def module(self) -> Module:
        with counters.timed(counters.COMPILING, "generate code"):
            return self._generate()

    def write(self) -> tuple[str, list[str]]:
        return self.module.text, [f"phase{number}" for number in range(len(self.module.parameters))]


_variant = functools.lru_cache(MOST_KERNELS)(_Variant)


def _round_up(count: int) -> int:
    return -(-count // buffers.ALIGNMENT) * buffers.ALIGNMENT


def _bytes_of(launch: Launch, store: Store) -> int:
    axes = members(launch.kernel.accesses[store.access].axes)
    return store.value.dtype.itemsize * math.prod([launch.extents[axis] for axis in axes])


class Prepared:
    """A launch's code, tasks and arguments, apart from its buffers."""

    launch: Launch
    variant: _Variant
    extents: Sequence[int]
    sharing: str
    work: int
    stored_bytes = 0
    band_axis: int | None = None  # its outermost loop, if it can be cut anywhere along that and has no indices

    def __init__(self) -> None:
        self._steps: dict[int, list[_Step]] = {}

    def scratch_bytes(self, threads: int) -> int:
        raise NotImplementedError

    def _make_steps(self, threads: int) -> Iterator[_Step]:
        raise NotImplementedError

    def _routine(self, name: str) -> jit.Unit:
        raise NotImplementedError

    @functools.cached_property
    def routines(self) -> dict[str, jit.Unit]:
        """What the kernel calls, by the name of the parameter that has its address. Holding them keeps them loaded."""
        names = [name for name, *_ in self.variant.module.parameters[0]]
        return {name: self._routine(name) for name in names if name.startswith(("multiply", "transpose"))}

    def band_step(self, height: int) -> _Step:
        """A step whose tasks are bands of `band_axis`."""
        raise NotImplementedError

    def steps(self, threads: int) -> list[_Step]:
        if threads not in self._steps:
            self._steps[threads] = list(self._make_steps(threads))
        return self._steps[threads]

    def _step(
        self, phase: int, cuts: Cuts, sizes: Mapping[str, int], *, tasks: int, thread_bytes: int, state_bytes: int = 0
    ) -> _Step:
        by_axis: dict[str, Any] = {"extent": self.extents, "block": cuts.blocks, "count": cuts.counts}
        arguments, holes = array("q"), []
        for name, *where in self.variant.module.parameters[phase]:
            if name == "report":
                holes.append((len(arguments), -1, 0))
                arguments.append(0)
            elif name in ("address", "offset"):
                holes.append((len(arguments), where[0], int(name == "offset")))
                arguments.append(0)
            elif name in self.routines:
                arguments.append(self.routines[name].code.addresses[0])
            elif name == "stride":
                arguments.append(self.launch.placements[where[0]].strides[where[1]])
            else:
                arguments.append(by_axis[name][where[0]] if where else sizes[name])
        function, work = self.variant.code.addresses[phase], min(cuts.work // cuts.tasks + 1, 1 << 40)
        batch = 1 if self.sharing is CHAINED else tasks
        return pool.TableRow(function, 0, tasks, work, thread_bytes, state_bytes, batch), arguments, holes


class _Loops(Prepared):
    """A launch that runs as a scheduled loop nest."""

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        kernel, scheduled = launch.kernel, schedule(launch, host())
        self.launch, self.sharing = launch, scheduled.schedule.sharing
        self.variant = _variant(codegen.generate, kernel, scheduled.schedule, launch.watch)
        self.cuts, chunks, row = cut(kernel, scheduled)
        self.extents, self.work = [*scheduled.extents, chunks], sum([cuts.work for cuts in self.cuts])
        rows = math.prod([self.extents[axis] for axis in scheduled.schedule.loops if kernel.outer >> axis & 1])
        self.sizes = {"states": _round_up(chunks * rows), "row": _round_up(row), "tasks": self.cuts[0].tasks}
        stored = self.stored_bytes = sum([_bytes_of(launch, store) for store in kernel.stores])
        # Work in place never bypasses the caches, since the lines that it reads are there already.
        words = [placement.address_word for placement in launch.placements]
        is_in_place = any([words.count(words[store.access]) > 1 for store in kernel.stores])
        self.sizes["fits cache"] = int(stored < _LARGEST_CACHED[self.sharing is CHAINED] or is_in_place)
        is_affine = all([len(placement.strides) == kernel.rank for placement in launch.placements])
        if self.sharing is WHOLE and is_affine and scheduled.transposed is None and not kernel.ordered:
            self.band_axis = next((axis for axis in scheduled.schedule.loops if kernel.outer >> axis & 1), None)

    def _routine(self, name: str) -> jit.Unit:
        return transposing.routine(int(name.split()[1]))

    def band_step(self, height: int) -> _Step:
        blocks = {axis: height if axis == self.band_axis else self.extents[axis] for axis in self.cuts[0].blocks}
        cuts = Cuts(blocks, {axis: -(-self.extents[axis] // block) for axis, block in blocks.items()}, self.work)
        return self._step(0, cuts, self.sizes | {"fits cache": 1}, tasks=cuts.tasks, thread_bytes=self.thread_bytes)

    @functools.cached_property
    def state_bytes(self) -> int:
        return self.sizes["states"] * self.variant.module.state_bytes

    @functools.cached_property
    def thread_bytes(self) -> int:
        return self.sizes["row"] * self.variant.module.row_bytes

    def scratch_bytes(self, threads: int) -> int:
        threads = threads if self.band_axis is not None else min(threads, self.cuts[0].tasks)
        return self.state_bytes + self.thread_bytes * threads

    def _make_steps(self, threads: int) -> Iterator[_Step]:
        # Each element of a scatter's target is written in the same order however many ranges there are.
        is_shared = self.sharing is RANGES and self.work >= pool.WAKING_WORK
        ranges = min(-(-threads // self.cuts[0].tasks), _MOST_RANGES) if is_shared else 1
        sizes, memory = (
            {**self.sizes, "ranges": ranges},
            {"thread_bytes": self.thread_bytes, "state_bytes": self.state_bytes},
        )
        for phase, cuts in enumerate(self.cuts):
            yield self._step(phase, cuts, sizes, tasks=cuts.tasks * ranges, **memory)


class _Blocked(Prepared):
    """A launch that runs as a blocked product."""

    sharing = "blocked product"

    def __init__(self, launch: Launch, product: Product, extents: list[int]) -> None:
        super().__init__()
        self.launch, self.formula, self.extents = launch, product.formula, extents
        self.variant = _variant(driver.generate, launch.kernel, product, launch.watch)
        blocking = Blocking(product, extents, launch.kernel.outer, host())
        self.work, self.divide = blocking.work, functools.cache(blocking.divide)

    def _routine(self, name: str) -> jit.Unit:
        return tiles.routine(self.formula, name)

    def scratch_bytes(self, threads: int) -> int:
        cuts, _, thread_bytes = self.divide(threads)
        return thread_bytes * min(threads, cuts.tasks)

    def _make_steps(self, threads: int) -> Iterator[_Step]:
        cuts, sizes, thread_bytes = self.divide(threads)
        yield self._step(0, cuts, sizes, tasks=cuts.tasks, thread_bytes=thread_bytes)


@functools.lru_cache(MOST_LAUNCHES)
def _prepare_renumbered(fields: tuple[Any, ...]) -> Prepared:
    """A launch comes as plain tuples, which are quicker to make."""
    kernel, extents, placements, watch = fields
    launch = Launch(kernel, extents, tuple(itertools.starmap(Placement, placements)), watch and Watch(*watch))
    found = recognise(launch)
    return _Blocked(launch, *found) if found and screening.can_screen(launch, found[0]) else _Loops(launch)


class BoundLaunch:
    """A prepared launch with its own words of the frame. The layers of a model differ only in those."""

    def __init__(self, launch: Launch) -> None:
        kernel, extents, placements, watch = self.launch = launch
        words = [placement[0] for placement in placements]
        renumbered = tuple([(words.index(word), 0, strides, offset) for word, _, strides, offset in placements])
        self.prepared = _prepare_renumbered((kernel, extents, renumbered, watch and watch[:3]))
        self._arguments: dict[int, list[array[int]]] = {}

    def arguments(self, step: _Step) -> array[int]:
        arguments, (_, _, placements, watch) = step[1][:], self.launch
        for argument, access, field in step[2]:
            arguments[argument] = watch.word if access < 0 else placements[access][field]  # type: ignore[assignment, union-attr]
        return arguments

    def rows(self, threads: int) -> list[int]:
        """The launch's words of the pool's table. The arguments that they point to live as long as this object."""
        steps, words = self.prepared.steps(threads), list[int]()
        kept = self._arguments.setdefault(threads, list(map(self.arguments, steps)))
        for (row, _, _), own in zip(steps, kept, strict=True):
            words += (row[0], pool.address(own), *row[2:])
        return words

"""Sectors: declaring them, telling what a result's are, and checking that those of a contraction match."""

from __future__ import annotations

import functools
import itertools
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenfold._base import buffers
from tenfold._base.dtypes import INT64, Array, Shape
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._structure.axes import Labels, Tiling, grid_size, grouped, joined, sectors_of, whole
from tenfold._structure.memo import remembered
from tenfold._structure.tiles import Packing, Structure, every_key, keys_of, meetings

_ASKED_AT_ONCE = 1 << 16  # keys, each of which has a number for every axis
_MOST_SHOWN = 8  # sectors of an axis, in a message
_MOST_TURNED, _MOST_CHOICES = 10, 8  # axes whose directions are searched, and the results that are kept

_Axis: TypeAlias = dict[Any, range] | tuple[Any, ...] | None


def _range_of(label: Any, span: Any) -> range:
    ends = (span.start or 0, span.stop) if isinstance(span, (range, slice)) and span.step in (None, 1) else span
    if not (
        isinstance(ends, (tuple, list)) and len(ends) == 2 and all([isinstance(x, numbers.Integral) for x in ends])
    ):
        raise ArgumentError(
            f"sector {label!r} must be a range, a slice or a start and a stop, not {span!r}. "
            "For other positions, list the label of each position."
        )
    return range(*ends)


def plain_label(label: Any) -> Any:
    """A label in Python's own types."""
    label = label.tolist() if isinstance(label, (np.generic, np.ndarray)) else label
    return tuple(map(plain_label, label)) if type(label) in (tuple, list) else label


def _axis(given: Any) -> _Axis:
    if given is None:
        return None
    if isinstance(given, Mapping):
        spans = [(plain_label(label), _range_of(label, span)) for label, span in given.items()]
        return dict(sorted([x for x in spans if x[1]], key=lambda pair: pair[1].start))
    if not isinstance(given, (list, tuple, range, np.ndarray)) or not np.iterable(given):
        raise ArgumentError(
            f"each axis of Sectors is a mapping from labels to ranges, a list of labels or None, not {given!r}"
        )
    return sectors_of(list(map(plain_label, given)))


def _has_no_gap(axis: _Axis) -> bool:
    spans = [range(0), *axis.values()] if isinstance(axis, dict) else []
    return all([first.stop == second.start for first, second in itertools.pairwise(spans)])


def _each_label(axis: dict[Any, range] | tuple[Any, ...]) -> Iterable[Any]:
    return axis if isinstance(axis, tuple) else (name for name, span in axis.items() for _ in span)


def _parts(charge: Any, what: str) -> tuple[int, ...]:
    parts = charge if type(charge) is tuple else (charge,)
    if not parts or not all([isinstance(each, int) and abs(each) < 1 << 40 for each in parts]):
        raise ArgumentError(
            f"with directions, {what} is an integer or a tuple of them, not {charge!r}. Double any half spins."
        )
    return parts


@dataclass(frozen=True, repr=False)
class _Blocks:
    """The rule of sectors that have no simpler one."""

    blocks: frozenset[tuple[Any, ...]]

    def __call__(self, *labels: Any) -> bool:
        return labels in self.blocks

    def __repr__(self) -> str:
        return f"<{len(self.blocks)} blocks>"


class Sectors:
    """A sparsity in which labels along each axis decide which blocks may be non-zero.

    Give each axis as a list with the label of each position, or as a mapping from labels to ranges. An axis that is
    None has no labels, and adds no charge.

    By default, a block may be non-zero only if its labels are all equal. With `allowed`, it may be non-zero if
    `allowed(*labels)` is true.

    With `directions`, which is 1 or -1 for each axis, the labels are charges: integers, or tuples of integers. A block
    may then be non-zero if its charges, each multiplied by its direction, add up to `charge`, which is zero by default.
    `modulus` makes the charges cyclic, so use 2 for parity.
    """

    __module__ = "tenfold"

    def __init__(
        self,
        *axes: Mapping[Any, Any] | Sequence[Any] | None,
        allowed: Callable[..., bool] | None = None,
        directions: Sequence[int] | None = None,
        charge: Any = None,
        modulus: Any = None,
    ) -> None:
        if all([each is None for each in axes]):
            raise ArgumentError("Sectors takes a mapping from labels to ranges, or a list of labels, for each axis")
        if allowed is not None and not callable(allowed):
            raise DTypeError(f"allowed must be a function of one label for each axis, not {allowed!r}")
        self.axes, self.allowed = tuple(map(_axis, axes)), allowed
        self.directions, self.charge, self.modulus = plain_label(directions), plain_label(charge), plain_label(modulus)
        self._modulus: tuple[int, ...] = ()
        if directions is not None:
            self._check_charges()
        elif charge is not None or modulus is not None:
            raise ArgumentError("a charge or a modulus needs directions=, with 1 or -1 for each axis")

    def _check_charges(self) -> None:
        given = self.directions
        is_listed = type(given) is tuple and len(given) == len(self.axes)
        if not is_listed or not all([x in (1, -1) or own is None for x, own in zip(given, self.axes, strict=True)]):
            raise ArgumentError(f"directions must be 1 or -1 for each of the {len(self.axes)} axes, not {given!r}")
        self.directions = tuple([0 if own is None else x for x, own in zip(given, self.axes, strict=True)])
        if self.allowed is not None and self.charge is not None:
            raise ArgumentError("give either allowed= or charge=")
        named = itertools.chain(*filter(None, self.axes), [self.charge] * (self.charge is not None))
        labels = list(dict.fromkeys(named)) or [0]
        if len({(type(each) is tuple, len(_parts(each, "a label or a charge"))) for each in labels}) > 1:
            raise ArgumentError(f"all labels and the charge must have the same number of parts, unlike {labels}")
        count, moduli = len(_parts(labels[0], "")), _parts(self.modulus or 0, "a modulus")
        if len(moduli) not in (1, count) or min(moduli) < 0:
            raise ArgumentError(
                f"modulus must be a positive integer, or one or 0 for each part of a charge, not {self.modulus}"
            )
        self._modulus, is_tuple = moduli * (count // len(moduli)), type(labels[0]) is tuple
        self.modulus = None if not any(moduli) else self._modulus if is_tuple else moduli[0]

        def reduced(label: Any) -> Any:
            parts = [x % n if n else x for x, n in zip(_parts(label, ""), self._modulus, strict=True)]
            return tuple(parts) if is_tuple else parts[0]

        if self.allowed is None:
            self.charge = reduced(self.charge or ((0,) * count if is_tuple else 0))
        if self.modulus:
            self.axes = tuple(
                [sectors_of(list(map(reduced, _each_label(x)))) if x and _has_no_gap(x) else x for x in self.axes]
            )

    def _keywords(self) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in ("allowed", "directions", "charge", "modulus")}
        return {name: value for name, value in found.items() if value is not None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sectors) and (self.axes, self._keywords()) == (other.axes, other._keywords())

    def __hash__(self) -> int:
        return hash(tuple([tuple(each or ()) for each in self.axes]))

    def __repr__(self) -> str:
        return f"Sectors({', '.join([*map(repr, self.axes), *[f'{x}={y!r}' for x, y in self._keywords().items()]])})"

    def _tilings(self, shape: Shape) -> list[Tiling]:
        """A tile for each sector."""
        if len(self.axes) != len(shape):
            raise ShapeError(f"there are sectors for {len(self.axes)} axes, but the shape is {shape}")
        found = []
        for axis, (own, extent) in enumerate(zip(self.axes, shape, strict=True)):
            if own is None:
                found.append(whole(extent))
                continue
            length = len(own) if isinstance(own, tuple) else sum(map(len, own.values()))
            if length != extent or not _has_no_gap(own):
                hint = ". Two numbers are a start and a stop. For other positions, list the label of each position."
                raise ShapeError(
                    f"the sectors {own} must cover axis {axis}, of length {extent}, with no gap or overlap"
                    + hint * (not _has_no_gap(own))
                )
            codes = {name: code for code, name in enumerate(dict.fromkeys(own))}
            labels = Labels(tuple(codes), self.directions[axis] if self.directions else 0, self._modulus)
            found.append(grouped(np.array([codes[name] for name in _each_label(own)], INT64), labels))
        return found

    def _allows(self, keys: Array, tilings: Sequence[Tiling]) -> Array:
        """Whether each of these tiles is in an allowed block. `allowed` is called once for each block."""
        if self.allowed is None and self.directions:
            wanted = np.array(_parts(self.charge, ""))
            return np.asarray((charges_of(keys, tilings) == wanted).all(1))
        if self.allowed is None:
            return are_equal(keys, tilings)
        distinct, which = np.unique(keys, axis=0, return_inverse=True)
        return np.fromiter(map(bool, itertools.starmap(self.allowed, names_at(distinct, tilings))), bool)[which]

    def _allowed_keys(self, tilings: Sequence[Tiling]) -> Array:
        """The keys of the tiles in allowed blocks. Only an `allowed` function must be asked about the whole grid."""
        if self.allowed is None:
            return _with_charge(tilings, _parts(self.charge, "")) if self.directions else _with_equal_labels(tilings)
        buffers.require((count := grid_size(tilings)) * INT64.itemsize * len(tilings))
        starts = range(0, count, _ASKED_AT_ONCE)
        parts = (keys_of(np.arange(at, min(at + _ASKED_AT_ONCE, count)), tilings) for at in starts)
        return np.concatenate([keys[self._allows(keys, tilings)] for keys in parts])


def _with_charge(tilings: Sequence[Tiling], charge: tuple[int, ...]) -> Array:
    """The keys of the tiles with this total charge. Two halves of the axes are listed, and matched by their charges."""
    middle = min(range(len(tilings)), key=lambda at: grid_size(tilings[:at]) + grid_size(tilings[at:]))
    halves, model = (tilings[:middle], tilings[middle:]), next(x.labels for x in tilings if x.labels)
    keys = list(map(every_key, halves))
    first, second = (
        charges_of(own, half) if any([x.labels for x in half]) else np.zeros((len(own), len(charge)), INT64)
        for own, half in zip(keys, halves, strict=True)
    )
    codes = np.unique(np.vstack([first, model.reduced(np.array(charge) - second)]), axis=0, return_inverse=True)[1]
    ours, theirs = meetings(*np.split(codes.ravel(), [len(first)]))
    return np.hstack([keys[0][ours], keys[1][theirs]])


def _with_equal_labels(tilings: Sequence[Tiling]) -> Array:
    """The keys of the tiles that have the same label on all axes that have labels."""
    codes = {x: code for code, x in enumerate(dict.fromkeys([x for each in tilings for x in _names(each)]))}
    # Each row starts from one label, and gains the tiles of each axis that suit it.
    rows = np.unique([codes[x] for x in next(each.labels for each in tilings if each.labels).names])[:, None]
    for each in tilings:
        own = np.array([codes[x] for x in _names(each)])
        ours, theirs = meetings(rows[:, 0], own) if each.labels else meetings(rows[:, 0] * 0, own * 0)
        rows = np.column_stack([rows[ours], theirs])
    return rows[:, 1:]


def _names(tiling: Tiling) -> tuple[Any, ...]:
    return tiling.labels.names if tiling.labels else (None,) * tiling.count


def names_at(keys: Array, tilings: Sequence[Tiling]) -> list[tuple[Any, ...]]:
    return list(
        zip(*[map(_names(x).__getitem__, keys[:, axis].tolist()) for axis, x in enumerate(tilings)], strict=True)
    )


def are_equal(keys: Array, tilings: Sequence[Tiling]) -> Array:
    """Whether each of these tiles has the same label on all axes that have labels."""
    codes: dict[Any, int] = {}
    coded = [
        np.array([codes.setdefault(name, len(codes)) for name in each.labels.names])[keys[:, axis]]
        for axis, each in enumerate(tilings)
        if each.labels
    ]
    return np.asarray(np.ptp(coded, axis=0) == 0)


def model_charges(tilings: Sequence[Tiling]) -> Labels | None:
    """One axis's labels, if all that have any have charges of one kind."""
    found = [each.labels for each in tilings if each.labels]
    return found[0] if found and all([x.direction and x.modulus == found[0].modulus for x in found]) else None


def charges_of(keys: Array, tilings: Sequence[Tiling]) -> Array:
    """The total charge of each tile. An axis without labels adds none."""
    labelled = [(axis, each.labels) for axis, each in enumerate(tilings) if each.labels]
    return labelled[0][1].reduced(np.asarray(sum([labels.flows()[keys[:, axis]] for axis, labels in labelled])))


def declaration_of(structure: Structure) -> Sectors | None:
    """The sectors of a result, from the labels that its axes have kept and the tiles that it has."""
    tilings, keys = structure.tilings, structure.packing.image_keys
    if not any([each.labels for each in tilings]):
        return None
    given = [each.sectors() if each.labels else None for each in tilings]
    if (model := model_charges(tilings)) is None:
        allowed = None if are_equal(keys, tilings).all() else _Blocks(frozenset(names_at(keys, tilings)))
        return Sectors(*given, allowed=allowed)
    zero, charges = np.zeros((1, len(model.modulus)), INT64), charges_of(keys, tilings)
    rule: dict[str, Any] = {"charge": model.with_flows(np.vstack([charges[:1], zero]), 1).names[0]}
    if (charges != charges[:1]).any():
        rule = {"allowed": _Blocks(frozenset(names_at(keys, tilings)))}
    directions = [each.labels.direction if each.labels else 0 for each in tilings]
    return Sectors(*given, directions=directions, modulus=model.modulus, **rule)


def legs_of(tilings: Sequence[Tiling]) -> tuple[Tiling, ...]:
    """The axes, with each joined one taken apart."""
    return tuple([leg for each in tilings for leg in each.factors or (each,)])


def differ_in_direction(first: tuple[Tiling, ...], second: tuple[Tiling, ...]) -> bool:
    pairs = zip(legs_of(first), legs_of(second), strict=False) if first != second else ()
    return any([a.labels and b.labels and a.labels.direction != b.labels.direction for a, b in pairs])


def turned(tilings: Sequence[Tiling], signs: Iterable[int]) -> tuple[Tiling, ...]:
    """The axes, with those legs reversed whose sign is negative."""
    legs = iter([x if sign > 0 else x.reversed for x, sign in zip(legs_of(tilings), signs, strict=True)])
    return tuple([joined(tuple(itertools.islice(legs, len(each.factors) or 1))) for each in tilings])


class Turn(NamedTuple):
    """Directions under which a tensor conserves a charge. Those that sort first are more likely to be meant."""

    is_charged: bool
    reversals: int
    tilings: tuple[Tiling, ...]


@remembered
def turns(source: Packing, tilings: tuple[Tiling, ...]) -> tuple[Turn, ...]:
    """The best few choices of directions under which all these tiles have one total charge.

    Directions only describe a tensor, and there may be several right ones: each factor of an outer product can be
    reversed by itself. No choice here is another with every direction reversed.
    """
    legs, keys = legs_of(tilings), source.image_keys
    if (model := model_charges(legs)) is None or not len(keys):
        return ()
    keys = np.hstack([keys_of(keys[:, axis], each.factors or (each,)) for axis, each in enumerate(tilings)])
    flows = {at: each.labels.flows()[keys[:, at]] for at, each in enumerate(legs) if each.labels}
    # Reversing a leg of length 1 only shifts the total.
    free = [at for at, own in flows.items() if legs[at].extent > 1 and model.reduced(2 * own).any()]
    choices = np.ones((1 << len(free[1:]) if len(free) <= _MOST_TURNED else 1, len(legs)), INT64)
    if len(choices) > 1:
        choices[:, free[1:]] = list(itertools.product((1, -1), repeat=len(free) - 1))
    charges, found = np.stack(list(flows.values()), -1), []
    for signs in choices:
        for part in (charges[:: len(keys) // 16 + 1], charges):  # a few tiles rule out most choices
            if ((totals := model.reduced(part @ signs[list(flows)])) != totals[0]).any():
                break
        else:
            if 2 * (signs < 0).sum() > len(free):
                signs[list(flows)] *= -1
            found.append((bool(totals[0].any()), int((signs[free] < 0).sum()), signs.tolist()))
    found.sort(key=lambda each: each[:2])
    return tuple([Turn(*each[:2], turned(tilings, each[2])) for each in found[:_MOST_CHOICES]])


@remembered
def conserving(source: Packing, tilings: tuple[Tiling, ...]) -> tuple[Tiling, ...] | None:
    """The axes with directions under which all these tiles have one total charge: their own, if those will do."""
    if not model_charges(tilings):
        return None
    charges = charges_of(source.image_keys, tilings)
    if (charges == charges[:1]).all():
        return tilings
    return next((each.tilings for each in turns(source, tilings)), None)


@functools.lru_cache(4096)
def orientations(first: Tiling, second: Tiling) -> tuple[int, ...]:
    """Which ways two axes can be summed together: 1 as they are, and -1 with the second one's tensor reversed."""
    if not first.labels or not second.labels or first.extent == 1:  # a lone label only shifts the total charge
        return 1, -1
    positions = np.arange(first.extent)
    pairs = np.arange(first.count)[None].repeat(2, 0)
    if first.bare is not second.bare:
        pairs = np.unique([first.tiles_of(positions), second.tiles_of(positions)], axis=1)
    if model_charges((first, second)):
        ours, theirs = first.labels.flows()[pairs[0]], second.labels.flows()[pairs[1]]
        return tuple([sign for sign in (1, -1) if not first.labels.reduced(ours + sign * theirs).any()])
    return (1, -1) if all([a == b for a, b in names_at(pairs.T, (first, second))]) else ()


def described(tiling: Tiling) -> str:
    """An axis's sectors, for a message."""
    sectors = tiling.sectors()
    items = (
        [f"{name!r}: {span}" for name, span in sectors.items()]
        if isinstance(sectors, dict)
        else list(map(repr, sectors))
    )
    text = ", ".join(items[:_MOST_SHOWN] + ["..."] * (len(items) > _MOST_SHOWN))
    return f"{{{text}}}" if isinstance(sectors, dict) else f"[{text}]"


def first_difference(first: Tiling, second: Tiling) -> str:
    keys = np.stack([each.tiles_of(np.arange(each.extent)) for each in (first, second)], axis=1)
    differences = (
        f"At position {at} their labels are {a!r} and {b!r}"
        for at, (a, b) in enumerate(names_at(keys, (first, second)))
        if a != b
    )
    return next(differences, "Their charges have different moduli")

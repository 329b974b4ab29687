"""Checking a declared symmetry or sectors against the values, a slab at a time, and making a symmetry exact.

Rounding leaves noise in proportion to the rows and columns that an element was summed from. So those set the default
tolerance, and one huge element elsewhere hides no more than a few of its own last bits.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array, DType
from tenfold._base.errors import ArgumentError
from tenfold._structure.axes import Tiling
from tenfold._structure.groups import Element, SymmetryGroup

_SLAB = 1 << 20  # elements
# Keyed by the bytes of a real number: the noise allowed as a share of the magnitudes nearby, and as a share of the
# largest anywhere. Two-electron integrals in a basis with diffuse functions have noise of 1e-11 of the magnitudes
# nearby. The second share is four units in the last place, or less for half types. It is for rows that are nothing but
# noise, as in a diagonalised matrix of low rank.
_NOISE = {8: (1e-10, 1e-15), 4: (3e-5, 5e-7), 2: (2e-2, 1e-3)}


def _slabs(array: Array) -> Iterator[slice]:
    rows = max(_SLAB * len(array) // array.size, 1)
    return (slice(start, start + rows) for start in range(0, len(array), rows))


def _finite_magnitudes(values: Array) -> Array:
    magnitudes = abs(values.astype(np.float32) if dtypes.is_half(values.dtype) else values)
    return np.where(np.isfinite(magnitudes), magnitudes, 0)


def image_of(partners: Array, element: Element) -> Array:
    images = partners.conj() if element.conjugates else partners
    return images if element.sign > 0 else -images


def _differ(values: Array, images: Array) -> Array:
    return (values != images) & ((values == values) | (images == images))  # type: ignore[no-any-return]


class SymmetryCheck:
    """Checks a symmetry and sectors. Give the values to `note_block` or `note_elements` first, to set the tolerance.

    It is given slots, and names positions.
    """

    def __init__(self, tilings: Sequence[Tiling], dtype: DType, group: SymmetryGroup, tolerance: Any) -> None:
        if tolerance is not None and not (isinstance(tolerance, numbers.Real) and float(tolerance) >= 0):
            raise ArgumentError(f"tolerance must be a number that is not negative, not {tolerance!r}")
        is_estimated = (
            tolerance is None and (len(group) > 1 or any([x.labels for x in tilings])) and dtypes.kind(dtype) in "fc"
        )
        self._fixed = None if is_estimated else float(tolerance or 0)
        self._tilings, self._dtype, self._group = tilings, dtype, group
        self._largest = [np.zeros(x.extent) for x in tilings] if is_estimated else []  # at each index of each axis
        self.saw_noise = False

    def note_block(self, block: Array, corner: Sequence[int]) -> None:
        for slab in _slabs(block) if self._largest else ():
            magnitudes, starts = _finite_magnitudes(block[slab]), (corner[0] + slab.start, *corner[1:])
            for axis, start in enumerate(starts):
                found = magnitudes.max(axis=tuple([each for each in range(block.ndim) if each != axis]))
                known = self._largest[axis][start : start + len(found)]
                np.maximum(known, found, out=known)

    def note_elements(self, values: Array, positions: Array) -> None:
        for axis, known in enumerate(self._largest):
            np.maximum.at(known, positions[:, axis], _finite_magnitudes(values))

    def _allowed(self, positions: Array) -> Array:
        """The largest difference that is allowed at each of these positions."""
        if self._fixed is not None:
            return np.full(len(positions), self._fixed)
        nearby, anywhere = _NOISE[dtypes.real_dtype(self._dtype).itemsize]
        scale = np.ones(len(positions))
        for axis in range(rank := len(self._largest)):  # mirror images may not have been noted
            related = {element.order[axis] for element in self._group}
            scale *= (np.max([self._largest[each] for each in related], axis=0) ** (1 / rank))[positions[:, axis]]
        return np.asarray(np.maximum(nearby * scale, anywhere * max([each.max() for each in self._largest])))

    def compare_with_zero(self, values: Array, positions: Array) -> None:
        """Check that values which the sectors forbid are only noise."""
        with np.errstate(all="ignore"):
            gaps = np.abs(values.astype(np.complex128))
        if (wrong := np.flatnonzero(~(gaps <= (allowed := self._allowed(positions))))).size:
            worst = wrong[gaps[wrong].argmax()]
            position = tuple([int(x.positions_in(at)) for x, at in zip(self._tilings, positions[worst], strict=True)])
            fault = f"element {position} is {values[worst]!s}, but the sectors allow only zero there"
            raise ArgumentError(fault + _cure(gaps[worst], allowed[worst]))

    def compare_block(
        self, block: Array, name: Any, element: Element, corner: Sequence[int], partner: Array | None = None
    ) -> None:
        """Check that the group element turns `partner`, by default the block itself, into the block."""
        partners = (block if partner is None else partner).transpose(element.order)
        for slab in _slabs(block):
            if (differs := _differ(block[slab], image_of(partners[slab], element))).any():
                positions = np.argwhere(differs) + np.array([corner[0] + slab.start, *corner[1:]])
                inverse = element._replace(order=tuple(np.argsort(element.order).tolist()))
                self.compare_elements(block[slab][differs], partners[slab][differs], name, inverse, positions)

    def compare_elements(self, values: Array, partners: Array, name: Any, element: Element, positions: Array) -> None:
        """Check values against their partners. A partner's position is its value's, permuted by the element's order."""
        images = image_of(partners, element)
        if not (differs := _differ(values, images)).any():
            return
        self.saw_noise, allowed = True, self._allowed(positions)
        exact = values.dtype.kind in "biu"
        wide: Any = object if exact else np.complex128 if values.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            gaps = abs(values.astype(wide) - images.astype(wide)).astype(float)
        if (wrong := np.flatnonzero(differs & ~(gaps <= allowed))).size:
            worst = wrong[gaps[wrong].argmax()]
            position = np.array([x.positions_in(at) for x, at in zip(self._tilings, positions[worst], strict=True)])
            _refuse(name, element, position, values[worst], partners[worst], gaps[worst], allowed[worst])


def _cure(gap: float, most: float) -> str:
    cure = f". That is off by {gap:.3g}, where {most:.3g} is allowed. If it is noise, give a larger tolerance="
    return cure if np.isfinite(gap) else ""


def _refuse(
    name: Any, element: Element, position: Array, value: Any, partner: Any, gap: float, most: float
) -> NoReturn:
    first, second = tuple(position.tolist()), tuple(position[list(element.order)].tolist())
    if first == second:
        wanted = "zero" if not element.conjugates else "real" if element.sign > 0 else "imaginary"
        fault = f"element {first} is {value!s}, but it is its own mirror image, so it must be {wanted}"
    else:
        fault = f"element {first} is {value!s}, but element {second} is {partner!s}"
    raise ArgumentError(f"{name} does not hold: {fault}{_cure(gap, most)}")


def make_exact(stack: Array, keys: Array, group: SymmetryGroup) -> None:
    """In tiles that are their own mirror images, keep the first of each set of mirrored elements.

    Other tiles are stored once, so all later work may rely on the symmetry, whichever half it reads.
    """
    fixes = np.stack([(keys[:, element.order] == keys).all(axis=1) for element in group], axis=1)
    kinds, which = np.unique(fixes, axis=0, return_inverse=True)
    positions = np.arange(stack[0].size).reshape(stack.shape[1:])
    for number, kind in enumerate(kinds):
        if not (elements := [element for element, is_fixing in zip(group, kind, strict=True) if is_fixing][1:]):
            continue
        stack_rows = np.flatnonzero(which == number)
        for slab in _slabs(np.broadcast_to(0, (len(stack_rows), positions.size))):
            stack[stack_rows[slab]] = _mirrored(stack[stack_rows[slab]], elements, positions)


def _mirrored(tiles: Array, elements: Sequence[Element], positions: Array) -> Array:
    for element in elements:  # a value that is its own image loses the part that would change
        is_wrong = (positions.transpose(element.order) == positions) & _differ(tiles, image_of(tiles, element))
        if not element.conjugates:
            tiles[is_wrong] = 0
        else:
            (tiles.imag if element.sign > 0 else tiles.real)[is_wrong] = 0
    result, first = tiles, positions
    for element in elements:
        sources = positions.transpose(element.order)
        images = image_of(tiles.transpose(0, *[axis + 1 for axis in element.order]), element)
        result = np.where((sources < first) & _differ(result, images), images + tiles.dtype.type(0), result)
        first = np.minimum(first, sources)
    return result

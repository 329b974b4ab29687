"""Assigning within the stored buffer: to single elements, or to one tile together with its mirror images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfold._base.dtypes import INT64, Array, Shape
from tenfold._base.errors import ArgumentError
from tenfold._graph import build
from tenfold._graph.kinds import SCATTER
from tenfold._graph.kinds.indexed import ScatterDetail
from tenfold._graph.layout import Layout, permute, row_major
from tenfold._graph.node import Node
from tenfold._graph.operations import Operation
from tenfold._graph.recording import record
from tenfold._graph.slots import is_traced
from tenfold._runtime.evaluation import data_of, evaluate
from tenfold._structure import checks, groups, moving, reading, sectors, values
from tenfold._structure.axes import Tiling
from tenfold._structure.sectors import Sectors
from tenfold._structure.tiles import Structure, keys_of, numbers_of, occupied, packed, packing, strides_for


def _exact(tile: Node, written: Node, structure: Structure, key: Shape) -> Node:
    """In a tile that is its own mirror image, give the elements that were written their images, and check the rest."""
    if len(fixing := groups.keeping(structure.group, key)) == 1:
        return tile
    array, tilings = np.array(data_of(tile)), structure.tilings
    given, is_written = array.copy(), data_of(written)
    for element in fixing[1:]:
        is_image = is_written.transpose(element.order) & ~is_written
        array[is_image] = checks.image_of(given.transpose(element.order), element)[is_image]
    check = checks.SymmetryCheck(tilings, tile.dtype, fixing, None)
    check.note_block(array, corner := [int(each.bounds[at]) for each, at in zip(tilings, key, strict=True)])
    for element in fixing[1:]:
        check.compare_block(array, "the symmetry", element, corner)
    if check.saw_noise:
        checks.make_exact(array[None], np.array([key]), fixing)
    return build.adopt(array)


def _with_room(node: Node, key: Shape, shape: Shape) -> Node:
    """The node with one more stored tile, of zeros."""
    old, own, size = node.detail, node.detail.packing, int(np.prod(shape))
    if own.size > own.elements:
        own = packed(own.tilings, own.group, own.keys)
    stored = moving.read(node, old.tilings, own) if own.size else node.stored
    keys, strides = np.vstack([own.keys, key]), np.vstack([own.strides, strides_for(np.array([shape], INT64))])
    found = packing(own.tilings, own.group, keys, np.append(own.offsets, own.size), strides, own.size + size)
    buffer = build.concat([build.reshape(stored, (own.size,)), build.full((size,), 0, node.dtype)], 0)
    return reading.tiled(Structure(old.tilings, found, old.sparsity), buffer)


def with_tile(node: Node, key: Shape, tile: Node, written: Node) -> Node:
    """A tiled node with the tile at this key replaced. `written` marks the elements of it that are new."""
    old, keys = node.detail, np.array([key], INT64)
    tile = _exact(reading.frozen([tile])[0], written, old, key)
    if not old.packing.find(numbers_of(keys, old.tilings))[0][0]:
        if not data_of(tile).any():
            return node
        declared = old.sparsity if isinstance(old.sparsity, Sectors) else len(old.keys) and sectors.declaration_of(old)
        if (
            declared
            and (declared is old.sparsity or declared.allowed is None)
            and not declared._allows(keys, old.tilings)[0]
        ):
            raise ArgumentError(
                f"tile {key} has the labels {sectors.names_at(keys, old.tilings)[0]}, where the sectors allow only zero"
            )
        node = _with_room(node, key, tile.shape)
    own = node.detail.packing
    _, (row,), (number,) = own.find(numbers_of(keys, own.tilings))
    inverse = tuple(np.argsort(own.group[number].order).tolist())
    stored = build.view(reading.mirrored(tile, own.group[number]), permute(row_major(tile.shape), inverse))
    region = Layout(stored.shape, tuple(own.strides[row].tolist()), int(own.offsets[row]))
    return reading.tiled(Structure(old.tilings, own, old.sparsity), build.update(node.stored, region, stored))


def _with_tiles(node: Node, structure: Structure, numbers: Array) -> Node:
    """A node in a structure's tiles and those with these numbers. Each mirror image is stored, so it can change."""
    tilings, own = structure.tilings, structure.packing
    keys = keys_of(np.union1d(own.images.numbers, numbers), tilings)
    return reading.stored_as(node, Structure(tilings, packed(tilings, groups.trivial(len(tilings)), keys)))


def replacing(base: Node, value: Node) -> Node:
    """A dense value that replaces all of a tiled node, with that node's labels."""
    old, (value,) = base.detail, reading.frozen([value])
    if values.is_zero(value):
        return reading.zeros(Structure(old.tilings, packed(old.tilings, old.group, old.keys), old.sparsity), base.dtype)
    if not any([each.has_labels for each in old.tilings]) or base.size > values.MOST_READ or not values.can_read(value):
        return value
    return _with_tiles(value, old, numbers_of(occupied(data_of(value) != 0, old.tilings), old.tilings))


def _places(tilings: Sequence[Tiling], coordinates: Sequence[Array], shape: Shape) -> tuple[Array, list[Array]]:
    """The number of each element's tile, and its place in that tile along each axis."""
    numbers, within = np.zeros((), INT64), []
    for tiling, own in zip(tilings, coordinates, strict=True):
        numbers = numbers * tiling.count + (tiles := tiling.tiles_of(own))
        within.append(tiling.slots_of(own) - tiling.bounds[tiles])
    return np.broadcast_to(numbers, shape), within


def at_elements(node: Node, coordinates: Sequence[Array], shape: Shape, operation: Operation | None) -> Node:
    """An update or a scatter of a tiled node, as a scatter into its buffer, which can be done in place.

    The coordinates and the values broadcast to the shape. A missing tile is added only if it would not stay zero.
    """
    base, new = node.inputs[0], reading.dense(node.inputs[1], "assignment")
    if new.data is None and not is_traced(base) and values.can_read(new):
        # Values often come from the tensor itself. A plan that has its block programs could not write in place.
        if base.stored.data is None and base.stored.kind is SCATTER:
            evaluate([base])
        data_of(new)
    numbers, within = _places(base.detail.tilings, coordinates, shape)
    exists, rows, _ = base.detail.packing.find(numbers)
    is_added = ~exists
    if is_added.any() and values.can_read(new):
        is_factor = operation is not None and operation.name == "multiply"
        is_added &= (data_of(new) * 0 if is_factor else data_of(new)) != 0
    if is_added.any() or len(base.detail.group) > 1:
        base = _with_tiles(base, base.detail, numbers[is_added])
        exists, rows, _ = base.detail.packing.find(numbers)
    old, own = base.detail, base.detail.packing
    if not exists.any():
        return base
    offsets = own.offsets[rows] + sum([own.strides[:, axis][rows] * each for axis, each in enumerate(within)])
    if exists.all():
        new = build.broadcast_to(new, shape)
    else:  # the values have been read
        new, offsets = build.adopt_at(np.broadcast_to(data_of(new), shape)[exists], new.place), offsets[exists]
    inputs = build.reshape(base.stored, (own.size,)), new, build.adopt(np.asarray(offsets, order="C"))
    buffer = record(SCATTER, ScatterDetail(operation, (None,)), inputs, (own.size,), own.size, node.dtype, node.source)
    return reading.tiled(Structure(old.tilings, own, old.sparsity), buffer)

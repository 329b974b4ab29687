"""Replacing one tile, together with its mirror images."""

from __future__ import annotations

import numpy as np

from tenfold._base.dtypes import INT64, Shape
from tenfold._base.errors import ArgumentError
from tenfold._graph import build
from tenfold._graph.layout import Layout, permute, row_major
from tenfold._graph.node import Node
from tenfold._runtime.evaluation import data_of
from tenfold._structure import checks, groups, moving, reading, sectors
from tenfold._structure.sectors import Sectors
from tenfold._structure.tiles import Structure, numbers_of, packed, packing, strides_for


def _exact(tile: Node, written: Node, structure: Structure, key: Shape) -> Node:
    """In a tile that is its own mirror image, give the elements that were written their images, and check the rest."""
    if len(fixing := groups.keeping(structure.group, key)) == 1:
        return tile
    values, tilings = np.array(data_of(tile)), structure.tilings
    given, is_written = values.copy(), data_of(written)
    for element in fixing[1:]:
        is_image = is_written.transpose(element.order) & ~is_written
        values[is_image] = checks.image_of(given.transpose(element.order), element)[is_image]
    check = checks.SymmetryCheck(tilings, tile.dtype, fixing, None)
    check.note_block(values, corner := [int(each.bounds[at]) for each, at in zip(tilings, key, strict=True)])
    for element in fixing[1:]:
        check.compare_block(values, "the symmetry", element, corner)
    if check.saw_noise:
        checks.make_exact(values[None], np.array([key]), fixing)
    return build.adopt(values)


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
    tile = _exact(tile, written, old, key)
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

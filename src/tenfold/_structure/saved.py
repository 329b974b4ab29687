"""A tiled tensor as a description and some arrays, for Zarr and for pickles.

`docs/reference/scale.md` specifies the layout.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenfold._base.dtypes import INT64
from tenfold._base.errors import FormatError
from tenfold._graph import build
from tenfold._graph.node import Node
from tenfold._runtime.evaluation import data_of
from tenfold._structure import axes, groups, moving, reading
from tenfold._structure.axes import Labels, Tiling
from tenfold._structure.building import enable_rules
from tenfold._structure.declarations import Permutation, Threshold, generators_of
from tenfold._structure.sectors import Sectors, declaration_of, plain_label
from tenfold._structure.tiles import Structure, orbits_of, packed, stacked, suited

KEY, VERSIONS = "tenfold", (1, 2)

_SMALLEST_PADDED, _MOST_PADDING = 1 << 16, 1.25  # a stack streams best, so it is saved where it wastes little


def _is_json(label: Any) -> bool:
    if type(label) is tuple:
        return all(map(_is_json, label))
    return type(label) in (int, str, bool, type(None)) or (type(label) is float and math.isfinite(label))


def _axis_described(tiling: Tiling, is_json: bool) -> dict[str, Any]:
    if tiling.factors:
        return {"factors": [{"bounds": x.bounds.tolist(), **_axis_described(x, is_json)} for x in tiling.factors]}
    found: dict[str, Any] = {} if tiling.order is None else {"order": tiling.order.tolist()}
    if tiling.labels and is_json and not _is_json(tiling.labels.names):
        warnings.warn(
            f"a file can hold only labels that are numbers, text or tuples, so {tiling.labels.names} are left out",
            stacklevel=2,
        )
    elif tiling.labels:
        found |= {"labels": tiling.labels.names, "direction": tiling.labels.direction, "modulus": tiling.labels.modulus}
        found |= {"inferred": True} if tiling.labels.is_inferred else {}
    return found


def taken_apart(node: Node, is_for_file: bool = True) -> tuple[dict[str, Any], dict[str, Node]]:
    """The description and the arrays that a tiled node is saved as. It has the lowest version that can hold it."""
    structure, own, sparsity = node.detail, node.detail.packing, node.detail.sparsity
    padded = len(own.keys) * math.prod(own.edges)
    wastes_little = node.stored.nbytes >= _SMALLEST_PADDED and padded <= min(_MOST_PADDING * own.elements, node.size)
    if is_stack := (
        padded == own.elements or (is_for_file and wastes_little) or (own.is_stack and reading.streams(node))
    ):
        tiles = reading.stack_of(node)
    else:
        tiles = moving.read(node, structure.tilings, packed(own.tilings, own.group, own.keys))
    description = {
        "version": 1,
        "shape": list(node.shape),
        "symmetry": [{"axes": list(x.order), "sign": x.sign, "conjugate": x.conjugates} for x in structure.group[1:]],
        # The rule of `Sectors` may be code. What follows from it is in the labels and the keys.
        "sparsity": float(sparsity.eps) if isinstance(sparsity, Threshold) else sparsity and "auto",
    }
    if any(described := [_axis_described(each, is_for_file) for each in structure.tilings]) or not is_stack:
        description |= {"version": 2, "axes": described}
    if isinstance(sparsity, Sectors) and sparsity.charge is not None and not len(own.keys):  # no tile shows it
        description["charge"] = sparsity.charge
    bounds = {f"bounds_{axis}": build.borrow(tiling.bounds) for axis, tiling in enumerate(structure.tilings)}
    return description, {"tiles": tiles, "keys": build.borrow(structure.keys), **bounds}


def _axis_restored(name: str, bounds: Any, found: Mapping[str, Any], require: Callable[[Any, str], None]) -> Tiling:
    bounds = np.asarray(bounds).astype(INT64, casting="safe")
    require(
        bounds.ndim == 1 and len(bounds) > 1 and not bounds[0] and np.diff(bounds).min() > 0, f"{name} rises from 0"
    )
    if "factors" in found:
        factors = tuple([_axis_restored(f"a factor of {name}", x["bounds"], x, require) for x in found["factors"]])
        fits = math.prod([each.extent for each in factors]) == bounds[-1] and not any([x.factors for x in factors])
        require(fits and np.array_equal(axes.joined(factors).bounds, bounds), f"{name} follows from its factors")
        return axes.joined(factors)
    order, labels = found.get("order"), None
    if order is not None:
        order = np.asarray(order).astype(INT64, casting="safe")
        require(
            order.shape == (bounds[-1],) and (np.sort(order) == np.arange(len(order))).all(),
            f"the order for {name} has each position once",
        )
        require(
            np.isin(np.flatnonzero(np.diff(order) < 0) + 1, bounds).all(), f"the order for {name} rises in each tile"
        )
    if "labels" in found:
        labels = Labels(
            plain_label(found["labels"]), found["direction"], tuple(found["modulus"]), bool(found.get("inferred"))
        )
        require(
            len(labels.names) == len(bounds) - 1 and labels.direction in (-1, 0, 1), f"each tile of {name} has a label"
        )
        require(
            not labels.direction or labels.flows().shape[1] == len(labels.modulus), f"the labels for {name} are charges"
        )
    return axes.tiling(bounds, order, labels)


def restored(name: str, description: Mapping[str, Any], members: Mapping[str, Any]) -> Node:
    """The tiled node for a description and its arrays. Kernels trust a structure, so all of it is checked."""
    if description["version"] not in VERSIONS:
        raise FormatError(
            f"{name} has version {description['version']!r} of tenfold's tiled format, and this release reads only "
            f"up to version {VERSIONS[-1]}. Upgrade tenfold."
        )

    def require(holds: Any, claim: str) -> None:
        if not holds:
            raise FormatError(f"{name} is damaged: it is false that {claim}")

    shape, sparsity = tuple(description["shape"]), description["sparsity"]
    names = ["tiles", "keys", *[f"bounds_{axis}" for axis in range(len(shape))]]
    require(shape and set(names) <= set(members), f"it has the arrays {', '.join(names)}")
    tiles, (keys, *bounds) = members["tiles"], [data_of(members[x]).astype(INT64, casting="safe") for x in names[1:]]
    for own, each, extent in zip(names[2:], bounds, shape, strict=True):
        require(each.ndim == 1 and each[-1:].tolist() == [extent], f"{own} rises from 0 to {extent}")
    described = description.get("axes", [{}] * len(shape))
    tilings = [_axis_restored(*each, require) for each in zip(names[2:], bounds, described, strict=True)]
    generators = generators_of([Permutation(**each) for each in description["symmetry"]], shape, tiles.dtype)
    group = groups.closed([element for _, element in generators], len(shape))
    require(suited(group, tilings) == group, "axes that a symmetry relates have equal bounds")
    require(keys.shape[1:] == (len(shape),), "each key has a place on each axis")
    require(((keys >= 0) & (keys < [each.count for each in tilings])).all(), "the keys are inside the grid")
    require(len(np.unique(orbits_of(keys, tilings, group))) == len(keys), "no tile is stored twice")
    structure = stacked(tilings, group, keys, sparsity if sparsity in (None, "auto") else Threshold(sparsity))
    if tiles.shape != (len(keys), *structure.edges):
        structure = Structure(tilings, packed(tilings, group, keys), structure.sparsity)
        require(tiles.shape == (structure.packing.size,), "each key has a tile")
    if "charge" in description:
        found = declaration_of(structure)
        require(found and found.directions and not len(keys), "a tensor with a total charge has charges and no tiles")
        assert found is not None
        structure.sparsity = Sectors(
            *found.axes, directions=found.directions, charge=description["charge"], modulus=found.modulus
        )
    enable_rules()
    return reading.tiled(structure, tiles)

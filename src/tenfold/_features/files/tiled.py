"""A tiled tensor as a description and some arrays. `docs/scale.md` specifies the layout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tenfold._base.errors import FormatError
from tenfold._graph import build
from tenfold._graph.node import Node
from tenfold._runtime.evaluation import data_of
from tenfold._structure import groups, reading
from tenfold._structure.building import enable_rules
from tenfold._structure.declarations import Permutation, Threshold, generators_of
from tenfold._structure.tiles import Structure, Tiling, orbits_of

KEY, VERSION = "tenfold", 1


def taken_apart(node: Node) -> tuple[dict[str, Any], dict[str, Node]]:
    """The description and the arrays that a tiled node is saved as."""
    structure, sparsity = node.detail, node.detail.sparsity
    description = {
        "version": VERSION,
        "shape": list(node.shape),
        "symmetry": [{"axes": list(x.order), "sign": x.sign, "conjugate": x.conjugates} for x in structure.group[1:]],
        # The rule of `Sectors` is code. What follows from it is in the bounds and keys.
        "sparsity": float(sparsity.eps) if isinstance(sparsity, Threshold) else sparsity and "auto",
    }
    bounds = {f"bounds_{axis}": build.borrow(tiling.bounds) for axis, tiling in enumerate(structure.tilings)}
    return description, {"tiles": node.stored, "keys": build.borrow(structure.keys), **bounds}


def restored(name: str, description: Mapping[str, Any], members: Mapping[str, Any]) -> Node:
    """The tiled node for a description and its arrays. Kernels trust a structure, so all of it is checked."""
    if description["version"] != VERSION:
        raise FormatError(
            f"{name} has version {description['version']!r} of tenfold's tiled format, and this release reads only "
            f"version {VERSION}. Upgrade tenfold."
        )

    def require(holds: Any, claim: str) -> None:
        if not holds:
            raise FormatError(f"{name} is damaged: it is false that {claim}")

    shape, sparsity = tuple(description["shape"]), description["sparsity"]
    names = ["tiles", "keys", *[f"bounds_{axis}" for axis in range(len(shape))]]
    require(shape and set(names) <= set(members), f"it has the arrays {', '.join(names)}")
    stack, (keys, *bounds) = (
        members["tiles"],
        [data_of(members[each]).astype(np.int64, casting="safe") for each in names[1:]],
    )
    for axis, (own, extent) in enumerate(zip(bounds, shape, strict=True)):
        rises = own.ndim == 1 and len(own) > 1 and (own[0], own[-1]) == (0, extent) and np.diff(own).min() > 0
        require(rises, f"bounds_{axis} rises from 0 to {extent}")
    tilings = list(map(Tiling, bounds))
    generators = generators_of([Permutation(**each) for each in description["symmetry"]], shape, stack.dtype)
    group = groups.closed([element for _, element in generators], len(shape))
    structure = Structure(tilings, group, keys, sparsity if sparsity in (None, "auto") else Threshold(sparsity))
    require(groups.keeping(group, tilings) == group, "axes that a symmetry relates have equal bounds")
    require(keys.shape[1:] == (len(shape),) and stack.shape == (len(keys), *structure.edges), "each key has a tile")
    require(((keys >= 0) & (keys < [each.count for each in tilings])).all(), "the keys are inside the grid")
    require(len(np.unique(orbits_of(keys, tilings, group))) == len(keys), "no tile is stored twice")
    enable_rules()
    return reading.tiled(structure, stack)

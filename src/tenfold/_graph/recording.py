"""Adding a node to the graph: giving it a device, rewriting it if it reads tiles, and noting its order in memory.

Each of these steps is skipped until the process first opens a GPU, makes tiles or meets an unusual order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar, TypeVar

from tenfold._base.devices import gpus
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.source import Source
from tenfold._graph.kinds import TILED
from tenfold._graph.node import Kind, Node, new_node
from tenfold._graph.orders import have_been_unusual
from tenfold._graph.places import place_of

_Detail = TypeVar("_Detail")


class Tiles:
    """What `_structure` does for the layers below it. It fills these in before it makes the first tiled node."""

    rewrite: ClassVar[Callable[[Node], Node]]  # a reader of tiles, as a node that is tiled or reads none
    dense: ClassVar[Callable[[Node], Node]]  # a tiled node's value, as an ordinary node


tiles_exist: list[bool] = []  # empty until the first tiled node is made


def has_tiles(nodes: Sequence[Node]) -> bool:
    return bool(tiles_exist) and TILED in [node.kind for node in nodes]


def record(
    kind: Kind[_Detail],
    detail: _Detail,
    inputs: tuple[Node, ...],
    shape: Shape,
    size: int,
    dtype: DType,
    source: Source | None,
    data: Array | None = None,
) -> Node:
    """Make a node. If it reads tiles, the result is its rewritten form."""
    node = new_node(kind, detail, inputs, shape, size, dtype, source, data)
    if gpus:
        node.place = place_of(inputs, shape, dtype)
    if tiles_exist and has_tiles(inputs):
        node = Tiles.rewrite(node)
    if have_been_unusual and node.kind.strides:
        for operand in node.inputs:
            if operand.strides:
                node.strides = node.kind.strides(node)
                break
    return node


def record_like(node: Node, inputs: tuple[Node, ...]) -> Node:
    """The same operation on other inputs."""
    return record(node.kind, node.detail, inputs, node.shape, node.size, node.dtype, node.source)

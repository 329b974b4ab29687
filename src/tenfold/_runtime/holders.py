"""The tensors and cells that hold pending nodes, referred to weakly."""

from __future__ import annotations

import weakref
from collections.abc import Container
from typing import Protocol

from tenfold._graph.node import Node


class Holder(Protocol):
    @property
    def _node(self) -> Node | None: ...


# Any thread may append. Only a thread that holds the evaluation lock may remove.
references: list[weakref.ref[Holder]] = []


class Review:
    limit = 0  # when there are more references than this, recording a tensor starts a review (see `liveness`)


def pending_roots(forget: Container[Node] = ()) -> list[Node]:
    """The pending nodes that live tensors and cells hold. Other holders, and those of `forget`, are dropped."""
    count = len(references)
    live = {
        id(holder): (reference, node)
        for reference in references[:count]
        if (holder := reference()) is not None
        and holder._node is not None
        and (node := holder._node.stored).data is None
        and node not in forget
    }
    references[:count] = [reference for reference, _ in live.values()]
    return list(dict.fromkeys([node for _, node in live.values()]))

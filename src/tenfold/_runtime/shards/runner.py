"""What shards ask of the runtime that cuts them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from tenfold._base.dtypes import Array
from tenfold._graph.node import Node


class Runner(Protocol):
    """Runs a graph whole, whatever the memory limit. It must be picklable, since a cluster's workers use it too."""

    def compute(self, outputs: Sequence[Node]) -> list[Array]:
        """Row-major arrays, which may be views of what the graph reads."""

    def held_bytes(self, nodes: list[Node], outputs: Sequence[Node]) -> int:
        """What computing these would hold at once. It leaves out scratch memory, which depends on the threads."""

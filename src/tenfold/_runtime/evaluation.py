"""Computing pending nodes."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from tenfold._backends.reference import ReferenceBackend
from tenfold._graph.node import Node
from tenfold._graph.walk import pending_nodes

lock = threading.RLock()


def evaluate(outputs: Sequence[Node]) -> None:
    """Give each of these nodes its data, in one plan."""
    with lock:
        ReferenceBackend().run(pending_nodes(outputs), outputs)

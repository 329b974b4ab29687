"""Live pending tensors, tracked weakly so that unread results pin neither long histories nor old arrays."""

from __future__ import annotations

from typing import Protocol

from tenfold._graph.node import Node


class Holder(Protocol):
    """A tensor or cell."""

    _node: Node | None


def track(holder: Holder) -> None:
    """Note that the holder has just been given a pending node. This may evaluate whatever has grown too large."""


def note_capture(nbytes: int) -> None:
    """Note that an array was copied into the graph. This may evaluate whatever pins too many such copies."""


def pending_holders() -> list[Holder]:
    """Every live tensor or cell whose node is pending."""
    return []

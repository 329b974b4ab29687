"""Ports: ndarrays through which a fused call reads and writes single elements at nearly NumPy's speed.

A port is a view of a cell's memory, so it must be closed before that memory is shared, replaced or taken back.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tenfold._api.cell import Cell


class Port:
    __slots__ = ("reads", "rows", "writes")

    def __init__(self) -> None:
        self.reads: Any = None
        self.writes: Any = None
        self.rows: dict[Any, Any] = {}  # the tensors that `x[i]` gave, for the sake of `x[i][j]`


CLOSED = Port()
open_cells: dict[int, Cell] = {}


def close(cell: Cell) -> None:
    ports, cell._ports = cell._ports, None
    for port in list(ports.values()) if ports else ():
        port.reads = port.writes = None
        port.rows.clear()
    open_cells.pop(id(cell), None)


def close_all() -> None:
    for cell in list(open_cells.values()):
        close(cell)


def close_borrowers() -> None:
    """Those that only read may be reading memory that was lent to their cell."""
    for cell in list(open_cells.values()):
        if cell.owns_value and all([port.writes is None for port in list((cell._ports or {}).values())]):
            close(cell)

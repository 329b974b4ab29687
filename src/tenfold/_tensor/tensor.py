"""The one array type.

A tensor holds its node directly until it is viewed or written in part. From then on it holds a cell, which its views
share, and a layout into it. Most tensors are temporaries that never need a cell, and recording is quicker without.
A 0-d tensor with no cell stands for a NumPy scalar, and one with a cell for a 0-d array.

The operators and NumPy's methods call functions that lie above this layer. `interface` declares them, and
`_functions/methods` attaches them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenfold._base import buffers, dtypes
from tenfold._base.devices import Device, Place, gpus
from tenfold._base.dtypes import Array, DType, Shape
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._base.locks import lock
from tenfold._graph import build, elementwise, helpers, orders
from tenfold._graph.kinds import TILED, VIEW
from tenfold._graph.layout import Layout, broadcast_shapes, permute, row_major
from tenfold._graph.node import CACHED, FRESH, TINY, Node
from tenfold._graph.slots import is_traced, open_tapes
from tenfold._graph.stored import is_unread
from tenfold._runtime.evaluation import data_of, evaluate
from tenfold._runtime.liveness import track
from tenfold._runtime.sharding import is_large_constant, is_past_memory
from tenfold._tensor import refusals
from tenfold._tensor.arguments import check_cast, checked_order, translated
from tenfold._tensor.cell import Cell, has_one_view, is_unshared
from tenfold._tensor.devices import placed, wanted
from tenfold._tensor.interface import Interface
from tenfold._tensor.rare_methods import RareMethods
from tenfold._tensor.scope import scope

# The most bytes that are read from a file, or unpacked from tiles, when only a small part of them is wanted.
LARGEST_INCIDENTAL = 1 << 26

_new = object.__new__


class Tensor(Interface["Tensor"], RareMethods):
    """A lazy array. Operations are recorded, and are computed when a value is read.

    A few operations compute at once:

    - A call that NumPy runs, such as `searchsorted`, does so if it is given a large ndarray, to save copying the array.
    - Storing a single number in an integer tensor computes the number if it might not fit, to refuse it as NumPy does.
    - Raising an integer to a tensor of signed integers computes the exponents, to refuse negative ones.
    """

    __slots__ = ("__weakref__", "_cell", "_layout", "_node", "_writable")
    __module__ = "tenfold"

    _node: Node | None  # None once there is a cell; the other three are set only then
    _cell: Cell
    _layout: Layout
    _writable: bool

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError("make a tensor with tenfold.asarray, or with a creation function such as tenfold.zeros")

    def _read(self) -> Node:
        """The value that this tensor has now."""
        return self._node or self._cell.read(self._layout)

    def _write(self, value: Node) -> None:
        """Replace every element. The value has this tensor's dtype and shape."""
        if self._node is None:
            self._check_writable()
            self._cell.write(self._layout, value)
        else:
            value.strides = None
            self._node = build.update(self._node, row_major(value.shape), value) if gpus else value
            track(self)

    def _check_writable(self) -> None:
        if self._node is None and not self._writable:
            raise ArgumentError(f"assignment destination is read-only: write to a copy of this {self.shape} view")

    def _share(self) -> Cell:
        """Move the node into a cell if it is not in one, after which `_layout` is set."""
        if self._node is not None:
            with lock:
                if (node := self._node) is not None:
                    self._layout, self._writable, self._cell = row_major(node.shape), True, Cell(node)
                    self._node = None
        return self._cell

    def _write_where(self, mask: Node, values: Node) -> None:
        """Replace the elements where a mask is true. It and the values broadcast."""
        with lock:
            value = elementwise.apply(elementwise.WHERE, (mask, values, self._read()))
            self._write(fitted(value, self, "where"))

    def _view(self, layout: Layout, writable: bool = True) -> Tensor:
        """Another view of the same base. The layout is derived from `_logical_layout`."""
        node = self._node
        if node is None:
            return view(self._cell, layout, writable and self._writable)
        # A NumPy scalar has no memory to share.
        return view(self._share() if node.shape else Cell(node), layout, writable)

    def _array(self) -> Array:
        """The elements, computed if need be, for tenfold's own reading."""
        node = self._node
        if node is None:
            return self._cell.array(self._layout)
        if node.kind is VIEW and node.data is None:
            buffers.require(node.nbytes)
            evaluate(_with_base_if_read_before(node))
        return data_of(node)

    def _for_show(self) -> Tensor:
        """The tensor to read in order to print this one or to branch on it, which a gradient does not mind."""
        if open_tapes and is_traced(self._base_node):
            return wrap(helpers.record_map(helpers.STOP, self.dtype, self._read()))
        return self

    def _is_only_view(self) -> bool:
        """Whether this view covers its whole base, and no other tensor shares its cell."""
        stored = permute(self._layout, orders.memory_order(*self._layout[:2]))
        return type(self._cell) is Cell and stored == row_major(self._base_node.shape) and has_one_view(self)

    def _unshared_memory(self, kind: type = np.ndarray) -> Any:
        """The elements, if they are in an array of this kind that only this tensor and its views can see."""
        if self._node is not None:
            return self._node.data if is_unshared(self, kind) else None
        cell = self._cell
        if type(cell) is not Cell or cell.exported_memory() is not None or not is_unshared(cell, kind):
            return None
        if kind is np.ndarray:
            return self._array()
        return cell._node.data if self._layout == row_major(cell._node.shape) else None

    @property
    def _place(self) -> Place:
        return self._base_node.place

    @property
    def _logical_layout(self) -> Layout:
        """Where the elements are among the row-major positions of the base."""
        return self._layout if self._node is None else row_major(self._node.shape)

    @property
    def _deciding_layout(self) -> Layout:
        """The layout by which NumPy would choose between a view and a copy. A shared ndarray may have gaps."""
        if self._node is not None:
            return self._logical_layout
        layout, spacing = self.layout if self._cell.is_shared else self._layout, self._cell.spacing
        return layout if spacing == 1 else layout._replace(strides=tuple([spacing * x for x in layout.strides]))

    @property
    def _base_node(self) -> Node:
        """The node whose data holds the elements."""
        if self._node is not None:
            return self._node
        return self._cell.root._node

    @property
    def _is_scalar(self) -> bool:
        return self._node is not None and not self._node.shape

    # What is known without computing.

    @property
    def shape(self) -> Shape:
        return (self._node or self._layout).shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._reshape_in_place(shape)

    @property
    def dtype(self) -> DType:
        return (self._node or self._cell._node).dtype

    @property
    def ndim(self) -> int:
        return len((self._node or self._layout).shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def _is_plain(self) -> bool:
        """Whether its elements would be an ndarray's, rather than tiles or in a GPU."""
        return self._base_node.kind is not TILED and self._place.accelerator is None

    @property
    def device(self) -> Device:
        return self._place.device

    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        """This tensor if it is on the device. Otherwise it is computed now, and copied there."""
        if stream is not None:
            raise ArgumentError(f"tenfold orders its own work, so stream must be None, not {stream!r}")
        if device is None or wanted(device) is self._place:
            return self
        return (wrap if self._is_scalar else wrap_array)(placed(self._read(), device))

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("len() of a 0-d tensor")
        if len(self.shape) > 1:
            refusals.note_length(self)
        return self.shape[0]

    # When work happens.

    @property
    def is_materialized(self) -> bool:
        """Whether the elements have been computed."""
        return self._base_node.stored.data is not None

    def materialize(self) -> Tensor:
        """Compute this tensor now, or its base if it is a view, and return it.

        A large file is left unread, and a constant that is too large for memory is not stored.
        """
        node = self._node or self._base_node
        if node.size <= TINY and node.place.accelerator is None and node.kind is not TILED and not open_tapes:
            data_of(node)
        elif node.data is None and not self._needs_no_storage:
            evaluate((node,))
        return self

    @property
    def _needs_no_storage(self) -> bool:
        if is_large_constant(base := self._base_node):
            return True
        return is_unread(base) and self.size < base.size and (base.nbytes > LARGEST_INCIDENTAL or is_past_memory(base))

    def cache(self) -> Tensor:
        """Have this tensor computed at most once and then kept, and return it. Nothing is computed yet."""
        if (node := self._base_node.stored).data is None:
            node.keep = max(node.keep, CACHED)
        return self

    def snapshot(self) -> Tensor:
        """Compute this tensor and return an independent copy, which shares its memory until one of them is written."""
        return self.materialize().copy("K").materialize()

    def copy(self, order: str | None = "C") -> Tensor:
        """An independent tensor. It costs nothing until one side is written."""
        letter = checked_order(order)
        return wrap(self._read()) if self._is_scalar else wrap_like(self._read(), self, letter)

    def __copy__(self) -> Tensor:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.copy("K")

    # Reading values. Each of these evaluates.

    def tolist(self) -> Any:
        return self._array().tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        return self._array().tobytes(order)

    def item(self, *index: Any) -> Any:
        if not index and self.size != 1:
            raise ShapeError(f"only a tensor of one element converts to a Python number, not one of shape {self.shape}")
        array = self._array()
        if not index:
            return array.item()
        with translated("item"):
            return array.item(*index)

    def _number(self) -> Any:
        if self.shape:
            raise DTypeError(f"only a 0-d tensor converts to a Python number, not one of shape {self.shape}")
        return self._array().item()

    def __bool__(self) -> bool:
        if self.shape and self.size != 1:
            raise ShapeError(f"the truth value of a tensor of shape {self.shape} is ambiguous. Use any() or all().")
        return bool((self._for_show() if open_tapes else self)._array())

    def __int__(self) -> int:
        return int(self._for_show()._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def __index__(self) -> int:
        if self.shape and self.dtype != np.uint8:
            refusals.refuse_bytearray()
        if self.dtype.kind not in "iu":
            raise DTypeError(f"only an integer tensor can be used as an index, not a {self.dtype} one")
        return int(self._number())

    def __trunc__(self) -> int:
        return int(self)

    def is_integer(self) -> bool:
        """Whether a 0-d tensor is a whole number, as NumPy's scalars tell."""
        return float(self._for_show()._number()).is_integer()

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("unhashable type: 'Tensor'")
        return hash(self._number())

    def __format__(self, specification: str) -> str:
        array = self._for_show()._array()
        return format(array if self.shape else array[()], specification)


def _with_base_if_read_before(part: Node) -> tuple[Node, ...]:
    """The nodes to evaluate for a view: the view, and its base too if that has been read before.

    Reading `x[i, j]` again and again then computes `x` once, by the rule that cells apply to views.
    """
    for base in part.inputs:
        if part.size == 1 and base.data is None and base.keep != FRESH:
            return Cell(base).node_to_evaluate(part.detail), part
    return (part,)


def wrap(node: Node) -> Tensor:
    """A new tensor that shares nothing writable with any other."""
    if node.strides:
        return wrap_in_order(node, orders.memory_order(node.shape, node.strides))
    tensor = _new(Tensor)
    tensor._node = node
    track(tensor)
    return tensor


def wrap_array(node: Node) -> Tensor:
    """`wrap`, where NumPy would give a 0-d array rather than a scalar."""
    return wrap(node) if node.shape else view(Cell(node), row_major(()))


def wrap_in_order(node: Node, order: orders.Order) -> Tensor:
    """`wrap_array`, with the axes in this order in memory.

    The order is ignored for tiles, which have none, and under a recorder, which tracks orders itself.
    """
    layout = orders.in_order(node.shape, order)
    if orders.unusual(node.shape, layout.strides) and node.kind is not TILED and scope.recorder is None:
        return view(Cell(build.transposed(node, order)), layout)
    node.strides = None
    return wrap_array(node)


def wrap_like(node: Node, model: Tensor, letter: str = "K") -> Tensor:
    """`wrap_array`, in the order that NumPy gives to a copy of the model."""
    if model._node is not None and letter != "F":
        node.strides = None
        return wrap_array(node)
    shape, strides, _ = model._deciding_layout
    order = tuple(range(len(node.shape))) if letter == "C" else orders.order_of_copy(shape, strides, letter)
    if model._node is None and model._cell.root.is_shared:  # a copy must not follow the array's later changes
        return wrap_in_order(node, order).materialize()
    return wrap_in_order(node, order)


def in_asked_order(tensor: Tensor, model: Tensor, letter: str) -> Tensor:
    """The tensor without gaps, in the order that `order=letter` gives to a copy of the model.

    A tensor that is already so is returned itself.
    """
    order = orders.order_of_copy(*model._deciding_layout[:2], letter)
    shape, strides, _ = permute(tensor._deciding_layout, order)
    return tensor if orders.is_dense(shape, strides) else wrap_in_order(tensor._read(), order)


def view(cell: Cell, layout: Layout, writable: bool = True) -> Tensor:
    """A new tensor that sees a cell through a layout."""
    tensor = _new(Tensor)
    tensor._node, tensor._cell, tensor._layout, tensor._writable = None, cell, layout, writable
    return tensor


def fitted(result: Node, target: Tensor | Array, name: str, casting: str = "same_kind") -> Node:
    """An operation's result, with the dtype and shape of the array that receives it."""
    dtype, shape = target.dtype, target.shape
    if result.dtype is not dtype:
        check_cast(result.dtype, dtype, casting, f"the result of {name}")
        result = elementwise.cast(result, dtypes.supported(dtype))
    if result.shape != shape and broadcast_shapes(result.shape, shape) != shape:
        raise ShapeError(f"{name}: an output of shape {shape} cannot hold a result of shape {result.shape}")
    return build.broadcast_to(result, shape)


def read_only(array: Array) -> Array:
    array = array.view()
    array.setflags(write=False)
    return array

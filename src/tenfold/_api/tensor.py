"""The one array type.

A tensor holds its node directly until it is viewed or written in part. From then on it holds a cell, which its views
share, and a layout into it. Most tensors are temporaries that never need a cell, and recording is quicker without.
A 0-d tensor with no cell stands for a NumPy scalar, and one with a cell for a 0-d array.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold._api import exports, refusals
from tenfold._api.arguments import check_cast, checked_dtype, checked_order, translated
from tenfold._api.cell import Cell, has_one_view, is_unshared
from tenfold._api.devices import placed, wanted
from tenfold._api.rare_methods import RareMethods
from tenfold._api.scope import scope
from tenfold._backends.reference import TINY
from tenfold._base import buffers, dtypes
from tenfold._base.devices import Device, Place, gpus
from tenfold._base.dtypes import BOOL, Array, DType, Shape
from tenfold._base.errors import ArgumentError, DTypeError, ShapeError
from tenfold._base.source import caller
from tenfold._graph import build, elementwise, orders
from tenfold._graph.elementwise import Operand, apply, binary, bools_as_ints, unary, weak
from tenfold._graph.layout import Layout, broadcast_shapes, permute, row_major
from tenfold._graph.node import CACHED, FRESH, TILED, VIEW, Node, WeakNode
from tenfold._graph.operations import OPERATIONS
from tenfold._graph.slots import is_traced
from tenfold._graph.stored import is_unread
from tenfold._runtime.evaluation import data_of, evaluate, is_past_memory, lock
from tenfold._runtime.liveness import note_capture, track

if TYPE_CHECKING:
    from tenfold._api import layouts

PYTHON_NUMBERS = frozenset((bool, int, float, complex))
LARGEST_INCIDENTAL = 1 << 26  # bytes that are read from a file, or made of tiles, for the sake of a small part
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

_Operator = Callable[["Tensor", Any], "Tensor"]
_new, _new_tuple = object.__new__, tuple.__new__


def _unary_operator(name: str) -> Callable[[Tensor], Tensor]:
    operation = OPERATIONS[name]

    def method(self: Tensor) -> Tensor:
        if type(self._node) is WeakNode:
            return wrap(weak(apply(operation, bools_as_ints(operation, (self._node,)), caller())))
        return wrap(unary(operation, self._node or self._cell.read(self._layout), caller()))

    return method


def _operator(name: str, record: Callable[..., Node] = binary) -> _Operator:
    operation = OPERATIONS[name]

    def method(self: Tensor, other: Any) -> Any:
        source = caller()
        if type(other) is Tensor:
            other = other._node or other._cell.read(other._layout, source)
        elif type(other) not in PYTHON_NUMBERS:
            if _is_foreign(other) or (name == "multiply" and _repeats(self, other)):
                return NotImplemented
            other = operand(other)
        result = _new(Tensor)
        result._node = record(operation, self._node or self._cell.read(self._layout, source), other, source)
        del other  # tracking may evaluate, and this reference would keep the operand's buffer from reuse
        if result._node.strides:
            return wrap(result._node)
        track(result)
        return result

    return method


def _operators(name: str, record: Callable[..., Node] = binary) -> tuple[_Operator, _Operator, _Operator]:
    """An operator with its reflected and in-place forms."""
    operation = OPERATIONS[name]

    def reflected(self: Tensor, other: Any) -> Any:
        if type(other) not in PYTHON_NUMBERS:
            if _is_foreign(other) or (name == "multiply" and _repeats(self, other)):
                return NotImplemented
            other = operand(other)
        result = _new(Tensor)
        source = caller()
        result._node = record(operation, other, self._node or self._cell.read(self._layout, source), source)
        if result._node.strides:
            return wrap(result._node)
        track(result)
        return result

    def in_place(self: Tensor, other: Any) -> Any:
        if self._is_scalar or (type(other) is not Tensor and type(other) not in PYTHON_NUMBERS and _is_foreign(other)):
            return NotImplemented  # Python then rebinds the name to the plain operator's result
        self._write(fitted(record(operation, self._read(), operand(other), caller()), self, name))
        return self

    return _operator(name, record), reflected, in_place


def _equality(name: str) -> Any:
    compare = _operator(name)

    def method(self: Tensor, other: Any) -> Tensor:
        if other is None or type(other) is str:
            return wrap(placed(build.full(self.shape, name != "equal", BOOL), self._place))
        return compare(self, other)

    return method


def _power(operation: Any, base: Any, exponent: Any, source: Any) -> Node:
    # NumPy's operator, unlike its function, squares an array with `square`, which takes bool to int8.
    if type(exponent) is int and exponent == 2 and base.dtype is BOOL and base.shape:
        return unary(OPERATIONS["square"], base, source)
    if type(base) is Node or type(exponent) is Node:
        return arithmetic.record_power(operation, base, exponent, source)
    base, exponent = bools_as_ints(operation, (base, exponent))
    return weak(arithmetic.record_power(operation, base, exponent, source))


def _repeats(count: Tensor, other: Any) -> bool:
    """As with a NumPy integer, a sequence times a count is the sequence repeated."""
    return isinstance(other, (list, tuple, str, bytes)) and count._is_scalar and count.dtype.kind in "iu"


def _is_foreign(value: Any) -> bool:
    """Whether an operator should leave the work to its other operand."""
    if isinstance(value, (np.ndarray, np.generic, Tensor, list, tuple)):
        return isinstance(value, np.matrix)
    if hasattr(value, "__array_ufunc__") or getattr(value, "__array_priority__", 0) > 0:
        return True
    return not (hasattr(value, "__array__") or isinstance(value, (int, float, complex, range, memoryview, str)))


def _method(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """The method that does what NumPy's function of the same name does."""

    def method(self: Tensor, /, *arguments: Any, **keywords: Any) -> Any:
        return dispatch.call_function(function, (self, *arguments), keywords)

    method.__name__ = method.__qualname__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


class Tensor(RareMethods):
    """A lazy array. Operations record a graph, and reading a value computes it."""

    __slots__ = ("__weakref__", "_cell", "_layout", "_node", "_writable")
    __module__ = "tenfold"

    _node: Node | None  # None once there is a cell, and only then are the others set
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

    def _is_only_view(self) -> bool:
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
        """The one by which NumPy would choose between a view and a copy. A shared array may have gaps."""
        return self.layout if self._node is None and self._cell.is_shared else self._logical_layout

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
    def layout(self) -> Layout:
        """Where the elements are in the buffer, counted in elements. A pending tensor reports a row-major buffer."""
        return inspection.buffer_layout(self)

    @property
    def strides(self) -> tuple[int, ...]:
        """The layout's strides in bytes, as NumPy counts them."""
        return tuple([stride * self.itemsize for stride in self.layout.strides])

    @property
    def logical(self) -> layouts.Logical:
        """The shape, symmetry and sparsity that were declared or derived."""
        from tenfold._api import layouts  # few programs get here

        return layouts.logical_of(self._read())

    @property
    def physical(self) -> layouts.Physical:
        """The tiles that it is stored in. A dense tensor is one tile."""
        from tenfold._api import layouts

        return layouts.Physical(self._read())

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
        """Compute this tensor now, or its base if it is a view, and return it. A large file is left unread."""
        node = self._node or self._base_node
        if node.size <= TINY and node.place.accelerator is None and node.kind is not TILED:
            data_of(node)
        elif node.data is None and not self._is_part_of_large_file:
            evaluate((node,))
        return self

    @property
    def _is_part_of_large_file(self) -> bool:
        base = self._base_node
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

    def __reduce__(self) -> tuple[Any, ...]:
        array = np.asarray(read_only(self._array()), order="K" if self._node is None else "C")
        return (operator.getitem, (wrap_array(self._read()), ())) if self._is_scalar else (creation.array, (array,))

    # Reading values. Each of these evaluates.

    numpy = exports.export

    # There is no `__buffer__`. NumPy would prefer it, discard its errors and Ctrl-C, and hide whose export it returns.
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if dtype is not None and np.dtype(dtype) != self.dtype:
            if copy is False:
                raise ArgumentError(f"converting {self.dtype} to {np.dtype(dtype)} needs a copy")
            buffers.require(self.size * np.dtype(dtype).itemsize)
            return self._array().astype(dtype, "K" if self._node is None else "C")
        if copy:
            buffers.require(self.nbytes)
            return self._array().copy("K" if self._node is None else "C")
        return exports.export(self)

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
        return bool(self._array())

    def __int__(self) -> int:
        return int(self._number())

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
        return int(self._number())

    def is_integer(self) -> bool:
        """Whether a 0-d tensor is a whole number, as NumPy's scalars tell."""
        return float(self._number()).is_integer()

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._number()) if ndigits is None else arithmetic.round(self, ndigits)

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("unhashable type: 'Tensor'")
        return hash(self._number())

    def __format__(self, specification: str) -> str:
        return format(self._array() if self.shape else self._array()[()], specification)

    def __str__(self) -> str:
        return printing.text(self, str)

    def __repr__(self) -> str:
        return printing.text(self, repr)

    # Elements and parts.

    def __getitem__(self, key: Any) -> Tensor:
        if self._node is None and type(key) is slice and key.step is None and (layout := self._layout).shape:
            # The commonest subscript in a loop is written out, at a third of the cost.
            shape, strides, offset = layout
            try:
                start, stop, _ = key.indices(shape[0])
            except TypeError:
                start = stop = 0
            if start < stop:
                layout = _new_tuple(Layout, ((stop - start, *shape[1:]), strides, offset + start * strides[0]))
                return view(self._cell, layout, self._writable)
        return indexing.get(self, key)  # type: ignore[no-any-return]

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is int and type(value) is Tensor and value.shape:
            refusals.refuse_shuffle(self)
        indexing.assign(self, key, value)

    def __delitem__(self, key: Any) -> None:
        raise ArgumentError("cannot delete a tensor's elements. numpy.delete makes a tensor without them.")

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape:
            raise DTypeError("iteration over a 0-d tensor")
        return map(self.__getitem__, range(self.shape[0]))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    @property
    def flat(self) -> traversal.Flat:
        """The elements in row-major order, to iterate over, index or assign to."""
        return traversal.Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[:] = value

    def walk(self) -> Iterator[traversal.Enter | traversal.Exit | traversal.Value]:
        """Each element as a `Value`, with `Enter(axis)` and `Exit(axis)` around the whole and each sub-array."""
        return traversal.walk(read_only(self._array()))

    @property
    def T(self) -> Tensor:
        return views.transpose(self)

    @property
    def mT(self) -> Tensor:
        return views.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        return parts.real(self)

    @real.setter
    def real(self, value: Any) -> None:
        parts.real(self)[...] = value

    @property
    def imag(self) -> Tensor:
        return parts.imag(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise DTypeError(f"a {self.dtype} tensor has no imaginary part to set")
        parts.imag(self)[...] = value

    # NumPy's methods, first those whose arguments or effects differ from its functions'.

    def reshape(self, first: Any, /, *rest: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        return views.reshape(self, (first, *rest) if rest else first, order, copy=copy)

    def transpose(self, *axes: Any) -> Tensor:
        return views.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Tensor:
        return views.ravel(self.copy() if order == "C" else self, order).copy()

    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> Tensor:
        letter = checked_order(order or "K")
        if dtypes.is_swapped(dtype):  # only an ndarray can have it
            return self._array().astype(dtype, order, casting)  # type: ignore[call-overload,no-any-return]
        if casting == "same_value":  # only the data can tell
            return as_tensor(fallback.run_on_numpy("astype", lambda x: x.astype(dtype, casting=casting), (self,), {}))
        check_cast(self.dtype, checked_dtype(dtype), casting, "the tensor")
        result = arithmetic.astype(self, dtype, copy=copy)
        return result if letter == "K" or self._is_scalar else in_asked_order(result, self, letter)

    def view(self, dtype: Any = None, **keywords: Any) -> Any:
        """A view of the same elements, or of their bytes as another dtype."""
        if keywords and keywords != {"type": np.ndarray}:
            return self.numpy().view(self.dtype if dtype is None else dtype, **keywords)
        dtype = None if dtype is np.ndarray else dtype
        if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
            return self.numpy().view(dtype)
        if dtypes.is_swapped(dtype):
            return self.numpy().view(dtype)
        if dtype is None or checked_dtype(dtype) is self.dtype:
            return self._view(self._logical_layout)
        return parts.as_dtype(self, checked_dtype(dtype))

    def conj(self) -> Tensor:
        return arithmetic.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def choose(self, *choices: Any, out: Any = None, mode: str = "raise") -> Any:
        return dispatch.call_function(np.choose, (self, choices[0] if len(choices) == 1 else choices, out, mode), {})

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        return dispatch.call_function(np.compress, (condition, self, axis, out), {})

    def nonzero(self) -> tuple[Tensor, ...]:
        return searching.nonzero(self)

    def fill(self, value: Any) -> None:
        if np.ndim(value):
            raise ShapeError(f"fill takes one number, not an array of shape {np.shape(value)}")
        self[...] = value

    def sort(self, axis: int = -1, *arguments: Any, **keywords: Any) -> None:
        self[...] = dispatch.call_function(np.sort, (self, operator.index(axis), *arguments), keywords)

    def partition(self, kth: Any, axis: int = -1, *arguments: Any, **keywords: Any) -> None:
        self[...] = dispatch.call_function(np.partition, (self, kth, operator.index(axis), *arguments), keywords)

    def put(self, indices: Any, values: Any, mode: str = "raise") -> None:
        dispatch.call_function(np.put, (self, indices, values, mode), {})

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argpartition = _method(np.argpartition)
    argsort = _method(np.argsort)
    clip = _method(np.clip)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    prod = _method(np.prod)
    ravel = _method(np.ravel)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)

    # Operators.

    __neg__ = _unary_operator("negative")
    __pos__ = _unary_operator("positive")
    __abs__ = _unary_operator("abs")
    __invert__ = _unary_operator("bitwise_invert")
    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("pow", _power)
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("bitwise_right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")
    __eq__ = _equality("equal")
    __ne__ = _equality("not_equal")

    def __divmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return NotImplemented if _is_foreign(other) else arithmetic.divmod(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Tensor, Tensor]:
        return NotImplemented if _is_foreign(other) else arithmetic.divmod(other, self)

    def __matmul__(self, other: Any) -> Tensor:
        return NotImplemented if type(other) is not Tensor and _is_foreign(other) else products.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return NotImplemented if _is_foreign(other) else products.matmul(other, self)

    def __imatmul__(self, other: Any) -> Tensor:
        product = products.matmul(self, other)
        if product.shape != self.shape:
            raise ShapeError(f"matmul: a result of shape {product.shape} cannot replace one of shape {self.shape}")
        self._write(fitted(product._read(), self, "matmul"))
        return self

    # Protocols.

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ArgumentError(f"version {api_version!r} of the Array API standard is not one of {API_VERSIONS}")
        return sys.modules["tenfold"]

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if self._place.accelerator is not None:
            return exports.from_gpu_to_dlpack(self, copy, stream, max_version, dl_device)
        return exports.to_dlpack(self, copy, stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exports.dlpack_device(self.device)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
        if len(inputs) == 1 and not keywords and method == "__call__" and (operation := arithmetic.UNARY.get(ufunc)):
            source = caller()
            return wrap(unary(operation, self._node or self._cell.read(self._layout, source), source))
        return dispatch.call_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        for kind in types:
            if kind is not Tensor and not issubclass(kind, np.ndarray):
                return NotImplemented
        return dispatch.call_for_numpy(function, arguments, keywords)


def _with_base_if_read_before(part: Node) -> tuple[Node, ...]:
    """Reading `x[i, j]` again and again should compute `x` once, by the rule that cells apply to views."""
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
    """`wrap_array`, with the axes in this order in memory. Tiles have none, and a recorder keeps its own account."""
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
    shape, strides, _ = model._logical_layout
    order = tuple(range(len(node.shape))) if letter == "C" else orders.order_of_copy(shape, strides, letter)
    if model._node is None and model._cell.root.is_shared:  # a copy must not follow the array's later changes
        return wrap_in_order(node, order).materialize()
    return wrap_in_order(node, order)


def in_asked_order(tensor: Tensor, model: Tensor, letter: str) -> Tensor:
    """The tensor itself if it has no gaps and the order that `order=` asks of a copy of the model."""
    order = orders.order_of_copy(*model._logical_layout[:2], letter)
    shape, strides, _ = permute(tensor._deciding_layout, order)
    return tensor if orders.is_dense(shape, strides) else wrap_in_order(tensor._read(), order)


def view(cell: Cell, layout: Layout, writable: bool = True) -> Tensor:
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


def refuse_masked(value: Any) -> None:
    # NumPy imports its masked arrays only on request, and until then there can be none.
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
        raise DTypeError("tensors cannot hold masked arrays, as the mask would be lost. Pass array.filled(value).")


def to_ndarray(value: Any, dtype: DType | None = None) -> Array:
    """Anything array-like, without a copy if it is an array. Only other things are converted to the dtype."""
    if type(value) is np.ndarray:
        return value
    refuse_masked(value)
    with translated(f"converting a {type(value).__name__} to a tensor"):
        return np.asarray(value, None if isinstance(value, np.ndarray) else dtype)


def capture(array: Array, dtype: DType | None = None) -> Node:
    node = build.capture(array, dtype)
    note_capture(node.nbytes)
    return node


def operand(value: Any) -> Operand:
    """Anything array-like as it is now. Python numbers stay as they are, since they promote weakly."""
    if type(value) is Tensor:
        return value._node or value._cell.read(value._layout)
    if type(value) in PYTHON_NUMBERS:
        return value  # type: ignore[no-any-return]
    return as_node(value)


def as_node(value: Any) -> Node:
    """Anything array-like as it is now."""
    if type(value) is Tensor:
        return value._node or value._cell.read(value._layout)
    if isinstance(value, np.generic):
        return build.literal(value.item(), dtypes.supported(value.dtype))
    if starts_with_tensor(value):
        return joining.stack(value)._read()
    return capture(to_ndarray(value))


def as_tensor(value: Any) -> Tensor:
    return value if type(value) is Tensor else wrap_array(as_node(value))


def are_traced(values: Iterable[Any]) -> bool:
    """Whether any is a tensor that depends on a slot, and so cannot be computed now."""
    return any([type(value) is Tensor and is_traced(value._base_node) for value in values])


def starts_with_tensor(nested: Any) -> bool:
    for _ in range(64):  # a list may contain itself
        if isinstance(nested, (list, tuple)) and nested:
            nested = nested[0]
        else:
            break
    return type(nested) is Tensor


# These modules import Tensor, so they can be loaded only once it exists.
from tenfold._api import (  # noqa: E402
    arithmetic,
    creation,
    dispatch,
    fallback,
    indexing,
    inspection,
    joining,
    parts,
    printing,
    products,
    searching,
    traversal,
    views,
)

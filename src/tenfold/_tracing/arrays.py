"""Recording a call on arrays, through the functions of tensors. The tensors never leave the recorder."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfold._base.devices import ANYWHERE
from tenfold._base.dtypes import BOOL
from tenfold._base.errors import TraceError
from tenfold._base.source import Origin
from tenfold._functions.indexing.picks import PickedCell
from tenfold._functions.shapes.parts import PartCell
from tenfold._graph import build, slots
from tenfold._graph.kinds import INPUT, LIBRARY, REDUCE, SCATTER, SLOT
from tenfold._graph.layout import permute, row_major
from tenfold._graph.node import Node, new_node
from tenfold._graph.orders import memory_order
from tenfold._tensor.cell import Cell
from tenfold._tensor.operands import PYTHON_NUMBERS
from tenfold._tensor.tensor import Tensor, wrap
from tenfold._tracing import costs, orders, overlap, reading
from tenfold._tracing.errors import is_risky, raising_warnings
from tenfold._tracing.overlap import do_overlap
from tenfold._tracing.state import Recorder
from tenfold._tracing.values import ATOMS, NUMBERS, Block, Break, Input, Raises, Ref, TracedArray, leaves, mapped

_LARGEST_CONSTANT = 1 << 20  # bytes that a trace may keep


class Call(NamedTuple):
    """A call on arrays, with what the recorder needs to know about it."""

    function: Callable[..., Any]  # the function that NumPy would run
    arguments: Sequence[Any]
    keywords: Mapping[str, Any] = {}
    operation: str | None = None  # its name in NumPy's warnings, as in `Origin`
    on_tensors: Callable[..., Any] | None = None  # the function to call on tensors, if it differs
    is_exact: bool = False  # whether the graph gives NumPy's bits on real numbers
    is_elementwise: bool = False  # if so, its numbers may change from one replay to the next
    may_be_computed: bool = True  # whether the script may make the call itself, if all its arrays are small
    # The order of its results: "C" always, "K" for C order if the operands have it, or "?" to ask NumPy.
    order: str = "K"
    temporaries: Sequence[Any] = ()  # the operands that NumPy may compute into, each with whether it surely has no name
    is_checked: bool = False  # whether to check it against NumPy, on tiny arrays
    target: Any = None  # the array that it writes to


def number_slot(r: Recorder, number: Ref) -> Tensor:
    """A 0-d tensor on a slot that is given this number at each replay."""
    if number.register not in r.numbers:
        cls = type(number.value)
        if cls is int:
            _require_within(r, number, np.dtype(int))
        r.numbers[number.register] = slots.slot((), np.dtype(cls), weak=cls in PYTHON_NUMBERS)
        r.numbers[number.register].place = ANYWHERE
    return wrap(r.numbers[number.register])


def _require_within(r: Recorder, number: Ref, dtype: Any) -> None:
    limits = np.iinfo(dtype)
    if not limits.min <= number.value <= limits.max:
        raise Break("an integer does not fit in an array's dtype")
    r.script.require(f"{limits.min} <= {number.register} <= {limits.max}")


def _lowered(r: Recorder, value: Any, passed: str, operands: list[TracedArray]) -> Any:
    """An argument in the form that tensor functions take.

    A number whose dtype kind is in `passed` becomes a slot, and is given at each replay. Any other is fixed.
    """
    if isinstance(value, TracedArray):
        return value
    if isinstance(value, Ref) and type(value.value) in NUMBERS and np.dtype(type(value.value)).kind in passed:
        for dtype in (
            {x.tensor.dtype for x in operands if x.tensor.dtype.kind in "iu"} if type(value.value) is int else ()
        ):
            _require_within(r, value, dtype)
        return number_slot(r, value)
    fixed = reading.fix(r, value)
    if type(fixed) not in ATOMS and not isinstance(fixed, np.dtype | type):
        raise Break(f"a function of arrays is given a {type(fixed).__name__}")
    if type(fixed) is str and fixed.upper() in ("F", "K", "A"):
        raise Break("it asks for an order of axes")
    if isinstance(fixed, str | np.dtype | type) and _is_odd_dtype(fixed):
        raise Break("it asks for a dtype that tensors lack")
    return fixed


def _is_odd_dtype(value: Any) -> bool:
    """Whether a value names an unusual dtype, which tensors would take for the usual one of its kind and size."""
    try:
        with raising_warnings():
            dtype = np.dtype(value)
    except (TypeError, ValueError, SyntaxError, Warning):
        return False
    return dtype.kind in "biufc" and (not dtype.isnative or dtype.type not in NUMBERS or dtype.metadata is not None)


def _require_no_overflow(call: Call, given: Any, tensors: list[Any]) -> None:
    """Leave a call to NumPy if a Python number is too large for the arrays' dtype, since NumPy warns of that."""
    limit = min([float(np.finfo(x.dtype).max) for x in tensors if x.dtype.kind in "fc"], default=math.inf)
    numbers = [x for x in leaves(given) if type(x) in (float, complex) or (type(x) is int and call.is_elementwise)]
    if any([limit < abs(part) < math.inf for x in numbers for part in (x.real, x.imag)]):
        raise Raises("a number overflows")


def _on_tensors(r: Recorder, call: Call, operands: list[TracedArray]) -> tuple[Any, Any]:
    """Make a call on tensors. Return its result, and its lowered arguments and keywords."""
    for passed in ("biufc",) if call.is_elementwise else ("fc", ""):
        given = mapped(
            lambda x, passed=passed: _lowered(r, x, passed, operands), [[*call.arguments], {**call.keywords}]
        )
        arguments, keywords = mapped(lambda x: x.tensor if isinstance(x, TracedArray) else x, given)
        try:
            with raising_warnings():
                result = (call.on_tensors or call.function)(*arguments, **keywords)
        except TraceError:
            continue
        except Break:
            raise
        except Exception as error:
            raise Raises(f"it raises {type(error).__name__}") from None
        if result is NotImplemented:
            raise Break("tensors have no such call")
        return result, given
    raise reading.needs_value(r)


def next_serial() -> int:
    """A serial number below that of any node made from now on."""
    return new_node(INPUT, None, (), (), 1, BOOL, None).serial


def _require_apart(r: Recorder, target: TracedArray, value: TracedArray) -> None:
    """Leave a write to NumPy if its value may share the target's memory. A skeleton reads first, as tensors do."""
    one, other = target.memory, value.memory
    are_inputs = isinstance(one, Input) and isinstance(other, Input)
    if r.rules.is_skeleton or (one is not other and not are_inputs):
        return
    if one is other or do_overlap(one.value, other.value):  # type: ignore[union-attr]
        raise Break("NumPy may read elements that it has just written")
    r.apart.add(frozenset((one, other)))  # type: ignore[arg-type]


def _target(call: Call, result: Any, operands: list[TracedArray]) -> Any:
    """What a call has written to, if anything."""
    if result is None:
        return call.target or (*call.arguments, call.keywords.get("dst", call.keywords.get("a")))[0]
    return call.target or next((each for each in operands[1:] if each.tensor is result), None)


def record(r: Recorder, call: Call) -> Any:
    """Record a call on arrays, and return the value of its result. A small call is left to the script."""
    values = [*call.arguments, *call.keywords.values()]
    operands = [each for each in leaves(values) if isinstance(each, TracedArray)]
    before, first_serial = [*map(memory_node, operands)], next_serial()
    result, given = _on_tensors(r, call, operands)
    if call.is_checked and operands and not r.rules.is_skeleton:
        results = [each for each in leaves(result) if type(each) in (Tensor, np.ndarray)]
        orders.require_same_classes(call.function, given[0], given[1], results)
    if isinstance(call.target, TracedArray) and call.target.tensor._is_scalar:
        raise Raises("it writes to a number")
    # A write may leave its target's node as it was. It still raises, and may undo a write through another input.
    if isinstance(target := _target(call, result, operands), TracedArray):
        for each in operands:
            reading.touch(r, each)
        if isinstance(target.memory, Input):
            require_writable(r, target.memory)
        if not call.is_elementwise:  # such as `concatenate`, whose later pieces see what the earlier ones have written
            for each in operands[: operands.index(target)] + operands[operands.index(target) + 1 :]:
                _require_apart(r, target, each)
    changed = [each for each, node in zip(operands, before, strict=True) if memory_node(each) is not node]
    made = [each for each in leaves(result) if type(each) in (Tensor, np.ndarray) and not _viewed(each, operands)]
    largest = max([each.size for each in (*made, *[x.tensor for x in operands])], default=0)
    if made and not changed and not r.rules.is_skeleton and not any([each.size for each in made]):
        return mapped(lambda each: _empty(r, each), result)
    if made and not changed and call.may_be_computed and largest < r.rules.large and reading.is_small(r, values):
        return reading.compute(r, call.function, call.arguments, call.keywords)
    if isinstance(call.target, TracedArray) and result is call.target.tensor and not changed:  # it is empty
        return call.target
    if not changed and not made:
        is_large = any([type(each) is Tensor and each.size >= r.rules.large for each in leaves(result)])
        r.large_operations += is_large and not all([isinstance(x.memory, Input) for x in operands])
        return _views(r, call, result, operands)
    if made and not r.rules.is_skeleton and not all([each.tensor.size for each in operands]):
        raise Break("it computes something from an empty array")
    _require_no_overflow(call, given, [*made, *[each.tensor for each in operands]])
    for each in operands:
        reading.touch(r, each)
    for each in changed:
        _note_write(r, call, each)
    if any([type(each) is not Tensor for each in made]):
        made_as_tensors = {id(each): wrap(build.adopt(each)) for each in made if type(each) is not Tensor}
        result = mapped(lambda each: made_as_tensors.get(id(each), each), result)
        made = [made_as_tensors.get(id(each), each) for each in made]
    nodes = [each._read() for each in made]
    if call.function in (operator.getitem, operator.setitem) and given[0][1] is not ...:  # only these elements count
        largest = max([x.size for x in (*made, *[each.tensor for each in operands[1:]])], default=0)
    account(r, call, [*nodes, *map(memory_node, changed)], first_serial, largest)
    found = _orders(call, given, made, operands)
    if made and (reused := orders.reusable(call.temporaries, made[0])):
        _give_up(r, reused[0][0])
    arrays = {id(x): new_array(r, node, order, x._is_scalar) for x, node, order in zip(made, nodes, found, strict=True)}

    def as_value(each: Any) -> Any:
        if type(each) is not Tensor or id(each) in arrays:
            return arrays.get(id(each), each)
        return next((x for x in operands if x.tensor is each), None) or _views(r, call, each, operands)

    return mapped(as_value, result)


def account(r: Recorder, call: Call, roots: list[Node], first_serial: int, size: int) -> None:
    """Give an operation's nodes their origin, and add up what NumPy would have spent on them."""
    origin = Origin(r.location)
    origin.first_serial, origin.operation = first_serial, call.operation
    origin.globals, origin.modes = r.frame.globals, r.error_modes
    nodes = [root for root in dict.fromkeys(roots) if root.serial > first_serial]
    seen = set(nodes)
    for node in nodes:
        is_kept = node.data is not None and node.nbytes > _LARGEST_CONSTANT
        if not r.rules.is_skeleton and (node.kind is LIBRARY or is_kept or not node.size):
            raise Break("NumPy has no quicker way to do it")
        if node.data is None and node.kind is not SLOT:
            node.source = origin  # type: ignore[assignment]
        nodes += (fresh := {x: None for x in node.inputs if x.serial > first_serial and x not in seen})
        seen.update(fresh)
    r.risky += sorted(filter(is_risky, nodes), key=lambda node: node.serial)
    spent = [costs.seconds(node) for node in nodes if node.data is None]
    r.numpy_seconds += costs.A_CALL + (sum(spent) or costs.copying(sum([root.nbytes for root in roots])))
    kinds = {x.dtype.kind for node in nodes for x in (node, *node.inputs)}
    r.is_exact &= kinds <= {*"biu"} or (call.is_exact and "c" not in kinds)
    r.large_operations += size >= r.rules.large
    r.reductions += any([node.kind is REDUCE or node.kind is SCATTER for node in nodes])


def _orders(call: Call, given: Any, made: list[Tensor], operands: list[TracedArray]) -> list[Any]:
    """The order of axes that NumPy would give each new array."""
    is_plain = call.order == "C" or (call.order == "K" and all(map(orders.is_in_c_order, operands)))
    if is_plain or all([sum([extent > 1 for extent in each.shape]) < 2 for each in made]):
        return [tuple(range(each.ndim)) for each in made]
    found = orders.ask_numpy(call.function, given[0], given[1], [each.shape for each in made])
    return [orders.after_reuse(call.temporaries, made[0], found[0]), *found[1:]]


def new_array(r: Recorder, node: Node, order: tuple[int, ...], is_scalar: bool = False) -> TracedArray:
    """An array with a block of its own, which counts towards the memory that NumPy would hold."""
    block = Block(order, node.nbytes, r.held)
    r.held[0] += node.nbytes
    r.most_held = max(r.most_held, r.held[0])
    if is_scalar:
        return TracedArray(wrap(node), block, is_owner=True)
    stored = build.view(node, permute(row_major(node.shape), order), node.source)
    return TracedArray(reading.in_order(Cell(stored), order), block, is_owner=True)


def _give_up(r: Recorder, temporary: TracedArray) -> None:
    """Stop counting a temporary's memory, since NumPy computes the result into it."""
    if isinstance(block := temporary.memory, Block):
        block.nbytes = 0
    r.held[0] -= temporary.tensor.nbytes


def _empty(r: Recorder, like: Any) -> TracedArray:
    """An empty result. A grid that is one cell thick has empty differences, which should not end a trace."""
    array = new_array(r, build.adopt(np.empty(like.shape, like.dtype)), tuple(range(like.ndim)))
    assert isinstance(array.memory, Block)
    array.memory.constructor = array.tensor._base_node, reading.call_text(r, np.empty, [like.shape, like.dtype], {})[0]
    return array


def require_writable(r: Recorder, memory: Input) -> None:
    value = memory.value
    if type(value) is Tensor:
        is_writable, test = value._node is not None or value._writable, "{0}._node is not None or {0}._writable"
    else:
        steps = tuple([stride // value.itemsize for stride in value.strides])
        warns = value.flags.num >> 31  # as the results of `np.broadcast_arrays` do
        repeats = row_major(value.shape)._replace(strides=steps).may_repeat_elements
        is_writable, test = not warns and not repeats and value.flags.writeable, "{0}.flags.writeable"
    if not is_writable:
        raise Raises("it writes to an array that is read-only")
    r.script.require(test.format(memory.register))


def _note_write(r: Recorder, call: Call, array: TracedArray) -> None:
    """Note a write to an array. If it is an input, guard that the graph may make the write."""
    if not isinstance(memory := array.memory, Input):
        return
    value, is_scatter = memory.value, call.function is operator.setitem and call.arguments[1] is not ...
    if not value.ndim and not r.rules.is_skeleton:
        raise Break("it writes to an array that has no axes")
    is_direct = call.target is not None and "where" not in call.keywords and not is_scatter
    is_whole = array.tensor.size == value.size
    if type(value) is not Tensor and not (is_direct and (is_whole or value.transpose(memory.order).flags.c_contiguous)):
        # The graph stores the other elements too, which would undo another thread's writes to them.
        is_private = overlap.is_private(value)
        r.script.require(f"{r.script.constant(overlap.is_private)}({memory.register}) is {is_private}", True)
        if not is_private:
            raise Break("it writes scattered elements of an array that other threads or processes may share")
    if memory not in r.written:
        require_writable(r, memory)
        r.written.append(memory)


# Views


def _root(tensor: Tensor) -> Any:
    """The cell, or else the tensor, that holds the node of a tensor's memory."""
    if tensor._node is not None:
        return tensor
    root = tensor._cell.root
    return _root(root._whole) if type(root) is PickedCell else root


def memory_node(array: TracedArray) -> Node:
    """The node of an array's whole memory. Each write to that memory replaces it."""
    node: Node = _root(array.tensor)._node
    return node


def _viewed(tensor: Any, operands: list[TracedArray]) -> TracedArray | None:
    """The operand whose memory a tensor shares, if any."""
    return next((each for each in operands if type(tensor) is Tensor and _root(tensor) is _root(each.tensor)), None)


def _views(r: Recorder, call: Call, result: Any, operands: list[TracedArray]) -> Any:
    """The values for a result that is made of views.

    The script makes each view of an input too, in case the view itself is stored or returned.
    """
    tensors, real = [each for each in leaves(result) if type(each) is Tensor], None
    if any([each._node is None and type(each._cell.root) is PickedCell for each in tensors]):
        if not r.rules.is_skeleton:
            raise reading.needs_value(r)
    elif any([(base := _viewed(each, operands)) and base.real for each in tensors]):
        text, make = reading.call_text(r, call.function, call.arguments, call.keywords, reads=False)
        real = Ref(make(), r.script.let(text, is_needed=False))

    def as_value(each: Any, real: Ref | None) -> Any:
        if isinstance(each, tuple | list):
            parts = [
                real and Ref(real.value[at], r.script.let(f"{real.register}[{at}]", False)) for at in range(len(each))
            ]
            return type(each)(map(as_value, each, parts))
        if (base := _viewed(each, operands)) is None:
            return each
        if each is base.tensor and (real is None or real.value is reading.real_of(base).value):
            return base
        if type(each._cell) not in (Cell, PartCell, PickedCell):
            raise Break("it views an array's bytes")
        is_real = real is not None and type(real.value) is not Tensor and each.size
        if real and is_real and not np.may_share_memory(real.value, reading.real_of(base).value):  # the input has gaps
            reading.touch(r, base)
            return new_array(r, each._read(), memory_order(each.shape, real.value.strides))
        return TracedArray(each, base.memory, real)

    return as_value(result, real)


# Subscripts


def _items(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def is_basic(key: Any) -> bool:
    """Whether a key is for NumPy's basic indexing, with no arrays or sequences in it."""
    found = [each.value if isinstance(each, Ref) else each for each in leaves(key)]
    is_nested = any([isinstance(each, tuple | list) for each in _items(key)])
    return not is_nested and all([x is None or x is ... or type(x) is int or isinstance(x, np.integer) for x in found])


def _view(r: Recorder, array: TracedArray, key: Any) -> TracedArray:
    """The view for a basic key, which is 0-d if the key names one element.

    If the key varies and the array is an unwritten input, the script takes the view, which becomes a new input.
    """
    key = _items(key) if any([each is ... for each in _items(key)]) else (*_items(key), ...)
    varies = any([isinstance(x, Ref) and (x.is_varying or r.rules.do_integers_vary) for x in leaves(key)])
    if varies and array.real is not None and isinstance(array.memory, Input) and not array.memory.is_written:
        text, make = reading.call_text(r, operator.getitem, [array, key], {}, reads=False)
        try:
            part = make()
        except (IndexError, ValueError):
            raise Raises("an index is bad") from None
        return reading.new_input(r, part, r.script.let(text), array.memory.is_readable, is_made=False)
    view: TracedArray = record(r, Call(operator.getitem, [array, _traced_key(r, key)], is_elementwise=True))
    return view


def _traced_key(r: Recorder, key: Any) -> Any:
    """A key with its numbers fixed, except that a skeleton's graph takes an integer index at each replay."""

    def fixed(item: Any) -> Any:
        is_passed = r.rules.is_skeleton and isinstance(item, Ref) and np.dtype(type(item.value)).kind in "iu"
        return (
            item
            if is_passed and not item.is_fixed
            else mapped(lambda x: x if isinstance(x, TracedArray) else reading.fix(r, x), item)
        )

    return tuple(map(fixed, key)) if type(key) is tuple else fixed(key)


def get_item(r: Recorder, array: TracedArray, key: Any) -> Any:
    if not is_basic(key):
        is_selective = all([x.tensor.size < r.rules.large for x in leaves(key) if isinstance(x, TracedArray)])
        if is_selective and all(map(reading.is_readable, [array, *leaves(key)])):
            size = np.size(reading.attempt(reading.call_text(r, operator.getitem, [array, key], {})[1]))
            if size < r.rules.large:
                return reading.compute(r, operator.getitem, [array, key])
        return record(
            r, Call(operator.getitem, [array, _traced_key(r, key)], is_exact=True, is_elementwise=True, order="?")
        )
    items = _items(key)
    is_element = len(items) == array.tensor.ndim and not any([x is None or x is ... or type(x) is slice for x in items])
    if not is_element:
        return _view(r, array, key)
    if reading.is_readable(array):
        return reading.compute(r, operator.getitem, [array, key], form="{}[{}]")
    return record(r, Call(operator.getitem, [_view(r, array, key), ()], is_exact=True, may_be_computed=False))


def _as_element(number: Any, dtype: Any) -> Any:
    element = np.empty(1, dtype)
    element[0] = number
    return element[0]


def _step_of(array: TracedArray) -> int:
    """The bytes between the elements on its last axis."""
    if array.real is not None and isinstance(array.real.value, np.ndarray):
        return array.real.value.strides[-1]
    return array.tensor._logical_layout.strides[-1] * array.tensor.dtype.itemsize


def _require_whole_copy(r: Recorder, target: TracedArray, value: TracedArray) -> None:
    """Leave to NumPy a copy such as `a[2] = a[:, 3]`, in which it may read elements that it has just written."""
    ours, theirs = _step_of(target), _step_of(value)
    if ours != theirs and ours * theirs >= 0:
        _require_apart(r, target, value)


def set_item(r: Recorder, array: TracedArray, key: Any, value: Any) -> None:
    dtype = array.tensor.dtype
    if array.tensor._is_scalar:
        raise Raises("it assigns to an item of a number")
    if isinstance(value, TracedArray):
        if value.tensor.ndim == 0 and dtype.kind in "iu" and not np.can_cast(value.tensor.dtype, dtype):
            raise Break("a number may not fit in an array of integers")
    elif type(number := getattr(value, "value", value)) in NUMBERS:
        if isinstance(number, complex | np.complexfloating) and dtype.kind != "c":
            raise Raises("it drops an imaginary part")
        if type(number) is not dtype.type and not (type(number) is float and dtype == np.float64):
            value = reading.compute(r, _as_element, [value, dtype])
    elif not all([isinstance(each, TracedArray) for each in leaves(value)]):
        value = reading.compute(r, np.asarray, [value, dtype])
    if is_basic(key):
        is_element = all([type(x) is not slice and x is not ... and x is not None for x in _items(key)])
        array, key = _view(r, array, key), ...
        if is_element and not array.tensor.ndim and isinstance(value, TracedArray) and value.tensor.ndim:
            raise Raises("it assigns an array to an element")
        if isinstance(value, TracedArray) and array.tensor.ndim == 1 and value.tensor.size > 1:
            _require_whole_copy(r, array, value)
    else:
        key = _traced_key(r, key)
    record(r, Call(operator.setitem, [array, key, value], {}, "cast", is_exact=True, is_elementwise=True, target=array))

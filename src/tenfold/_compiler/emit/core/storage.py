"""Arrays in memory: allocating them, making views, and running kernels to compute and store lazy arrays."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence

from tenfold._compiler.emit.core import kernels
from tenfold._compiler.emit.core.arithmetic import Lanes
from tenfold._compiler.emit.core.kernels import SCALAR_BYTES, KernelNode
from tenfold._compiler.emit.core.state import Emitter
from tenfold._compiler.emit.core.values import ArrayValue, Lazy, Number, Operand, Unsupported
from tenfold._compiler.frontend.kinds import Dtype
from tenfold._compiler.native import elementwise, ir, layout, linking

MOST_LEAVES = 48  # the most arrays and numbers that one kernel reads
_CALL_COST = 40  # in the units of `Emitter.spend`, which are about one element each


def load_number(f: ir.Function, address: str, offset: ir.Word, dtype: Dtype) -> list[str]:
    return Lanes(f).load(f.pointer(address, offset), dtype)


def store_number(f: ir.Function, address: str, offset: ir.Word, dtype: Dtype, halves: list[str]) -> None:
    Lanes(f).store(f.pointer(address, offset), dtype, halves)


def words(e: Emitter, values: Sequence[ir.Word]) -> str:
    """Put words on the stack, and give their address."""
    address = e.f.stack(max(1, len(values)))
    e.f.fill(address, list(values))
    return address


def function_address(e: Emitter, name: str) -> str:
    """The address of a function of the run-time library."""
    e.draft.module.declarations.setdefault(f"tenfold_{name}", f"@tenfold_{name} = external global i8")
    return f"ptrtoint (ptr @tenfold_{name} to i64)"


def loop_address(e: Emitter, loop: linking.InnerLoop) -> str:
    """The address of the record that describes one of NumPy's inner loops."""
    return e.draft.module.address(loop.address)


def on_stack(e: Emitter, number: Number) -> ArrayValue:
    """Put a number on the stack, as an array with no axes."""
    address = e.f.stack(2)
    store_number(e.f, address, 0, number.dtype, number.halves)
    return ArrayValue(number.dtype, "0", "0", address, [], [])


def c_strides(e: Emitter, dtype: Dtype, shape: Sequence[str]) -> list[str]:
    return [e.f.product([str(dtype.itemsize), *shape[axis + 1 :]]) for axis in range(len(shape))]


def is_contiguous(e: Emitter, dtype: Dtype, shape: Sequence[str], strides: Sequence[str]) -> str:
    triples = zip(shape, strides, c_strides(e, dtype, shape), strict=True)
    return e.f.all(*[e.f.any(e.f.test("eq", n, 1), e.f.test("eq", own, wanted)) for n, own, wanted in triples])


def are_apart(e: Emitter, *arrays: ArrayValue) -> str:
    """The condition that the address ranges of two arrays do not overlap."""
    f, lows, highs = e.f, [], []
    for each in arrays:
        spans = [f.mul(f.sub(extent, 1), stride) for extent, stride in zip(each.shape, each.strides, strict=True)]
        lows.append(functools.reduce(f.add, [f.least(span, 0) for span in spans], each.data))
        highs.append(
            functools.reduce(f.add, [f.most(span, 0) for span in spans], f.add(each.data, each.dtype.itemsize))
        )
    return f.any(f.test("sle", highs[0], lows[1]), f.test("sle", highs[1], lows[0]))


def allocate(e: Emitter, dtype: Dtype, shape: Sequence[str], is_zeroed: bool = False) -> ArrayValue:
    """A new array in C order."""
    if not 0 < len(shape) <= layout.MOST_DIMENSIONS:
        raise Unsupported
    if len(shape) == 1 and not is_zeroed:
        header = e.make("allocate_vector", dtype.num, shape[0], dtype.itemsize)
    else:
        header = e.make("allocate", dtype.num, len(shape), words(e, shape), 0, int(is_zeroed))
    e.spend(e.f.product(list(shape)))
    e.gain(4)
    is_known = all([ir.literal(extent) for extent in shape])
    strides = c_strides(e, dtype, shape) if is_known else [e.field(header, "strides", at) for at in range(len(shape))]
    return ArrayValue(dtype, header, "1", e.field(header, "data"), list(shape), strides, True, True)


def describe(e: Emitter, header: str, array: ArrayValue) -> None:
    """Store an array's address, shape and strides in a header."""
    e.f.store(header, layout.HEADER["data"], array.data)
    for name, values in (("shape", array.shape), ("strides", array.strides)):
        for axis, value in enumerate(values):
            e.f.store(header, layout.HEADER[name] + 8 * axis, value)


def whole(e: Emitter, value: ArrayValue | Lazy) -> ArrayValue:
    """The array, computed and with a header of its own. A view gets a new header."""
    array = force(e, value)
    if array.is_whole:
        return array
    e.has_temporaries = True
    header = e.call("new_view", e.run, array.header, array.ndim, array.dtype.num)
    describe(e, header, array)
    return ArrayValue(array.dtype, header, array.writable, array.data, array.shape, array.strides, True)


def kernel_address(e: Emitter, write: Callable[..., None], *arguments: Hashable) -> str:
    """The address of the kernel that `write` makes of these arguments."""
    functions = e.draft.functions
    if arguments not in functions:
        functions[arguments] = name = f"kernel{len(functions)}"
        e.draft.kernels[name] = functools.partial(write, *arguments)
    return f"ptrtoint (ptr @{functions[arguments]} to i64)"


class _Formula:
    """A lazy expression flattened into a kernel's nodes, with the arrays and numbers that the kernel reads."""

    def __init__(self, root: Operand) -> None:
        self.nodes: list[KernelNode] = []
        self.arrays: list[ArrayValue] = []
        self.numbers: list[Number] = []
        self._positions: dict[object, int] = {}
        self._add(root)
        operations = [node for node in self.nodes if node.operation not in kernels.LEAVES]
        self.mode = elementwise.IS_FUSED * (len([node for node in operations if node.operation != "cast"]) > 1)
        self.mode |= elementwise.MAY_FAIL * any([kernels.is_risky(self.nodes, node) for node in operations])
        self.mode |= elementwise.IS_COPY * (not operations)

    def _add(self, value: Operand) -> int:
        if isinstance(value, Lazy) and value.result is not None:
            value = value.result
        key: object
        if isinstance(value, Lazy):
            key = node = KernelNode(value.operation, value.dtype, tuple(map(self._add, value.operands)))
        elif isinstance(value, Number):
            key, node = (value.dtype, *value.halves), KernelNode("number", value.dtype, (len(self.numbers),))
        else:
            kind = "column" if value.shape[-1] == "1" else "array"
            key, node = (value.dtype, *value.parts[2:]), KernelNode(kind, value.dtype, (len(self.arrays),))
        if key not in self._positions:
            self._positions[key] = len(self.nodes)
            self.nodes.append(node)
            if isinstance(value, Number):
                self.numbers.append(value)
            elif isinstance(value, ArrayValue):
                self.arrays.append(value)
        return self._positions[key]

    def kernel(self, e: Emitter) -> tuple[str, str]:
        """The address of the formula's kernel, and the context word to pass to it."""
        if len(self.nodes) == len(self.arrays) == 1:
            return function_address(e, "copy_rows"), str(self.arrays[0].dtype.itemsize)
        address = kernel_address(e, kernels.write_kernel, tuple(self.nodes))
        context = e.f.stack(max(1, len(self.numbers)) * SCALAR_BYTES // 8)
        for index, number in enumerate(self.numbers):
            store_number(e.f, context, SCALAR_BYTES * index, number.dtype, number.halves)
        return address, context


def kernel_of(e: Emitter, value: Lazy) -> tuple[str, str]:
    return _Formula(value).kernel(e)


def may_fail(value: Lazy) -> bool:
    """Whether computing a lazy array can raise a floating-point flag."""
    return bool(_Formula(value).mode & elementwise.MAY_FAIL)


def count_leaves(value: Operand) -> int:
    return sum(map(count_leaves, value.operands)) if isinstance(value, Lazy) and value.result is None else 1


def task(e: Emitter, inputs: Sequence[ArrayValue], ndim: int, output: ArrayValue | None = None) -> str:
    """Put the operands' addresses, strides and extents on the stack, as the run-time library takes them.

    Room is always left for an output, which the library fills in if it allocates one.
    """
    operands = [*inputs, output] if output else inputs
    n = len(inputs) + 1
    address = e.f.stack(n * (1 + 2 * ndim))
    for index, array in enumerate(operands):
        missing = ndim - array.ndim
        shape, strides = ["1"] * missing + array.shape, ["0"] * missing + array.strides
        e.f.store(address, 8 * index, array.data)
        for axis in range(ndim):
            e.f.store(address, 8 * (n * (1 + 2 * axis) + index), strides[axis])
            e.f.store(address, 8 * (n * (2 + 2 * axis) + index), shape[axis])
    return address


@contextlib.contextmanager
def _attributed_to(e: Emitter, value: Operand) -> Iterator[None]:
    """Attribute exits in the block to the operation that made a lazy array, rather than to the one that needs it."""
    outer = e.frame.node
    e.frame.node = (value.node if isinstance(value, Lazy) and not e.frame.is_pure else None) or outer
    yield
    e.frame.node = outer


def evaluate(
    e: Emitter, inputs: Sequence[ArrayValue], dtype: Dtype, ndim: int, kernel: tuple[str, str], mode: int
) -> ArrayValue:
    """Run a kernel over the broadcast inputs, into a new array."""
    header = e.make("evaluate", task(e, inputs, ndim), len(inputs) + 1, ndim, dtype.num, *kernel, mode)
    result = e.array_in(header, dtype, ndim, is_fresh=True)
    for axis in range(1, ndim + 1):  # keep what is known of the shape
        extents = {each.shape[-axis] for each in inputs if each.ndim >= axis} - {"1"}
        if len(extents) <= 1:
            result.shape[-axis] = extents.pop() if extents else "1"
    e.spend(_CALL_COST)
    e.spend(e.f.mul(e.f.product(result.shape), len(inputs)))
    return result


def force(e: Emitter, value: ArrayValue | Lazy, mode: int = 0) -> ArrayValue:
    """Compute an array if it is lazy.

    The result is kept for other readers, unless a `mode` may have given it a layout that is not NumPy's.
    """
    if isinstance(value, ArrayValue):
        return value
    if value.result is not None:
        return value.result
    e.check_risks()
    formula = _Formula(value)
    with _attributed_to(e, value):
        result = evaluate(e, formula.arrays, value.dtype, value.ndim, formula.kernel(e), formula.mode | mode)
    if not mode:
        value.result = result
        e.forced.append(value)
    return result


def copy(e: Emitter, array: ArrayValue, mode: int = 0) -> ArrayValue:
    """A copy whose axes are in the order of the array's own strides, unless the mode says otherwise."""
    e.gain(4)
    kernel = function_address(e, "copy_rows"), str(array.dtype.itemsize)
    return evaluate(e, [array], array.dtype, array.ndim, kernel, mode)


def store(e: Emitter, target: ArrayValue, value: Operand) -> None:
    """Store a value that has the target's dtype and no more axes. All of it is stored, or none and the region exits."""
    e.check(e.f.test("ne", target.writable, 0), "the array is read-only", is_demotable=False)
    e.check_risks()
    formula = _Formula(value)
    address = task(e, formula.arrays, target.ndim, target)
    e.make("assign", address, len(formula.arrays) + 1, target.ndim, target.dtype.num, *formula.kernel(e), formula.mode)
    e.spend(_CALL_COST)
    e.spend(e.f.mul(e.f.product(target.shape), len(formula.arrays) + 1))
    e.gain(4)

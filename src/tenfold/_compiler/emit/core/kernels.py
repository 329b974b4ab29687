"""Kernels for fused element-wise expressions. A kernel depends only on its formula, so statements share them.

Rows whose operands are contiguous run in vectors, of which the last overlaps the one before. That is safe because the
output never overlaps an input. Other rows run one element at a time. A kernel gives 1 if all that it computed was
finite, which spares its caller the slow look at the processor's flags.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tenfold._backends.cpu.target import host
from tenfold._compiler.emit.core.arithmetic import RISKY, Lanes
from tenfold._compiler.frontend.kinds import Dtype
from tenfold._compiler.native import ir

LEAVES = ("array", "column", "number")
SCALAR_BYTES = 16  # the room for each number in a kernel's context


class KernelNode(NamedTuple):
    """An operation on earlier nodes, or a leaf: "number", "array", or "column" (an array that is constant in a row)."""

    operation: str
    dtype: Dtype
    operands: tuple[int, ...]  # the positions of earlier nodes, or a leaf's position among the numbers or the arrays


def _compute(lanes: Lanes, nodes: tuple[KernelNode, ...], leaves: dict[int, list[str]]) -> list[list[str]]:
    values: list[list[str]] = []
    for index, (operation, dtype, operands) in enumerate(nodes):
        if index in leaves:
            values.append(leaves[index])
        elif operation == "cast":
            values.append(lanes.cast(nodes[operands[0]].dtype, dtype, values[operands[0]]))
        elif operation == "where":
            pairs = zip(values[operands[1]], values[operands[2]], strict=True)
            values.append([lanes.select(values[operands[0]][0], dtype, *pair) for pair in pairs])
        else:
            values.append(lanes.apply(operation, nodes[operands[0]].dtype, [values[each] for each in operands]))
    return values


def is_risky(nodes: Sequence[KernelNode], node: KernelNode) -> bool:
    """Whether a node can raise a floating-point flag."""
    if node.operation in LEAVES:
        return False
    source = nodes[node.operands[0]].dtype
    if node.operation == "cast":
        return node.dtype.char == "e" or (source.kind in "fc" and node.dtype.char not in "?dD")
    return source.kind in "fc" and node.operation in RISKY


def _telltales(nodes: tuple[KernelNode, ...]) -> list[int] | None:
    """The nodes of which one is not finite after any error, or None if that cannot be told."""
    risky = [at for at, node in enumerate(nodes) if is_risky(nodes, node)]
    if not risky or any([nodes[at].dtype.char not in "fdFD" for at in risky]):
        return None
    counts = {"divide": 1, "reciprocal": 0}  # of the first operands whose infinities and NaNs are passed on
    passed = {x for at in risky for x in nodes[at].operands[: counts.get(nodes[at].operation)]}
    return [at for at in risky if at not in passed]


class _Writer:
    """Writes the native function for a formula. The run-time library calls it on two axes at a time."""

    def __init__(self, nodes: tuple[KernelNode, ...], module: ir.Module, name: str) -> None:
        self.nodes, self.telltales = nodes, _telltales(nodes)
        f = self.f = ir.Function(module, name, 6, f'noinline "min-legal-vector-width"="{8 * host().vector_bytes}"')
        context, self.addresses, self.inner, self.outer, self.inner_strides, self.outer_strides = f.parameters
        self.arrays = {at: node for at, node in enumerate(nodes) if node.operation in ("array", "column")}
        self.numbers = {
            at: Lanes(f).load(f.pointer(context, SCALAR_BYTES * node.operands[0]), node.dtype)
            for at, node in enumerate(nodes)
            if node.operation == "number"
        }
        sizes = [0 if node.operation == "column" else node.dtype.itemsize for node in self.arrays.values()]
        self.packed = [*sizes, nodes[-1].dtype.itemsize]

    def rows(self, width: int, is_packed: bool) -> None:
        """Write the loops for vectors of this width. Strided rows test nothing, since that would slow them by half."""
        f, nodes, lanes, count = self.f, self.nodes, Lanes(self.f, width), len(self.packed)
        telltales = self.telltales if is_packed else None
        steps = self.packed if is_packed else [f.load(self.inner_strides, 8 * at) for at in range(count)]
        firsts, strides = ([f.load(x, 8 * at) for at in range(count)] for x in (self.addresses, self.outer_strides))
        fixed = {at: [lanes.splat(nodes[at].dtype, half) for half in halves] for at, halves in self.numbers.items()}
        flags = lanes.widen("i1")
        f.set(suspects := f.variable(flags), "zeroinitializer", flags)
        with f.count(0, self.outer) as row:
            starts = [f.add(first, f.mul(row, stride)) for first, stride in zip(firsts, strides, strict=True)]
            for (at, node), start in zip(self.arrays.items(), starts, strict=False):
                if node.operation == "column" and is_packed:
                    fixed[at] = [lanes.splat(node.dtype, x) for x in Lanes(f).load(f.pointer(start), node.dtype)]
            with f.count(0, self.inner, width) as index:
                index = f.least(index, f.sub(self.inner, width)) if width > 1 else index
                pointers = [
                    f.pointer(start, f.mul(index, str(step))) for start, step in zip(starts, steps, strict=True)
                ]
                pairs = zip(self.arrays.items(), pointers, strict=False)
                loaded = {at: lanes.load(pointer, node.dtype) for (at, node), pointer in pairs if at not in fixed}
                values = _compute(lanes, nodes, {**fixed, **loaded})
                lanes.store(pointers[-1], nodes[-1].dtype, values[-1])
                for dtype, half in [(np.finfo(nodes[x].dtype).dtype, y) for x in telltales or () for y in values[x]]:
                    is_finite = lanes.apply("isfinite", dtype, [[half]])[0]
                    is_suspect = lanes.apply("logical_not", np.dtype(bool), [[is_finite]])[0]
                    f.set(suspects, f.op("or", f.get(suspects, flags), is_suspect, flags), flags)
        is_clean = f.test("eq", f.convert("bitcast", f.get(suspects, flags), flags, f"i{width}"), 0, f"i{width}")
        f.end(f"ret i64 {f.convert('zext', is_clean, 'i1', ir.WORD) if telltales else 0}")


def _widths(size: int, is_thorough: bool) -> list[int]:
    """The widths of vector for parts of this size, widest first. Thorough code also has some for short rows."""
    widest = min(host().vector_bytes // size, 16)
    return [widest, *[each for each in (4, 1) if is_thorough and each < widest]]


def write_kernel(nodes: tuple[KernelNode, ...], module: ir.Module, name: str, is_thorough: bool) -> None:
    writer = _Writer(nodes, module, name)
    f, size = writer.f, max([node.dtype.itemsize // (1 + (node.dtype.kind == "c")) for node in nodes])
    matches = [f.test("eq", f.load(writer.inner_strides, 8 * at), each) for at, each in enumerate(writer.packed)]
    is_packed = f.all(*matches)
    for width in _widths(size, is_thorough):
        with f.when(f.all(f.test("sge", writer.inner, width), is_packed)):
            writer.rows(width, True)
    writer.rows(1, False)


def write_column_kernel(operation: str, dtype: Dtype, module: ir.Module, name: str, is_thorough: bool) -> None:
    """Write a kernel that combines short packed rows into one, in order. It keeps a vector's totals in a register."""
    f = ir.Function(module, name, 6, f'noinline "min-legal-vector-width"="{8 * host().vector_bytes}"')
    _, addresses, inner, outer, _, strides = f.parameters
    source, target, stride, done = f.load(addresses), f.load(addresses, 8), f.load(strides), "0"
    for width in [each for each in (16, 8, 4, 2, 1) if each * dtype.itemsize <= host().vector_bytes]:
        lanes, stop = Lanes(f, width), f.op("and", inner, -width)
        total, kind = f.variable(lanes.type(dtype)), lanes.type(dtype)
        with f.count(done, stop, width) as column:
            offset = f.mul(column, dtype.itemsize)
            f.set(total, lanes.load(f.pointer(target, offset), dtype)[0], kind)
            with f.count(0, outer) as row:
                element = lanes.load(f.pointer(f.add(source, offset), f.mul(row, stride)), dtype)
                f.set(total, lanes.apply(operation, dtype, [[f.get(total, kind)], element])[0], kind)
            lanes.store(f.pointer(target, offset), dtype, [f.get(total, kind)])
        done = stop
    f.end("ret i64 0")

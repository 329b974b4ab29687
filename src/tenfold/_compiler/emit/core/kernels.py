"""Kernels for fused element-wise expressions. A kernel depends only on its formula, so statements share them.

Rows whose operands are contiguous run in vectors, of which the last overlaps the one before. That is safe because the
output never overlaps an input. Other rows run one element at a time.
"""

from __future__ import annotations

from typing import NamedTuple

from tenfold._backends.cpu.target import host
from tenfold._compiler.emit.core.arithmetic import Lanes
from tenfold._compiler.frontend.kinds import Dtype
from tenfold._compiler.native import ir

SCALAR_BYTES = 16  # the room for each number in a kernel's context


class KernelNode(NamedTuple):
    """An operation on earlier nodes, or a leaf: "number", "array", or "column" (an array that is constant in a row)."""

    operation: str
    dtype: Dtype
    operands: tuple[int, ...]  # the positions of earlier nodes, or a leaf's position among the numbers or the arrays


def _compute(lanes: Lanes, nodes: tuple[KernelNode, ...], leaves: dict[int, list[str]]) -> list[str]:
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
    return values[-1]


def write_kernel(module: ir.Module, name: str, nodes: tuple[KernelNode, ...]) -> None:
    """Write the native function for a formula. The run-time library calls it on two axes at a time."""
    width = host().vector_bytes // max([node.dtype.itemsize // (1 + (node.dtype.kind == "c")) for node in nodes])
    f = ir.Function(module, name, 6, f'noinline "min-legal-vector-width"="{8 * host().vector_bytes}"')
    context, addresses, inner, outer, inner_strides, outer_strides = f.parameters
    one, many, result = Lanes(f), Lanes(f, min(width, 16)), nodes[-1].dtype
    arrays = {at: node for at, node in enumerate(nodes) if node.operation in ("array", "column")}
    dtypes = [*[node.dtype for node in arrays.values()], result]
    numbers = {
        at: one.load(f.pointer(context, SCALAR_BYTES * node.operands[0]), node.dtype)
        for at, node in enumerate(nodes)
        if node.operation == "number"
    }
    wanted = [*[0 if node.operation == "column" else node.dtype.itemsize for node in arrays.values()], result.itemsize]
    matches = [f.test("eq", f.load(inner_strides, 8 * at), each) for at, each in enumerate(wanted)]
    vectors, elements = f.fresh(), f.fresh()
    f.branch(f.all(f.test("sge", inner, many.width), *matches), vectors, elements)

    def row_starts(row: str) -> list[str]:
        return [
            f.add(f.load(addresses, 8 * at), f.mul(row, f.load(outer_strides, 8 * at))) for at in range(len(dtypes))
        ]

    f.start(vectors)
    fixed = {at: [many.splat(nodes[at].dtype, half) for half in halves] for at, halves in numbers.items()}
    last = f.sub(inner, many.width)
    with f.count(0, outer) as row:
        starts = row_starts(row)
        for (at, node), start in zip(arrays.items(), starts, strict=False):
            if node.operation == "column":
                fixed[at] = [many.splat(node.dtype, half) for half in one.load(f.pointer(start), node.dtype)]
        with f.count(0, inner, many.width) as index:
            index = f.least(index, last)
            pointers = [f.pointer(start, f.mul(index, size)) for start, size in zip(starts, wanted, strict=True)]
            pairs = zip(arrays.items(), pointers, strict=False)
            loaded = {at: many.load(pointer, node.dtype) for (at, node), pointer in pairs if at not in fixed}
            many.store(pointers[-1], result, _compute(many, nodes, {**fixed, **loaded}))
    f.end("ret i64 0")

    f.start(elements)
    strides = [f.load(inner_strides, 8 * at) for at in range(len(dtypes))]
    with f.count(0, outer) as row:
        starts = row_starts(row)
        with f.count(0, inner) as index:
            pointers = [f.pointer(start, f.mul(index, stride)) for start, stride in zip(starts, strides, strict=True)]
            pairs = zip(arrays.items(), pointers, strict=False)
            loaded = {at: one.load(pointer, node.dtype) for (at, node), pointer in pairs}
            one.store(pointers[-1], result, _compute(one, nodes, {**numbers, **loaded}))
    f.end("ret i64 0")

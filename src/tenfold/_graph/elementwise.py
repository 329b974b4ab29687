"""Making element-wise nodes, with NumPy's promotion. Every conversion becomes a node, so later stages see none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import BOOL, INT64, DType
from tenfold._base.errors import ArgumentError, DTypeError, ScalarOverflowError
from tenfold._base.source import Source, caller
from tenfold._graph import helpers
from tenfold._graph.build import beside, full, literal
from tenfold._graph.kinds import MAP
from tenfold._graph.layout import broadcast_shapes, checked_size
from tenfold._graph.node import Node, WeakNode
from tenfold._graph.operations import OPERATIONS, Operation
from tenfold._graph.recording import record
from tenfold._graph.slots import is_traced

# A node, or a Python bool, int, float or complex (not a subclass), which takes its precision from the other operands.
Operand: TypeAlias = Node | complex

CAST, WHERE, POWER = OPERATIONS["cast"], OPERATIONS["where"], OPERATIONS["pow"]
_COMPARISONS = {OPERATIONS[n] for n in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")}
_KEEP_BOOLS = {OPERATIONS[name] for name in ("bitwise_and", "bitwise_or", "bitwise_xor")} | _COMPARISONS
_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
NEGATIVE_POWER = "Integers to negative integer powers are not allowed."


def cast(node: Node, dtype: DType) -> Node:
    if node.dtype is dtype:
        return node
    return record(MAP, CAST, (node,), node.shape, checked_size(node.shape, dtype), dtype, caller())


def promoted_as(operand: Operand) -> Any:
    """A node's dtype, or the type of a Python number."""
    if not isinstance(operand, Node):
        return type(operand)
    return operand.dtype if type(operand) is Node else _PYTHON_TYPES[operand.dtype.kind]


def weak(node: Node) -> Node:
    """Mark a result as a Python number, as Python's own arithmetic on Python numbers gives."""
    if node.dtype.kind not in _PYTHON_TYPES or not node.inputs:
        return node
    made = record(node.kind, node.detail, node.inputs, (), 1, node.dtype, node.source)
    made.__class__ = WeakNode
    return made


def bools_as_ints(operation: Operation, operands: Sequence[Operand]) -> Sequence[Operand]:
    """Convert bool operands to integers wherever Python's own arithmetic would."""
    if operation in _KEEP_BOOLS:
        return operands
    return [weak(cast(x, INT64)) if isinstance(x, Node) and x.dtype is BOOL else x for x in operands]


def strong(node: Node) -> Node:
    """Turn a run-time Python number into an ordinary node, which keeps its dtype in promotion."""
    return node if type(node) is Node else record(MAP, CAST, (node,), (), 1, node.dtype, node.source)


def loop_dtypes(operation: Operation, types: tuple[Any, ...]) -> tuple[DType, ...]:
    """The dtypes that the operands are converted to, then the result's. Python numbers are given by their type."""
    found: tuple[DType, ...] | None = operation.signatures.get(types)
    if found is not None:
        return found
    given = [BOOL if each is bool else each for each in types]
    try:
        if operation is WHERE:
            common = np.result_type(*[each() if isinstance(each, type) else each for each in given[1:]])
            resolved: Sequence[DType] = (BOOL, common, common, common)
        else:
            if all(isinstance(each, type) for each in given):
                given = [np.dtype(each) for each in given]
            ufunc: Any = operation.typed_like or operation.reference
            resolved = ufunc.resolve_dtypes((*given, None))
        found = operation.signatures[types] = tuple(map(dtypes.supported, resolved))
    except TypeError as error:
        names = ", ".join(each.__name__ if isinstance(each, type) else str(each) for each in types)
        reason = "" if operation.typed_like else f": {error}"  # or it would name another function
        raise DTypeError(f"{operation.name} is not defined for ({names}){reason}") from None
    return found


def apply(operation: Operation, operands: Sequence[Operand], source: Source | None = None) -> Node:
    """Any operation but `cast`. For an integer `pow` by a node, the caller checks that no exponent is negative."""
    if operation in _COMPARISONS:  # a Python int is compared exactly, even with a dtype that cannot hold it
        operands = [strong(x) if type(x) is WeakNode and x.dtype.kind == "i" else x for x in operands]
    loop = loop_dtypes(operation, tuple([x.dtype if type(x) is Node else promoted_as(x) for x in operands]))
    if operation is POWER and (expanded := _small_power(operands[0], operands[1], loop[-1])) is not None:
        return expanded
    return _apply_loop(operation, operands, loop, source)


def _apply_loop(
    operation: Operation, operands: Sequence[Operand], loop: Sequence[DType], source: Source | None
) -> Node:
    try:
        inputs = tuple([converted(x, dtype) for x, dtype in zip(operands, loop, strict=False)])
    except ScalarOverflowError:
        if operation not in _COMPARISONS or loop[0].kind not in "iu":
            raise
        # The integer is beyond every element, so any element stands for them all.
        shape = next((x.shape for x in operands if type(x) is Node), ())
        stand_ins = [np.array(0 if type(x) is Node else x, object) for x in operands]
        answer = full(shape, bool(operation.reference(*stand_ins)), BOOL)
        return beside(answer, [x for x in operands if type(x) is Node])
    shape = broadcast_shapes(*[x.shape for x in inputs])
    return record(MAP, operation, inputs, shape, checked_size(shape, loop[-1]), loop[-1], source or caller())


def unary(operation: Operation, x: Node, source: Source | None) -> Node:
    """`apply`, by a shorter way when nothing needs converting."""
    loop = operation.signatures.get((x.dtype,))
    if loop is not None and loop[0] is x.dtype:
        return record(MAP, operation, (x,), x.shape, x.size, loop[1], source)
    return apply(operation, (x,), source)


def binary(operation: Operation, left: Any, right: Any, source: Source | None) -> Node:
    """`apply` for at least one node, by a shorter way when none is converted."""
    if operation is not POWER:
        try:
            if type(right) is not Node:
                first, second, dtype = operation.signatures[left.dtype, type(right)]
                if first is left.dtype and type(left) is Node:
                    return record(MAP, operation, (left, literal(right, second)), left.shape, left.size, dtype, source)
            elif type(left) is not Node:
                first, second, dtype = operation.signatures[type(left), right.dtype]
                if second is right.dtype:
                    return record(MAP, operation, (literal(left, first), right), right.shape, right.size, dtype, source)
            else:
                first, second, dtype = operation.signatures[left.dtype, right.dtype]
                if first is left.dtype and second is right.dtype:
                    shape, size = left.shape, left.size
                    if shape != right.shape and (shape := broadcast_shapes(shape, right.shape)) != left.shape:
                        size = checked_size(shape, dtype)
                    return record(MAP, operation, (left, right), shape, size, dtype, source)
        except (AttributeError, KeyError, ScalarOverflowError):
            pass
    if type(left) is Node or type(right) is Node:
        return apply(operation, (left, right), source)
    return weak(apply(operation, bools_as_ints(operation, (left, right)), source))


def converted(operand: Operand, dtype: DType) -> Node:
    return cast(operand, dtype) if isinstance(operand, Node) else literal(operand, dtype)


def _small_power(base: Operand, exponent: Operand, dtype: DType) -> Node | None:
    """Cheaper operations for some constant exponents, or None.

    NumPy computes the powers 2, 0.5 and -1 in exactly this way. Repeated products stay within 4 ULP up to the fourth.
    """
    number: Any = exponent
    if isinstance(exponent, Node):
        if exponent.shape or type(exponent.data) is not np.ndarray:
            is_number = not exponent.shape and exponent.dtype.kind == dtype.kind == "f" and type(base) is Node
            return _traced_power(base, exponent, dtype) if is_number and is_traced(exponent) else None
        number = exponent.data.item()
    whole = dtype.kind in "iu"
    if dtype.kind == "i" and number < 0 and (not isinstance(base, Node) or base.size):
        raise ArgumentError(f"{NEGATIVE_POWER} The exponent is {number}.")
    # A half type would round after each product, and complex products of infinities differ from NumPy's power.
    products = (3, 4) if whole or (dtype.kind == "f" and dtype.itemsize > 2) else ()
    if isinstance(base, Node) and products and not whole and number in helpers.CONSTANT_POWERS:
        return helpers.record_map(helpers.CONSTANT_POWERS[number], dtype, cast(base, dtype))
    if not isinstance(base, Node) or number not in (2, *products, *(() if whole else (0.5, -1))):
        return None
    x = cast(base, dtype)
    if number in (0.5, -1):
        return apply(OPERATIONS["sqrt" if number == 0.5 else "reciprocal"], (x,))
    square = apply(OPERATIONS["square"], (x,))
    return square if number == 2 else apply(OPERATIONS["multiply"], (square, x if number == 3 else square))


def _traced_power(base: Any, exponent: Node, dtype: DType) -> Node:
    """A power whose exponent is known only at run time. It chooses the same exact forms for 2, 0.5 and -1."""
    result = _apply_loop(POWER, (base, exponent), (dtype,) * 3, None)
    for number in (2, 0.5, -1):
        exact: Any = _small_power(base, number, dtype)
        result = apply(WHERE, (apply(OPERATIONS["equal"], (exponent, number)), exact, result))
    return result

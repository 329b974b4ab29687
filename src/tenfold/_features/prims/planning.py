"""Planning a primitive: checking its shapes, and compiling everything that executing it could need."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tenfold._base import dtypes
from tenfold._base.devices import Place, resolve
from tenfold._base.dtypes import BOOL, INT32, INT64, DType, Shape
from tenfold._base.errors import DeviceError, DTypeError, ShapeError, UnsupportedError
from tenfold._base.options import options
from tenfold._features.prims.descriptors import Descriptor, IndexPut
from tenfold._functions.linalg.algebra import STANDARD, Algebra, checked_algebra
from tenfold._graph import slots
from tenfold._graph.elementwise import apply
from tenfold._graph.node import Node
from tenfold._graph.operations import OPERATIONS
from tenfold._graph.places import default_place, require_dtype
from tenfold._graph.reductions import reduce
from tenfold._runtime import explanations
from tenfold._tensor.arguments import Integers, checked_dtype, checked_shape

if TYPE_CHECKING:
    from tenfold._runtime.routines import Routine

# How the result goes into `out`.
STORED, SCALED, BLENDED = "result", "alpha * result", "alpha * result + beta * out"


@dataclass(frozen=True)
class Context:
    """Where primitives run. With no `threads`, they use as many as tensors would."""

    threads: int | None = None
    device: Any = "cpu"

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", resolve(self.device).device)
        with self._applied():
            pass

    def _applied(self) -> contextlib.AbstractContextManager[None]:
        settings: dict[str, Any] = {} if self.threads is None else {"threads": self.threads}
        settings |= {} if default_place().device == self.device else {"device": self.device}
        return options(**settings) if settings else contextlib.nullcontext()


def check_types(**arguments: tuple[Any, type]) -> None:
    for name, (value, kind) in arguments.items():
        if not isinstance(value, kind):
            raise DTypeError(f"{name} must be a {kind.__name__} from tenfold.prims, not {value!r}")


def supports(ctx: Context, desc: Descriptor, dtype: Any = None, algebra: Algebra = STANDARD) -> bool:
    """Whether this primitive can be planned for this dtype, or with no dtype, for any."""
    check_types(ctx=(ctx, Context), desc=(desc, Descriptor))
    checked_algebra(algebra)
    if dtype is None:
        return any([supports(ctx, desc, each, algebra) for each in dtypes.STANDARD])
    try:
        _check_dtype(ctx, desc, checked_dtype(dtype), algebra)
    except (DeviceError, DTypeError, UnsupportedError):
        return False
    return True


def _check_dtype(ctx: Context, desc: Descriptor, dtype: DType, algebra: Algebra) -> None:
    require_dtype(resolve(ctx.device), dtype)
    with ctx._applied():
        desc._check_dtype(dtype, algebra)


class Plan:
    """A primitive that is ready to execute. `shapes` are those of the inputs, the indices and `out`."""

    __module__ = "tenfold.prims"

    def __init__(
        self, desc: Descriptor, shapes: tuple[Shape, ...], dtype: DType, algebra: Algebra, place: Place
    ) -> None:
        from tenfold._runtime.routines import GpuRoutine, Routine  # this loads the compiler

        def slot(shape: Shape, dtype: DType) -> Node:
            node = slots.slot(shape, dtype)
            node.place = place
            return node

        self.descriptor, self.shapes, self.dtype, self.device, self._place = desc, shapes, dtype, place.device, place
        kind = Routine if place.accelerator is None else GpuRoutine
        # On a GPU, the routines that find the least and greatest elements of the operand whose values must be checked.
        self._extremes: dict[DType, Routine] = {}
        self.algebra = algebra
        self._input_dtypes = desc._input_dtypes(dtype)
        self._out_shape = (math.prod(shapes[-1]),) if isinstance(desc, IndexPut) else shapes[-1]
        # A routine for each dtype of indices, or each scaling. Its slots are the operands, the output, alpha and beta.
        self._variants: dict[Any, Routine] = {}
        given = [*map(slot, shapes, (*self._input_dtypes, *[INT64] * desc._takes_indices))]
        result = desc._record([*given, slot(self._out_shape, dtype)], algebra)
        if result.shape != self._out_shape:
            raise ShapeError(f"{desc} of shapes {shapes[:-1]} gives shape {result.shape}, not {shapes[-1]}")
        self.out_dtype = result.dtype
        self._scales = desc._scales and result.dtype is not BOOL
        if not result.inputs or any(0 in shape for shape in shapes):
            return
        for variant in (INT64, INT32) if desc._takes_indices else (STORED, SCALED, BLENDED)[: 1 + 2 * self._scales]:
            given[-1] = slot(given[-1].shape, variant) if not isinstance(variant, str) else given[-1]
            nodes = [*given, *[slot(shape, self.out_dtype) for shape in (self._out_shape, (), ())]]
            self._variants[variant] = routine = kind(nodes, [self._record(nodes, variant)], {0: nodes[-3]})
            routine.compile()
            if kind is GpuRoutine and desc._limits_values(dtype) and (last := given[-1]).dtype not in self._extremes:
                ends = [reduce(name, last, tuple(range(len(last.shape)))) for name in ("min", "max")]
                self._extremes[last.dtype] = GpuRoutine([last], ends)
                self._extremes[last.dtype].compile()

    def _record(self, nodes: Sequence[Node], variant: Any) -> Node:
        *operands, alpha, beta = nodes
        result, multiply = self.descriptor._record(operands, self.algebra), OPERATIONS["multiply"]
        if variant is SCALED or variant is BLENDED:
            result = apply(multiply, (alpha, result))
        return (
            apply(OPERATIONS["add"], (result, apply(multiply, (beta, operands[-1])))) if variant is BLENDED else result
        )

    def explain(self) -> explanations.Plan:
        """The kernels that an execution without `alpha` and `beta` launches."""
        return next((routine.plan for routine in self._variants.values()), explanations.Plan())

    def __repr__(self) -> str:
        return f"{self.descriptor} of {self.dtype} for shapes {self.shapes}\n{self.explain()}"


def plan(ctx: Context, desc: Descriptor, shapes: Sequence[Integers], dtype: Any, algebra: Algebra = STANDARD) -> Plan:
    """Plan and compile a primitive. `shapes` lists the inputs, then the indices if it takes any, then the output."""
    check_types(ctx=(ctx, Context), desc=(desc, Descriptor))
    found, checked = checked_dtype(dtype), tuple(map(checked_shape, shapes))
    _check_dtype(ctx, desc, found, checked_algebra(algebra))
    names = [*["an input"] * len(desc._input_dtypes(found)), *["the indices"] * desc._takes_indices, "the output"]
    if len(checked) != len(names):
        raise ShapeError(f"{desc} needs the shapes of {', '.join(names)}, but was given {len(checked)}: {checked}")
    with ctx._applied():
        return Plan(desc, checked, found, algebra, resolve(ctx.device))

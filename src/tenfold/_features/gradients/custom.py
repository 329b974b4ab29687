"""Derivatives that the user gives, or withholds."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfold._base import dtypes
from tenfold._base.dtypes import Array, DType
from tenfold._base.errors import GradientError, ShapeError
from tenfold._features.gradients import steps, tapes
from tenfold._features.gradients.terms import is_inexact
from tenfold._graph import helpers
from tenfold._runtime.evaluation import data_of
from tenfold._tensor.operands import are_traced
from tenfold._tensor.scope import scope
from tenfold._tensor.tensor import Tensor, wrap
from tenfold._tracing.values import leaves, mapped


def stop_gradient(x: Any) -> Any:
    """The same values, as constants. They have no gradient, and may be given to any library."""

    def stopped(each: Any) -> Any:
        is_traced = type(each) is Tensor and are_traced([each])
        return wrap(helpers.record_map(helpers.STOP, each.dtype, each._read())) if is_traced else each

    return mapped(stopped, x)


def _packed(arrays: Sequence[Any], dtype: DType) -> Array:
    return np.concatenate([np.ravel(each) for each in arrays], dtype=dtype, casting="unsafe")


def _unpacked(packed: Any, models: Sequence[Any]) -> list[Any]:
    stops = itertools.pairwise([0, *itertools.accumulate([x.size for x in models])])
    pieces = [packed[slice(*ends)].reshape(x.shape) for ends, x in zip(stops, models, strict=True)]
    pieces = [piece if x.dtype.kind == "c" else piece.real for piece, x in zip(pieces, models, strict=True)]
    return [piece.astype(x.dtype)[()] for piece, x in zip(pieces, models, strict=True)]


def _common(models: Sequence[Any]) -> DType:
    return dtypes.supported(np.result_type(*[x.dtype for x in models]))


def _beside(given: Any, model: Any) -> list[Any]:
    """The leaves of a nest that stand where the model's do. None stands for all that is below it."""
    if given is None or not isinstance(model, tuple | list | dict):
        return [given] * len(leaves(model))
    if len(given) != len(model):
        raise ShapeError(f"the backward function must return {len(model)} gradients here, not {len(given)}")
    keys: Any = model if isinstance(model, dict) else range(len(model))
    return [leaf for key in keys for leaf in _beside(given[key], model[key])]


class custom_vjp:
    """A decorator for a function whose derivative you give with `defvjp`, such as one that calls another library.

    The arguments at `nondiff_argnums` get no gradient, and are passed to the backward function first.
    """

    __module__ = "tenfold"

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun)
        self._function, self._fixed, self._name = fun, sorted(nondiff_argnums), getattr(fun, "__name__", "a function")
        self._pair: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Give the derivative. Both functions see only ndarrays.

        `fwd(*arguments)` returns the result and anything to keep. `bwd(kept, gradient)` returns a tuple with the
        gradient of each argument, or None for zero.
        """
        self._pair = fwd, bwd

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if (tape := tapes.current()) is None:
            return self._function(*arguments, **keywords)
        bound = inspect.signature(self._function).bind(*arguments, **keywords)
        bound.apply_defaults()
        looks = {id(x): tape.look(x._read()) for x in leaves(bound.args) if type(x) is Tensor}
        with tapes.suspended():
            values = mapped(lambda x: np.array(data_of(looks[id(x)][0]))[()] if id(x) in looks else x, bound.args)
        free = [at for at in range(len(values)) if at not in self._fixed]
        operands = [x for x in leaves(bound.args) if id(x) in looks and looks[id(x)][1]]
        if not operands:
            return self._plainly(self._function, *values, **bound.kwargs)
        given = leaves([bound.args[at] for at in free])
        if self._pair is None or bound.kwargs or sum([any([x is y for y in operands]) for x in given]) < len(operands):
            raise tape.refuse(f"{self._name} needs defvjp, and what it is differentiated by must be positional.")
        result, kept = self._plainly(self._pair[0], *values)
        result = mapped(lambda x: np.asarray(x) if isinstance(x, float | complex | np.generic | Tensor) else x, result)
        outputs = [x for x in leaves(result) if isinstance(x, np.ndarray) and is_inexact(x.dtype)]
        if not outputs:
            return result
        packed, backward = _packed(outputs, _common(outputs)), self._pair[1]
        models = [np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in operands]
        wanted, form = [any([x is y for y in operands]) for x in given], [values[at] for at in free]

        def in_result(pieces: list[Any], other: Callable[[Any], Any]) -> Any:
            following = iter(pieces)
            return mapped(lambda x: next(following) if any([x is y for y in outputs]) else other(x), result)

        def run_backward(gradient: Array, *sources: Array) -> Array:
            fixed = [values[at] for at in self._fixed]
            found = self._plainly(backward, *fixed, kept, in_result(_unpacked(gradient, outputs), lambda x: None))
            if not isinstance(found, tuple | list):
                raise GradientError(f"the backward function of {self._name} must return a tuple of gradients")
            pairs = [*zip(itertools.compress(_beside(found, form), wanted), models, strict=True)]
            for each, model in pairs:
                if each is not None and np.shape(each) != model.shape:
                    raise ShapeError(f"{self._name} gave a gradient of shape {np.shape(each)} for {model.shape}")
            return _packed([model if each is None else each for each, model in pairs], _common(models))

        def pullback(g: Tensor, z: Tensor, *sources: Tensor) -> Any:
            # It has the sources as operands too, so that a second derivative is refused and is not taken for zero.
            name, size = f"the backward function of {self._name}", sum([x.size for x in models])
            step = steps.Step(run_backward, lambda *_: None)
            return _unpacked(steps.record(name, step, [g, *sources], (size,), _common(models)), models)

        made = steps.record(
            self._name, steps.Step(lambda *_: packed.copy(), pullback), operands, packed.shape, packed.dtype
        )
        return in_result(_unpacked(made, outputs), lambda x: x)

    @staticmethod
    def _plainly(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        earlier, scope.makes_tensors = scope.makes_tensors, False
        try:
            return function(*arguments, **keywords)
        finally:
            scope.makes_tensors = earlier

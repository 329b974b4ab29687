"""A back end that gives runs of float64 arithmetic to numexpr, and everything else to tenfold's reference."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numexpr
import numpy as np

from tenfold import backend

FORMATS = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "negative": "(-{})",
    "sqrt": "sqrt({})",
    "exp": "exp({})",
}
LONGEST = 100  # characters, which keeps a formula within numexpr's limit on operands


class Formula(NamedTuple):
    text: str
    arrays: dict[str, np.ndarray]


def computed(value: Any) -> np.ndarray:
    return numexpr.evaluate(value.text, value.arrays, optimization="none") if isinstance(value, Formula) else value


class NumexprBackend:
    def run(self, graph: backend.Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        values: list[Any] = list(inputs)
        uses = Counter([*graph.outputs, *[place for operation in graph.operations for place in operation.operands]])
        for place, operation in enumerate(graph.operations, len(inputs)):
            if operation.kind == "map" and operation.name in FORMATS and operation.dtype == np.float64:
                parts = [
                    values[each]
                    if isinstance(values[each], Formula)
                    else Formula(f"v{each}", {f"v{each}": values[each]})
                    for each in operation.operands
                ]
                text = FORMATS[operation.name].format(*[part.text for part in parts])
                formula = Formula(text, {name: array for part in parts for name, array in part.arrays.items()})
                values.append(formula if uses[place] == 1 and len(text) < LONGEST else computed(formula))
            else:
                values.append(backend.reference(operation, [computed(values[each]) for each in operation.operands]))
        return [computed(values[place]) for place in graph.outputs]

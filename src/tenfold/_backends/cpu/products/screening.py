"""Ruling out floating-point errors in a product's tiles by the sizes of its operands."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tenfold._backends.cpu.products.formulas import Formula
from tenfold._backends.cpu.products.recognition import Product
from tenfold._base.dtypes import FLOAT16
from tenfold._kernels import faults
from tenfold._kernels.kernel import Kernel, Launch, Site, Watch
from tenfold._kernels.values import Value

# Operations whose only errors come from overflow, by their degree in their largest operand.
_DEGREES = dict.fromkeys(("add", "subtract", "negative", "abs", "maximum", "minimum"), 1) | {"multiply": 2, "square": 2}


def sites_in_tiles(kernel: Kernel, product: Product, watch: Watch | None) -> list[Site]:
    needed = 1 << product.rows | 1 << product.columns
    stack, body = list(kernel.values[product.reduction].operands), set()
    while stack:
        if (value := stack.pop()).axes & needed == needed and value not in body:
            body.add(value)
            stack += value.operands
    return [site for site in (watch.sites if watch else ()) if kernel.values[site.place] in body]


def can_screen(launch: Launch, product: Product) -> bool:
    """Whether the operands' sizes can rule out errors in the tiles.

    If not, a watched launch runs as plain loops. Its steps are then costly, and would gain little from tiles.
    """
    is_polynomial = all([operation.name in _DEGREES for operation, _, _ in product.formula.body])
    return is_polynomial or not sites_in_tiles(launch.kernel, product, launch.watch)


def _safe_exponent(formula: Formula) -> int:
    """Nothing overflows while the operands are below 2 to this power."""
    limit = np.finfo(FLOAT16 if formula.body[-1][1] is FLOAT16 else formula.dtype).maxexp - 1
    exponent = limit - 1
    while True:
        sizes = [exponent] * (len(formula.left) + len(formula.right))
        for operation, _, operands in formula.body:
            sizes.append(_DEGREES[operation.name] * max([sizes[operand] for operand in operands]) + 1)
        if max(sizes) <= limit:
            return int(exponent)
        exponent -= max(abs(exponent) // 4, 1)


def is_large(formula: Formula, parts: Sequence[Value]) -> Value:
    """Whether any of the parts is large enough to overflow in a tile.

    NaN does not count, since it only spreads. Nor does the infinity that stands for a missing edge in shortest paths.
    """
    limit, only_adds = 2.0 ** _safe_exponent(formula), all([step[0].name == "add" for step in formula.body])
    return faults.either([(abs(x) > limit) & x.differs(math.inf) if only_adds else abs(x) > limit for x in parts])

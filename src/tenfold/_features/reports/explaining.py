"""`explain`, of tensors or of a call of a function."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from tenfold._base.options import setting
from tenfold._functions import inspection
from tenfold._tensor.tensor import Tensor

if TYPE_CHECKING:
    from tenfold._features.reports.explanations import Explanation
    from tenfold._runtime.explanations import Plan


@overload
def explain(*tensors: Tensor) -> Plan: ...
@overload
def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Explanation: ...
def explain(*arguments: Any, **keywords: Any) -> Any:
    """What would run, without running it.

    `explain(*tensors)` gives the plan that would compute the tensors together. `explain(function, *arguments)` gives
    the native regions and the kernels that `fuse` would make for that call, and what it would leave to Python.

    Since none of the function is run, its explanation has these limits:

    - It follows only the first iteration of each loop, and both branches of a test on values that are not computed.
    - It does not know the result of a call that cannot be recorded, such as one of SciPy, of `np.sort`, or of a helper
      with a long loop. It names the lines that depend on such a result.
    - It does not carry out assignments to attributes and items, so it explains later statements with the old shapes.
    """
    if arguments and callable(arguments[0]):
        return _explain_call(arguments[0], arguments[1:], keywords)
    if keywords:
        raise TypeError("explain takes keywords only after a function, as in explain(function, x, steps=10)")
    return inspection.explain(*arguments)


def _has_tensors(value: Any, depth: int = 4) -> bool:
    """Whether a value is or holds a tensor. Subclasses are not searched, as that may run the user's code."""
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return type(value) is Tensor or any(
        [_has_tensors(x, depth - 1) for x in itertools.islice(items, 256 * bool(depth))]
    )


def _explain_call(callee: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Explanation:
    from tenfold._compiler.frontend.source import Unreadable  # few programs get here
    from tenfold._features.fuse import on_tensors
    from tenfold._features.reports import foreseeing
    from tenfold._features.reports.explanations import Explanation

    if hasattr(type(callee), "_is_skeleton"):
        raise TypeError("explain does not take a skeleton. Use the skeleton's own `explain` or `plan`.")
    function, arguments, keywords = foreseeing.unwrapped(callee, arguments, keywords)
    if function is None:
        raise TypeError(f"explain takes tensors, or a function or method that is written in Python, not {callee!r}")
    name, found = function.__qualname__, foreseeing.Foresight()
    if _has_tensors([*arguments, *keywords.values()]):
        why = "given tensors, it builds a graph as it runs. Give it ndarrays, or call it and explain its results."
        return Explanation(name, unknowns=(why,))
    on_tensors.substitute_our_functions()
    try:
        call = foreseeing.Call(found, function, arguments, keywords)
    except Unreadable as unreadable:
        return Explanation(name, notes=(f"all of it, since {unreadable}",))
    if setting("compile") == "never":
        return Explanation(name, notes=('all of it, since the option `compile` is "never"',))
    call.follow()
    regions, notes, unknowns = (tuple(dict.fromkeys(each)) for each in (found.regions, found.notes, found.unknowns))
    return Explanation(name, regions, tuple(found.traces), notes, unknowns)  # type: ignore[arg-type]

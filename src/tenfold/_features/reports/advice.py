"""What to change, for each reason that code is not native."""

from __future__ import annotations

import re

_FEWER_CALLS = "Call it once for many rows or values, outside the loop, or write it out as a loop."

# The first row whose pattern is found in a reason gives the advice, which may use the pattern's groups.
_ADVICE = (
    (r"bug in tenfold", "Please report this, with the warning that was printed."),
    (r"is compiled; Python runs", "Nothing, unless the lines that Python runs are costly too."),
    (r"^(it|the whole \w+) is compiled$|^fused into", "Nothing."),
    (r"since (\S+) is imported", r"Put @tenfold.fuse on the function, or do not import \1."),
    (r"^importing", "Nothing, unless the program can do without this import."),
    (r"TENFOLD_COMPILE", "Run it without that variable."),
    (r"debugger or a coverage tool", "Run it without that tool."),
    (r"^waiting for other processes", "Only the main process is profiled. To see the work, run it without workers."),
    (r"^waiting", "Nothing that compiling would help."),
    (r"already native, in (BLAS|LAPACK)", r"Nothing: this is \1's time."),
    (r"is already native", "Nothing, unless the program can call it less often or on less data."),
    (r"^drawing with", "Draw less often, or fewer points. Compiling does not help."),
    (r"^input or output.*as text", "Use np.save and np.load, if the file need not be text."),
    (r"^input or output", "Read or write less often, or in larger pieces. Compiling does not help."),
    (r"draws random numbers", "Nothing: it must give NumPy's own numbers. Draw fewer, if you can."),
    (r"calls a Python function for each", "Write the loop yourself, so that it is compiled with that function."),
    (r"in the installed package (\S+)", r"Try --include \1. It helps if the time is in that package's Python loops."),
    (r"in Python's standard library", "Call it less often, or use NumPy's numbers and arrays for this work."),
    (r"no native code for this call|such as this call", _FEWER_CALLS),
    (r"does not import NumPy", "Add `import numpy` at the top, which turns the compiler on."),
    (r"generator or a coroutine", "Move the work into a plain function, and call that from here."),
    (r"source is missing", "Keep the function in a .py file, and do not edit that while it runs."),
    (r"it (?:calls|uses) (locals|vars|dir|eval|exec|breakpoint|warn|bmat|_getframe|currentframe|getrefcount|resize"
     r"|set_trace|evaluate|query)\b", r"Move the loop into a function that does not use `\1`."),
    (r"top-level loop", "Move the loop into a function."),
    (r"outside any loop or function", "Move it into a function, where operations on large arrays can be fused."),
    (r"with `is`", "Compare numbers and tuples with `==`."),
    (r"closure", "Pass values to the inner function as arguments, and define it outside this one."),
    (r"`(with|finally|match|import|from|class|def|raise|del)` is not compiled",
     r"Move the `\1` statement out of the loop, or the loop's work into a function of its own."),
    (r"inside `with`", "Put the `with` statement around the loop."),
    (r"unpacks with a star", "Index the items instead of unpacking them with `*`."),
    (r"new type|never settle|keeps changing|changed its class",
     "Keep each variable to one type, dtype and number of axes. Start a sum of floats at 0.0."),
    (r"floating.point", "Avoid the overflow, division by zero or NaN, or ignore it with np.errstate."),
    (r"64 bits|too large for|overflow", "Keep integers within 64 bits, or use floats."),
    (r"C order|laid out", "Make the array contiguous before the loop, with np.ascontiguousarray."),
    (r"key is missing|raised an error|out of bounds", "Test for the case with `if`, so that nothing is raised."),
    (r"left native code|leaving native code", "Handle that case outside the loop, if you can."),
    (r"left to Python|called too often|Python runs",
     "Keep the loop's values in arrays or local variables, and move output, library calls and new objects out of it."),
    (r"nested too deeply|nested deeply", "Move the inner part into a function of its own."),
    (r"before it was compiled", "Nothing. This part does not grow in a longer run."),
    (r"not fused, since", "Move that operation out from between the array statements, so that more of them fuse."),
    (r"NumPy's own loops", "Nothing, unless the program can use smaller arrays or fewer passes over them."),
    (r"it is in no loop", "If it goes through many items in Python, as `sum` does, use NumPy's function instead."),
    (r"native in some calls", "Nothing, if the arrays are large. Otherwise pass the same types at each call."),
    (r"expected to cost more", "Nothing. It is weighed again as it runs for longer."),
)  # fmt: skip


def advice_for(reason: str) -> str:
    """What to change, or "" if nothing is known to help."""
    plain = re.sub(r"(runs) `.*?`", r"\1 it", reason)  # the user's own words must not pick a row
    for pattern, advice in _ADVICE:
        if found := re.search(pattern, plain):
            return found.expand(advice)
    return ""

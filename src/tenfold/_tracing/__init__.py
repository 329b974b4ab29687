"""The recorder, which turns statements on arrays into a trace that can be replayed.

It interprets a function's tree, with a graph node for each array, and runs none of the user's code. A trace has three
parts: the check script reads and guards what the statements depend on, the graph does the work on large arrays, and the
commit script stores the results. Nothing changes until the trace is sure to finish, so whenever a trace does not apply,
Python can run the statements in its place.

"The script" alone means the check script, and a register is one of its local variables. `r` is always the `Recorder`.
"""

"""The recorder, which turns statements on arrays into a trace that can be replayed.

It interprets a function's tree, with a graph node for each array, and runs none of the user's code. A trace has three
parts: a script that reads and checks what the statements depend on, a graph, and a script that stores the results.
Nothing changes before the last part, so whenever a trace does not apply, Python can run the statements in its place.
"""

"""Programs drawn from templates. A program is a list of statements, and each is a line or a head with such a list."""

import re


def table(**texts):
    """Split each text into its templates, which are separated by bars and line ends."""
    return {name: [each.strip() for each in re.split(r" \| |\n", text.strip())] for name, text in texts.items()}


def lines(block, indent="    "):
    for each in block or ["pass"]:
        if isinstance(each, str):
            yield indent + each
            continue
        yield indent + each[0]
        yield from lines(each[1], indent + "    ")
        if each[0] == "try:":
            yield f"{indent}except (TypeError, ValueError, ArithmeticError) as error: log.append(str(error))"


def _simpler(block):
    for at, each in enumerate(block):
        others = [[]] if isinstance(each, str) else [[], each[1], *[[(each[0], x)] for x in _simpler(each[1]) if x]]
        yield from [[*block[:at], *other, *block[at + 1 :]] for other in others]


def report(seed, program, failure):
    """Shrink a program for which `failure(seed, program)` gives an error, and list it with that error."""
    while smaller := next((each for each in _simpler(program) if failure(seed, each)), None):
        program = smaller
    return "\n".join([f"seed {seed}", *lines(program), str(failure(seed, program))])

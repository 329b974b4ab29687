"""Making a program that fails small."""

import ast
import itertools
import warnings

from tests.fuzzers.loops.generator.fragments import COUNTS, FILLS


def smaller_sources(source):
    """Yield `source` with a statement deleted, or with a compound statement replaced by its body."""
    lines = source.splitlines(keepends=True)
    for parent in ast.walk(ast.parse(source)):
        for part in ("body", "orelse", "finalbody"):
            block = getattr(parent, part, None)
            if not isinstance(block, list):
                continue
            for statement, following in reversed(list(itertools.zip_longest(block, block[1:]))):
                start, end, margin = statement.lineno - 1, statement.end_lineno, " " * statement.col_offset
                own = "".join(lines[start : start + 1 if hasattr(statement, "body") else end])
                if COUNTS in own or FILLS in own or isinstance(statement, ast.Pass):
                    continue
                if isinstance(statement, ast.Import | ast.ImportFrom) or not lines[start].startswith(margin):
                    continue
                if following and "np.empty" in own:
                    end = following.end_lineno
                for replacement in [[], [margin + "pass\n"]][: 2 if len(block) <= 2 else 1]:
                    yield "".join(lines[:start] + replacement + lines[end:])
                if isinstance(statement, ast.If | ast.For | ast.With | ast.Try):
                    inner = lines[statement.body[0].lineno - 1 : statement.body[-1].end_lineno]
                    if not any(line.split()[0] in ("break", "continue") for line in inner):
                        yield "".join(lines[:start] + [line.removeprefix("    ") for line in inner] + lines[end:])


def smaller_programs(program):
    for place in reversed(range(len(program.calls)) if len(program.calls) > 1 else []):
        yield program._replace(calls=program.calls[:place] + program.calls[place + 1 :])
    for source in smaller_sources(program.source):
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(source, "<candidate>", "exec")
        except SyntaxError:
            continue
        yield program._replace(source=source)


def shrink(program, failure_of):
    """Delete calls and statements while `failure_of(program)` finds a failure with the same subject."""

    def subject(failure):
        return failure and failure.subject.split(" in call")[0].split(" of call")[0]

    failure = failure_of(program)
    while failure:
        for candidate in smaller_programs(program):
            if subject(found := failure_of(candidate)) == subject(failure):
                program, failure = candidate, found
                break
        else:
            break
    return program, failure

"""The `tenfold` command."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import os
import sys
from typing import Any

from tenfold._compiler import ownership
from tenfold._features.run import importing, program

_RUN_USAGE = "%(prog)s [options] (script.py | -m module) [arguments ...]"


def _parsers() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    parser = argparse.ArgumentParser(
        "tenfold", description="Run NumPy programs faster. With no command, print versions, CPU features and devices."
    )
    commands = parser.add_subparsers(dest="command")
    about = "run a script or a module as python does, but compiled"
    run = commands.add_parser("run", help=about, description=about.capitalize(), usage=_RUN_USAGE, allow_abbrev=False)
    add = run.add_argument
    add("--include", action="append", default=[], metavar="PACKAGE", help="compile this installed package too")
    add("--profile", metavar="=REPORT.html", nargs="?", help="end with the lines that took the time, and why")
    add("--check", action="store_true", help="run compiled code on NumPy too, and exit with 1 if they differ")
    add("-m", dest="module", help="run a module, as python -m does")
    add("script", nargs="?", help="the file to run. The arguments after it are its own.")
    cache = commands.add_parser("cache", help="show or clear the compiled code on disk")
    cache.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    return parser, run


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Split the words after `run` into ours, which end with the script or the module, and the program's."""
    for at, word in enumerate(words):
        earlier = words[at - 1] if at else ""
        if earlier in ("-m", "--") or (word[:2] == "-m" != word) or (word[:1] != "-" and earlier != "--include"):
            return words[: at + 1], words[at + 1 :]
    return words, []


def _packages(parser: argparse.ArgumentParser, listed: list[str]) -> list[str]:
    names = [name for each in listed for name in each.split(",")]
    for name in names:
        package = name.partition(".")[0]
        if package in ownership.NEVER_INCLUDED or package in sys.stdlib_module_names:
            parser.error(f"--include cannot take {package}. It is for installed packages that use NumPy.")
        spec = importlib.util.find_spec(package) if package.isidentifier() else None
        places = [os.path.join(x, *name.split(".")[1:]) for x in (spec and spec.submodule_search_locations) or ()]
        if not spec or ("." in name and not any([os.path.isdir(x) or os.path.isfile(f"{x}.py") for x in places])):
            parser.error(f"--include: no package named {name!r} is installed. Give the name that `import` takes.")
    return names


def _run(parser: argparse.ArgumentParser, options: Any, arguments: list[str]) -> None:
    if not (options.script or options.module):
        parser.error("give a script, or -m and a module")
    if options.profile == "" and str(options.script).endswith((".html", ".htm")):
        parser.error(f"to name the report, write --profile={options.script}, with an equals sign")
    if str(options.script).endswith(".ipynb"):
        parser.error(f"{options.script} is a notebook. Write %load_ext tenfold in its first cell, and run it as usual.")
    if (mode := os.environ.get("TENFOLD_COMPILE")) and mode not in ("auto", "always", "never"):
        parser.error(f'TENFOLD_COMPILE must be "auto", "always" or "never", not {mode!r}')
    included = _packages(parser, options.include)
    if not importing.is_off():
        importing.install(included)
    start = program.run_module if options.module else program.run_script
    run = functools.partial(start, options.module or options.script, arguments)
    if options.check:
        from tenfold._features.checking import session

        if not session.is_possible():
            parser.error("--check needs fork and /proc, as on Linux, to run code again with no side effects")
        run = functools.partial(session.run_checked, run)
    if options.profile is not None:
        from tenfold._features.reports import profiling

        if options.profile and (why := profiling.objection_to(options.profile)):
            parser.error(f"--profile cannot write its report to {options.profile!r}: {why}")
        run = functools.partial(profiling.run_profiled, run, options.module or options.script, options.profile)
    program.as_python_would(run)


def main() -> None:
    (parser, run), words = _parsers(), sys.argv[1:]
    if words[:1] == ["run"]:
        ours, arguments = _split(words[1:])
        # A bare --profile must not take the script for the name of its report.
        return _run(run, run.parse_args(["--profile=" if each == "--profile" else each for each in ours]), arguments)
    if words and words[0].endswith(".py"):
        parser.error(f"to run a script, write: tenfold run {words[0]}")
    options = parser.parse_args(words)
    from tenfold._features.run import facts

    try:
        facts.manage_cache(options.action) if options.command else facts.print_facts()
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        sys.exit(f"The cache is out of reach: {error}")

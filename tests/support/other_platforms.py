"""Compiling kernels for machines that this is not. Nothing is run on them.

`python -m pytest -p tests.support.other_platforms` does it for every kernel that the tests prepare.
"""

import contextlib
import functools
from unittest import mock

import pytest

from tenfold._backends.cpu import llvm, pool, prepared
from tenfold._backends.cpu.emit import codegen, transposing
from tenfold._backends.cpu.products import driver, tiles
from tenfold._backends.cpu.products.recognition import recognise
from tenfold._backends.cpu.schedule import schedule
from tenfold._backends.cpu.target import Target, host, level

LINUX = "x86_64-unknown-linux-gnu"
PLATFORMS = [
    (Target("generic", frozenset({"neon"}), "+neon", False), "aarch64-unknown-linux-gnu"),
    (Target("apple-m1", frozenset({"neon"}), "", False), "arm64-apple-macosx11.0.0"),
    (level("x86-64-v3"), "x86_64-pc-windows-msvc"),
    *[
        (level(name), LINUX)
        for name in ("x86-64", "x86-64-v3", "x86-64-v4")
        if not level(name).features <= host().features
    ],
]


@functools.cache
def _kernel(generate, kernel, chosen, target):
    return generate(kernel, chosen, target).text


def texts(launch, target):
    yield pool.source(target.x86)
    if found := recognise(launch):
        text = _kernel(driver.generate, launch.kernel, found[0], target)
        names = ["multiply", *["multiply_screened"] * found[0].formula.screens]
        names += ["transpose"] * (found[0].right_along != found[0].columns)
        yield from (text, *[tiles.source(found[0].formula, target, name) for name in names])
    else:
        chosen = schedule(launch, target).schedule
        yield _kernel(codegen.generate, launch.kernel, chosen, target)
        yield from (transposing.source(launch.kernel.accesses[x].dtype.itemsize, target) for x, _ in chosen.staged)


compiled = set()


@contextlib.contextmanager
def compiling_everywhere():
    """The work is done afterwards, so that it is not counted in a test's time or memory."""
    launches, original = set(), prepared._prepare_renumbered

    def noting(fields):
        launches.add((found := original(fields)).launch)
        return found

    with mock.patch.object(prepared, "_prepare_renumbered", noting):
        yield
    for target, triple in PLATFORMS:
        for text in {text for launch in launches for text in texts(launch, target)}:
            if (key := (hash(text), target.name, triple)) not in compiled:
                assert llvm.object_code(text, target, triple)
                compiled.add(key)


@pytest.fixture(autouse=True)
def _every_test():
    with compiling_everywhere():
        yield


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{len(compiled):,} modules compiled for {len(PLATFORMS)} other platforms")

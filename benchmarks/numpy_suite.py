"""A pytest plugin that fuses every test function of another project's suite. See docs/internals/testing.md."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Generator
from typing import Any

import pytest

import tenfold as ten
from tenfold._compiler.tiers.racing import Race
from tenfold._features.fuse import choosing, routes

MODES = {
    "default": "as users get it",
    "forced": 'with compile="always"',
    "regions": "everything goes to the compiler",
    "traces": "every operation on two or more elements goes into a trace",
}
_native: set[str] = set()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--fuse", choices=MODES, default="default", help="; ".join(map(": ".join, MODES.items())))


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: Any) -> Generator[None, Any, Any]:
    mode = pyfuncitem.config.getoption("fuse")
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        stack.enter_context(ten.options(compile="auto" if mode == "default" else "always"))
        if mode == "regions":
            patch.setattr(routes._Router, "_new_route", lambda _: Race())
        if mode == "traces":
            patch.setattr(choosing, "LARGE", 2)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".* runs on plain NumPy")
        patch.setattr(pyfuncitem, "obj", ten.fuse(pyfuncitem.obj))
        with ten.profile() as counts:
            result = yield
    if counts.regions or counts.launches:
        _native.add(pyfuncitem.nodeid)
    return result


def pytest_terminal_summary(terminalreporter: Any) -> None:
    terminalreporter.write_line(f"{len(_native)} of the tests that passed ran native code")

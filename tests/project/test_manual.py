"""The manual's examples run, with their own assertions, and its links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_page(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    script = tmp_path / "examples.py"  # `fuse` compiles only what has a source
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), encoding="utf-8")
    if "chunked_array_type" in script.read_text(encoding="utf-8"):  # it changes how xarray treats all tensors
        subprocess.run([sys.executable, script], check=True)
    else:
        runpy.run_path(str(script))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=name_of)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], file


SCRIPTS = [
    pytest.param(code, id=name)
    for page in PAGES
    for name, code in re.findall(r'```python title="(.*?)"\n(.*?)```', page.read_text(encoding="utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("code", SCRIPTS)
def test_script(code, tmp_path):
    """A block with a file's name is a whole script, which the page runs with `tenfold run`."""
    (script := tmp_path / "script.py").write_text(code, encoding="utf-8")
    command = [sys.executable, "-m", "tenfold", "run", "--profile", script]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "tenfold profile of" in done.stderr

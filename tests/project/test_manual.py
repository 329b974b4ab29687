"""The manual's examples run, with their own assertions, and its links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    script = tmp_path / "examples.py"  # `fuse` compiles only what has a source
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), encoding="utf-8")
    if "chunked_array_type" in script.read_text(encoding="utf-8"):  # it changes how xarray treats all tensors
        subprocess.run([sys.executable, script], check=True)
    else:
        runpy.run_path(str(script))
    assert [link for link in re.findall(r"\]\(([\w/.]+\.md)", text) if not (page.parent / link).exists()] == []

"""The examples in the manual's page run, with their own assertions."""

import re
from pathlib import Path


def test_the_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "tensors.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert {"y", "column", "exported", "counts"} <= names.keys()

"""The manual's examples and the notebooks run, and their own assertions hold."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def code_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        return ["".join(c["source"]) for c in json.loads(text)["cells"] if c["cell_type"] == "code"]
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("notebooks/*.ipynb")),
]


@pytest.mark.parametrize("path", list(filter(code_of, PAGES)), ids=lambda path: path.name)
def test_examples_run(path):
    namespace = {}
    for block in code_of(path):
        exec(compile(block, str(path), "exec"), namespace)
    assert "amp" in namespace

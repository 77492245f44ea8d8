"""The manual's examples run, and their own assertions hold."""

import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OPTIONAL = {"matplotlib", "networkx", "pandas", "pgmpy", "pyagrum", "skimage", "sklearn", "torch"}


def code_of(path):
    text = path.read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("path", list(filter(code_of, PAGES)), ids=lambda path: path.name)
def test_examples_run(path):
    namespace = {}
    try:
        for block in code_of(path):
            exec(compile(block, str(path), "exec"), namespace)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL:
            raise
        pytest.skip(f"this page needs {error.name}")
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")
    assert "amp" in namespace

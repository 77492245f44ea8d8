"""Install alphamp as a user would, outside the checkout and with no extras, and use it.

The wheel is built from the working tree, and the git URL gives the last commit.
"""

import os
import re
import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

INSPECTION = """
import sys
from importlib.metadata import metadata
from pathlib import Path
import alphamp as amp

home = Path(amp.__file__).resolve().parent
assert home.is_relative_to(Path(sys.prefix).resolve()), f"alphamp was imported from {home}"
assert (home / "py.typed").is_file(), "py.typed is missing"
assert "cuda" in metadata("alphamp").get_all("Provides-Extra"), "the cuda extra is missing"
for name in amp.__all__:
    getattr(amp, name)

graph = amp.FactorGraph(states=[2])
for extra, use in {
    "plot": lambda: amp.plot.factor_graph(graph),
    "pandas": lambda: amp.interop.to_pandas(amp.exact(graph)),
    "sklearn": lambda: amp.info.AnnealedKMeans(2),
}.items():
    try:
        use()
    except ImportError as error:
        assert f"[{extra}]" in str(error), f"this does not say what to install: {error}"
    else:
        raise AssertionError(f"the {extra} extra came with the core dependencies")
"""


def check(folder: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program: str, *arguments: str | Path) -> None:
        command = [folder / "venv" / "bin" / program, *arguments]
        subprocess.run(command, cwd=folder, env=environment, check=True)

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    example = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[0]
    (folder / "example.py").write_text(example, encoding="utf-8")
    (folder / "inspection.py").write_text(INSPECTION, encoding="utf-8")

    venv.create(folder / "venv", with_pip=True, symlinks=True)
    run("pip", "wheel", "-q", "--no-deps", ROOT)
    (wheel,) = folder.glob("alphamp-*.whl")
    for source in (wheel, f"git+{ROOT.as_uri()}"):
        print(f"Installing from {source}", flush=True)
        run("pip", "install", "-q", "--no-compile", source)
        run("python", "inspection.py")
        run("alphamp", "demo")
        run("python", "example.py")
        run("pip", "uninstall", "-q", "-y", "alphamp")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        check(Path(name))

"""The table as a page of the manual."""

import itertools

from benchmarks.features.feature import INTERFACES
from benchmarks.features.measuring import MEMBERS

HEADER = (
    "| feature | input | eager | `jit` | `vmap` | `grad` | command line | fastest peer |\n"
    + "|---" * 8
    + "|"
)
_INTRODUCTION = """\
# Speed

```sh
make bench ARGS="features --json speed.json --markdown docs/speed.md"   # writes this page
make bench ARGS="features --only exact chain --full --seed 7"           # some rows, on other inputs
```

Every public feature, on a small and a large random input. A cell gives, in order:

1. **The steady state**: the fastest of the calls made in 0.15 s after the first.
2. **The first call**, in a new process that has done its imports and built the input.
3. **Peak memory**: how far those calls raise the process's peak, the compiler's share included.
4. **The speed-up** over the fastest peer that does the same work. The answers must agree.

`vmap` and `grad` run under `jit`. A batch has {small} small or {large} large members, and its
steady state is for one member. The gradient is that of the answer's sum of squares. A peer written
in JAX goes through the same transformations, and is jitted even beside an eager call; other peers
take one input at a time. The command line is a whole process in float64, with and without its
compilation cache. A dot marks a cell that only `--full` measures, and a blank an interface that
does not apply. {recompilations}

Measured in float32 on {device} ({cores} cores), with {versions}.
The inputs are defined in `benchmarks/features/rows`. [Benchmarks](benchmarks.md) has real models
and the quality of the answers.
"""


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.995 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{_rounded(seconds * scale)} {unit}"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _peers(row: dict, interface: str) -> dict[str, float]:
    """A peer without transformations stands beside `jit` and `vmap` with its plain time."""
    shared = row["cells"]["eager"].get("peers", {}) if interface in ("jit", "vmap") else {}
    return shared | row["cells"][interface].get("peers", {})


def _cell(row: dict, interface: str) -> str:
    if not (cell := row["cells"].get(interface)):
        return "·" if interface in row["cells"] else ""
    if "error" in cell:
        return "failed"
    parts = [f"**{duration(cell['steady'])}**", duration(cell["first"])]
    parts.append(f"{cell['bytes'] / 2**20:,.0f} MiB")
    if peers := _peers(row, interface):
        parts.append(f"**{_rounded(min(peers.values()) / cell['steady'])}x**")
    if cell["recompilations"]:
        parts.append(f"{cell['recompilations']} recompilations")
    return ", ".join(parts)


def line(row: dict) -> str:
    peers = _peers(row, "eager")
    name = row["feature"].replace("_", " ") if row["size"] == "small" else ""
    cells = [_cell(row, interface) for interface in INTERFACES]
    return f"| {' | '.join([name, row['input'], *cells, min(peers, key=peers.get, default='')])} |"


def page(table: dict) -> str:
    cells = [cell for row in table["rows"] for cell in row["cells"].values() if cell]
    recompiled = sum(bool(cell.get("recompilations")) for cell in cells)
    text = _INTRODUCTION.format(
        **MEMBERS,
        device=table["device"],
        cores=table["cores"],
        versions=", ".join(f"{name} {version}" for name, version in table["versions"].items()),
        recompilations=f"A repeated call compiled again in {recompiled} of the {len(cells)} cells.",
    )
    for section, rows in itertools.groupby(table["rows"], lambda row: row["section"]):
        text += f"\n## {section.capitalize()}\n\n" + "\n".join([HEADER, *map(line, rows)]) + "\n"
    return text

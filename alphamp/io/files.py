"""Reading a model, in the format that its extension names."""

import os
from pathlib import Path

from alphamp.graph.factor_graph import FactorGraph
from alphamp.io import bif, uai
from alphamp.io.text import FormatError, is_packed

_READERS = {".uai": uai.read_model, ".bif": bif.read_model}


def read(
    path: str | os.PathLike[str], evidence: str | os.PathLike[str] | None = None
) -> FactorGraph:
    """Read a `.uai` or `.bif` model, plain or `.gz`, conditioned on a UAI evidence file if given.

    Variables keep the file's order. Factors are grouped by table shape, in the file's order, under
    names such as "2x3". From UAI, factors on one variable are summed into `unary`, and factors on
    none form the group "constant". From BIF, the graph is as `bayesian_network` makes it.

    Raises:
        ValueError: the file is malformed; the message gives the file, the line and the cause.
    """
    path = Path(path)
    reader = _READERS.get((Path(path.stem) if is_packed(path) else path).suffix.lower())
    if reader is None:
        raise FormatError(
            f"{path}: unknown format; the extension must be {' or '.join(_READERS)}, "
            "with or without .gz"
        )
    graph = reader(path)
    if evidence is None:
        return graph
    return graph.observe(uai.read_evidence(Path(evidence), graph.states))

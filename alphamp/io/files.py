"""Reading a model, in the format that its extension names."""

import os
from pathlib import Path

from alphamp.graph.factor_graph import FactorGraph
from alphamp.io import uai
from alphamp.io.tokens import FormatError

_READERS = {".uai": uai.read_model}


def read(
    path: str | os.PathLike[str], evidence: str | os.PathLike[str] | None = None
) -> FactorGraph:
    """Read a model, conditioned on a UAI evidence file if one is given.

    Variables keep the file's order. Factors on one variable are summed into `unary`. The others are
    grouped by table shape, in the file's order, under names such as "2x3"; factors on no variable
    form the group "constant".

    Raises:
        ValueError: the file is malformed; the message gives the file, the line and the cause.
    """
    path = Path(path)
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise FormatError(f"{path}: unknown format; the extension must be {' or '.join(_READERS)}")
    graph = reader(path)
    if evidence is None:
        return graph
    return graph.observe(uai.read_evidence(Path(evidence), graph.states))

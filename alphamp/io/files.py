"""Reading and writing a model, in the format that the file's extension names."""

from pathlib import Path

from alphamp.api.arguments import check_graph
from alphamp.graph.factor_graph import FactorGraph
from alphamp.io import bif, codes, libdai, uai, xmlbif
from alphamp.io.atomic import write_text
from alphamp.io.evidence import read_sample
from alphamp.io.text import AnyPath, FormatError, known_extension
from alphamp.numerics.primitives import is_traced

_FORMATS = {
    ".uai": uai,
    ".fg": libdai,
    ".bif": bif,
    ".xmlbif": xmlbif,
    ".bifxml": xmlbif,
    ".xml": xmlbif,
    ".alist": codes,
}


def read(path: AnyPath, evidence: AnyPath | None = None) -> FactorGraph:
    """Read a `.uai`, `.fg`, `.bif`, `.xmlbif` or `.alist` model, plain or `.gz`.

    Args:
        path: the model's file.
        evidence: a file with one sample to condition on, as `alphamp.io.read_evidence` takes it.

    Variables keep the file's order. Factors are grouped by table shape, in the file's order, under
    names such as "2x3". From UAI and libDAI, factors on one variable are summed into `unary`, and
    factors on none form the group "constant". A network is as `bayesian_network` makes it, and
    a code as `parity_code` does.

    Raises:
        ValueError: the file is malformed; the message gives the file, the line and the cause.
    """
    path = Path(path)
    form = _FORMATS[known_extension(path, _FORMATS)]
    try:
        graph = form.read_model(path)
    except FormatError:
        raise
    except ValueError as error:  # such as a log-potential beyond float32
        raise FormatError(f"{path}: {error}") from None
    return graph if evidence is None else graph.observe(read_sample(evidence, graph))


def write(graph: FactorGraph, path: AnyPath) -> None:
    """Save a graph in any format that `read` takes. The file appears whole or not at all.

    Reading it back gives the same distribution and log Z, and the same names of variables and
    states, with the variables in flat order. Structured kinds become tables; wide ones bring
    auxiliary variables, which come last.

    Raises:
        ValueError: the format cannot hold this graph; BIF, say, needs a Bayesian network.
    """
    check_graph("write", graph, 0)
    if is_traced(graph):
        raise TypeError("write needs concrete parameters: call it outside jit, grad and vmap")
    path = Path(path)
    write_text(path, _FORMATS[known_extension(path, _FORMATS)].model_text(graph))

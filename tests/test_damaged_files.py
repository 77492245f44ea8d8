"""Whatever happens to a file, its reader gives a sound value or an error that names it."""

import gzip
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import alphamp as amp
from alphamp import io
from tests import test_alist, test_bif, test_libdai, test_sheets, test_uai, test_xmlbif
from tests.saving import saved

NAMED = '# alphamp names: {"variables": ["a", "b"], "states": [["x", "y", "z"], ["u", "v"]]}'
JUNK = [
    *(word.encode() for word in ["", "0", "1", "2", "-1", "nan", "1e999", "9" * 12, "9" * 30, "²"]),
    *(bytes([sign]) for sign in b"\x00\xff\n\t \"',;.#<>&([{"),
]


def model(path):
    graph = amp.read(path)
    return np.concatenate([np.maximum(np.ravel(x), 0) for x in (graph.unary, *graph.tables)])


def evidence(path):
    graph = amp.FactorGraph(names=["a", "b"], state_names=[["no", "yes"], ["1", "2", "3"]])
    rows = io.read_evidence(path, graph)
    assert ((rows >= -1) & (rows < graph.states)).all()
    return rows


SAMPLES = {
    "a.uai": (model, test_uai.MODEL),
    "a.uai.gz": (model, gzip.compress(test_uai.MODEL.encode(), mtime=0)),
    "a.fg": (model, test_libdai.MODEL + NAMED),
    "a.bif": (model, test_bif.MODEL),
    "a.xml": (model, test_xmlbif.MODEL),
    "a.alist": (lambda path: io.read_alist(path).toarray(), test_alist.PADDED),
    "b.alist": (lambda path: amp.read(path).states, test_alist.PADDED),
    "a.evid": (evidence, "3\n2 0 1 1 2\n0\n1 1 0\n"),
    "rows.csv": (evidence, "a,b\nyes,\n,3\n"),
    "rows.npy": (evidence, test_sheets.npy([[0, 2], [-1, 1]])),
    "a.MAR": (io.read_marginals, "MAR\n2\n2 2 0.5 0.5 1 1\n2 2 0 1 1 1\n"),
    "a.PR": (io.read_log_z, "PR\n2\n-1.5\n2\n"),
    "a.MAP": (io.read_assignment, "MAP\n3 0 2 1\n"),
    "a.csv": (lambda path: io.read_joint(path).values, test_sheets.SHEET),
    "a.tsv": (lambda path: io.read_points(path).values, "1,5\t2\n-3\t4\n"),
    "a.npy": (lambda path: io.read_points(path).values, test_sheets.npy(np.eye(2))),
}
EDITS = st.tuples(
    st.sampled_from(["replace", "insert", "repeat", "cut"]),
    st.integers(0, 999),
    st.sampled_from(JUNK),
)


def damaged(content, edits):
    pieces = re.findall(rb"(?s)[\w.]+|.", content.encode() if isinstance(content, str) else content)
    for kind, number, junk in edits:
        place = number % max(len(pieces), 1)
        stop = {"replace": place + 1, "cut": len(pieces)}.get(kind, place)
        pieces[place:stop] = pieces[place : place + 4] if kind == "repeat" else [junk]
    return b"".join(pieces)


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=60, deadline=None, derandomize=True)
@given(edits=st.lists(EDITS, min_size=1, max_size=3))
def test_a_damaged_file_is_read_or_refused_with_its_name(tmp_path_factory, name, edits):
    read, content = SAMPLES[name]
    path = saved(tmp_path_factory.getbasetemp(), name, damaged(content, edits))
    try:
        values = read(path)
    except io.FormatError as error:
        assert str(error).startswith(str(path))
    else:
        assert np.all(values < np.inf)

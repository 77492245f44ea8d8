import numpy as np
import pytest
from scipy import sparse

import alphamp as amp
from alphamp.io import read_alist, write, write_alist
from tests.saving import log_joint, saved

MATRIX = np.array([[1, 1, 0, 1, 0], [0, 1, 1, 0, 0]])
PADDED = """5 2
2 3
1 2 1 1 0
3 2
1 0
1 2
2 0
1 0
0 0
1 2 4
2 3 0
"""


@pytest.mark.parametrize(
    "text",
    [PADDED, PADDED[:22] + "1\n2 1\n2\n1\n\n4 1 2\n2 3", PADDED.replace(" ", "\t") + "\r\n"],
)
def test_lists_may_be_padded_or_not(tmp_path, text):
    (tmp_path / "code.alist").write_text(text)
    matrix = read_alist(tmp_path / "code.alist")
    assert isinstance(matrix, sparse.csr_array)
    np.testing.assert_array_equal(matrix.toarray(), MATRIX)


@pytest.mark.parametrize("kind", [np.ndarray.tolist, sparse.coo_matrix, lambda m: m == 1])
def test_the_written_file_is_padded(tmp_path, kind):
    write_alist(kind(MATRIX), tmp_path / "code.alist")
    assert (tmp_path / "code.alist").read_text() == PADDED


def test_random_matrices_survive(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(20):
        matrix = rng.random((rng.integers(0, 6), rng.integers(1, 9))) < rng.random()
        write_alist(matrix, tmp_path / "code.alist.gz")
        np.testing.assert_array_equal(read_alist(tmp_path / "code.alist.gz").toarray(), matrix)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("5 2", "0 2", "1: the code has no bits"),
        ("5 2", "5000000000000 2", "11: the file ends early, at the weights of the bits"),
        ("1 2 1 1 0", "1 3 1 1 0", "3: bit 2 has weight 3, but the header allows 2"),
        ("1 2 1 1 0", "1 2 1 1 1", "4: the weights of the bits sum to 6"),
        ("1 2 4", "1 2 6", "10: check 1 lists bit 6, out of range"),
        ("1 2 4", "1 2 2", "10: check 1 lists bit 2 twice"),
        ("1 2 4", "1 2 3", "10: check 1 lists bit 3, but that bit does not"),
        ("1 2 4", "1 2 -4", "10: expected a whole number"),
        ("2 3 0\n", "2", "11: the file ends early"),
        ("2 3 0\n", "2 3 0\n7", "12: 7 is left over"),
    ],
)
def test_a_malformed_code_gets_the_file_the_line_and_the_cause(tmp_path, old, new, message):
    (tmp_path / "code.alist").write_text(PADDED.replace(old, new))
    with pytest.raises(ValueError, match=rf"code\.alist, line {message}"):
        read_alist(tmp_path / "code.alist")


@pytest.mark.parametrize(("matrix", "message"), [([[2, 0]], "only 0 and 1"), ([1, 0], "shape")])
def test_only_a_binary_matrix_is_written(tmp_path, matrix, message):
    with pytest.raises(ValueError, match=message):
        write_alist(matrix, tmp_path / "code.alist")


def test_a_code_is_a_graph_of_parity_checks(tmp_path):
    graph = amp.read(saved(tmp_path, "code.alist", PADDED))
    assert graph.factors["parity"].scopes.tolist() == [[0, 1, 3], [1, 2, -1]]
    write(graph, tmp_path / "copy.alist")
    assert (tmp_path / "copy.alist").read_text() == PADDED
    write(graph, tmp_path / "copy.uai")
    is_codeword = ~(np.tensordot(MATRIX, np.indices((2,) * 5), 1) % 2).any(axis=0)
    np.testing.assert_array_equal(np.exp(log_joint(amp.read(tmp_path / "copy.uai"))), is_codeword)


def test_groups_of_checks_keep_their_names(tmp_path):
    checks = {"long": amp.Parity([[3, 0, 1]]), "short": amp.Parity([[1, -1, 2]])}
    graph = amp.FactorGraph(states=[2] * 5, factors=checks, names=list("abcde"))
    write(graph, tmp_path / "code.alist")
    np.testing.assert_array_equal(read_alist(tmp_path / "code.alist").toarray(), MATRIX)
    assert amp.read(tmp_path / "code.alist").names == graph.names


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda code: code.observe({2: 0}), "variable 2 has a unary or is observed"),
        (lambda code: code.replace(factors={"a": amp.Potts([[0, 1]], 1)}), "group 'a' is a Potts"),
        (
            lambda code: amp.FactorGraph(None, [2] * 4 + [3], code.factors),
            "variable 4 has 3 states",
        ),
    ],
)
def test_what_alist_would_lose_is_refused(tmp_path, graph, message):
    with pytest.raises(ValueError, match=rf"code\.alist: .*{message}"):
        write(graph(amp.parity_code(MATRIX)), tmp_path / "code.alist")


def test_one_long_check_cannot_pad_all_the_others_without_limit(tmp_path):
    bits = " ".join(map(str, range(1, 12_001)))
    text = "12000 12000 1 12000 " + "1 " * 12_000 + "12000" + " 0" * 11_999 + " 1" * 12_000
    with pytest.raises(ValueError, match="line 1: 12000 checks of up to 12000 bits exceed"):
        amp.read(saved(tmp_path, "code.alist", f"{text} {bits}"))


def test_public_codes(data):
    shapes = {path.name: read_alist(path).shape for path in data.glob("ldpc/*.alist")}
    assert sorted(shapes.values()) == [(48, 96), (64, 128), (720, 1440)]

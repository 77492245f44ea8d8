import numpy as np
import pytest
from scipy import sparse

from alphamp.io import read_alist, write_alist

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


def test_public_codes(data):
    shapes = {path.name: read_alist(path).shape for path in data.glob("ldpc/*.alist")}
    assert sorted(shapes.values()) == [(48, 96), (64, 128), (720, 1440)]

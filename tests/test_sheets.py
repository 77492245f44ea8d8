import gzip
import io
import itertools

import numpy as np
import pytest

from alphamp.io import read_joint, read_points
from tests.saving import saved

SHEET = "topic,red,green\nsport,4,1.5\nart,1200,0\n"
VALUES = [[4, 1.5], [1200, 0]]
GERMAN = SHEET.replace(",", ";").replace("1.5", "1,5")


def npy(array, **options):
    np.save(buffer := io.BytesIO(), array, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        SHEET,
        "\ufeff" + SHEET.replace("\n", "\r\n"),
        SHEET.replace("\n", "\r"),
        SHEET.replace(",", "\t"),
        SHEET.replace(",", " , "),
        SHEET.replace("\n", ",\n") + ",,,\n\n",
        SHEET.replace("art", " \n,,\n'art'".replace("'", '"')),
        SHEET.replace("topic", ""),
        SHEET.replace("1200", '"1,200"'),
        SHEET.replace("1.5", '"1,5"'),
        SHEET.replace("1200", "1.2E+03"),
        GERMAN,
        GERMAN.replace("1200", "1.200"),
        GERMAN.replace("1200", "1\u00a0200"),
        "sep=|\n" + SHEET.replace(",", "|"),
        "Words by topic,,\n,,\n" + SHEET,
        "# made today\n#by hand\n" + SHEET,
        "topic,red,green,Total\nsport,4,1.5,5.5\nart,1200,0,1200\nTotal,1204,1.5,1205.5\n",
        "red,green,topic\n4,1.5,sport\n1200,0,art\n",
    ],
    ids=itertools.count(),
)
def test_a_table_reads_the_same_however_it_is_saved(tmp_path, text):
    values, rows, columns = read_joint(saved(tmp_path, "table.CSV", text))
    assert (values.tolist(), rows, columns) == (VALUES, ("sport", "art"), ("red", "green"))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,2\n3,4", {}, ([[1, 2], [3, 4]], None, None)),
        ("1,5;\u22122\n3;4", {}, ([[1.5, -2], [3, 4]], None, None)),
        ("x\n1\n\n2\n", {}, ([[1], [2]], None, ("x",))),
        ("# x,y\n1,2", {}, ([[1, 2]], None, ("x", "y"))),
        ("a,2,1\nall,3,4", {}, ([[2, 1], [3, 4]], ("a", "all"), None)),
        ("2,1,a\n3,4,b", {}, ([[2, 1], [3, 4]], ("a", "b"), None)),
        (",0,1\n0,4,1\n1,1,4", {}, ([[4, 1], [1, 4]], ("0", "1"), ("0", "1"))),
        ("x,0,1\n0,4,1\n1,1,4", {}, ([[4, 1], [1, 4]], ("0", "1"), ("0", "1"))),
        ("id,x\n7,1\n9,2", {}, ([[1], [2]], ("7", "9"), ("x",))),
        (",'=a\n'@b,1", {}, ([[1]], ("@b",), ("=a",))),
        ("a,1,2\nb,3,4", {"header": False}, ([[1, 2], [3, 4]], ("a", "b"), None)),
        ("a,1,2\nb,3,4", {"header": True}, ([[3, 4]], ("b",), ("1", "2"))),
        ("n,x\n1,5\n>1,6", {"labels": True}, ([[5], [6]], ("1", ">1"), ("x",))),
        ("x,note,y\n1,ok,2", {"ignore": ["note"]}, ([[1, 2]], None, ("x", "y"))),
        ("1.200;3", {"decimal": ","}, ([[1200, 3]], None, None)),
    ],
)
def test_headers_and_labels(tmp_path, text, options, expected):
    values, *names = read_points(saved(tmp_path, "points.csv", text), **options)
    assert (values.tolist(), *names) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1: the file holds no table"),
        ("a,b\n", "1: the table holds no numbers"),
        (SHEET.replace("art", "é").encode("cp1252"), "3: this is not UTF-8"),
        (SHEET.encode("utf-16"), "1: this is not UTF-8"),
        (SHEET.replace("1.5", "#DIV/0!"), "2, column 3: .*'#DIV/0!' .under 'green'"),
        (SHEET.replace("1.5", "NaN"), "2, column 3: expected a finite number"),
        (SHEET.replace("1.5", ""), "2, column 3: .*an empty cell"),
        (SHEET.replace("1.5", "-1"), "2, column 3: -1 is not a count"),
        (SHEET.replace(",1.5", ""), "2: this row has 2 cells, and line 1 has 3"),
        (SHEET.replace("art", '"art'), "3: .*quote"),
        ("x\n1,5\n2,5", "1: this row has 1 cells"),
        ("1,n/a\n2,3", "1, column 2: expected a finite number"),
        (",4,1\n1,2,3", "1, column 1: .*an empty cell"),
        ("x,y\n5%,1\n7%,2", "2, column 1: .*'5%'"),
        ("1.5;2,5;3,5", "1, column 1: '1.5' has another decimal mark"),
        ("1.200;3", "1, column 1: '1.200' may be 1.2 or 1200"),
        ('"1,200",3', "1, column 1: '1,200' may be 1200 or 1.2"),
        ("a,2020,2021\nb,3,4", "1: this row may be data or column names"),
        ("0,1\n.5,.5\n.1,.2\n.3,.4", "1: this row may be data or column names"),
        ("x,a,b\n1,4,1\n2,1,4\n3,2,2", "1, column 1: this column may be counts or row names"),
    ],
    ids=itertools.count(),
)
def test_a_bad_or_ambiguous_table_gets_the_file_the_place_and_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"table\.csv, line {message}"):
        read_joint(saved(tmp_path, "table.csv", text))


def test_other_formats(tmp_path):
    packed = gzip.compress(GERMAN.replace(";", "\t").encode())
    assert read_joint(saved(tmp_path, "table.tsv.gz", packed)).values.tolist() == VALUES
    packed = gzip.compress(npy(np.asfortranarray(VALUES, ">f4")))
    assert read_joint(saved(tmp_path, "table.npy.gz", packed)).values.tolist() == VALUES
    assert read_points(saved(tmp_path, "line.npy", npy([1, -2]))).values.tolist() == [[1], [-2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,2", ": the header is not"),
        (npy(np.ones((2, 2)))[:-3], ": the data does not fit"),
        (npy(np.ones((2, 2))).replace(b"2), }" + b" " * 9, b"9" * 10 + b"), }"), ": .*the limit"),
        (npy(np.array([{}]), allow_pickle=True), ": the array must hold real numbers"),
        (npy(np.ones(3)), ": expected rows and columns"),
        (npy([[1, np.nan]]), r", entry \[0, 1\]: nan is not a finite"),
        (npy([[1], [-1]]), r", entry \[1, 0\]: -1.0 is not a count"),
        (npy([[0, 0]]), ": every entry"),
    ],
    ids=itertools.count(),
)
def test_a_bad_array_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=rf"table\.npy{message}"):
        read_joint(saved(tmp_path, "table.npy", content))

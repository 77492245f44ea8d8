import itertools

import numpy as np
import pytest

import alphamp as amp
from tests.saving import log_joint, saved
from tests.test_bif import JOINT

MODEL = """<?xml version="1.0"?>
<BIF VERSION="0.3"><NETWORK><NAME>garden</NAME>
<VARIABLE TYPE="nature"><NAME>grass</NAME><OUTCOME>dry</OUTCOME><OUTCOME>wet</OUTCOME></VARIABLE>
<VARIABLE><NAME> rain </NAME><OUTCOME>no</OUTCOME><OUTCOME>sí</OUTCOME></VARIABLE>
<VARIABLE><NAME>hose</NAME><PROPERTY>position = (1, 2)</PROPERTY>
  <OUTCOME>&lt;5</OUTCOME><OUTCOME>a/b</OUTCOME><OUTCOME><![CDATA[>=7.5]]></OUTCOME></VARIABLE>
<DEFINITION><FOR>rain</FOR><TABLE>0.8 0.2</TABLE></DEFINITION>
<DEFINITION><FOR>hose</FOR><TABLE>0.5 0.3 0.2</TABLE></DEFINITION>
<DEFINITION><FOR>grass</FOR><GIVEN>rain</GIVEN><GIVEN>hose</GIVEN>
  <TABLE>1 0 0.7 0.3 0.25 0.75 <!-- with rain -->
    0.4 0.6 0.1 0.9 1e-1 0.9</TABLE></DEFINITION>
</NETWORK></BIF>
"""
DECLARED = MODEL.replace('"1.0"?>', '"1.0" encoding="{}"?>')


@pytest.mark.parametrize(
    "text",
    [
        MODEL,
        "\ufeff" + MODEL.replace("\n", "\r\n"),
        MODEL.replace("DEFINITION", "definition").replace("<BIF ", '<BIF xmlns="urn:bif" '),
        MODEL.replace("<BIF ", "<!DOCTYPE BIF [<!ELEMENT BIF (NETWORK)*>]><BIF "),
        DECLARED.format("ISO-8859-1").encode("latin-1"),
        DECLARED.format("UTF-16").encode("utf-16"),
    ],
    ids=itertools.count(),
)
def test_a_network_reads_the_same_however_it_is_written(tmp_path, text):
    graph = amp.read(saved(tmp_path, "model.xml", text))
    assert graph.names == ("grass", "rain", "hose")
    assert graph.state_names == (("dry", "wet"), ("no", "sí"), ("<5", "a/b", ">=7.5"))
    np.testing.assert_allclose(np.exp(log_joint(graph)), JOINT, rtol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</NETWORK>", "", "12: malformed XML at column 3: mismatched tag"),
        (MODEL, "", "1: malformed XML"),
        (MODEL, "<html/>", "1: an XMLBIF file holds one <NETWORK>"),
        ('"1.0"?>', '"1.0" encoding="unheard"?>', "1: unknown encoding"),
        ("<BIF ", '<!DOCTYPE BIF [<!ENTITY a "aa">]><BIF ', "2: the entity 'a' is refused"),
        ("nature", "decision", "3: variable 'grass' has the type 'decision'"),
        ("<NAME>hose</NAME>", "", "5: a <VARIABLE> needs one <NAME>"),
        (">wet<", "><", "3: a <OUTCOME> must hold text"),
        ("DEFINITION", "PROBABILITY", "7: .*before XMLBIF 0.3"),
        ("<GIVEN>rain", "<GIVEN>rian", "9: .*did you mean 'rain'"),
        ("<FOR>hose", "<FOR>rain", "8: variable 'rain' has a second <DEFINITION>"),
        ("0.5 0.3 0.2", "0.5 0.5", "8: .*has 2 values, not 3"),
        ("0.7 0.3", "0.7 0.2", "10: .*rain=no, hose=a/b sums to 0.9.*fastest"),
        ("0.7 0.3", "0,7 0,3", "10: .*'0,7' is not a probability"),
    ],
    ids=itertools.count(),
)
def test_a_malformed_network_gets_the_file_the_line_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=rf"model\.xmlbif, line {message}"):
        amp.read(saved(tmp_path, "model.xmlbif", MODEL.replace(old, new)))

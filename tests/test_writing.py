import gzip
import itertools
import os
import re
import stat

import jax
import numpy as np
import pytest

import alphamp as amp
from alphamp.io import flat, write
from tests import kinds, test_bif, test_uai
from tests.saving import log_joint, saved

UNDIRECTED = ["uai", "fg"]
DIRECTED = ["bif", "xmlbif"]


def random_graph(rng, scale):
    """With padding, NaN in it, hard zeros, shared tables, constants and unused variables."""
    states = rng.integers(1, 4, (2, 3))
    unary = scale * rng.normal(size=(2, 3, 3)) * rng.integers(2, size=(2, 3, 1))
    factors = {}
    for arity in rng.integers(0, 4, 3):
        count = rng.integers(0, 3)
        scopes = np.array([rng.permutation(6)[:arity] for _ in range(count)], int)
        table = np.array(scale * rng.normal(size=(count,) * rng.integers(2) + (3,) * arity))
        table[rng.random(table.shape) < 0.1] = -np.inf
        factors[f"group{len(factors)}"] = amp.Table(scopes.reshape(count, arity), table)
    unary[np.arange(3) >= states[..., None]] = np.nan
    return amp.FactorGraph(unary, states, factors)


def random_network(rng):
    order, counts = rng.permutation(5), rng.integers(1, 4, 5)
    tables = {}
    for k, child in enumerate(order):
        parents = rng.permutation(order[:k])[: rng.integers(4)]
        rows = rng.dirichlet(np.full(counts[child], 0.3), tuple(counts[parents]))
        tables[f"v{child}"] = ([f"v{parent}" for parent in parents], np.where(rows < 1e-4, 0, rows))
    states = {f"v{k}": [f"s{state}" for state in range(n)] for k, n in enumerate(counts)}
    return amp.bayesian_network(states, tables)


def copied(graph, path):
    write(graph, path)
    return amp.read(path)


@pytest.mark.filterwarnings("ignore:a table peaks")
@pytest.mark.parametrize("form", [*UNDIRECTED, "FG.GZ"])
@pytest.mark.parametrize("is_double", [False, True])
def test_any_graph_keeps_its_potentials(tmp_path, form, is_double):
    rng = np.random.default_rng(0)
    with jax.enable_x64(is_double):
        for scale in [1e-3, 1, 1, 30, 700, 1e5, 1e30] * 3:
            graph = random_graph(rng, scale)
            copy = copied(graph, tmp_path / f"model.{form}")
            assert copy.states.tolist() == graph.states.ravel().tolist() and copy.names is None
            tolerance = max(scale, 1) * (1e-13 if is_double else 1e-6)
            np.testing.assert_allclose(log_joint(copy), log_joint(graph), 0, tolerance)


@pytest.mark.parametrize("first", UNDIRECTED + DIRECTED)
@pytest.mark.parametrize("second", DIRECTED)
def test_a_network_keeps_its_distribution_and_names_through_any_format(tmp_path, first, second):
    rng = np.random.default_rng(1)
    for _ in range(8):
        graph = random_network(rng)
        copy = copied(copied(graph, tmp_path / f"a.{first}"), tmp_path / f"b.{second}.gz")
        assert (copy.names, copy.state_names) == (graph.names, graph.state_names)
        np.testing.assert_allclose(log_joint(copy), log_joint(graph), 0, 1e-5)


@pytest.mark.parametrize("form", DIRECTED)
def test_a_network_is_found_whatever_the_order_of_its_axes(tmp_path, form):
    unary = np.array([[0, 0], [-2000, 0], [0, 0]])
    child_first = np.log([[0.9, 0.3], [0.1, 0.7]])
    graph = amp.FactorGraph(unary, factors={"pair": amp.Table([[0, 1], [2, 0]], child_first)})
    copy = copied(graph, tmp_path / f"model.{form}")
    assert copy.scope("x0") == ("x1", "x0") and copy.labels("x2") == ("0", "1")
    np.testing.assert_allclose(log_joint(copy), log_joint(graph), 1e-6)


@pytest.mark.parametrize("make", [kinds.labellings, kinds.constraints, kinds.code])
def test_structured_kinds_become_tables(tmp_path, make):
    graph, plain = make()
    expected = log_joint(plain.graph())
    for form in UNDIRECTED:
        found = log_joint(copied(graph, tmp_path / f"model.{form}"))
        summed = np.logaddexp.reduce(found.reshape(*expected.shape, -1), axis=-1)
        np.testing.assert_allclose(summed, expected, atol=1e-5)


def test_a_wide_factor_brings_auxiliary_variables(tmp_path):
    odds, names = np.linspace(0.01, 0.05, 40), tuple(f"bit {k}" for k in range(40))
    unary = np.log(np.stack([np.ones(40), odds], axis=1))
    graph = amp.FactorGraph(unary, factors={"even": amp.Parity([range(40)])}, names=names)
    copy = copied(graph, tmp_path / "model.uai")
    assert copy.names[:40] == names and len(copy.names) > 40
    expected = np.log((np.prod(1 + odds) + np.prod(1 - odds)) / 2)
    np.testing.assert_allclose(amp.exact(copy).log_z, expected, 1e-5)


def test_the_files_are_as_their_formats_prescribe(tmp_path):
    table = np.array([[1, 0.9, 0], [4, 5, 1e-5]])
    graph = amp.markov_network({"a": 3, "b": 2, "c": 1}, [(["b", "a"], table)])
    footer = '# alphamp names: {"variables": ["a", "b", "c"], "states": null}'
    expected = {
        "uai": "MARKOV 3 3 2 1 2  2 1 0  1 2  6 1 0.9 0 4 5 1e-05  1 1",
        "fg": "2  2 1 0 2 3 5 0 1 1 4 2 0.9 3 5 5 1e-05  1 2 1 1 0 1",
    }
    for form, text in expected.items():
        write(graph, tmp_path / f"model.{form}")
        assert (tmp_path / f"model.{form}").read_text().split() == f"{text} {footer}".split()


def test_a_network_is_written_as_other_programs_write_it(tmp_path):
    graph = amp.read(saved(tmp_path, "model.bif", test_bif.MODEL))
    write(graph, path := saved(tmp_path, "copy.bif", ""))
    lines = set(test_bif.MODEL.replace("1.0, 0.0", "1, 0").splitlines()[1:])
    assert set(path.read_text().splitlines()[1:]) == lines
    write(graph, path := saved(tmp_path, "copy.uai", ""))
    assert path.read_text().startswith("BAYES\n3\n2 2 3\n3\n3 1 2 0\n1 1\n1 2\n")


NAMES = ["a b", "x|y", "(1, 2);", "{}", "//", "/*", "a/b", "=1+1", "<&>", "naïve 名", "#", "table"]


@pytest.mark.parametrize("form", UNDIRECTED + DIRECTED)
def test_odd_names(tmp_path, form):
    tables = {child: ([parent], np.eye(12)) for parent, child in itertools.pairwise(NAMES)}
    graph = amp.bayesian_network(dict.fromkeys(NAMES, NAMES), tables | {"a b": np.ones(12) / 12})
    copy = copied(graph, tmp_path / f"model.{form}")
    assert (copy.names, copy.state_names) == (graph.names, graph.state_names)


@pytest.mark.parametrize(("form", "name"), [("bif", '5"'), ("bif", "a\nb"), ("xml", " a")])
def test_a_name_that_a_format_cannot_spell_is_refused(tmp_path, form, name):
    graph = amp.bayesian_network({"x": ["a", name]}, {"x": [0.5, 0.5]})
    with pytest.raises(ValueError, match=f"cannot spell the name {re.escape(repr(name))}"):
        write(graph, tmp_path / f"model.{form}")
    assert copied(graph, tmp_path / "model.uai").labels("x") == ("a", name)


COIN, FLIP = [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]]


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([("a", COIN), ("ab", [[2, 1], [1, 3]])], "table of 'b' sums to 3"),
        ([("a", [0.5, 0.499]), ("ab", FLIP)], "table of 'a' sums to 0.999"),
        ([("a", COIN), ("b", [0, 1]), ("ab", FLIP)], "3 factors and unaries for 2 variables"),
        ([("ab", FLIP), ("ba", FLIP)], "no one factor is the table of 'a'"),
        ([("a", COIN)], "no one factor is the table of 'b'"),
        ([("ab", FLIP), ("", 0.5)], "a factor on no variable"),
    ],
)
def test_only_a_network_goes_into_bif(tmp_path, factors, message):
    graph = amp.markov_network({"a": 2, "b": 2}, [(list(s), table) for s, table in factors])
    with pytest.raises(ValueError, match=rf"cannot write .*model\.bif: .*{message}.*\.uai"):
        write(graph, tmp_path / "model.bif")
    assert not list(tmp_path.iterdir())


def test_potentials_that_other_programs_cannot_parse_are_mentioned(tmp_path):
    write(amp.FactorGraph(np.array([[0, -1e9]])), tmp_path / "masked.uai")
    with pytest.warns(UserWarning, match=r"peaks at exp\(1000\)") as caught:
        write(amp.FactorGraph(np.array([[0, 1e3]])), tmp_path / "model.uai")
    assert caught[0].filename == __file__
    assert (tmp_path / "model.uai").read_text().split()[-1] == "1.970071114e+434"


def test_what_is_no_concrete_graph_is_refused(tmp_path):
    graph, path = amp.FactorGraph(np.zeros((1, 2))), tmp_path / "model.uai"
    with pytest.raises(TypeError, match="needs a FactorGraph"):
        write(path, graph)
    with pytest.raises(TypeError, match="outside jit"):
        jax.eval_shape(lambda traced: write(traced, path), graph)
    with pytest.raises(ValueError, match="unknown format"):
        write(graph, tmp_path / "model.txt")
    with pytest.raises(FileNotFoundError, match=r"absent.model\.uai"):
        write(graph, tmp_path / "absent" / "model.uai")


def test_a_file_that_could_not_be_read_back_is_not_written(tmp_path):
    pair = amp.Table(np.tile([0, 1], (600, 1)), np.zeros((256, 256)))
    with pytest.raises(ValueError, match="the limit is"):
        write(amp.FactorGraph(states=[256, 256], factors={"pair": pair}), tmp_path / "model.fg")


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch, failure):
    def fail(_):
        raise failure

    path = saved(tmp_path, "model.uai", test_uai.MODEL)
    monkeypatch.setattr(flat, "as_words", fail)
    with pytest.raises(type(failure)):
        write(amp.read(path), path)
    assert path.read_text() == test_uai.MODEL and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_write_keeps_links_and_permissions(tmp_path):
    target = saved(tmp_path, "target", "old")
    target.chmod(0o640)
    (link := target.with_name("model.uai.gz")).symlink_to(target)
    write(amp.FactorGraph(np.zeros((1, 2))), link)
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o640
    assert gzip.decompress(target.read_bytes()).startswith(b"MARKOV")


def test_public_models_keep_their_log_z(data, tmp_path, float64):
    for name in ("uai/Promedus_11.uai", "protein/pdb1etl.uai", "fg/alarm.fg", "bif/child.bif.gz"):
        graph = amp.read(data / name)
        graph = graph.observe({0: 0})
        for form in UNDIRECTED:
            copy = copied(graph, tmp_path / f"model.{form}")
            np.testing.assert_allclose(amp.exact(copy).log_z, amp.exact(graph).log_z, 1e-12)

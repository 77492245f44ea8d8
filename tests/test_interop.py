"""Models from pgmpy, pyAgrum and networkx, against those packages' own answers; and pandas."""

import itertools
import sys

import jax
import numpy as np
import pytest

import alphamp as amp
from alphamp.extras import require
from alphamp.interop import from_networkx, from_pgmpy, from_pyagrum, to_pandas
from tests.batches import batched

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@pytest.fixture
def pgm():
    return pytest.importorskip("pgmpy.models")


@pytest.fixture
def tables():
    return pytest.importorskip("pgmpy.factors.discrete")


@pytest.fixture
def nx():
    return pytest.importorskip("networkx")


@pytest.mark.parametrize(
    ("package", "extra", "call"),
    [
        ("pgmpy", "pgmpy", lambda: from_pgmpy(None)),
        ("pyagrum", "pyagrum", lambda: from_pyagrum(None)),
        ("networkx", "networkx", lambda: from_networkx(None, 2, amp.Ising, 1)),
        ("pandas", "pandas", lambda: to_pandas(None)),
        ("torch", "torch", lambda: amp.interop.torch_infer(None)),
        ("matplotlib", "plot", lambda: amp.plot.factor_graph(amp.FactorGraph(states=[2]))),
    ],
)
def test_a_missing_package_says_what_to_install(package, extra, call, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        call()


def test_a_broken_package_is_not_called_missing(tmp_path, monkeypatch):
    (tmp_path / "half_installed.py").write_text("import its_own_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="No module named 'its_own_dependency'"):
        require("half_installed")


@pytest.mark.parametrize("seed", range(3))
def test_pgmpy_networks_keep_their_posteriors(pgm, seed):
    from pgmpy.inference import VariableElimination

    network = pgm.DiscreteBayesianNetwork(["ac", "bc", "ad", "cd", "de", "be"])
    counts = dict(zip("abcde", [2, 3, 4, 2, 3], strict=True))
    network.get_random_cpds(counts, inplace=True, seed=seed)
    oracle = VariableElimination(network)
    for model in (network, network.to_markov_model(), network.to_junction_tree()):
        beliefs = amp.exact(from_pgmpy(model).observe({"e": 2}))
        for name in "abcd":
            answer = oracle.query([name], {"e": 2}, show_progress=False).values
            np.testing.assert_allclose(beliefs[name], answer, atol=1e-6)


def test_pgmpy_states_are_matched_by_name(pgm, tables):
    model = pgm.FactorGraph()
    pair = tables.DiscreteFactor([1, 0], [2, 3], range(6), {1: [True, False], 0: list("xyz")})
    prior = tables.DiscreteFactor([0], [3], [1, 10, 100], {0: list("zxy")})
    model.add_edges_from([(1, pair), (0, pair), (0, prior)])
    model.add_factors(pair, prior)
    graph = from_pgmpy(model)
    assert graph.names == ("0", "1") and graph.state_names == (("x", "y", "z"), ("True", "False"))
    assert np.exp(graph.log_potential({0: "y", 1: False})) == pytest.approx(400)
    model.factors[1] = tables.DiscreteFactor([0], [3], [1, 1, 1], {0: list("xyw")})
    with pytest.raises(ValueError, match=r"0 has the states \['x', 'y', 'z'\], but"):
        from_pgmpy(model)


def test_unfinished_pgmpy_models_are_refused(pgm, tables):
    network = pgm.DiscreteBayesianNetwork([("a", "b")])
    network.add_cpds(tables.TabularCPD("a", 2, [[0.5], [0.5]]))
    with pytest.raises(ValueError, match="'b' has no CPD"):
        from_pgmpy(network)
    network.add_cpds(tables.TabularCPD("b", 2, [[0.5], [0.5]]))
    with pytest.raises(ValueError, match=r"parents in the network are \['a'\]"):
        from_pgmpy(network)
    with pytest.raises(TypeError, match="not pgmpy's LinearGaussianBayesianNetwork"):
        from_pgmpy(pgm.LinearGaussianBayesianNetwork())


def test_pyagrum_models_keep_their_posteriors():
    gum = pytest.importorskip("pyagrum")
    from pyagrum.markov_random_field import ShaferShenoyMRFInference

    gum.initRandom(1)
    network = gum.fastBN("gone;a{x|y|z}->b[2,5]<-c[0.0,1.5,3.0];b->d<-a")
    network.erase("gone")  # leaves a gap in the ids
    field = gum.fastMRF("a{x|y|z}--b[4]--c;c--d;d--a")
    for model, engine in ((network, gum.LazyPropagation), (field, ShaferShenoyMRFInference)):
        oracle = engine(model)
        oracle.setEvidence({"d": 1})
        beliefs = amp.exact(from_pyagrum(model).observe({"d": 1}))
        for name in "abc":
            np.testing.assert_allclose(beliefs[name], oracle.posterior(name).toarray(), atol=1e-6)
    assert from_pyagrum(network).labels("c") == network.variable("c").labels()
    with pytest.raises(TypeError, match="needs a BayesNet"):
        from_pyagrum(gum.DAG())


def test_networkx_attributes_become_potentials(nx):
    rng, network, counts = np.random.default_rng(0), nx.MultiDiGraph(), {"p": 3, (0, 1): 2, 7: 4}
    network.add_nodes_from((node, {"u": rng.normal(size=k)}) for node, k in counts.items())
    for u, v in [(7, "p"), ("p", 7), ("p", 7), ((0, 1), 7)]:
        network.add_edge(u, v, t=rng.normal(size=(counts[u], counts[v])))
    scores = []
    for states in itertools.product(*map(range, counts.values())):
        x = dict(zip(counts, states, strict=True))
        scores.append(sum(u[x[node]] for node, u in network.nodes(data="u")))
        scores[-1] += sum(t[x[u], x[v]] for u, v, t in network.edges(data="t"))
    graph = from_networkx(network, "u", amp.Table, "t")
    assert graph.names == ("p", "(0, 1)", "7")
    assert amp.exact(graph).log_z == pytest.approx(np.logaddexp.reduce(scores), abs=1e-5)


def test_numbered_nodes_keep_their_numbers(nx):
    network = nx.Graph([(2, 0, {"w": 3}), (0, 1, {"w": 5})])
    graph = from_networkx(network, np.eye(3), amp.TruncatedLinear, "w", cap=2)
    assert graph.names == ("0", "1", "2")
    pair = graph.factors["pair"]
    assert pair.scopes.tolist() == [[2, 0], [0, 1]] and pair.weight.tolist() == [3, 5]
    assert from_networkx(nx.empty_graph(2), 3, amp.Table, "t").group_names == ()


@pytest.mark.parametrize(
    ("edges", "unary", "message"),
    [
        ([(0, 1, {"t": [[0, 1], [2, 3]]})], 2, "not symmetric.*DiGraph"),
        ([(0, 1, {"t": np.eye(3)})], 2, r"shape \(3, 3\), but its nodes need \(2, 2\)"),
        ([(0, 1, {"T": 1})], 2, r"edge \(0, 1\) has no attribute 't'; it has \['T'\]"),
        ([("a", "a")], 2, "'a' has an edge to itself"),
        ([(1, "1")], 2, "'1' is repeated"),
        ([(0, 1)], np.zeros((3, 2)), r"shape \(2, states\)"),
        ([], 2, "no variables"),
    ],
)
def test_bad_networks_are_refused(nx, edges, unary, message):
    with pytest.raises(ValueError, match=message):
        from_networkx(nx.Graph(edges), unary, amp.Table, "t")


def test_results_become_frames():
    pytest.importorskip("pandas")
    states = {"a": ["x", "y", "z"], "b": ["off", "on"]}
    graph = amp.markov_network(states, [(["a", "b"], [[1, 0], [2, 1], [0, 4]])])
    beliefs = amp.exact(graph)
    frame = to_pandas(beliefs)
    assert list(frame.variable + frame.state) == ["ax", "ay", "az", "boff", "bon"]
    np.testing.assert_allclose(frame.probability, np.array([1, 3, 4, 3, 5]) / 8, atol=1e-6)
    assert to_pandas(amp.most_probable(graph)).values.tolist() == [["a", "z"], ["b", "on"]]
    rows = to_pandas([[2, 0], [-1, 1]], graph)
    assert list(rows.b) == ["off", "on"] and list(rows.a.isna()) == [False, True]

    impossible = graph.observe({"a": "x", "b": "on"})
    assert to_pandas(amp.most_probable(impossible, throw=False)).state.isna().all()
    batch = batched([beliefs, amp.exact(impossible, throw=False)], alphas=np.array([0, 2.0]))
    assert to_pandas(batch).iloc[6].tolist() == [1, 2.0, "a", "y", 0]
    summary = to_pandas(batch, summary=True)
    assert list(summary.status) == ["OK", "IMPOSSIBLE_EVIDENCE"]
    np.testing.assert_allclose(summary.log_z, [np.log(8), -np.inf], atol=1e-6)
    merges = to_pandas(amp.info.agglomerative_bottleneck(np.eye(2)))
    np.testing.assert_allclose(merges, [[1, 0, 0], [2, np.log(2), np.log(2)]], atol=1e-6)
    with pytest.raises(TypeError, match="outside jit"):
        jax.eval_shape(to_pandas, beliefs)

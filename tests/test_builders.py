import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

import alphamp as amp
from tests.oracles import central_difference

RNG = np.random.default_rng(0)
STATES = {"rain": ["no", "yes"], "hose": ["off", "low", "high"], "grass": ["dry", "wet"]}
RAIN, HOSE = np.array([0.8, 0.2]), np.array([[0.2, 0.3, 0.5], [0.9, 0.1, 0.0]])
GRASS = RNG.dirichlet([1, 1], (3, 2))
JOINT = np.einsum("r,rh,hrg->rhg", RAIN, HOSE, GRASS)


def scores(graph):
    return graph.log_potential(np.moveaxis(np.indices(graph.states), 0, -1))


def joint(graph):
    return jnp.exp(scores(graph))


def garden(**changes):
    tables = {"grass": (["hose", "rain"], GRASS), "rain": RAIN, "hose": ("rain", HOSE)}
    return amp.bayesian_network(STATES, tables | changes)


def test_a_bayesian_network_is_the_product_of_its_tables():
    rows = {("yes",): HOSE[1], "no": HOSE[0]}
    for graph in (
        garden(),
        garden(hose=(["rain"], rows), rain=(0.8, 0.2)),
        garden(rain=([], 0.995 * RAIN)),
        jax.jit(lambda table: garden(hose=(["rain"], table)))(HOSE),
    ):
        assert graph.names == tuple(STATES)
        np.testing.assert_allclose(joint(graph), JOINT, rtol=1e-5)


def test_a_familys_marginal_is_where_locate_says():
    tables = {"a": RAIN, "b": ("a", GRASS[0]), "c": ("b", GRASS[1])}
    graph = amp.bayesian_network(dict.fromkeys("abc", 2), tables)
    assert graph.group_names == ("2", "2x2") and graph.state_names is None
    posterior = np.einsum("a,ab,bc,c->abc", RAIN, GRASS[0], GRASS[1], [0, 1])
    marginals = amp.infer(graph.observe({"c": 1})).factor_marginals
    for name, scope in (("a", "a"), ("b", "ab"), ("c", "bc")):
        group, row = graph.locate(name)
        assert graph.scope(name) == tuple(scope) and graph.locate(list(scope)) == (group, row)
        expected = np.einsum(f"abc->{scope}", posterior) / posterior.sum()
        np.testing.assert_allclose(marginals[group][row], expected, atol=1e-5)


def test_locate_explains_what_it_cannot_find():
    graph = garden()
    for factor, message in (
        ("gras", "did you mean 'grass'"),
        (("hose", "rain"), r"in the order \('rain', 'hose'\)"),
        (("rain", "grass"), "no factor on"),
    ):
        with pytest.raises(ValueError, match=message):
            graph.locate(factor)
    assert graph.replace(factors={"2x3": np.zeros((2, 3))}).locate("hose") == ("2x3", 0)
    moved = graph.replace(factors={"2x3": amp.Table([[2, 1]], np.zeros((2, 3)))})
    assert moved.locate("rain") == ("2", 0)
    with pytest.raises(ValueError, match="no factor 'hose'"):
        moved.locate("hose")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rain": ("grass", GRASS[0])}, "cycle: .*grass -> rain"),
        ({"rain": ("rain", GRASS[0])}, "'rain' is repeated"),
        ({"hose": ("rian", HOSE)}, "'hose': there is no variable 'rian'; did you mean 'rain'"),
        ({"hose": ({"rain"}, HOSE)}, "list of names"),
        ({"snow": RAIN}, "no variable 'snow'"),
        ({"hose": ("rain", HOSE.T)}, r"shape \(3, 2\).*\['rain', 'hose'\] need \(2, 3\)"),
        ({"hose": ("rain", [[1, 0, 0], [1, 0]])}, "rectangular"),
        ({"hose": ("rain", HOSE * [[1], [0.9]])}, "the row for rain=yes sums to 0.9"),
        ({"hose": ("rain", {"no": HOSE[0]})}, "the row for rain=yes is missing"),
        ({"hose": ("rain", {"no": HOSE[0], 0: HOSE[0]})}, "rain=no is given twice"),
        ({"hose": ("rain", {"nope": HOSE[0]})}, "no state 'nope'"),
        ({"rain": [1.5, -0.5]}, r"holds -0.5 at \[1\]"),
        ({"rain": [np.nan, 1]}, "holds nan"),
        ({"rain": [80, 20]}, "sums to 100"),
    ],
)
def test_a_bad_bayesian_network_is_refused(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        garden(**changes)


def test_every_variable_needs_a_table():
    with pytest.raises(ValueError, match="missing: 'hose', 'grass'"):
        amp.bayesian_network(STATES, {"rain": RAIN})


def test_traced_rows_that_are_no_distribution_do_not_pass():
    with pytest.raises(ValueError, match="sums to 2"):
        jax.grad(lambda p: garden(rain=p).tables[1].sum())(2 * RAIN)
    built = jax.vmap(lambda p: garden(rain=p).tables[1])(np.array([RAIN, 2 * RAIN, [1.5, -0.5]]))
    assert np.isnan(built).any(axis=(1, 2)).tolist() == [False, True, True]


@pytest.mark.parametrize(
    "build",
    [
        lambda table: garden(hose=("rain", table)),
        lambda table: amp.markov_network(STATES, [(["rain", "hose"], table)]),
    ],
)
def test_gradients_are_right_beside_a_zero_probability(float64, build):
    def log_mass(table):
        return jax.nn.logsumexp(scores(build(table))[:, 1:, 1])

    gradient = jax.jit(jax.grad(log_mass))(HOSE)
    direction = RNG.normal(size=HOSE.shape) * (HOSE > 0)
    assert np.isfinite(gradient).all()
    expected = central_difference(log_mass, HOSE, direction)
    np.testing.assert_allclose(np.sum(gradient * direction), expected, rtol=1e-6)


def test_a_markov_network_is_the_product_of_its_cliques():
    cliques = [(["hose", "rain", "grass"], 3 * GRASS), ("rain", [1, 2]), ([], 5), ("rain", [3, 1])]
    expected = 15 * np.einsum("hrg,r->rhg", GRASS, [3, 2])
    logs = {f"f{k}": (scope, np.log(table)) for k, (scope, table) in enumerate(cliques)}
    for graph in (amp.markov_network(STATES, cliques), amp.markov_network(STATES, logs, log=True)):
        assert graph.group_names == ("3x2x2", "2", "constant")
        np.testing.assert_allclose(joint(graph), expected, rtol=1e-5)
    assert graph.locate("f3") == ("2", 1)


def test_potentials_beyond_float32_keep_their_logs():
    graph = amp.markov_network({"a": 2, "b": ["x"]}, [("a", [1e-200, 1e200])])
    np.testing.assert_allclose(graph.tables[0], [np.log([1e-200, 1e200])], rtol=1e-6)
    assert graph.state_names == (("0", "1"), ("x",))


@pytest.mark.parametrize(
    ("states", "factors", "message"),
    [
        (["a"], [], "must be a dict"),
        ({}, [], "at least one variable"),
        ({"a": 0}, [], "'a' needs at least one state"),
        ({"a": "yes"}, [], "list of names"),
        ({"a": 2}, [(["a", "a"], np.eye(2))], "factor 0: variable 'a' is repeated"),
        ({"a": 2}, {"f": ("a", [1, -1])}, "factor 'f' holds -1.0"),
        ({"a": 2}, {("a",): [1, 1]}, "name must be a string"),
        ({"a": 2}, [np.ones(2)], "must be a pair"),
    ],
)
def test_a_bad_markov_network_is_refused(states, factors, message):
    with pytest.raises((TypeError, ValueError), match=message):
        amp.markov_network(states, factors)


@pytest.mark.parametrize("seed", range(4))
def test_a_forney_graph_equals_one_with_its_equalities_written_out(seed):
    rng, edges = np.random.default_rng(seed), "abcdef"
    ends = np.split(rng.permutation(2 * list(edges))[:11], [3, 5, 8, 10])
    equalities, scopes = [list(e) for e in ends[:2]], [list(e) for e in ends[2:]]
    nodes = [(scope, rng.uniform(size=[2] * len(scope))) for scope in scopes]
    graph = amp.forney_graph(dict.fromkeys(edges, 2), nodes, equalities)
    expected = np.zeros(graph.states)
    for states in itertools.product(range(2), repeat=len(edges)):
        x = dict(zip(edges, states, strict=True))
        if all(len({x[edge] for edge in node}) == 1 for node in equalities):
            place = tuple(x[name] for name in graph.names)
            assert all(place[graph.index(edge)] == x[edge] for edge in edges)
            expected[place] += np.prod([t[tuple(x[e] for e in scope)] for scope, t in nodes])
    np.testing.assert_allclose(joint(graph), expected, rtol=1e-5)


def test_an_equality_node_of_any_degree_is_free():
    edges = {f"x{k}": ["no", "yes"] for k in range(200)}
    graph = amp.forney_graph(edges, [([edge], [1, 1.01]) for edge in edges], [list(edges)])
    assert graph.names == ("x0",) and [table.shape for table in graph.tables] == [(200, 2)]
    np.testing.assert_allclose(graph.log_potential({"x7": "yes"}), 200 * np.log(1.01), rtol=1e-5)


@pytest.mark.parametrize(
    ("nodes", "equalities", "message"),
    [
        ([("a", [1, 1])] * 3, [], "'a' meets node 0, node 1, node 2.*add an equality node"),
        ([("a", [1, 1])] * 2, [["a", "b"]], "node 1, equality node 0"),
        ([], [["a", "c"]], "'a' and 'c' must have the same states"),
        ([], ["a", "b"], "must be a list of edges"),
        ([("z", [1, 1])], [], "no edge 'z'"),
    ],
)
def test_a_bad_forney_graph_is_refused(nodes, equalities, message):
    with pytest.raises((TypeError, ValueError), match=message):
        amp.forney_graph({"a": 2, "b": 2, "c": 3}, nodes, equalities)


def chain_scores(unary, transitions):
    x = np.indices([unary.shape[1]] * len(unary))
    links = sum(transitions[t][x[t], x[t + 1]] for t in range(len(unary) - 1))
    return sum(unary[t][x[t]] for t in range(len(unary))) + links


@pytest.mark.parametrize("shape", [(2, 2), (3, 2, 2)])
def test_a_ragged_batch_of_chains_ignores_what_is_past_the_end(shape):
    unary, transition, lengths = RNG.normal(size=(4, 2)), RNG.normal(size=shape), np.arange(5)
    transitions = np.broadcast_to(transition, (3, 2, 2))
    whole = amp.chain(unary, transition)
    assert whole.factors["transition"].scopes.tolist() == [[0, 1], [1, 2], [2, 3]]
    np.testing.assert_allclose(scores(whole), chain_scores(unary, transitions), atol=1e-5)

    def log_z(unary, transition, length):
        unary = unary + jnp.where(jnp.arange(4)[:, None] < length, 0, jnp.nan)
        if len(shape) == 3:
            transition += jnp.where(jnp.arange(1, 4)[:, None, None] < length, 0, jnp.nan)
        return jax.nn.logsumexp(scores(amp.chain(unary, transition, length=length)))

    batched = jax.jit(jax.vmap(jax.value_and_grad(log_z, (0, 1)), (None, None, 0)))
    values, (marginals, pairs) = batched(unary, transition, lengths)
    expected = [logsumexp(chain_scores(unary[:n], transitions)) for n in lengths]
    np.testing.assert_allclose(values, expected, atol=1e-5)
    np.testing.assert_allclose(marginals.sum(-1), np.arange(4) < lengths[:, None], atol=1e-5)
    np.testing.assert_allclose(pairs.reshape(5, -1).sum(-1), [0, 0, 1, 2, 3], atol=1e-5)
    eager = amp.chain(unary, transition, length=2)
    np.testing.assert_allclose(logsumexp(scores(eager)), expected[2], atol=1e-5)
    assert eager.tables[0].shape == (*shape[:-2], 3, 3) and np.isfinite(eager.tables[0]).all()
    assert np.isnan(batched(unary, transition, lengths + 1)[0][-1])


def test_a_chain_of_one_variable():
    assert amp.chain([[1.0, 2.0]], np.eye(2)).log_potential([1]) == 2


@pytest.mark.parametrize(
    ("unary", "transition", "length", "message"),
    [
        ((5, 4, 2), (2, 2), None, "jax.vmap"),
        ((0, 2), (2, 2), None, "at least 1"),
        ((4, 2), (4, 2, 2), None, r"needs \(2, 2\) or \(3, 2, 2\)"),
        ((4, 2), (2, 2), 5, "from 0 to the 4 rows"),
        ((4, 2), (2, 2), 2.0, "one integer"),
        ((4, 2), (2, 2), [1, 2], "one integer"),
    ],
)
def test_a_bad_chain_is_refused(unary, transition, length, message):
    with pytest.raises((TypeError, ValueError), match=message):
        amp.chain(np.zeros(unary), np.zeros(transition), length=length)

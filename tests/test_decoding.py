"""The search for a most probable assignment, against enumeration and known optima."""

import csv
import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import alphamp as amp
from alphamp.discrete.decoding.search import search
from alphamp.graph.colouring import colours
from tests import models
from tests.oracles import Model, joint_scores


def in_float32(model):
    """The numbers that the library sees, so that the oracle's optimum is exactly its own."""

    def rounded(x):
        return np.asarray(x, np.float32).astype(float)

    groups = {name: (scopes, rounded(table)) for name, (scopes, table) in model.groups.items()}
    return Model(rounded(model.unary), model.states, groups)


def value_of(model, assignment):
    x = np.ravel(assignment)
    total = model.unary[np.arange(len(x)), x].sum()
    for scopes, table in model.groups.values():
        factor = () if table.ndim == scopes.shape[1] else (np.arange(len(scopes)),)
        total += np.broadcast_to(table[(*factor, *x[scopes.T])], len(scopes)).sum()
    return total


def assert_optimal(model, found):
    scores = joint_scores(in_float32(model))
    assert float(found.upper_bound) >= scores.max()
    if scores.max() == -np.inf:
        assert found.upper_bound == -np.inf
    else:
        assert scores[tuple(np.ravel(found.assignment))] == pytest.approx(scores.max(), rel=1e-5)


def hard(allowed):
    return np.where(allowed, 0.0, -np.inf)


def random_scopes(rng, variables, factors, arity):
    return np.array([rng.choice(variables, arity, replace=False) for _ in range(factors)])


@pytest.mark.parametrize("arity", [2, 3, 5])
def test_no_factor_holds_a_colour_twice(arity):
    scopes = random_scopes(np.random.default_rng(arity), 200, 300, arity)
    model = Model(np.zeros((200, 2)), np.full(200, 2), {"f": (scopes, np.zeros([2] * arity))})
    found = colours(model.graph().structure)
    assert (np.diff(np.sort(found[scopes]), axis=1) > 0).all()
    assert found.min() == 0
    assert found.max() < 4 * arity


def test_bipartite_graphs_take_two_colours():
    edges = np.concatenate([amp.grid_edges((5, 6)), 31 + amp.grid_edges((2, 3, 4))])
    edges = np.random.default_rng(0).permutation(55)[edges]
    found = colours(models.pairwise(edges).graph().structure)
    assert (found[edges].sum(axis=1) == 1).all()


@pytest.mark.parametrize("scale", [1e-3, 1.0, 300.0])
def test_mixed_models_with_hard_zeros(scale):
    for seed in range(20):
        model = models.mixed(seed, scale)
        model = models.with_zeros(model, 0.1 * (seed % 7), seed)
        assert_optimal(model, search(model.graph()))


def test_the_bound_holds_and_falls_at_any_number_of_steps():
    for seed in range(10):
        model = in_float32(models.mixed(seed, scale=100.0))
        # An offset that float32 cannot add exactly tests the outward rounding.
        model = in_float32(replace(model, unary=model.unary + 1e4 * (seed % 3 - 1)))
        limits = [0, 1, 2, 5, 9, 30, 100]
        found = [search(model.graph(), limit) for limit in limits]
        bounds = np.array([float(each.upper_bound) for each in found])
        assert (bounds >= joint_scores(model).max()).all()
        assert (np.diff(bounds) <= 0).all()
        assert all(each.steps <= limit for each, limit in zip(found, limits, strict=True))


def test_large_finite_penalties_leave_the_bound_tight():
    for seed in range(10):
        model = models.with_zeros(models.mixed(seed), 0.4, seed)
        exact = search(model.graph())
        for name, (_, table) in model.groups.items():
            model = model.with_table(name, np.maximum(table, -1e9))
        found = search(model.graph())
        assert_optimal(model, found)
        assert found.upper_bound < exact.upper_bound + 0.3


CLIQUE = np.array(list(itertools.combinations(range(8), 2)))


def on_clique(tables, unary=None):
    unary = np.zeros((8, 3)) if unary is None else unary
    return Model(unary, np.full(8, 3), {"pair": (CLIQUE, tables)})


def test_frustrated_models():
    for seed in range(20):
        model = models.pairwise(CLIQUE, 3, scale=2.0, seed=seed)
        assert_optimal(model, search(model.graph()))


def test_graph_colouring_is_solved_or_refuted():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(40):
        is_edge = rng.random((len(CLIQUE), 1, 1)) < 0.5
        model = on_clique(hard(~(is_edge & np.eye(3, dtype=bool))))
        found = search(model.graph())
        assert_optimal(model, found)
        outcomes.add(bool(found.upper_bound > -np.inf))
    assert outcomes == {True, False}


def test_two_variables_that_must_differ():
    model = Model(np.zeros((2, 2)), np.full(2, 2), {"f": (np.array([[0, 1]]), hard(1 - np.eye(2)))})
    found = search(model.graph())
    assert sorted(found.assignment.tolist()) == [0, 1]
    assert found.upper_bound == 0


def test_parity_checks_that_give_max_product_no_hint():
    rng = np.random.default_rng(0)
    scopes = random_scopes(rng, 40, 40, 3)
    parity = np.indices((2, 2, 2)).sum(axis=0) % 2
    for _ in range(10):
        planted = rng.integers(2, size=40)[scopes].sum(axis=1) % 2
        tables = hard(parity == planted[:, None, None, None])
        model = Model(np.zeros((40, 2)), np.full(40, 2), {"checks": (scopes, tables)})
        assert value_of(model, search(model.graph()).assignment) == 0


def test_a_rigid_ring_is_solved_or_refuted():
    # Decoding colour by colour breaks the ties inconsistently, and no local move repairs that.
    ring = np.stack([np.arange(101), np.roll(np.arange(101), 1)], axis=1)
    for seed in range(6):
        differ = np.random.default_rng(seed).integers(2, size=101)
        tables = hard(differ[:, None, None] == 1 - np.eye(2))
        model = Model(np.zeros((101, 2)), np.full(101, 2), {"ring": (ring, tables)})
        found = search(model.graph())
        best = -np.inf if differ.sum() % 2 else 0
        assert value_of(model, found.assignment) == found.upper_bound == best


def test_wide_factors_beside_small_ones():
    rng = np.random.default_rng(0)
    scopes = [rng.choice(10, arity, replace=False) for arity in (1, 2, 2, 3, 8, 8, 8, 8)]
    for _ in range(5):
        model = models.with_zeros(models.from_scopes(scopes, [3] * 7 + [2, 1, 3], rng))
        found = search(model.graph())
        assert value_of(model, found.assignment) > -np.inf
        assert found.upper_bound >= joint_scores(in_float32(model)).max()


def test_variables_without_factors():
    graph = amp.FactorGraph(unary=np.array([[[0.0, 2, 9], [-1, -3, -2]]]), states=[[2, 3]])
    found = search(graph)
    assert found.assignment.tolist() == [[1, 0]]
    assert found.assignment.dtype == np.int32
    assert 1 <= found.upper_bound < 1.0001


def test_a_noisy_image_with_a_padded_shared_table():
    rng = np.random.default_rng(0)
    edges, planted = amp.grid_edges((40, 40)), np.add.outer(np.arange(40), np.arange(40)) // 12
    planted, labels = planted.ravel(), np.arange(8)
    table = np.full((8, 8), np.nan)
    table[:7, :7] = -1.0 * (labels[:7, None] != labels[:7])
    unary = np.where(labels == planted[:, None], 1.0, 0) + rng.normal(size=(1600, 8))
    model = in_float32(Model(unary, np.full(1600, 7), {"pair": (edges, table)}))
    found = search(model.graph(), 200)
    value = value_of(model, found.assignment)
    assert value > value_of(model, planted)
    assert value <= found.upper_bound <= value + 0.005 * abs(value)


def test_members_under_jit_and_vmap_get_their_own_results():
    rng = np.random.default_rng(1)
    members = [models.pairwise(CLIQUE, 3, scale=scale, seed=1) for scale in (0.01, 2.0)]
    members += [
        on_clique(hard(~((rng.random((28, 1, 1)) < share) & np.eye(3, dtype=bool))))
        for share in (0.4, 0.9)
    ]
    members += [members[0], members[0].with_table("pair", np.full((28, 3, 3), np.nan))]
    evidence = np.full((6, 8), -1)
    evidence[4, :2] = [2, 1]
    graph = members[0].graph()

    def solve(unary, table, evidence):
        def scored(unary):
            own = graph.replace(unary=unary, factors={"pair": table}).observe(evidence)
            found = search(own)
            return own.log_potential(found.assignment) + found.upper_bound, found

        return jax.grad(scored, has_aux=True)(unary)

    unaries = np.stack([model.unary for model in members])
    tables = np.stack([model.groups["pair"][1] for model in members])
    gradients, found = jax.jit(jax.vmap(solve))(unaries, tables, evidence)
    for k, model in enumerate(members[:5]):
        allowed = (evidence[k, :, None] < 0) | (evidence[k, :, None] == np.arange(3))
        model = replace(model, unary=model.unary + hard(allowed))
        assert_optimal(model, jax.tree.map(lambda x, k=k: x[k], found))
    np.testing.assert_array_equal(gradients[1], jnp.eye(3)[found.assignment[1]])


@pytest.mark.usefixtures("float64")
def test_float64_closes_the_gap_on_a_tree():
    model = models.forest(0)
    found = search(model.graph())
    assert found.upper_bound.dtype == np.float64
    assert 0 <= found.upper_bound - joint_scores(model).max() < 1e-9
    assert found.steps < 100


def reference(path, key, name):
    with path.open() as table:
        return next(row for row in csv.DictReader(table, delimiter="\t") if row[key] == name)


def test_a_protein_is_solved_with_a_certificate(data):
    graph = amp.read(data / "protein" / "pdb1b2v.uai")
    optimum = float(reference(data / "protein" / "MAP.tsv", "file", "pdb1b2v.uai")["map_lnp"])
    found = search(graph)
    assert graph.log_potential(found.assignment) == pytest.approx(optimum, rel=1e-5)
    assert optimum <= found.upper_bound < optimum + 0.01


def test_a_pedigree_reaches_its_optimum(data):
    path = data / "uai" / "Pedigree_11.uai"
    graph = amp.read(path, f"{path}.evid")
    optimum = float(
        reference(path.parent / "reference.tsv", "name", path.stem)["map_log_potential"]
    )
    found = search(graph)
    assert graph.log_potential(found.assignment) == pytest.approx(optimum, rel=1e-5)
    assert found.upper_bound >= optimum

"""Each picture holds the numbers that it was given, and renders."""

import itertools

import numpy as np
import pytest

import alphamp as amp
from alphamp import plot
from alphamp.info import Bottleneck, Clustering, RateDistortion
from alphamp.numerics.modules import with_fields
from tests import models
from tests.batches import batched

matplotlib = pytest.importorskip("matplotlib")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# Each of these is an error as mathtext, or is dropped from a legend.
AWKWARD = [r"$\nope$", "$a^^b$", "_hidden"]


@pytest.fixture
def ax():
    from matplotlib.figure import Figure

    figure = Figure(dpi=40)
    yield figure.subplots()
    figure.draw_without_rendering()


def words(ax):
    return {text.get_text() for text in ax.figure.findobj(matplotlib.text.Text)}


def independent(probabilities, **names):
    return amp.exact(amp.FactorGraph(np.log(probabilities), **names))


def made(kind, **fields):
    return with_fields(object.__new__(kind), **dict.fromkeys(kind.__dataclass_fields__) | fields)


def test_a_factor_graph_shows_every_link_and_name(ax):
    groups = {AWKWARD[0]: amp.Potts([[0, 1]], 1.0), AWKWARD[2]: amp.Parity([[0, 1, 2], [2, 1, -1]])}
    graph = amp.FactorGraph(np.zeros((3, 2)), factors=groups, names=AWKWARD).observe({1: 0})
    assert plot.factor_graph(graph, ax=ax) is ax
    name_at = {text.get_position(): text.get_text() for text in ax.texts}
    factors = {}
    for variable, factor in ax.collections[0].get_segments():
        factors.setdefault(tuple(factor), []).append(AWKWARD.index(name_at[tuple(variable)]))
    assert list(factors.values()) == [[0, 1], [0, 1, 2], [2, 1]]
    assert [text.get_bbox_patch().get_facecolor()[0] < 1 for text in ax.texts] == [0, 1, 0]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(groups)


@pytest.mark.parametrize("seed", range(3))
def test_no_names_overlap(ax, seed):
    rng = np.random.default_rng(seed)
    pairs = amp.Ising([rng.choice(25, 2, replace=False) for _ in range(30)], 1.0)
    names = ["x" * rng.integers(12) + str(k) for k in range(25)]
    plot.factor_graph(amp.FactorGraph(np.zeros((25, 2)), None, {"pair": pairs}, names), ax=ax)
    ax.figure.set_dpi(200)
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == 25 and not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize(
    "graph",
    [
        lambda: amp.FactorGraph(states=[2]),
        lambda: models.mixed().graph(),
        lambda: amp.chain(np.zeros((300, 2)), np.eye(2)),
        lambda: amp.rbm(np.zeros((4, 3))),
        lambda: amp.grid(np.zeros((7, 7, 7, 2)), amp.Ising, 1.0),
    ],
)
def test_every_node_has_a_place_of_its_own(ax, graph):
    graph = graph()
    places = np.concatenate([line.get_xydata() for line in plot.factor_graph(graph, ax=ax).lines])
    nodes = graph.states.size + sum(len(group.scopes) for group in graph.groups)
    assert np.isfinite(places).all() and len(np.unique(places, axis=0)) == nodes


def test_given_positions_and_the_size_limit(ax):
    graph = amp.FactorGraph(np.zeros((2, 2)), names=["1", "0"])
    plot.factor_graph(graph, positions={0: (0, 0), 1: (0, 5)}, ax=ax)
    assert [text.get_position() for text in ax.texts] == [(0, 2), (0, 0)]
    with pytest.raises(ValueError, match="no finite place for variable '1'"):
        plot.factor_graph(graph, positions={"0": (0, 0)})
    with pytest.raises(ValueError, match="a picture takes 500,000"):
        plot.factor_graph(amp.FactorGraph(states=np.full(500_001, 2)))


def test_bars_are_the_marginals(ax):
    values, names = [[0.4, 0.6], [0.999, 0.001], [0.5, 0.5]], AWKWARD[:2]
    plot.marginals(independent(values, names=AWKWARD, state_names=names), [AWKWARD[1], 0], ax=ax)
    np.testing.assert_allclose([b.get_width() for b in ax.patches], [0.999, 0.001, 0.4, 0.6], 1e-4)
    assert {*names, f"{names[0]}: >99%", f"{names[1]}: 60%"} <= words(ax)


@pytest.mark.parametrize(
    ("shape", "options", "shown"),
    [
        ((3, 4), {"state": AWKWARD[1]}, lambda values: values[..., 1]),
        ((130,), {}, lambda values: values.T),
    ],
)
def test_images_are_the_marginals(ax, shape, options, shown):
    values = np.random.default_rng(0).dirichlet(np.ones(3), shape)
    plot.marginals(independent(values, state_names=AWKWARD), ax=ax, **options)
    np.testing.assert_allclose(ax.images[0].get_array(), shown(values), atol=1e-6)


def test_a_failed_member_is_named(ax):
    graph = amp.FactorGraph(np.zeros((2, 2, 3)))
    impossible = amp.exact(graph.observe({0: 0}).observe({0: 1}), throw=False)
    batch = batched([amp.exact(graph), impossible])
    with pytest.raises(ValueError, match="choose one with member="):
        plot.marginals(batch)
    assert "impossible evidence" in words(plot.marginals(batch, member=1, ax=ax))


def test_convergence_follows_the_solve(ax):
    graph, solver = models.grid((2, 2)).graph(), amp.Unroll(3)
    plot.convergence(graph, solver=solver, label=AWKWARD[0], ax=ax)
    steps, residuals = ax.lines[0].get_data()
    assert steps.tolist() == [0, 1, 2, 3] and f"{AWKWARD[0]} (not converged)" in words(ax)
    assert residuals[-1] == pytest.approx(float(amp.infer(graph, solver=solver).residual), 1e-4)


def test_a_sweep_is_sorted_and_marks_failures(ax):
    one = independent([[1.0, 2.0]])
    fields = {"alphas": np.array([2.0, 0, 1, 3]), "log_z": np.array([5, 3, 4, -np.inf])}
    swept = batched([one] * 4, status=np.array([1, 0, 0, 4]), **fields)
    plot.alpha_sweep(swept, bounds=(0.5, 6), label=AWKWARD[2], ax=ax)
    lines = {line.get_label(): line.get_xydata() for line in ax.lines}
    np.testing.assert_equal(lines[AWKWARD[2]].T, [[0, 1, 2, 3], [3, 4, np.nan, np.nan]])
    assert lines["not converged"].tolist() == [[2, 5]]
    assert lines["exact"][0, 1] == pytest.approx(np.log(3))
    assert (ax.patches[0].get_y(), ax.patches[0].get_height()) == (0.5, 5.5)
    assert {AWKWARD[2], "1 missing: no support"} <= words(ax)
    with pytest.raises(ValueError, match="use sweep"):
        plot.alpha_sweep(batched([one] * 2))


def test_curves_are_sorted_and_in_the_unit(ax):
    x, y = np.array([0.2, 0.0, 0.1]), np.log([2, 8, 4])
    common = {"status": np.zeros(3, int), "beta": np.array([1, np.inf, 2])}
    rates = made(RateDistortion, distortion=x, rate=y, gap=0 * y, **common)
    plot.rate_distortion(rates, unit="bits", ax=ax)
    plot.information_plane(made(Bottleneck, complexity=y, relevance=x, **common), ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_data(), [[0, 0.1, 0.2], [3, 2, 1]])
    np.testing.assert_allclose(ax.lines[1].get_data(), [np.log([2, 4, 8]), [0.2, 0.1, 0]])
    assert [text.get_text()[-1] for text in ax.texts] == ["∞", "2", "1"]
    with pytest.raises(TypeError, match="not RateDistortion"):
        plot.information_plane(rates)


def test_the_tree_forks_at_the_critical_temperatures(ax):
    history = {"parents": np.array([0, 0, 1, -1]), "critical_temperatures": np.array([8, 4, 2, 0])}
    history["relocations"] = np.array([[3, 2], [-1, -1]])
    plot.annealing_tree(made(Clustering, status=np.int32(0), price=1.0, **history), ax=ax)
    assert [(arrow.xyann[0], arrow.xy[0]) for arrow in ax.texts] == [(3, 1)]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "2", "1", "3"]
    forks = [line[1:3].tolist() for line in ax.collections[0].get_segments()[:-1]]
    assert forks == [[[2, 2], [3, 2]], [[0, 4], [1, 4]], [[0.5, 8], [2.5, 8]]]

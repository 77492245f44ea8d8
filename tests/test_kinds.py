"""Structured kinds in message passing: each equals its table."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, logsumexp

import alphamp as amp
from alphamp.factors.masses import Logs, Maxima
from alphamp.factors.weights import Weigh
from tests import kinds, oracles

STEPS = 5


def assert_like_tables(graph, model, alpha, temperature=0.7, **options):
    beliefs = amp.infer(graph, alpha, temperature=temperature, solver=amp.Unroll(STEPS), **options)
    if isinstance(alpha, dict):
        alpha = {f"{n} {f}": a for n, own in alpha.items() for f, a in enumerate(own)}
    answer = oracles.pass_messages(model, alpha, STEPS, temperature=temperature)
    np.testing.assert_allclose(beliefs.marginals, answer.marginals, atol=2e-5)
    np.testing.assert_allclose(beliefs.log_z, answer.log_z, atol=5e-5, rtol=2e-6)
    return beliefs, answer


def each_factor(graph, values):
    return {name: np.resize(values, len(group.scopes)) for name, group in graph.factors.items()}


@pytest.mark.parametrize("scale", [0.5, 100.0])
def test_labellings_equal_their_tables_at_every_alpha(scale):
    graph, model = kinds.labellings(scale=scale)
    assert graph.structure.contracted == (0, 1)
    for alphas in ([0.0], [1e-4], [-0.5], [1.0, 0.0, 2.5], [0.1, 0.2]):
        beliefs, answer = assert_like_tables(graph, model, each_factor(graph, alphas))
    tables = [answer.factor_marginals[f"potts {f}", 0] for f in range(3)]
    found = beliefs.factor_marginals["potts"]
    np.testing.assert_allclose(found, list(map(np.trace, tables)), atol=2e-5)


def test_constraints_equal_their_tables():
    for seed, scale in [(0, 1.0), (1, 3.0), (2, 60.0)]:
        assert_like_tables(*kinds.constraints(seed, scale), 1.0, 1.0)


def test_parity_in_odds_keeps_sure_bits_apart():
    for seed, scale in enumerate([1.0, 10.0, 30.0, 300.0]):
        graph, model = kinds.code(seed, scale)
        assert_like_tables(graph, model, each_factor(graph, [1.0, 0.6, 1.5]))


@pytest.mark.parametrize("bits", [2, 7, 45])
def test_parity_odds_equal_the_sum_in_logs(bits):
    rng = np.random.default_rng(bits)
    odds = rng.normal(size=(bits, 60)) * np.geomspace(0.01, 1e4, 60)
    odds[:, :30:3] += 100 * np.sign(odds[:, :30:3])
    odds[:2, 1], odds[:, 2] = 0, 70
    expected = []
    for others in (np.delete(odds, k, 0) for k in range(bits)):
        total = others[0]
        for x in others[1:]:
            total = np.logaddexp(total, x) - np.logaddexp(0, total + x)
        expected.append(total)
    found = jax.jit(amp.Parity.odds)(odds.astype(np.float32))
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=2e-5)


@pytest.mark.parametrize("inputs", [1, 2, 40])
def test_or_odds_equal_the_sum_in_logs(inputs):
    rng = np.random.default_rng(inputs)
    odds = rng.normal(size=(1 + inputs, 90)) * np.geomspace(0.01, 1e3, 90)
    odds[1:] -= rng.choice([0, 5, 25, 200], size=90)
    odds[:, 0], odds[:, 1] = 0, -150
    odds = odds.astype(np.float32).astype(float)

    def any_on(rows):
        total = np.full(90, -np.inf)
        for x in rows:
            total = np.logaddexp(total + np.logaddexp(0, x), x)
        return total

    others = np.array([any_on(np.delete(odds[1:], k, 0)) for k in range(inputs)])
    to_inputs = np.logaddexp(0, others) - np.logaddexp(-odds[0], others)
    found = jax.jit(amp.Or.odds)(odds.astype(np.float32))
    np.testing.assert_allclose(found, [any_on(odds[1:]), *to_inputs], rtol=3e-6, atol=2e-5)


SINGLES = {
    "or": amp.Or([[1, 2, 3]], [0]),
    "equal": amp.Equality([[0, 1, 2, 3]]),
    "some": amp.Cardinality([[0, 1, 2, 3]], at_least=2),
    "list": amp.Configurations([[0, 1, 2, 3]], [(0, 1, 1, 0), (1, 1, 0, 0), (0, 1, 1, 1)]),
}


@pytest.mark.parametrize("kind", SINGLES.values(), ids=SINGLES)
def test_forbidden_mass_is_counted_where_alpha_needs_it(kind):
    """With weight exp(3) for what is forbidden, the sum shows that all of it is reached once."""

    class Softened(Weigh):
        def more(self, theta):
            return super().more(jnp.maximum(theta, -1e6) / -1e6 * 3)

    cavities = np.random.default_rng(0).normal(size=(2, 4, 1)).astype(np.float32)
    weigh = Softened(Logs, jnp.zeros(()), skips_zeros=False)
    found = jax.jit(lambda c: kind.messages(Logs(c), weigh).values)(cavities)
    states = np.indices((2,) * 4)
    joint = np.where(np.isinf(kind.table((2,) * 4)), 3, 0) + sum(
        cavities[states[k], k, 0] for k in range(4)
    )
    for k in range(4):
        total = logsumexp(joint, tuple(np.delete(range(4), k))) - cavities[:, k, 0]
        np.testing.assert_allclose(found[:, k, 0], total, atol=1e-5)


def test_constraints_near_and_below_alpha_zero():
    unary = np.random.default_rng(1).normal(size=(4, 2))
    few = amp.Cardinality([[0, 1, 2], [3, 1, -1]], at_most=2), kinds.only_if(lambda x: sum(x) <= 2)
    graph, model = kinds.paired(unary, np.full(4, 2), {"few": few})
    # At alpha <= 0 the first step rules out every 1 of the wider factor, and nothing else.
    for alpha in (0.2, 1e-3, 0.0, -1.0):
        beliefs = amp.infer(graph, alpha, solver=amp.Unroll(2))
        answer = oracles.pass_messages(model, alpha, 2) if alpha > 0 else None
        ones = answer.marginals[:, 1] if answer else [0, 0, 0, expit(unary[3, 1] - unary[3, 0])]
        np.testing.assert_allclose(beliefs.marginals[:, 1], ones, atol=1e-5)
        log_z = answer.log_z if answer else unary[:3, 0].sum() + logsumexp(unary[3])
        np.testing.assert_allclose(beliefs.log_z, log_z, atol=1e-4)


@pytest.mark.parametrize("caps", [1.7, 7.0, [0.0, 0.4, 3.0, 5.5, 18.2, np.inf]], ids=str)
def test_truncated_linear_for_known_and_traced_caps(caps):
    heard = np.random.default_rng(0).normal(size=(20, 1, 6)).astype(np.float32) * 5
    kind = amp.TruncatedLinear(np.zeros((6, 2), int), np.abs(heard[0, 0]) / 3, caps)
    distance = np.abs(np.arange(20)[:, None] - np.arange(20))[..., None]
    terms = heard - np.asarray(kind.weight) * np.minimum(distance, caps)

    @eqx.filter_jit
    def across(kind, arithmetic):
        return kind.across(arithmetic(jnp.asarray(heard)), Weigh(arithmetic, jnp.zeros(()))).values

    np.testing.assert_allclose(across(kind.tuned(), Logs)[:, 0], logsumexp(terms, 0), atol=1e-5)
    for own in (kind.tuned(), kind.bare()):
        np.testing.assert_allclose(across(own, Maxima)[:, 0], terms.max(0), atol=1e-5)


def test_gradients_equal_those_of_the_tables():
    rng = np.random.default_rng(0)
    edges, states = amp.grid_edges((2, 2)), np.arange(4)
    unary, weight = rng.normal(size=(4, 4)), rng.normal(size=4) / 2

    def loss(weight, alpha):
        graph = amp.FactorGraph(unary, factors={"pair": amp.Potts(edges, weight)})
        beliefs = amp.infer(graph, alpha)
        return beliefs.marginals[0, 0] + beliefs.log_z

    def expected(x):
        table = x[:4, None, None] * (states[:, None] == states)
        answer = oracles.fixed_point(
            oracles.Model(unary, np.full(4, 4), {"pair": (edges, table)}), x[4]
        )
        return answer.marginals[0, 0] + answer.log_z

    slopes = jax.vmap(jax.grad(loss, (0, 1)), (None, 0))(weight, np.array([0.0, 1.0]))
    for member, direction in enumerate(rng.normal(size=(2, 5))):
        found = np.append(slopes[0][member], slopes[1][member]) @ direction
        slope = oracles.central_difference(expected, np.append(weight, member), direction, 1e-4)
        np.testing.assert_allclose(found, slope, atol=2e-4)


def test_gradients_pass_through_a_decoder():
    graph, model = kinds.code()
    direction = np.random.default_rng(0).normal(size=model.unary.shape)
    direction[3], model.unary[3] = (0, 1), 0  # a punctured bit sits where signs and ranks change

    def loss(unary):
        return amp.infer(graph.replace(unary=unary), solver=amp.Unroll(STEPS)).marginals[0, 0]

    def expected(unary):
        return oracles.pass_messages(oracles.replace(model, unary=unary), 1.0, STEPS).marginals[
            0, 0
        ]

    slope = oracles.central_difference(expected, model.unary, direction)
    np.testing.assert_allclose((jax.grad(loss)(model.unary) * direction).sum(), slope, atol=1e-5)


def test_runaway_messages_keep_the_codeword():
    hamming = np.array([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]])
    matrix = np.vstack([hamming, hamming ^ np.roll(hamming, 1, 0)])
    word = np.array([1, 0, 1, 0, 1, 0, 1])
    llr = 2.0 * (1 - 2 * word) * np.array([1, 1, -0.2, 1, 1, 1, 1])
    beliefs = amp.infer(amp.parity_code(matrix, llr), solver=amp.Unroll(500, 0.0))
    np.testing.assert_array_equal(beliefs.marginals[:, 1], word)
    np.testing.assert_allclose(beliefs.log_z, -0.4, atol=1e-5)


def test_wide_factors_need_no_table():
    rng = np.random.default_rng(0)
    odds, strength = rng.normal(size=300), rng.uniform(0, 0.1, 40)
    unary = np.zeros((362, 3))
    unary[21:321, 1] = odds
    factors = {
        "max": amp.Max([range(20)], [20]),
        "one": amp.Cardinality([range(21, 321)], at_most=1),
        "noisy": amp.NoisyOr([range(321, 361)], [361], strength, 0.01),
    }
    graph = amp.FactorGraph(unary, [3] * 21 + [2] * 341, factors)
    for beliefs in (amp.infer(graph), amp.exact(graph)):
        assert beliefs.is_exact
        np.testing.assert_allclose(beliefs.marginals[20, :2].sum(), (2 / 3) ** 20, rtol=1e-4)
        share = expit(odds - np.log(1 + np.exp(odds).sum() - np.exp(odds)))
        np.testing.assert_allclose(beliefs.marginals[21:321, 1], share, rtol=1e-4)
        np.testing.assert_allclose(
            beliefs.marginals[361, 0], 0.99 * np.prod(1 - strength / 2), 1e-4
        )
        log_z = 20 * np.log(3) + np.log1p(np.exp(odds).sum()) + 40 * np.log(2)
        np.testing.assert_allclose(beliefs.log_z, log_z, atol=5e-4)
    with pytest.raises(ValueError, match="40 inputs needs a constant alpha and temperature of 1"):
        amp.infer(graph, 0.5)
    with pytest.raises(ValueError, match="40 inputs has no short form for maxima"):
        amp.most_probable(graph)


def test_rounding_in_a_long_count_does_not_stop_convergence():
    odds = np.random.default_rng(0).normal(size=1000)
    count = amp.Cardinality([range(1000)], exactly=100)
    beliefs = amp.infer(amp.FactorGraph(np.outer(odds, [0, 1]), factors={"count": count}))
    assert beliefs.is_exact and beliefs.steps < 10
    np.testing.assert_allclose(beliefs.marginals[:, 1].sum(), 100, atol=2e-3)


def test_a_stack_keeps_its_kinds():
    def member(seed, checks, edges):
        rng = np.random.default_rng(seed)
        weight = rng.normal(size=len(edges))
        groups = {
            "parity": (amp.Parity(checks), kinds.only_if(lambda x: sum(x) % 2 == 0)),
            "pair": (amp.Potts(edges, weight), lambda f, x: weight[f] * (x[0] == x[1])),
        }
        count = np.max(checks) + 1
        return kinds.paired(rng.normal(size=(count, 2)), np.full(count, 2), groups)

    members = [
        member(0, [[0, 1, 2]], [[0, 1]]),
        member(1, [[0, 1, 2, 3], [1, 4, -1, 2]], [[0, 4], [3, 2]]),
    ]
    stack = amp.stack([graph for graph, _ in members])
    weight = np.where(stack.factors["pair"].mask, stack.factors["pair"].kind.weight, np.nan)
    beliefs = amp.infer(stack.replace(factors={"pair": weight}), solver=amp.Unroll(STEPS))
    for number, (_, model) in enumerate(members):
        answer = oracles.pass_messages(model, 1.0, STEPS)
        found = beliefs.marginals[number, : len(model.states)]
        np.testing.assert_allclose(found, answer.marginals, atol=1e-5)
        np.testing.assert_allclose(beliefs.log_z[number], answer.log_z, atol=1e-5)
        agreement = np.trace(answer.factor_marginals["pair 0", 0])
        np.testing.assert_allclose(
            beliefs.factor_marginals["pair"][number, 0], agreement, atol=1e-5
        )
    ones = np.ones((2, 16), int)
    np.testing.assert_allclose(stack.log_potential(ones), [-np.inf, -np.inf])


def binary(group, **options):
    return amp.FactorGraph(states=[2, 2, 2, 3], factors={"g": group}, **options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: binary(amp.Potts([[0, 1, 2]], 1.0)),
            r"Potts needs scopes of shape \(factors, 2\)",
        ),
        (lambda: binary(amp.Potts([[0, 1]], [1.0, 2.0])), r"weight has shape \(2,\)"),
        (lambda: binary(amp.Potts([[0, -1]], 1.0)), "variable -1, out of range"),
        (lambda: binary(amp.Potts([[0, 1]], [np.nan])), r"weight\[0\] is nan"),
        (
            lambda: binary(amp.TruncatedLinear([[0, 1]], 1, -1)),
            "cap is -1.0, but must be at least 0",
        ),
        (lambda: binary(amp.Parity([[0, 3]])), "2 states, but variable 3 has 3"),
        (lambda: binary(amp.Parity([[0, 1, 0]])), "variable 0 repeated"),
        (lambda: binary(amp.Or([[0, 1]], [-1])), "-1 for its output"),
        (lambda: binary(amp.NoisyOr([[0, 1]], [2], [0.5, 1.5])), "must be a probability"),
        (lambda: binary(amp.Cardinality([[0, -1]], exactly=2)), "fewer variables than the 2"),
        (lambda: binary(amp.Configurations([[0, 3]], [[2, 2]])), r"allowed\[0, 0\] is 2"),
        (lambda: amp.Configurations([[0]], [[1], [1]]), "twice"),
        (lambda: amp.Or([0, 1], [2]), r"inputs of shape \(factors, n\)"),
        (lambda: amp.rbm(np.zeros((2, 3)), np.zeros(3)), r"visible_bias has shape \(3,\)"),
        (lambda: amp.parity_code([[1, 2]]), "must hold 0 and 1"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()

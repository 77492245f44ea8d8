"""`torch_infer`, against enumeration in PyTorch and finite differences."""

import itertools

import jax
import numpy as np
import pytest

import alphamp as amp
from alphamp.interop import autograd, programs, torch_infer
from tests import models, oracles

torch = pytest.importorskip("torch")

MODEL = models.grid((2, 3), shared=True)


def random(*shape, dtype=torch.float32, seed=0):
    values = 0.5 * np.random.default_rng(seed).normal(size=shape)
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def test_float64_batches_and_their_gradients(compilations, monkeypatch):
    monkeypatch.setattr(autograd, "_SLIGHT", 50)  # as on a large model, PyTorch keeps some arrays
    shapes = [(2, 6, 2), (2, 2), (3, 1, 7)]
    inputs = [random(*shape, dtype=torch.float64, seed=k) for k, shape in enumerate(shapes)]

    def solve(unary, table, alpha):
        options = {"unary": unary, "factors": {"pair": table}, "solver": amp.Unroll(1)}
        return torch_infer(MODEL.graph(), {"pair": 1 + alpha}, **options)

    unary, table, alpha = (tensor.detach().numpy() for tensor in inputs)
    member = oracles.Model(unary[1], MODEL.states, {"pair": (MODEL.groups["pair"][0], table)})
    answer = oracles.pass_messages(member, {"pair": 1 + alpha[2, 0]}, steps=1)
    beliefs = solve(*inputs)
    assert beliefs.log_z.shape == (3, 2) and not jax.config.jax_enable_x64
    assert repr(beliefs) == "TorchBeliefs(marginals=(3, 2, 6, 2), 6 of 6 OK)"
    np.testing.assert_allclose(beliefs.marginals[2, 1].detach(), answer.marginals, atol=1e-10)

    beliefs.marginals.sum().backward()
    compilations.clear()
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(beliefs.marginals.shape, dtype=torch.float64, generator=generator)
    gradients = torch.autograd.grad((solve(*inputs).marginals * weights).sum(), inputs)
    for k, gradient in enumerate(gradients):
        step = 1e-5 * random(*gradient.shape, dtype=torch.float64, seed=9).detach()
        low, high = (solve(*inputs[:k], inputs[k] + s, *inputs[k + 1 :]) for s in (-step, step))
        change = ((high.marginals - low.marginals) * weights).sum().item() / 2
        assert (gradient * step).sum().item() == pytest.approx(change, rel=1e-5)
    assert not compilations


def test_a_chain_matches_enumeration_in_torch(monkeypatch):
    graph = amp.FactorGraph(np.zeros((3, 2)), factors={"pair": amp.Potts([[0, 1], [1, 2]], 0.0)})
    unary, weight = random(2, 3, 4).transpose(0, 2), random(seed=1)

    def solve(unary, **options):
        factors = {"pair": {"weight": weight}}
        return torch_infer(graph, unary=unary, factors=factors, factor_marginals="pair", **options)

    x = torch.tensor(list(itertools.product(range(2), repeat=3)))
    agrees = (x[:, 1:] == x[:, :-1]).float()
    scores = unary[:, torch.arange(3), x].sum(-1) + weight * agrees.sum(-1)
    beliefs = solve(unary)
    assert beliefs.is_exact.all() and beliefs.log_z.dtype == torch.float32
    pairs = (
        (beliefs.log_z, beliefs.factor_marginals["pair"]),
        (scores.logsumexp(1), scores.softmax(1) @ agrees),
    )
    losses = [log_z.sum() + equal.square().sum() for log_z, equal in pairs]
    found, wanted = (torch.autograd.grad(loss, (unary, weight)) for loss in losses)
    torch.testing.assert_close((pairs[0], found), (pairs[1], wanted))

    mask = torch.zeros(4, 3, 2).index_put_(
        (torch.tensor(2), torch.tensor(0)), -torch.tensor(np.inf)
    )
    with pytest.raises(amp.InferenceError, match="member 2: impossible evidence"):
        solve(unary + mask)
    assert solve(unary + mask, throw=False).status.tolist() == [0, 0, 2, 0]
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.autograd.grad(solve(unary).log_z.sum(), weight, create_graph=True)
    stale = solve(unary.half()).log_z.sum()
    weight.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()

    # A backward solve that fails leaves NaN. A real one would take long to compile.
    real = programs.backward

    def failing(kept, slopes):
        return real(jax.tree.map(lambda x: x * np.nan if x.dtype.kind == "f" else x, kept), slopes)

    def backward(throw):
        beliefs = solve(unary, throw=throw)
        return torch.autograd.grad(
            beliefs.log_z.sum() + beliefs.factor_marginals["pair"].sum(), unary
        )

    monkeypatch.setattr(programs, "backward", failing)
    assert backward(False)[0].isnan().any()
    with pytest.raises(amp.InferenceError, match="linear solve did not converge"):
        backward(True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"unary": np.zeros((4, 2, 6))}, r"unary has shape \(4, 2, 6\), but this model needs"),
        ({"unary": np.zeros((4, 6, 2)), "alpha": np.ones(3)}, r"unary \(4,\), alpha \(3,\)"),
        ({"unary": np.zeros((0, 6, 2))}, "the batch is empty"),
        ({"factors": {"pairs": np.eye(2)}}, "no group 'pairs'"),
        ({"factors": {"pair": {"weight": 1}}}, r"has \['log_table'\], not 'weight'"),
        ({"alpha": {"pair": np.ones(3)}}, r"alpha\['pair'\] has shape \(3,\)"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        torch_infer(MODEL.graph(), **arguments)

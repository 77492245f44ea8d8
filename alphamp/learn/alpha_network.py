"""Predicting each factor's alpha from its neighbourhood."""

import equinox as eqx
import jax
import jax.numpy as jnp

from alphamp.factors.kind import Kind
from alphamp.factors.table import real_entries
from alphamp.graph.model import DiscreteModel
from alphamp.learn.constraints import Bounded

_FEATURES = 14
# Beyond this many nats below its maximum, a potential is as good as a hard zero.
_DEEPEST = 20.0


class _Silu(eqx.Module):
    """As a module, since a bare function would be a leaf, which plain `jax.grad` refuses."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return jax.nn.silu(x)


class AlphaNetwork(eqx.Module):
    """A small MLP from local features of a factor to its alpha, for graphs of any size.

    The features are the factor's arity and coupling strength, and the least, mean and greatest over
    its variables of four numbers: degree, field strength, total coupling, and the total coupling of
    the neighbours. None depends on how variables or states are numbered. Untrained, the network
    gives `start` everywhere.
    """

    mlp: eqx.nn.MLP
    start: Bounded

    def __init__(
        self,
        *,
        key: jax.Array,
        low: float = 0.0,
        high: float = 4.0,
        start: float = 1.0,
        width: int = 32,
        depth: int = 2,
    ) -> None:
        mlp = eqx.nn.MLP(_FEATURES, "scalar", width, depth, _Silu(), eqx.nn.Identity(), key=key)
        self.mlp = eqx.tree_at(lambda m: m.layers[-1], mlp, replace_fn=_zeroed)
        self.start = Bounded(start, low, high)

    def __call__(self, graph: DiscreteModel) -> dict[str, jax.Array]:
        """An alpha dict for `infer`."""
        if graph.batch_shape:
            return jax.vmap(self)(graph)
        features = factor_features(graph)
        return {name: self.start.shifted(jax.vmap(self.mlp)(x)) for name, x in features.items()}


def _zeroed(layer: eqx.nn.Linear) -> eqx.nn.Linear:
    return jax.tree.map(jnp.zeros_like, layer)


def _interaction(tables: jax.Array, counts: jax.Array) -> jax.Array:
    """For (F, K1, .., Kn) tables with (F, n) real states, the root mean square of what is left
    after removing the terms that involve fewer than two variables, or for n = 1, no variable."""
    axes = tuple(range(1, tables.ndim))
    real = real_entries(tables.shape, counts)

    def mean(x: jax.Array, over: tuple[int, ...]) -> jax.Array:
        total = jnp.where(real, x, 0).sum(over, keepdims=True)
        return total / jnp.maximum(real.sum(over, keepdims=True), 1)

    top = jnp.max(tables, axes, keepdims=True, where=real, initial=-1e30)
    rest = jnp.maximum(jnp.where(real, tables - top, 0), -_DEEPEST)
    rest -= mean(rest, axes)
    if len(axes) > 1:
        rest -= sum(mean(rest, tuple(a for a in axes if a != axis)) for axis in axes)
    return jnp.sqrt(mean(rest**2, axes) + 1e-12).ravel()


@jax.jit
def factor_features(graph: DiscreteModel) -> dict[str, jax.Array]:
    """(F, 14) for each group of one graph, or of one member of a stack."""
    states = jnp.ravel(graph.states)
    field = _interaction(graph.full_unary.reshape(len(states), -1), states[:, None])
    linking, strength, presence = {}, {}, {}
    for number, (name, group) in enumerate(graph.factors.items()):
        count, arity = group.scopes.shape
        if arity < 2:
            continue
        linking[name], table = group.scopes, graph.tables[number]
        presence[name] = graph.without_padding(number, jnp.ones(count))
        if isinstance(table, Kind):  # as strong as a binary pair with its range
            _, span, has_zeros = table.extent(graph.full_unary.shape[-1], arity)
            own = jnp.minimum(jnp.where(has_zeros, _DEEPEST, span), _DEEPEST) / 2
        else:
            table = jnp.broadcast_to(table, (count, *table.shape[-arity:]))
            own = _interaction(graph.without_padding(number, table), states[group.scopes])
        strength[name] = own * presence[name]

    def at_variables(by_factor: dict[str, jax.Array]) -> jax.Array:
        total = jnp.zeros_like(field)
        for name, values in by_factor.items():
            total = total.at[linking[name]].add(jnp.where(linking[name] < 0, 0, values[:, None]))
        return total

    coupling = at_variables(strength)
    beyond = at_variables(
        {
            n: strength[n] * jnp.nan_to_num(coupling[s].mean(1, where=s >= 0))
            for n, s in linking.items()
        }
    )
    by_variable = jnp.log1p(jnp.stack([at_variables(presence), field, coupling, beyond], axis=1))

    features = {}
    for name, group in graph.factors.items():
        count, arity = group.scopes.shape
        if name not in linking:  # exact whatever its alpha
            features[name] = jnp.zeros((count, _FEATURES))
            continue
        around, real = by_variable[linking[name]], jnp.asarray(linking[name] >= 0)
        own = jnp.stack([real.sum(1) - 2, jnp.log1p(strength[name])], axis=1)
        mean = jnp.where(real[..., None], around, 0).sum(1) / jnp.maximum(real.sum(1), 1)[:, None]
        around = jnp.where(real[..., None], around, mean[:, None])
        features[name] = jnp.concatenate([own, around.min(1), mean, around.max(1)], axis=1)
    return features

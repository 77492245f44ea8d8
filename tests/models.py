"""Seeded random models."""

import numpy as np

import alphamp as amp
from tests.oracles import Model

SPINS = np.array([-1.0, 1.0])


def pairwise(edges, states=2, *, scale=0.5, shared=False, seed=0):
    rng = np.random.default_rng(seed)
    edges = np.asarray(edges)
    variables = edges.max() + 1
    table = scale * rng.normal(size=(states, states) if shared else (len(edges), states, states))
    unary = rng.normal(size=(variables, states))
    return Model(unary, np.full(variables, states), {"pair": (edges, table)})


def grid(shape=(3, 3), states=2, **options):
    return pairwise(amp.grid_edges(shape), states, **options)


def from_scopes(scopes, states, rng, scale=0.5):
    """One group for each arity, padded with NaN."""
    states = np.asarray(states)
    width = states.max()
    groups = {}
    for arity in sorted(set(map(len, scopes))):
        own = [scope for scope in scopes if len(scope) == arity]
        own = np.array(own, int).reshape(len(own), arity)
        tables = np.full((len(own), *[width] * arity), np.nan)
        for number, scope in enumerate(own):
            tables[(number, *map(slice, states[scope]))] = scale * rng.normal(size=states[scope])
        groups[f"of{arity}"] = own, tables
    unary = rng.normal(size=(len(states), width))
    return Model(np.where(np.arange(width) < states[:, None], unary, np.nan), states, groups)


def mixed(seed=0, scale=0.5):
    """Loops, arities 0 to 3, one to four states, and a variable in no factor."""
    scopes = [(), (2,), (2,), (0, 1), (2, 1), (3, 0), (4, 2), (5, 1), (0, 2, 3), (4, 5, 1)]
    return from_scopes(scopes, [2, 3, 4, 2, 3, 1, 2], np.random.default_rng(seed), scale)


def forest(seed, variables=7, most_states=4, scale=1.0):
    rng = np.random.default_rng(seed)
    order, scopes, placed = rng.permutation(variables), [], 1
    while placed < variables:
        fresh = order[placed : placed + rng.integers(1, 3)]
        if rng.random() < 0.9:
            scopes.append(rng.permutation([rng.choice(order[:placed]), *fresh]))
        placed += len(fresh)
    return from_scopes(scopes, rng.integers(1, most_states + 1, variables), rng, scale)


def with_zeros(model, share=0.3, seed=0):
    """Forbid entries at random, sparing one assignment so that Z > 0."""
    rng = np.random.default_rng(seed)
    spared = rng.integers(model.states)
    for name, (scopes, table) in model.groups.items():
        forbidden = rng.random(table.shape) < share
        forbidden[(np.arange(len(scopes)), *spared[scopes].T)] = False
        model = model.with_table(name, np.where(forbidden, -np.inf, table))
    return model

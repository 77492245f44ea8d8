"""Many alphas on one model, in chunks that fit memory."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.api.arguments import check_model_and_solver, parse_temperature
from alphamp.api.failures import raise_on_failure
from alphamp.api.inference import DEFAULT_SOLVER, solve
from alphamp.api.progress import progress_bar
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.engine import Solver, message_shapes
from alphamp.discrete.outcome import Outcome
from alphamp.factors.arrays import as_parameter
from alphamp.graph.model import DiscreteModel
from alphamp.numerics.primitives import is_traced

# Beyond this a CPU gains nothing, its caches overflow, and members wait longer for the slowest.
_LARGEST_CPU_CHUNK = 64


def sweep(
    graph: DiscreteModel,
    alphas: ArrayLike | Mapping[str, ArrayLike],
    *,
    temperature: ArrayLike = 1.0,
    solver: Solver = DEFAULT_SOLVER,
    throw: bool = True,
    max_bytes: int = 2**30,
    progress: bool | None = None,
) -> Beliefs:
    """`infer` at each of S alphas. Every field of the result gains a leading axis S.

    Args:
        graph: a `FactorGraph` or a `Stack`.
        alphas: (S,), or a dict that gives every group (S,) or (S, F).
        temperature, solver, throw: as for `infer`.
        max_bytes: the working memory to aim for. The results come on top.
        progress: whether to show a bar; by default, on a terminal or in a notebook.
    """
    check_model_and_solver("sweep", graph, solver)
    temperature = parse_temperature(temperature)
    if isinstance(alphas, Mapping):
        values: Any = {name: as_parameter(alpha, "alphas") for name, alpha in alphas.items()}
    else:
        values = as_parameter(alphas, "alphas")
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(values)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError(f"alphas needs one leading axis of positive length, not {sorted(lengths)}")
    ((count,),) = lengths
    chunk = _chunk_size(graph, count, max_bytes)

    # The last chunk repeats its last alpha, so that it needs no compilation of its own.
    chunks = np.minimum(np.arange(math.ceil(count / chunk) * chunk), count - 1).reshape(-1, chunk)
    run = functools.partial(_solve_chunk, graph, values, temperature, solver, throw=throw)
    if is_traced((graph, values, temperature, solver)):
        found = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:count], jax.lax.map(run, chunks))
    else:
        parts = []
        with progress_bar(count, "alpha", progress) as bar:
            for indices in chunks:
                parts.append(jax.block_until_ready(run(indices)))
                bar.update(min(chunk, count - bar.n))
        found = jax.tree.map(lambda *xs: jnp.concatenate(xs)[:count], *parts)
    outcome, (alpha_values, temperatures) = found
    if throw:
        outcome = raise_on_failure(outcome)

    def repeated(leaf: Any) -> Any:
        """A view where possible: a long sweep must not hold a copy of the tables for each alpha."""
        return (jnp if is_traced(leaf) else np).broadcast_to(leaf, (count, *leaf.shape))

    graphs = jax.tree.map(repeated, graph)
    return Beliefs(**outcome._asdict(), graph=graphs, alphas=alpha_values, temperature=temperatures)


def _solve_chunk(
    graph: DiscreteModel, alphas: Any, temperature: Any, solver: Solver, indices: Any, throw: bool
) -> tuple[Outcome, tuple]:
    def one(alpha: Any) -> tuple[Outcome, tuple]:
        return solve(graph, alpha, temperature, solver, None, throw)

    return jax.vmap(one)(jax.tree.map(lambda leaf: leaf[indices], alphas))


def _chunk_size(graph: DiscreteModel, count: int, max_bytes: int) -> int:
    layout = graph.plan.layout
    # Each alpha has its own weights for each slot, and several arrays the size of the messages.
    weights = sum(math.prod(b.widths) * b.size * (2 * len(b.slots) + 1) for b in layout.blocks)
    messages = 8 * sum(map(math.prod, message_shapes(layout)))
    unary = graph.full_unary
    member_bytes = (
        (weights + messages) * math.prod(graph.batch_shape) + 4 * unary.size
    ) * unary.itemsize
    most = max(1, max_bytes // member_bytes)
    if jax.default_backend() == "cpu":
        most = min(most, _LARGEST_CPU_CHUNK)
    return math.ceil(count / math.ceil(count / most))

"""Many alphas on one model, in chunks that fit memory."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.api.arguments import check_model_and_solver, is_gaussian, parse_temperature
from alphamp.api.failures import raise_on_failure
from alphamp.api.inference import DEFAULT_SOLVER, solve
from alphamp.api.progress import progress_bar
from alphamp.discrete.beliefs import Beliefs
from alphamp.discrete.engine import Solver, message_shapes
from alphamp.factors.arrays import as_parameter
from alphamp.graph.model import DiscreteModel
from alphamp.numerics.primitives import is_traced

# Beyond this a CPU gains nothing, its caches overflow, and members wait longer for the slowest.
_LARGEST_CPU_CHUNK = 64


def sweep(
    graph: Any,
    alphas: ArrayLike | Mapping[str, ArrayLike],
    *,
    temperature: ArrayLike = 1.0,
    solver: Solver = DEFAULT_SOLVER,
    throw: bool = True,
    max_bytes: int = 2**30,
    progress: bool | None = None,
) -> Any:
    """`infer` at each of S alphas. Every field of the result gains a leading axis S.

    Args:
        graph: any model that `infer` takes.
        alphas: (S,), or a dict that gives every group (S,) or (S, F).
        temperature, solver, throw: as for `infer`.
        max_bytes: the working memory to aim for. The results come on top.
        progress: whether to show a bar; by default, on a terminal or in a notebook.
    """
    if is_gaussian(graph):
        return _sweep_gaussian(graph, alphas, temperature, solver, throw, max_bytes, progress)
    check_model_and_solver("sweep", graph, solver)
    temperature = parse_temperature(temperature)
    outcome, (alpha_values, temperatures) = _in_chunks(
        lambda alpha: solve(graph, alpha, temperature, solver, None, throw),
        *(alphas, (graph, temperature, solver), max_bytes // _member_bytes(graph), progress),
    )
    if throw:
        outcome = raise_on_failure(outcome)
    graphs = _repeated(graph, len(outcome.status))
    return Beliefs(**outcome._asdict(), graph=graphs, alphas=alpha_values, temperature=temperatures)


def _sweep_gaussian(
    model: Any,
    alphas: Any,
    temperature: Any,
    solver: Solver,
    throw: bool,
    max_bytes: int,
    progress: bool | None,
) -> Any:
    from alphamp.api import continuous

    continuous.check_arguments("sweep", model, None, temperature, solver)
    member_bytes = model.working_floats() * model.mean.itemsize
    outcome = _in_chunks(
        lambda alpha: continuous.solve(model, alpha, solver, None, throw),
        *(alphas, (model, solver), max_bytes // member_bytes, progress),
    )
    outcome = raise_on_failure(outcome, continuous.EXPLANATIONS) if throw else outcome
    return _repeated(model, len(outcome.status)).result(outcome)


def _in_chunks(
    solve_one: Callable, alphas: Any, inputs: Any, most: int, progress: bool | None
) -> Any:
    """`solve_one` mapped over the alphas, `most` at a time. It reads `inputs`."""
    if isinstance(alphas, Mapping):
        values: Any = {name: as_parameter(alpha, "alphas") for name, alpha in alphas.items()}
    else:
        values = as_parameter(alphas, "alphas")
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(values)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError(f"alphas needs one leading axis of positive length, not {sorted(lengths)}")
    ((count,),) = lengths
    if jax.default_backend() == "cpu":
        most = min(most, _LARGEST_CPU_CHUNK)
    chunk = math.ceil(count / math.ceil(count / max(1, most)))

    def run(indices: Any) -> Any:
        return jax.vmap(solve_one)(jax.tree.map(lambda leaf: leaf[indices], values))

    # The last chunk repeats its last alpha, so that it needs no compilation of its own.
    chunks = np.minimum(np.arange(math.ceil(count / chunk) * chunk), count - 1).reshape(-1, chunk)
    if is_traced((values, inputs)):
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:count], jax.lax.map(run, chunks))
    parts = []
    with progress_bar(count, "alpha", progress) as bar:
        for indices in chunks:
            parts.append(jax.block_until_ready(run(indices)))
            bar.update(min(chunk, count - bar.n))
    return jax.tree.map(lambda *xs: jnp.concatenate(xs)[:count], *parts)


def _repeated(model: Any, count: int) -> Any:
    """Views where possible: a long sweep must not hold a copy of the tables for each alpha."""
    return jax.tree.map(
        lambda leaf: (jnp if is_traced(leaf) else np).broadcast_to(leaf, (count, *leaf.shape)),
        model,
    )


def _member_bytes(graph: DiscreteModel) -> int:
    layout = graph.plan.layout
    # Each alpha has its own weights for each slot, and several arrays the size of the messages.
    weights = sum(math.prod(b.widths) * b.size * (2 * len(b.slots) + 1) for b in layout.blocks)
    messages = 8 * sum(map(math.prod, message_shapes(layout)))
    unary = graph.full_unary
    return ((weights + messages) * math.prod(graph.batch_shape) + 4 * unary.size) * unary.itemsize

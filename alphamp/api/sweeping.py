"""Many alphas on one model, in chunks that fit memory."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from alphamp.api.arguments import check_model_and_solver, is_gaussian, parse_temperature
from alphamp.api.failures import raise_on_failure
from alphamp.api.inference import DEFAULT_SOLVER, solve
from alphamp.api.progress import progress_bar
from alphamp.api.splitting import as_laid_out
from alphamp.discrete.potentials import LARGEST_ALPHA
from alphamp.discrete.sharing import beliefs_of
from alphamp.discrete.solving import Solver, message_shapes
from alphamp.factors.arrays import as_parameter
from alphamp.graph.model import DiscreteModel
from alphamp.numerics.meshes import member_axes
from alphamp.numerics.primitives import array_module, is_traced
from alphamp.solvers.converge import Converge

# Beyond this a CPU gains nothing, its caches overflow, and members wait longer for the slowest.
_LARGEST_CPU_CHUNK = 64
_MANY_STATES, _LARGE_MEMBER = 12, 2**20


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
        alphas: (S,), or a dict that gives every group (S,) or (S, F). If they are sharded
            along S, so are the results, and each device solves its own.
        temperature, solver, throw: as for `infer`.
        max_bytes: the working memory to aim for, on each device. The results come on top.
        progress: whether to show a bar; by default, on a terminal or in a notebook.
    """
    if is_gaussian(graph):
        return _sweep_gaussian(graph, alphas, temperature, solver, throw, max_bytes, progress)
    check_model_and_solver("sweep", graph, solver)
    graph, temperature = as_laid_out(graph, None), parse_temperature(temperature)
    member_bytes = _member_bytes(graph)
    outcome, (alpha_values, temperatures) = _in_chunks(
        lambda alpha: solve(graph, alpha, temperature, solver, None, throw),
        *(alphas, (graph, temperature, solver), max_bytes // member_bytes, progress),
        in_turn=_fills_a_cpu(graph, solver, member_bytes),
    )
    if throw:
        outcome = raise_on_failure(outcome)
    graphs = _repeated(graph, len(outcome.status))
    fields = outcome._asdict()
    return beliefs_of(graph)(**fields, graph=graphs, alphas=alpha_values, temperature=temperatures)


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
    solve_one: Callable,
    alphas: Any,
    inputs: Any,
    most: int,
    progress: bool | None,
    in_turn: bool = False,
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
    devices = _devices_sharing(jax.tree.leaves(values)[0])
    chunks = math.ceil(count / devices / max(1, most))
    run = (
        functools.partial(_in_turn, solve_one, inputs)
        if in_turn and devices == 1
        else jax.vmap(solve_one)
    )
    if chunks == 1:
        return run(values)
    values = _dealt(values, devices, chunks)
    if is_traced((values, inputs)):
        return _joined(jax.lax.map(run, values), devices, count)
    parts = []
    with progress_bar(count, "alpha", progress) as bar:
        for number in range(chunks):
            parts.append(jax.block_until_ready(run(_chunk(values, number))))
            bar.update(count * (number + 1) // chunks - count * number // chunks)
    return _joined(parts, devices, count)


def _in_turn(solve_one: Callable, inputs: Any, values: Any) -> Any:
    """`vmap`, one member after another."""
    if is_traced((values, inputs)):
        return jax.lax.map(solve_one, values)
    leaves, tree = jax.tree.flatten(jax.device_get(values))
    if not all((abs(x) <= LARGEST_ALPHA).all() for x in leaves):
        return jax.vmap(solve_one)(values)  # which reports a bad alpha as its member's status
    return _stacked([solve_one(tree.unflatten(own)) for own in zip(*leaves, strict=True)])


@jax.jit
def _stacked(parts: list) -> Any:
    return jax.tree.map(lambda *xs: jnp.stack(xs), *parts)


def _devices_sharing(alphas: jax.Array) -> int:
    """Along automatic axes, a traced array is taken to be sharded if it can be."""
    if not is_traced(alphas):
        return len(alphas) // alphas.sharding.shard_shape(alphas.shape)[0]
    sharding = jax.typeof(alphas).sharding
    share = sharding.shard_shape(alphas.shape)[0] if sharding.mesh.explicit_axes else len(alphas)
    automatic = (sharding.mesh.shape[name] for name in member_axes(sharding.mesh, share))
    return len(alphas) // share * math.prod(automatic)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _dealt(values: Any, devices: int, chunks: int) -> Any:
    """With a leading axis of chunks, each of which has some of every device's alphas."""

    def dealt(x: jax.Array) -> jax.Array:
        x = x.reshape(devices, -1, *x.shape[1:])
        # The last chunk repeats its last alpha, so that it needs no compilation of its own.
        x = jnp.concatenate([x, *[x[:, -1:]] * (-x.shape[1] % chunks)], axis=1)
        return jax.lax.collapse(x.reshape(devices, chunks, -1, *x.shape[2:]).swapaxes(0, 1), 1, 3)

    return jax.tree.map(dealt, values)


@jax.jit
def _chunk(values: Any, number: jax.Array) -> Any:
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, number, keepdims=False), values)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _joined(parts: Any, devices: int, count: int) -> Any:
    """The inverse of `_dealt`, for results with an axis of chunks or a list of them."""

    def joined(x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), devices, x.shape[1] // devices, *x.shape[2:]).swapaxes(0, 1)
        return jax.lax.collapse(jax.lax.collapse(x, 1, 3)[:, : count // devices], 0, 2)

    return jax.tree.map(joined, _stacked(parts) if isinstance(parts, list) else parts)


def _repeated(model: Any, count: int) -> Any:
    """Views where possible: a long sweep must not hold a copy of the tables for each alpha."""
    return jax.tree.map(lambda x: array_module(x).broadcast_to(x, (count, *x.shape)), model)


def _fills_a_cpu(graph: DiscreteModel, solver: Solver, member_bytes: int) -> bool:
    """Whether a batch would only crowd the cache, and make its members wait for the slowest.

    A fixed number of steps on few states gains from a batch at any size.
    """
    may_lose = isinstance(solver, Converge) or graph.full_unary.shape[-1] >= _MANY_STATES
    return may_lose and member_bytes >= _LARGE_MEMBER and jax.default_backend() == "cpu"


def _member_bytes(graph: DiscreteModel) -> int:
    layout = graph.plan.layout
    # Each alpha has its own weights for each slot, and several arrays the size of the messages.
    weights = sum(math.prod(b.widths) * b.size * (2 * len(b.slots) + 1) for b in layout.blocks)
    messages = 8 * sum(map(math.prod, message_shapes(layout)))
    unary = graph.full_unary
    return ((weights + messages) * math.prod(graph.batch_shape) + 4 * unary.size) * unary.itemsize

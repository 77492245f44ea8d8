"""Questions to a junction tree: answered in NumPy if all is concrete, and otherwise in JAX."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.discrete.junction import device, host, levels
from alphamp.discrete.junction.backtracking import backtrack
from alphamp.discrete.junction.plan import MOST_BYTES_COMPILED, Plan, plan_for, standing_plan
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.wiring import take
from alphamp.numerics.elementary import larger
from alphamp.numerics.folding import fold
from alphamp.numerics.lanewise import lanewise
from alphamp.numerics.means import logsumexp
from alphamp.numerics.meshes import mesh_jit
from alphamp.numerics.primitives import is_traced, materialise, on_device
from alphamp.numerics.sentinels import DEAD, DEAD_BELOW, is_dead

UNARIES = 0  # the first family; group n is family n + 1

# On a CPU, chunks of a batch are long enough to vectorise and, if they can be, fit the cache.
_CACHE_BYTES = 2**24
_FEWEST_CPU_LANES, _MOST_CPU_LANES = 16, 256


class Query(NamedTuple):
    families: tuple[int, ...] = ()  # whose beliefs are wanted; if none, assignments are
    maximising: bool = False


class Answer(NamedTuple):
    total: Any  # log Z, or the largest log-potential; dead if Z = 0, and NaN for invalid input
    # For each family, padded log beliefs with a total of 0; or else (variables, draws) states.
    found: Sequence[Any]


def checked_plan(graph: FactorGraph, max_bytes: float, traced: bool, repeated: bool) -> Plan:
    """Raises `TooWideError` before any table is made."""
    if traced:
        max_bytes = min(max_bytes, MOST_BYTES_COMPILED)
    return plan_for(graph, max_bytes, repeated).check()


def ask(graph: FactorGraph, query: Query, max_bytes: float) -> Answer:
    parameters = (graph.full_unary, *graph.tables)
    traced = is_traced(parameters)
    standing = None if traced else standing_plan(graph.structure, max_bytes)
    plan = standing or checked_plan(graph, max_bytes, traced, repeated=traced)
    return answer(plan, query, parameters)


def draw(graph: FactorGraph, key: jax.Array, count: int, max_bytes: float) -> Answer:
    parameters = (graph.full_unary, *graph.tables)
    # Samples depend on the elimination order, which must not change under jit.
    standing = standing_plan(graph.structure, max_bytes)
    plan = standing or checked_plan(graph, max_bytes, is_traced((parameters, key)), repeated=False)
    uniforms = jax.random.uniform(key, (graph.states.size, count), parameters[0].dtype)
    return answer(plan, Query(), parameters, uniforms)


def answer(plan: Plan, query: Query, parameters: tuple, uniforms: Any = None) -> Answer:
    """`parameters` are the unary and the tables. (variables, draws) `uniforms` draw samples."""
    run = _on_device if is_traced((parameters, uniforms)) else _on_host
    return run(plan, query, parameters, uniforms)


def _on_host(plan: Plan, query: Query, parameters: tuple, uniforms: Any) -> Answer:
    pool = np.concatenate([np.asarray(x).ravel() for x in parameters], dtype=np.float64)
    leaves = pool[plan.addresses(range(len(parameters)))]
    valid = leaves < np.inf
    program, runner = plan.program(query.families), levels.Run if plan.is_standing else host.Run
    run = runner(program, np.where(valid, leaves, 0), plan.leaf_sizes, query.maximising)
    found = _read(plan, query, run, None if uniforms is None else np.asarray(uniforms)[..., None])
    return Answer(np.float64(run.total if valid.all() else np.nan), [x[..., 0] for x in found])


@functools.partial(mesh_jit, static_argnums=(0, 1))
def _on_device(plan: Plan, query: Query, parameters: tuple, uniforms: jax.Array | None) -> Answer:
    dtype = jnp.result_type(*parameters)
    parameters = parameters if query.families else jax.lax.stop_gradient(parameters)
    pool = jnp.concatenate([jnp.zeros(0, dtype), *(x.ravel() for x in parameters[1:])])

    def solve(unary: jax.Array, pool: jax.Array, uniforms: Any = None) -> list[jax.Array]:
        sources = ((unary, range(1)), (pool, range(1, len(parameters))))
        leaves = [take(x, plan.addresses(families), 0) for x, families in sources if len(x)]
        run = device.Run(plan.program(query.families), leaves, plan.leaf_sizes, query.maximising)
        valid = functools.reduce(jnp.logical_and, (jnp.all(x < jnp.inf, axis=0) for x in leaves))
        found = _read(plan, query, run, uniforms)
        return [jnp.where(valid, run.total, jnp.nan), *found]

    results = [jax.ShapeDtypeStruct(plan.families[n].shape, dtype) for n in query.families]
    draws = (len(plan.counts), 1) if uniforms is None else uniforms.shape
    results = (
        jax.ShapeDtypeStruct((), dtype),
        *(results or [jax.ShapeDtypeStruct(draws, "int32")]),
    )
    arrays = [parameters[0].astype(dtype).ravel(), pool, *([] if uniforms is None else [uniforms])]
    total, *found = lanewise(solve, arrays, results, _most_lanes(plan, dtype))
    return Answer(total, found)


def _most_lanes(plan: Plan, dtype: np.dtype) -> int:
    lane_bytes = plan.cost.bytes * dtype.itemsize // 4
    lanes = plan.max_bytes // lane_bytes
    if jax.default_backend() == "cpu":
        lanes = min(lanes, max(_FEWEST_CPU_LANES, _CACHE_BYTES // lane_bytes), _MOST_CPU_LANES)
    return 1 << int(math.log2(max(1, lanes)))


def _read(plan: Plan, query: Query, run: host.Run | levels.Run | device.Run, uniforms: Any) -> list:
    """What `Answer.found` holds, with a last axis of lanes."""
    if not query.families:
        buffer, starts = run.buffer()
        uniforms = None if uniforms is None else uniforms[np.array(plan.order.variables)]
        chosen = backtrack(plan.program(()), buffer.reshape(len(buffer), -1), starts, uniforms)
        # Programs number only the possible states, and the variables in their own order.
        states = np.argsort(~plan.possible, axis=1, kind="stable").astype(np.int32)
        states = states if isinstance(chosen, np.ndarray) else jnp.asarray(states)
        return [states[np.arange(len(states))[:, None, None], chosen[plan.rank]]]

    beliefs, found = run.beliefs(), []
    beliefs = beliefs[:, None] if beliefs.ndim == 1 else materialise(jnp.asarray(beliefs))
    for number, places in zip(query.families, plan.places(query.families), strict=True):
        logs = _normalised(beliefs, places, query.maximising)
        found.append(logs.reshape(*plan.families[number].shape, beliefs.shape[1]))
    return found


def _normalised(beliefs: Any, places: np.ndarray, maximising: bool) -> Any:
    """The beliefs at (leaves, entries) places, where -1 is padding, less each leaf's total."""
    real = places[..., None] >= 0
    if isinstance(beliefs, np.ndarray):
        logs = np.where(real, beliefs[places], DEAD)
        peaked = logs - logs.max(axis=1, keepdims=True)
        rest = 0 if maximising else np.log(np.exp(peaked).sum(axis=1, keepdims=True))
        return np.where(is_dead(logs), DEAD, peaked - rest)  # pyright: ignore[reportArgumentType]
    logs = materialise(jnp.where(real, take(beliefs, np.maximum(places, 0), 0), DEAD))
    peaked = logs - materialise(fold(larger, logs, 1))
    rest = 0 if maximising else materialise(logsumexp(peaked, 1))
    return jnp.where(is_dead(logs), DEAD, peaked - rest)


def is_usable(total: Any) -> Any:
    return (total >= DEAD_BELOW) & (total < np.inf)


def result_dtype(graph: FactorGraph) -> np.dtype:
    return np.result_type(*(x.dtype for x in jax.tree.leaves((graph.full_unary, graph.groups))))


def result_array(values: Any, graph: FactorGraph) -> jax.Array:
    """Floats in the dtype of the graph's results. The host's are moved without a compilation."""
    if is_traced(values):
        return values
    return on_device(np.asarray(values, result_dtype(graph)))

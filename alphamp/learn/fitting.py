"""A small optax loop."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from alphamp.api.failures import EXPLANATIONS
from alphamp.api.progress import progress_bar
from alphamp.divergences.fitting.target import Program
from alphamp.graph.placing import placed
from alphamp.numerics.modules import one_line
from alphamp.solvers.implicit import BACKWARD_FAILURE

_ADAM = optax.adam(0.01)


class Fit(NamedTuple):
    model: Any
    losses: np.ndarray  # before each step

    def __repr__(self) -> str:
        return one_line(self)


class TrainingError(RuntimeError):
    """Training stopped. `fit` holds the model as it was before the step that failed."""

    def __init__(self, message: str, fit: Fit) -> None:
        super().__init__(message)
        self.fit = fit


def fit(
    model: Any,
    loss: Callable[[Any, Any], jax.Array],
    data: Any = None,
    *,
    steps: int,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    key: jax.Array | None = None,
    trainable: Any = eqx.is_inexact_array,
    progress: bool | None = None,
) -> Fit:
    """Minimise `loss(model, data)` over the model's float arrays.

    Args:
        model: any pytree.
        loss: gives one number.
        data: a pytree of arrays, such as a `Stack` with its labels. If they are sharded along
            their first axis, each device works on its own rows.
        steps: the number of updates.
        optimizer: by default Adam at a rate of 0.01. Line searches such as `optax.lbfgs()` work.
        batch_size: if set, each step sees that many rows of the data, reshuffled each epoch.
        key: for the shuffling; a fixed one by default.
        trainable: an Equinox filter that selects what to train.
        progress: whether to show a bar; by default, on a terminal or in a notebook.

    Raises:
        TrainingError: a solve failed, or the loss or an update was not finite.
    """
    optimizer = optimizer or _ADAM
    parameters, fixed = eqx.partition(model, trainable)
    if not jax.tree.leaves(parameters):
        raise ValueError("the model has no float array to train")
    # Weak types would turn strong at the first update, and compile the step again.
    parameters = jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), parameters)
    # Hard zeros are not parameters: weight decay or a norm would turn them into NaN.
    is_zero = jax.tree.map(jnp.isneginf, parameters)
    parameters = jax.tree.map(lambda zero, x: jnp.where(zero, 0, x), is_zero, parameters)

    data = jax.tree.map(lambda x: jnp.asarray(x) if eqx.is_array(x) else x, data)
    batches = _batches(data, batch_size, jax.random.key(0) if key is None else key)
    state, losses = optimizer.init(parameters), []
    shardings = tuple(map(_mesh_sharding, jax.tree.leaves(data)))
    if mesh := next((own.mesh for own in shardings if own), None):
        # Where the first update leaves them, so that the step compiles once.
        parameters, state = jax.tree.map(lambda x: _on_mesh(x, mesh), (parameters, state))

    def so_far() -> Fit:
        return Fit(_assembled(parameters, is_zero, fixed), np.array(losses))

    known = None
    with progress_bar(steps, "step", progress) as bar:
        for number, rows in zip(range(steps), batches, strict=False):
            known = known or _Loss.of(loss, parameters, (is_zero, fixed), data, rows, shardings)
            try:
                updated, state, value, finite = _step(
                    known, optimizer, parameters, state, (is_zero, fixed), data, rows, shardings
                )
            except eqx.EquinoxRuntimeError as error:
                causes = (*EXPLANATIONS.values(), BACKWARD_FAILURE)
                cause = next((text for text in causes if text in str(error)), str(error))
                raise TrainingError(f"at step {number}, {cause}", so_far()) from error
            if not finite:
                raise TrainingError(
                    f"at step {number} the loss ({value}) or its gradient is not finite: look for "
                    "labels that the model forbids, or lower the learning rate",
                    so_far(),
                )
            parameters = updated
            losses.append(float(value))
            bar.set_postfix(loss=losses[-1], refresh=False)
            bar.update()
    return so_far()


def _assembled(parameters: Any, is_zero: Any, fixed: Any) -> Any:
    restored = jax.tree.map(lambda zero, x: jnp.where(zero, -jnp.inf, x), is_zero, parameters)
    return eqx.combine(restored, fixed)


def _value(
    loss: Callable, parameters: Any, constants: tuple, data: Any, rows: Any, shardings: tuple
) -> jax.Array:
    if rows is not None:
        leaves, tree = jax.tree.flatten(data)
        data = tree.unflatten(map(functools.partial(_rows_of, rows), leaves, shardings))
    return loss(_assembled(parameters, *constants), data)


@dataclasses.dataclass(frozen=True)
class _Loss:
    """Compared by what it computes, so a step is reused unless something that it reads changed."""

    program: Hashable
    constants: Hashable
    function: Callable = dataclasses.field(compare=False)
    arrays: Any = dataclasses.field(compare=False)  # kept alive, so that their ids stay their own

    @staticmethod
    def of(function: Callable, *arguments: Any) -> "_Loss":
        traced = eqx.filter_make_jaxpr(functools.partial(_value, function))(*arguments)[0]
        constants = (
            id(x) if isinstance(x, jax.Array) else hashlib.sha256(np.asarray(x).tobytes()).digest()
            for x in traced.consts
        )
        return _Loss(Program(traced.jaxpr), tuple(constants), function, traced.consts)


@eqx.filter_jit
def _step(
    loss: _Loss,
    optimizer: optax.GradientTransformation,
    parameters: Any,
    state: Any,
    constants: tuple,
    data: Any,
    rows: Any,
    shardings: tuple,
) -> tuple:
    def objective(parameters: Any) -> jax.Array:
        return _value(loss.function, parameters, constants, data, rows, shardings)

    value, grad = jax.value_and_grad(objective)(parameters)
    updates, state = optax.with_extra_args_support(optimizer).update(
        grad, state, parameters, value=value, grad=grad, value_fn=objective
    )
    finite = [jnp.isfinite(x).all() for x in jax.tree.leaves((value, updates))]
    return optax.apply_updates(parameters, updates), state, value, jnp.stack(finite).all()


def _mesh_sharding(x: Any) -> jax.NamedSharding | None:
    sharding = getattr(x, "sharding", None)
    return sharding if isinstance(sharding, jax.NamedSharding) else None


def _on_mesh(x: Any, mesh: Any) -> Any:
    return x if _mesh_sharding(x) or not eqx.is_array(x) else placed(x, mesh, jax.P())


def _rows_of(rows: jax.Array, x: jax.Array, sharding: jax.NamedSharding | None) -> jax.Array:
    """A batch is sharded as the data are, if the devices divide it, and otherwise replicated."""
    if sharding is None:
        return x[rows]
    if len(rows) % (len(x) // sharding.shard_shape(x.shape)[0]):
        sharding = sharding.update(spec=jax.P())
    if sharding.mesh.explicit_axes:
        return x.at[rows].get(out_sharding=sharding)
    return jax.lax.with_sharding_constraint(x[rows], sharding)


def _batches(data: Any, batch_size: int | None, key: jax.Array) -> Iterator[np.ndarray | None]:
    """Row numbers for each step. An epoch's remainder leads the next, so every batch is full."""
    if batch_size is None:
        while True:
            yield None
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(data)}
    if len(lengths) != 1 or lengths & {(), (0,)} or batch_size < 1:
        raise ValueError(
            f"batches need batch_size > 0 and data with one leading axis, not {sorted(lengths)}"
        )
    ((count,),) = lengths
    size, waiting = min(batch_size, count), np.zeros(0, np.int32)
    while True:
        if len(waiting) < size:
            key, shuffle = jax.random.split(key)
            waiting = np.concatenate([waiting, jax.random.permutation(shuffle, count)])
        yield waiting[:size]
        waiting = waiting[size:]

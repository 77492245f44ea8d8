"""A small optax loop."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from alphamp.api.failures import EXPLANATIONS
from alphamp.api.progress import progress_bar
from alphamp.numerics.modules import one_line
from alphamp.solvers.implicit import BACKWARD_FAILURE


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
        data: a pytree of arrays, such as a `Stack` with its labels.
        steps: the number of updates.
        optimizer: by default Adam at a rate of 0.01. Line searches such as `optax.lbfgs()` work.
        batch_size: if set, each step sees that many rows of the data, reshuffled each epoch.
        key: for the shuffling; a fixed one by default.
        trainable: an Equinox filter that selects what to train.
        progress: whether to show a bar; by default, on a terminal or in a notebook.

    Raises:
        TrainingError: a solve failed, or the loss or an update was not finite.
    """
    transform = optax.with_extra_args_support(optimizer or optax.adam(0.01))
    parameters, fixed = eqx.partition(model, trainable)
    if not jax.tree.leaves(parameters):
        raise ValueError("the model has no float array to train")
    # Weak types would turn strong at the first update, and compile the step again.
    parameters = jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), parameters)
    # Hard zeros are not parameters: weight decay or a norm would turn them into NaN.
    is_zero = jax.tree.map(jnp.isneginf, parameters)
    parameters = jax.tree.map(lambda zero, x: jnp.where(zero, 0, x), is_zero, parameters)

    def assembled(parameters: Any, is_zero: Any, fixed: Any) -> Any:
        restored = jax.tree.map(lambda zero, x: jnp.where(zero, -jnp.inf, x), is_zero, parameters)
        return eqx.combine(restored, fixed)

    @eqx.filter_jit
    def step(parameters: Any, state: Any, constants: tuple, data: Any, rows: Any) -> tuple:
        batch = data if rows is None else jax.tree.map(lambda x: x[rows], data)

        def objective(parameters: Any) -> jax.Array:
            return loss(assembled(parameters, *constants), batch)

        value, grad = jax.value_and_grad(objective)(parameters)
        updates, state = transform.update(
            grad, state, parameters, value=value, grad=grad, value_fn=objective
        )
        finite = [jnp.isfinite(x).all() for x in jax.tree.leaves((value, updates))]
        return optax.apply_updates(parameters, updates), state, value, jnp.stack(finite).all()

    data = jax.tree.map(lambda x: jnp.asarray(x) if eqx.is_array(x) else x, data)
    batches = _batches(data, batch_size, jax.random.key(0) if key is None else key)
    state, losses = transform.init(parameters), []

    def so_far() -> Fit:
        return Fit(assembled(parameters, is_zero, fixed), np.array(losses))

    with progress_bar(steps, "step", progress) as bar:
        for number, rows in zip(range(steps), batches, strict=False):
            try:
                updated, state, value, finite = step(
                    parameters, state, (is_zero, fixed), data, rows
                )
            except eqx.EquinoxRuntimeError as error:
                known = (*EXPLANATIONS.values(), BACKWARD_FAILURE)
                cause = next((text for text in known if text in str(error)), str(error))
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

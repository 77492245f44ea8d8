"""Messages from an earlier solve, made safe to start from."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from alphamp.discrete.form import Messages
from alphamp.discrete.potentials import Potentials, all_of
from alphamp.graph.model import Compiled
from alphamp.numerics.sentinels import DEAD

# How far past the tables' range a message may lie and still be trusted on other parameters.
_MARGIN = 10.0


def same_parameters(old: Sequence[jax.Array], new: Sequence[jax.Array]) -> jax.Array:
    return all_of([jnp.array_equal(a, b, equal_nan=True) for a, b in zip(old, new, strict=True)])


class WarmStart(NamedTuple):
    messages: Messages
    parameters: list[jax.Array]  # the unary and the tables that they were computed for

    def is_for(self, compiled: Compiled) -> jax.Array:
        return same_parameters(self.parameters, compiled.parameters)

    def for_model(self, compiled: Compiled, potentials: Potentials) -> Messages:
        """The messages, less any verdict of "impossible" if the parameters have changed.

        Around a cycle of hard constraints such a verdict supports itself, so it would outlive the
        evidence that caused it.
        """
        unchanged, depth = self.is_for(compiled), potentials.widest_span + _MARGIN
        cleaned = []
        for message in self.messages:
            top = potentials.layout.rows.max(message)
            cleaned.append(jnp.where(unchanged | (top - message <= depth), message, top))
        return tuple(cleaned)


@jax.jit
def start_at(
    compiled: Compiled, assignment: jax.Array, is_wanted: jax.Array, given: WarmStart | None
) -> WarmStart:
    """Messages that put all belief on one assignment, unless the given ones are for this model."""
    compiled = jax.lax.stop_gradient(compiled)
    layout, unary, parameters = compiled.layout, compiled.unary, compiled.parameters
    state = jnp.where(is_wanted, assignment, -1).reshape(-1, 1)
    logs = jnp.where((state < 0) | (state == jnp.arange(unary.shape[-1])), 0, DEAD)
    logs = layout.rows.oriented(logs.astype(jnp.result_type(*parameters)))
    linked = zip(layout.classes[: layout.linked], layout.split_variables(logs, DEAD), strict=False)
    start = WarmStart(
        tuple(c.wiring.spread(x, layout.rows.row_axis) for c, x in linked), parameters
    )
    if given is None:
        return start
    keeps = ~is_wanted | given.is_for(compiled)
    return jax.tree.map(lambda old, new: jnp.where(keeps, old, new), given, start)

"""Messages from an earlier solve, made safe to start from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from alphamp.discrete.form import Messages
from alphamp.discrete.potentials import Potentials, all_of
from alphamp.graph.model import Compiled

# How far past the tables' range a message may lie and still be trusted on other parameters.
_MARGIN = 10.0


class WarmStart(NamedTuple):
    messages: Messages
    parameters: tuple[jax.Array, ...]  # the unary and the tables that they were computed for

    def for_model(self, compiled: Compiled, potentials: Potentials) -> Messages:
        """The messages, less any verdict of "impossible" if the parameters have changed.

        Around a cycle of hard constraints such a verdict supports itself, so it would outlive the
        evidence that caused it.
        """
        pairs = zip(self.parameters, (compiled.unary, *compiled.tables), strict=True)
        unchanged = all_of([jnp.array_equal(old, new, equal_nan=True) for old, new in pairs])
        depth = potentials.widest_span + _MARGIN
        cleaned = []
        for message in self.messages:
            top = potentials.layout.rows.max(message)
            cleaned.append(jnp.where(unchanged | (top - message <= depth), message, top))
        return tuple(cleaned)

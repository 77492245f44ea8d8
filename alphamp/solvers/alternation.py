"""A problem whose two halves hear only from each other, iterated on the first half alone."""

import jax
import jax.numpy as jnp

from alphamp.numerics.primitives import materialise
from alphamp.solvers.problem import Policy, Problem, State


class Alternation(Problem):
    """One update is a sequential sweep. Each turn reads half of the whole problem's update, and
    the compiler drops the rest, so the sweep costs one parallel step.
    """

    whole: Problem

    @property
    def may_drift(self) -> bool:
        return self.whole.may_drift

    def completed(self, x: State, anchor: State, weights: State) -> State:
        """Both halves, the second as the first would have it."""
        # Each factor sends one message to each half, so they have one shape.
        return x[0], materialise(self.whole.anchored((x[0], x[0]), anchor, weights)[0][1])

    def settled(self, x: State) -> State:
        """`completed`, without a pull toward any anchor."""
        anchor, weights = jax.tree.map(jnp.zeros_like, (self._anchor_shapes(x), self.excess()))
        return self.completed(x, anchor, weights)

    def _anchor_shapes(self, x: State) -> State:
        return jax.eval_shape(self.whole.anchor, (x[0], x[0]))

    def anchored(self, x: State, anchor: State, weights: State) -> tuple[State, State]:
        updated, own = self.whole.anchored(self.completed(x, anchor, weights), anchor, weights)
        return updated[:1], own

    def update(self, x: State) -> State:
        return self.whole.update(self.settled(x))[:1]

    def anchor(self, x: State) -> State:
        return self.whole.anchor(self.settled(x))

    def excess(self) -> State:
        return self.whole.excess()

    def residual(self, x: State, updated: State) -> jax.Array:
        return self.whole.residual(x, updated)

    def summary(self, x: State) -> State:
        return self.whole.summary(self.settled(x))

    def summary_from(self, anchor: State, x: State) -> State:
        return self.whole.summary_from(anchor, x)

    def discrepancy(self, x: State, updated: State) -> State:
        return self.whole.discrepancy(x, updated)

    def policy(self) -> Policy:
        return self.whole.policy()

"""The steps between two tests: all entries at once, colour by colour, or side by side."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from alphamp.numerics.primitives import materialise
from alphamp.solvers.ladder import Rung
from alphamp.solvers.loops import repeat_while
from alphamp.solvers.problem import Problem, State, damp


class Image(NamedTuple):
    """What one evaluation finds at a state."""

    updated: State
    anchor: State
    rest: State = ()  # the part of the problem's state that follows from the iterated part


def select(flag: jax.Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), chosen, other)


def sweeper_for(problem: Problem) -> "Sweeper":
    return Alternator(problem) if problem.alternates else Sweeper(problem)


class Sweeper:
    """A sequential sweep is a parallel update for each colour, which only that colour keeps."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.colours = problem, problem.colours()
        self.count = problem.policy().colours

    def iterated(self, x: State) -> State:
        return x

    def whole(self, x: State, image: Image) -> State:
        return x

    def image(self, x: State, anchor: State, weights: State) -> Image:
        return Image(*self.problem.anchored(x, anchor, weights))

    def image_like(self, x: State, anchor: State) -> Image:
        return Image(x, anchor)

    def _turns(self, rung: Rung) -> Any:
        return 1 if self.colours is None else jnp.minimum(self.count, rung.colour_bits + 1)

    def turned(self, x: State, updated: State, rung: Rung, turn: jax.Array) -> State:
        """`x` after one turn; as it is if `turn` is negative."""
        damped = damp(x, updated, rung.damping)
        if self.colours is None:
            return select(turn >= 0, damped, x)
        turns = self._turns(rung)
        colour = turns - 1 - turn % turns if self.problem.sweeps_backward else turn % turns
        colour = jnp.where(turn >= 0, colour, -1)
        return jax.tree.map(
            lambda own, new, old: jnp.where(own & rung.colour_bits == colour, new, old),
            *(self.colours, damped, x),
        )

    def swept(
        self,
        x: State,
        anchor: State,
        weights: State,
        rung: Rung,
        taken: jax.Array,
        sweeps: jax.Array,
        buffers: Image,
    ) -> tuple[State, Image]:
        """The state after the sweeps, of which some turns are `taken`, and its image."""
        turns = sweeps * self._turns(rung)

        def step(carry: tuple) -> tuple[jax.Array, tuple]:
            x, image, turn = carry
            is_due = (turn >= taken) & (turn < turns)
            x = self.turned(x, image.updated, rung, jnp.where(is_due, turn, -1))
            return turn + 1 < turns, (x, self.image(x, anchor, weights), turn + 1)

        return repeat_while(step, (x, buffers, taken - 1))[:2]


class Alternator(Sweeper):
    """Iterates the first half alone, through the second.

    Each turn reads half of an update and the compiler drops the rest, so a sequential sweep costs
    one parallel step.
    """

    def iterated(self, x: State) -> State:
        return x[:1]

    def whole(self, x: State, image: Image) -> State:
        return (*x, *image.rest)

    def image(self, x: State, anchor: State, weights: State) -> Image:
        # The halves have one shape, and the second's update does not read the second.
        rest = (materialise(self.problem.anchored((*x, *x), anchor, weights)[0][1]),)
        updated, own = self.problem.anchored((*x, *rest), anchor, weights)
        return Image(updated[:1], own, rest)

    def image_like(self, x: State, anchor: State) -> Image:
        return Image(x[:1], anchor, x[1:])

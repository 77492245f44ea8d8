"""The noisy OR."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.kind import Extent, Hidden, Kind
from alphamp.factors.logic import Or
from alphamp.factors.masses import Mass
from alphamp.factors.weights import Weigh
from alphamp.numerics.primitives import array_module, is_traced

# The short form holds only for plain sums. Otherwise the table serves, up to this many inputs.
MAX_TABULATED_INPUTS = 12


class NoisyOr(Or):
    """P(output | inputs): each input that is 1 turns the output on with its own probability.

    Args:
        inputs: (F, n) binary variables; -1 pads a short row.
        output: (F,) binary variables.
        strength: (n,) or (F, n), the probability that an input alone turns the output on.
        leak: a scalar or (F,), the probability that it is on without any.
    """

    ranks: ClassVar[dict[str, int]] = {"strength": 1}
    odds = None
    strength: jax.Array
    leak: jax.Array

    def __init__(
        self, inputs: ArrayLike, output: ArrayLike, strength: ArrayLike, leak: ArrayLike = 0.0
    ) -> None:
        super().__init__(inputs, output, strength=strength, leak=leak)

    def problem(self, counts: np.ndarray) -> str | None:
        shape = (len(counts), counts.shape[1] - 1)
        if self.strength.shape not in (shape, shape[1:]):
            return f"strength has shape {self.strength.shape}, but must have {shape[1:]} or {shape}"
        return super().problem(counts)

    def is_valid(self) -> dict[str, Any]:
        arrays = ((name, array_module(x).asarray(x)) for name, x in self.parameters())
        return {name: (x >= 0) & (x <= 1) for name, x in arrays}

    def requirement(self, parameter: str) -> str:
        return "a probability"

    def check_power(self, alpha: Any, temperature: Any) -> None:
        settings = jax.tree.leaves((alpha, temperature))
        is_plain = not is_traced(settings) and all((np.asarray(x) == 1).all() for x in settings)
        if not is_plain and (inputs := self.strength.shape[-1]) > MAX_TABULATED_INPUTS:
            raise ValueError(
                f"a NoisyOr of {inputs} inputs needs a constant alpha and temperature of 1; "
                f"other settings use its table, up to {MAX_TABULATED_INPUTS} inputs"
            )

    @property
    def _by_input(self) -> jax.Array:
        return jnp.atleast_2d(self.strength).T

    def log_potential(self, states: jax.Array) -> jax.Array:
        misses = _log_complement(self.strength)
        off = jnp.where(jnp.moveaxis(states[1:], 0, -1) > 0, misses, 0).sum(-1)
        off += _log_complement(self.leak)
        return jnp.where(states[0] > 0, _log(-jnp.expm1(off)), off)

    def score(self, value: Any, output: Any) -> Any:
        alone = jnp.where(output > 0, _log(self.leak), _log_complement(self.leak))
        return jnp.where(value > 0, jnp.where(output > 0, 0, -jnp.inf), alone)

    def extent(self, states: int, arity: int) -> Extent:
        causes = jnp.broadcast_arrays(self._by_input, self.leak)
        causes = jnp.concatenate([causes[0], causes[1][:1]])
        off, on = (jnp.nan_to_num(f(causes), neginf=0) for f in (_log_complement, _log))
        return Extent(0.0, -jnp.minimum(off.sum(0), on.min(0)), True)

    def messages(self, cavities: Mass, weigh: Weigh) -> Mass:
        if not weigh.is_plain and cavities.shape[1] - 1 <= MAX_TABULATED_INPUTS:
            return Kind.messages(self, cavities, weigh)
        hit, miss = (weigh.more(f(self._by_input)) for f in (_log, _log_complement))
        off, on = cavities[:1, 1:], cavities[1:, 1:]
        causes = (off + on * miss).joined(on * hit)
        sent = super().messages(cavities[:, :1].joined(causes, axis=1).stored(), weigh)
        off, on = sent[:1, 1:], sent[1:, 1:]
        return sent[:, :1].joined(off.joined(off * miss + on * hit), axis=1)

    def hidden(self, states: np.ndarray, summing: bool) -> Hidden | None:
        """The OR's chain, over one more variable an input: whether it took effect."""
        if len(states) - 1 > MAX_TABULATED_INPUTS and not summing:
            raise ValueError(
                f"a NoisyOr of {len(states) - 1} inputs has no short form for maxima or entropies, "
                f"and its table serves up to {MAX_TABULATED_INPUTS} inputs"
            )
        if not summing or len(states) - 1 <= MAX_TABULATED_INPUTS:
            return None
        plain = super().hidden(states, summing)
        assert plain is not None
        arity, count = len(states), len(plain.states)
        effects = arity + count + np.arange(arity - 1)
        renamed = np.concatenate([[0], effects, arity + np.arange(count)])
        on = jnp.stack([_log_complement(self._by_input), _log(self._by_input)], axis=-1)
        links = jnp.stack([jnp.broadcast_to(jnp.array([0, -jnp.inf], on.dtype), on.shape), on], -2)
        pieces = [(renamed[places], tables) for places, tables in plain.pieces]
        pieces.append((np.stack([np.arange(1, arity), effects], axis=1), links))
        return Hidden(np.full(count + arity - 1, 2), pieces)


def _log(p: jax.Array) -> jax.Array:
    return jnp.where(p == 0, -jnp.inf, jnp.log(jnp.where(p == 0, 1, p)))


def _log_complement(p: jax.Array) -> jax.Array:
    return jnp.where(p == 1, -jnp.inf, jnp.log1p(-jnp.where(p == 1, 0, p)))

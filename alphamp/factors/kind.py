"""The base of every factor kind that is not a plain table."""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from alphamp.factors.arrays import FrozenIndices, as_parameter
from alphamp.factors.group import FactorGroup
from alphamp.factors.listing import listed_messages
from alphamp.factors.masses import Mass
from alphamp.factors.weights import Weigh
from alphamp.numerics.modules import with_fields
from alphamp.numerics.primitives import array_module
from alphamp.numerics.sentinels import is_dead

# One factor's table, where a kind has no shorter form.
MAX_TABLE_ENTRIES = 2**16


class Extent(NamedTuple):
    """Of each factor's finite log-potentials, or one value for all. Bounds will do."""

    top: Any
    span: Any
    has_zeros: Any  # a Python True says that there always are


class Hidden(NamedTuple):
    """A kind as small tables. Each factor brings the same number of auxiliary variables."""

    states: np.ndarray  # of one factor's auxiliary variables
    # Each is (places, tables): (m, arity) columns of the scopes followed by the auxiliary
    # variables, and (m, F or 1, K1, ..) log-potentials.
    pieces: list[tuple[np.ndarray, Any]]


class Kind(FactorGroup):
    """A group of factors with a formula in place of a table.

    A subclass declares its parameters as fields, and defines `log_potential`. With that alone it
    works everywhere, as its table. `messages` and `extent` make `infer` follow its structure.

    A parameter is a scalar, or has the rank that `ranks` gives it. With one more axis in front, of
    length F, each factor has its own.
    """

    ranks: ClassVar[dict[str, int]] = {}
    arity: ClassVar[int | None] = None
    most_states: ClassVar[int | None] = None
    # If set, -1 may pad a short scope, and counts as a variable that is fixed in this state.
    neutral: ClassVar[int | None] = None
    # The parameter whose slopes are the factor marginals. If None, those are the slots' marginals.
    statistic: ClassVar[str | None] = None
    # For binary constraints, `messages` at alpha = 1 between (slots, factors) log-odds.
    odds: ClassVar[Callable[[jax.Array], jax.Array] | None] = None

    def __init__(self, scopes: ArrayLike | FrozenIndices, **parameters: ArrayLike) -> None:
        super().__init__(scopes)
        for name, value in parameters.items():
            setattr(self, name, as_parameter(value, name))

    @abc.abstractmethod
    def log_potential(self, states: jax.Array) -> jax.Array:
        """From (arity, .., F or 1) states to (.., F or 1) log-potentials."""

    def messages(self, cavities: Mass, weigh: Weigh) -> Mass:
        """For each state of each slot, the sum over the other slots' states of the weight times
        their cavities. The argument and the result are (states, slots, factors).
        """
        rows = _configurations((len(cavities),) * cavities.shape[1])
        theta = self.log_potential(jnp.asarray(rows[..., None]))
        return listed_messages(rows.T, weigh(theta[:, None]), cavities)

    def extent(self, states: int, arity: int) -> Extent:
        rows = _configurations((states,) * arity)
        return extent_of(self.log_potential(jnp.asarray(rows[..., None])))

    def prefers_table(self, states: int) -> bool:
        """Whether `infer` should tabulate, if there is a choice."""
        return type(self).messages is Kind.messages

    def hidden(self, states: np.ndarray, summing: bool) -> Hidden | None:
        """For slots with these state counts. Unless `summing`, the variables' states must fix the
        auxiliary ones.
        """
        return None

    def summary(self, slopes: jax.Array) -> jax.Array:
        """The factor marginals, from the slopes of log Z in each factor's `statistic`."""
        return slopes

    def is_valid(self) -> dict[str, Any]:
        """For each parameter, which entries are."""
        return {name: array_module(x).asarray(x) < np.inf for name, x in self.parameters()}

    def all_valid(self) -> jax.Array:
        return jnp.all(jnp.stack([True, *map(jnp.all, self.is_valid().values())]))

    def requirement(self, parameter: str) -> str:
        return "finite or -inf"

    def check_power(self, alpha: Any, temperature: Any) -> None:
        """Refuse settings that `messages` cannot serve. None is a literal 1."""

    def problem(self, counts: np.ndarray) -> str | None:
        """What is wrong with these factors, given (F, arity) state counts with 0 for padding."""
        name, (size, arity) = type(self).__name__, counts.shape
        if arity != (self.arity or max(arity, 1)):
            return (
                f"{name} needs scopes of shape (factors, {self.arity or 'n'}), not {counts.shape}"
            )
        if self.most_states and (counts > self.most_states).any():
            factor, slot = np.argwhere(counts > self.most_states)[0]
            return (
                f"{name} needs variables of {self.most_states} states, but variable "
                f"{self.scopes[factor, slot]} has {counts[factor, slot]}"
            )
        entries = math.prod(counts.max(axis=0, initial=1).tolist())
        if arity > 2 and entries > MAX_TABLE_ENTRIES and type(self).messages is Kind.messages:
            return (
                f"{name} defines no messages, so it needs its table, and {arity} variables exceed "
                f"the limit of {MAX_TABLE_ENTRIES} entries"
            )
        for field, value in self.bare().parameters():
            if value.ndim != (rank := self.ranks.get(field, 0)) and (
                value.ndim != rank + 1 or len(value) != size
            ):
                wanted = f"{rank} axes" if rank else "a scalar"
                return (
                    f"{field} has shape {value.shape}; it must be {wanted} for all factors, or "
                    f"have one more axis in front, of length {size}"
                )
        return None

    def parameters(self) -> Iterator[tuple[str, jax.Array]]:
        fields = (f.name for f in dataclasses.fields(self) if not f.metadata.get("static"))
        return ((name, getattr(self, name)) for name in fields)

    def replace(self, **parameters: ArrayLike) -> Self:
        """The same scopes with other parameters."""
        known = dict(self.parameters())
        if unknown := sorted(set(parameters) - set(known)):
            raise TypeError(
                f"{type(self).__name__} has the parameters {list(known)}, not {unknown}"
            )
        return with_fields(self, **{k: as_parameter(v, k) for k, v in parameters.items()})

    def with_parameter(self, value: ArrayLike) -> Self:
        """`replace` for the first parameter."""
        for name, _ in self.parameters():
            return self.replace(**{name: value})
        raise TypeError(f"{type(self).__name__} has no parameter to replace")

    def bare(self) -> Self:
        """For the kernels: without scopes, so that graphs of one shape share a compilation."""
        return with_fields(self, indices=None)

    def tuned(self) -> Self:
        """Bare, and with any static hints that the parameters' present values allow."""
        return self.bare()

    @property
    def is_shared(self) -> bool:
        return all(x.ndim == self.ranks.get(name, 0) for name, x in self.parameters())

    def by_factor(self, size: int) -> Self:
        """Bare, and with every parameter repeated for each factor."""
        own = self.bare()
        shapes = {k: (size, *x.shape[x.ndim - own.ranks.get(k, 0) :]) for k, x in own.parameters()}
        return with_fields(own, **{k: jnp.broadcast_to(x, shapes[k]) for k, x in own.parameters()})

    def mapped(self, function: Callable[[jax.Array], Any]) -> Self:
        """With the function applied to the parameters that have an axis of factors."""
        own = {k: function(x) for k, x in self.parameters() if x.ndim > self.ranks.get(k, 0)}
        return with_fields(self, **own)

    def table(self, widths: tuple[int, ...]) -> jax.Array:
        """(K1, .., Kn) log-potentials if shared, and otherwise (F, K1, .., Kn)."""
        return _table(self.bare(), widths)


def _configurations(widths: tuple[int, ...]) -> np.ndarray:
    return np.indices(widths, np.int32).reshape(len(widths), -1)


@jax.jit(static_argnums=1)  # pyright: ignore[reportCallIssue]
def _table(kind: Kind, widths: tuple[int, ...]) -> jax.Array:
    states = jnp.stack(jnp.unravel_index(jnp.arange(math.prod(widths)), widths))
    values = as_parameter(kind.log_potential(states[..., None]), "log_potential").T
    return values.reshape(widths if kind.is_shared else (-1, *widths))


def extent_of(values: jax.Array) -> Extent:
    """Of (configurations, F or 1) log-potentials."""
    forbidden = is_dead(values)
    top = jnp.where(forbidden.all(0), 0, values.max(0))
    return Extent(top, top - jnp.where(forbidden, top, values).min(0), forbidden.any())

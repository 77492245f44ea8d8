"""The iteration of the information bottleneck, at one beta."""

import jax
import jax.numpy as jnp

from alphamp.info.arithmetic import TINY, gibbs, ratio, safe_log
from alphamp.info.duplicates import merger
from alphamp.info.failures import Result
from alphamp.info.tables import Joint
from alphamp.numerics import elementary
from alphamp.numerics.primitives import materialise
from alphamp.numerics.products import product
from alphamp.solvers.momentum import Descent, Step
from alphamp.solvers.problem import default_tolerance

_DEAD_MASS = 1e-20


class Bottleneck(Result):
    """An encoder and its place in the information plane, in nats.

    Attributes:
        complexity: I(X;T).
        relevance: I(T;Y).
        encoder: (X, clusters) probabilities q(t | x). Unused clusters come last, as zeros.
        decoder: (clusters, Y) probabilities q(y | t); p(y) for an unused cluster.
        masses: q(t).
    """

    complexity: jax.Array
    relevance: jax.Array
    encoder: jax.Array
    decoder: jax.Array
    masses: jax.Array
    beta: jax.Array
    steps: jax.Array

    @property
    def objective(self) -> jax.Array:
        return self.complexity - self.beta * self.relevance

    @property
    def labels(self) -> jax.Array:
        """Each row's most probable cluster."""
        return self.encoder.argmax(-1)

    @property
    def clusters(self) -> jax.Array:
        """How many are in use."""
        return (self.masses > 0).sum(-1)


def rooted(table: jax.Array) -> jax.Array:
    return jnp.sqrt(elementary.larger(table, TINY))


def is_live(x: jax.Array) -> jax.Array:
    return (x * x).sum(-1) > _DEAD_MASS


def relevance_of(table: jax.Array, p_y: jax.Array) -> jax.Array:
    """I(T;Y), from q(t, y)."""
    return (table * safe_log(ratio(ratio(table, table.sum(1, keepdims=True)), p_y))).sum()


class Compression(Descent):
    """The state is the root of q(t, y). Distances between states are then statistical ones."""

    joint: Joint
    beta: jax.Array

    def __init__(self, joint: Joint, beta: jax.Array) -> None:
        # A larger beta would only magnify the rounding of the scores.
        largest = 1 / jnp.finfo(beta.dtype).eps
        self.joint, self.beta = joint, jnp.where(beta < largest, beta, largest)

    def lifts(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """q(t), and log q(y | t) / p(y)."""
        table = x * x + TINY
        masses = materialise(table.sum(1, keepdims=True))
        return masses, elementary.log(elementary.divide(table, masses) / (self.joint.p_y + 1e-20))

    def scores(self, x: jax.Array) -> jax.Array:
        """log q(t | x), but for a constant, as (clusters, X)."""
        masses, lifts = self.lifts(x)
        prior = jnp.where(masses > _DEAD_MASS, elementary.log(masses), -1e25)
        # Each p(y | x) sums to 1, so the prior can ride in the product.
        return self.joint.expected(self.beta * lifts + prior)

    def advance(self, x: jax.Array) -> Step:
        terms, totals, peaks = gibbs(self.scores(x))
        updated = rooted(self.joint.mixed(terms, materialise(self.joint.p_x / totals)))
        objective = -(self.joint.p_x * (peaks + elementary.log(totals))).sum()
        return Step(updated, objective, jnp.linalg.norm(updated - x) / self._unit())

    def _unit(self) -> jax.Array:
        """Where X says little about Y, all the decoders lie close together."""
        return jnp.sqrt(jnp.clip(self.joint.information(), 1e-3, 1))

    def admitted(self, x: jax.Array) -> jax.Array:
        return abs(x) * jax.lax.rsqrt((x * x).sum())

    def rounding(self) -> jax.Array:
        return (
            jnp.minimum(4 * jnp.finfo(self.beta.dtype).eps * (4 + self.beta), 1e-3) / self._unit()
        )

    def active(self, x: jax.Array) -> jax.Array:
        # A lighter cluster may be dying or growing unseen.
        return (x * x).sum(1, keepdims=True) > default_tolerance(x.dtype)

    def merged(self, x: jax.Array, tol: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Without duplicate or dying clusters, and whether there were any duplicates."""
        masses = (x * x).sum(1, keepdims=True)
        reach = jnp.minimum(100 * tol, 1e-2) / (1 + self.beta) + (8 * jnp.finfo(x.dtype).eps) ** 2
        matrix, moves = merger(x * jax.lax.rsqrt(masses + TINY), is_live(x), reach)
        terms, totals, _ = gibbs(self.scores(x))
        shares = product(matrix, jnp.where(self.joint.p_x > 0, terms / totals, 0)).max(1)
        is_wanted = (shares > jnp.minimum(tol, 1e-5)) | (shares == shares.max())
        return rooted(product(matrix, x * x) * is_wanted[:, None]), moves

    def encoder(self, x: jax.Array) -> jax.Array:
        """q(t | x) as (clusters, X). A row of zeros says nothing, so it gets q(t)."""
        terms, totals, _ = gibbs(self.scores(x))
        prior = jnp.where(is_live(x), (x * x).sum(1), 0)
        return jnp.where(self.joint.p_x > TINY, terms / totals, (prior / prior.sum())[:, None])


def describe(
    joint: Joint, members: jax.Array, beta: jax.Array, steps: jax.Array, status: jax.Array
) -> Bottleneck:
    """From an encoder as (clusters, X)."""
    table = joint.mixed(members, joint.p_x)
    masses = table.sum(1)
    surprise = elementary.log(members + TINY) - safe_log(masses)[:, None]
    decoder = jnp.where(masses[:, None] > TINY, ratio(table, masses[:, None]), joint.p_y)
    return Bottleneck(
        status=status,
        complexity=jnp.maximum(product(members * surprise, joint.p_x).sum(), 0),
        relevance=jnp.maximum(relevance_of(table, joint.p_y), 0),
        encoder=members.T,
        decoder=decoder,
        masses=masses,
        beta=beta,
        steps=steps,
    )

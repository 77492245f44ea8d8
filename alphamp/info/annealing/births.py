"""Centres that no split would make: far points can deserve one while all clusters are stable."""

import jax
import jax.numpy as jnp
from jax import lax

from alphamp.info import noise
from alphamp.info.annealing.codebook import Codebook, Quantising, brief
from alphamp.info.arithmetic import safe_log
from alphamp.solvers.iteration import Limits

_CANDIDATES = 64
_LEAST_GROWTH = 0.01


def grow(problem: Quantising, book: Codebook, bits: jax.Array, limits: Limits) -> Codebook:
    """Fill unused slots with points at which Blahut's iteration would make a weight grow."""
    cloud, slots, loose = problem.cloud, len(book.masses), brief(limits)
    log_p = jnp.where(cloud.p > 0, safe_log(cloud.p), -jnp.inf)

    def step(carry: tuple) -> tuple:
        book, turn, _ = carry
        book, _ = problem.merged(problem.settled(book, loose)[0], loose.tol)
        needs = log_p + problem.assign(book)[2] / problem.price
        gumbel = -jnp.log(-jnp.log(noise.uniform(bits, turn, needs.shape, needs.dtype)))
        places = cloud.points.T[lax.top_k(needs + gumbel, min(_CANDIDATES, len(needs)))[1]]
        growth = jax.nn.logsumexp(needs - cloud.distances(places) / problem.price, axis=1)
        is_born = (growth.max() > _LEAST_GROWTH) & ~book.is_live.all()
        is_new = is_born & (jnp.arange(slots) == book.is_live.argmin())
        centres = jnp.where(is_new[:, None], places[growth.argmax()], book.centres)
        masses = jnp.where(is_new, 1 / len(needs), book.masses)
        return Codebook(centres, masses / masses.sum()), turn + 1, is_born & (turn < slots)

    return lax.while_loop(lambda carry: carry[-1], step, (book, 0, jnp.array(True)))[0]

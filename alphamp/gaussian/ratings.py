"""TrueSkill, as a `GaussianGraph`."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy import special

from alphamp.factors.arrays import FrozenIndices, as_parameter
from alphamp.gaussian.checks import values_of
from alphamp.gaussian.factors import GaussianFactor, GreaterThan, Linear, Within
from alphamp.gaussian.graph import GaussianBeliefs, GaussianGraph
from alphamp.gaussian.schedule import Schedule, plan
from alphamp.gaussian.thresholds import Interval
from alphamp.numerics.primitives import is_traced


class TrueSkill(GaussianGraph):
    """Players' skills, from the results of all their games at once.

    A player performs at their skill plus noise, and a team at the sum over its players.

    Args:
        games: for each game its teams, the winner first; a team is a player or a list of them.
            Players are names, or numbers from 0. An integer array is (games, teams) or
            (games, teams, members), and -1 pads it.
        ranks: (games, teams), in place of the order. Lower is better, and equal is a draw.
        times: (games,). With them, a player has a skill for each time, and it drifts.
        mu, sigma: the prior's mean and standard deviation, one unit of time before a player's
            first game; scalars, or one for each player.
        beta: the standard deviation of a performance.
        drift: the standard deviation of a skill's change in one unit of time.
        draw_probability: between equally skilled teams.
    """

    beta: jax.Array
    draw_probability: jax.Array
    names: tuple | None = eqx.field(static=True)  # in the order of `ratings`, if there are any
    _starts: FrozenIndices = eqx.field(static=True)  # each player's first skill, and the end
    _times: bytes = eqx.field(static=True, repr=False)

    def __init__(
        self,
        games: Any,
        ranks: Any = None,
        times: Any = None,
        *,
        mu: ArrayLike = 25.0,
        sigma: ArrayLike = 25 / 3,
        beta: ArrayLike = 25 / 6,
        drift: ArrayLike = 25 / 300,
        draw_probability: ArrayLike = 0.1,
    ) -> None:
        is_static = isinstance(drift, int | float) and drift == 0
        schedule = plan(games, ranks, None if is_static else times)
        players = schedule.players
        given = {"mu": mu, "sigma": sigma, "beta": beta, "drift": drift}
        given = {
            k: as_parameter(v, k)
            for k, v in (given | {"draw_probability": draw_probability}).items()
        }
        _check(given, int(players[-1]) + 1, bool(schedule.is_tied.any()))
        self.beta, self.draw_probability = given["beta"], given["draw_probability"]
        xp, mu, sigma, beta, drift, draw_probability = values_of(*given.values())

        is_first = np.diff(players, prepend=-1) > 0
        mean, variance = (xp.broadcast_to(x, (players[-1] + 1,))[players] for x in (mu, sigma**2))
        variance = xp.where(is_first, variance + drift**2, np.inf)
        later = np.flatnonzero(~is_first)
        elapsed = schedule.times[later] - schedule.times[later - 1]
        factors = {"drift": Linear(np.stack([later, later - 1], 1), variance=drift**2 * elapsed)}
        margin = _unit_margin(beta, draw_probability)
        factors |= _duels(schedule, beta, margin)
        contests, members = _contests(schedule, beta, margin)
        guesses = xp.where(members >= 0, mean[members], 0).sum(1) / (members >= 0).sum(1)
        super().__init__(
            xp.concatenate([mean, guesses]),
            xp.concatenate([variance, np.full(len(members), np.inf)]),
            {name: group for name, group in (factors | contests).items() if len(group.scopes)},
        )
        self.names, self._times = schedule.names, schedule.times.tobytes()
        self._starts = FrozenIndices(np.flatnonzero(np.append(is_first, True)), "starts")

    def ratings(self, beliefs: GaussianBeliefs) -> tuple[jax.Array, jax.Array]:
        """Each player's mean and standard deviation, as of their last game."""
        latest = self._starts.array[1:] - 1
        return beliefs.mean[..., latest], jnp.sqrt(beliefs.variance[..., latest])

    def history(self, beliefs: GaussianBeliefs, player: int | str) -> tuple[Any, ...]:
        """The times of a player's games, and the mean and standard deviation at each."""
        own = slice(*self._starts.array[self._number(player) :][:2].tolist())
        times = np.frombuffer(self._times)[own]
        return times, beliefs.mean[..., own], jnp.sqrt(beliefs.variance[..., own])

    def outcome_probabilities(self, beliefs: GaussianBeliefs, first: Any, second: Any) -> jax.Array:
        """That the first team wins, draws and loses, at the players' latest skills."""
        teams = [
            team if isinstance(team, list | tuple | np.ndarray) else [team]
            for team in (first, second)
        ]
        skills = [self._starts.array[self._number(p) + 1] - 1 for team in teams for p in team]
        signs = np.repeat([1.0, -1.0], list(map(len, teams)))
        lead = beliefs.predict(np.array([skills, skills]), np.stack([signs, -signs]))
        margin = _unit_margin(self.beta, self.draw_probability) * len(skills) ** 0.5
        wins = jnp.exp(lead.log_prob(Interval(margin, variance=len(skills) * self.beta**2)))
        return jnp.stack([wins[..., 0], jnp.maximum(1 - wins.sum(-1), 0), wins[..., 1]], -1)

    def _number(self, player: Any) -> int:
        players: Sequence = self.names or range(len(self._starts.array) - 1)
        if player not in players:
            raise ValueError(f"there is no player {player!r}")
        return players.index(player)


def _check(given: dict[str, jax.Array], players: int, has_draws: bool) -> None:
    for name, value in given.items():
        if value.shape not in ((), (players,) if name in ("mu", "sigma") else ()):
            each = f", or one for each of {players} players" * (name in ("mu", "sigma"))
            raise ValueError(f"{name} must be a scalar{each}, not of shape {value.shape}")
        if name != "mu" and not is_traced(value) and not np.all(np.asarray(value) >= 0):
            raise ValueError(f"{name} must be at least 0, not {value}")
    chance = given["draw_probability"]
    if not is_traced(chance) and not (float(chance) < 1 and (float(chance) > 0 or not has_draws)):
        raise ValueError("draw_probability must be below 1, and above 0 if any game was drawn")


def _unit_margin(beta: Any, draw_probability: Any) -> Any:
    """The draw margin, over the square root of the number of players."""
    erfinv = jax.lax.erf_inv if is_traced(draw_probability) else special.erfinv
    return beta * 2**0.5 * erfinv(draw_probability)


def _comparisons(
    names: tuple[str, str], is_tied: np.ndarray, scopes: np.ndarray, weights: Any, *limits: Any
) -> dict[str, GaussianFactor]:
    """Wins and draws. `limits` are the margin and the variance, for all or for each."""

    def group(kind: Any, rows: np.ndarray) -> GaussianFactor:
        own = (x[rows] if np.ndim(x) else x for x in limits)
        return kind(scopes[rows], weights[rows] if weights.ndim == 2 else weights, *own)

    found = zip(names, (GreaterThan, Within), (~is_tied, is_tied), strict=True)
    return {name: group(kind, np.flatnonzero(rows)) for name, kind, rows in found if rows.any()}


def _duels(schedule: Schedule, beta: Any, margin: Any) -> dict[str, GaussianFactor]:
    """Between two teams, the performances can be integrated out."""
    is_duel = (schedule.teams[:, 2:] < 0).all((1, 2))
    members = schedule.teams.shape[2]
    scopes = schedule.teams[is_duel, :2].reshape(-1, 2 * members)
    count = 2.0 if members == 1 else (scopes >= 0).sum(1)
    limits = margin * count**0.5, beta**2 * count
    signs = np.repeat([1.0, -1.0], members)
    return _comparisons(("wins", "draws"), schedule.is_tied[is_duel, 0], scopes, signs, *limits)


def _contests(schedule: Schedule, beta: Any, margin: Any) -> tuple[dict, np.ndarray]:
    """Among more teams, each has a variable: its mean performance. Also returns their members."""
    is_contest = (schedule.teams[:, 2:] >= 0).any((1, 2))
    teams = schedule.teams[is_contest]
    sizes = (teams >= 0).sum(2)
    variables = len(schedule.players) + np.cumsum(sizes > 0).reshape(sizes.shape) - 1
    members, size = teams[sizes > 0], sizes[sizes > 0]
    shares = np.where(members >= 0, 1 / size[:, None], 0)
    scopes, weights = np.c_[members, variables[sizes > 0]], np.c_[shares, -np.ones(len(size))]
    factors = {"performances": Linear(scopes, weights, variance=beta**2 / size)}

    has_next = sizes[:, 1:] > 0
    pairs, both = (np.stack([x[:, :-1], x[:, 1:]], -1)[has_next] for x in (variables, sizes))
    is_tied, margins = schedule.is_tied[is_contest][has_next], margin * np.sqrt(both.sum(1))
    return factors | _comparisons(
        ("ahead", "level"), is_tied, pairs, both * [1, -1], margins
    ), members

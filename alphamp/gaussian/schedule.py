"""Games as arrays, and the skill that each player has in each: planned on the host."""

from typing import Any, NamedTuple

import numpy as np

_MOST_PLAYERS = 50_000_000


class Schedule(NamedTuple):
    """There is a skill for each player and time, in that order."""

    teams: np.ndarray  # (games, teams, members) skills, best team first; -1 pads
    is_tied: np.ndarray  # (games, teams - 1): whether a team drew with the next
    players: np.ndarray  # of each skill
    times: np.ndarray
    names: tuple | None


def plan(games: Any, ranks: Any, times: Any) -> Schedule:
    teams, names = _teams(games)
    is_present = (teams >= 0).any(2)
    everyone = np.sort(teams.reshape(len(teams), -1), axis=1)
    is_twice = ((everyone[:, 1:] == everyone[:, :-1]) & (everyone[:, 1:] >= 0)).any(1)
    for is_wrong, fault in (
        (is_present.sum(1) < 2, "fewer than two teams"),
        (is_twice, "a player twice"),
    ):
        if is_wrong.any():
            raise ValueError(f"game {is_wrong.argmax()} has {fault}")

    ranks = np.where(is_present, _ranks(ranks, is_present), np.inf)
    order = np.argsort(ranks, axis=1, kind="stable")
    teams, ranks = np.take_along_axis(teams, order[..., None], 1), np.sort(ranks, axis=1)
    is_tied = (ranks[:, 1:] == ranks[:, :-1]) & (ranks[:, 1:] < np.inf)
    count = int(teams.max()) + 1
    if times is None:
        return Schedule(teams, is_tied, np.arange(count), np.zeros(count), names)

    times = np.asarray(times)
    if (
        times.shape != (len(teams),)
        or times.dtype.kind not in "iuf"
        or not np.isfinite(times).all()
    ):
        raise ValueError(
            f"times must be {len(teams)} finite numbers, one a game, in the unit that drift is "
            f"given for; not {times.dtype} of shape {times.shape}"
        )
    moments, moment = np.unique(times.astype(float), return_inverse=True)
    plays = teams >= 0
    idle = np.flatnonzero(np.bincount(teams[plays], minlength=count) == 0) * len(moments)
    keys = (teams.astype(np.int64) * len(moments) + moment[:, None, None])[plays]
    keys, skills = np.unique(np.concatenate([keys, idle]), return_inverse=True)
    teams[plays] = skills[: len(skills) - len(idle)]
    return Schedule(teams, is_tied, keys // len(moments), moments[keys % len(moments)], names)


def _is_list(value: Any) -> bool:
    return (
        hasattr(value, "__len__") and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    )


def _teams(games: Any) -> tuple[np.ndarray, tuple | None]:
    """(games, teams, members) player numbers, and their names if they came by name."""
    if not _is_list(games) or not len(games):
        raise ValueError("games must list at least one game")
    labels = np.asarray(games) if hasattr(games, "shape") else None
    if labels is None:
        if not all(map(_is_list, games)):
            raise ValueError("each game must list its teams, as in [[winner, loser], ..]")
        games = [[team if _is_list(team) else [team] for team in game] for game in games]
        places = [
            (g, t, m, player)
            for g, game in enumerate(games)
            for t, team in enumerate(game)
            for m, player in enumerate(team)
        ]
        *index, players = map(np.array, zip(*places, strict=True))
        numbers, names = _numbered(players)
        teams = np.full((len(games), index[1].max() + 1, index[2].max() + 1), -1, np.int32)
        teams[tuple(index)] = numbers
        return teams, names
    if labels.ndim not in (2, 3):
        raise ValueError(
            f"games must be (games, teams) or (games, teams, members), not {labels.shape}"
        )
    numbers, names = _numbered(labels.ravel())
    return numbers.astype(np.int32).reshape(*labels.shape[:2], -1), names


def _numbered(labels: np.ndarray) -> tuple[np.ndarray, tuple | None]:
    if labels.dtype.kind in "UO":
        names, numbers = np.unique(labels.astype(str), return_inverse=True)
        return numbers, tuple(names.tolist())
    if labels.dtype.kind not in "iu":
        raise TypeError(f"players must be integers or names, not {labels.dtype}")
    if labels.min() < -1 or labels.max() >= _MOST_PLAYERS:
        raise ValueError(
            f"players are numbered from 0 to below {_MOST_PLAYERS:,}, and -1 is padding; pass "
            "other identifiers as strings"
        )
    return labels, None


def _ranks(ranks: Any, is_present: Any) -> np.ndarray:
    games, teams = is_present.shape
    if ranks is None:
        return np.arange(teams)
    if not hasattr(ranks, "shape") and all(map(_is_list, ranks)):
        ranks = [[*row, *[np.nan] * (teams - len(row))] for row in ranks]
    ranks = np.asarray(ranks, float)
    if ranks.shape != (games, teams) or not np.isfinite(ranks[is_present]).all():
        raise ValueError(f"ranks must give every team a number, in shape {(games, teams)}")
    return ranks

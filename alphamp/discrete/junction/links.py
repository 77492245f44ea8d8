"""Which variables share a factor, and smaller graphs that are no wider than the whole."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Links(NamedTuple):
    """Each linked pair in both directions, sorted."""

    sources: np.ndarray
    targets: np.ndarray
    states: np.ndarray

    @staticmethod
    def of_factors(scopes: Sequence[np.ndarray], states: np.ndarray) -> "Links":
        """A variable with one state links nothing."""
        pairs = [np.zeros((0, 2), np.int64)]
        for group in scopes:
            pairs.append(group[:, np.argwhere(~np.eye(group.shape[1], dtype=bool))].reshape(-1, 2))
        sources, targets = np.concatenate(pairs).T
        return _links(sources, targets, (states[sources] > 1) & (states[targets] > 1), states)

    def neighbours(self) -> list[list[int]]:
        starts = np.searchsorted(self.sources, np.arange(len(self.states) + 1)).tolist()
        targets = self.targets.tolist()
        return [targets[start:stop] for start, stop in itertools.pairwise(starts)]

    def within(self, variables: Sequence[int]) -> "Links":
        number = np.full(len(self.states), -1)
        number[variables] = np.arange(len(variables))
        sources, targets = number[self.sources], number[self.targets]
        return _links(sources, targets, (sources >= 0) & (targets >= 0), self.states[variables])

    def coarsened(self, most_variables: int) -> "Links":
        """A minor, made by merging variables into their neighbours."""
        links, generator = self, np.random.default_rng(0)
        while len(links.states) > most_variables:
            count = len(links.states)
            stays, degree = generator.random(count) < 0.5, np.bincount(links.sources)
            moves = ~stays[links.sources] & stays[links.targets]
            # Each joins its neighbour of least degree, or one hub would swallow the graph.
            merged = np.arange(count) + count * (count + 1)
            hosts = links.targets[moves]
            np.minimum.at(merged, links.sources[moves], hosts + count * degree[hosts])
            merged %= count
            states = links.states.copy()
            np.minimum.at(states, merged, links.states)
            sources, targets = merged[links.sources], merged[links.targets]
            linked = np.bincount(sources[sources != targets], minlength=count) > 0
            number = np.cumsum(linked) - 1
            links = _links(number[sources], number[targets], sources != targets, states[linked])
        return links


def _links(sources: np.ndarray, targets: np.ndarray, kept: np.ndarray, states: np.ndarray) -> Links:
    keys = np.sort(sources[kept] * len(states) + targets[kept])
    sources, targets = np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(1, len(states)))
    return Links(sources, targets, states)

"""Single elimination orders: a breadth-first sweep, and a greedy minimum-fill run."""

import heapq
import math
import random
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np


class Order(NamedTuple):
    bits: float  # log2 of the entries of all the cliques together
    width: int  # the most variables in a clique, less one
    variables: list[int]  # empty if the figures are those of a part, which is too wide already


def swept_order(
    neighbours: Sequence[Collection[int]], bits: np.ndarray, among: Sequence[int]
) -> Order:
    """Breadth first from a corner, so that each clique is the queue. On grids it beats greed."""
    queue, ends, seen = [], [], [False] * len(neighbours)
    for start in sorted(among, key=lambda variable: len(neighbours[variable])):
        if seen[start]:
            continue
        seen[start] = True
        queue.append(start)
        while len(ends) < len(queue):
            for other in neighbours[queue[len(ends)]]:
                if not seen[other]:
                    seen[other] = True
                    queue.append(other)
            ends.append(len(queue))
    before, stops = np.concatenate([[0], np.cumsum(bits[queue])]), np.array(ends, int)
    width = int((stops - np.arange(len(queue))).max(initial=1)) - 1
    return Order(float(np.logaddexp2.reduce(before[stops] - before[:-1], initial=0)), width, queue)


class Greedy:
    """Eliminates the variable that adds the least weight of links, with fills kept up to date."""

    def __init__(
        self,
        neighbours: Sequence[Collection[int]],
        states: np.ndarray,
        generator: random.Random,
        noisy: bool,
    ) -> None:
        self.bits = np.log2(states).tolist()
        self.weights = (states ** (generator.choice([0, 0.5, 1]) if noisy else 1)).tolist()
        spread = generator.choice([0, 0.1, 0.3, 0.6]) if noisy else 0
        self.bias = [1 + (spread + 1e-3) * generator.random() for _ in neighbours]
        self.neighbours: list[set[int]] = [set() for _ in neighbours]
        self.mass = [0.0] * len(neighbours)  # the weight of each variable's neighbours
        self.fill = [0.0] * len(neighbours)  # and of the links missing between them
        self.effort = 1
        for a, others in enumerate(neighbours):
            for b in others:
                if a < b:
                    self._link(a, b)

    def _link(self, a: int, b: int) -> set[int]:
        weights, fill, mass = self.weights, self.fill, self.mass
        common, shared = self.neighbours[a] & self.neighbours[b], 0
        weight = weights[a] * weights[b]
        for c in common:
            fill[c] -= weight
            shared += weights[c]
        for end, other in ((a, b), (b, a)):
            fill[end] += weights[other] * (mass[end] - shared)
            mass[end] += weights[other]
            self.neighbours[end].add(other)
        self.effort += 1 + len(common) // 8
        return common

    def _eliminate(self, variable: int) -> set[int]:
        """Returns the variables whose fill has changed."""
        clique, weight = self.neighbours[variable], self.weights[variable]
        touched = set(clique)
        for a in clique:
            for b in clique - self.neighbours[a]:
                if a != b:
                    touched |= self._link(a, b)
        for a in clique:
            self.neighbours[a].remove(variable)
            self.mass[a] -= weight
            self.fill[a] -= weight * (self.mass[a] - self.mass[variable] + self.weights[a])
        touched.discard(variable)
        self.effort += 2 + len(touched)
        return touched

    def _entry(self, variable: int) -> tuple[float, float, int]:
        bias = self.bias[variable]
        return round(self.fill[variable], 3) * bias, self.mass[variable] * bias, variable

    def run(self, most_bits: float) -> Order:
        """Greedy up to a clique of `most_bits`; a sweep takes the rest."""
        entries = {variable: self._entry(variable) for variable in range(len(self.bits))}
        heap, order, total, width = sorted(entries.values()), [], 1.0, 0
        while heap:
            entry = heapq.heappop(heap)
            if entries.get(variable := entry[2]) is not entry:
                continue
            clique = self.neighbours[variable]
            bits = self.bits[variable] + sum(map(self.bits.__getitem__, clique))
            if bits > most_bits:
                break
            order.append(variable)
            total, width = total + 2**bits, max(width, len(clique))
            del entries[variable]
            for other in self._eliminate(variable):
                entries[other] = self._entry(other)
                heapq.heappush(heap, entries[other])
        rest = swept_order(self.neighbours, np.array(self.bits), list(entries))
        bits = float(np.logaddexp2(math.log2(total), rest.bits))
        return Order(bits, max(width, rest.width), order + rest.variables)

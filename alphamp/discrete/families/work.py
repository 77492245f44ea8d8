"""What a pass over a junction tree takes, for choosing between methods.

The rates are those of one core of a server, and are meant to be on the slow side.
"""

import math
from typing import NamedTuple

from alphamp.discrete.junction.plan import Plan
from alphamp.graph.structure import Structure

_SECONDS_A_TERM = 3e-9
_SECONDS_A_STEP = 16e-6
_SECONDS_AN_ENTRY = 5e-8
_STEPS_A_SLOT = 2.5
_PLANNING_SECONDS_A_STEP = 45e-6
_TILING_SECONDS_A_STEP = 80e-6
_COMPILED_SECONDS_A_TERM = 1e-8
_TERMS_AN_ENTRY = 4
_PROPAGATION_SECONDS_AN_ENTRY = 2e-8
_BYTES_AN_ENTRY = 80
_BYTES_A_STEP = 2000


class Work(NamedTuple):
    steps: float  # contractions
    entries: float  # of the unaries and the tables, a shared one counted for every factor
    terms: float = 0  # products within the contractions

    @staticmethod
    def at_least(structure: Structure) -> "Work":
        """For any tree of this graph, known without a plan."""
        count, groups = len(structure.states), structure.groups
        slots = count + sum(group.size + group.scopes.size for group in groups)
        entries = count * structure.width + sum(g.size * math.prod(g.widths) for g in groups)
        return Work(_STEPS_A_SLOT * slots / 2, entries)

    @staticmethod
    def of(plan: Plan) -> "Work":
        # Each clique is met once on the way up, and twice on the way down.
        return Work.at_least(plan.structure)._replace(terms=3 * 2 ** min(plan.order.bits, 1000))

    def seconds(self) -> float:
        """Of a pass in NumPy."""
        overhead = self.steps * _SECONDS_A_STEP + self.entries * _SECONDS_AN_ENTRY
        return overhead + self.terms * _SECONDS_A_TERM

    @property
    def compiled_seconds(self) -> float:
        return (self.terms + _TERMS_AN_ENTRY * self.entries) * _COMPILED_SECONDS_A_TERM

    @property
    def compiling_seconds(self) -> float:
        return self.planning_seconds + self.steps * _TILING_SECONDS_A_STEP

    @property
    def propagation_seconds(self) -> float:
        """Of a step of plain belief propagation."""
        return self.entries * _PROPAGATION_SECONDS_AN_ENTRY

    @property
    def planning_seconds(self) -> float:
        return self.steps * _PLANNING_SECONDS_A_STEP + self.entries * _SECONDS_AN_ENTRY

    @property
    def bytes(self) -> float:
        """Of the plan and the leaves, beside the messages that `Plan.cost` counts."""
        return self.steps * _BYTES_A_STEP + self.entries * _BYTES_AN_ENTRY

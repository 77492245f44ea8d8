"""A program restated for float32 and for tiles: short sums, and logs that stay near zero."""

from collections.abc import Sequence
from typing import NamedTuple

from alphamp.discrete.junction.program import ONE, Program, Step

# Several variables are summed at once only up to this many terms.
_MOST_TERMS = 9
# Each leaf moves a log further from zero, where it rounds more. A tensor is normalised once it has
# taken in this many; a large one less often, because that costs two passes over it.
_LEAVES_IN_SMALL, _LEAVES_IN_LARGE = 12, 48
_LARGE = 256


class Operations(NamedTuple):
    program: Program
    divisions: set[int]  # the results of the steps that divide by their right operand
    renamed: dict[int, int]  # for each tensor of the original program, one proportional to it


def restate(original: Program, leaves: int) -> Operations:
    program = Program(original.states, original.scopes[:leaves])
    renamed = {leaf: leaf for leaf in range(ONE, leaves)}
    load = dict.fromkeys(range(leaves), 1) | {ONE: 0}
    divisions, final = set(), {*original.roots, *original.beliefs}

    def contracted(steps: list[Step], left: int, right: int, scope: Sequence[int]) -> int:
        summed = sorted(program.union(left, right).difference(scope))
        while len(summed) > 1 and program.size(summed) > _MOST_TERMS:
            count = 1
            while program.size(summed[: count + 1]) <= _MOST_TERMS:
                count += 1
            summed = summed[count:]
            left, right = program.add(steps, left, right, sorted([*scope, *summed])), ONE
        return program.add(steps, left, right, scope)

    for steps, new in ((original.upward, program.upward), (original.downward, program.downward)):
        for left, right, result in steps:
            scope = original.scopes[result]
            tensor = contracted(new, renamed[left], renamed[right], scope)
            load[result] = load[left] + load[right]
            limit = _LEAVES_IN_LARGE if program.size(scope) > _LARGE else _LEAVES_IN_SMALL
            if load[result] >= limit and result not in final:
                total = contracted(new, tensor, ONE, ())
                tensor, load[result] = program.add(new, tensor, total, scope), 1
                divisions.add(tensor)
                program.roots += [total] if steps is original.upward else []
            renamed[result] = tensor
    program.roots += [renamed[root] for root in original.roots]
    program.beliefs = [renamed[belief] for belief in original.beliefs]
    return Operations(program, divisions, renamed)

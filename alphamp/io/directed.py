"""Finding the Bayesian network in a list of factors, if there is one."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from alphamp.graph.names import Labels
from alphamp.io.flat import Block, FlatModel
from alphamp.io.text import FormatError

_TOLERANCE = 1e-5  # on a row's sum: rounding, and nothing that would change the distribution


class Family(NamedTuple):
    child: str
    states: Labels
    parents: list[str]
    parent_states: list[Labels]
    rows: Iterator[str]  # the last parent changes fastest


def conditionals(model: FlatModel) -> list[Block]:
    """Each variable's table, with its own axis last.

    A variable that lies in only one factor must be that factor's child. So leaves are peeled off
    until nothing is left, which also shows that there is no cycle.
    """
    count = len(model.states)
    if model.factor_count > count:
        raise _refusal(f"it has {model.factor_count} factors and unaries for {count} variables")
    factors = [
        (scope, block.logs[k % len(block.logs)])
        for block in model.blocks
        for k, scope in enumerate(block.scopes.tolist())
    ]
    holders: list[set[int]] = [set() for _ in range(count)]
    for number, (scope, _) in enumerate(factors):
        if not scope:
            raise _refusal("it has a factor on no variable")
        for variable in scope:
            holders[variable].add(number)

    tables: dict[int, Block] = {}
    leaves = [v for v in range(count) if len(holders[v]) == 1]
    for child in leaves:
        if len(holders[child]) != 1:
            continue
        (number,) = holders[child]
        scope, logs = factors[number]
        logs = np.moveaxis(logs, scope.index(child), -1)
        if (total := _wrong_sum(logs)) is not None:
            if model.states[child] == 1:  # it may be a parent that lacks a table
                continue
            raise _refusal(f"a row of the table of {_name(model, child)} sums to {total:.7g}")
        tables[child] = Block(np.array([[*(v for v in scope if v != child), child]]), logs[None])
        for variable in scope:
            holders[variable].remove(number)
            if len(holders[variable]) == 1:
                leaves.append(variable)
    for variable in range(count):
        if variable not in tables:
            if holders[variable] or model.states[variable] > 1:
                raise _refusal(f"no one factor is the table of {_name(model, variable)}")
            tables[variable] = Block(np.array([[variable]]), np.zeros((1, 1)))
    return [tables[variable] for variable in range(count)]


def _wrong_sum(logs: np.ndarray) -> float | None:
    with np.errstate(over="ignore"):
        sums = np.exp(logs, dtype=np.float64).sum(axis=-1).ravel()
    return next(iter(sums[np.abs(sums - 1) > _TOLERANCE]), None)


def _name(model: FlatModel, variable: int) -> str:
    return repr(model.names[variable]) if model.names else f"variable {variable}"


def _refusal(cause: str) -> FormatError:
    return FormatError(
        f"this format holds only a Bayesian network without evidence, and the graph is none: "
        f"{cause}. A .uai or .fg file holds any graph"
    )


def families(model: FlatModel, separator: str) -> list[Family]:
    """The conditionals in words. Unnamed variables become x0, x1, .., and states 0, 1, .."""
    model.check_entries()
    names = model.names or [f"x{k}" for k in range(len(model.states))]
    labels = model.state_names or [tuple(map(str, range(count))) for count in model.states]
    found = []
    for block in conditionals(model):
        *parents, child = block.scopes[0].tolist()
        own = [names[k] for k in parents], [labels[k] for k in parents]
        found.append(Family(names[child], labels[child], *own, _rows(block, separator)))
    return found


def _rows(block: Block, separator: str) -> Iterator[str]:
    (_, words), width = next(block.factors()), block.shape[-1]
    yield from (separator.join(words[k : k + width]) for k in range(0, len(words), width))


def all_names(network: list[Family]) -> Iterator[str]:
    return itertools.chain.from_iterable((family.child, *family.states) for family in network)

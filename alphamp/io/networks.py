"""From what a BIF or XMLBIF file says to a checked Bayesian network."""

import itertools
import math
import warnings
from pathlib import Path

import numpy as np

from alphamp.graph import bayesian
from alphamp.graph.declarations import Factor, Variables, assemble, safe_log
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.lookup import no_state
from alphamp.graph.names import labels_of, listing
from alphamp.io.bif_syntax import counted_items
from alphamp.io.documents import Conditional, Document, Entry
from alphamp.io.limits import MAX_ARITY, entries_problem, unary_problem
from alphamp.io.noisy_max import cause_rows, noisy_max
from alphamp.io.potentials import as_logs


def network(document: Document) -> FactorGraph:
    path, variables = document.path, _variables(document)
    scopes = _scopes(document, variables)
    unused = _without_tables(document, variables, scopes)
    readers = [
        _TableReader(document, variables, block, scope)
        for block, scope in zip(document.conditionals, scopes, strict=True)
    ]
    factors = [Factor(reader.block.child, reader.scope, reader.table()) for reader in readers]
    if cycle := bayesian.find_cycle(factors):
        positions = {block.child: block.position for block in document.conditionals}
        last = max(positions[variables.names[index]] for index in cycle)
        raise document.error(bayesian.cycle_problem(cycle, variables), last)
    for index in unused:
        count = variables.counts[index]
        factors.append(Factor(variables.names[index], [index], np.full(count, -np.log(count))))
    completed = [reader.block.child for reader in readers if reader.is_completed]
    _warn(path, "rows that are left out are filled in as a noisy max", completed)
    _warn(path, "variables without a table are uniform", [variables.names[i] for i in unused])
    return assemble(variables, factors, _normalised)


def _normalised(logs: np.ndarray) -> np.ndarray:
    return logs - np.log(np.exp(logs).sum(axis=-1, keepdims=True))


def _probabilities(logs: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(logs)


def _warn(path: Path, assumption: str, names: list[str]) -> None:
    if names:
        warnings.warn(f"{path}: {assumption}: {listing(names)}", stacklevel=5)


def _variables(document: Document) -> Variables:
    states = {}
    for position, name, labels in document.variables:
        if name in states:
            raise document.error(f"variable {name!r} is declared twice", position)
        if not labels:
            raise document.error(f"variable {name!r} has no states", position)
        try:
            states[name] = labels_of(labels, f"the states of {name!r}")
        except ValueError as error:
            raise document.error(str(error), position) from None
    if not states:
        raise document.error("the network has no variables", 0)
    variables = Variables(states)
    if problem := unary_problem(variables.counts):
        raise document.error(problem, document.variables[-1].position)
    return variables


def _scopes(document: Document, variables: Variables) -> list[list[int]]:
    """The parents and then the child of each block, once all are known to fit the limits."""
    scopes, entries = {}, 0
    for position, child, parents, *_ in document.conditionals:
        what = f"the table of {child!r}"
        if child in scopes:
            raise document.error(f"variable {child!r} has a second {document.block_name}", position)
        if len(parents) >= MAX_ARITY:
            problem = f"{what} has {len(parents) + 1} variables; the limit is {MAX_ARITY}"
            raise document.error(problem, position)
        try:
            scopes[child] = variables.scope([*parents, child], what)
            variables.check_distinct(scopes[child], what)
        except ValueError as error:
            raise document.error(str(error), position) from None
        entries += math.prod(variables.counts[index] for index in scopes[child])
        if problem := entries_problem(entries, what):
            raise document.error(problem, position)
    return list(scopes.values())


def _without_tables(document: Document, variables: Variables, scopes: list[list[int]]) -> list[int]:
    """Noisy-max files may give a variable without arcs no table. Elsewhere that means damage."""
    missing = sorted(set(range(len(variables.names))) - {scope[-1] for scope in scopes})
    linked = set().union(*scopes)
    is_lenient = any(block.is_noisy_max for block in document.conditionals)
    for index in missing:
        if index in linked or not is_lenient:
            position, name, _ = document.variables[index]
            problem = f"variable {name!r} has no {document.block_name}; is the file cut short?"
            raise document.error(problem, position)
    return missing


class _TableReader:
    """One probability block, as logs with the child's axis last."""

    def __init__(
        self, document: Document, variables: Variables, block: Conditional, scope: list[int]
    ) -> None:
        self.document, self.variables, self.block, self.scope = document, variables, block, scope
        *self.sides, self.width = (variables.counts[index] for index in scope)
        self.row_count = math.prod(self.sides)
        self.is_completed = False

    def error(self, problem: str, where: Entry | Conditional) -> ValueError:
        return self.document.error(f"the table of {self.block.child!r}: {problem}", where.position)

    def table(self) -> np.ndarray:
        entries = self.block.entries
        whole, default = self._only("table"), self._only("default")
        rows = [entry for entry in entries if entry.kind == "row"]
        if whole and rows:
            raise self.error("it has both labelled rows and a 'table' entry", rows[0])
        if whole:
            return self._whole(whole)
        numbers = self._row_numbers(rows)
        if not default and len(rows) < self.row_count:
            self.is_completed = self.block.is_noisy_max and bool(self.sides)
            needed = (
                np.concatenate(cause_rows(self.sides)) if self.is_completed else itertools.count()
            )
            missing = next((int(number) for number in needed if number not in numbers), None)
            if missing is not None:
                raise self.error(f"{self._describe(missing)} is missing", self.block)
        given = [*rows, default] if default else rows
        logs = self._logs(given, self.width)
        values = _probabilities(logs)
        if (wrong := bayesian.unnormalised_row(values)) is not None:
            raise self.error(
                f"a row sums to {sum(values[wrong].tolist()):.6g}, not 1", given[wrong[0]]
            )
        table = np.full((self.row_count, self.width), logs[-1])
        table[list(numbers)] = logs[: len(rows)]
        if self.is_completed:
            table = safe_log(noisy_max(np.exp(table), self.sides))
            table[list(numbers)] = logs
        return table.reshape(*self.sides, self.width)

    def _only(self, kind: str) -> Entry | None:
        entries = [entry for entry in self.block.entries if entry.kind == kind]
        if len(entries) > 1:
            raise self.error(f"it has a second {kind!r} entry", entries[1])
        return entries[0] if entries else None

    def _whole(self, entry: Entry) -> np.ndarray:
        is_fastest = self.document.is_child_fastest
        logs = self._logs([entry], self.row_count * self.width)
        logs = logs.reshape(-1, self.width) if is_fastest else logs.reshape(self.width, -1).T
        rows = _probabilities(logs)
        if (wrong := bayesian.unnormalised_row(rows)) is not None:
            problem = f"{self._describe(wrong[0])} sums to {sum(rows[wrong].tolist()):.6g}, not 1"
            order = f"; the child's state changes {'fastest' if is_fastest else 'slowest'} here"
            raise self.error(problem + order * bool(self.sides), entry)
        return logs.reshape(*self.sides, self.width)

    def _row_numbers(self, rows: list[Entry]) -> dict[int, Entry]:
        """The rows by their place in the table, in the file's order."""
        parents, numbers = self.scope[:-1], {}
        labels = [self.variables.labels[parent] for parent in parents]
        positions = [{label: k for k, label in enumerate(own or ())} for own in labels]
        for entry in rows:
            states, number = counted_items(entry.labels, len(parents)), 0
            if len(states) != len(parents):
                raise self.error(
                    f"a row names {len(states)} states for {len(parents)} parents", entry
                )
            for slot, state in enumerate(states):
                if state not in positions[slot]:
                    raise self.error(
                        no_state(self.block.parents[slot], state, labels[slot] or ()), entry
                    )
                number = number * self.sides[slot] + positions[slot][state]
            if numbers.setdefault(number, entry) is not entry:
                raise self.error(f"{self._describe(number)} is given twice", entry)
        return numbers

    def _logs(self, entries: list[Entry], length: int) -> np.ndarray:
        """The log-probabilities of entries that must each hold `length` of them."""
        words = [word for entry in entries for word in entry.numbers]
        logs = as_logs(words)
        for offset in np.flatnonzero(np.isnan(logs)):
            ends = np.cumsum([len(entry.numbers) for entry in entries])
            entry = entries[np.searchsorted(ends, offset, side="right")]
            raise self.error(f"{words[offset][:40]!r} is not a probability", entry)
        for entry in entries:
            if len(entry.numbers) != length:
                kind = "a row" if entry.kind == "row" else f"the {entry.kind!r} entry"
                raise self.error(f"{kind} has {len(entry.numbers)} values, not {length}", entry)
        return logs.reshape(-1, length)

    def _describe(self, number: int) -> str:
        row = [int(state) for state in np.unravel_index(number, self.sides)]
        return bayesian.describe_row(self.variables, self.scope, row)

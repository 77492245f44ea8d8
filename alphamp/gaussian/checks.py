"""Conditions on parameters: an error if their values are known, and a flag if they are traced."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from alphamp.numerics.modules import Record
from alphamp.numerics.primitives import array_module, is_traced

Condition = tuple[str, Any]  # what is asked, and where it holds


class Checked(Record):
    """A part of a model. Its constructor ends with `check`."""

    def conditions(self) -> Iterable[Condition]:
        return ()

    def check(self) -> None:
        for demand, holds in self.conditions():
            if not is_traced(holds) and not np.all(holds):
                place = np.argwhere(~np.asarray(holds))[0].tolist()
                where = f"; see entry {', '.join(map(str, place))}" if place else ""
                raise ValueError(f"{type(self).__name__}: {demand}{where}")


def is_valid(tree: Any) -> jax.Array:
    """Whether the conditions of every part hold."""
    return jnp.all(jnp.array([jnp.all(holds) for _, holds in _all_conditions(tree)], bool))


def _all_conditions(tree: Any) -> Iterator[Condition]:
    for part in jax.tree.leaves(tree, lambda x: isinstance(x, Checked)):
        if isinstance(part, Checked):
            yield from part.conditions()
            yield from _all_conditions(list(vars(part).values()))


def values_of(*arrays: Any) -> tuple:
    """The array module that suits them, and then the arrays in it."""
    xp = array_module(arrays)
    return xp, *map(xp.asarray, arrays)


def finite(name: str, values: Any) -> Condition:
    xp, values = values_of(values)
    return f"{name} must be finite", xp.isfinite(values)


def positive(name: str, values: Any) -> Condition:
    _, values = values_of(values)
    return f"{name} must be positive and finite", (values > 0) & (values < np.inf)


def not_negative(name: str, values: Any) -> Condition:
    _, values = values_of(values)
    return f"{name} must be finite and at least 0", (values >= 0) & (values < np.inf)

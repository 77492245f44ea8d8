"""The values of `infer`'s `family` argument."""

import numbers
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from alphamp.solvers.settings import step_count

# The work of choosing among the candidates grows as the cube of this.
_MOST_COMPONENTS = 100


def _at_least_one(name: str, value: Any) -> int:
    if isinstance(value, numbers.Integral) and int(value) < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return step_count(name, value)


class JoinGraph(eqx.Module):
    """Belief propagation between overlapping clusters, which are each summed exactly.

    Args:
        size: a cluster holds at most 2**size joint states, as `size` binary variables do, or else
            one factor. Size 1 is plain belief propagation, and a large one is the junction tree.
    """

    size: int = eqx.field(static=True)

    def __init__(self, size: int) -> None:
        self.size = _at_least_one("size", size)


class Clusters(eqx.Module):
    """A product of disjoint clusters, each exact inside: structured mean field at alpha = 0.

    Args:
        members: the variables of each cluster, by name or by index. Any other variable is alone.
        size: in place of `members`, choose clusters of at most 2**size joint states; 8 by default.
    """

    members: tuple[tuple[Any, ...], ...] | None = eqx.field(static=True)
    size: int | None = eqx.field(static=True)

    def __init__(
        self, members: Iterable[Iterable[Any]] | None = None, *, size: int | None = None
    ) -> None:
        if members is not None and size is not None:
            raise ValueError("Clusters takes members or a size, not both")
        self.members = None if members is None else _listed(members)
        self.size = _at_least_one("size", 8 if size is None else size) if members is None else None

    def __repr__(self) -> str:
        given = f"size={self.size}" if self.members is None else f"{len(self.members)} given"
        return f"Clusters({given})"


def _listed(members: Any) -> tuple[tuple[Any, ...], ...]:
    def items(values: Any) -> list:
        values = values.tolist() if isinstance(values, np.ndarray | jax.Array) else values
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(
                f"members must be a list of lists of variables, but {values!r} is no list; "
                "to have the clusters chosen, pass size="
            )
        return list(values)

    return tuple(
        tuple(tuple(v) if isinstance(v, list) else v for v in items(cluster))
        for cluster in items(members)
    )


class Mixture(eqx.Module):
    """A weighted mixture of factorised solutions, found from different starts.

    Args:
        components: the most solutions to keep, up to 100.
        key: for the random starts. The default is a fixed one.
    """

    components: int = eqx.field(static=True)
    key: jax.Array | None

    def __init__(self, components: int, *, key: jax.Array | None = None) -> None:
        if not isinstance(key, jax.Array | None):
            raise TypeError(f"key must come from jax.random.key, not be {key!r}")
        self.components, self.key = _at_least_one("components", components), key
        if self.components > _MOST_COMPONENTS:
            raise ValueError(f"components must be at most {_MOST_COMPONENTS}, not {components}")


Family = JoinGraph | Clusters | Mixture

"""Dealing a graph's factors out to devices, on the host.

Each device gets an equal run of every group. Where the factors run out, it repeats those that the
first device has in the same places. A repeat computes what its original does, bit for bit, so it
cannot keep a solve from converging, and no variable hears it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from alphamp.graph.colouring import colours
from alphamp.graph.planning import Plan, forest_steps
from alphamp.graph.structure import Group, Structure
from alphamp.graph.uniform import Contracted, UniformGroup, uniform_plan
from alphamp.graph.wiring import Bucket, Wiring, wire
from alphamp.numerics.agreement import sum_of_shares


class ShareWiring(eqx.Module):
    """One device's rows, wired to all the variables. Collecting is the solve's one exchange."""

    rows: Wiring  # to the variables that this device's factors touch
    touched: Wiring  # from those to all
    heard: Any  # false for the rows of repeats; None if there are none

    @property
    def variable_of_row(self) -> Any:
        return self.rows.variable_of_row

    def spread(self, values: jax.Array, axis: int) -> jax.Array:
        return self.rows.spread(self.touched.spread(values, axis), axis)

    def collect(self, rows: jax.Array, axis: int) -> jax.Array:
        if self.heard is not None:
            rows = jnp.where(jnp.expand_dims(self.heard, range(1, rows.ndim - axis)), rows, 0)
        return sum_of_shares(self.touched.collect(self.rows.collect(rows, axis), axis))


class Deal(NamedTuple):
    """Index arrays, each with a leading axis of devices."""

    plan: Plan
    scopes: tuple[Any, ...]
    masks: tuple[Any, ...]  # false for repeats
    states: Any
    colours: Any


def is_dealt(group: Group) -> bool:
    """Factors on one variable or none join the unaries, which every device holds."""
    return group.arity > 1 and group.size > 0


def dealt_factors(count: int, devices: int) -> np.ndarray:
    """(devices, places): the factor in each place."""
    share = -(-count // devices)
    places = np.arange(devices * share, dtype=np.int32).reshape(devices, share)
    return np.where(places < count, places, places % share)


def deal(structure: Structure, devices: int) -> Deal:
    def for_each(array: Any) -> np.ndarray:
        return np.broadcast_to(array, (devices, *np.shape(array)))

    groups, masks = [], []
    for number, group in enumerate(structure.groups):
        if is_dealt(group):
            factors = dealt_factors(group.size, devices)
            scopes = group.scopes[factors]
            masks.append(factors == np.arange(factors.size).reshape(factors.shape))
        else:
            scopes = for_each(group.scopes)
            masks.append(for_each(np.ones(group.size, bool)))
        contracted = _contracted(group, scopes) if number in structure.contracted else None
        groups.append(UniformGroup(scopes, group.is_shared, contracted))

    def wiring_of(variable_of_row: np.ndarray, message_rows: Sequence[np.ndarray]) -> ShareWiring:
        heard = np.ones(variable_of_row.shape, bool)
        for group, mask, rows in zip(structure.groups, masks, message_rows, strict=True):
            if is_dealt(group):
                heard[:, rows] = mask[..., None]
        wirings = _wirings(variable_of_row, len(structure.states))
        return ShareWiring(*wirings, None if heard.all() else heard)

    plan = uniform_plan(
        *(groups, devices, max(2, structure.width), wiring_of),
        states=for_each(structure.states) if structure.is_padded else None,
        forest_steps=for_each(forest_steps(structure)),
    )
    by_variable = map(for_each, (structure.counts.array, colours(structure)))
    return Deal(plan, tuple(group.scopes for group in groups), tuple(masks), *by_variable)


def _contracted(group: Group, scopes: np.ndarray) -> Contracted:
    assert group.formula is not None
    real = scopes.swapaxes(1, 2) >= 0
    # A constraint on one variable sends a hard zero, which has no log-odds.
    has_odds = group.formula.kind.odds is not None and bool((real.sum(axis=1) > 1).all())
    return Contracted(max(2, *group.widths), has_odds, None if real.all() else real)


def _wirings(variable_of_row: np.ndarray, variables: int) -> tuple[Wiring, Wiring]:
    """Each device numbers its variables by degree, so one set of buckets fits all of them."""
    degree = np.stack([np.bincount(v + 1, minlength=variables + 1)[1:] for v in variable_of_row])
    count = int((degree > 0).sum(axis=1).max(initial=1))
    touched = np.argsort(degree, axis=1, kind="stable")[:, -count:].astype(np.int32)
    degree = np.take_along_axis(degree, touched, axis=1)
    place = np.full((len(touched), variables + 1), -1, np.int32)
    np.put_along_axis(place, touched, np.arange(count), axis=1)
    highest, rows = degree.max(axis=0), variable_of_row.shape[1]

    def wired(places: np.ndarray, missing: np.ndarray) -> Wiring:
        """With imaginary rows that make up the highest degrees, and then count as padding."""
        full, _ = wire(np.concatenate([places, np.repeat(np.arange(count), missing)]), count)
        buckets = tuple(
            Bucket(np.where(b.rows < rows, b.rows, 0), (b.rows < rows) & (b.real is None or b.real))
            for b in full.buckets or ()
        )
        return Wiring(full.variable_of_row[:rows], buckets, count)

    each = map(wired, np.take_along_axis(place, variable_of_row, axis=1), highest - degree)
    place = place[:, None, :-1]
    return (
        jax.tree.map(lambda *arrays: np.stack(arrays), *each),
        Wiring(touched, (Bucket(np.maximum(place, 0), place >= 0),), variables),
    )

"""How a row of the table is declared."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

INTERFACES = ("eager", "jit", "vmap", "grad", "command")
SIZES = ("small", "large")
TRACED = "jit vmap grad"


def close(ours, theirs) -> bool:
    return np.allclose(ours, theirs, rtol=2e-3, atol=2e-3)


@dataclass
class Case:
    """One input of a feature. `call(x)` is timed; `vmap` maps over `x`, and `grad` is in `x`.

    A peer is a function that sets it up, untimed, and returns its variants: functions of `x`, of
    which the fastest counts. `jax_peers` go through the same transformation as `call`.
    """

    label: str
    call: Callable[[Any], Any]
    x: Any = None
    peers: dict[str, Callable[[], list[Callable]]] = field(default_factory=dict)
    jax_peers: dict[str, Callable[[], list[Callable]]] = field(default_factory=dict)
    agree: Callable[[Any, Any], bool] = close  # of our answer and a peer's
    command: Callable[[], str] | None = None  # writes its files here, and returns the arguments


@dataclass
class Feature:
    name: str
    section: str
    build: Callable[[np.random.Generator, Any], Case]
    sizes: dict[str, Any]
    interfaces: tuple[str, ...]
    routine: tuple[str, ...]

    def case(self, size: str, seed: int) -> Case:
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        return self.build(rng, self.sizes[size])

    def measured(self, size: str, full: bool) -> list[str]:
        wanted = {"eager", *self.routine}
        return [i for i in self.interfaces if full or {i, f"{i}:{size}"} & wanted]


FEATURES: dict[str, Feature] = {}


def feature(small, large, through: str = "", routine: str = "") -> Callable:
    """Register `build(rng, size)`, which may write files to the current folder.

    `through` names the interfaces that apply besides the eager one. Compiling them all takes long,
    so `routine` names those that are measured without `--full`: `grad`, say, or `grad:large`.
    """

    def register(build: Callable) -> Callable:
        section = Path(build.__code__.co_filename).stem
        interfaces = tuple(i for i in INTERFACES if i in ("eager", *through.split()))
        sizes = dict(zip(SIZES, (small, large), strict=True))
        name = build.__name__
        FEATURES[name] = Feature(name, section, build, sizes, interfaces, tuple(routine.split()))
        return build

    return register

"""Checks on the arguments that the verbs share."""

import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from alphamp.discrete.potentials import LARGEST_ALPHA, Alphas
from alphamp.discrete.solving import Solver
from alphamp.factors.arrays import as_parameter
from alphamp.graph.factor_graph import FactorGraph
from alphamp.graph.model import DiscreteModel
from alphamp.graph.stacked import Stack
from alphamp.numerics.primitives import is_traced


def is_gaussian(model: Any) -> bool:
    """Without importing the Gaussian code: whoever has such a model has done so."""
    module = sys.modules.get("alphamp.gaussian.problem")
    return module is not None and isinstance(model, module.GaussianModel)


def _refuse_gaussian(verb: str, model: Any) -> None:
    if is_gaussian(model):
        raise TypeError(
            f"{verb} is for discrete variables. A {type(model).__name__} goes to infer or sweep, "
            "where alpha = 1 is EP and alpha = 0 is variational"
        )


def check_model_and_solver(verb: str, model: Any, solver: Any) -> None:
    _refuse_gaussian(verb, model)
    if not isinstance(model, DiscreteModel):
        others = ", or a LatentGaussian or a GaussianGraph" if verb in ("infer", "sweep") else ""
        raise TypeError(
            f"{verb} needs a FactorGraph or a Stack{others}, not {type(model).__name__}"
        )
    _check_unbatched(verb, model)
    check_solver(solver)


def check_solver(solver: Any) -> None:
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be Converge(..) or Unroll(..), not {solver!r}")


def check_graph(verb: str, graph: Any, max_bytes: Any) -> None:
    """For the verbs that plan on the host for one structure."""
    _refuse_gaussian(verb, graph)
    if isinstance(graph, Stack):
        raise TypeError(
            f"{verb} needs one FactorGraph, not a stack: call it on each graph, or use jax.vmap "
            "over the parameters or the evidence of one"
        )
    if not isinstance(graph, FactorGraph):
        raise TypeError(f"{verb} needs a FactorGraph, not {type(graph).__name__}")
    _check_unbatched(verb, graph)
    if not (isinstance(max_bytes, numbers.Real) and 0 <= float(max_bytes) < math.inf):
        raise ValueError(f"max_bytes must be a finite Python number, at least 0, not {max_bytes!r}")


def _check_unbatched(verb: str, model: DiscreteModel) -> None:
    if isinstance(model, FactorGraph) and model.has_batched_parameters:
        raise ValueError(f"this graph's parameters have a batch axis; use jax.vmap({verb})")


def is_literal_one(value: Any) -> bool:
    return isinstance(value, int | float) and value == 1


def _number(value: Any, name: str) -> Any:
    # A Python number goes to jit as it is, which is quicker than making an array of it.
    return float(value) if isinstance(value, int | float) else as_parameter(value, name)


def _checked_alpha(value: Any, name: str) -> Any:
    value = _number(value, name)
    if not is_traced(value) and not np.less_equal(np.abs(value), LARGEST_ALPHA).all():
        raise ValueError(f"{name} must be finite, and at most {LARGEST_ALPHA:g} in size")
    return value


def parse_alpha(alpha: Any, model: DiscreteModel) -> Alphas:
    """`alpha` in the engine's terms."""
    shapes = {name: group.scopes.shape[:-1] for name, group in model.factors.items()}
    return parse_group_alphas(alpha, shapes)


def parse_group_alphas(alpha: Any, shapes: Mapping[str, tuple[int, ...]]) -> Alphas:
    """None for a literal 1, a scalar, or a tuple with an entry for each group."""
    if is_literal_one(alpha):
        return None
    if not isinstance(alpha, Mapping):
        alpha = _checked_alpha(alpha, "alpha")
        if np.ndim(alpha):
            raise ValueError(
                f"alpha has shape {alpha.shape}. For one alpha a factor, pass a dict such as "
                f"{{{next(iter(shapes), 'pair')!r}: alpha}}; to try many, use sweep or jax.vmap"
            )
        return alpha
    if set(alpha) != set(shapes):
        missing = [name for name in shapes if name not in alpha]
        unknown = [name for name in alpha if name not in shapes]
        raise ValueError(
            f"an alpha dict must name exactly the graph's groups; missing: {missing}, "
            f"unknown: {unknown}"
        )
    by_group = tuple(_checked_alpha(alpha[name], f"alpha[{name!r}]") for name in shapes)
    for (name, shape), value in zip(shapes.items(), by_group, strict=True):
        if np.shape(value) not in ((), shape):
            raise ValueError(
                f"alpha[{name!r}] has shape {value.shape}; it must be a scalar or have shape "
                f"{shape}, one value a factor"
            )
    return by_group


def parse_temperature(temperature: Any) -> Any:
    if is_literal_one(temperature):
        return None
    temperature = _number(temperature, "temperature")
    if np.ndim(temperature) or not (is_traced(temperature) or np.greater(temperature, 0)):
        raise ValueError(f"temperature must be one positive number, not {temperature}")
    return temperature

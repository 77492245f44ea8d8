"""`infer` on PyTorch tensors."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from alphamp.api.arguments import check_model_and_solver, is_literal_one
from alphamp.api.failures import raise_on_failure
from alphamp.api.inference import DEFAULT_SOLVER
from alphamp.discrete.families.kinds import Family
from alphamp.discrete.outcome import Outcome
from alphamp.discrete.solving import Solver
from alphamp.extras import require
from alphamp.factors.kind import Kind
from alphamp.graph.model import DiscreteModel
from alphamp.interop.autograd import infer_function
from alphamp.interop.programs import REPORTED, SMOOTH, Call, Place

Tensor = Any  # PyTorch need not be installed
Shape = tuple[int, ...]


class TorchBeliefs(NamedTuple):
    """The fields of `Beliefs` as tensors, after any batch axes. The first five have gradients."""

    marginals: Tensor
    log_marginals: Tensor
    log_z: Tensor
    local_log_z: Tensor
    factor_marginals: dict[str, Tensor]
    status: Tensor
    converged: Tensor
    steps: Tensor
    residual: Tensor
    is_exact: Tensor

    def __repr__(self) -> str:
        solved = f"{int((self.status == 0).sum())} of {self.status.numel()} OK"
        return f"TorchBeliefs(marginals={tuple(self.marginals.shape)}, {solved})"


def torch_infer(
    model: DiscreteModel,
    alpha: Tensor | Mapping[str, Tensor] = 1.0,
    *,
    unary: Tensor | None = None,
    factors: Mapping[str, Any] | None = None,
    temperature: Tensor = 1.0,
    family: Family | None = None,
    solver: Solver = DEFAULT_SOLVER,
    factor_marginals: Iterable[str] = (),
    throw: bool = True,
) -> TorchBeliefs:
    """`infer`, as one step of PyTorch's autograd. It compiles once for each set of shapes.

    Each tensor has the shape of what it replaces, after any batch axes, which broadcast.

    Args:
        model: a `FactorGraph` or a `Stack`, for its structure and whatever is not replaced.
        alpha: a scalar, or a dict that gives every group a scalar or (F,); (B, 1) is a batch of
            scalars there.
        unary: replaces the model's, and with it any evidence.
        factors: by group, its table, a kind's first parameter, or a dict of a kind's parameters.
        temperature: a scalar.
        family, solver, throw: as for `infer`.
        factor_marginals: the groups whose factor marginals to compute.
    """
    torch = require("torch")
    check_model_and_solver("torch_infer", model, solver)
    groups = (factor_marginals,) if isinstance(factor_marginals, str) else tuple(factor_marginals)
    _check_groups(model, groups, "factor_marginals")
    inputs = list(_inputs(model, unary, factors or {}, alpha, temperature))
    given = [value for _, value, _ in inputs if torch.is_tensor(value)]
    # Of half precision, only the gradients stay half.
    is_double = any(tensor.dtype == torch.float64 for tensor in given)
    dtype = "float64" if is_double else "float32" if given else model.full_unary.dtype.name
    options = {"dtype": getattr(torch, dtype), "device": given[0].device if given else None}
    tensors = {place: _as_tensor(place, value, options) for place, value, _ in inputs}
    batches = {place: _batch_of(place, tensors[place], shape) for place, _, shape in inputs}
    batch = _common_batch(batches)
    flat = [_flattened(tensors[place], batches[place], batch, own) for place, _, own in inputs]

    needs_gradient = tuple(torch.is_grad_enabled() and tensor.requires_grad for tensor in flat)
    call = Call(tuple(tensors), tuple(map(bool, batches.values())), needs_gradient, groups, dtype)
    task = call, model, {"family": family, "solver": solver}, throw
    outputs = infer_function().apply(task, *flat)
    return _beliefs(outputs, groups, batch, throw)


def _beliefs(outputs: tuple, groups: tuple[str, ...], batch: Shape, throw: bool) -> TorchBeliefs:
    start, end = len(SMOOTH), len(SMOOTH) + len(groups)
    fields = dict(zip(SMOOTH + REPORTED, outputs[:start] + outputs[end:], strict=True))
    by_group = dict(zip(groups, outputs[start:end], strict=True))
    if throw and fields["status"].any():
        known = {name: tensor.detach().cpu().numpy() for name, tensor in fields.items()}
        raise_on_failure(Outcome(**known, messages=()))
    beliefs = TorchBeliefs(**fields, factor_marginals=by_group)
    return jax.tree.map(lambda x: x.unflatten(0, batch), beliefs) if len(batch) > 1 else beliefs


def _check_groups(model: DiscreteModel, names: Iterable[str], argument: str) -> None:
    for name in names:
        if name not in model.group_names:
            known = list(model.group_names)
            raise ValueError(f"{argument}: there is no group {name!r}; the groups are {known}")


def _inputs(
    model: DiscreteModel, unary: Any, factors: Any, alpha: Any, temperature: Any
) -> Iterator[tuple[Place, Any, Shape]]:
    """Each value that was given, and its shape without batch axes."""
    if unary is not None:
        yield Place("unary"), unary, model.full_unary.shape
    if not isinstance(factors, Mapping):
        raise TypeError('factors must be a dict of tensors by group, such as {"pair": table}')
    _check_groups(model, factors, "factors")
    for name, value in factors.items():
        group = model.factors[name]
        own = getattr(group, "kind", group)
        known = dict(own.parameters()) if isinstance(own, Kind) else {"log_table": own.log_table}
        if not known:
            raise ValueError(f"factors: {name!r} is a {type(own).__name__}, with no parameter")
        if not isinstance(value, Mapping):
            yield Place("factors", name), value, next(iter(known.values())).shape
            continue
        if model.batch_shape:
            raise TypeError(f"factors: in a stack, {name!r} takes one tensor, not a dict")
        for parameter, tensor in value.items():
            if parameter not in known:
                raise ValueError(f"factors: {name!r} has {list(known)}, not {parameter!r}")
            yield Place("factors", name, parameter), tensor, known[parameter].shape
    if isinstance(temperature, Mapping):
        raise TypeError("temperature must be one positive number, or a batch of them")
    if isinstance(alpha, Mapping):
        _check_groups(model, alpha, "alpha")
        for name, value in alpha.items():
            yield Place("alpha", name), value, model.factors[name].scopes.shape[:-1]
    for name, value in (("alpha", alpha), ("temperature", temperature)):
        # A literal 1 is left to `infer`, which then takes shortcuts such as two passes on a tree.
        if not isinstance(value, Mapping) and not is_literal_one(value):
            yield Place(name), value, ()


def _words(place: Place) -> str:
    return place.argument + "".join(f"[{key!r}]" for key in place[1:] if key is not None)


def _as_tensor(place: Place, value: Any, options: dict[str, Any]) -> Tensor:
    torch = require("torch")
    if not torch.is_tensor(value):
        if (array := np.array(value)).dtype.kind not in "biuf":
            raise TypeError(f"{_words(place)} must be a tensor, not {type(value).__name__}")
        value = torch.from_numpy(array)
    if value.is_complex():
        raise TypeError(f"{_words(place)} must hold real numbers, not {value.dtype}")
    return value.to(**options)


def _batch_of(place: Place, tensor: Tensor, shape: Shape) -> Shape:
    axes = tensor.ndim - len(shape)
    if axes < 0 and place.argument != "unary":
        return ()  # shared among the factors, which `infer` checks
    own = tuple(tensor.shape[max(axes, 0) :])
    if own != shape and not (place.argument == "alpha" and set(own) == {1}):
        raise ValueError(
            f"{_words(place)} has shape {tuple(tensor.shape)}, but this model needs {shape}, "
            "after any batch axes"
        )
    return tuple(tensor.shape[:axes])


def _common_batch(batches: Mapping[Place, Shape]) -> Shape:
    listed = ", ".join(f"{_words(place)} {own}" for place, own in batches.items() if own)
    try:
        batch = np.broadcast_shapes(*batches.values())
    except ValueError:
        raise ValueError(f"the batch axes do not broadcast: {listed}") from None
    if 0 in batch:
        raise ValueError(f"the batch is empty: {listed}")
    return batch


def _flattened(tensor: Tensor, own_batch: Shape, batch: Shape, shape: Shape) -> Tensor:
    """With one batch axis, or with none if it had none."""
    if own_batch:
        return tensor.expand(*batch, *shape).reshape(math.prod(batch), *shape)
    return tensor.expand(shape) if tensor.ndim == len(shape) else tensor

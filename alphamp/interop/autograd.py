"""The compiled programs as a PyTorch `autograd.Function`. Arrays cross by DLPack."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from alphamp.extras import require
from alphamp.interop import programs
from alphamp.solvers.implicit import BACKWARD_FAILURE
from alphamp.solvers.status import InferenceError

_SLIGHT = 2**14


def _is_slight(array: jax.Array) -> bool:
    """Whether it holds too little memory to be worth two crossings."""
    return array.size < _SLIGHT


def _to_jax(tensor: Any) -> jax.Array:
    return jnp.from_dlpack(tensor.detach().resolve_neg().contiguous())


def _precision(call: programs.Call) -> Any:
    return jax.enable_x64(call.dtype == "float64" or jax.config.read("jax_enable_x64"))


@functools.cache
def infer_function() -> Any:
    """Made on first use, so that this package imports without PyTorch."""
    torch = require("torch")

    def to_torch(array: jax.Array) -> Any:
        # A copy: PyTorch writes in place, and JAX may have given two results one buffer.
        return torch.from_dlpack(array).clone()

    class Infer(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, task: tuple, *tensors: Any) -> tuple:
            ctx.call, model, options, ctx.throw = task
            with _precision(ctx.call):
                arrays = list(map(_to_jax, tensors))
                *outputs, kept = programs.forward(ctx.call, model, options, arrays)
            smooth, reported = (list(map(to_torch, own)) for own in outputs)
            # PyTorch frees saved tensors after the backward pass, and notices a changed input.
            ctx.slight, kept = eqx.partition(kept, _is_slight)
            leaves, ctx.tree = jax.tree.flatten(kept)
            ctx.save_for_backward(*map(torch.from_dlpack, leaves), *tensors)
            ctx.mark_non_differentiable(*reported)
            ctx.set_materialize_grads(False)
            return (*smooth, *reported)

        @staticmethod
        def backward(ctx: Any, *slopes: Any) -> tuple:
            if torch.is_grad_enabled():
                raise NotImplementedError(
                    "torch_infer has first derivatives only, so create_graph=True cannot pass "
                    "through it; in JAX, infer has higher ones"
                )
            with _precision(ctx.call):
                given = {k: _to_jax(slope) for k, slope in enumerate(slopes) if slope is not None}
                kept = ctx.tree.unflatten(map(_to_jax, ctx.saved_tensors[: ctx.tree.num_leaves]))
                kept = eqx.combine(ctx.slight, kept)
                gradients, failed = programs.backward(kept, given) if given else ({}, False)
            if ctx.throw and failed:
                raise InferenceError(BACKWARD_FAILURE)
            inputs = range(len(ctx.call.places))
            return None, *(to_torch(gradients[k]) if k in gradients else None for k in inputs)

    return Infer

"""What it costs to take a gradient through PyTorch, and not in one jitted JAX program."""

import jax
import numpy as np

import alphamp as amp
from benchmarks.timing import best_seconds, seconds

SHAPES = [(4, 8, 8, 2), (16, 64, 64, 2)]  # batch, rows, columns, states
SOLVER = amp.Unroll(10)


def row(shape: tuple[int, ...]) -> str:
    import torch

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=size).astype(np.float32) for size in (shape, shape[-1:] * 2)]
    graph = amp.grid(arrays[0][0], amp.Table, arrays[1])
    unary, table = tensors = [torch.tensor(array, requires_grad=True) for array in arrays]

    def in_torch():
        found = amp.interop.torch_infer(graph, unary=unary, factors={"pair": table}, solver=SOLVER)
        return torch.autograd.grad(found.marginals.square().sum(), tensors)

    def loss(graph, unaries):
        found = jax.vmap(lambda unary: amp.infer(graph.replace(unary=unary), solver=SOLVER))(
            unaries
        )
        return (found.marginals**2).sum()

    gradient, unaries = jax.jit(jax.value_and_grad(loss, (0, 1))), jax.device_put(arrays[0])
    calls = in_torch, lambda: gradient(graph, unaries)
    firsts = [f"{seconds(call):.1f}" for call in calls]
    later = [f"{1e3 * best_seconds(call):.2f}" for call in calls]
    return f"| {' | '.join(['x'.join(map(str, shape)), *later, *firsts])} |"


def report() -> None:
    print("| unaries | PyTorch, ms | JAX, ms | first call, s | JAX's, s |\n|---|--:|--:|--:|--:|")
    for shape in SHAPES:
        print(row(shape), flush=True)

"""Compiling a loop of many small steps as one CPU kernel.

On jax 0.10, XLA runs each operation of a step as a task of its own, unless the step touches under a
kilobyte. Dispatching those tasks can take several times as long as their arithmetic. A call that
bears XLA's mark becomes one kernel, but a kernel cannot hold every operation. So the mark is set
while lowering, when `vmap` and `grad` have had their turn and the operations can be read.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir

from alphamp.numerics.primitives import define_primitive

_IS_NEEDED = (0, 10, 2) <= jax.__version_info__ < (0, 11)
_MARK = {"xla_cpu_small_call": "true", "inlineable": "false"}
_ALLOWED = {"func.call", "func.return"} | {
    f"stablehlo.{name}"
    for name in """abs and bitcast_convert broadcast_in_dim case clamp compare concatenate constant
    convert divide dynamic_slice dynamic_update_slice exponential exponential_minus_one floor gather
    iota is_finite log log_plus_one maximum minimum negate not optimization_barrier or pad remainder
    reshape return reverse round_nearest_even rsqrt select shift_left shift_right_arithmetic sign
    shift_right_logical slice sqrt subtract tanh transpose while xor""".split()  # noqa: SIM905
}
# XLA hands matrix products and larger sums to a library, which a kernel cannot call. Larger
# arithmetic is better shared among threads.
_ALLOWED_BELOW = {
    "stablehlo.reduce": 2**12,
    "stablehlo.reduce_window": 2**12,
    "stablehlo.add": 2**15,
    "stablehlo.multiply": 2**15,
}


def as_one_kernel(loop: Callable, *arguments: Any) -> Any:
    """`loop(*arguments)`. Its derivatives in the arguments become kernels too, where they can."""
    if not _IS_NEEDED:
        return loop(*arguments)
    # The arguments' cotangents are the results of the transposed call.
    return jax.tree.map(_mark_p.bind, jax.jit(loop)(*jax.tree.map(_mark_p.bind, arguments)))


def _operations(operation: Any, functions: ir.SymbolTable, seen: set[str]) -> Iterator[Any]:
    """This one, those in its regions, and those in the functions that they call."""
    yield operation
    if operation.name == "func.call":
        if (callee := operation.attributes["callee"].value) in seen:
            return
        seen.add(callee)
        operation = functions[callee].operation
    for region in operation.regions:
        for block in region:
            for inner in block:
                yield from _operations(inner.operation, functions, seen)


def _fits(operation: Any) -> bool:
    if limit := _ALLOWED_BELOW.get(operation.name):
        return all(math.prod(x.type.shape) < limit for x in operation.operands)
    if operation.name == "stablehlo.custom_call":
        return operation.attributes["call_target_name"].value == "LayoutConstraint"
    return operation.name in _ALLOWED


def _mark_producer(context: Any, x: ir.Value) -> list[ir.Value]:
    module, call = context.module_context, getattr(x.owner, "operation", None)
    # Partitioning among devices could add communication.
    is_on_one_device = getattr(module.axis_context, "num_devices", None) == 1
    if is_on_one_device and call is not None and call.name == "func.call":
        is_marked = "mhlo.frontend_attributes" in call.attributes
        inside = [] if is_marked else list(_operations(call, module.symbol_table, set()))
        if any(own.name == "stablehlo.while" for own in inside) and all(map(_fits, inside)):
            marks = {name: ir.StringAttr.get(value) for name, value in _MARK.items()}
            call.attributes["mhlo.frontend_attributes"] = ir.DictAttr.get(marks)
    return [x]


_mark_p = define_primitive("mark_kernel", lambda x: x, lambda x: x, many=False)
if _IS_NEEDED:
    mlir.register_lowering(_mark_p, _mark_producer, platform="cpu", cacheable=False)
ad.deflinear2(_mark_p, lambda cotangent, _: [_mark_p.bind(cotangent)])
batching.defvectorized(_mark_p)

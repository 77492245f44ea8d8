"""`jax.jit` for the large programs that an eager call waits for."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.core
from jax.extend.core import get_opaque_trace_state

from alphamp.numerics.meshes import without_sharding_types
from alphamp.numerics.primitives import is_traced

# Beyond this many entries in its arguments, a program's run matters more than its compilation.
_SMALL = 1_000_000


def quick_jit(function: Callable, **options: Any) -> Callable:
    """On jax 0.10, a small CPU program uses XLA's older code generator, which compiles faster."""
    function = without_sharding_types(function)
    plain = jax.jit(function, **options)
    if jax.__version_info__ >= (0, 11):
        return plain
    quick = jax.jit(function, compiler_options={"xla_cpu_use_fusion_emitters": False}, **options)
    with jax.core.eval_context():
        untraced = get_opaque_trace_state()

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves = jax.tree.leaves((args, kwargs))
        # Only an outermost `jit` may have options.
        is_eager = get_opaque_trace_state() == untraced and not is_traced(leaves)
        is_small = is_eager and sum(getattr(leaf, "size", 1) for leaf in leaves) < _SMALL
        return (quick if is_small and jax.default_backend() == "cpu" else plain)(*args, **kwargs)

    return call

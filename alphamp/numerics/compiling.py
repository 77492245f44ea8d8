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


def _has_few_entries(*args: Any, **kwargs: Any) -> bool:
    return sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves((args, kwargs))) < _SMALL


def quick_jit(
    function: Callable, is_small: Callable = _has_few_entries, **options: Any
) -> Callable:
    """On jax 0.10, a small CPU program uses XLA's older code generator.

    That compiles in half the time, and runs half as fast. `is_small` gets the call's arguments.
    """
    function = without_sharding_types(function)
    plain = jax.jit(function, **options)
    if jax.__version_info__ >= (0, 11):
        return plain
    quick = jax.jit(function, compiler_options={"xla_cpu_use_fusion_emitters": False}, **options)
    with jax.core.eval_context():
        untraced = get_opaque_trace_state()

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Only an outermost `jit` may have options.
        is_eager = get_opaque_trace_state() == untraced and not is_traced((args, kwargs))
        is_quick = is_eager and jax.default_backend() == "cpu" and is_small(*args, **kwargs)
        return (quick if is_quick else plain)(*args, **kwargs)

    return call

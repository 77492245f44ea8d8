"""The choice between compiling soon and running fast."""

from collections.abc import Callable
from typing import Any

import jax

from alphamp.numerics.compiling import quick_jit
from alphamp.numerics.meshes import mesh_jit

# The quick code generator's exponentials take three times as long, which soon outweighs its gain.
_TINY = 4096


def sized_jit(function: Callable, **options: Any) -> Callable:
    quick, plain = quick_jit(function, **options), mesh_jit(function, **options)

    def call(*args: Any) -> Any:
        size = max(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(args))
        return (quick if size <= _TINY else plain)(*args)

    return call

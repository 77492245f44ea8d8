"""The choice between compiling soon and running fast."""

from collections.abc import Callable
from typing import Any

import jax

from alphamp.numerics.compiling import quick_jit

# The quick code generator's exponentials take three times as long, which soon outweighs its gain.
_TINY = 4096


def _is_tiny(*args: Any) -> bool:
    return all(getattr(leaf, "size", 1) <= _TINY for leaf in jax.tree.leaves(args))


def sized_jit(function: Callable, **options: Any) -> Callable:
    return quick_jit(function, _is_tiny, **options)

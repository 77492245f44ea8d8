"""Batched results, without compiling a batched solve."""

import jax
import numpy as np

from alphamp.numerics.modules import with_fields


def batched(results, **fields):
    return with_fields(jax.tree.map(lambda *leaves: np.stack(leaves), *results), **fields)

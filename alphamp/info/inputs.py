"""Arguments as arrays. Shapes are always checked here, and values if they are known."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from alphamp.info.failures import InvalidInputError
from alphamp.numerics.primitives import is_traced
from alphamp.solvers.converge import Converge
from alphamp.solvers.unroll import Unroll

Solver = Converge | Unroll
DEFAULT_SOLVER = Converge()
MOST_ENTRIES = 2**28


def float_dtype() -> np.dtype:
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def check_size(what: str, remedy: str, *shape: int) -> None:
    if math.prod(shape) > MOST_ENTRIES:
        raise ValueError(
            f"{what} would have {' x '.join(f'{n:,}' for n in shape)} entries, and the limit is "
            f"{MOST_ENTRIES:,}; {remedy}"
        )


def real_array(value: Any, name: str, axes: tuple[str, ...]) -> Any:
    """A tracer in the working precision, or else a NumPy array with all of its own digits."""
    if scipy.sparse.issparse(value):
        check_size(f"{name}, as a dense array,", "use a smaller one", *value.shape)
        value = value.toarray()
    try:
        array = jnp.asarray(value) if is_traced(value) else np.asarray(value)
        if jnp.iscomplexobj(array) or array.dtype.kind in "US" or value is None:
            raise TypeError(f"it has type {array.dtype}")
        array = array.astype(float_dtype() if is_traced(array) else np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of real numbers: {error}") from None
    if array.ndim != len(axes):
        wanted = f"have shape ({', '.join(axes)})" if axes else "be one number"
        hint = "; for a batch, use jax.vmap" if array.ndim > len(axes) else ""
        raise ValueError(f"{name} must {wanted}, but it has shape {array.shape}{hint}")
    if not array.size:
        raise ValueError(f"{name} is empty: it has shape {array.shape}")
    return array


def refuse(array: np.ndarray, is_bad: np.ndarray, name: str, rule: str) -> None:
    if is_bad.any():
        place = tuple(np.argwhere(is_bad)[0].tolist())
        value = array[place]
        cause = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else "negative"
        index = str(list(place)) if place else ""
        raise InvalidInputError(f"{name}{index} is {cause} ({value:g}); {rule}")


def narrowed(array: Any) -> Any:
    with np.errstate(over="ignore"):
        return array.astype(float_dtype())


def non_negative(value: Any, name: str, axes: tuple[str, ...], throw: bool) -> Any:
    """Numbers from 0 to infinity."""
    array = real_array(value, name, axes)
    if throw and not is_traced(array):
        refuse(array, ~(array >= 0), name, "it must be at least 0")
    return narrowed(array)


def masses(value: Any, name: str, axes: tuple[str, ...], throw: bool) -> Any:
    """Counts or probabilities, scaled so that they survive the working precision."""
    array = real_array(value, name, axes)
    if is_traced(array):
        return array
    if throw:
        check_masses(array, name)
    largest = array.max()
    return narrowed(array / largest if 0 < largest < np.inf else array)


def check_masses(array: np.ndarray, name: str) -> None:
    rule = "counts and probabilities must be finite and at least 0"
    refuse(array, ~((array >= 0) & (array < np.inf)), name, rule)
    if not array.any():
        raise InvalidInputError(f"{name} is empty: all of its entries are zero")


def distribution(counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Traced counts as probabilities, and whether they were valid. If not, they turn uniform."""
    largest = jax.lax.stop_gradient(counts).max()
    is_valid = (counts >= 0).all() & (largest > 0) & (largest < jnp.inf)
    counts = jnp.where(is_valid, counts, 1) / jnp.where(is_valid, largest, 1)
    return counts / counts.sum(), is_valid


def count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python integer (static under jit), not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def check_solver(solver: Any) -> None:
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be Converge(..) or Unroll(..), not {solver!r}")


def check_converge(solver: Any, what: str) -> None:
    if not isinstance(solver, Converge):
        raise TypeError(f"{what} needs solver=Converge(..), not {solver!r}")


def key_bits(key: Any) -> Any:
    """A key of either kind, or a fixed one, as two words. They all share one compilation."""
    if key is None:
        return np.zeros(2, np.uint32)
    if jnp.issubdtype(getattr(key, "dtype", float), jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    if getattr(key, "dtype", None) != np.uint32 or key.ndim != 1:
        raise TypeError(f"key must be one JAX key, such as jax.random.key(0), not {key!r}")
    return key if len(key) == 2 else key[-2:]

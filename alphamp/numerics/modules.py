"""Copying and printing Equinox modules."""

import copy
import dataclasses
from typing import Any

from alphamp.numerics.primitives import is_traced


def with_fields(module: Any, **fields: Any) -> Any:
    """A copy of a module with other fields, without running its constructor's checks again."""
    changed = copy.copy(module)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed


def one_line(result: Any) -> str:
    """A `__repr__` for a module or a named tuple: scalars by value, other arrays by shape."""
    if dataclasses.is_dataclass(result):
        names = [field.name for field in dataclasses.fields(result) if field.repr]
    else:
        names = result._fields
    shown = (f"{name}={_brief(getattr(result, name))}" for name in names)
    return f"{type(result).__name__}({', '.join(shown)})"


def _brief(value: Any) -> str:
    shape = getattr(value, "shape", None)
    if shape is None:
        return repr(value) if isinstance(value, int | float | str | None) else type(value).__name__
    if shape or is_traced(value):
        return f"array{list(shape)}"
    return f"{value.item():.6g}" if value.dtype.kind == "f" else str(value)

"""Building, copying and printing Equinox modules."""

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar

import equinox as eqx

from alphamp.numerics.primitives import is_traced

_M = TypeVar("_M")


class Record(eqx.Module):
    """A module whose attributes are read at Python's own speed, for the path of an eager call.

    Equinox would make each bound method a pytree, which takes 20 microseconds.
    """

    if not TYPE_CHECKING:
        __getattribute__ = object.__getattribute__


def assembled(kind: type[_M], /, **fields: Any) -> _M:
    """A module with these fields, without its constructor's checks."""
    module = object.__new__(kind)
    vars(module).update(fields)
    return module


def with_fields(module: Any, **fields: Any) -> Any:
    """A copy of a module with other fields."""
    return assembled(type(module), **vars(module) | fields)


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

"""Copying Equinox modules."""

import copy
from typing import Any


def with_fields(module: Any, **fields: Any) -> Any:
    """A copy of a module with other fields, without running its constructor's checks again."""
    changed = copy.copy(module)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed

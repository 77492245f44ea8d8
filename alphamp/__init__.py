"""Differentiable approximate inference on JAX, with one dial: alpha."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alphamp.api.inference import infer as infer
    from alphamp.discrete.beliefs import Beliefs as Beliefs
    from alphamp.factors.table import Table as Table
    from alphamp.graph.builders import grid_edges as grid_edges
    from alphamp.graph.factor_graph import FactorGraph as FactorGraph
    from alphamp.io.files import read as read
    from alphamp.solvers.converge import Converge as Converge
    from alphamp.solvers.status import InferenceError as InferenceError
    from alphamp.solvers.status import Status as Status
    from alphamp.solvers.unroll import Unroll as Unroll

__version__ = "0.1.0"

# Names load on first use, so that `alphamp --help` does not wait for JAX.
_HOMES = {
    "Beliefs": "discrete.beliefs",
    "Converge": "solvers.converge",
    "FactorGraph": "graph.factor_graph",
    "InferenceError": "solvers.status",
    "Status": "solvers.status",
    "Table": "factors.table",
    "Unroll": "solvers.unroll",
    "grid_edges": "graph.builders",
    "infer": "api.inference",
    "read": "io.files",
}
__all__ = list(_HOMES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'alphamp' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"alphamp.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

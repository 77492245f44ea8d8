"""Optional dependencies, imported when they are first used."""

import importlib
from typing import Any

_EXTRAS = {"matplotlib": "plot"}  # the others have their package's name


def require(module: str) -> Any:
    """The module, or an error that says what to install."""
    package = module.partition(".")[0]
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:  # it is there, but broken
            raise
        raise ModuleNotFoundError(
            f"this needs {package}, which is optional. In a clone of alphamp, run: "
            f'pip install ".[{_EXTRAS.get(package, package)}]"',
            name=package,
        ) from None
    return importlib.import_module(module)

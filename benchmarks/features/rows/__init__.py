"""The rows, a module a section. Importing a module registers its features."""

import importlib

from benchmarks.features.feature import FEATURES

SECTIONS = "inference exactness kinds learning gaussians divergences information files tools"

for _section in SECTIONS.split():
    importlib.import_module(f"{__name__}.{_section}")

__all__ = ["FEATURES"]

"""Importing this loads all that alphamp would load lazily, so that no first call includes it."""

import alphamp as amp
import benchmarks.features.measuring  # noqa: F401

for _name in amp.__all__:
    getattr(amp, _name)

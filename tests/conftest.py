import gc
import os
from pathlib import Path

import jax
import pytest

# The suite's time is nearly all compilation. This skips LLVM's optimiser, and leaves XLA's.
_FLAGS = "--xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):  # where the older code generator is twice as quick
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)
# Tracing makes millions of objects, and a source location for each operation.
gc.set_threshold(200_000, 50, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def log_form(monkeypatch):
    """Compile only the log form, where `jit` would compile both. For tests that run no other."""
    monkeypatch.setattr("alphamp.discrete.exponential_form.may_fit", lambda _: False)


@pytest.fixture(scope="session")
def data():
    """The folder of public models that ALPHAMP_DATA names."""
    folder = Path(os.environ.get("ALPHAMP_DATA") or "unset")
    if not folder.is_dir():
        pytest.skip("ALPHAMP_DATA does not name the folder of public models")
    return folder


@pytest.fixture
def compilations():
    """A list that grows by one for every XLA compilation."""
    seen = []

    def listen(event, _duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    # Modules share programs, but each holds memory maps, of which a process may have only so many.
    yield
    maps = Path("/proc/self/maps")
    if not maps.exists() or maps.read_bytes().count(b"\n") > 15_000:
        jax.clear_caches()
        gc.collect()

"""Measuring where nothing is compiled or cached yet."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax

# Processes fork from a server that has done the imports, and has not started JAX's backend.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["benchmarks.imports"])


def in_new_process(function: Callable, *arguments):
    """The function's result, from a process that has done its imports and nothing else."""
    with ProcessPoolExecutor(1, _CONTEXT, jax.devices) as pool:
        return pool.submit(function, *arguments).result()

"""Measuring where nothing is compiled or cached yet."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax

import alphamp as amp


def _import_everything() -> None:
    for name in amp.__all__:
        getattr(amp, name)
    jax.devices()


def in_new_process(function: Callable, *arguments):
    """The function's result, from a process that has done its imports and nothing else."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _import_everything) as pool:
        return pool.submit(function, *arguments).result()

"""Every solver lowers for CUDA. Nothing here runs, so no GPU is needed."""

import re

import jax
import pytest

from tests.solves import EXAMPLE, SOLVES

# One for each rule that a gradient goes through.
DIFFERENTIATED = ("unroll", "converge", "tree", "chain", "exact", "loss", "process", "rate")


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def lowered(name, throw, platform):
    def solve(x):
        return SOLVES[name](x, throw)

    function = jax.value_and_grad(lambda x: solve(x).std()) if name in DIFFERENTIATED else solve
    return jax.jit(function).trace(EXAMPLE).lower(lowering_platforms=(platform,))


@pytest.mark.parametrize("name", SOLVES)
def test_lowers_with_full_precision_and_no_host_callback(name):
    text = lowered(name, False, "cuda").as_text()
    assert not re.search(r"callback|stablehlo\.(infeed|outfeed|send|recv)", text)
    products = re.findall(r"stablehlo\.(?:dot_general|dot|convolution)\b.*", text)
    assert [product for product in products if product.count("HIGHEST") != 2] == []
    assert products or name not in ("unroll", "chain", "process")


def callbacks(operation, functions, in_loop):
    """For each host callback, whether a loop encloses it."""
    if "callback" in str(operation.name == "stablehlo.custom_call" and operation.call_target_name):
        yield in_loop
    if operation.name == "func.call":
        yield from callbacks(functions[operation.callee.value], functions, in_loop)
    for region in operation.regions:
        for inner in (inner for block in region for inner in block):
            yield from callbacks(inner, functions, in_loop or operation.name == "stablehlo.while")


@pytest.mark.parametrize("name", ["converge", "rate"])
def test_failures_are_checked_outside_every_loop(name):
    # A callback lowers only for a platform that is present.
    module = lowered(name, True, "cpu").compiler_ir()
    functions = {function.sym_name.value: function for function in module.body}
    assert set(callbacks(functions["main"], functions, False)) == {False}

"""`infer` for the Gaussian models. Only a call that has one imports this."""

from collections.abc import Mapping
from typing import Any

from alphamp.api.arguments import check_solver, is_literal_one, parse_group_alphas
from alphamp.api.failures import raise_on_failure
from alphamp.gaussian.problem import GaussianModel, Outcome, Result, run
from alphamp.solvers.converge import Converge
from alphamp.solvers.status import Status
from alphamp.solvers.unroll import Unroll

EXPLANATIONS = {
    Status.NOT_CONVERGED: (
        "expectation propagation did not converge. Rounding may swamp the answer, as when a prior "
        "variance is huge beside the noise: use float64. Or try a lower alpha or more steps, "
        "and check that no hard constraints contradict each other. throw=False returns the last "
        "iterate"
    ),
    Status.IMPOSSIBLE_EVIDENCE: (
        "impossible evidence: a value with no prior variance breaks a hard constraint, so Z = 0. "
        "throw=False reports log_z = -inf"
    ),
    Status.INVALID_INPUT: (
        "invalid input: the covariance is not positive semi-definite, or a traced parameter is NaN "
        "or out of range (labels are -1 or +1, variances positive), or alpha or a solver setting "
        "is. throw=False shows which members"
    ),
    Status.NO_SUPPORT: (
        "a hard constraint has no answer at alpha <= 0: every Gaussian puts mass where it is "
        "violated. Use alpha > 0, or soften the constraint with a variance"
    ),
}


def check_arguments(
    verb: str, model: GaussianModel, family: Any, temperature: Any, solver: Any
) -> None:
    name = type(model).__name__
    if family is not None:
        raise ValueError(f"a {name} has one family, the Gaussian; leave family=None")
    if not is_literal_one(temperature):
        raise ValueError(
            f"a {name} has no temperature; scale its variances instead, or give LogProb a "
            "tempered log-likelihood"
        )
    check_solver(solver)
    if isinstance(solver, Converge) and solver.schedule == "double_loop":
        raise ValueError(f"a {name} has no double loop; use schedule='sequential' or None")
    if model.is_batched():
        raise ValueError(f"this model's parameters have a batch axis; use jax.vmap({verb})")


def solve(
    model: GaussianModel, alpha: Any, solver: Converge | Unroll, start: Any, throw: bool
) -> Outcome:
    """The unchecked outcome. `throw` concerns only a backward solve."""
    shapes = {name: (size,) for name, size in model.group_sizes.items()}
    parsed = parse_group_alphas(alpha, shapes)
    alphas = parsed if isinstance(parsed, tuple) else (parsed,) * len(shapes)
    if isinstance(alpha, Mapping):
        given = zip(shapes, alphas, strict=True)
        alphas = tuple(None if is_literal_one(alpha[name]) else value for name, value in given)
    return run(model.solvable(), alphas, solver, start, throw=throw)


def infer(
    model: GaussianModel, alpha: Any, solver: Converge | Unroll, init: Any, throw: bool
) -> Result:
    outcome = solve(model, alpha, solver, None if init is None else model.warm_start(init), throw)
    return model.result(raise_on_failure(outcome, EXPLANATIONS) if throw else outcome)

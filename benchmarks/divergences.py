"""The stochastic fit beside numpyro's SVI."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from alphamp import divergences as dv
from benchmarks.timing import best_seconds, seconds

REGRESSIONS = ((10, 1, True), (50, 1, True), (50, 1, False), (10, 100, True))  # d, units, full
OBSERVATIONS = 500
STEPS, DRAWS, SVI_RATES = (60, 250, 1000, 4000, 16_000), 8, (0.03, 0.1, 0.01, 0.3)
SLACK = 0.1  # nats of the evidence lower bound


def regression(dimension, units):
    """A logistic posterior, with correlated features whose units differ by this factor."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(OBSERVATIONS, dimension)) + rng.normal(size=(OBSERVATIONS, 1))
    y = np.sign(x @ rng.normal(size=dimension) / dimension**0.5 + rng.logistic(size=len(x)))
    signed = jnp.asarray(y[:, None] * x * np.geomspace(1, units, dimension), jnp.float32)
    return lambda w: jax.nn.log_sigmoid(signed @ w).sum() - w @ w / 2


def svi(log_density, dimension, is_full):
    """One compiled run, as a function of the steps and of Adam's first rate, which decays."""
    import numpyro
    import numpyro.distributions as dist
    import optax
    from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_value

    def model():
        w = numpyro.sample("w", dist.Normal(jnp.zeros(dimension)).to_event(1).mask(False))
        numpyro.factor("target", log_density(w))

    kind = autoguide.AutoMultivariateNormal if is_full else autoguide.AutoDiagonalNormal
    guide = kind(model, init_loc_fn=init_to_value(values={"w": jnp.zeros(dimension)}))

    @jax.jit
    def run(steps, rate):
        adam = optax.adam(lambda step: rate * (1 + jnp.cos(jnp.pi * step / steps)) / 2)
        trainer = SVI(model, guide, adam, Trace_ELBO(DRAWS))
        state = trainer.init(jax.random.key(0))
        state = jax.lax.fori_loop(0, steps, lambda _, state: trainer.update(state)[0], state)
        found = trainer.get_params(state)
        return dv.Gaussian(found["auto_loc"], scale=found["auto_scale" + "_tril" * is_full])

    return run


def fit_row(dimension, units, is_full):
    log_density, key = regression(dimension, units), jax.random.key(0)
    start = dv.Gaussian(np.zeros(dimension), np.eye(dimension) if is_full else 1)

    @jax.jit
    def bound(q):
        x = q.sample(jax.random.key(1), 10_000)
        return jax.vmap(log_density)(x).mean() + dv.entropy(q)

    def ours(**options):
        return dv.stochastic_fit(log_density, start, 0.0, key=key, throw=False, **options).q

    theirs = svi(log_density, dimension, is_full)
    first, their_first = seconds(ours), seconds(lambda: theirs(STEPS[0], SVI_RATES[0]))
    goal = bound(ours()) - SLACK

    def quickest(runs_of):
        """The time and steps of the shortest run that reaches the goal."""
        for steps in STEPS:
            for run in runs_of(steps):
                if bound(run()) > goal:
                    return best_seconds(run), f"{steps:,}"
        return seconds(run), f"not reached in {steps:,}"

    time, steps = quickest(lambda n: [functools.partial(ours, steps=n, samples=DRAWS)])
    their_time, their_steps = quickest(
        lambda n: [functools.partial(theirs, n, rate) for rate in SVI_RATES]
    )
    return (
        f"| {dimension}, {'full' if is_full else 'diagonal'} | {units} "
        f"| {1e3 * best_seconds(ours):.0f} | {1e3 * time:.0f} ({steps}) "
        f"| {1e3 * their_time:.0f} ({their_steps}) | {their_time / time:.1f}x "
        f"| {first:.1f} | {their_first:.1f} |"
    )


def report() -> None:
    print(
        "| dimension | spread of units | defaults, ms | alphamp, ms (steps) | SVI, ms (steps) "
        "| speed-up | first call, s | SVI's, s |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    for case in REGRESSIONS:
        print(fit_row(*case), flush=True)

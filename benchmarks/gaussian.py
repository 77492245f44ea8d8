"""EP beside GPy and trueskillthroughtime, a million games, and kernels chosen by their evidence."""

import functools
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

import alphamp as amp
from alphamp.gaussian import LatentGaussian, Logistic, Probit, TrueSkill
from benchmarks.processes import in_new_process
from benchmarks.timing import best_seconds, seconds

SIGMA, DRIFT = 6.0, 0.03  # trueskillthroughtime's defaults
SAME_RATING = 0.01


def report_gp(gpy_python: str | None = None, size: int = 1000) -> None:
    rng, variance, length = np.random.default_rng(0), 4.0, 1.5
    x = rng.normal(size=(size, 5))
    y = np.sign(np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.3 * rng.normal(size=size))
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "gp.npz", x=x, y=y, variance=variance, length=length)
        # -P keeps this folder's modules from hiding GPy's imports.
        command = [
            gpy_python or sys.executable,
            "-P",
            Path(__file__).with_name("gpy_peer.py"),
            path,
        ]
        theirs, their_log_z = map(float, subprocess.check_output(command).split()[-2:])
    print(
        "| GP probit, float64 | log evidence | s | speed-up | first call, s |\n"
        "|---|--:|--:|--:|--:|\n"
        f"| GPy, parallel EP | {their_log_z:.5f} | {theirs:.3f} | | |"
    )

    @jax.jit
    def log_z(x, y, solver):
        squares = sum((column[:, None] - column) ** 2 for column in x.T)
        cov = variance * jnp.exp(-squares / (2 * length**2))
        return amp.infer(LatentGaussian(0, cov, Probit(y)), solver=solver).log_z

    with jax.enable_x64(True):
        for name, tol in (("default tolerance, 1e-9", None), ("about GPy's tolerance, 1e-3", 1e-3)):
            call = functools.partial(log_z, x, y, amp.Converge(tol))
            first, ours = seconds(call), best_seconds(call, 1.5)
            assert abs(call() - their_log_z) < 1e-3
            print(f"| {name} | {call():.5f} | {ours:.3f} | {theirs / ours:.1f}x | {first:.1f} |")


def random_games(games: int, players: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    skills, first = 2 * rng.normal(size=players), rng.integers(players, size=games)
    pairs = np.stack([first, (first + rng.integers(1, players, size=games)) % players], 1)
    wins = skills[pairs] @ [1, -1] + 2**0.5 * rng.normal(size=games) > 0
    return np.where(wins[:, None], pairs, pairs[:, ::-1])


def rate(games: np.ndarray, periods: int) -> tuple[jax.Array, jax.Array]:
    """From the list of games to the ratings."""
    times, sigma = np.arange(len(games)) * periods // len(games), (SIGMA**2 - DRIFT**2) ** 0.5
    model = TrueSkill(
        games, times=times, mu=0, sigma=sigma, beta=1, drift=DRIFT, draw_probability=0
    )
    return model.ratings(amp.infer(model))


def peer_rate(games: np.ndarray, periods: int, target: np.ndarray) -> tuple[float, float]:
    """The time until its ratings are the target's, and the gap that is left."""
    import trueskillthroughtime as peer

    teams = [[[winner], [loser]] for winner, loser in games.tolist()]
    times = (np.arange(len(games)) * periods // len(games)).tolist()
    start = time.perf_counter()
    history = peer.History(teams, times=times, sigma=SIGMA, gamma=DRIFT)
    spent = time.perf_counter() - start
    for _ in range(30):
        # With one period, `History.iteration` would sweep twenty times before we could stop it.
        spent += seconds(history.iteration if periods > 1 else history.batches[0].iteration)
        curves = history.learning_curves()
        found = np.array([tuple(curves[player][-1][1]) for player in range(target.shape[1])])
        if (gap := np.abs(found.T - target).max()) < SAME_RATING:
            return spent, gap
    raise AssertionError(f"the ratings still differ by {gap}")


def report_ratings() -> None:
    print(
        "| 20,000 games, 1,000 players | alphamp, s | trueskillthroughtime, s | speed-up "
        "| largest gap | first call, s |\n|---|--:|--:|--:|--:|--:|"
    )
    games = random_games(20_000, 1000)
    for name, periods in (("fixed skills", 1), ("drift over 20 periods", 20)):
        call = functools.partial(rate, games, periods)
        first, ours = seconds(call), best_seconds(call)
        theirs, gap = peer_rate(games, periods, np.array(call()))
        print(
            f"| {name} | {ours:.3f} | {theirs:.1f} | {theirs / ours:.0f}x "
            f"| {gap:.3f} | {first:.1f} |",
            flush=True,
        )


def _million(periods: int) -> tuple[float, float]:
    games = random_games(1_000_000, 50_000)
    spent = seconds(lambda: rate(games, periods))
    return spent, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def report_million() -> None:
    print("| 1,000,000 games, 50,000 players | first call, s | peak memory, GiB |\n|---|--:|--:|")
    for name, periods in (("fixed skills", 1), ("drift over 10 periods", 10)):
        print(
            "| {} | {:.1f} | {:.2f} |".format(name, *in_new_process(_million, periods)), flush=True
        )


def _matern(distance, length, smoothness):
    r = (2 * smoothness) ** 0.5 * distance / length
    return jnp.exp(-r) * (1 + r * (smoothness > 1))


def report_evidence() -> None:
    """Logistic GP classification, for which scikit-learn has the Laplace approximation."""
    from sklearn.datasets import load_breast_cancer
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels

    x, labels = load_breast_cancer(return_X_y=True)
    x, y = (x - x[::2].mean(0)) / x[::2].std(0), 2 * labels - 1
    distance, train, test = cdist(x, x[::2]), slice(0, None, 2), slice(1, None, 2)
    candidates = {
        "squared exponential": (lambda length: jnp.exp(-((distance / length) ** 2) / 2), np.inf),
        "Matern 3/2": (lambda length: _matern(distance, length, 1.5), 1.5),
        "Matern 1/2": (lambda length: _matern(distance, length, 0.5), 0.5),
    }
    print(
        "| kernel | variance | length | EP evidence | Laplace there | Laplace at its own best "
        "| held-out log loss, EP | Laplace |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    for name, (correlation, smoothness) in candidates.items():

        def fit(logs, correlation=correlation):
            cov = jnp.exp(logs[0]) * correlation(jnp.exp(logs[1]))
            found = amp.infer(LatentGaussian(0, cov[train], Logistic(y[train])))
            held_out = found.predict(cross_cov=cov[test], prior_variance=jnp.exp(logs[0]))
            return -found.log_z, -held_out.log_prob(Logistic(y[test])).mean()

        with jax.enable_x64(True):
            slope = jax.jit(jax.value_and_grad(fit, has_aux=True))
            best = minimize(
                lambda logs, slope=slope: ((found := slope(logs))[0][0], found[1]),
                *([0.0, 1.0], (), "L-BFGS-B", True),
                bounds=[(-5, np.log(1e4))] * 2,
            )
            loss, (variance, length) = float(slope(best.x)[0][1]), np.exp(best.x)
        kernel = kernels.ConstantKernel(variance) * kernels.Matern(length, nu=smoothness)
        laplace = GaussianProcessClassifier(kernel).fit(x[train], y[train])
        their_loss = -np.log(laplace.predict_proba(x[test])[np.arange(len(y) // 2), labels[test]])
        print(
            f"| {name} | {variance:.0f} | {length:.1f} | {-best.fun:.2f} "
            f"| {laplace.log_marginal_likelihood(best.x):.2f} "
            f"| {laplace.log_marginal_likelihood_value_:.2f} "
            f"| {loss:.3f} | {their_loss.mean():.3f} |",
            flush=True,
        )


def report(gpy_python: str | None = None) -> None:
    """`gpy_python` is an interpreter that has GPy; by default, this one."""
    for part in (lambda: report_gp(gpy_python), report_ratings, report_million, report_evidence):
        part()
        print()

"""EM in a hidden Markov random field: on a planted image, and on a photograph."""

import time

import numpy as np

import alphamp as amp

MEANS, DEVIATIONS, COUPLING = np.array([-2.0, 0.0, 2.5]), np.array([0.7, 0.5, 1.0]), 0.6


def planted(side: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Labels from the Potts prior, by Gibbs sampling, and their noisy image."""
    rng, classes = np.random.default_rng(seed), np.arange(len(MEANS))
    labels = rng.integers(len(MEANS), size=(side, side))
    for sweep in range(200):
        hot = np.pad(labels[..., None] == classes, [(1, 1), (1, 1), (0, 0)]).astype(float)
        votes = hot[:-2, 1:-1] + hot[2:, 1:-1] + hot[1:-1, :-2] + hot[1:-1, 2:]
        drawn = (COUPLING * votes + rng.gumbel(size=votes.shape)).argmax(-1)
        labels = np.where(np.indices(labels.shape).sum(0) % 2 == sweep % 2, drawn, labels)
    return labels, MEANS[labels] + DEVIATIONS[labels] * rng.normal(size=labels.shape)


def report() -> None:
    from skimage.data import coins

    def row(name, found):
        lists = (", ".join(f"{x:.3g}" for x in own) for own in found[:2])
        return f"| {name} | {len(found[0])} | {' | '.join(lists)} | {found[2]:.2f} |"

    print("| image | classes | means | deviations | coupling | time |\n" + "|---" * 6 + "|")
    print(row("planted", (MEANS, DEVIATIONS, COUPLING)), "|")
    for name, image in {"its fit, 128x128": planted(128)[1], "coins, 303x384": coins()}.items():
        start = time.perf_counter()
        fit = amp.learn.segment(image, range(2, 6))
        elapsed = time.perf_counter() - start
        print(row(name, (fit.means, np.sqrt(fit.variances), fit.coupling)), f"{elapsed:.0f} s |")

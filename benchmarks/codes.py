"""Decoding parity-check codes, beside the `ldpc` package, and learning an alpha for each check."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

import alphamp as amp
from benchmarks.timing import best_seconds, seconds

STEPS, FIRST_STEPS, CHUNK = 20, 10, 64
_UPDATES = 120


def random_codewords(matrix, count: int, rng) -> np.ndarray:
    """Reduce the matrix over GF(2), draw the free bits, and solve for the others."""
    rows, pivots = matrix.toarray().astype(bool), []
    for column in range(rows.shape[1]):
        if len(found := len(pivots) + np.flatnonzero(rows[len(pivots) :, column])):
            top = len(pivots)
            rows[[top, found[0]]] = rows[[found[0], top]]
            rows[(np.arange(len(rows)) != top) & rows[:, column]] ^= rows[top]
            pivots.append(column)
    words = rng.integers(2, size=(count, rows.shape[1]))
    words[:, pivots] = 0
    words[:, pivots] = words.astype(np.float32) @ rows[: len(pivots)].T % 2
    return words.astype(np.uint8)


def decoder(matrix, steps: int):
    """From (CHUNK, bits) log-likelihood ratios to the decided bits."""

    def decode(llr):
        beliefs = amp.infer(amp.parity_code(matrix, llr), solver=amp.Unroll(steps, damping=0.0))
        return beliefs.log_marginals[:, 1] > beliefs.log_marginals[:, 0]

    compiled = jax.jit(jax.vmap(decode))

    def in_chunks(llr):
        chunks = np.resize(llr, (-(-len(llr) // CHUNK), CHUNK, llr.shape[1]))
        return np.concatenate([np.zeros(llr[:0].shape, bool), *map(compiled, chunks)])[: len(llr)]

    return in_chunks


def report(data: Path, frames: int = 5120, peer_frames: int = 1024) -> None:
    from ldpc import BpDecoder
    from scipy.sparse import csr_matrix

    matrix, rng = amp.io.read_alist(data / "ldpc" / "1440.720.alist"), np.random.default_rng(0)
    words = random_codewords(matrix, frames, rng)
    whole, first = decoder(matrix, STEPS), decoder(matrix, FIRST_STEPS)

    def staged(llr):
        bits = first(llr)
        failed = (matrix.astype(np.uint8) @ bits.T.astype(np.uint8, order="C") & 1).any(axis=0)
        bits[failed] = whole(llr[failed])
        return bits

    print("| p | decoder | frame errors | frames a second | ratio |\n" + "|---" * 5 + "|")
    for p in (0.06, 0.075):
        received = words ^ (rng.random(words.shape) < p)
        llr = np.where(received, -1, 1).astype(np.float32) * np.float32(np.log((1 - p) / p))
        options = {"bp_method": "product_sum", "input_vector_type": "received_vector"}
        peer, found = (
            BpDecoder(csr_matrix(matrix, dtype=np.uint8), error_rate=p, max_iter=STEPS, **options),
            [],
        )
        some = received[:peer_frames]
        base = len(some) / seconds(lambda: found.extend(map(peer.decode, some)))  # noqa: B023
        found.extend(map(peer.decode, received[peer_frames:]))
        print(f"| {p} | ldpc | {(np.array(found) != words).any(1).mean():.4f} | {base:,.0f} | |")
        for name, run in {f"{STEPS} steps": whole, "in two stages": staged}.items():
            errors = (run(llr) != words).any(1).mean()
            rate = frames / best_seconds(lambda run=run, llr=llr: run(llr))
            print(f"| {p} | {name} | {errors:.4f} | {rate:,.0f} | {rate / base:.1f}x |")


def report_learning(data: Path, steps: int = 10, decibels: float = 4.0) -> None:
    """The decoder treats all codewords alike, so the zero word stands for them."""
    matrix = amp.io.read_alist(data / "ldpc" / "CCSDS_N128_K64.alist")
    (checks, bits), variance = matrix.shape, 10 ** (-decibels / 10)

    def odds(alpha, key, frames):
        def decode(llr):
            code, solver = amp.parity_code(matrix, llr), amp.Unroll(steps, damping=0.0)
            logs = amp.infer(code, {"parity": alpha}, solver=solver).log_marginals
            return logs[:, 1] - logs[:, 0]

        received = 1 + np.sqrt(variance) * jax.random.normal(key, (frames, bits))
        return jax.vmap(decode)(2 * received / variance)

    optimiser = optax.adam(optax.cosine_decay_schedule(0.01, _UPDATES))

    @jax.jit
    def update(alpha, state, key):
        def cross_entropy(alpha):
            return jax.nn.softplus(odds(alpha, key, 512)).mean()

        change, state = optimiser.update(jax.grad(cross_entropy)(alpha), state)
        return alpha + change, state

    alpha = jnp.ones(checks)
    state = optimiser.init(alpha)
    for key in jax.random.split(jax.random.key(0), _UPDATES):
        alpha, state = update(alpha, state, key)

    errors = jax.jit(lambda alpha, key: odds(alpha, key, 1000) > 0)
    print("| alpha | frame errors | bit errors |\n|---|---|---|")
    learned = f"learned, {alpha.min():.2f} to {alpha.max():.2f}"
    for name, own in {"1 (BP)": jnp.ones(checks), learned: alpha}.items():
        wrong = np.concatenate([errors(own, k) for k in jax.random.split(jax.random.key(1), 100)])
        print(f"| {name} | {wrong.any(1).mean():.4f} | {wrong.mean():.5f} |")

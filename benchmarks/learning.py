"""Four training tasks: alpha by factor, an alpha network, a chain CRF and a CNN with a grid CRF."""

import time
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import ndimage

import alphamp as amp
from alphamp import learn

SPINS = np.array([-1.0, 1.0])
# Hard instances stop early in training, and are left out of that step.
TRAINING_SOLVER = amp.Converge(tol=1e-4, max_steps=400)


def ising(shape, couplings, fields) -> amp.FactorGraph:
    pair = amp.Table(amp.grid_edges(shape), couplings[:, None, None] * np.outer(SPINS, SPINS))
    return amp.FactorGraph(unary=fields.reshape(-1, 1) * SPINS, factors={"pair": pair})


def exact_ising_marginals(shape, couplings, fields) -> np.ndarray:
    """(variables, 2), by forward-backward over whole rows of the grid, in float64."""
    height, width = shape
    rows = SPINS[np.indices([2] * width).reshape(width, -1).T]
    down, across = np.split(couplings, [(height - 1) * width])
    within = (
        fields.reshape(shape) @ rows.T + across.reshape(height, -1) @ (rows[:, 1:] * rows[:, :-1]).T
    )
    links = [np.exp((rows * j) @ rows.T) for j in down.reshape(-1, width)]
    forward, backward = np.exp(within), np.ones_like(within)
    for k, link in enumerate(links):
        forward[k + 1] *= forward[k] @ link / forward[k].sum()
    for k in reversed(range(height - 1)):
        backward[k] = links[k] @ (np.exp(within[k + 1]) * backward[k + 1]) / backward[k + 1].sum()
    posterior = forward * backward
    up = (posterior @ (rows > 0) / posterior.sum(1, keepdims=True)).ravel()
    return np.stack([1 - up, up], axis=1)


def _mean_error(beliefs, exact) -> float:
    assert beliefs.converged.all()
    real = exact.sum(-1) > 0
    return float(np.abs(beliefs.marginals - exact)[..., 1][real].mean())


def alpha_by_factor(steps: int = 300) -> tuple[float, float]:
    """Mean marginal error of BP and of learned alphas, on new fields for one 6x6 model."""
    rng, shape = np.random.default_rng(0), (6, 6)
    couplings = rng.uniform(0, 1, 60)
    graph = ising(shape, couplings, np.zeros(36))

    def examples(count):
        fields = rng.uniform(-0.25, 0.25, (count, 36))
        exact = [exact_ising_marginals(shape, couplings, row) for row in fields]
        return fields[..., None] * SPINS, np.stack(exact)

    def solve(alpha, unaries, **options):
        return jax.vmap(lambda u: amp.infer(graph.replace(unary=u), alpha, **options))(unaries)

    def loss(alpha, batch):
        beliefs = solve({"pair": alpha.value}, batch[0], solver=TRAINING_SOLVER, throw=False)
        return learn.marginal_cross_entropy(beliefs, batch[1]).mean()

    start = learn.Bounded(np.full(60, 1.5), low=0.0, high=4.0)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, steps))
    alpha = learn.fit(
        start, loss, examples(256), steps=steps, optimizer=optimizer, batch_size=64
    ).model
    unaries, exact = examples(200)
    return tuple(_mean_error(solve(a, unaries), exact) for a in (1.0, {"pair": alpha.value}))


def alpha_network(steps: int = 300) -> tuple[float, float]:
    """The same for a network trained on grids up to 5x5, tested on 8x8 to 10x10, all new."""
    rng = np.random.default_rng(1)

    def examples(count, sides):
        graphs, exact = [], []
        for shape in map(tuple, rng.choice(sides, (count, 2))):
            couplings = rng.uniform(0, 1, len(amp.grid_edges(shape)))
            fields = rng.uniform(-0.25, 0.25, shape)
            graphs.append(ising(shape, couplings, fields))
            exact.append(exact_ising_marginals(shape, couplings, fields))
        stack = amp.stack(graphs)
        return stack, np.stack(
            [np.pad(p, [(0, stack.mask.shape[1] - len(p)), (0, 0)]) for p in exact]
        )

    def loss(network, batch):
        beliefs = amp.infer(batch[0], network(batch[0]), solver=TRAINING_SOLVER, throw=False)
        return learn.marginal_cross_entropy(beliefs, batch[1]).mean()

    start = learn.AlphaNetwork(key=jax.random.key(0), start=1.5)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.01, steps))
    data = examples(512, [3, 4, 5])
    network = learn.fit(start, loss, data, steps=steps, optimizer=optimizer, batch_size=32).model
    stack, exact = examples(50, [8, 9, 10])
    return tuple(_mean_error(amp.infer(stack, a), exact) for a in (1.0, network(stack)))


def chain_crf(data: Path, steps: int = 200) -> tuple[float, float]:
    """Training loss and test letter accuracy on handwritten words."""
    words = np.load(next((data / "ocr").glob("*.npz")))
    word_of_letter = np.repeat(np.arange(len(words["lengths"])), words["lengths"])

    def split(chosen):
        """All the chosen words as one graph: a forest of chains that share a table."""
        letters = chosen[word_of_letter]
        first = np.flatnonzero(np.diff(word_of_letter[letters]) == 0)
        pair = amp.Table(np.stack([first, first + 1], axis=1), np.zeros((26, 26)))
        graph = amp.FactorGraph(states=np.full(letters.sum(), 26), factors={"next": pair})
        # The extra feature, always one, gives each letter a bias.
        features = np.pad(words["pixels"][letters], [(0, 0), (0, 1)], constant_values=1)
        return graph, features.astype(np.float32), words["labels"][letters]

    graph, *training = split(words["folds"] == 1)

    def loss(model, batch):
        emission, crf = model
        penalty = optax.tree.norm((emission, crf.graph), squared=True)
        return crf.nll(batch[0] @ emission, batch[1]) + penalty

    start = (jnp.zeros((training[0].shape[1], 26)), learn.CRF(graph))
    (emission, crf), losses = learn.fit(start, loss, training, steps=steps, optimizer=optax.lbfgs())
    test_graph, pixels, labels = split(words["folds"] != 1)
    guesses = crf(pixels @ emission, test_graph).marginals.argmax(-1)
    return float(losses[-1]), float((guesses == labels).mean())


def cnn_with_crf(steps: int = 300, side: int = 24) -> tuple[float, float]:
    """Pixel accuracy of a CNN alone and with a grid CRF, on noisy pictures of three-class blobs."""
    rng = np.random.default_rng(2)

    def examples(count):
        blobs = ndimage.gaussian_filter(rng.normal(size=(count, side, side, 3)), (0, 4, 4, 0))
        labels = blobs.argmax(-1)
        pictures = np.eye(3)[labels] + 1.5 * rng.normal(size=blobs.shape)
        return pictures.transpose(0, 3, 1, 2).astype(np.float32), labels

    def log_marginals(model, picture):
        cnn, crf = model
        scores = cnn(picture).transpose(1, 2, 0)
        return jax.nn.log_softmax(scores) if crf is None else crf(scores).log_marginals

    def loss(model, batch):
        logs = jax.vmap(lambda picture: log_marginals(model, picture))(batch[0])
        return -jnp.take_along_axis(logs, batch[1][..., None], -1).mean()

    keys = jax.random.split(jax.random.key(0))
    first, last = (
        eqx.nn.Conv2d(a, b, 3, padding=1, key=k)
        for a, b, k in zip((3, 8), (8, 3), keys, strict=True)
    )
    cnn = eqx.nn.Sequential([first, eqx.nn.Lambda(jax.nn.gelu), last])
    pair = amp.Table(amp.grid_edges((side, side)), 0.5 * np.eye(3))
    grid = amp.FactorGraph(states=np.full((side, side), 3), factors={"pair": pair})
    training, (pictures, labels) = examples(512), examples(128)

    def accuracy(crf):
        optimizer = optax.adam(optax.cosine_decay_schedule(0.02, steps))
        model = learn.fit(
            (cnn, crf), loss, training, steps=steps, optimizer=optimizer, batch_size=16
        ).model
        guesses = jax.vmap(lambda picture: log_marginals(model, picture))(pictures).argmax(-1)
        return float((guesses == labels).mean())

    return accuracy(None), accuracy(learn.CRF(grid, solver=amp.Unroll(15)))


def report(data: Path | None) -> None:
    tasks = [
        ("alpha by factor", alpha_by_factor, "marginal error: BP {:.4f}, learned {:.4f}"),
        ("alpha network", alpha_network, "marginal error: BP {:.4f}, learned {:.4f}"),
        ("CNN and grid CRF", cnn_with_crf, "pixel accuracy: CNN {:.1%}, with the CRF {:.1%}"),
    ]
    if data:
        tasks.append(("chain CRF", lambda: chain_crf(data), "loss {:.1f}, letter accuracy {:.1%}"))
    print("| task | result | time, s |\n|---|---|--:|")
    for name, task, template in tasks:
        start = time.perf_counter()
        result = template.format(*task())
        print(f"| {name} | {result} | {time.perf_counter() - start:.0f} |", flush=True)

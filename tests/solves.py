"""Every solver, as a function of one (9, 3) float array and of `throw`."""

import jax
import jax.numpy as jnp
import numpy as np

import alphamp as amp
from alphamp import divergences as dv
from alphamp import info, learn

rng = np.random.default_rng(0)
EXAMPLE = rng.normal(size=(9, 3)).astype(np.float32)
EDGES, KEY, LABELS = amp.grid_edges((3, 3)), jax.random.key(0), np.arange(9) % 3
TABLES = (0.5 * rng.normal(size=(12, 3, 3))).astype(np.float32)
WIDE = rng.normal(size=(3, 16)).astype(np.float32)  # enough states for matrix products
SIGNS, STEPS = np.array([1, -1, 1] * 3), amp.Unroll(2)


def loopy(x):
    return amp.FactorGraph(x, factors={"pair": amp.Table(EDGES, TABLES)})


def image(x):
    return amp.grid(x.reshape(3, 3, 3), amp.Potts, 0.4)


def widened(x):
    return jnp.matmul(x, WIDE, precision="highest")


def wide(x):
    return amp.FactorGraph(widened(x), factors={"pair": amp.Table(EDGES, np.eye(16))})


def chain(x):
    return amp.chain(widened(x), np.eye(16))


def tree(x):
    star = amp.Table([[0, k] for k in range(1, 9)], TABLES[:8])
    return amp.FactorGraph(x, factors={"pair": star})


def kinds(x):
    factors = {
        "near": amp.TruncatedLinear(EDGES, 0.3, 1.5),
        "max": amp.Max([range(8)], [8]),
    }
    return amp.FactorGraph(x, factors=factors)


def code(x):
    return amp.parity_code(np.eye(9, dtype=int)[EDGES[:6]].sum(1), llr=x[:, 0])


def process(x):
    cov = jnp.exp(-((x[:, None] - x) ** 2).sum(-1))
    return amp.LatentGaussian(0, cov, amp.Logistic(SIGNS))


def regression(x):
    return amp.LatentGaussian(0, 1, amp.Probit(SIGNS), x)


def ordered(x):
    factors = {"sum": amp.Linear([[0, 1, 2]], [1, 1, -1]), "sign": amp.GreaterThan([[2]])}
    return amp.GaussianGraph(x[0], np.ones(3), factors)


def league(x):
    return amp.TrueSkill([[0, 1], [1, 2], [0, 2]], beta=jnp.exp(x[0, 0]))


def joint(x):
    """Large enough for a CPU to take the members of a batch in turn."""
    return jax.nn.softmax(widened(jnp.concatenate([x, -x])), None)


def fitted(x, throw):
    start = dv.Gaussian(np.zeros(2), np.eye(2))
    return dv.fit(lambda z: -((z - x[0, :2]) ** 4).sum(), start, throw=throw).log_mass


def enumerated(x, throw):
    start = dv.Factorised(np.zeros((3, 3)))
    return dv.fit(lambda z: x[z[0], z[1]] + x[3, z[2]], start, throw=throw).log_mass


def inferred(model, *args, **options):
    return lambda x, throw: amp.infer(model(x), *args, throw=throw, **options).marginals


def evidence(model):
    return lambda x, throw: amp.infer(model(x), throw=throw).mean


def stacked(x):
    unary = jnp.pad(jnp.stack([x, -x]), [(0, 0), (0, 7), (0, 0)])
    return amp.stack([loopy(EXAMPLE), tree(EXAMPLE)]).replace(unary=unary)


SOLVES = {
    "unroll": inferred(wide, 0.7, solver=STEPS),
    "converge": inferred(loopy),
    "image": inferred(image, solver=STEPS),
    "kinds": inferred(kinds, 0.7, solver=STEPS),
    "code": inferred(code, solver=STEPS),
    "stack": inferred(stacked, solver=STEPS),
    "tree": inferred(tree),
    "chain": inferred(chain),
    "clusters": inferred(loopy, 0.0, family=amp.Clusters(np.arange(9).reshape(3, 3))),
    "join graph": inferred(loopy, family=amp.JoinGraph(2)),
    "mixture": inferred(loopy, 0.0, family=amp.Mixture(2, key=KEY)),
    "mean field": lambda x, throw: amp.mean_field(loopy(x), solver=STEPS, throw=throw).log_z,
    "sweep": lambda x, throw: amp.sweep(loopy(x), [0.5, 1], solver=STEPS, throw=throw).log_z,
    "exact": lambda x, throw: amp.exact(loopy(x), throw=throw).marginals,
    "sample": lambda x, throw: amp.sample(loopy(x), KEY, 2, throw=throw),
    "chain sample": lambda x, throw: amp.sample(chain(x), KEY, 2, throw=throw),
    "max marginals": lambda x, throw: amp.max_marginals(chain(x), throw=throw),
    "best": lambda x, throw: amp.most_probable(loopy(x), throw=throw).assignment,
    "search": lambda x, throw: amp.most_probable(loopy(x), max_bytes=0, throw=throw).assignment,
    "wavefronts": lambda x, throw: amp.most_probable(image(x), max_bytes=0, throw=throw).assignment,
    "bounds": lambda x, throw: amp.log_z_bounds(loopy(x), max_bytes=0, throw=throw).upper,
    "loss": lambda x, throw: learn.surrogate_nll(loopy(x), LABELS, solver=STEPS, throw=throw),
    "process": evidence(process),
    "regression": evidence(regression),
    "sparse": evidence(ordered),
    "ratings": evidence(league),
    "rate": lambda x, throw: info.rate_distortion(np.ones(18), joint(x), 90, throw=throw).rate,
    "target": lambda x, throw: (
        info.rate_distortion(np.ones(9), x**2, target_rate=0.1, throw=throw).distortion
    ),
    "capacity": lambda x, throw: (
        info.channel_capacity(jax.nn.softmax(widened(x)), throw=throw).capacity
    ),
    "bottleneck": lambda x, throw: info.bottleneck(joint(x), 5, clusters=2, throw=throw).relevance,
    "hard bottleneck": lambda x, throw: (
        info.deterministic_bottleneck(joint(x), 5, throw=throw).relevance
    ),
    "anneal": lambda x, throw: info.anneal(x, 2, throw=throw).centres,
    "fit": fitted,
    "enumerated fit": enumerated,
}

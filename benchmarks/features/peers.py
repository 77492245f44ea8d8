"""Other libraries, set up for a row. Each function returns the variants worth timing."""

import functools
import importlib.util
import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from benchmarks.features.inputs import saved
from benchmarks.peers import PGMax, import_pgmax
from benchmarks.workloads import Workload


def pgmax_tables(work: Workload, steps: int) -> list:
    peer = PGMax(work)
    return [lambda unary: peer.marginals(unary, peer.potentials, steps)]


def pgmax_gates(group: str, scopes: np.ndarray, steps: int) -> list:
    """`group` names a class of its logical factors; a scope ends with the output."""
    fgraph, fgroup, infer, vgroup = import_pgmax()
    variables = vgroup.NDVarArray(num_states=2, shape=(int(scopes.max()) + 1,))
    handles, graph = variables[:], fgraph.FactorGraph(variable_groups=variables)
    graph.add_factors(getattr(fgroup, group)([[handles[i] for i in scope] for scope in scopes]))
    bp = infer.build_inferer(graph.bp_state, backend="bp")

    def marginals(unary):
        start = bp.init(evidence_updates={variables: unary})
        end = bp.run(start, num_iters=steps, damping=0.5, temperature=1.0)
        return infer.get_marginals(bp.get_beliefs(end))[variables]

    return [marginals]


def dynamax_functions() -> dict:
    """Run dynamax's file of HMM inference. Its package would import TensorFlow Probability."""
    if not (spec := importlib.util.find_spec("dynamax")):
        raise ImportError("dynamax")
    return runpy.run_path(str(Path(spec.origin).parent / "hidden_markov_model" / "inference.py"))


def dynamax_smoothers(log_table: np.ndarray) -> list:
    functions, start, table = dynamax_functions(), jnp.ones(len(log_table)), np.exp(log_table)

    def smoothed(name, unary):
        smoother = functions[name].__wrapped__
        return smoother(start, jnp.asarray(table), unary, compute_trans_probs=False).smoothed_probs

    return [functools.partial(smoothed, n) for n in ("hmm_smoother", "hmm_two_filter_smoother")]


def dynamax_viterbi(log_table: np.ndarray) -> list:
    mode, start = dynamax_functions()["hmm_posterior_mode"], jnp.ones(len(log_table))
    return [functools.partial(mode, start, jnp.exp(log_table))]


def pyagrum_network(graph):
    import pyagrum

    return pyagrum.loadBN(saved(graph, "peer.bif"))


def pyagrum_posteriors(graph) -> list:
    """Its two exact engines, on one thread and on two; only `posteriors` converts the answer."""
    import pyagrum

    network = pyagrum_network(graph)
    nodes = [network.idFromName(name) for name in graph.names]

    def solver(kind, threads):
        engine = kind(network)
        engine.setNumberOfThreads(threads)

        def solve(row):
            engine.setEvidence({n: s for n, s in zip(nodes, row.tolist(), strict=True) if s >= 0})
            engine.makeInference()
            return functools.partial(list, [engine.posterior(node) for node in nodes])

        return solve

    kinds = pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference
    return [solver(kind, threads) for kind in kinds for threads in (1, 2)]


def same_posteriors(ours, theirs) -> bool:
    pairs = zip(np.asarray(ours), (table.toarray() for table in theirs()), strict=True)
    return all(np.allclose(mine[: len(other)], other, atol=2e-4) for mine, other in pairs)


def ldpc_decoder(matrix, flip: float, steps: int) -> list:
    """It stops at a valid syndrome, which `Unroll` cannot."""
    from ldpc import BpDecoder

    options = {"bp_method": "product_sum", "input_vector_type": "received_vector"}
    decoder = BpDecoder(matrix, error_rate=flip, max_iter=steps, **options)
    return [lambda llr: decoder.decode((llr < 0).astype(np.uint8))]


def alpha_expansion(jumps: np.ndarray) -> list:
    from maxflow.fastmin import aexpansion_grid

    return [lambda costs: aexpansion_grid(costs.astype(float), jumps)]


def k_means(clusters: int) -> list:
    """The mean squared distance after ten starts."""
    from sklearn.cluster import KMeans

    return [lambda x: KMeans(clusters, n_init=10, random_state=0).fit(x).inertia_ / len(x)]

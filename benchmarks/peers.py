"""PGMax and quimb on a `Workload`, each in the arrangements that suit it best."""

import functools
import math
import types
from collections.abc import Callable

import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import Workload

PGMAX_MINUS_INFINITY = -1e20  # PGMax subtracts messages, so a true -inf gives NaN


def _each_table(scopes: np.ndarray, table: np.ndarray) -> np.ndarray:
    return np.broadcast_to(table, (len(scopes), *table.shape[-scopes.shape[1] :]))


def import_pgmax() -> tuple:
    # PGMax 0.6.1 looks the backend up at an address that JAX has dropped.
    jax.lib.xla_bridge = types.SimpleNamespace(get_backend=jax.extend.backend.get_backend)
    from pgmax import fgraph, fgroup, infer, vgroup

    return fgraph, fgroup, infer, vgroup


class PGMax:
    """Sum-product BP; hard zeros are left out of the configurations, as PGMax intends."""

    def __init__(self, work: Workload) -> None:
        fgraph, fgroup, infer, vgroup = import_pgmax()
        self.work = work
        counts = work.state_counts.astype(np.int64)
        self.variables = vgroup.NDVarArray(num_states=counts, shape=counts.shape)
        handles = self.variables[:]
        graph = fgraph.FactorGraph(variable_groups=self.variables)
        for scopes, table in work.groups:
            rows = _each_table(scopes, table).reshape(len(scopes), -1)
            configs = np.indices(table.shape[-scopes.shape[1] :]).reshape(scopes.shape[1], -1).T
            patterns, pattern_of = np.unique(np.isfinite(rows), axis=0, return_inverse=True)
            for number, allowed in enumerate(patterns):
                chosen = pattern_of.ravel() == number
                graph.add_factors(
                    fgroup.EnumFactorGroup(
                        variables_for_factors=[[handles[i] for i in s] for s in scopes[chosen]],
                        factor_configs=configs[allowed],
                        log_potentials=rows[chosen][:, allowed],
                    )
                )
        self.bp = infer.build_inferer(graph.bp_state, backend="bp")
        self.potentials = self.bp.init().log_potentials

    def _start(self, unary: jax.Array):
        evidence = {self.variables: jnp.maximum(unary, PGMAX_MINUS_INFINITY)}
        return self.bp.init(evidence_updates=evidence)

    def marginals(
        self, unary: jax.Array, potentials: jax.Array, steps: int, damping: float = 0.5
    ) -> jax.Array:
        from pgmax import infer

        start = self._start(unary)
        start = infer.BPArrays(potentials, start.ftov_msgs, start.evidence)
        end = self.bp.run(start, num_iters=steps, damping=damping, temperature=1.0)
        return infer.get_marginals(self.bp.get_beliefs(end))[self.variables]

    def steps_to(self, tolerance: float, damping: float, limit: int = 300) -> float:
        """Until no undamped update would move a message of any member by more; inf if never."""

        def changes(unary):
            start = self._start(unary)
            return self.bp.run_with_diffs(start, limit, damping, temperature=1.0)[1] / (1 - damping)

        unaries = self.work.unary[None] if self.work.batch is None else self.work.batch
        is_settled = np.asarray(jax.lax.map(changes, unaries)).max(axis=0) <= tolerance
        return int(is_settled.argmax()) if is_settled.any() else math.inf

    def runs(self, steps: int, damping: float = 0.5) -> dict[str, Callable[[], jax.Array]]:
        """Compiled calls by name. A batch is tried under both `vmap` and `lax.map`."""
        work = self.work
        if work.members == 1:
            unary, mappers = work.unary, {"jit": lambda f, x: f(x)}
        else:
            unary = np.stack([work.unary] * work.members) if work.batch is None else work.batch
            mappers = {"vmap": lambda f, x: jax.vmap(f)(x), "lax.map": jax.lax.map}
        unary = jnp.asarray(unary)

        def compiled(mapper):
            solve = functools.partial(self.marginals, steps=steps, damping=damping)
            run = jax.jit(lambda x, table: mapper(lambda u: solve(u, table), x))
            return lambda: run(unary, self.potentials)

        return {name: compiled(mapper) for name, mapper in mappers.items()}


class Quimb:
    """HV1BP undamped, its cheapest setting, on `copies` members as one network."""

    def __init__(self, work: Workload, copies: int = 1, threads: bool = False) -> None:
        import quimb.tensor as qtn
        from quimb.tensor.belief_propagation import HV1BP

        unaries = [work.unary] * copies if work.batch is None else work.batch[:copies]
        self.unary = np.exp(np.concatenate(unaries) - np.concatenate(unaries).max(-1)[:, None])
        variables, states = work.unary.shape
        # It multiplies all of a variable's messages, which in float32 underflows at a high degree.
        degree = np.bincount(np.concatenate([scopes.ravel() for scopes, _ in work.groups])).max()
        dtype = np.float32 if degree * np.log(states) < 50 else np.float64
        self.unary = self.unary.astype(dtype)
        tensors = [qtn.Tensor(row, inds=[f"x{i}"]) for i, row in enumerate(self.unary)]
        for scopes, table in work.groups:
            tables = np.exp(_each_table(scopes, table).astype(dtype))
            # HV1BP stacks tensors by rank, so every index must have one size.
            tables = np.pad(tables, [(0, 0)] + [(0, states - k) for k in tables.shape[1:]])
            for copy in range(copies):
                for scope, data in zip(scopes + copy * variables, tables, strict=True):
                    tensors.append(qtn.Tensor(data, inds=[f"x{i}" for i in scope]))
        network = qtn.TensorNetwork(tensors)
        # Start from the unaries, which makes its k-th iterate the same as alphamp's.
        messages = {}
        for index, tensor_ids in network.ind_map.items():
            for tensor_id in tensor_ids:
                messages[index, tensor_id] = self.unary[int(index[1:])]
                messages[tensor_id, index] = np.ones(states, dtype)
        self.bp = HV1BP(network, messages=messages, thread_pool=threads, normalize="L1")
        self.start = jax.tree.map(np.copy, self.bp.messages)

    def run(self, steps: int) -> None:
        self.bp.messages = jax.tree.map(np.copy, self.start)
        for _ in range(steps):
            self.bp.iterate()

    def marginals(self) -> np.ndarray:
        logs = np.zeros(self.unary.shape)
        with np.errstate(divide="ignore"):
            for (source, target), message in self.bp.get_messages_dense().items():
                if isinstance(target, str) and not isinstance(source, str):
                    logs[int(target[1:])] += np.log(message)
        return np.asarray(jax.nn.softmax(logs))

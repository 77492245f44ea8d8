"""Pictures, with matplotlib. Each draws on `ax`, or on a new figure, and returns the axes."""

from alphamp.plot.beliefs import marginals
from alphamp.plot.curves import information_plane, rate_distortion
from alphamp.plot.graphs import factor_graph
from alphamp.plot.solves import convergence
from alphamp.plot.splits import annealing_tree
from alphamp.plot.sweeps import alpha_sweep

__all__ = [
    "alpha_sweep",
    "annealing_tree",
    "convergence",
    "factor_graph",
    "information_plane",
    "marginals",
    "rate_distortion",
]

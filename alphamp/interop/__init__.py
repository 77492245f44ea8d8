"""Models from pgmpy, pyAgrum and networkx, results to pandas, and inference inside PyTorch."""

from alphamp.interop.frames import to_pandas
from alphamp.interop.networks import from_networkx
from alphamp.interop.tensors import TorchBeliefs, torch_infer
from alphamp.interop.toolkits import from_pgmpy, from_pyagrum

__all__ = [
    "TorchBeliefs",
    "from_networkx",
    "from_pgmpy",
    "from_pyagrum",
    "to_pandas",
    "torch_infer",
]

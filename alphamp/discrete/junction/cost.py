"""What exact inference costs, and the refusal when that is too much."""

from decimal import Decimal
from typing import NamedTuple

DEFAULT_MAX_BYTES = 2**32


class Cost(NamedTuple):
    """Attributes:
    width: the most variables in a clique of the junction tree, less one.
    operations: the entries of all the cliques together.
    bytes: the working memory of one solve.
    is_partial: whether these are the figures of a part of the graph, so the whole costs more.
    """

    width: int
    operations: int
    bytes: int
    is_partial: bool = False


class TooWideError(ValueError):
    """Exact inference would take more memory than it may. `cost` has the figures."""

    def __init__(self, cost: Cost, max_bytes: float) -> None:
        super().__init__(cost, max_bytes)
        self.cost, self.max_bytes = cost, max_bytes

    def __str__(self) -> str:
        return f"{self.cause}. Raise max_bytes, observe more variables, or use `infer`"

    @property
    def cause(self) -> str:
        more = " or more" if self.cost.is_partial else ""
        return (
            f"exact inference is too costly: the junction tree has width {self.cost.width}{more} "
            f"and needs {size_in_words(self.cost.bytes)}{more}, over the memory limit of "
            f"{size_in_words(self.max_bytes)}"
        )


def size_in_words(count: float) -> str:
    """
    >>> size_in_words(3 * 2**29), size_in_words(10**400)
    ('1.5 GiB', '1.00e+400 bytes')
    """
    for power, unit in enumerate(["bytes", "KiB", "MiB", "GiB", "TiB", "PiB"]):
        if count < 1000 * 1024**power:
            return f"{count / 1024**power:.3g} {unit}"
    return f"{Decimal(count):.2e} bytes"

"""Limits on what a file may ask for, as a few bytes can promise any size."""

from collections.abc import Sequence

MAX_ARITY = 60
MAX_UNARY_ENTRIES = 2**27
MAX_BIF_ENTRIES = 2**25
MAX_UNPACKED_BYTES = 2**28


def unary_problem(states: Sequence[int]) -> str | None:
    """The unaries are padded to the largest state count."""
    if len(states) * max(states) <= MAX_UNARY_ENTRIES:
        return None
    return (
        f"{len(states)} variables of up to {max(states)} states exceed the limit of "
        f"{MAX_UNARY_ENTRIES} (variables times the largest state count)"
    )

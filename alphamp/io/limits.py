"""Limits on what a file may ask for, as a few bytes can promise any size."""

from collections.abc import Sequence

MAX_ARITY = 60
MAX_ARRAY_ENTRIES = 2**27
MAX_TABLE_ENTRIES = 2**25  # in formats that can leave entries out
MAX_UNPACKED_BYTES = 2**28


def size_problem(entries: int, what: str) -> str | None:
    if entries <= MAX_ARRAY_ENTRIES:
        return None
    return f"{what} exceed the limit of {MAX_ARRAY_ENTRIES} entries"


def unary_problem(states: Sequence[int]) -> str | None:
    """The unaries are padded to the largest state count."""
    what = f"{len(states)} variables of up to {max(states)} states"
    return size_problem(len(states) * max(states), what)


def entries_problem(entries: int, what: str) -> str | None:
    if entries <= MAX_TABLE_ENTRIES:
        return None
    return f"{what} brings the entries to {entries}; the limit is {MAX_TABLE_ENTRIES}"

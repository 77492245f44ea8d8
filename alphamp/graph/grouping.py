"""Gathering single factors into a few groups, by the shape of their tables."""

from collections import defaultdict
from collections.abc import Iterable

Shape = tuple[int, ...]


def numbers_by_shape(shapes: Iterable[Shape]) -> dict[Shape, list[int]]:
    """Which factors have each shape, in order of first appearance."""
    numbers = defaultdict(list)
    for number, shape in enumerate(shapes):
        numbers[shape].append(number)
    return numbers


def group_name(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "constant"

"""From the text of an option to its value."""

import contextlib
import math
from argparse import ArgumentTypeError
from collections.abc import Callable

MOST_POINTS = 10_000
_LARGEST_COUNT = 2**31 - 1


def observation(text: str) -> tuple[str, str]:
    variable, equals, state = (part.strip() for part in text.partition("="))
    if not (variable and equals and state):
        raise ArgumentTypeError(f"expected VARIABLE=STATE, not {text!r}")
    return variable, state


def amount(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"expected a number from 0, such as 8 or 0.5, not {text!r}")


def gibibytes(text: str) -> float:
    return min(amount(text), 2**30) * 2**30


def count(least: int, most: int = _LARGEST_COUNT) -> Callable[[str], int]:
    def parse(text: str) -> int:
        with contextlib.suppress(ValueError):
            if least <= int(text) <= most:
                return int(text)
        limit = f" to {most}" if most < _LARGEST_COUNT or len(text) > 9 else ""
        raise ArgumentTypeError(f"expected a whole number from {least}{limit}, not {text!r}")

    return parse


def alphas(text: str) -> list[float]:
    found = _evenly(*_range(text)) if ":" in text else _numbers(text)
    if not all(map(math.isfinite, found)):
        raise ArgumentTypeError(f"each alpha must be finite, but got {text!r}")
    return found


def betas(text: str) -> list[float]:
    if ":" not in text:
        if all(beta >= 0 for beta in _numbers(text)):
            return _numbers(text)
        raise ArgumentTypeError(f"each beta must be at least 0, but got {text!r}")
    first, last, points = _range(text)
    if min(first, last) <= 0:
        raise ArgumentTypeError("a range of betas has equal ratios, so its ends must be above 0")
    return geometric(first, last, points)


def geometric(first: float, last: float, points: int) -> list[float]:
    return [_tidy(math.exp(x)) for x in _evenly(math.log(first), math.log(last), points, float)]


def _tidy(value: float) -> float:
    """So that a range meets 0 and 1 exactly."""
    return float(f"{value:.12g}")


def _evenly(first: float, last: float, points: int, tidy: Callable = _tidy) -> list[float]:
    steps = points - 1
    terms = ((first * (steps - k), last * k) for k in range(points))
    return [0.0 if math.isclose(a, -b) else tidy((a + b) / steps) for a, b in terms]


def listed(text: str) -> list[float]:
    """The numbers between commas, or none if the text is anything else."""
    try:
        return list(map(float, text.replace(",", " ").split()))
    except ValueError:
        return []


def _numbers(text: str) -> list[float]:
    if numbers := listed(text):
        return numbers
    raise ArgumentTypeError(f"expected numbers such as 0.5,1,2 or FIRST:LAST:COUNT, not {text!r}")


def _range(text: str) -> tuple[float, float, int]:
    with contextlib.suppress(ValueError):
        first, last, points = text.split(":")
        if math.isfinite(float(first) + float(last)) and 2 <= int(points) <= MOST_POINTS:
            return float(first), float(last), int(points)
    raise ArgumentTypeError(
        f"expected FIRST:LAST:COUNT, with a whole COUNT from 2 to {MOST_POINTS}, not {text!r}"
    )

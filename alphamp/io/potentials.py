"""Between log-potentials and the decimal numbers in files, whose exponents may have any size."""

import decimal
import math

import numpy as np

LARGEST_LOG = 690.0  # of a number that float64 holds, either way, with room to spare
_LOG_TEN = math.log(10)


def as_floats(words: list[str]) -> np.ndarray:
    """Words as float64, with NaN for any that is not a number."""
    try:
        return np.array(words, np.float64)
    except ValueError:
        return np.array([_float_or_nan(word) for word in words])


def _float_or_nan(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return np.nan


def as_logs(words: list[str]) -> np.ndarray:
    """The logs of words such as 0.5, 0 and 1e-400; NaN for any but a finite number, at least 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(as_floats(words))
    for k in np.flatnonzero(np.abs(logs) > LARGEST_LOG).tolist():
        if words[k].strip("0.+-"):
            logs[k] = _long_log(words[k])
    return logs


def _long_log(word: str) -> float:
    digits, _, exponent = word.lower().partition("e")
    try:
        is_plain = 1e-300 < float(digits) < math.inf
        head = math.log(float(digits)) if is_plain else float(decimal.Decimal(digits).ln())
    except decimal.InvalidOperation:
        return math.nan
    log = head + float(exponent or 0) * _LOG_TEN
    return log if log < math.inf else math.nan


def as_words(logs: np.ndarray) -> list[str]:
    """The flattened potentials, with the digits that the dtype of their logs needs."""
    exact = logs.astype(np.float64).ravel()
    values = np.exp(np.clip(exact, -LARGEST_LOG, LARGEST_LOG))
    # The log of 0.9 should come back as 0.9, and not as 0.9000000023.
    scale = 10 ** (5 - np.floor(np.log10(values)))
    short = np.round(values * scale) / scale
    is_short = (np.log(short).astype(logs.dtype) == exact) & (np.abs(exact) < 16)
    values = np.where(is_short, short, np.where(exact == -np.inf, 0, values))
    form = "%.15g" if logs.dtype == np.float64 else "%.10g"
    words = [form % value for value in values.tolist()]
    for k in np.flatnonzero((np.abs(exact) > LARGEST_LOG) & np.isfinite(exact)).tolist():
        exponent, fraction = divmod(float(exact[k]) / _LOG_TEN, 1)
        words[k] = f"{form % 10**fraction}e{int(exponent):+d}"
    return words

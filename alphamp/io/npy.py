"""NumPy's files, with the header checked before the array is made."""

import math
import tokenize
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from alphamp.io.limits import size_problem
from alphamp.io.text import FormatError, opened


def read_array(path: Path) -> np.ndarray:
    """An array of real numbers or booleans. Nothing is unpickled."""
    with opened(path, "rb") as file:
        try:
            is_first_version = npy_format.read_magic(file) == (1, 0)
            shape, _, dtype = (
                npy_format.read_array_header_1_0(file)
                if is_first_version
                else npy_format.read_array_header_2_0(file)
            )
        except (SyntaxError, TypeError, ValueError, tokenize.TokenError) as error:
            raise FormatError(f"{path}: the header is not that of a .npy file: {error}") from None
        if dtype.kind not in "biuf":
            raise FormatError(f"{path}: the array must hold real numbers, not {dtype}")
        size = math.prod(max(abs(side), 1) for side in shape)
        if problem := size_problem(size, f"the header's shape {shape} would"):
            raise FormatError(f"{path}: {problem}")
        file.seek(0)
        try:
            return npy_format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise FormatError(f"{path}: the data does not fit the header: {error}") from None


def refuse_entries(path: Path, values: np.ndarray, is_wrong: np.ndarray, rule: str) -> None:
    if is_wrong.any():
        place = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
        raise FormatError(f"{path}, entry {list(map(int, place))}: {values[place]} is not {rule}")

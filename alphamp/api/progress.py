"""Progress bars."""

from tqdm.auto import tqdm


def progress_bar(total: int, unit: str, show: bool | None) -> tqdm:
    """With `show=None`, a bar appears only on a terminal or in a notebook, and after a second."""
    hidden = None if show is None else not show
    return tqdm(total=total, unit=unit, disable=hidden, delay=0 if show else 1)

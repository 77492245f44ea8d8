import jax
import numpy as np

from alphamp.numerics.fetching import on_one_thread


def test_rows_of_a_large_array_come_back_unchanged():
    source, rows = np.arange(300_000, dtype=np.float32).reshape(-1, 3), np.array([[7, 99_999]])
    found = jax.jit(lambda source, rows: on_one_thread(source[rows], source))(source, rows)
    np.testing.assert_array_equal(found, source[rows])

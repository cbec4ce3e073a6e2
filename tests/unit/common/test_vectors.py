import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from afield.common.vectors import find_nearest


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 200), st.integers(1, 30), st.integers(0, 99))
def test_nearest_is_a_stable_sort(rows, k, seed):
    base, queries = (np.random.default_rng(seed + n).integers(-2, 3, (n, 3)).astype(np.float32) / 4 for n in (rows, 4))
    assert (find_nearest(queries, base, k)[0] == np.argsort(-queries @ base.T, kind="stable")[:, :k]).all()

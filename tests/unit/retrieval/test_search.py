import numpy as np
import pytest

from afield.common.vectors import l2_normalize
from afield.retrieval.search import expand_query


def test_query_expansion():
    query, hits = np.array([1.0, 0]), np.array([[0.6, 0.8], [-1, 0]])
    assert expand_query(query, hits, 0) == pytest.approx([0.6, 0.8])
    assert expand_query(query, hits, 3) == pytest.approx(l2_normalize(query + 0.216 * hits[0]))

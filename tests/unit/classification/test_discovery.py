import numpy as np
import pytest

from afield.classification.discovery import cluster_unknowns
from afield.common.vectors import l2_normalize


@pytest.mark.parametrize(("known_are_flavours", "expected_sizes"), [(False, [20] * 3), (True, [10] * 6)])
def test_clusters_are_as_fine_as_the_known_classes(known_are_flavours, expected_sizes):
    """Three brands in two flavours each are unknown. The known classes are other brands, or flavours of them."""
    generator, axes = np.random.default_rng(0), np.eye(200)
    brands = [0, 0, 1, 1, 2, 2, *([3, 3, 4, 4, 5, 5] if known_are_flavours else range(3, 9))]
    products = axes[brands] + 0.45 * axes[20:32]
    descriptors = l2_normalize(products.repeat(10, axis=0) + generator.normal(0, 0.04, (120, 200)))
    labels = np.array(["unknown"] * 6 + list("abcdef"), object).repeat(10)
    clusters = cluster_unknowns(descriptors, labels, np.zeros((1, 200)))
    assert [len(rows) for rows in clusters] == expected_sizes
    assert all(np.ptp(rows) < len(rows) for rows in clusters)

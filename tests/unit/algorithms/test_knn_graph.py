import numpy as np

from afield.algorithms.knn_graph import KnnGraph, compute_class_means

POINTS = np.float32([[1, 0], [1, 0], [0, 1], [0, 1]])


def test_smoothing_averages_mutual_neighbours_only():
    graph = KnnGraph.build(POINTS, 1)
    assert graph.mutual.tolist() == [[0, 1], [1, 0], [2, 3], [3, 2]]
    expected = np.array([1, 0, 0, 0])
    for _ in range(4):  # each edge has the weight 1.15
        expected = (1.15 * expected[[1, 0, 3, 2]] + [1, 0, 0, 0]) / 2.15
    np.testing.assert_allclose(graph.smooth_values(np.float32([[1], [0], [0], [0]]))[:, 0], expected, rtol=1e-5)


def test_connectivity_is_zero_outside_the_component_of_a_seed():
    connectivity = KnnGraph.build(POINTS, 1).compute_connectivity(np.float32([[1], [0], [0], [0]]))[:, 0]
    assert connectivity[0] == 1 > connectivity[1] > 0.9
    assert connectivity[2:].tolist() == [0, 0]


def test_a_graph_without_edges_changes_nothing():
    np.testing.assert_array_equal(KnnGraph.build(POINTS, 0).smooth_values(POINTS), POINTS)


def test_class_means():
    assert compute_class_means(POINTS, np.array([1, 0, 0, 2])).tolist() == [[0.5, 0.5], [1, 0], [0, 1]]

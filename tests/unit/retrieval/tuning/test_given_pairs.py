from afield.retrieval.tuning.given_pairs import pair_by_label


def test_single_and_unknown_images_get_no_pair():
    pairs = pair_by_label(["a", "b", "a", "Unknown", "Unknown", "c", "a", "c"])
    assert pairs.rows.tolist() == [[0, 2], [0, 6], [2, 6], [5, 7]]
    assert pairs.clusters == {0: 0, 2: 0, 6: 0, 5: 1, 7: 1}


def test_pair_count_is_linear_in_the_size_of_an_instance():
    assert len(pair_by_label(["a"] * 1000)) == 4000

from collections import Counter

from afield.api.reports import charts


def test_a_histogram_counts_each_series_in_equal_bins():
    histogram = charts.build_histogram({"known": [0, 0.01, 0.51], "unknown": [1]}, 0.5)
    nonzero_bins = [{index: n for index, n in enumerate(counts) if n} for _, counts in histogram.series]
    assert (nonzero_bins, histogram.max_count) == ([{0: 2, 20: 1}, {39: 1}], 2)


def test_curves_are_scaled_and_skip_missing_values():
    history = [{"step": 0, "loss": 4}, {"step": 5, "loss": float("nan"), "held_out": 0.9}, {"step": 10, "loss": 2}]
    loss, held_out = charts.build_curves(history).curves
    assert (loss.points, loss.step_range, loss.value_range) == ([(0, 1), (1, 0)], (0, 10), (2, 4))
    assert (held_out.title, held_out.points) == ("held out", [(0.5, 0.5)])


def test_the_confusion_matrix_keeps_the_classes_with_errors():
    pair_counts = Counter({(f"class {index:02}", f"class {index:02}"): 9 for index in range(81)})
    pair_counts |= {("class 80", "unknown"): 3, ("class 79", "class 80"): 1}
    matrix = charts.build_confusion_matrix(pair_counts)
    assert matrix.names == ["class 79", "class 80", "unknown"]
    assert matrix.counts == [[9, 1, 0], [0, 9, 3], [0, 0, 0]]
    assert matrix.totals == [10, 12, 0]

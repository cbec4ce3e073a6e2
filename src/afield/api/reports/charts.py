"""The numbers behind the charts. The templates draw them as inline SVG and HTML."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from afield.api.reports.blocks import (
    ConfusionMatrix,
    Curve,
    Curves,
    Histogram,
    Legend,
    LegendEntry,
    Point,
    ScatterPlot,
)
from afield.data.sources import UNKNOWN

HISTOGRAM_BIN_COUNT = 40
MAX_MATRIX_CLASSES = 20
# Paul Tol's "muted" scheme, which readers with color blindness can tell apart.
PALETTE = "#117733", "#cc6677", "#332288", "#88ccee", "#ddcc77", "#aa4499", "#44aa99", "#882255", "#999933"
KNOWN_COLOR, UNKNOWN_COLOR = "#176b57", "#d9772b"


def build_histogram(scores: Mapping[str, Sequence[float]], threshold: float) -> Histogram:
    """Bin the unknown scores of each named series."""
    series = [
        (
            LegendEntry(name, UNKNOWN_COLOR if name == UNKNOWN else KNOWN_COLOR),
            np.histogram(values, HISTOGRAM_BIN_COUNT, (0, 1))[0].tolist(),
        )
        for name, values in scores.items()
        if values
    ]
    return Histogram(series, max(max(counts) for _, counts in series), threshold)


def build_curves(history: Sequence[Mapping[str, float]]) -> Curves:
    """Build one curve for each metric of a training history, whose rows all have a `step`."""
    curves = []
    for name in dict.fromkeys(name for row in history for name in row if name != "step"):
        points = np.array([(row["step"], row[name]) for row in history if math.isfinite(row.get(name, math.nan))])
        if len(points):
            step_range, value_range = zip(points.min(0).tolist(), points.max(0).tolist())
            curves.append(Curve(name.replace("_", " "), _scale_to_unit_square(points), step_range, value_range))
    return Curves(curves)


def build_feature_map(features: np.ndarray, labels: Sequence[str], labelled_count: int) -> tuple[Legend, ScatterPlot]:
    """Project `features` with t-SNE. The first `labelled_count` rows are labelled images."""
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(30, (len(features) - 1) / 3), metric="cosine", max_iter=400, random_state=0)
    positions = _scale_to_unit_square(tsne.fit_transform(features))
    frequent_classes = [name for name, _ in Counter(labels).most_common() if name != UNKNOWN]
    colors = dict(zip(sorted(frequent_classes[: len(PALETTE)]), PALETTE))
    colors |= {UNKNOWN: "#111111"} if UNKNOWN in labels else {}
    other_color = "#c4c8c4"
    legend = [LegendEntry(name, color) for name, color in colors.items()]
    legend += [LegendEntry("other classes", other_color)] * (len(frequent_classes) > len(PALETTE))
    points = [(point, LegendEntry(name, colors.get(name, other_color))) for point, name in zip(positions, labels)]
    return Legend(legend), ScatterPlot(points[:labelled_count], points[labelled_count:])


def build_confusion_matrix(pair_counts: Counter[tuple[str, str]]) -> ConfusionMatrix:
    """Build the matrix of the classes with the most errors, from the counts of (true class, answer) pairs."""
    error_counts, totals = Counter[str](), Counter[str]()
    for (true_class, answer), count in sorted(pair_counts.items()):
        totals[true_class] += count
        for name in true_class, answer:
            error_counts[name] += count * (true_class != answer)
    if len(error_counts) > MAX_MATRIX_CLASSES:
        error_counts = +error_counts  # drops the classes without errors
    names = [name for name, _ in error_counts.most_common(MAX_MATRIX_CLASSES)]
    names.sort(key=lambda name: (name == UNKNOWN, name))
    counts = [[pair_counts[true_class, answer] for answer in names] for true_class in names]
    return ConfusionMatrix(names, counts, [totals[name] for name in names])


def _scale_to_unit_square(points: np.ndarray) -> list[Point]:
    """Scale each axis to the range 0 to 1. A constant axis becomes 0.5."""
    spans = np.ptp(points, axis=0)
    scaled = np.where(spans > 0, (points - points.min(0)) / np.where(spans > 0, spans, 1), 0.5)
    return [(x, y) for x, y in scaled.tolist()]

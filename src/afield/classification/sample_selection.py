"""`suggest`: the images whose labels are expected to help a classifier most."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from afield.algorithms.feature_space import FeatureSpace
from afield.classification.classifier import Classifier
from afield.classification.examples import deserialize_digests, truncate_digests
from afield.classification.loading import load_classifier
from afield.common import outputs
from afield.common.errors import AfieldError
from afield.common.formatting import format_count
from afield.common.progress import logger
from afield.common.vectors import find_nearest
from afield.config.reading import ReadOptions
from afield.data.sources import ImageSource, read_images
from afield.data.table_writer import format_list_file

MAX_COUNT = 2000
MAX_CANDIDATES = 5000  # a random sample of a larger collection; their similarity matrix takes 100 MB
COLUMNS = "path", "label", "reason"


@dataclass(frozen=True, slots=True)
class Suggestion:
    """An image to label.

    Attributes:
        path: The image.
        label: The model's current prediction.
        reason: Why the image was selected.
    """

    path: str
    label: str
    reason: str


def suggest(
    model: Classifier | outputs.PathLike,
    images: ImageSource,
    *,
    count: int = 20,
    output: outputs.PathLike | None = None,
    strict: bool = False,
    path_column: str | None = None,
    exclude: Sequence[str] = (),
) -> list[Suggestion]:
    """Select the images that best represent the parts of `images` that have no label yet, the most useful first.

    Args:
        model: A classifier, or its directory. Its labelled images are never selected.
        images: Unlabelled images, usually the model's target.
        count: The number of images to select.
        output: A CSV file to write, with an empty `label` column. Once that is filled in, `fit` reads it as a source.
        strict: Fail on an unreadable image instead of skipping it.
        path_column: The column of a table that holds the image paths.
        exclude: Globs of files and directories to skip.

    Raises:
        AfieldError: If `count` is not from 1 to 2,000, or `output` exists and is not an unmodified list of afield's.
    """
    if not 1 <= count <= MAX_COUNT:
        raise AfieldError(f"count must be from 1 to {MAX_COUNT:,}, not {count}.")
    model = load_classifier(model)
    inputs = read_images(images, ReadOptions(path_column=path_column, exclude=exclude))
    if output is not None:
        outputs.validate_unmodified(output)
        if not all(isinstance(item, str) for item in inputs.items):
            raise AfieldError("output lists images by path, and images in memory have none. Omit output.")
    embeddings = model.embedder.embed_images(inputs, strict)
    digests, rows = np.unique(truncate_digests(embeddings.digests), return_index=True)  # one of each set of copies
    is_labelled = np.isin(digests, deserialize_digests(model.weights["examples"]))
    # The order of the digests is random, and independent of file names.
    candidates = embeddings.select(rows[~is_labelled][:MAX_CANDIDATES])
    if not len(candidates.rows):
        logger.warning("The model already has a label for every image.")
        return []
    features = [candidates.features, embeddings.features[rows[is_labelled]]]
    if len(widths := embeddings.encoder_widths) == 1:  # a one-class model's features end with its heat map
        features = list(map(model.get_descriptors, features))
        widths = (features[0].shape[1],)
    points, labelled_points = map(FeatureSpace.fit(features[0], widths).project, features)
    selected, sizes = select_representatives(points, labelled_points, count)
    suggestions = [
        Suggestion(
            prediction.path,
            str(prediction.label),
            f"represents {format_count(round(size * (~is_labelled).sum() / len(candidates.rows)), 'image')}; "
            f"predicted as {prediction.label}",
        )
        for prediction, size in zip(model.predict_embeddings(inputs, candidates.select(selected)), sizes)
    ]
    if output is not None:
        outputs.write_editable_file(output, format_list_file(Path(output), COLUMNS, format_rows(suggestions)))
    return suggestions


def format_rows(suggestions: Sequence[Suggestion]) -> list[tuple[str, str, str]]:
    """Return the cells of `COLUMNS`. The label is empty, so that `fit` never reads a prediction as a label."""
    return [(suggestion.path, "", suggestion.reason) for suggestion in suggestions]


def select_representatives(points: np.ndarray, labelled_points: np.ndarray, count: int) -> tuple[list[int], np.ndarray]:
    """Greedy facility location: each selected row most raises the summed similarity of all rows to a labelled one.

    Returns:
        The indices of up to `count` of the unit vectors `points`, and the number of rows that each is nearest to.
    """
    similarities = points @ points.T
    coverage = find_nearest(points, labelled_points, 1)[1].max(1, initial=0)
    owners = np.full(len(points), -1)
    selected: list[int] = []
    queue = [(-np.inf, row) for row in range(len(points))]
    while queue and len(selected) < count:
        _, row = heapq.heappop(queue)
        gain = float((similarities[row] - coverage).clip(0).sum())
        if queue and gain < -queue[0][0]:  # gains only fall, so the stale gains in the queue are upper bounds
            heapq.heappush(queue, (-gain, row))
            continue
        owners[similarities[row] > coverage] = row
        coverage = np.maximum(coverage, similarities[row])
        selected.append(row)
    return selected, np.bincount(owners[owners >= 0], minlength=len(points))[selected].clip(1)

"""`discover`: clusters of the images that a model rejects, each a candidate for a new class."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from afield.algorithms.knn_graph import compute_class_means
from afield.algorithms.metrics import compute_silhouette
from afield.classification.classifier import Classifier
from afield.classification.loading import load_classifier
from afield.common import outputs
from afield.common.errors import AfieldError
from afield.common.formatting import format_count
from afield.common.outputs import PathLike
from afield.common.progress import logger
from afield.common.vectors import find_nearest, l2_normalize
from afield.config.reading import ReadOptions
from afield.data import drawing
from afield.data.sources import UNKNOWN, ImageSource, UnlabelledImages, read_images
from afield.data.table_writer import format_list_file

MIN_GROUP_SIZE = 3
# Cosine distances. They are low because two groups of one class can be given one name, while a mixed group cannot.
CUT_HEIGHTS = np.linspace(0.3, 0.6, 7)
MAX_CLUSTERED_IMAGES = 5000  # bounds the distance matrix; the other images join the nearest group
MAX_SHEET_GROUPS = 200
SHEET_IMAGE_COUNT = 10
LIST_NAME, SHEET_NAME = "groups.csv", "groups.jpg"
DIRECTORY_DESCRIPTION = "a folder of groups"  # stored in the marker of existing output directories


@dataclass(frozen=True)
class Group:
    """A cluster of rejected images.

    Attributes:
        number: From 1, in descending order of size.
        paths: The images' paths, in ascending order of distance to the cluster's centre.
        images: The images, in the same order.
    """

    number: int
    paths: list[str]
    images: UnlabelledImages

    def sample_indices(self, size: int) -> list[int]:
        """Return up to `size` evenly spaced indices, so that a sample includes the least typical image."""
        return np.linspace(0, len(self.paths) - 1, min(size, len(self.paths))).astype(int).tolist()


def discover(
    model: Classifier | PathLike,
    images: ImageSource,
    *,
    output: PathLike | None = None,
    strict: bool = False,
    path_column: str | None = None,
    exclude: Sequence[str] = (),
) -> list[Group]:
    """Cluster the images that `model` rejects. No image is moved.

    Args:
        model: A classifier or its directory.
        images: Files, directories, lists or images in memory.
        output: A directory for a contact sheet, and for a list that `fit` accepts.
        strict: Fail on an unreadable image instead of skipping it.
        path_column: The column of a table that holds the image paths.
        exclude: Globs of files and directories to skip.

    Raises:
        AfieldError: If the model never rejects, or `output` holds an edited list or other files.
    """
    model = load_classifier(model)
    if model.threshold >= 1:
        raise AfieldError(
            "This model never answers unknown, so there is nothing to discover. Fit it without --closed-set."
        )
    if output is not None:
        outputs.validate_unmodified(outputs.prepare_output_directory(output, DIRECTORY_DESCRIPTION) / LIST_NAME)
    inputs = read_images(images, ReadOptions(path_column=path_column, exclude=exclude))
    embeddings = model.embedder.embed_images(inputs, strict).sort_by_digest()
    labels = np.array([prediction.label for prediction in model.predict_embeddings(inputs, embeddings)], object)
    clusters = cluster_unknowns(model.get_descriptors(embeddings.features), labels, model.examples.descriptors)
    groups = [
        Group(number, [inputs.get_name(row) for row in rows], inputs.select(rows))
        for number, rows in enumerate((embeddings.rows[cluster].tolist() for cluster in clusters), 1)
    ]
    logger.info(
        "%s of %s are unknown, and %s of them form %s.",
        f"{(labels == UNKNOWN).sum():,}",
        format_count(len(labels), "image"),
        f"{sum(map(len, clusters)):,}",
        format_count(len(groups), "group"),
    )
    if output is not None and groups:
        _write_groups(groups, Path(output))
    return groups


def cluster_unknowns(descriptors: np.ndarray, labels: np.ndarray, known_descriptors: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each cluster of the unit `descriptors` whose predicted label is unknown, the largest first.

    The cut is no coarser than the known classes: a user whose classes are flavours of one juice also needs new
    flavours separated.
    """
    if len(rejected_rows := np.flatnonzero(labels == UNKNOWN)) < MIN_GROUP_SIZE:
        return []
    # Centred on their own mean alone, the images of a single new class would be mutually orthogonal.
    centred = l2_normalize(descriptors - (descriptors[rejected_rows].mean(0) + known_descriptors.mean(0)) / 2)
    points = centred[rejected_rows]
    sample, remainder = np.split(points, [MAX_CLUSTERED_IMAGES])
    assignments = _cut_linkage_tree(sample, max(CUT_HEIGHTS[0], _compute_class_distance(centred, labels)))
    centres = l2_normalize(compute_class_means(sample, assignments))
    assignments = np.concatenate([assignments, find_nearest(remainder, centres, 1)[0][:, 0]])
    clusters = [
        rejected_rows[rows[np.argsort(-points[rows] @ centre)]]
        for index, centre in enumerate(centres)
        if len(rows := np.flatnonzero(assignments == index)) >= MIN_GROUP_SIZE
    ]
    return sorted(clusters, key=len, reverse=True)


def _cut_linkage_tree(points: np.ndarray, max_height: float) -> np.ndarray:
    """Return cluster indices from the cut of the average-linkage tree that has the highest silhouette."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    distances = (1 - points @ points.T).clip(0)
    np.fill_diagonal(distances, 0)
    tree = linkage(squareform(distances, checks=False), "average")

    def score_cut(cut: np.ndarray) -> float:
        return compute_silhouette(distances, cut - 1) if 1 < cut.max() < len(cut) else -1

    cuts = [fcluster(tree, height, "distance") for height in reversed(CUT_HEIGHTS) if height <= max_height]
    return max(cuts, key=score_cut) - 1


def _compute_class_distance(points: np.ndarray, labels: np.ndarray) -> float:
    """Return the lower quartile, over classes, of the mean cosine distance to the images of the nearest class."""
    is_accepted = labels != UNKNOWN
    class_names, label_indices = np.unique(labels[is_accepted], return_inverse=True)
    if len(class_names) < 2:
        return np.inf
    means = compute_class_means(points[is_accepted], label_indices)
    return float(np.quantile(1 - find_nearest(means, means, 1, skip_self=True)[1], 0.25))


def _write_groups(groups: list[Group], directory: Path) -> None:
    list_path, sheet_path = directory / LIST_NAME, directory / SHEET_NAME
    rows = [(path, f"group-{group.number}", group.number) for group in groups for path in group.paths]
    outputs.write_editable_file(list_path, format_list_file(list_path, ["path", "label", "group"], rows))
    strips = [
        (
            f"group-{group.number}: {format_count(len(group.paths), 'image')}",
            group.images.select(group.sample_indices(SHEET_IMAGE_COUNT)).items,
        )
        for group in groups[:MAX_SHEET_GROUPS]
    ]
    drawing.save_image(drawing.draw_contact_sheet(strips), sheet_path)
    logger.info(
        "Look at %s, name the groups in %s, and give that list to `fit` as one more source.", sheet_path, list_path
    )

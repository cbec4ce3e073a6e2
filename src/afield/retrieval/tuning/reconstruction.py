"""Pairs from structure from motion, as in the paper: each 3D model is a cluster. This needs the colmap extra."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from afield.common.concurrency import get_thread_count, parallel_map
from afield.common.errors import AfieldError, wrap_parse_errors
from afield.common.progress import logger, track_progress
from afield.data.decoding import decode_image, limit_long_side
from afield.data.sources import UnlabelledImages
from afield.retrieval.tuning.mining import Pairs, propose_pairs
from afield.storage import cache

# The paper's conditions for a positive.
MIN_SHARED_FRACTION = 0.2
MAX_SCALE_CHANGE = 1.5
MAX_IMAGE_SIDE = 1024


def reconstruct_pairs(images: UnlabelledImages, features: np.ndarray, neighbour_count: int) -> Pairs:
    """Run COLMAP on upright copies from afield's decoder, matching each image with its nearest neighbours only."""
    colmap = _import_pycolmap()
    with tempfile.TemporaryDirectory(dir=cache.get_cache_directory("training"), prefix=".") as temporary:
        image_directory, database, pair_list = (
            Path(temporary, name) for name in ("images", "features.db", "pairs.txt")
        )
        image_directory.mkdir()

        def write_copy(row: int) -> None:
            image = decode_image(images.items[row], limit_long_side(MAX_IMAGE_SIDE))
            image.save(image_directory / f"{row}.jpg", quality=95)

        list(track_progress(parallel_map(write_copy, range(len(images))), len(images), "Preparing"))
        candidates = propose_pairs(features, neighbour_count)
        pair_list.write_text("".join(f"{first}.jpg {second}.jpg\n" for first, second in candidates))
        logger.info("Reconstructing with COLMAP. This can take hours on thousands of images.")
        colmap.extract_features(database, image_directory, extraction_options={"num_threads": get_thread_count()})
        colmap.match_image_pairs(database, pairing_options={"match_list_path": str(pair_list)})
        models = colmap.incremental_mapping(database, image_directory, Path(temporary, "models"), {"min_model_size": 3})
    return _collect_pairs(list(models.values()), {f"{row}.jpg": row for row in range(len(images))})


def is_colmap_model(path: str) -> bool:
    """Return whether `path` is a directory with at least one COLMAP model."""
    return os.path.isdir(path) and any(Path(path).rglob("points3D.*"))


def read_colmap_pairs(path: str, images: UnlabelledImages) -> Pairs:
    """COLMAP names images relative to a directory that it does not record, so a name is matched to a path's suffix."""
    colmap, suffix_counts, row_by_suffix = _import_pycolmap(), Counter[str](), dict[str, int]()
    for row in range(len(images)):
        parts = images.get_name(row).replace(os.sep, "/").split("/")
        for suffix in ("/".join(parts[start:]) for start in range(len(parts))):
            row_by_suffix[suffix] = row
            suffix_counts[suffix] += 1
    directories = sorted({file.parent for file in Path(path).rglob("points3D.*")})
    with wrap_parse_errors(Path(path), "a COLMAP model", ValueError, RuntimeError):
        models = [colmap.Reconstruction(directory) for directory in directories]
    return _collect_pairs(models, {suffix: row for suffix, row in row_by_suffix.items() if suffix_counts[suffix] == 1})


def _collect_pairs(models: list[Any], row_by_name: dict[str, int]) -> Pairs:
    point_counts: dict[tuple[int, int], int] = {}
    clusters: dict[int, int] = {}
    for cluster, model in enumerate(models):
        images = {key: image for key, image in model.images.items() if image.name in row_by_name and image.has_pose}
        for query, positive, point_count in _iterate_positives(model, images):
            first, second = sorted((row_by_name[query.name], row_by_name[positive.name]))
            point_counts[first, second] = point_count
            clusters[first] = clusters[second] = cluster
    return Pairs(np.array(list(point_counts), int).reshape(-1, 2), np.array(list(point_counts.values()), int), clusters)


def _iterate_positives(model: Any, images: dict[int, Any]) -> Iterator[tuple[Any, Any, int]]:
    """Yield a query, an image that sees enough of its points at a similar scale, and the number of shared points."""
    point_ids = {
        image_id: {point.point3D_id for point in image.points2D if point.has_point3D()}
        for image_id, image in images.items()
    }
    for query_id, query_points in point_ids.items():
        tracks = (model.points3D[point_id].track.elements for point_id in query_points)
        for image_id, shared_count in Counter(element.image_id for track in tracks for element in track).items():
            if image_id == query_id or image_id not in images or shared_count < MIN_SHARED_FRACTION * len(query_points):
                continue
            positions = np.array([model.points3D[point_id].xyz for point_id in query_points & point_ids[image_id]])
            scale_change = _compute_scale(images[query_id], positions) / _compute_scale(images[image_id], positions)
            if 1 / MAX_SCALE_CHANGE <= scale_change <= MAX_SCALE_CHANGE:
                yield images[query_id], images[image_id], len(positions)


def _compute_scale(image: Any, positions: np.ndarray) -> float:
    """Return the apparent size of a unit length at `positions`, as a fraction of the image's long side."""
    camera, distance = image.camera, np.median(np.linalg.norm(positions - image.projection_center(), axis=1))
    return float(camera.mean_focal_length() / max(camera.width, camera.height) / distance)


def _import_pycolmap() -> Any:
    try:
        import pycolmap
    except ImportError as error:
        raise AfieldError("Structure from motion needs the colmap extra: install afield[colmap].") from error
    pycolmap.logging.minloglevel = 3
    return pycolmap

"""Finding the evaluation images that a classifier was fitted on."""

from collections.abc import Sequence

import numpy as np

from afield.classification.classifier import Classifier
from afield.classification.examples import deserialize_digests, truncate_digests
from afield.common.concurrency import parallel_map
from afield.common.errors import UnreadableImageError
from afield.common.vectors import find_nearest, l2_normalize
from afield.data.decoding import decode_image
from afield.data.sources import ImageInput, UnlabelledImages
from afield.inference.embeddings import EmbeddingBatch

IDENTICAL_COSINE = 0.9999  # the descriptors of equal pixels differ only by float16 rounding
CANDIDATE_COSINE = 0.8  # of centred descriptors; it only limits the number of pixel comparisons
THUMBNAIL_SIZE = 48, 48
MAX_PIXEL_DIFFERENCE = 10  # of 255 levels, in any thumbnail pixel: recompression and resizing stay below it
MAX_RELATIVE_NOISE = 0.1  # of the thumbnail's own contrast, so that two samples of a fine texture are not copies


def find_training_images(
    model: Classifier, images: UnlabelledImages, embeddings: EmbeddingBatch, labels: Sequence[str]
) -> np.ndarray:
    """Return a flag for each row of `embeddings`: whether it is one of the model's labelled images, or a copy.

    A file with the same bytes is found by its digest, and one with the same pixels by its descriptor. A recompressed
    or resized copy is found if the labelled file still exists. Unless the bytes are equal, the labels must be,
    because a small defect can be all that separates two images of one part.
    """
    examples = model.examples
    descriptors = model.get_descriptors(embeddings.features)
    centre = examples.descriptors.mean(0)
    centred = l2_normalize(descriptors - centre), l2_normalize(examples.descriptors - centre)
    nearest_rows, cosines = (column[:, 0] for column in find_nearest(*centred, 1))
    has_same_label = np.array(model.class_names, object)[examples.label_indices[nearest_rows]] == labels

    similarities = (descriptors * l2_normalize(examples.descriptors[nearest_rows])).sum(1)
    is_pretrained = not model.encoder.weights and model.encoder.module is None  # training can collapse a class
    is_training_image = has_same_label & (similarities > IDENTICAL_COSINE) & is_pretrained
    is_training_image |= np.isin(truncate_digests(embeddings.digests), deserialize_digests(model.weights["examples"]))

    def is_copy(row: int) -> bool:
        return _has_same_pixels(images.items[embeddings.rows[row]], examples.paths[nearest_rows[row]])

    candidates = np.flatnonzero(~is_training_image & has_same_label & (cosines > CANDIDATE_COSINE))
    is_training_image[candidates] = list(parallel_map(is_copy, candidates.tolist()))
    return is_training_image


def _has_same_pixels(image: ImageInput, example_path: str) -> bool:
    try:
        first, second = (
            np.asarray(decode_image(item, lambda _: THUMBNAIL_SIZE), int) for item in (image, example_path)
        )
    except UnreadableImageError:
        return False
    difference = first - second
    is_close = np.abs(difference).max() <= MAX_PIXEL_DIFFERENCE
    return bool(is_close and difference.std((0, 1)).sum() <= MAX_RELATIVE_NOISE * first.std((0, 1)).sum())

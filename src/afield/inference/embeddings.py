"""The results of an `Embedder`, and their collection into a batch."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from afield.common.concurrency import parallel_map
from afield.common.errors import AfieldError, UnreadableImageError
from afield.common.formatting import format_count, format_truncated_list
from afield.common.progress import logger, track_progress
from afield.data.decoding import validate_and_digest
from afield.data.sources import ImageInput, UnlabelledImages


class Embedding(NamedTuple):
    digest: bytes  # of the image's content
    vector: np.ndarray  # the features of all encoders, concatenated
    encoder_widths: tuple[int, ...] = ()


type EmbeddingResult = Embedding | UnreadableImageError


@dataclass(frozen=True)
class EmbeddingBatch:
    """The embeddings of the readable images.

    Attributes:
        rows: The index of each among the input images.
        digests: Their content digests.
        features: An array of (images, sum of `encoder_widths`), not normalized.
        skipped: The error message of each unreadable image, by name.
        encoder_widths: The number of columns of each encoder.
    """

    rows: np.ndarray
    digests: list[bytes]
    features: np.ndarray
    skipped: dict[str, str] = field(default_factory=dict)
    encoder_widths: tuple[int, ...] = ()

    @classmethod
    def from_embedding(cls, embedding: Embedding) -> Self:
        return cls(np.zeros(1, int), [embedding.digest], embedding.vector[None], {}, embedding.encoder_widths)

    def select(self, indices: Iterable[int]) -> Self:
        indices = list(indices)
        digests = [self.digests[index] for index in indices]
        return replace(self, rows=self.rows[indices], digests=digests, features=self.features[indices])

    def sort_by_digest(self) -> Self:
        """Return the batch in an order that is independent of file and directory names."""
        return self.select(sorted(range(len(self.rows)), key=self.digests.__getitem__))


def collect_embeddings(
    images: UnlabelledImages, results: Iterable[EmbeddingResult], strict: bool, description: str = "Embedding"
) -> EmbeddingBatch:
    """Collect one result for each of `images`, reporting progress and unreadable images."""
    rows: list[int] = []
    digests, skipped, widths = [], dict[str, str](), tuple[int, ...]()
    features = np.zeros((0, 0), np.float32)
    for index, result in enumerate(track_progress(results, len(images), description)):
        if isinstance(result, UnreadableImageError):
            record_skipped(images.get_name(index), result, skipped, strict)
            continue
        if not rows:
            features, widths = np.empty((len(images), len(result.vector)), np.float32), result.encoder_widths
        features[len(rows)] = result.vector
        rows.append(index)
        digests.append(result.digest)
    report_skipped(skipped, len(rows))
    return EmbeddingBatch(np.array(rows), digests, features[: len(rows)], skipped, widths)


def find_decodable(images: UnlabelledImages, strict: bool) -> EmbeddingBatch:
    """Return the rows and digests of the readable images, with no features."""

    def validate_image(image: ImageInput) -> EmbeddingResult:
        try:
            return Embedding(validate_and_digest(image), np.zeros(0, np.float32))
        except UnreadableImageError as error:
            return error.with_traceback(None)

    return collect_embeddings(images, parallel_map(validate_image, images.items), strict, "Checking")


def record_skipped(name: str, error: UnreadableImageError, skipped: dict[str, str], strict: bool) -> None:
    if strict:
        raise AfieldError(f"Cannot read {name}: {error}.")
    logger.warning("Skipped %s: %s.", name, error)
    skipped[name] = str(error)


def report_skipped(skipped: dict[str, str], readable_count: int) -> None:
    if skipped and not readable_count:
        reasons = [f"{name} ({reason})" for name, reason in skipped.items()]
        raise AfieldError(f"No image could be read: {format_truncated_list(reasons, 3)}.")
    if skipped:
        logger.warning("Skipped %s that could not be read.", format_count(len(skipped), "file"))

"""The images that `tune` learns from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from afield.data.sources import UnlabelledImages
from afield.inference.embedder import Embedder
from afield.inference.encoder import BackboneEncoder


@dataclass(frozen=True)
class Collection:
    """Readable images with distinct content, in the order of their digests.

    Attributes:
        images: The images.
        digests: Their content digests.
        features: Their pooled features.
        input_rows: The index of each among the images that were given.
    """

    images: UnlabelledImages
    digests: list[bytes]
    features: np.ndarray
    input_rows: np.ndarray

    @classmethod
    def embed(cls, images: UnlabelledImages, encoder: BackboneEncoder, strict: bool) -> Self:
        """Embed `images`, and drop unreadable files and copies."""
        batch = Embedder(encoder).embed_images(images, strict).sort_by_digest()
        digests = batch.digests
        batch = batch.select(row for row, digest in enumerate(digests) if not row or digest != digests[row - 1])
        return cls(images.select(batch.rows), batch.digests, batch.features, batch.rows)

    def __len__(self) -> int:
        return len(self.images)

    def compute_features(self, encoder: BackboneEncoder) -> np.ndarray:
        """Return the features of another encoder."""
        return Embedder(encoder).embed_images(self.images, strict=True).features

"""The image loading pipeline: hashing, cache lookup, decoding and encoding, overlapped in threads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np
from PIL import Image

from afield.common.concurrency import parallel_map
from afield.common.errors import UnreadableImageError
from afield.data.decoding import (
    Box,
    Size,
    compute_digest,
    decode_image,
    get_file_signature,
    prefetch_content,
)
from afield.data.omissions import OmissionReporter
from afield.data.sources import ImageInput, UnlabelledImages
from afield.inference.embeddings import Embedding, EmbeddingBatch, EmbeddingResult, collect_embeddings
from afield.inference.encoder import BackboneEncoder, ImageEncoder
from afield.storage.feature_cache import FeatureCache

GPU_BATCH_SIZE = 32


@dataclass
class _LoadedImage:
    """For each encoder by index, an image has either its features or the pixels to compute them from."""

    digest: bytes
    cache_key: bytes
    features: dict[int, np.ndarray]
    pixels: dict[int, np.ndarray]


class Embedder:
    """Runs an ensemble of encoders. Each has its own preprocessing and cache, and each file is decoded once."""

    def __init__(self, *encoders: ImageEncoder) -> None:
        self.encoders = encoders

    def __reduce__(self) -> tuple[type[Self], tuple[ImageEncoder, ...]]:
        return type(self), self.encoders

    @property
    def device(self) -> str:
        return self.encoders[0].device

    def embed_images(
        self, images: UnlabelledImages, strict: bool = False, box: Box | None = None, use_cache: bool = True
    ) -> EmbeddingBatch:
        return collect_embeddings(images, self.stream_embeddings(images.items, box, use_cache), strict)

    def stream_embeddings(
        self, images: Sequence[ImageInput], box: Box | None = None, use_cache: bool = True
    ) -> Iterator[EmbeddingResult]:
        """Yield an embedding or an error for each image, in order."""
        caches = self._caches if use_cache else None

        def embed_batch(batch: Sequence[ImageInput]) -> list[EmbeddingResult]:
            for image in batch:
                omissions.check_image(image)
            loaded = [self._load_image(image, box, caches) for image in batch]
            return self._encode_batch(loaded, caches, is_parallel=len(images) == 1)

        try:
            batches = batched(images, self._batch_size, strict=False)
            with OmissionReporter() as omissions:
                for results in parallel_map(embed_batch, batches if len(images) > 1 else list(batches)):
                    yield from results
        finally:
            for cache in caches or ():
                cache.flush()

    @property
    def _batch_size(self) -> int:
        if self.device != "cpu":
            return GPU_BATCH_SIZE
        return min(encoder.cpu_batch_size if isinstance(encoder, BackboneEncoder) else 1 for encoder in self.encoders)

    @cached_property
    def _caches(self) -> list[FeatureCache]:
        return [FeatureCache(encoder.fingerprint) for encoder in self.encoders]

    def _load_image(
        self, image: ImageInput, box: Box | None, caches: list[FeatureCache] | None
    ) -> _LoadedImage | UnreadableImageError:
        try:
            signature, content = get_file_signature(image), prefetch_content(image)
            digest = compute_digest(content)
            loaded = _LoadedImage(digest, digest + (repr(box).encode() if box else b""), {}, {})
            for index, cache in enumerate(caches or ()):
                if value := cache.get(loaded.cache_key):
                    loaded.features[index] = np.frombuffer(value, np.float32)
            if missing := [index for index in range(len(self.encoders)) if index not in loaded.features]:
                inputs = decode_for_encoders(content, [self.encoders[index] for index in missing], box)
                loaded.pixels = dict(zip(missing, inputs))
                if get_file_signature(image) != signature:
                    raise UnreadableImageError("it changed while it was read")
            return loaded
        except UnreadableImageError as error:
            return error.with_traceback(None)

    def _encode_batch(
        self, batch: list[_LoadedImage | UnreadableImageError], caches: list[FeatureCache] | None, is_parallel: bool
    ) -> list[EmbeddingResult]:
        """With `is_parallel` the encoders run concurrently, which uses the cores that a single image leaves idle."""
        groups = defaultdict(list)
        for loaded in (image for image in batch if isinstance(image, _LoadedImage)):
            for index, pixels in loaded.pixels.items():
                groups[index, pixels.shape].append(loaded)

        def encode_group(key: tuple[int, tuple[int, ...]]) -> None:
            index, images = key[0], groups[key]
            features = self.encoders[index].encode_images(np.stack([image.pixels[index] for image in images])).features
            for image, vector in zip(images, features):
                image.features[index] = vector
                if caches:
                    caches[index].put(image.cache_key, vector.tobytes())

        list((parallel_map if is_parallel else map)(encode_group, list(groups)))
        return [_join_features(image) if isinstance(image, _LoadedImage) else image for image in batch]


def decode_for_encoders(
    image: ImageInput, encoders: Sequence[ImageEncoder], box: Box | None = None
) -> list[np.ndarray]:
    """Decode `image` once, and return the input pixels of each encoder."""
    sizes: list[Size] = []

    def get_decode_size(upright_size: Size) -> Size:
        sizes[:] = (encoder.get_input_size(upright_size) for encoder in encoders)
        if len(set(sizes)) == 1:
            return sizes[0]
        # At twice the largest input, the second resize gives nearly the same pixels as a direct one.
        width, height = (min(side, 2 * max(input_sides)) for side, *input_sides in zip(upright_size, *sizes))
        return width, height

    decoded = decode_image(image, get_decode_size, box)
    return [np.asarray(decoded.resize(size, Image.Resampling.BICUBIC)) for size in sizes]


def _join_features(image: _LoadedImage) -> Embedding:
    vectors = [image.features[index] for index in range(len(image.features))]
    return Embedding(image.digest, np.concatenate(vectors), tuple(map(len, vectors)))

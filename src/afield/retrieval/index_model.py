"""The networks of an index: its search model, with the encoders for regions and for text that it permits."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from afield.common.concurrency import limit_blas_threads
from afield.common.errors import MALFORMED_DATA_ERRORS, AfieldError, wrap_parse_errors
from afield.config.descriptor import DescriptorSettings
from afield.config.runtime import RuntimeSettings
from afield.data.decoding import Size
from afield.data.sources import ImageInput, UnlabelledImages
from afield.inference.embedder import Embedder
from afield.inference.embeddings import EmbeddingResult
from afield.inference.encoder import BackboneSource
from afield.inference.text_encoder import TextEncoder, create_text_encoder
from afield.retrieval.matching import MatchCriterion
from afield.retrieval.regions import RegionEncoder, RegionLayout, RegionQueryEncoder
from afield.retrieval.search_model import DescriptorKeywords, ModelSource, SearchModel, resolve_search_model
from afield.storage.index_store import IndexStore, RegionRecords, create_index_file


class IndexModel:
    def __init__(self, search_model: SearchModel, region_layout: bytes | None) -> None:
        self.search_model = search_model
        self.region_encoder: RegionEncoder | None = None
        self.region_query_encoder: RegionQueryEncoder | None = None
        self.query_embedder = search_model.embedder
        if region_layout:
            self.region_encoder = RegionEncoder(search_model.encoder, RegionLayout.from_bytes(region_layout))
            self.region_query_encoder = RegionQueryEncoder(self.region_encoder)
            self.query_embedder = Embedder(self.region_query_encoder)

    @cached_property
    def text_encoder(self) -> TextEncoder | None:
        """None unless the stored descriptors are in the backbone's text space."""
        return None if self.search_model.whitening else create_text_encoder(self.search_model.encoder)

    @cached_property
    def match_criterion(self) -> MatchCriterion:
        record = self.search_model.record
        if "view_score" not in record:  # format 1
            record = self.search_model.calibrate()
        return MatchCriterion.from_scores(record["match_score"], record["view_score"])

    def stream_embeddings(self, images: Sequence[ImageInput], ray_address: str | None) -> Iterator[EmbeddingResult]:
        """Yield the features that `create_records` takes."""
        if not self.region_encoder:
            yield from self.search_model.stream_embeddings(images, ray_address)
        elif ray_address:
            from afield.inference.ray_executor import stream_on_cluster

            device = self.search_model.encoder.runtime.device
            yield from stream_on_cluster(Embedder(self.region_encoder), images, ray_address, device)
        else:
            with limit_blas_threads() if len(images) > 1 else nullcontext():
                # The features are about 150 times the size of a descriptor, and would evict the rest of the cache.
                yield from Embedder(self.region_encoder).stream_embeddings(images, use_cache=False)

    def create_records(
        self, features: np.ndarray, image_sizes: Sequence[Size]
    ) -> tuple[np.ndarray, RegionRecords | None]:
        """Return the descriptors of the whole images and, for an index with regions, all else that it stores."""
        if not self.region_encoder:
            return self.search_model.compute_descriptors(features), None
        tiles, regions, patches = self.region_encoder.split_features(features)
        tiles = self.search_model.compute_descriptors(tiles.reshape(-1, tiles.shape[2])).reshape(*tiles.shape[:2], -1)
        return tiles[:, 0], RegionRecords(tiles, regions, np.round(patches * 127).astype(np.int8), image_sizes)

    def encode_texts(self, texts: Sequence[str], use_cache: bool) -> np.ndarray:
        """Return the descriptors of `texts`.

        Raises:
            AfieldError: The model cannot read text, or a text is empty or too long.
        """
        if self.text_encoder is None:
            raise AfieldError(
                f"This index cannot be searched by text: its model ({self.search_model.encoder.spec.name}) has no "
                "text encoder, or was tuned. Build one that can with `afield index IMAGES --backbone objects -o NEW`."
            )
        if not texts:
            raise AfieldError("No query text was given.")
        max_token_count = self.text_encoder.max_token_count
        for text in texts:
            if not isinstance(text, str) or not text.strip():
                raise AfieldError(f"A query text must be a string that is not empty, not {text!r}.")
            # No token has 100 characters, so a huge text is refused without tokenizing all of it.
            if self.text_encoder.count_tokens(text[: 100 * max_token_count]) > max_token_count:
                raise AfieldError(
                    f"The query text {text[:40]!r}… is too long: the model reads {max_token_count} tokens, "
                    "which is about 50 English words."
                )
        return self.text_encoder.encode_texts([" ".join(text.split()) for text in texts], use_cache)


class ModelRequest:
    """The model that the caller of `Index` asked for. It defines a new index, and must match an existing one."""

    def __init__(
        self,
        model: ModelSource | None,
        backbone: BackboneSource | None,
        regions: bool,
        runtime: RuntimeSettings,
        descriptor: DescriptorKeywords,
    ) -> None:
        self.regions, self.runtime, self.descriptor = regions, runtime, descriptor
        is_given = model is not None or backbone is not None
        self.search_model = resolve_search_model(model, backbone, runtime, **descriptor) if is_given else None

    def create_index(self, path: Path, images: list[ImageInput]) -> None:
        # Regions serve to find objects, also where the images show places, so the images have no say then.
        sample = None if self.regions else UnlabelledImages(images)
        model = self.search_model or resolve_search_model(None, None, self.runtime, sample, **self.descriptor)
        artifact = model.to_artifact()
        artifact = replace(artifact, manifest=artifact.manifest | {"record": model.calibrate()})
        create_index_file(path, artifact, RegionLayout.fit(model.encoder).to_bytes() if self.regions else None)

    def load_model(self, store: IndexStore) -> IndexModel:
        path, given = store.database.path, self.search_model
        with wrap_parse_errors(path, "an afield index", *MALFORMED_DATA_ERRORS):
            stored = SearchModel.from_artifact(
                store.load_model(), self.runtime, given.encoder.module if given else None
            )
        requested_spec = (given or stored).encoder.spec.apply_settings(DescriptorSettings(**self.descriptor))
        if requested_spec != stored.encoder.spec or (given and given.whitening != stored.whitening):
            raise AfieldError(
                f"{path} was built with another model ({stored.encoder.spec.name}), and their descriptors are not "
                "comparable. Omit the model and backbone to keep using it, or index into a new file."
            )
        if self.regions and not store.region_layout:
            raise AfieldError(f"{path} was built without regions. Omit --regions, or index into a new file.")
        search_model = SearchModel(given.encoder, stored.whitening, stored.record) if given else stored
        with wrap_parse_errors(path, "an afield index", *MALFORMED_DATA_ERRORS):
            return IndexModel(search_model, store.region_layout)

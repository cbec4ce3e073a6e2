"""A search model: a backbone and, after tuning, a whitening. It turns images into unit descriptors."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol, Self, TypedDict, Unpack

import numpy as np

from afield.common import outputs
from afield.common.arrays import deserialize_arrays
from afield.common.errors import MALFORMED_DATA_ERRORS, AfieldError, wrap_parse_errors
from afield.common.hashing import compute_checksum
from afield.common.outputs import PathLike
from afield.common.vectors import l2_normalize
from afield.common.whitening import WhiteningArrays
from afield.config.descriptor import DescriptorSettings, Pooling, Shape
from afield.config.runtime import RuntimeSettings, is_main_process
from afield.data import drawing, samples
from afield.data.sources import ImageInput, UnlabelledImages
from afield.data.table_writer import format_list_file
from afield.inference.embedder import Embedder
from afield.inference.embeddings import EmbeddingResult
from afield.inference.encoder import BackboneEncoder, BackboneSource, create_encoder
from afield.inference.serialization import create_artifact, load_encoders
from afield.storage import cache, model_artifact
from afield.storage.model_artifact import JsonObject, ModelArtifact

PAIR_COLUMNS = "first", "second", "inliers", "cluster"
MAX_SHEET_PAIRS = 60
CALIBRATION_VIEW_STRENGTH = 1.5


class HasEncoder(Protocol):
    """A search model, or a classifier whose backbone is to be used."""

    @property
    def encoder(self) -> BackboneEncoder: ...


type ModelSource = HasEncoder | PathLike


class DescriptorKeywords(TypedDict, total=False):
    """The fields of `DescriptorSettings`, as keyword arguments."""

    size: int | None
    shape: Shape | None
    pooling: Pooling | None
    p: float | None
    per_channel: bool | None
    scales: tuple[float, ...] | None


@dataclass(frozen=True)
class Embeddings:
    paths: list[str]
    vectors: np.ndarray  # (images, dimensions), of unit length
    skipped: dict[str, str] = field(default_factory=dict)  # the error message of each unreadable file


@dataclass(frozen=True)
class Pair:
    first: ImageInput
    second: ImageInput
    inliers: int
    cluster: int


class SearchModel:
    """A backbone with an optional whitening.

    Attributes:
        encoder: The backbone.
        whitening: The serialized whitening that `tune` learned.
        record: What `tune` did and measured.
        pairs: The pairs that `tune` learned from, in descending order of confidence.
    """

    def __init__(
        self, encoder: BackboneEncoder, whitening: bytes | None = None, record: JsonObject | None = None
    ) -> None:
        self.encoder, self.embedder, self.whitening = encoder, Embedder(encoder), whitening
        self.record = record or {}
        self.pairs: list[Pair] = []

    @classmethod
    def of(
        cls,
        backbone: BackboneSource = "objects",
        device: str = "auto",
        precision: Literal["auto", "float32"] = "auto",
        **descriptor: Unpack[DescriptorKeywords],
    ) -> Self:
        """Return an untuned model. Passing it to many calls loads its network once.

        Args:
            backbone: A built-in name, a hub name, a directory or a PyTorch module.
            device: Where the network runs.
            precision: "float32" disables lower precisions.
            **descriptor: The fields of `DescriptorSettings`.

        Raises:
            AfieldError: The backbone cannot be loaded, or a setting is invalid.
        """
        runtime = RuntimeSettings(device=device, precision=precision)
        return cls(create_encoder(backbone, runtime, DescriptorSettings(**descriptor)))

    @classmethod
    def from_artifact(
        cls, artifact: ModelArtifact, runtime: RuntimeSettings, backbone: BackboneSource | None = None
    ) -> Self:
        """Load a search model, or the first backbone of a classifier."""
        record = artifact.manifest["record"] if artifact.manifest["kind"] == "search" else {}
        return cls(load_encoders(artifact, runtime, backbone)[0], artifact.weights.get("whitening"), record)

    def to_artifact(self) -> ModelArtifact:
        weights = {"whitening": self.whitening} if self.whitening else {}
        return create_artifact([self.encoder], {"kind": "search", "record": self.record}, weights)

    def save(self, folder: PathLike) -> Path:
        """Write the model, `pairs.csv` and `pairs.jpg` into the directory `folder`, and return it.

        Raises:
            AfieldError: The directory holds something other than a search model, or an edited `pairs.csv`.
        """
        if is_main_process():
            pairs = (pair for pair in self.pairs if isinstance(pair.first, str) and isinstance(pair.second, str))
            rows = [(pair.first, pair.second, pair.inliers, pair.cluster) for pair in pairs]
            list_path = outputs.validate_unmodified(Path(folder, "pairs.csv")) if rows else None
            model_artifact.save_artifact(self.to_artifact(), folder)
            if list_path:
                outputs.write_editable_file(list_path, format_list_file(list_path, PAIR_COLUMNS, rows, 2))
            self._write_pair_sheet(Path(folder, "pairs.jpg"))
        return Path(folder)

    def stream_embeddings(self, images: Sequence[ImageInput], ray: str | None = None) -> Iterator[EmbeddingResult]:
        """Yield the backbone's features, computed on this machine or on the Ray cluster at `ray`."""
        if not ray:
            return self.embedder.stream_embeddings(images)
        from afield.inference.ray_executor import stream_on_cluster

        return stream_on_cluster(self.embedder, images, ray, self.encoder.runtime.device)

    def compute_descriptors(self, features: np.ndarray) -> np.ndarray:
        """Whiten and normalize the backbone's features."""
        return self.whitening_arrays.transform_features(features) if self.whitening_arrays else l2_normalize(features)

    def calibrate(self) -> JsonObject:
        """Return the record of an index: the descriptors' width, and two scores for `MatchCriterion`.

        `view_score` is that of two views of a sample photo. Unless tuning has measured `match_score`, it lies midway
        between that and the score of unrelated photos.
        """
        key = "sample scores", self.encoder.fingerprint, compute_checksum(self.whitening or b"")
        record = cache.get_or_compute(key, self._measure_sample_scores)
        return record | {"match_score": self.record.get("match_score", record["match_score"])}

    @cached_property
    def whitening_arrays(self) -> WhiteningArrays | None:
        return WhiteningArrays(**deserialize_arrays(self.whitening)) if self.whitening else None

    def _measure_sample_scores(self) -> JsonObject:
        generator = np.random.default_rng(0)
        views: list[ImageInput] = [
            samples.create_random_view(photo, generator, CALIBRATION_VIEW_STRENGTH)
            for photo in map(samples.load_photo, samples.PHOTO_NAMES)
            for _ in range(2)
        ]
        descriptors = self.compute_descriptors(self.embedder.embed_images(UnlabelledImages(views)).features)
        scores = descriptors[::2] @ descriptors[1::2].T
        view_score = float(np.median(scores.diagonal()))
        midpoint = (view_score + float(np.median(scores))) / 2
        return {"dimensions": descriptors.shape[1], "match_score": midpoint, "view_score": view_score}

    def _write_pair_sheet(self, path: Path) -> None:
        if pairs := self.pairs[:: max(1, len(self.pairs) // MAX_SHEET_PAIRS)][:MAX_SHEET_PAIRS]:
            rows = [(f"cluster {pair.cluster}, {pair.inliers} inliers", [pair.first, pair.second]) for pair in pairs]
            drawing.save_image(drawing.draw_contact_sheet(rows, 5), path)


def resolve_search_model(
    model: ModelSource | None,
    backbone: BackboneSource | None,
    runtime: RuntimeSettings,
    images: UnlabelledImages | None = None,
    **descriptor: Unpack[DescriptorKeywords],
) -> SearchModel:
    """Return the search model of `model`, else of `backbone`, else of the built-in backbone that suits `images`."""
    if model is not None:
        if isinstance(backbone, str | os.PathLike) or any(value is not None for value in descriptor.values()):
            raise AfieldError("A model fixes its own backbone and descriptor settings. Give the one or the other.")
        if not isinstance(model, str | os.PathLike):
            return model if isinstance(model, SearchModel) else SearchModel(model.encoder)
        with wrap_parse_errors(Path(model), "an afield model", *MALFORMED_DATA_ERRORS):
            return SearchModel.from_artifact(model_artifact.load_artifact(model), runtime, backbone)
    if backbone is None and images:
        from afield.retrieval.backbone_selection import select_backbone

        backbone = select_backbone(images, runtime)
    settings = DescriptorSettings(**descriptor)
    return SearchModel(create_encoder("objects" if backbone is None else backbone, runtime, settings))

"""A fitted classifier: prediction, evidence and serialization."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from afield.classification.examples import (
    LabelledExamples,
    deserialize_examples,
    map_model_paths,
    serialize_examples,
)
from afield.classification.head_runner import HeadRunner, compile_head_runner, run_head
from afield.classification.heatmaps import (
    MAX_OVERLAY_SIDE,
    Heatmap,
    create_heatmaps,
    prepare_heatmap_directory,
    save_heatmaps,
)
from afield.classification.patch_memory import ONE_CLASS_HEAD, PatchMemory, PatchMemoryEncoder
from afield.classification.predictions import Example, Label, Prediction, convert_labels
from afield.common.arrays import deserialize_arrays, serialize_arrays
from afield.common.errors import AfieldError
from afield.common.outputs import PathLike
from afield.common.paths import format_display_path, make_portable_path, resolve_portable_path
from afield.common.vectors import find_nearest, l2_normalize
from afield.config.fit import FitSettings
from afield.config.reading import ReadOptions
from afield.config.runtime import RuntimeSettings, is_main_process
from afield.data.sources import UNKNOWN, ImageInput, ImageSource, LabelledImages, UnlabelledImages, read_images
from afield.inference.embedder import Embedder
from afield.inference.embeddings import EmbeddingBatch
from afield.inference.encoder import BackboneEncoder, BackboneSource
from afield.inference.serialization import create_artifact, load_encoders
from afield.storage.model_artifact import HeadWeights, JsonObject, ModelArtifact, save_artifact

DEFAULT_THRESHOLD = 0.5  # every head calibrates its unknown score to this


class Classifier:
    """Encoders, a head and a rejection threshold. `afield.fit` and `afield.load` return one.

    Attributes:
        class_names: The classes as text, in the order of the head's outputs.
        record: The settings, and what `fit` measured and selected.
        target: The images that it was adapted to. They are not saved.
    """

    def __init__(
        self,
        encoders: Sequence[BackboneEncoder],
        class_names: list[str],
        feature_width: int,
        head_type: str,
        weights: dict[str, bytes],
        threshold: float,
        record: JsonObject,
        has_integer_labels: bool = False,
    ) -> None:
        self.encoders, self.feature_width = list(encoders), feature_width
        self.class_names, self.has_integer_labels = class_names, has_integer_labels
        self.head_type, self.weights = head_type, weights
        self.threshold, self.record = threshold, record
        self.target: UnlabelledImages | None = None

    @classmethod
    def from_artifact(
        cls, artifact: ModelArtifact, runtime: RuntimeSettings, backbone: BackboneSource | None = None
    ) -> Self:
        """Return the stored classifier. `backbone` is as in `afield.load`."""
        manifest = artifact.manifest
        weights, record = map_model_paths(
            artifact.weights, manifest["record"], lambda path: resolve_portable_path(path, str(artifact.directory))
        )
        return cls(
            load_encoders(artifact, runtime, backbone),
            manifest["classes"],
            manifest["width"],
            manifest["head_type"],
            {"head": weights["head"], "examples": weights["examples"]},
            manifest["threshold"],
            record,
            manifest.get("integer_labels", False),
        )

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached properties, since compiled networks cannot be pickled."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    @property
    def classes(self) -> list[Label]:
        """The classes, as integers if `fit` was given integers."""
        return [self.restore_label(name) for name in self.class_names]

    @property
    def threshold(self) -> float:
        """An image whose unknown score is above this is rejected. At 1, none is."""
        return self._threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._threshold = validate_threshold(value)

    @property
    def encoder(self) -> BackboneEncoder:
        """The first encoder of the ensemble."""
        return self.encoders[0]

    @property
    def target_sources(self) -> list[str]:
        """The absolute paths that `fit` was given as its target."""
        return self.record.get("target", [])

    @property
    def has_heatmaps(self) -> bool:
        """Whether this is a one-class model, with or without named defects."""
        return self.head_type == ONE_CLASS_HEAD

    @cached_property
    def embedder(self) -> Embedder:
        """Computes the features that the head takes."""
        if self.has_heatmaps:
            return Embedder(PatchMemoryEncoder(self.encoder, PatchMemory.from_arrays(self.get_head_weights().arrays)))
        return Embedder(*self.encoders)

    @cached_property
    def examples(self) -> LabelledExamples:
        """The labelled images that the model keeps."""
        return deserialize_examples(self.weights["examples"])

    def predict(
        self,
        images: ImageSource,
        *,
        threshold: float | None = None,
        explain: int = 0,
        heatmaps: PathLike | None = None,
        strict: bool = False,
        path_column: str | None = None,
        exclude: Sequence[str] = (),
    ) -> list[Prediction[Label]]:
        """Return a prediction for each readable image, in order.

        Args:
            images: Files, directories, lists or images in memory.
            threshold: Overrides the model's threshold.
            explain: The number of nearest labelled images to add as `evidence`.
            heatmaps: A directory for a JPEG of each image with its heat map.
            strict: Fail on an unreadable image instead of skipping it.
            path_column: The column of a table that holds the image paths.
            exclude: Globs of files and directories to skip.

        Raises:
            AfieldError: If `threshold` is not from 0 to 1, no image is readable, or `heatmaps` is set and the model
                is not one-class.
        """
        threshold = validate_threshold(self.threshold if threshold is None else threshold)
        inputs = read_images(images, ReadOptions(path_column=path_column, exclude=exclude))
        if heatmaps is not None:
            self._validate_heatmap_support()
            prepare_heatmap_directory(heatmaps)
        embeddings = self.embedder.embed_images(inputs, strict)
        if heatmaps is not None:
            save_heatmaps(create_heatmaps(self.get_head_weights().arrays, inputs, embeddings), Path(heatmaps))
        return [
            convert_labels(prediction, self.restore_label)
            for prediction in self.predict_embeddings(inputs, embeddings, threshold, explain)
        ]

    def compute_heatmaps(self, images: ImageSource, *, strict: bool = False) -> list[Heatmap]:
        """Return where each readable image departs from normal, in order.

        Raises:
            AfieldError: If the model is not one-class, or no image is readable.
        """
        self._validate_heatmap_support()
        inputs = read_images(images)
        return create_heatmaps(self.get_head_weights().arrays, inputs, self.embedder.embed_images(inputs, strict))

    def draw_heatmap(self, image: ImageInput, max_side: int = MAX_OVERLAY_SIDE) -> Image.Image:
        """Return `image` with its heat map overlaid. Only the features of a file are cached."""
        self._validate_heatmap_support()
        inputs = UnlabelledImages([image])
        embeddings = self.embedder.embed_images(inputs, strict=True, use_cache=isinstance(image, str))
        return create_heatmaps(self.get_head_weights().arrays, inputs, embeddings)[0].draw(max_side)

    def predict_embeddings(
        self, images: UnlabelledImages, embeddings: EmbeddingBatch, threshold: float | None = None, explain: int = 0
    ) -> list[Prediction]:
        """Return the predictions for the `embeddings` that `embedder` computed from `images`, with labels as text."""
        features = embeddings.features
        outputs = run_head(self._head_runner, features)
        rejections = outputs.unknown_scores > (self.threshold if threshold is None else threshold)
        class_indices, confidences, unknown_scores = (column.tolist() for column in outputs)
        evidence = self._find_evidence(features, int(explain)) if explain > 0 else [()] * len(features)
        names = [self.class_names[index] for index in class_indices]
        return [
            Prediction(images.get_name(row), UNKNOWN if is_rejected else name, confidence, score, name, examples)
            for row, name, confidence, score, is_rejected, examples in zip(
                embeddings.rows, names, confidences, unknown_scores, rejections, evidence
            )
        ]

    def save(self, folder: PathLike) -> Path:
        """Write the model to the directory `folder`, with its paths relative to that directory.

        Raises:
            AfieldError: If `folder` holds anything but a classifier.
        """
        self._head_runner(np.ones((1, self.feature_width), np.float32))  # a later process finds it compiled
        if not is_main_process():
            return Path(folder)
        weights, record = map_model_paths(self.weights, self.record, lambda path: make_portable_path(path, folder))
        manifest = {
            "kind": "classifier",
            "classes": self.class_names,
            "integer_labels": self.has_integer_labels,
            "threshold": self.threshold,
            "width": self.feature_width,
            "head_type": self.head_type,
            "record": record,
        }
        return save_artifact(create_artifact(self.encoders, manifest, weights), folder)

    def get_descriptors(self, features: np.ndarray) -> np.ndarray:
        """Return the leading columns of `features` at unit length, which are comparable with `examples`."""
        return l2_normalize(features[:, : self.examples.descriptors.shape[1]])

    def get_head_weights(self) -> HeadWeights:
        """Return the head's type and arrays."""
        return HeadWeights(self.head_type, deserialize_arrays(self.weights["head"]))

    def restore_label(self, name: str) -> Label:
        """Return a class name as the type that `fit` was given."""
        return int(name) if self.has_integer_labels and name != UNKNOWN else name

    def _validate_heatmap_support(self) -> None:
        if not self.has_heatmaps:
            raise AfieldError("Only a one-class model has heat maps. Fit one on good images, or with --normal-class.")

    @cached_property
    def _head_runner(self) -> HeadRunner:
        return compile_head_runner(self.get_head_weights(), self.feature_width)

    def _find_evidence(self, features: np.ndarray, example_count: int) -> list[tuple[Example, ...]]:
        paths, label_indices, descriptors = self.examples
        return [
            tuple(
                Example(format_display_path(paths[row]), self.class_names[label_indices[row]], min(1.0, float(cosine)))
                for row, cosine in zip(rows, cosines)
            )
            for rows, cosines in zip(*find_nearest(self.get_descriptors(features), descriptors, example_count))
        ]


def create_classifier(
    encoders: Sequence[BackboneEncoder],
    source: LabelledImages,
    embeddings: EmbeddingBatch,
    head: HeadWeights,
    settings: FitSettings,
    record: JsonObject,
) -> Classifier:
    """Assemble a fitted classifier. `embeddings` has a row for each image of `source`, in the same order."""
    feature_width = embeddings.features.shape[1]
    descriptors = embeddings.features[:, : next(iter(embeddings.encoder_widths), feature_width)]
    weights = {
        "head": serialize_arrays(head.arrays),
        "examples": serialize_examples(source, descriptors, embeddings.digests),
    }
    threshold = 1.0 if settings.closed_set else DEFAULT_THRESHOLD
    record = {"settings": asdict(settings), "source_images": len(source.labels), **record}
    return Classifier(
        encoders, source.classes, feature_width, head.head_type, weights, threshold, record, source.has_integer_labels
    )


def validate_threshold(threshold: float) -> float:
    """Return `threshold` as a float, or raise `AfieldError` if it is not from 0 to 1."""
    if not 0 <= threshold <= 1:
        raise AfieldError(f"threshold must be from 0 to 1, not {threshold}.")
    return float(threshold)

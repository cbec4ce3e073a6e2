"""Fitting a one-class model: a patch memory of normal images, a threshold, and any named defects."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from afield.backbones.registry import DINOV2_SMALL
from afield.classification.classifier import Classifier, create_classifier
from afield.classification.encoders import select_readable
from afield.classification.named_defects import fit_class_arrays
from afield.classification.patch_memory import (
    ONE_CLASS_HEAD,
    PatchFeatures,
    PatchMemory,
    PatchMemoryEncoder,
    RawPatchEncoder,
)
from afield.common.errors import AfieldError
from afield.common.formatting import format_count, format_truncated_list
from afield.common.progress import logger
from afield.config.descriptor import DescriptorSettings
from afield.config.fit import FitSettings
from afield.data import samples
from afield.data.decoding import decode_image, limit_long_side
from afield.data.files import is_directory
from afield.data.layouts import normalize_class_name
from afield.data.sources import LabelledImages, UnlabelledImages
from afield.inference.embedder import Embedder
from afield.inference.embeddings import EmbeddingBatch, find_decodable
from afield.inference.encoder import BackboneEncoder, BackboneSource, create_encoder
from afield.storage.model_artifact import HeadWeights, JsonObject

DEFAULT_SIZE = 294  # 21 × 21 patches
INSPECTION_CLASS_NAMES = "good", "ok"
MAX_SAMPLE_PATCHES = 100_000  # bounds the time and memory of clustering: 226 images at the default size
MIN_SAMPLE_IMAGES = 20
FOLD_COUNT = 4
VIEW_COUNT, VIEW_STRENGTH = 4, 0.5  # held-out views of a single training image
REJECTION_RATE = 0.05
OUTLIER_RATE = 0.007  # the fraction of normal images that are left out of the memory as possibly defective
# Log distances of normal images had a standard deviation of 0.04 to 0.07 on tiles, steel, circuits and leaves.
PRIOR_DEVIATION, PRIOR_COUNT = 0.05, 3
TARGET_NORMAL_FRACTION = 0.25  # of a shifted target, the fraction that is assumed to be normal


@dataclass(frozen=True)
class HeldOutScores:
    """The scores of normal images against memories that did not contain them.

    Attributes:
        features: The output of `PatchMemory.score_images`.
        distances: The distance of each image.
    """

    features: np.ndarray
    distances: np.ndarray

    @property
    def is_inlier(self) -> np.ndarray:
        """False for the images that are so distant that they are probably defective."""
        residuals = np.log(self.distances) - np.median(np.log(self.distances))
        robust_deviation = 1.4826 * np.median(np.abs(residuals))  # the standard deviation of a normal distribution
        return residuals <= _compute_margin(robust_deviation, len(residuals), OUTLIER_RATE)

    def compute_boundary(self) -> float:
        """Return the distance that a new normal image exceeds at `REJECTION_RATE`."""
        logs = np.log(self.distances[self.is_inlier])
        return math.exp(logs.mean() + _compute_margin(logs.std(), len(logs), REJECTION_RATE))


def find_normal_class(source: LabelledImages, settings: FitSettings, has_target: bool) -> str | None:
    """Return the class of good images if `source` calls for a one-class model, else None.

    That is `settings.normal_class`, or the only class, or the one that `_infer_normal_class` returns.

    Raises:
        AfieldError: If `settings.normal_class` is not a class, or the settings need several classes.
    """
    name_by_key = {normalize_class_name(name): name for name in source.classes}
    conflicts = {
        "--closed-set": settings.closed_set,
        f"--method {settings.method}": settings.method not in ("auto", "probe"),
    }
    conflict = next((option for option, is_set in conflicts.items() if is_set), None)
    if settings.normal_class is None and len(name_by_key) > 1:
        return None if conflict else _infer_normal_class(source, has_target)
    requested = source.classes[0] if settings.normal_class is None else settings.normal_class
    if (name := name_by_key.get(normalize_class_name(requested))) is None:
        raise AfieldError(f"normal_class {requested!r} is not a class: {format_truncated_list(source.classes)}.")
    if conflict:
        raise AfieldError(
            f"A model of the one class {name!r} answers that class or unknown, so it cannot take {conflict}. "
            "Leave that out, or give at least two classes and no --normal-class."
        )
    return name


def fit_one_class(
    source: LabelledImages,
    normal_class: str,
    target: UnlabelledImages | None,
    backbone: BackboneSource | None,
    settings: FitSettings,
) -> Classifier:
    """Fit a model that rejects images with a patch unlike those of `normal_class`. Other classes are named defects."""
    encoder = _create_patch_encoder(backbone, settings)
    checked = find_decodable(source.images, settings.strict).sort_by_digest()
    source = select_readable(source, checked)
    max_count = max(MIN_SAMPLE_IMAGES, MAX_SAMPLE_PATCHES // math.prod(encoder.patch_shape[:2]))
    # Copies count once, so that none is held out from a memory that contains it.
    row_by_digest = {digest: row for row, digest in enumerate(checked.digests) if source.labels[row] == normal_class}
    sample_rows = list(row_by_digest.values())[:max_count]
    sample_images = source.images.select(sample_rows)
    sample = _load_patch_features(encoder, sample_images)

    if len(sample) > 1:
        held_out = score_held_out(sample, [], settings.seed)
        normal = [image for image, is_inlier in zip(sample, held_out.is_inlier) if is_inlier]
        _report_outliers(sample_images.select(np.flatnonzero(~held_out.is_inlier)))
    else:
        held_out, normal = _score_views(encoder, sample_images, sample, settings.seed), sample
    memory, boundary = PatchMemory.fit(normal, settings.seed), held_out.compute_boundary()
    record: JsonObject = {"chosen": _describe_model(normal_class, len(source.classes) - 1)}
    if target is not None:
        target_rows = find_decodable(target, settings.strict).sort_by_digest().rows[:max_count]
        target_sample = _load_patch_features(encoder, target.select(target_rows))
        memory, boundary, target_record = _adapt_to_target(memory, normal, held_out, target_sample, settings.seed)
        record |= target_record | {"chosen": record["chosen"] + target_record["chosen"]}

    features = _score_source(PatchMemoryEncoder(encoder.backbone, memory), source.images, sample_rows, sample)
    normal_index = source.classes.index(normal_class)
    is_defect = source.label_indices != normal_index
    normal_features = held_out.features[held_out.is_inlier]
    descriptors, distances, _ = memory.split_features(np.vstack([normal_features, features[is_defect]]))
    label_indices = np.concatenate([np.full(len(normal_features), normal_index), source.label_indices[is_defect]])
    arrays = memory.to_arrays() | fit_class_arrays(descriptors, distances, label_indices, normal_index, boundary)
    embeddings = EmbeddingBatch(np.arange(len(features)), checked.digests, features, {}, (descriptors.shape[1],))
    settings = replace(settings, normal_class=normal_class)
    return create_classifier(
        [encoder.backbone], source, embeddings, HeadWeights(ONE_CLASS_HEAD, arrays), settings, record
    )


def score_held_out(
    images: Sequence[PatchFeatures], always_included: Sequence[PatchFeatures], seed: int
) -> HeldOutScores:
    """Score each fold of `images` against a memory of the other folds and `always_included`."""
    features = []
    for rows in np.array_split(np.arange(len(images)), min(FOLD_COUNT, len(images))):
        start, stop = rows[0], rows[-1] + 1
        memory = PatchMemory.fit([*images[:start], *images[stop:], *always_included], seed)
        features.append(memory.score_images(images[start:stop]))
    return _collect_scores(memory, np.vstack(features))


def _infer_normal_class(source: LabelledImages, has_target: bool) -> str | None:
    """Return the good class if several classes are evidently good parts and named defects.

    The evidence must be strong, because the default method is more accurate on ordinary classes, most of all with a
    shifted target.
    """
    [(largest, largest_count)] = Counter(source.labels).most_common(1)
    majority = largest if 2 * largest_count > len(source.labels) else None
    inspection_names = [name for name in source.classes if normalize_class_name(name) in INSPECTION_CLASS_NAMES]
    directories = set(filter(is_directory, set(source.domains)))
    directory_classes = {label for label, domain in zip(source.labels, source.domains) if domain in directories}
    if len(directory_classes) == 1:  # the other classes come from lists, such as the one from `discover`
        [name] = directory_classes
        return name if name == majority or name in inspection_names else None
    return majority if majority in inspection_names and not has_target else None


def _create_patch_encoder(backbone: BackboneSource | None, settings: FitSettings) -> RawPatchEncoder:
    size = settings.size or (DEFAULT_SIZE if backbone is None else None)
    descriptor = DescriptorSettings(size=size, shape="square")
    pooled = create_encoder(DINOV2_SMALL if backbone is None else backbone, settings.runtime, descriptor)
    spec = replace(pooled.spec, patch_features="deep")
    return RawPatchEncoder(BackboneEncoder(spec, pooled.runtime, module=pooled.module))


def _load_patch_features(encoder: RawPatchEncoder, images: UnlabelledImages) -> list[PatchFeatures]:
    return encoder.split_features(Embedder(encoder).embed_images(images, strict=True).features)


def _score_views(
    encoder: RawPatchEncoder, images: UnlabelledImages, sample: Sequence[PatchFeatures], seed: int
) -> HeldOutScores:
    """A single image leaves none to hold out, so augmented views of it set the threshold."""
    image = decode_image(images.items[0], limit_long_side(2 * encoder.backbone.spec.size))
    generator = np.random.default_rng(seed)
    views = UnlabelledImages([samples.create_random_view(image, generator, VIEW_STRENGTH) for _ in range(VIEW_COUNT)])
    memory = PatchMemory.fit(sample, seed)
    return _collect_scores(memory, memory.score_images(_load_patch_features(encoder, views)))


def _adapt_to_target(
    memory: PatchMemory,
    normal: Sequence[PatchFeatures],
    held_out: HeldOutScores,
    target: Sequence[PatchFeatures],
    seed: int,
) -> tuple[PatchMemory, float, JsonObject]:
    """Return the memory, the boundary and entries for the record.

    Learning from the target can memorize its defects, so it happens only under a shift: where even the lowest decile
    of the target's distances exceeds the upper quartile of the held-out ones.
    """
    boundary, before = held_out.compute_boundary(), _collect_scores(memory, memory.score_images(target)).distances
    was_rejected = is_rejected = before > boundary
    is_shifted = np.quantile(before, 0.1) > np.quantile(held_out.distances, 0.75)
    description = "; the target looks like the source, so it needed no adaptation"
    if is_shifted:
        added = [target[row] for row in np.argsort(before)[: math.ceil(TARGET_NORMAL_FRACTION * len(target))]]
        boundary = max(boundary, score_held_out(added, normal, seed).compute_boundary())
        memory = PatchMemory.fit([*normal, *added], seed)
        is_rejected = _collect_scores(memory, memory.score_images(target)).distances > boundary
        description = (
            f"; the target looks different, so its {format_count(len(added), 'least unusual image')} count as good"
        )
    record = {
        "chosen": description,
        "target_images": len(target),
        "changed": int((is_rejected != was_rejected).sum()),
        "unknown_share": float(is_rejected.mean()),
        "reliability": "low" if is_shifted else "high",
    }
    return memory, boundary, record


def _score_source(
    encoder: PatchMemoryEncoder, images: UnlabelledImages, sample_rows: list[int], sample: Sequence[PatchFeatures]
) -> np.ndarray:
    """Return the features of all `images`. The backbone does not run again on the `sample` at `sample_rows`."""
    features = encoder.memory.score_images(sample)
    if other_rows := sorted(set(range(len(images))) - set(sample_rows)):
        features = np.vstack([features, Embedder(encoder).embed_images(images.select(other_rows), True).features])
    return features[np.argsort(sample_rows + other_rows)]


def _collect_scores(memory: PatchMemory, features: np.ndarray) -> HeldOutScores:
    return HeldOutScores(features, memory.split_features(features)[1])


def _compute_margin(deviation: float, count: int, rate: float) -> float:
    """Return the margin above the mean of `count` values that a new value exceeds at `rate`, by Student's t.

    Their standard `deviation` is shrunk toward `PRIOR_DEVIATION`, so that very few values give a usable bound.
    """
    from scipy.special import stdtrit

    degrees_of_freedom = count - 1 + PRIOR_COUNT
    variance = (count * deviation**2 + PRIOR_COUNT * PRIOR_DEVIATION**2) / degrees_of_freedom
    return math.sqrt(variance * (1 + 1 / count)) * stdtrit(degrees_of_freedom, 1 - rate)


def _report_outliers(images: UnlabelledImages) -> None:
    if images:
        paths = format_truncated_list([images.get_name(row) for row in range(len(images))], 3)
        logger.info(
            "Left %s out of the patch memory, as possibly defective: %s.", format_count(len(images), "image"), paths
        )


def _describe_model(normal_class: str, defect_count: int) -> str:
    defects = f", with {format_count(defect_count, 'named defect')}" if defect_count else ""
    return f"a one-class model of the patches of {normal_class!r}{defects}"

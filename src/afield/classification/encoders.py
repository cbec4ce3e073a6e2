"""The encoders that `fit` uses, and the inputs of a fit on their features."""

from collections.abc import Sequence

import numpy as np

from afield.backbones.registry import DINOV2_SMALL
from afield.backbones.spec import SIGLIP
from afield.classification.class_names import embed_class_names
from afield.classification.feature_fitting import FitFeatures
from afield.common.errors import AfieldError
from afield.common.vectors import l2_normalize
from afield.config.descriptor import DescriptorSettings
from afield.config.fit import FitSettings
from afield.data import samples
from afield.data.sources import LabelledImages, UnlabelledImages
from afield.inference.embedder import Embedder
from afield.inference.embeddings import EmbeddingBatch
from afield.inference.encoder import BackboneEncoder, BackboneSource, create_encoder
from afield.storage.cache import get_or_compute

PAPER_BACKBONES = {"jigen": ("timm/resnet18.tv_in1k", 222), "osbp": ("timm/resnet50.tv_in1k", 224)}
SECOND_ENCODER_SIZE = 168  # DINOv2-small then needs a fifth of SigLIP's operations


def create_fit_encoder(backbone: BackboneSource | None, settings: FitSettings) -> BackboneEncoder:
    """Return the encoder of `backbone`, or else that of the paper or `objects`."""
    name, size = PAPER_BACKBONES[settings.method] if settings.paper and backbone is None else ("objects", None)
    descriptor = DescriptorSettings(size=settings.size or size)
    return create_encoder(name if backbone is None else backbone, settings.runtime, descriptor)


def create_ensemble(backbone: BackboneSource | None, settings: FitSettings) -> list[BackboneEncoder]:
    """Return the encoders of a fit on features. By default DINOv2 adds the texture and shape that SigLIP misses."""
    encoder = create_fit_encoder(backbone, settings)
    if backbone is not None or settings.method == "osbp" or encoder.spec.name != SIGLIP:
        return [encoder]
    return [encoder, create_encoder(DINOV2_SMALL, settings.runtime, DescriptorSettings(size=SECOND_ENCODER_SIZE))]


def select_readable(source: LabelledImages, embeddings: EmbeddingBatch) -> LabelledImages:
    """Return the images of `source` that `embeddings` has, in its order."""
    readable = source.select(embeddings.rows)
    if empty_classes := sorted(set(source.classes) - set(readable.classes)):
        raise AfieldError(f"No image of the class {empty_classes[0]!r} could be read. Repair its files, or remove it.")
    return readable


def collect_fit_features(
    encoders: Sequence[BackboneEncoder],
    source: LabelledImages,
    embeddings: EmbeddingBatch,
    target: np.ndarray | None = None,
    use_names: bool = False,
) -> FitFeatures:
    """Return the inputs of a fit. `embeddings` has a row for each image of `source`."""
    return FitFeatures(
        source=embeddings.features,
        labels=source.label_indices,
        target=target,
        encoder_widths=embeddings.encoder_widths,
        generic_variances=tuple(map(measure_generic_variance, encoders)),
        name_vectors=embed_class_names(encoders[0], source.classes) if use_names else None,
    )


def measure_generic_variance(encoder: BackboneEncoder) -> float:
    """Return the total variance of the unit features of the bundled photos, which are unrelated to each other."""

    def compute_variance() -> float:
        photos = UnlabelledImages([samples.load_photo(name) for name in samples.PHOTO_NAMES])
        features = l2_normalize(Embedder(encoder).embed_images(photos, use_cache=False).features)
        return max(float(features.var(0, ddof=1).sum()), 1e-6)

    return get_or_compute(("generic variance", encoder.fingerprint), compute_variance)

"""Classifiers whose backbone JiGen or OSBP trains."""

import hashlib
from dataclasses import asdict

from afield.classification import fine_tuning
from afield.classification.class_names import embed_class_names
from afield.classification.classifier import Classifier, create_classifier
from afield.classification.encoders import collect_fit_features, select_readable
from afield.classification.feature_fitting import create_head, fit_default
from afield.classification.reliability import assess_target
from afield.config.fit import FitSettings
from afield.data.sources import LabelledImages, UnlabelledImages
from afield.inference.embedder import Embedder
from afield.inference.embeddings import find_decodable
from afield.inference.encoder import BackboneEncoder
from afield.storage.model_artifact import HeadWeights, JsonObject


def fit_on_images(
    encoder: BackboneEncoder, source: LabelledImages, target: UnlabelledImages | None, settings: FitSettings
) -> Classifier:
    """Train the backbone of `encoder`. JiGen has no unknown score, so it takes that of the default method."""
    source, data = _prepare_training_data(source, target, settings.strict)
    if settings.method == "jigen":
        name_vectors = embed_class_names(encoder, source.classes) if settings.names and not settings.paper else None
        result = fine_tuning.train_jigen(encoder, data, name_vectors, settings)
    else:
        result = fine_tuning.train_osbp(encoder, data, settings)

    embedder, training = Embedder(result.encoder), result.trained
    embeddings = embedder.embed_images(source.images, strict=True)
    features = collect_fit_features([result.encoder], source, embeddings)
    probe_head = create_head(fit_default(features, seed=settings.seed).model)
    if settings.method == "jigen":
        name, head = "JiGen", HeadWeights(probe_head.head_type, probe_head.arrays | result.head)
    else:
        name, head = "OSBP", HeadWeights("boundary", result.head)
    description = f"{name}, with the weights of step {training.kept_step:,} of {result.settings.steps:,}"
    if not training.kept_step and not settings.paper:
        description = f"the frozen probe, since {name} did no better on held-out source images"
    accuracy = max((row["held_out"] for row in training.history if "held_out" in row), default=None)
    record: JsonObject = {"chosen": description, **asdict(training), "held_out_accuracy": accuracy}
    if data.target is not None:
        target_features = embedder.embed_images(data.target, strict=True).features
        record |= assess_target(head, probe_head, target_features, source.classes, settings.closed_set)
    return create_classifier([result.encoder], source, embeddings, head, result.settings, record)


def _prepare_training_data(
    source: LabelledImages, target: UnlabelledImages | None, strict: bool
) -> tuple[LabelledImages, fine_tuning.FineTuningData]:
    """Order the readable images by content. Copies train once, so that none is on both sides of a validation split."""
    checked = find_decodable(source.images, strict).sort_by_digest()
    source = select_readable(source, checked)
    row_by_key = {key: row for row, key in enumerate(zip(checked.digests, source.labels))}
    keys = sorted(row_by_key)
    distinct = source.select([row_by_key[key] for key in keys])
    digests = [digest for digest, _ in keys]
    if target is not None:
        checked = find_decodable(target, strict).sort_by_digest()
        target, digests = target.select(checked.rows), [*digests, b"|", *checked.digests]
    checksum = hashlib.sha256(b"".join(digests) + distinct.label_indices.tobytes()).hexdigest()
    return source, fine_tuning.FineTuningData(distinct.images, distinct.label_indices, target, checksum)

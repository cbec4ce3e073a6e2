"""`fit`: from labelled images, and optionally an unlabelled target, to a classifier."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from afield.classification.classifier import Classifier, create_classifier
from afield.classification.encoders import (
    PAPER_BACKBONES,
    collect_fit_features,
    create_ensemble,
    create_fit_encoder,
    select_readable,
)
from afield.classification.evaluation import map_to_model_classes
from afield.classification.feature_fitting import create_head, fit_default
from afield.classification.fit_summary import summarize_fit
from afield.classification.leakage import find_training_images
from afield.classification.one_class import find_normal_class, fit_one_class
from afield.classification.reliability import assess_target
from afield.common import limits
from afield.common.errors import AfieldError
from afield.common.formatting import format_truncated_list
from afield.common.outputs import PathLike
from afield.common.progress import logger
from afield.config.fit import FitSettings
from afield.data.layouts import normalize_class_name
from afield.data.sources import UNKNOWN, ImageSource, LabelledImages, UnlabelledImages, read_images, read_labelled
from afield.inference.embedder import Embedder
from afield.inference.encoder import BackboneEncoder, BackboneSource
from afield.storage.model_artifact import JsonObject, validate_model_output

TRAINING_OPTIONS = "blocks", "alpha", "steps", "batch_size", "learning_rate"


def fit(
    labelled: ImageSource,
    labels: Iterable[object] | None = None,
    *,
    target: ImageSource = None,
    backbone: BackboneSource | None = None,
    output: PathLike | None = None,
    **options: Any,
) -> Classifier:
    """Fit a classifier.

    Args:
        labelled: Class directories, tables or datasets; with `labels`, any images.
        labels: A label for each image of `labelled`.
        target: Unlabelled images like those that the model will see. Any that are also in `labelled` keep their label.
        backbone: A name, a directory or a PyTorch module, to use alone instead of the default ensemble.
        output: A directory to save the model in.
        **options: The fields of `FitSettings`.

    Raises:
        AfieldError: If the options conflict, a class has no readable image, or `output` holds other files.
    """
    settings = FitSettings(**options)
    _validate_settings(settings, target is not None)
    if output is not None:
        validate_model_output(output, "classifier")
    source = read_labelled(labelled, labels, settings, split="train")
    _validate_classes(source.classes)
    target_images = None if target is None else read_images(target, settings)
    if (normal_class := find_normal_class(source, settings, target is not None)) is not None:
        model = fit_one_class(source, normal_class, target_images, backbone, settings)
    elif settings.method == "jigen" or settings.blocks or settings.alpha:
        from afield.classification.image_fitting import fit_on_images

        model = fit_on_images(create_fit_encoder(backbone, settings), source, target_images, settings)
    else:
        model = fit_on_features(create_ensemble(backbone, settings), source, target_images, settings)

    if target is not None:
        model.target = target_images
        parts = target if isinstance(target, list | tuple) else [target]
        model.record["target"] = [os.path.abspath(part) for part in parts if isinstance(part, str | os.PathLike)]
    if isinstance(backbone, str | os.PathLike):  # unresolved, so that `refit_classifier` can pass the same value
        model.record["backbone"] = os.path.abspath(backbone) if os.path.isdir(backbone) else backbone
    if source.validation is not None:
        model.record |= _score_validation_split(model, source.validation, settings.strict)
    for line in summarize_fit(model):
        logger.info(line)
    if output is not None:
        model.save(output)
    return model


def fit_on_features(
    encoders: Sequence[BackboneEncoder], source: LabelledImages, target: UnlabelledImages | None, settings: FitSettings
) -> Classifier:
    """Fit the default method, or OSBP, on the features of frozen `encoders`."""
    embedder, is_osbp = Embedder(*encoders), settings.method == "osbp"
    embeddings = embedder.embed_images(source.images, settings.strict).sort_by_digest()
    source = select_readable(source, embeddings)
    target_features, digests = None, embeddings.digests
    if target is not None:
        batch = embedder.embed_images(target, settings.strict).sort_by_digest()
        target, target_features, digests = target.select(batch.rows), batch.features, digests + batch.digests
    data = collect_fit_features(
        encoders, source, embeddings, None if is_osbp else target_features, settings.names and not is_osbp
    )
    result = fit_default(data, closed_set=settings.closed_set, seed=settings.seed)
    head = create_head(result.model)
    record: JsonObject = {"chosen": result.description, "held_out_accuracy": result.held_out_accuracy}
    if target_features is not None:
        if is_osbp:
            from afield.classification.osbp_fitting import fit_osbp_head

            head, training = fit_osbp_head(data.source, data.labels, target_features, settings)
            record |= {"chosen": "OSBP on frozen features", "history": training.history}
        record |= assess_target(
            head, create_head(result.unadapted), target_features, source.classes, settings.closed_set
        )
    model = create_classifier(encoders, source, embeddings, head, settings, record)
    if settings.preset == "best":
        from afield.classification.best_preset import improve_classifier

        return improve_classifier(model, source, target, data, digests, settings)
    return model


def _score_validation_split(model: Classifier, validation: LabelledImages, strict: bool) -> JsonObject:
    """Score the images that are not copies of training images. A class that the model lacks expects `unknown`."""
    embeddings = model.embedder.embed_images(validation.images, strict)
    expected = map_to_model_classes(validation, model)[embeddings.rows]
    rows = np.flatnonzero(~find_training_images(model, validation.images, embeddings, expected))
    if not len(rows):
        logger.warning("The validation split was not scored: all of its images are also training images.")
        return {}
    predicted = [
        prediction.label for prediction in model.predict_embeddings(validation.images, embeddings.select(rows))
    ]
    return {"validation_accuracy": float((expected[rows] == predicted).mean()), "validation_images": len(rows)}


def _validate_classes(class_names: list[str]) -> None:
    limits.check_limit(len(class_names), limits.MAX_CLASSES, "Classes")
    if unnamed := [name for name in class_names if re.fullmatch(r"group-\d+", name)]:
        logger.warning("Groups that have no name yet become classes too: %s.", format_truncated_list(unnamed))
    if UNKNOWN in map(normalize_class_name, class_names):
        raise AfieldError("A class is named 'unknown', which is the label of rejected images. Rename or remove it.")


def _validate_settings(settings: FitSettings, has_target: bool) -> None:
    if settings.paper and settings.method not in PAPER_BACKBONES:
        raise AfieldError("--paper needs to know which paper: add --method jigen or --method osbp.")
    if settings.preset == "best" and settings.method in PAPER_BACKBONES:
        raise AfieldError(f"--preset best selects the method itself. Omit it or --method {settings.method}.")
    if settings.method == "osbp" and not has_target:
        raise AfieldError("OSBP learns what is unknown from unlabelled images. Give them with --target.")
    if settings.method == "probe" and has_target:
        raise AfieldError("The probe does not adapt. Omit --target or --method probe.")
    if settings.steps == 0 and (settings.method == "osbp" or settings.paper):
        raise AfieldError("With --steps 0 the head would stay untrained. Set --steps above 0.")
    names = [name for name in TRAINING_OPTIONS if getattr(settings, name)]
    if names and settings.method in ("auto", "probe"):
        raise AfieldError(f"--{names[0].replace('_', '-')} is for training: add --method jigen or --method osbp.")

"""Training the backbone with JiGen or OSBP."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from afield.classification.feature_fitting import FitFeatures, fit_default
from afield.classification.model_selection import create_folds
from afield.classification.osbp_fitting import HISTORY_LENGTH, create_boundary_head
from afield.classification.recipes import JIGEN_PAPER_EPOCHS, Recipe, resolve_jigen_recipe, resolve_osbp_recipe
from afield.common.arrays import Arrays
from afield.common.errors import AfieldError
from afield.config.fit import FitSettings
from afield.data.sources import UnlabelledImages
from afield.inference.embedder import Embedder
from afield.inference.encoder import BackboneEncoder
from afield.nn.heads.prototype import LinearClassifier
from afield.training.jigen import JiGen, LossWeights
from afield.training.loading import ImageLoader, TrainingData
from afield.training.osbp import OSBPOnImages
from afield.training.trainer import Schedule, TrainingResult, train_method, use_seed

VALIDATION_FOLD_COUNT = 10  # JiGen's authors hold out a tenth of the source


@dataclass(frozen=True)
class FineTuningData:
    """Readable images, the class indices of the source, and a checksum of their contents and labels."""

    source: UnlabelledImages
    labels: np.ndarray
    target: UnlabelledImages | None
    checksum: str


@dataclass(frozen=True)
class FineTuningResult:
    encoder: BackboneEncoder
    head: Arrays
    settings: FitSettings  # with the values of the recipe
    trained: TrainingResult


def train_jigen(
    encoder: BackboneEncoder, data: FineTuningData, name_vectors: np.ndarray | None, settings: FitSettings
) -> FineTuningResult:
    """Without `settings.paper`, training starts from the probe, which is kept unless validation accuracy rises."""
    folds = create_folds(data.labels, settings.seed, fold_count=VALIDATION_FOLD_COUNT)
    validation_rows = folds[0].validation_rows if folds else np.zeros(0, int)
    image_count = len(data.labels) - len(validation_rows)
    recipe = resolve_jigen_recipe(settings, encoder.spec, image_count, data.target is not None)
    training_data = _create_training_data(encoder, data, validation_rows, recipe, settings)
    backbone = encoder.build_backbone().unfreeze(recipe.blocks)
    with use_seed(settings.seed):
        if settings.paper:
            classifier = LinearClassifier(backbone.width, int(data.labels.max()) + 1, on_unit_features=False)
        else:
            rows = training_data.training_rows
            features = Embedder(encoder).embed_images(data.source.select(rows), strict=True).features
            probe = fit_default(FitFeatures(features, data.labels[rows], name_vectors=name_vectors)).model
            classifier = LinearClassifier.from_arrays(probe.to_layer_arrays(features))
        weights = LossWeights(alpha=recipe.alpha, target_alpha=recipe.target_alpha, eta=recipe.eta)
        method = JiGen(backbone, classifier, training_data, weights, recipe.head_rate)
    schedule = _create_jigen_schedule(recipe, settings, image_count)
    result = train_method(method, schedule, settings.runtime, _get_data_key(encoder, data, settings))
    trained_encoder = encoder.with_trained_weights(backbone) if result.kept_step else encoder
    return FineTuningResult(trained_encoder, classifier.to_arrays(), recipe.complete_settings(settings), result)


def train_osbp(encoder: BackboneEncoder, data: FineTuningData, settings: FitSettings) -> FineTuningResult:
    recipe = resolve_osbp_recipe(settings, encoder.spec)
    training_data = _create_training_data(encoder, data, np.zeros(0, int), recipe, settings)
    backbone = encoder.build_backbone().unfreeze(recipe.blocks)
    head = create_boundary_head(backbone.width, data.labels, settings)
    with use_seed(settings.seed):
        method = OSBPOnImages(backbone, head, training_data, settings.boundary, recipe.alpha, recipe.head_rate)
    schedule = replace(recipe.create_schedule(settings.seed), rounds=HISTORY_LENGTH)
    result = train_method(method, schedule, settings.runtime, _get_data_key(encoder, data, settings))
    return FineTuningResult(
        encoder.with_trained_weights(backbone), head.to_arrays(), recipe.complete_settings(settings), result
    )


def _create_jigen_schedule(recipe: Recipe, settings: FitSettings, image_count: int) -> Schedule:
    schedule = recipe.create_schedule(settings.seed)
    if settings.paper:
        epoch_count = round(recipe.steps * recipe.batch_size / image_count)
        return replace(schedule, decay="step", rounds=min(JIGEN_PAPER_EPOCHS, max(1, epoch_count)))
    # Few validation rounds: each one is another chance to select weights by noise.
    return replace(schedule, decay="cosine", rounds=min(5, 1 + recipe.steps // 50), average=True, weight_decay=0.01)


def _create_training_data(
    encoder: BackboneEncoder, data: FineTuningData, validation_rows: np.ndarray, recipe: Recipe, settings: FitSettings
) -> TrainingData:
    if not recipe.blocks:
        raise AfieldError(
            "With --blocks 0 the puzzle head and the classifier share no trainable weight, so the puzzle has no "
            "effect. Set --blocks above 0, or use --method probe."
        )
    if recipe.shuffled_share == 1:
        raise AfieldError("With --shuffled-share 1 no image is ordered, so the classifier would not train. Lower it.")
    if recipe.alpha and not recipe.shuffled_share:
        raise AfieldError("With --shuffled-share 0 there is no puzzle. Raise it, or set --alpha 0.")
    return TrainingData(
        source=ImageLoader(data.source, encoder.spec),
        labels=data.labels,
        training_rows=np.setdiff1d(np.arange(len(data.labels)), validation_rows),
        validation_rows=validation_rows,
        target=ImageLoader(data.target, encoder.spec) if data.target else None,
        augmentation=recipe.create_augmentation(),
        puzzle=recipe.create_puzzle(settings, encoder.spec),
    )


def _get_data_key(encoder: BackboneEncoder, data: FineTuningData, settings: FitSettings) -> object:
    return data.checksum, encoder.spec.cache_key, asdict(settings)

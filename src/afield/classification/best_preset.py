"""`--preset best`: blends a fine-tuned CNN into the default model where that raises the validation accuracy."""

from collections.abc import Sequence
from copy import replace

import numpy as np
import torch
from torch import nn

from afield.algorithms.feature_space import FeatureSpace, normalize_encoders
from afield.backbones.backbone import ALL_BLOCKS
from afield.classification.classifier import Classifier, create_classifier
from afield.classification.feature_fitting import MIN_TARGET_ROWS, FitFeatures, create_head, fit_default
from afield.classification.model_selection import Fold, create_folds, is_significantly_better
from afield.classification.reliability import REJECTED, assess_target, predict_indices
from afield.common.formatting import format_count
from afield.common.hashing import compute_cache_key
from afield.common.head_functions import FROZEN_WEIGHT
from afield.config.descriptor import DescriptorSettings
from afield.config.fit import FitSettings
from afield.data.sources import LabelledImages, UnlabelledImages
from afield.inference.embedder import Embedder
from afield.inference.encoder import create_encoder
from afield.nn.heads.registry import build_head
from afield.storage.model_artifact import HeadWeights, JsonObject
from afield.training.batch_norm import MAX_SAMPLE_SIZE
from afield.training.loading import ImageLoader
from afield.training.self_training import SELECTED_FRACTIONS, SelfTraining, SelfTrainingData
from afield.training.trainer import Schedule, train_method
from afield.training.transforms import Augmentation

# The network and the steps are sized so that all layers train within a few minutes on two cores.
NETWORK, IMAGE_SIZE = "timm/mobilenetv4_conv_small.e2400_r224_in1k", 96
VALIDATION_SCHEDULE = Schedule(
    steps=120, batch_size=32, learning_rate=6e-4, optimiser="adamw", weight_decay=0.05, decay="cosine"
)
FINAL_SCHEDULE = replace(VALIDATION_SCHEDULE, steps=240, rounds=len(SELECTED_FRACTIONS))
# Where orientation or exact colour determines the class, the network loses on validation and is not used.
AUGMENTATION = Augmentation(min_area=0.5, flip=True, rotate=True, jitter=0.4, hue=0.08)
MAX_DOMAIN_SHIFT = 0.1  # two splits of one data set measure up to 0.06, and two domains from 0.12


class FineTuner:
    """A CNN with a linear classifier. Each call of `train_network` continues from the previous weights."""

    def __init__(self, source: LabelledImages, digests: Sequence[bytes], settings: FitSettings) -> None:
        self.source, self.settings = source, settings
        self.encoder = create_encoder(NETWORK, settings.runtime, DescriptorSettings(size=IMAGE_SIZE))
        self.data_key = compute_cache_key(digests, source.labels, self.encoder.spec.cache_key, settings)
        self.backbone = self.encoder.build_backbone().unfreeze(ALL_BLOCKS)
        self.classifier = nn.Linear(self.backbone.width, len(source.classes))
        for parameter in self.classifier.parameters():
            nn.init.zeros_(parameter)  # random weights would send noise into the pretrained layers

    def create_loader(self, rows: np.ndarray) -> ImageLoader:
        return ImageLoader(self.source.images.select(rows), self.encoder.spec)

    def train_network(self, rows: np.ndarray, target: UnlabelledImages | None, schedule: Schedule) -> SelfTraining:
        target_loader = ImageLoader(target, self.encoder.spec) if target else None
        data = SelfTrainingData(self.create_loader(rows), self.source.label_indices[rows], target_loader, AUGMENTATION)
        method = SelfTraining(self.backbone, self.classifier, data)
        train_method(method, replace(schedule, seed=self.settings.seed), self.settings.runtime, self.data_key)
        return method


def improve_classifier(
    model: Classifier,
    source: LabelledImages,
    target: UnlabelledImages | None,
    data: FitFeatures,
    digests: Sequence[bytes],
    settings: FitSettings,
) -> Classifier:
    """Return `model`, or its blend with a fine-tuned network. The record's `chosen` gets the reason.

    Args:
        model: The result of the default method.
        source: The readable labelled images.
        target: The readable unlabelled images.
        data: The features of `source` and `target`, row for row.
        digests: The content digests of `source`, followed by those of `target`.
        settings: Supplies the seed, the runtime and `closed_set`.
    """

    def keep_default(reason: str) -> Classifier:
        model.record["chosen"] += f"; {reason}"
        return model

    points = FeatureSpace.fit(data.source, data.encoder_widths).project(data.source)
    if not (folds := create_folds(data.labels, settings.seed, points)):
        return keep_default("no fine-tuning, because no labelled image can be held out to validate it")
    fold, is_shifted = folds[0], measure_domain_shift(data) > MAX_DOMAIN_SHIFT  # each fold would cost a training run
    expected, frozen_logits = data.labels[fold.validation_rows], _compute_frozen_logits(data, fold, settings.seed)
    is_frozen_correct, images = frozen_logits.argmax(1) == expected, format_count(len(expected), "held-out image")
    if not is_gain_sufficient(np.ones_like(is_frozen_correct), is_frozen_correct, is_shifted):
        return keep_default(
            f"no fine-tuning, because the accuracy on {images} is already {is_frozen_correct.mean():.0%}"
        )

    tuner = FineTuner(source, digests, settings)
    method = tuner.train_network(fold.training_rows, None, VALIDATION_SCHEDULE)
    logits = FROZEN_WEIGHT * frozen_logits + method.compute_logits(tuner.create_loader(fold.validation_rows))
    is_correct = logits.argmax(1) == expected
    change = f"the accuracy on {images} from {is_frozen_correct.mean():.0%} to {is_correct.mean():.0%}"
    if not is_gain_sufficient(is_correct, is_frozen_correct, is_shifted):
        requirement = ", and a target from another domain needs a significant gain" * is_shifted
        return keep_default(f"a fine-tuned CNN was discarded, because it changed {change}{requirement}")

    known_images = None if target is None or data.target is None else _sample_known_images(model, target, data.target)
    tuner.train_network(np.arange(len(data.labels)), known_images, FINAL_SCHEDULE)
    description = f"{model.record['chosen']}; blended with a fine-tuned CNN, which raised {change}"
    return _create_blend(model, tuner, target, {"chosen": description, "held_out_accuracy": float(is_correct.mean())})


def is_gain_sufficient(is_correct: np.ndarray, is_baseline_correct: np.ndarray, is_shifted: bool) -> bool:
    """A gain on the source may not transfer to a shifted target, so there it must be statistically significant."""
    if is_shifted:
        return is_significantly_better(is_correct, is_baseline_correct)
    return bool(is_correct.sum() > is_baseline_correct.sum())


def measure_domain_shift(data: FitFeatures) -> float:
    """Return the squared distance between the domain means over the source's variance. No target counts as infinite."""
    if data.target is None:
        return np.inf
    source, target = (normalize_encoders(features, data.encoder_widths) for features in (data.source, data.target))
    return float(np.square(source.mean(0) - target.mean(0)).sum() / max(source.var(0).sum(), 1e-12))


def _compute_frozen_logits(data: FitFeatures, fold: Fold, seed: int) -> np.ndarray:
    subset = replace(data, source=data.source[fold.training_rows], labels=data.labels[fold.training_rows], target=None)
    head = build_head(create_head(fit_default(subset, seed=seed).model))
    return head(torch.tensor(data.source[fold.validation_rows]))[0].numpy()


def _sample_known_images(model: Classifier, target: UnlabelledImages, features: np.ndarray) -> UnlabelledImages | None:
    """Return target images for self-training. An image that `model` rejects must not get a pseudo-label."""
    indices, _ = predict_indices(model.get_head_weights(), features, closed_set=model.threshold == 1)
    rows = np.flatnonzero(indices != REJECTED)[:MAX_SAMPLE_SIZE]  # the order by digest is pseudo-random
    return target.select(rows) if len(rows) >= MIN_TARGET_ROWS else None


def _create_blend(
    model: Classifier, tuner: FineTuner, target: UnlabelledImages | None, record: JsonObject
) -> Classifier:
    layer = {f"trained_{name}": tensor.numpy() for name, tensor in tuner.classifier.state_dict().items()}
    head = HeadWeights("blended", model.get_head_weights().arrays | layer)
    encoders = [*model.encoders, tuner.encoder.with_trained_weights(tuner.backbone)]
    embedder, source, settings = Embedder(*encoders), tuner.source, tuner.settings
    if target is not None:
        features = embedder.embed_images(target, strict=True).features
        record = record | assess_target(head, head, features, source.classes, settings.closed_set)
        del record["changed"]  # the blend has no unadapted version to compare with
    embeddings = embedder.embed_images(source.images, strict=True)
    return create_classifier(encoders, source, embeddings, head, settings, record)

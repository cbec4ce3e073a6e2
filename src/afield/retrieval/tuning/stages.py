"""The stages that `tune` may keep, and the selection among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

import numpy as np

from afield.algorithms.knn_graph import compute_class_means
from afield.common.vectors import l2_normalize
from afield.common.whitening import WhiteningArrays, fit_learned_whitening, fit_pca_whitening
from afield.config.tune import TuneSettings
from afield.inference.encoder import BackboneEncoder
from afield.retrieval.tuning.clustering import NO_CLUSTER
from afield.retrieval.tuning.validation import RetrievalValidator

LEARNED_SHRINKAGE, PCA_SHRINKAGE = 0.5, 2.0
LABELLED_SHRINKAGES = 0.5, 0.15  # labelled pairs are reliable, so less shrinkage can be better
RESIDUAL_WEIGHT = 0.25  # of the directions in which no two labelled instances differ
SCORE_TOLERANCE = 0.01  # a smaller difference in mAP is noise


@dataclass(frozen=True)
class Stage:
    """An encoder and a way to whiten its features.

    Attributes:
        name: Identifies the stage.
        encoder: The backbone.
        features: Its features of the collection.
        whitening: The kind of whitening.
        shrinkage: The whitening's default shrinkage.
        pairs: The matching rows (P, 2) for learned whitening.
        instances: If set, each image's cluster. The whitening then emphasizes the directions that separate those.
    """

    name: str
    encoder: BackboneEncoder
    features: np.ndarray
    whitening: Literal["none", "learned", "pca"] = "none"
    shrinkage: float = 0.0
    pairs: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))
    instances: np.ndarray | None = None

    def fit_whitening(
        self, settings: TuneSettings, validator: RetrievalValidator | None = None
    ) -> WhiteningArrays | None:
        """Fit on all images, or on those that `validator` does not hold out."""
        if self.whitening == "none":
            return None
        shrinkage = self.shrinkage if settings.shrinkage is None else settings.shrinkage
        rows = np.flatnonzero(~validator.is_held_out) if validator else np.arange(len(self.features))
        if self.whitening == "pca":
            return fit_pca_whitening(self.features[rows], shrinkage, settings.dimensions)
        pairs = np.searchsorted(rows, validator.select_training_pairs(self.pairs) if validator else self.pairs)
        whitening = fit_learned_whitening(
            self.features[rows], pairs, shrinkage, settings.dimensions, rotate=not validator
        )
        if self.instances is None:
            return whitening
        return emphasize_instances(whitening, self.features[rows], self.instances[rows])


def emphasize_instances(whitening: WhiteningArrays, features: np.ndarray, clusters: np.ndarray) -> WhiteningArrays:
    """Return `whitening` with its output scaled by `RESIDUAL_WEIGHT` outside the span of the clusters' means.

    This is a soft form of linear discriminant analysis, which would discard those directions.
    """
    from scipy.linalg import orth

    mean, projection = whitening
    is_clustered = clusters != NO_CLUSTER
    cluster_indices = np.unique(clusters[is_clustered], return_inverse=True)[1]
    basis = orth(projection @ compute_class_means(l2_normalize(features[is_clustered]) - mean, cluster_indices).T)
    return WhiteningArrays(mean, RESIDUAL_WEIGHT * projection + (1 - RESIDUAL_WEIGHT) * basis @ (basis.T @ projection))


class StageSelector:
    """Scores stages on the clusters that each of `validators` holds out."""

    def __init__(self, validators: Sequence[RetrievalValidator], settings: TuneSettings) -> None:
        self.validators, self.settings = validators, settings
        self.fold_scores: dict[str, list[float]] = {}

    def compute_descriptors(self, stage: Stage, validator: RetrievalValidator) -> np.ndarray:
        """Return the descriptors of all images, whitened without those that `validator` holds out."""
        whitening = stage.fit_whitening(self.settings, validator)
        return whitening.transform_features(stage.features) if whitening else l2_normalize(stage.features)

    def score_stage(self, stage: Stage) -> float:
        """Return the mean mAP of the folds."""
        if stage.name not in self.fold_scores:
            self.fold_scores[stage.name] = [
                validator.compute_map(self.compute_descriptors(stage, validator)) for validator in self.validators
            ]
        return fmean(self.fold_scores[stage.name])

    def get_scores(self) -> dict[str, float]:
        """Return the score of each stage that was tried, by name."""
        return {name: fmean(scores) for name, scores in self.fold_scores.items()}

    def select_fine_tuned(self, stage: Stage, tuned: Stage) -> Stage:
        """Return the better of `stage` and its fine-tuned version, on the first fold.

        Training saw the other folds, so `tuned` is recorded as `stage` plus its gain on the first.
        """
        first = self.validators[0]
        gain = first.compute_map(self.compute_descriptors(tuned, first)) - self.fold_scores[stage.name][0]
        self.fold_scores[tuned.name] = [min(max(self.score_stage(stage) + gain, 0), 1)]
        return tuned if gain > 0 else stage

    def select_for_pairs(self, untuned: Stage, verified: np.ndarray, probable: np.ndarray) -> Stage:
        """Return the first whitening that beats `untuned`, in the order in which they generalize.

        The score does not rank them, because a mined cluster is often one session's photos, which favours PCA.
        """
        learned = replace(
            untuned, name="learned whitening", whitening="learned", shrinkage=LEARNED_SHRINKAGE, pairs=verified
        )
        expanded = replace(learned, name="learned whitening with probable pairs", pairs=probable)
        pca = replace(untuned, name="PCA whitening", whitening="pca", shrinkage=PCA_SHRINKAGE)
        candidates = [stage for stage in (learned, pca) if self.settings.whitening in ("auto", stage.whitening)]
        baseline = self.score_stage(untuned)
        may_expand = self.settings.whitening in ("auto", "learned") and len(probable) > len(verified)
        if may_expand and self.score_stage(expanded) > max(baseline, self.score_stage(learned) - SCORE_TOLERANCE):
            return expanded
        if improving := next((stage for stage in candidates if self.score_stage(stage) > baseline), None):
            return improving
        return max(candidates, key=self.score_stage) if self.settings.dimensions else untuned

    def select_for_labels(self, backbones: Sequence[Stage], pairs: np.ndarray, guard: StageSelector) -> Stage:
        """Return the best of `backbones` and their whitenings that `guard` scores no lower than the first backbone."""
        self.score_stage(backbones[0])
        candidates = [] if self.settings.dimensions else list(backbones)
        for backbone in backbones:
            prefix = "" if backbone is backbones[0] else f"{backbone.name}, "
            candidates += [replace(stage, name=prefix + stage.name) for stage in self._list_whitenings(backbone, pairs)]
        ranked, baseline = sorted(candidates, key=self.score_stage, reverse=True), guard.score_stage(backbones[0])
        return next((stage for stage in ranked if guard.score_stage(stage) >= baseline), ranked[0])

    def _list_whitenings(self, backbone: Stage, pairs: np.ndarray) -> Iterator[Stage]:
        if self.settings.whitening == "pca":
            yield replace(backbone, name="PCA whitening", whitening="pca", shrinkage=PCA_SHRINKAGE)
        elif self.settings.whitening != "none":
            for shrinkage in LABELLED_SHRINKAGES if self.settings.shrinkage is None else [self.settings.shrinkage]:
                name = f"learned whitening with shrinkage {shrinkage:g}"
                yield (stage := replace(backbone, name=name, whitening="learned", shrinkage=shrinkage, pairs=pairs))
                yield replace(stage, name=f"{name}, instances emphasized", instances=self.validators[0].clusters)

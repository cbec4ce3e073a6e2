"""OSBP on the features of a frozen backbone."""

from dataclasses import replace

import numpy as np

from afield.classification.recipes import OSBP, OSBP_PAPER
from afield.common.errors import AfieldError
from afield.config.fit import FitSettings
from afield.nn.heads.boundary import BoundaryHead
from afield.storage.model_artifact import HeadWeights
from afield.training.osbp import OSBPOnFeatures
from afield.training.trainer import TrainingResult, train_method, use_seed

PAPER_DROPOUT = 0.5
HISTORY_LENGTH = 20


def fit_osbp_head(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, settings: FitSettings
) -> tuple[HeadWeights, TrainingResult]:
    """Train on the features `source` and `target`. `labels` are the class indices of `source`."""
    if not settings.hidden_layers:
        raise AfieldError("OSBP's generator would have no parameters. Set --hidden-layers or --blocks above 0.")
    head = create_boundary_head(source.shape[1], labels, settings)
    method = OSBPOnFeatures(head, settings.boundary, source, labels, target)
    recipe = (OSBP_PAPER if settings.paper else OSBP).override(settings)
    schedule = replace(recipe.create_schedule(settings.seed), rounds=HISTORY_LENGTH)
    result = train_method(method, schedule, settings.runtime)
    return HeadWeights("boundary", head.to_arrays()), result


def create_boundary_head(width: int, labels: np.ndarray, settings: FitSettings) -> BoundaryHead:
    dropout = PAPER_DROPOUT if settings.paper else 0.0
    with use_seed(settings.seed):
        return BoundaryHead(width, int(labels.max()) + 1, settings.hidden, settings.hidden_layers, dropout)

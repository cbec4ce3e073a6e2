"""The recipes for Siamese fine-tuning."""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np

from afield.backbones.backbone import ALL_BLOCKS
from afield.common.whitening import WhiteningArrays
from afield.config.tune import TuneSettings
from afield.data.sources import UnlabelledImages
from afield.inference.encoder import BackboneEncoder
from afield.nn.whitening import Whitening
from afield.training.contrastive import Siamese, get_default_margin
from afield.training.trainer import Schedule, TrainingResult, train_method

PAPER_EPOCHS, PAPER_QUERIES_PER_EPOCH = 30, 6000
LAPTOP_STEPS, LAPTOP_STEPS_PER_ROUND = 100, 50
LAPTOP_MAX_IMAGES = 1500
WHITENED_MARGIN = 1.2  # whitened descriptors are farther apart than the paper's margins assume


@dataclass(frozen=True)
class Recipe:
    """The defaults of the `TuneSettings` fields with these names."""

    blocks: int
    batch_size: int
    negatives: int
    learning_rate: float


PAPER_RECIPE = Recipe(blocks=ALL_BLOCKS, batch_size=5, negatives=5, learning_rate=1e-6)
LAPTOP_RECIPE = Recipe(blocks=1, batch_size=10, negatives=1, learning_rate=3e-5)


def fine_tune(
    encoder: BackboneEncoder,
    images: UnlabelledImages,
    groups: np.ndarray,
    pairs: np.ndarray,
    whitening: WhiteningArrays | None,
    settings: TuneSettings,
    data_key: str,
) -> tuple[BackboneEncoder, TrainingResult]:
    """Train on the images in `pairs`.

    Args:
        encoder: The backbone to start from.
        images: The collection.
        groups: The group of each image. Negatives come from other groups.
        pairs: Matching rows (P, 2) of `images`.
        whitening: The laptop recipe measures distances after it.
        settings: Overrides the recipe.
        data_key: Identifies the images and pairs, for resuming.
    """
    recipe = PAPER_RECIPE if settings.paper else LAPTOP_RECIPE
    recipe = replace(recipe, **{name: value for name in vars(recipe) if (value := getattr(settings, name)) is not None})
    pairs = pairs[groups[pairs[:, 0]] == groups[pairs[:, 1]]]
    schedule = _create_schedule(recipe, settings, len(pairs))
    if settings.paper:
        whitening = None
    else:
        pairs = _sample_groups(pairs, groups, settings.seed)
    rows, local_pairs = np.unique(pairs, return_inverse=True)
    backbone = encoder.build_backbone().unfreeze(recipe.blocks)
    if backbone.pool:
        backbone.pool.requires_grad_(settings.learn_p)
    method = Siamese(
        backbone,
        lambda index: encoder.load_pixels(images.items[rows[index]]),
        groups[rows],
        local_pairs.reshape(-1, 2) if settings.paper else None,
        settings.margin or (WHITENED_MARGIN if whitening else get_default_margin(backbone.width)),
        recipe.negatives,
        Whitening(*whitening) if whitening else None,
    )
    result = train_method(method, schedule, settings.runtime, (data_key, encoder.spec.cache_key, asdict(settings)))
    return encoder.with_trained_weights(backbone), result


def _create_schedule(recipe: Recipe, settings: TuneSettings, pair_count: int) -> Schedule:
    """Negatives are mined again in each round, which is an epoch in the paper's recipe."""
    epoch_steps = math.ceil(min(pair_count, PAPER_QUERIES_PER_EPOCH) / recipe.batch_size)
    steps = settings.steps or (PAPER_EPOCHS * epoch_steps if settings.paper else LAPTOP_STEPS)
    return Schedule(
        steps=steps,
        batch_size=recipe.batch_size,
        learning_rate=recipe.learning_rate,
        optimiser="adam",
        weight_decay=0,
        decay="exponential" if settings.paper else "cosine",
        rounds=math.ceil(steps / (epoch_steps if settings.paper else LAPTOP_STEPS_PER_ROUND)),
        seed=settings.seed,
    )


def _sample_groups(pairs: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Return the pairs of random groups with at most `LAPTOP_MAX_IMAGES` images in all, and of at least two groups."""
    group_ids, sizes = np.unique(groups[np.unique(pairs)], return_counts=True)
    order = np.random.default_rng(seed).permutation(len(group_ids))
    selected = order[: max(2, np.searchsorted(sizes[order].cumsum(), LAPTOP_MAX_IMAGES))]
    return pairs[np.isin(groups[pairs[:, 0]], group_ids[selected])]

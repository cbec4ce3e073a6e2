"""The training recipes of JiGen and OSBP: the value of every setting that the user leaves at None."""

from dataclasses import asdict, dataclass, replace
from typing import Self

from afield.backbones.backbone import ALL_BLOCKS
from afield.backbones.spec import BackboneSpec
from afield.config.fit import FitSettings
from afield.config.training import Optimiser
from afield.nn.jigsaw import Puzzle
from afield.training.trainer import Schedule
from afield.training.transforms import Augmentation

JIGEN_PAPER_EPOCHS = 30


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The fields are those of `FitSettings`, with none left at None."""

    blocks: int
    steps: int
    batch_size: int
    learning_rate: float
    optimiser: Optimiser
    head_rate: float = 1.0
    alpha: float = 0.0
    target_alpha: float = 0.0
    eta: float = 0.0
    shuffled_share: float = 0.0
    grey_share: float = 0.0
    area: float = 0.8
    flip: bool = True
    jitter: float = 0.0
    hue: float = 0.0

    def override(self, settings: FitSettings) -> Self:
        """Return the recipe with the values that `settings` specifies."""
        values = {name: getattr(settings, name) for name in asdict(self)}
        return replace(self, **{name: value for name, value in values.items() if value is not None})

    def complete_settings(self, settings: FitSettings) -> FitSettings:
        """Return the settings that a model records."""
        return replace(settings, **asdict(self))

    def create_schedule(self, seed: int) -> Schedule:
        return Schedule(
            steps=self.steps,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            optimiser=self.optimiser,
            seed=seed,
        )

    def create_augmentation(self) -> Augmentation:
        return Augmentation(min_area=self.area, flip=self.flip, jitter=self.jitter, hue=self.hue)

    def create_puzzle(self, settings: FitSettings, spec: BackboneSpec) -> Puzzle:
        return Puzzle(settings.grid, settings.shuffles, self.shuffled_share, self.grey_share, spec.patch_size)


JIGEN_PAPER = Recipe(
    blocks=ALL_BLOCKS,
    steps=0,  # `JIGEN_PAPER_EPOCHS` and the number of images determine it
    batch_size=128,
    learning_rate=0.001,
    optimiser="sgd",
    alpha=0.7,
    target_alpha=0.7,
    eta=0.1,
    shuffled_share=0.1,
    grey_share=0.1,
    jitter=0.4,
    hue=0.4,
)
JIGEN_DEFAULT = replace(
    JIGEN_PAPER,
    blocks=2,
    steps=300,
    batch_size=32,
    learning_rate=3e-4,
    optimiser="adamw",
    head_rate=10.0,
    shuffled_share=0.3,  # a short run needs more puzzles to learn from
    jitter=0.3,
    hue=0.0,  # for products, stains and warning lights, the colour determines the class
)
OSBP = Recipe(blocks=0, steps=600, batch_size=32, learning_rate=0.001, optimiser="sgd")
OSBP_PAPER = replace(OSBP, steps=2400)  # each of the two dropout layers halves the units that a step trains


def resolve_jigen_recipe(settings: FitSettings, spec: BackboneSpec, image_count: int, has_target: bool) -> Recipe:
    """`image_count` is the number of source images that training samples from."""
    recipe = JIGEN_DEFAULT
    if settings.paper:
        steps_per_epoch = max(1, image_count // (settings.batch_size or JIGEN_PAPER.batch_size))
        recipe = replace(JIGEN_PAPER, steps=JIGEN_PAPER_EPOCHS * steps_per_epoch)
        recipe = replace(recipe, shuffled_share=0.2) if has_target else recipe
    elif spec.patch_size > 1:  # a transformer loses its pretrained features at the learning rate of a CNN
        recipe = replace(recipe, learning_rate=recipe.learning_rate / 10)
    return recipe.override(settings)


def resolve_osbp_recipe(settings: FitSettings, spec: BackboneSpec) -> Recipe:
    """Return the recipe for training the backbone with OSBP."""
    recipe = OSBP_PAPER if settings.paper else OSBP
    recipe = replace(recipe, shuffled_share=0.2) if settings.alpha else recipe
    if spec.library != "module":  # pretrained layers get a tenth of the learning rate of the new ones
        recipe = replace(recipe, learning_rate=recipe.learning_rate / 10, head_rate=10.0)
    return recipe.override(settings)

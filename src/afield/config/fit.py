"""The settings of `fit`."""

from dataclasses import dataclass
from typing import Literal

from afield.config.reading import LabelledReadOptions
from afield.config.training import Optimiser, TrainingSettings


@dataclass(frozen=True, kw_only=True)
class FitSettings(TrainingSettings, LabelledReadOptions):
    """The options of `afield.fit`."""

    preset: Literal["default", "best"] = "default"
    """best also fine-tunes a small CNN for a few minutes, and blends it in if that raises the held-out accuracy."""
    method: Literal["auto", "probe", "jigen", "osbp"] = "auto"
    """auto is the probe, adapted where there is a target."""
    closed_set: bool = False
    """Never answer unknown."""
    normal_class: str | None = None
    """The class of good images. The others are named defects, and any other defect is unknown."""
    names: bool = True
    """Use text embeddings of the class names, if the backbone has a text encoder and they describe the images."""
    alpha: float | None = None
    """The weight α of the puzzle loss. With osbp, a value above 0 adds the puzzle."""
    shuffled_share: float | None = None
    """The share of training images that are shuffled: 1 − β."""
    target_alpha: float | None = None
    """The weight of the puzzle loss on target images."""
    eta: float | None = None
    """The weight η of the entropy loss on target images."""
    grid: int = 3
    """Tiles along each side of a puzzle."""
    shuffles: int = 30
    """How many permutations the puzzle has, besides the identity."""
    grey_share: float | None = None
    """The share of tiles that turn grey."""
    area: float | None = None
    """The smallest share of an image that a random crop keeps."""
    flip: bool | None = None
    """Mirror half of the training images."""
    jitter: float | None = None
    """How much brightness, contrast and saturation vary."""
    hue: float | None = None
    """How much the hue varies, in turns."""
    head_rate: float | None = None
    """The heads' learning rate, as a multiple of the backbone's."""
    optimiser: Optimiser | None = None
    """The optimiser."""
    boundary: float = 0.5
    """OSBP's boundary t."""
    hidden: int = 1000
    """The width of OSBP's generator."""
    hidden_layers: int = 2
    """The layers of OSBP's generator."""

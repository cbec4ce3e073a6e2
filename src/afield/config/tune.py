"""The settings of `tune`."""

from dataclasses import dataclass
from typing import Literal

from afield.common.errors import AfieldError
from afield.config.descriptor import DescriptorSettings
from afield.config.reading import LabelledReadOptions
from afield.config.training import TrainingSettings


@dataclass(frozen=True, kw_only=True)
class TuneSettings(TrainingSettings, DescriptorSettings, LabelledReadOptions):
    """The settings of `tune`. One that is None takes its value from the recipe in use."""

    mining: Literal["local", "sfm"] = "local"
    """Verify pairs one by one, or reconstruct scenes with pycolmap as the paper does."""
    candidates: int = 12
    """The number of nearest neighbours of each image to verify."""
    learn_p: bool = True
    """Train p with the network."""
    margin: float | None = None
    """The contrastive loss's margin τ."""
    negatives: int | None = None
    """Hard negatives in each tuple."""
    whitening: Literal["auto", "learned", "pca", "none"] = "auto"
    """auto keeps whichever helps most on held-out pairs."""
    shrinkage: float | None = None
    """The ridge that whitening adds to each eigenvalue, as a multiple of their mean."""
    dimensions: int | None = None
    """Reduce the descriptors to this many dimensions."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dimensions and self.whitening == "none":
            raise AfieldError("Only whitening reduces the dimensions. Leave out --whitening none, or --dimensions.")

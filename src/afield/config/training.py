"""The settings that `fit` and `tune` share, defined once for Python, the command line, TOML files and the model.

A setting that is None takes its value from the recipe in use.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, get_args, get_origin

from afield.common.errors import AfieldError
from afield.config.runtime import RuntimeSettings

type Optimiser = Literal["sgd", "adam", "adamw"]

_RANGES = {
    **dict.fromkeys(["shuffled_share", "grey_share", "jitter", "boundary", "threshold"], (0, 1)),
    **dict.fromkeys(["alpha", "target_alpha", "eta", "seed", "hidden_layers", "shrinkage", "steps"], (0, math.inf)),
    **dict.fromkeys(["shuffles", "hidden", "dimensions", "p", "negatives", "candidates"], (1, math.inf)),
    **dict.fromkeys(["learning_rate", "head_rate", "margin"], (1e-12, math.inf)),
    "batch_size": (2, 65536),
    "blocks": (-1, math.inf),
    "grid": (2, 12),
    "hue": (0, 0.5),
    "area": (0.05, 1),
}


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(RuntimeSettings):
    paper: bool = False
    """Use the authors' recipe, backbone included."""
    size: int | None = None
    """The image size in pixels."""
    blocks: int | None = None
    """The number of final backbone blocks to train: 0 for none, -1 for every layer."""
    steps: int | None = None
    """Training steps."""
    batch_size: int | None = None
    """Images per step (for tune, tuples per step), summed over all processes."""
    learning_rate: float | None = None
    """The optimiser's learning rate."""
    seed: int = 0
    """Seeds every random choice."""
    strict: bool = False
    """Fail on an unreadable image instead of skipping it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for setting in fields(self):
            value, (low, high) = getattr(self, setting.name), _RANGES.get(setting.name, (None, None))
            if value is not None and low is not None and not low <= value <= high:
                allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
                raise AfieldError(f"{setting.name} must be {allowed}, not {value}.")
            if get_origin(setting.type) is Literal and value not in get_args(setting.type):
                raise AfieldError(f"{setting.name} must be one of {', '.join(get_args(setting.type))}, not {value!r}.")

    def fill_defaults(self, recipe: dict[str, Any]) -> Self:
        return replace(self, **{name: value for name, value in recipe.items() if getattr(self, name) is None})

    @property
    def runtime(self) -> RuntimeSettings:
        return RuntimeSettings(device=self.device, precision=self.precision)

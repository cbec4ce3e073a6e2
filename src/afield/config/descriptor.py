"""Settings that override a backbone's preprocessing and pooling."""

from dataclasses import dataclass
from typing import Literal

Pooling = Literal["native", "gem", "mac", "spoc", "rmac"]
Shape = Literal["square", "area", "long side"]


@dataclass(frozen=True, kw_only=True)
class DescriptorSettings:
    """None keeps the backbone's default."""

    size: int | None = None
    """The image size in pixels."""
    shape: Shape | None = None
    """Resize to size × size, to that area with the aspect kept, or to at most size on the long side."""
    pooling: Pooling | None = None
    """How the feature map becomes a vector. native is the backbone's own pooling."""
    p: float | None = None
    """GeM's exponent."""
    per_channel: bool | None = None
    """Give each channel its own p."""
    scales: tuple[float, ...] | None = None
    """Extract features at these scales, and combine them."""

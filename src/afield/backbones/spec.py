"""Everything that determines an image's features, as plain data that needs no PyTorch."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self, get_args

from afield.common import limits
from afield.common.errors import AfieldError
from afield.common.hashing import compute_cache_key
from afield.config.descriptor import DescriptorSettings, Pooling, Shape
from afield.data.decoding import Size, limit_long_side
from afield.storage.model_artifact import JsonObject

SIGLIP = "google/siglip2-base-patch16-224"
SIGLIP_SIZE = 224
MIN_SIZE = 8
MIN_SHORT_SIDE = 64  # with shape="long side"; a convolutional network downsamples by 32
MAX_STRETCH = 4  # with shape="area"

type Library = Literal["timm", "transformers", "module"]
type PatchFeatures = Literal["matching", "deep", "regions"]


@dataclass(frozen=True)
class BackboneSpec:
    """A backbone with its preprocessing and pooling.

    Attributes:
        name: A hub name, an absolute directory, or the class name of a user's module.
        library: The library that loads the weights.
        revision: The hub commit, or a checksum of local weights.
        size: The image size in pixels, as `shape` interprets it.
        mean: The channel means for normalization.
        std: The channel standard deviations for normalization.
        patch_size: Input sides are multiples of this. It is 1 for a convolutional network.
        shape: The resize rule.
        pooling: How the feature map becomes a vector.
        p: GeM's exponent.
        per_channel: Whether each channel has its own `p`.
        scales: The scales whose descriptors are combined.
        keeps_registers: Whether SigLIP's register positions are separate tokens, see `siglip_registers`.
        patch_features: Which patch features the network outputs, see `StagedAdapter.extract_patch_features`.
        weights_checksum: The checksum of the fine-tuned weights, or empty for the pretrained ones.
    """

    name: str
    library: Library
    revision: str
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    patch_size: int = 1
    shape: Shape = "square"
    pooling: Pooling = "native"
    p: float = 3.0
    per_channel: bool = False
    scales: tuple[float, ...] = (1.0,)
    keeps_registers: bool = False
    patch_features: PatchFeatures = "matching"
    weights_checksum: str = ""

    def __post_init__(self) -> None:
        limits.check_limit(self.size, limits.MAX_IMAGE_SIDE, "Image size in pixels")
        if self.size < (min_size := max(MIN_SIZE, self.patch_size)):
            raise AfieldError(f"size must be at least {min_size} pixels, not {self.size}.")
        for name, value, choices in ("pooling", self.pooling, Pooling), ("shape", self.shape, Shape):
            if value not in get_args(choices):
                raise AfieldError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}.")
        if self.p < 1:
            raise AfieldError(f"p must be at least 1, not {self.p}.")
        if not self.scales or not all(0 < scale <= 2 for scale in self.scales):
            raise AfieldError(f"scales must be above 0 and at most 2, not {self.scales}.")

    @classmethod
    def from_json(cls, fields: JsonObject) -> Self:
        return cls(
            name=fields["name"],
            library=fields["library"],
            revision=fields["revision"],
            size=fields["size"],
            mean=tuple(fields["mean"]),
            std=tuple(fields["std"]),
            patch_size=fields["patch"],
            shape=fields["shape"],
            pooling=fields["pooling"],
            p=fields["p"],
            per_channel=fields["per_channel"],
            scales=tuple(fields["scales"]),
            keeps_registers=fields.get("registers", False),
            patch_features=fields.get("patch_features", "matching"),
            weights_checksum=fields["trained"],
        )

    def to_json(self) -> JsonObject:
        return {
            "name": self.name,
            "library": self.library,
            "revision": self.revision,
            "size": self.size,
            "mean": list(self.mean),
            "std": list(self.std),
            "patch": self.patch_size,
            "shape": self.shape,
            "pooling": self.pooling,
            "p": self.p,
            "per_channel": self.per_channel,
            "scales": list(self.scales),
            "registers": self.keeps_registers,
            "patch_features": self.patch_features,
            "trained": self.weights_checksum,
        }

    @property
    def cache_key(self) -> str:
        return compute_cache_key(self.to_json())

    def apply_settings(self, settings: DescriptorSettings) -> Self:
        """Return a copy with the settings that are not None."""
        overrides = {name: getattr(settings, name) for name in vars(DescriptorSettings())}
        overrides["scales"] = None if settings.scales is None else tuple(settings.scales)
        if self.name == SIGLIP and settings.size is not None:
            overrides["keeps_registers"] = settings.size < SIGLIP_SIZE
        return replace(self, **{name: value for name, value in overrides.items() if value is not None})

    def get_input_size(self, image_size: Size) -> Size:
        """Return the size to which an image of `image_size` is resized. It is never cropped."""
        if self.shape == "square":
            width = height = float(self.size)
        elif self.shape == "area":
            stretch = min(max(math.sqrt(image_size[0] / image_size[1]), 1 / MAX_STRETCH), MAX_STRETCH)
            width, height = self.size * stretch, self.size / stretch
        else:
            width, height = (max(side, MIN_SHORT_SIDE) for side in limit_long_side(self.size)(image_size))
        return self._round_to_patches(width), self._round_to_patches(height)

    def _round_to_patches(self, side: float) -> int:
        return max(1, round(side / self.patch_size)) * self.patch_size

"""The one definition of how images become features, as a frozen trunk and a trainable tail."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from afield.backbones.adapters.base import Adapter, NetworkOutput, StagedAdapter
from afield.backbones.adapters.loading import load_adapter
from afield.backbones.adapters.user_module import UserModuleAdapter
from afield.backbones.hub import fetch_backbone
from afield.backbones.spec import BackboneSpec
from afield.common.arrays import deserialize_arrays, serialize_arrays
from afield.common.errors import AfieldError
from afield.common.hashing import compute_checksum
from afield.nn.pooling import MAC, RMAC, GeM, SPoC, compute_generalized_mean

ALL_BLOCKS = -1  # as a block count: every layer


class Backbone(nn.Module):
    """Maps images (B, 3, H, W) from 0 to 1 to pooled features (B, D). It is frozen until `unfreeze`.

    Stored fine-tuned weights are named after the attributes `network` and `pool`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: BackboneSpec, weights: bytes | None = None, module: nn.Module | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.network = _create_adapter(spec, module)
        self.register_buffer("mean", torch.tensor(spec.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.std).view(-1, 1, 1), persistent=False)
        self.pool: nn.Module | None = None
        self._trainable_modules: list[nn.Module] = []  # a plain list, so that nothing is registered twice
        self._trunk_block_count = 0
        self._modified_names: set[str] = set()
        self.requires_grad_(False).eval()
        try:
            output = self._run_network(torch.zeros(1, 3, *spec.get_input_size((1, 1))))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise AfieldError(f"{spec.name} does not run on RGB images of {spec.size} pixels: {error}") from error
        self.width: int = (output.pooled if spec.pooling == "native" else output.feature_map).shape[1]
        self.pool = _create_pooling(spec, self.width)
        if weights:
            self._load_weights(weights)

    def forward(self, images: Tensor) -> Tensor:
        return self.extract_features(images)[0]

    def extract_features(self, images: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return pooled features and `NetworkOutput.patch_maps`, at one scale."""
        output = self._run_network(images)
        return self._apply_pooling(output.pooled, output.feature_map), output.patch_maps

    def extract_multiscale_features(self, images: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return the combined features of all `spec.scales`, and the patch maps of the first scale."""
        if self.spec.scales == (1.0,):
            return self.extract_features(images)
        results = [self.extract_features(self._rescale(images, scale)) for scale in self.spec.scales]
        stacked = torch.stack([F.normalize(pooled, dim=1) for pooled, _ in results])
        if isinstance(self.pool, GeM):
            return compute_generalized_mean(stacked, self.pool.p, (0,)), results[0][1]
        return stacked.mean(0), results[0][1]

    def unfreeze(self, block_count: int) -> Self:
        """Make the last `block_count` blocks, and the layers after them, trainable."""
        if not block_count:
            return self
        blocks, modules = self.network.get_blocks(), list(self.network.modules())
        self._trunk_block_count = 0 if block_count == ALL_BLOCKS else max(0, len(blocks) - block_count)
        start = modules.index(blocks[self._trunk_block_count]) if self._trunk_block_count else 0
        self._trainable_modules = modules[start:]
        for module in self._trainable_modules:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(parameter.is_floating_point())
        module_names = {name for name, module in self.named_modules() if module in self._trainable_modules}
        self._modified_names |= {name for name in self.state_dict() if name.rpartition(".")[0] in module_names}
        return self

    def train(self, mode: bool = True) -> Self:
        """Set the mode of the trainable layers only, so that the frozen layers keep their BatchNorm statistics."""
        super().train(False)
        for module in self._trainable_modules:
            module.training = mode
        return self

    @property
    def has_trunk(self) -> bool:
        """Whether `run_trunk` and `run_tail` can split the forward pass at the first trainable block."""
        return self._trunk_block_count > 0 and isinstance(self.network, StagedAdapter)

    @torch.no_grad()
    def run_trunk(self, images: Tensor) -> Tensor:
        """Return the input of the first trainable block, which training can cache for each image."""
        assert isinstance(self.network, StagedAdapter)
        hidden = self.network.run_stem((images - self.mean) / self.std)
        for block in self.network.get_blocks()[: self._trunk_block_count]:
            hidden = self.network.run_block(block, hidden)
        return hidden

    def run_tail(self, hidden: Tensor, image_shape: tuple[int, int]) -> Tensor:
        """Return pooled features from the result of `run_trunk` on images of `image_shape` (height, width)."""
        assert isinstance(self.network, StagedAdapter)
        for block in self.network.get_blocks()[self._trunk_block_count :]:
            hidden = self.network.run_block(block, hidden)
        pooled, last_layer = self.network.run_head(hidden)
        return self._apply_pooling(pooled, self.network.reshape_to_map(last_layer, image_shape))

    def serialize_trained_weights(self) -> tuple[BackboneSpec, bytes]:
        """Return the spec that identifies this backbone, and the weights that differ from the pretrained ones."""
        state = self.state_dict()
        names = self._modified_names | {name for name in state if name.startswith("pool.")}
        weights = serialize_arrays({name: state[name].detach().cpu().numpy() for name in sorted(names)})
        return replace(self.spec, weights_checksum=compute_checksum(weights)), weights

    def _run_network(self, images: Tensor) -> NetworkOutput:
        return self.network((images - self.mean) / self.std, self.spec.patch_features)

    def _apply_pooling(self, native_pooled: Tensor, feature_map: Tensor) -> Tensor:
        return (self.pool(feature_map) if self.pool else native_pooled).float()

    def _load_weights(self, weights: bytes) -> None:
        state = {name: torch.tensor(array) for name, array in deserialize_arrays(weights).items()}
        if unexpected := self.load_state_dict(state, strict=False).unexpected_keys:
            raise AfieldError(f"The stored weights do not match {self.spec.name}: it has no {unexpected[0]}.")
        self._modified_names = set(state)

    def _rescale(self, images: Tensor, scale: float) -> Tensor:
        if scale == 1:
            return images
        # Integer arithmetic keeps the sides symbolic under torch.export. Each side is rounded up to whole patches.
        patch_size, per_mille = self.spec.patch_size, round(scale * 1000)
        size = [(side * per_mille - 1) // (1000 * patch_size) * patch_size + patch_size for side in images.shape[2:]]
        return F.interpolate(images, size, mode="bilinear")


class PixelBackbone(nn.Module):
    """Maps decoded pixels, uint8 (B, H, W, 3), to pooled features and patch maps (B, h, w, C)."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, spec = backbone, backbone.spec
        if spec.shape == "square" and spec.scales == (1.0,):
            backbone.network.fix_input_size(spec.get_input_size((1, 1)))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        pooled, patch_maps = self.backbone.extract_multiscale_features(convert_pixels(pixels))
        return pooled, *(patch_map.permute(0, 2, 3, 1) for patch_map in patch_maps)


def convert_pixels(pixels: Tensor) -> Tensor:
    """Convert uint8 (B, H, W, 3) to float (B, 3, H, W) from 0 to 1, in channels-last memory format."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def _create_adapter(spec: BackboneSpec, module: nn.Module | None) -> Adapter:
    if spec.library != "module":
        return load_adapter(fetch_backbone(spec.name, spec.revision), spec.name, spec.size, spec.keeps_registers)
    if module is None:
        raise AfieldError(f"This model needs your own module: afield.load(path, backbone={spec.name}(...)).")
    return UserModuleAdapter(module)


def _create_pooling(spec: BackboneSpec, channel_count: int) -> nn.Module | None:
    if spec.pooling == "native":
        return None
    if spec.pooling == "gem":
        return GeM(spec.p, channel_count if spec.per_channel else 1, learn=False)
    return {"mac": MAC, "spoc": SPoC, "rmac": RMAC}[spec.pooling]()

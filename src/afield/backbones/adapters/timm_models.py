"""Adapters for timm models."""

from pathlib import Path
from typing import Any

import timm
from timm.models.resnet import ResNet
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from afield.backbones.adapters.base import Adapter, NetworkOutput, Preprocessing, StagedAdapter, VitAdapter
from afield.backbones.spec import PatchFeatures
from afield.data.decoding import Size


class TimmAdapter(Adapter):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        if getattr(model, "dynamic_img_size", False):
            self.patch_size = model.patch_embed.patch_size[0]

    def read_preprocessing(self) -> Preprocessing:
        config = self.model.pretrained_cfg
        return Preprocessing(config["input_size"][-1], tuple(config["mean"]), tuple(config["std"]))

    def forward(self, images: Tensor, patch_kind: PatchFeatures) -> NetworkOutput:
        features = self.model.forward_features(images)
        pooled = self.model.forward_head(features, pre_logits=True)
        if features.dim() == 4 and getattr(self.model, "output_fmt", "") == "NHWC":
            features = features.permute(0, 3, 1, 2)
        feature_map = self.reshape_to_map(features, images.shape[2:])
        return self.create_output(pooled, feature_map, feature_map, patch_kind)


class TimmVitAdapter(VitAdapter, TimmAdapter):
    def get_blocks(self) -> list[nn.Module]:
        return list(self.model.blocks)

    def run_stem(self, images: Tensor) -> Tensor:
        # timm has no public method that stops before the first block. A test compares this with `forward_features`.
        return self.model.norm_pre(self.model._pos_embed(self.model.patch_embed(images)))  # noqa: SLF001

    def fix_input_size(self, size: Size) -> None:
        """Resample the position table in PyTorch, since OpenVINO's antialiased interpolation differs slightly."""
        self.model.set_input_size(img_size=size[::-1])

    def normalize_tokens(self, hidden: Tensor) -> Tensor:
        return self.model.norm(hidden)

    def run_head(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.normalize_tokens(hidden)
        return self.model.forward_head(tokens, pre_logits=True), tokens

    def compute_values(self, block: Any, hidden: Tensor) -> Tensor:
        return block.attn.qkv(block.norm1(hidden))[..., -hidden.shape[-1] :]


class TimmResNetAdapter(StagedAdapter, TimmAdapter):
    def get_blocks(self) -> list[nn.Module]:
        return [*self.model.layer1, *self.model.layer2, *self.model.layer3, *self.model.layer4]

    def run_stem(self, images: Tensor) -> Tensor:
        return self.model.maxpool(self.model.act1(self.model.bn1(self.model.conv1(images))))

    def run_head(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.forward_head(hidden, pre_logits=True), hidden


def load_timm_adapter(directory: Path, size: int | None) -> TimmAdapter:
    name = f"local-dir:{directory}"
    model = timm.create_model(name, pretrained=True, num_classes=0)
    if hasattr(model, "dynamic_img_size"):
        model = timm.create_model(name, pretrained=True, num_classes=0, dynamic_img_size=True)
    elif size and hasattr(model, "set_input_size"):
        model.set_input_size(img_size=(size, size))
    if type(model) is VisionTransformer and all(type(block) is Block for block in model.blocks):
        return TimmVitAdapter(model)
    return TimmResNetAdapter(model) if type(model) is ResNet else TimmAdapter(model)

"""Adapters for the vision models of transformers."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

from afield.backbones.adapters.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Adapter,
    NetworkOutput,
    Preprocessing,
    VitAdapter,
)
from afield.backbones.siglip_registers import RegisterEmbeddings, create_register_mask
from afield.backbones.spec import PatchFeatures

REGISTER_LOGIT = -1e4


class TransformersAdapter(Adapter):
    def __init__(self, directory: Path, model: Any, projection: nn.Module, has_pooler: bool) -> None:
        super().__init__()
        self.directory, self.model, self.projection, self.has_pooler = directory, model, projection, has_pooler
        can_interpolate = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.forward_options = {"interpolate_pos_encoding": True} if can_interpolate else {}
        if hasattr(model.config, "mask_ratio"):  # a masked autoencoder would drop patches
            model.config.mask_ratio = 0.0
        is_hierarchical = hasattr(model.config, "depths")
        self.patch_size = 1 if is_hierarchical else getattr(model.config, "patch_size", 1)

    def read_preprocessing(self) -> Preprocessing:
        config = json.loads((self.directory / "preprocessor_config.json").read_bytes())
        size = config.get("crop_size") if config.get("do_center_crop") else config.get("size", 224)
        return Preprocessing(
            (size.get("height") or size["shortest_edge"]) if isinstance(size, dict) else size,
            tuple(config.get("image_mean", IMAGENET_MEAN)),
            tuple(config.get("image_std", IMAGENET_STD)),
        )

    def forward(self, images: Tensor, patch_kind: PatchFeatures) -> NetworkOutput:
        output = self.model(pixel_values=images, **self.forward_options)
        features, pooled = output.last_hidden_state, getattr(output, "pooler_output", None)
        if pooled is None or not self.has_pooler:
            pooled = features[:, 0] if features.dim() == 3 else features.mean((2, 3))
        feature_map = self.reshape_to_map(features, images.shape[2:])
        return self.create_output(self.projection(pooled.flatten(1)), feature_map, feature_map, patch_kind)


class SiglipAdapter(VitAdapter, TransformersAdapter):
    register_mask: Tensor | None

    def __init__(self, directory: Path, model: Any, projection: nn.Module, has_pooler: bool) -> None:
        super().__init__(directory, model, projection, has_pooler)
        is_separated = isinstance(model.embeddings, RegisterEmbeddings)
        mask = None if is_separated else create_register_mask(model.embeddings)
        self.register_buffer("register_mask", mask, persistent=False)

    def get_blocks(self) -> list[nn.Module]:
        return list(self.model.encoder.layers)

    def run_stem(self, images: Tensor) -> Tensor:
        return self.model.embeddings(images, interpolate_pos_encoding=True)

    def run_block(self, block: nn.Module, hidden: Tensor) -> Tensor:
        return block(hidden, attention_mask=None)

    def normalize_tokens(self, hidden: Tensor) -> Tensor:
        return self.model.post_layernorm(hidden)

    def run_head(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.normalize_tokens(hidden)
        return self.model.head(tokens), tokens

    def compute_values(self, block: Any, hidden: Tensor) -> Tensor:
        return block.self_attn.v_proj(block.layer_norm1(hidden))

    def compute_pooling_terms(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values and logits of the attention pooling. Register positions get `REGISTER_LOGIT`."""
        attention, tokens = self.model.head.attention, feature_map.permute(0, 2, 3, 1)
        weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
        query = F.linear(self.model.head.probe[0, 0], weights[0], biases[0]) / attention.head_dim**0.5
        # The query is constant, so it is folded into the key projection.
        key_weight = (query[:, None] * weights[1]).unflatten(0, (attention.num_heads, -1)).sum(1)
        key_bias = (query * biases[1]).unflatten(0, (attention.num_heads, -1)).sum(1)
        logits = F.linear(tokens, key_weight, key_bias).permute(0, 3, 1, 2)
        if self.register_mask is not None:
            is_register = F.interpolate(self.register_mask, logits.shape[2:], mode="bilinear") > 0.25
            logits = logits.masked_fill(is_register, REGISTER_LOGIT)
        return F.linear(tokens, weights[2], biases[2]).permute(0, 3, 1, 2), logits


def load_transformers_model(directory: Path) -> tuple[Any, list[str]]:
    """Return the model in `directory`, and the names of the parameters that its files lack."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, loading_info = transformers.AutoModel.from_pretrained(
        directory, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, output_loading_info=True
    )
    return model, list(loading_info["missing_keys"])


def load_transformers_adapter(directory: Path, keeps_registers: bool) -> TransformersAdapter:
    full_model, missing_names = load_transformers_model(directory)
    model = getattr(full_model, "vision_model", full_model)
    if "pixel_values" not in inspect.signature(model.forward).parameters:
        raise ValueError("it is not a vision model")
    if required_names := [name for name in missing_names if "pooler" not in name and "mask" not in name]:
        raise ValueError(f"its files lack the parameter {required_names[0]}")
    if keeps_registers:
        model.embeddings = RegisterEmbeddings(model.embeddings)
    has_pooler = not any("pooler" in name for name in missing_names)  # a classifier's files leave it uninitialized
    is_siglip = model.config.model_type == "siglip_vision_model" and model.use_head
    adapter_type = SiglipAdapter if is_siglip else TransformersAdapter
    return adapter_type(directory, model, getattr(full_model, "visual_projection", nn.Identity()), has_pooler)

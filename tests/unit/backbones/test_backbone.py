"""One contract for every architecture and library."""

import pytest
import torch
import transformers

from afield.backbones.backbone import PixelBackbone
from afield.config.descriptor import DescriptorSettings
from afield.config.runtime import RuntimeSettings
from afield.inference.encoder import create_encoder
from tests.support.backbones import BACKBONE, TINY_TRANSFORMER, save_timm_model, save_transformers_model

SIZE = 64
VISION_CONFIG = TINY_TRANSFORMER | {"image_size": SIZE, "patch_size": 16}
SWIN_CONFIG = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2]}
TIMM_MODELS = {
    "timm vit": ("vit_tiny_patch16_224", {"embed_dim": 32, "depth": 4, "num_heads": 2}),
    "timm swin": ("swin_tiny_patch4_window7_224", SWIN_CONFIG),
    "timm convnext": ("convnext_atto", {"depths": [1, 1, 1, 1], "dims": [8, 8, 16, 16]}),
}
TRANSFORMERS_MODELS = {
    "vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**VISION_CONFIG)),
    "clip": lambda: transformers.CLIPModel(
        transformers.CLIPConfig(text_config=TINY_TRANSFORMER, vision_config=VISION_CONFIG)
    ),
    "siglip": lambda: transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**VISION_CONFIG)),
    "swin": lambda: transformers.SwinModel(transformers.SwinConfig(**SWIN_CONFIG, image_size=SIZE, window_size=4)),
    "resnet": lambda: transformers.ResNetModel(transformers.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 1])),
}


@pytest.fixture(scope="module", params=["timm resnet", *TIMM_MODELS, *TRANSFORMERS_MODELS])
def backbone_name(request, tmp_path_factory):
    torch.manual_seed(0)
    if request.param in TIMM_MODELS:
        architecture, arguments = TIMM_MODELS[request.param]
        return save_timm_model(tmp_path_factory.mktemp("backbone"), architecture, **arguments)
    if request.param in TRANSFORMERS_MODELS:
        return save_transformers_model(tmp_path_factory.mktemp("backbone"), TRANSFORMERS_MODELS[request.param](), SIZE)
    return BACKBONE


def create_float_encoder(backbone_name, **descriptor):
    return create_encoder(
        backbone_name, RuntimeSettings(precision="float32"), DescriptorSettings(size=SIZE, **descriptor)
    )


def test_features_equal_the_librarys_own(backbone_name):
    backbone, images = create_float_encoder(backbone_name).build_backbone(), torch.rand(2, 3, SIZE, SIZE)
    model, normalized = backbone.network.model, (images - backbone.mean) / backbone.std
    if backbone.spec.library == "timm":
        expected = model(normalized)
    elif backbone.network.has_pooler:
        expected = backbone.network.projection(model(normalized).pooler_output.flatten(1))
    else:
        expected = model(normalized).last_hidden_state[:, 0]
    torch.testing.assert_close(backbone(images), expected)


def test_compiled_features_equal_pytorchs(backbone_name, assert_compiled):
    encoder = create_float_encoder(backbone_name)
    pixels = torch.randint(256, (1, SIZE, SIZE, 3), dtype=torch.uint8)
    expected = PixelBackbone(encoder.build_backbone())(pixels)  # a second load, which exposes uninitialized layers
    actual = encoder.encode_images(pixels.numpy(), with_patches=True)
    assert_compiled(encoder)
    torch.testing.assert_close(tuple(map(torch.tensor, actual[:2])), expected, atol=2e-3, rtol=2e-3)


def test_only_the_last_blocks_train(backbone_name):
    backbone = create_float_encoder(backbone_name, pooling="gem").build_backbone().unfreeze(1)
    blocks, images = backbone.network.get_blocks(), torch.rand(3, 3, SIZE, SIZE)
    expected = [False] * (len(blocks) - 1) + [True]
    if backbone.has_trunk:
        torch.testing.assert_close(backbone.run_tail(backbone.run_trunk(images), (SIZE, SIZE)), backbone(images))
    backbone.train()(images).square().sum().backward()
    assert [any(parameter.grad is not None for parameter in block.parameters()) for block in blocks] == expected
    assert [block.training for block in blocks] == expected

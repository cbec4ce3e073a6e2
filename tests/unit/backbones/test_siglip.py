from dataclasses import replace

import pytest
import torch
import transformers

from afield.backbones.backbone import Backbone
from afield.backbones.registry import resolve_backbone
from afield.backbones.spec import SIGLIP, BackboneSpec
from afield.config.descriptor import DescriptorSettings
from tests.support.backbones import TINY_TRANSFORMER, save_transformers_model

REGISTER_INDICES = torch.arange(14) * 15


@pytest.fixture(scope="module")
def planted_siglip(tmp_path_factory):
    """The spec of a SigLIP with registers on the diagonal, and its position table with and without them."""
    torch.manual_seed(0)
    config = transformers.SiglipVisionConfig(**TINY_TRANSFORMER, image_size=112, patch_size=8)
    model = transformers.SiglipVisionModel(config)
    table = model.embeddings.position_embedding.weight.data
    additive = (torch.randn(14, 1, 32) + torch.randn(1, 14, 32)).flatten(0, 1)
    table.copy_(additive).index_add_(0, REGISTER_INDICES, torch.linspace(9, 3, 14)[:, None].expand(14, 32))
    return resolve_backbone(save_transformers_model(tmp_path_factory.mktemp("siglip"), model, 112)), table, additive


def test_a_small_input_keeps_the_registers(planted_siglip):
    spec, table, additive = planted_siglip
    backbone, images = Backbone(replace(spec, size=56, keeps_registers=True)), torch.zeros(1, 3, 56, 56)
    embeddings = backbone.network.model.embeddings
    tokens = embeddings(images)[0]
    torch.testing.assert_close(tokens[:14], table[REGISTER_INDICES])
    expected = additive.view(14, 14, 32)[1::2, 1::2].flatten(0, 1) + embeddings.patch_embedding.bias
    errors = (tokens[14:] - expected).abs().amax(1).view(7, 7)
    assert errors.diagonal().max() < 1  # at a register's position, the additive embedding is estimated
    assert errors.fill_diagonal_(0).max() < 1e-5
    assert backbone.extract_features(images)[1][0].shape == (1, 32, 7, 7)


def test_pooling_terms_reproduce_attention_pooling_without_the_registers(planted_siglip):
    backbone, images = Backbone(replace(planted_siglip[0], patch_features="regions")), torch.rand(1, 3, 112, 112)
    _, values, logits = (patch_map[0].flatten(1) for patch_map in backbone.extract_features(images)[1])
    model = backbone.network.model
    tokens = model((images - backbone.mean) / backbone.std).last_hidden_state
    is_register = torch.eye(14, dtype=torch.bool).view(1, -1)
    expected = model.head.attention(model.head.probe, tokens, tokens, key_padding_mask=is_register)[0][0, 0]
    pooled = (values.unflatten(0, (2, -1)) * logits.softmax(1)[:, None]).sum(2).flatten()
    torch.testing.assert_close(model.head.attention.out_proj(pooled), expected)


def test_only_a_requested_size_enables_the_registers():
    spec = BackboneSpec(SIGLIP, "transformers", "", 128, (0.5,), (0.5,))
    results = [spec.apply_settings(DescriptorSettings(size=size)) for size in (None, 128, 224)]
    assert [result.keeps_registers for result in results] == [False, True, False]
    assert results[1].cache_key != spec.cache_key

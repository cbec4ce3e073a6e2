import numpy as np
import pytest
import torch
import transformers

from afield.config.descriptor import DescriptorSettings
from afield.config.runtime import RuntimeSettings
from afield.inference.encoder import create_encoder
from afield.inference.text_encoder import create_text_encoder


def test_features_equal_siglips_own(tiny_siglip, caplog):
    encoder = create_text_encoder(create_encoder(tiny_siglip, RuntimeSettings(precision="float32")))
    token_ids = torch.tensor([[5, 8, 1] + [0] * 61, [10] * 63 + [1]])
    with torch.no_grad():
        expected = transformers.SiglipModel.from_pretrained(tiny_siglip).text_model(token_ids).pooler_output
    actual = encoder.encode_texts(["A Cat", "rocket " * 100])
    np.testing.assert_allclose(actual, torch.nn.functional.normalize(expected), atol=1e-4)
    assert encoder.count_tokens("rocket " * 100) == 101
    assert "does not compile" not in caplog.text


@pytest.mark.parametrize(("pooling", "has_text_encoder"), [("native", True), ("gem", False)])
def test_only_an_aligned_space_has_a_text_encoder(tiny_siglip, search_model, pooling, has_text_encoder):
    encoder = create_encoder(tiny_siglip, None, DescriptorSettings(pooling=pooling))
    assert (create_text_encoder(encoder) is not None) == has_text_encoder
    assert create_text_encoder(search_model.encoder) is None

import numpy as np
import pytest
import torch

from afield.backbones.spec import BackboneSpec
from afield.data.decoding import decode_image
from afield.data.sources import read_images
from afield.training import loading

SPEC = BackboneSpec("module", "module", "", 8, (0, 0, 0), (1, 1, 1))


@pytest.mark.parametrize(("cached_image_count", "expected_decode_count"), [(3, 3), (2, 4), (0, 6)])
def test_images_are_decoded_again_only_above_the_cache_limit(monkeypatch, cached_image_count, expected_decode_count):
    calls = []
    monkeypatch.setattr(loading, "MAX_CACHE_BYTES", cached_image_count * 8 * 8 * 3)
    monkeypatch.setattr(loading, "decode_image", lambda *arguments: calls.append(1) or decode_image(*arguments))
    loader = loading.ImageLoader(read_images([np.full((5, 9, 3), value, np.uint8) for value in (0, 51, 102)]), SPEC)
    for rows in [1, 0, 1], [2, 0], [2, 1]:
        batch = loader.load_batch(np.array(rows), torch.device("cpu"))
        assert batch.shape == (len(rows), 3, 8, 8)
        assert batch.mean((1, 2, 3)).tolist() == pytest.approx([0.2 * row for row in rows])
    assert len(calls) == expected_decode_count

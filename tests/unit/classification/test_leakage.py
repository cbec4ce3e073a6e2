from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from afield.classification.examples import deserialize_examples, serialize_examples
from afield.classification.leakage import find_training_images
from afield.data.sources import LabelledImages, UnlabelledImages
from afield.inference.embeddings import EmbeddingBatch


@pytest.mark.parametrize(("weights", "expected"), [(None, True), (b"fine-tuned", False)])
def test_equal_descriptors_of_different_textures(tmp_path, weights, expected):
    """Two samples of a fine texture have nearly equal thumbnails, and a fine-tuned backbone gives equal features."""
    paths = [str(tmp_path / name) for name in ("labelled.png", "other.png", "new.png")]
    for path, pixels in zip(paths, np.random.default_rng(0).integers(120, 136, (3, 400, 400), np.uint8)):
        Image.fromarray(pixels).save(path)
    source = LabelledImages(UnlabelledImages(paths[:2]), ["a", "b"], ["", ""])
    content = serialize_examples(source, np.eye(2), [b"1" * 16, b"2" * 16])
    model = SimpleNamespace(
        examples=deserialize_examples(content),
        weights={"examples": content},
        class_names=["a", "b"],
        encoder=SimpleNamespace(weights=weights, module=None),
        get_descriptors=lambda features: features,
    )
    embeddings = EmbeddingBatch(np.array([0]), [b"3" * 16], np.array([[1.0, 0]]))
    assert find_training_images(model, UnlabelledImages(paths[2:]), embeddings, ["a"]).tolist() == [expected]

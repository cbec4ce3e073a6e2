import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import afield
from afield.api.export_graphs import remove_target_memory
from afield.classification.fitting import fit_on_features
from afield.config.descriptor import DescriptorSettings
from afield.config.fit import FitSettings
from afield.data.sources import read_images, read_labelled
from afield.inference.encoder import create_encoder
from afield.nn.heads.registry import build_head

FORMAT_1 = Path(__file__).parents[1] / "format-1"


def test_exported_ensemble_gives_the_same_labels(tmp_path, sample_directory, classifier, vit_directory):
    encoders = [classifier.encoder, create_encoder(vit_directory, descriptor=DescriptorSettings(size=64))]
    source, target = read_labelled(sample_directory / "catalogue"), read_images(sample_directory / "photos")
    classifier = fit_on_features(encoders, source, target, FitSettings())
    assert not any(len(target) in array.shape for array in classifier.get_head_weights().arrays.values())
    path = afield.export(classifier, tmp_path)
    session, predictions = onnxruntime.InferenceSession(path), classifier.predict(sample_directory / "photos")
    metadata = {name: json.loads(value) for name, value in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["resize"] == {"shape": "square", "size": 96, "multiple": 1, "filter": "bicubic"}
    pixels = np.stack([classifier.encoder.load_pixels(prediction.path) for prediction in predictions])
    label_indices, scores = session.run(["label", "unknown_score"], {"pixels": pixels})
    assert scores == pytest.approx([prediction.unknown_score for prediction in predictions], abs=0.15)
    assert [metadata["labels"][index] for index in label_indices] == [prediction.label for prediction in predictions]
    assert b"site-packages" not in path.read_bytes()


def test_exported_vit_takes_any_aspect_ratio(tmp_path, vit_directory):
    model = afield.SearchModel.of(vit_directory, size=64, shape="area", pooling="gem")
    session = onnxruntime.InferenceSession(afield.export(model, tmp_path))
    pixels = np.random.default_rng(0).integers(256, size=(1, 32, 128, 3), dtype=np.uint8)
    assert (session.run(None, {"pixels": pixels})[0] * afield.embed(pixels, model).vectors).sum() > 0.995


def test_target_descriptors_of_format_1_are_distilled(tmp_path):
    model = afield.load(shutil.copytree(FORMAT_1 / "adapted", tmp_path / "model"))
    original = model.get_head_weights()
    distilled = remove_target_memory(original)
    target_count = len(original.arrays["keys"])
    assert not any(target_count in array.shape for array in distilled.arrays.values())
    features = model.embedder.embed_images(read_images(FORMAT_1 / "photos")).features
    expected, actual = (build_head(head).score_array(features) for head in (original, distilled))
    assert ((actual[1] > 0.5) == (expected[1] > 0.5)).all()
    assert (actual[0].argmax(1) == expected[0].argmax(1))[expected[1] <= 0.5].all()

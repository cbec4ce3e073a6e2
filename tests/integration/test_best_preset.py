"""`fit` with `preset="best"`, on a frozen backbone that sees only the mean colour of an image."""

import itertools
from copy import replace

import numpy as np
import pytest
import torch

import afield
from afield import AfieldError
from afield.classification import best_preset
from afield.training import trainer
from afield.training.self_training import SelfTraining
from tests.support.backbones import save_timm_model

LABELS = ["smooth", "rough"] * 40
SETTINGS = {"size": 16, "precision": "float32", "closed_set": True, "preset": "best"}


class MeanColour(torch.nn.Module):
    def forward(self, images):
        return images.mean((2, 3))


@pytest.fixture(scope="module")
def network_directory(tmp_path_factory):
    return save_timm_model(tmp_path_factory.mktemp("cnn"), "test_resnet")


@pytest.fixture(autouse=True)
def use_tiny_network(monkeypatch, network_directory):
    monkeypatch.setattr(best_preset, "NETWORK", str(network_directory))
    monkeypatch.setattr(best_preset, "IMAGE_SIZE", 16)
    for name in "VALIDATION_SCHEDULE", "FINAL_SCHEDULE":
        monkeypatch.setattr(best_preset, name, replace(getattr(best_preset, name), steps=30, learning_rate=0.01))


def create_images(seed, noise_amplitudes=(2, 60), colour_offsets=(0, 0)):
    """Return an image for each of `LABELS`. The two values of each parameter are those of the two classes."""
    rng, class_indices = np.random.default_rng(seed), np.arange(len(LABELS)) % 2
    noise = rng.uniform(-1, 1, (len(LABELS), 16, 16, 1)) * np.take(noise_amplitudes, class_indices)[:, None, None, None]
    colours = rng.uniform(110, 140, (len(LABELS), 3)) + np.outer(np.take(colour_offsets, class_indices), [1, 0, -1])
    return (colours[:, None, None] + noise).astype(np.uint8)


def test_a_significantly_better_network_is_blended_in_and_saved(tmp_path):
    target = create_images(1)
    afield.fit(create_images(0), LABELS, target=target, backbone=MeanColour(), output=tmp_path / "model", **SETTINGS)
    model = afield.load(tmp_path / "model", backbone=MeanColour(), precision="float32")
    assert "blended with a fine-tuned CNN" in model.record["chosen"]
    assert np.mean([row.label == label for row, label in zip(model.predict(target), LABELS)]) > 0.9
    assert sum(model.record["predicted_counts"].values()) == len(target)


def test_an_interrupted_fit_resumes_to_the_same_model(monkeypatch):
    def fit_model():
        return afield.fit(create_images(0), LABELS, target=create_images(1), backbone=MeanColour(), **SETTINGS)

    def count_step(*arguments):
        if next(step_counter) == 45:  # in the second round of self-training
            raise KeyboardInterrupt
        return sample_batch(*arguments)

    expected, step_counter, sample_batch = fit_model(), itertools.count(), SelfTraining.sample_batch
    monkeypatch.setattr(SelfTraining, "sample_batch", count_step)
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", -1)
    monkeypatch.setattr(trainer, "MAX_CHECKPOINT_OVERHEAD", -1)
    with pytest.raises(KeyboardInterrupt):
        fit_model()
    assert fit_model().encoders[1].weights == expected.encoders[1].weights
    assert next(step_counter) == 46 + 30 + 15


@pytest.mark.parametrize(
    ("images", "labels", "reason"),
    [
        (create_images(0, noise_amplitudes=(2, 2)), LABELS, "was discarded"),
        (create_images(0, colour_offsets=(-40, 40)), LABELS, "is already 100%"),
        (create_images(0)[:2], LABELS[:2], "no labelled image can be held out"),
    ],
)
def test_otherwise_the_default_model_is_kept(images, labels, reason):
    best = afield.fit(images, labels, backbone=MeanColour(), **SETTINGS)
    default = afield.fit(images, labels, backbone=MeanColour(), **SETTINGS | {"preset": "default"})
    assert reason in best.record["chosen"]
    assert (len(best.encoders), best.weights["head"]) == (1, default.weights["head"])


def test_a_paper_method_is_refused():
    with pytest.raises(AfieldError, match="--preset best selects the method"):
        afield.fit(create_images(0), LABELS, preset="best", method="jigen")

"""`fit` with JiGen and OSBP, which train the backbone."""

import logging
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from PIL import Image

import afield
from afield import AfieldError
from afield.api.demo import KNOWN
from afield.common.arrays import deserialize_arrays
from afield.storage import cache
from tests.support.backbones import SMALL_BACKBONE, SMALL_BACKBONE_FLAGS

SHORT_JIGEN = {"method": "jigen", "steps": 6, "batch_size": 8, "precision": "float32"}
TRAINING_SCRIPT = """
import os, pathlib, sys
from afield.training import trainer
from tests.integration.test_training import fit_module
trainer.CHECKPOINT_INTERVAL_SECONDS = 0
model = fit_module(sys.argv[1], int(sys.argv[3]), output=sys.argv[2])
pathlib.Path(sys.argv[2] + os.environ["RANK"]).write_bytes(model.encoder.weights)
"""


def create_module():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 16, 3, 2), torch.nn.BatchNorm2d(16), torch.nn.ReLU(), torch.nn.Dropout(0.1)
    return torch.nn.Sequential(*layers, torch.nn.Conv2d(16, 24, 3, 2), torch.nn.ReLU())


def fit_module(images, steps, output=None):
    settings = SHORT_JIGEN | {"steps": steps, "paper": True, "size": 24}
    return afield.fit(images, target=images, backbone=create_module(), output=output, **settings)


def get_environment():
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": interface}


def list_checkpoints():
    return list(cache.get_cache_directory("training").glob("[!.]*.pt"))


def test_the_default_recipe_starts_from_the_probe_and_never_ends_below_it(tmp_path, sample_directory):
    source, target = sample_directory / "photos", sample_directory / "catalogue"
    afield.fit(source, target=target, output=tmp_path, **SMALL_BACKBONE, **SHORT_JIGEN)
    model = afield.load(tmp_path)
    history = model.record["history"]
    assert history[0]["step"] == 0 and history[0]["held_out"] > 0.7
    assert model.record["held_out_accuracy"] >= history[0]["held_out"]
    assert {"class_loss", "puzzle_loss", "target_puzzle_loss", "entropy_loss", "puzzle_accuracy"} <= history[-1].keys()
    assert history[-1]["puzzle_accuracy"] < 0.5  # ordered images would inflate it
    assert {name.split(".")[2] for name in deserialize_arrays(model.encoder.weights)} == {"layer4"}
    assert afield.evaluate(model, target, threshold=1).accuracy > 0.9


def test_weights_that_lower_validation_accuracy_are_discarded(sample_directory):
    model = afield.fit(sample_directory / "photos", **SMALL_BACKBONE, **SHORT_JIGEN, learning_rate=1.0)
    assert "frozen probe" in model.record["chosen"]
    assert model.encoder.weights is None


def test_a_vit_with_one_image_per_class(sample_directory, vit_directory):
    files = [sample_directory / "catalogue" / name / "0.jpg" for name in KNOWN]
    model = afield.fit(files, KNOWN, backbone=vit_directory, size=64, blocks=1, **SHORT_JIGEN)
    assert [prediction.nearest_class for prediction in model.predict(files)] == KNOWN
    assert all("blocks.2" in name or "norm" in name for name in deserialize_arrays(model.encoder.weights))


def test_the_puzzle_is_learned():
    """Colour gradients encode the position of each tile, so a small network solves the puzzle in few steps."""
    gradient, rng = np.dstack([*np.mgrid[0:255:12j, 0:255:12j], np.zeros((12, 12))]), np.random.default_rng(0)
    images = (gradient + rng.normal(0, 5, (200, 12, 12, 3))).clip(0, 255).astype(np.uint8)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(432, 64), torch.nn.ReLU())
    settings = {"steps": 150, "batch_size": 32, "learning_rate": 0.01, "shuffled_share": 0.8, "flip": False, "hue": 0}
    model = afield.fit(images, np.arange(200) % 2, backbone=network, size=12, paper=True, **SHORT_JIGEN | settings)
    assert model.record["history"][-1]["puzzle_accuracy"] > 0.9


def test_osbp_with_the_puzzle_on_a_user_module(tmp_path, sample_directory):
    settings = SHORT_JIGEN | {"method": "osbp", "steps": 60, "learning_rate": 0.01, "blocks": -1, "alpha": 0.5}
    source, target = sample_directory / "catalogue", sample_directory / "photos"
    model = afield.fit(source, target=target, backbone=create_module(), size=24, hidden=32, output=tmp_path, **settings)
    first, last = model.record["history"][0], model.record["history"][-1]
    assert last["class_loss"] < first["class_loss"]
    assert {"boundary_loss", "puzzle_loss"} <= last.keys()
    loaded = afield.load(tmp_path, backbone=create_module(), precision="float32")
    expected, actual = ([row.unknown_score for row in classifier.predict(target)] for classifier in (model, loaded))
    assert actual == pytest.approx(expected, abs=1e-5)
    with pytest.raises(AfieldError, match="your own module"):
        afield.load(tmp_path).encoder.build_backbone()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"blocks": 0}, "--blocks 0"),
        ({"shuffled_share": 1}, "no image is ordered"),
        ({"shuffled_share": 0}, "no puzzle"),
    ],
)
def test_settings_that_cannot_train_are_refused(sample_directory, settings, message):
    with pytest.raises(AfieldError, match=message):
        afield.fit(sample_directory / "catalogue", backbone=create_module(), size=24, **SHORT_JIGEN | settings)


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, sample_directory, caplog):
    images = sample_directory / "catalogue"
    command = [sys.executable, "-c", TRAINING_SCRIPT, images, tmp_path / "model", "100"]
    with subprocess.Popen(command, env=get_environment()) as process:
        while process.poll() is None and not list_checkpoints():
            time.sleep(0.01)
        process.kill()
    caplog.set_level("INFO", "afield")
    logger = logging.getLogger("afield")
    logger.addHandler(caplog.handler)
    try:
        resumed = fit_module(images, 100)
    finally:
        logger.removeHandler(caplog.handler)
    assert "Resuming from step" in caplog.text
    assert not list_checkpoints()
    assert resumed.encoder.weights == fit_module(images, 100).encoder.weights


def test_two_processes_end_with_the_same_weights(tmp_path, sample_directory):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    (script := tmp_path / "train.py").write_text(TRAINING_SCRIPT)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launcher, f"--master-port={port}", script, sample_directory / "catalogue", tmp_path / "model", "8"]
    subprocess.run(command, check=True, env=get_environment(), timeout=300)
    first, second = (
        deserialize_arrays((tmp_path / f"model{rank}").read_bytes())["network.model.0.weight"] for rank in (0, 1)
    )
    assert (first == second).all()
    assert (first != create_module()[0].weight.detach().numpy()).any()
    assert afield.load(tmp_path / "model").classes == sorted(KNOWN)


def test_puzzles_draws_a_row_for_each_image_that_is_not_excluded(tmp_path, sample_directory, invoke_cli):
    heights = []
    for options in [], ["--exclude", "[1-9]*.jpg"]:
        output = tmp_path / f"sheet{len(options)}.png"
        invoke_cli("puzzles", *options, sample_directory / "photos", *SMALL_BACKBONE_FLAGS, "-o", output)
        pixels = np.asarray(Image.open(output))
        assert pixels.std() > 30
        heights.append(len(pixels))
    assert heights[1] / heights[0] == pytest.approx(7 / 8, abs=0.02)  # one image of each class, against the limit

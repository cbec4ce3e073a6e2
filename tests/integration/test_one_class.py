import csv
import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageOps

import afield
from afield import AfieldError
from afield.classification import one_class, patch_memory
from afield.classification.refitting import refit_classifier
from afield.data.sources import read_images
from tests.support.backbones import BACKBONE
from tests.support.parts import draw_part, write_parts

OPTIONS = {"backbone": BACKBONE, "size": 160}
DEFECTS = "stain", "scratch", "mould"


@pytest.fixture(scope="module")
def part_directory(tmp_path_factory):
    """`bricks/` has 24 good parts. `test/` has 20 more, and 8 with each defect."""
    directory = tmp_path_factory.mktemp("parts")
    write_parts(directory / "bricks", range(24))
    write_parts(directory / "test/bricks", range(100, 120))
    for index, defect in enumerate(DEFECTS, 2):
        write_parts(directory / "test" / defect, range(100 * index, 100 * index + 8), defect)
    return directory


@pytest.fixture(scope="module")
def model(part_directory):
    return afield.load(afield.fit(part_directory / "bricks", **OPTIONS).save(part_directory / "model"))


def get_rejection_rate(model, images):
    return np.mean([prediction.label == "unknown" for prediction in model.predict(images)])


def test_defects_are_rejected_and_good_parts_accepted(part_directory, model):
    result = afield.evaluate(model, part_directory / "test")
    assert model.classes == ["bricks"] and "one-class" in model.record["chosen"]
    assert (result.auroc, result.unk) == (1, 1) and result.os_star >= 0.85
    assert afield.evaluate(model, part_directory / "test", reject_known=0.25).os_star == 0.8


def test_model_is_independent_of_file_order_and_copies(part_directory, model):
    paths = sorted((part_directory / "bricks").iterdir(), reverse=True)
    other = afield.fit(paths + paths[:5], ["bricks"] * 29, **OPTIONS)
    assert other.get_head_weights().arrays["boundary"] == pytest.approx(model.get_head_weights().arrays["boundary"])


def test_defects_in_the_training_set_are_left_out(tmp_path, part_directory):
    directory = write_parts(shutil.copytree(part_directory / "bricks", tmp_path / "bricks"), [900], "stain")
    write_parts(directory, [901], "scratch")
    assert afield.evaluate(afield.fit(directory, **OPTIONS), part_directory / "test").unk == 1


@pytest.mark.parametrize("image_count", [1, 4])
def test_few_images_are_enough(part_directory, image_count):
    model = afield.fit([draw_part(seed)[0] for seed in range(image_count)], ["bricks"] * image_count, **OPTIONS)
    assert afield.evaluate(model, part_directory / "test").auroc > 0.9
    assert get_rejection_rate(model, draw_part(0)[0]) == 0


def test_memory_is_bounded(part_directory, model, monkeypatch):
    monkeypatch.setattr(one_class, "MAX_SAMPLE_PATCHES", 1)
    monkeypatch.setattr(patch_memory, "FINE_CENTROID_COUNT", 100)
    bounded = afield.fit(part_directory / "bricks", **OPTIONS)
    assert bounded.get_head_weights().arrays["fine_centroids"].shape == (100, 256)
    for prediction in bounded.predict(part_directory / "bricks", explain=1):
        assert prediction.evidence[0].path == prediction.path


def test_heatmap_peaks_at_the_defect(model):
    parts = [draw_part(seed, "stain") for seed in range(4)]
    images = [image.resize((320, 160)) for image, _ in parts]
    for heatmap, prediction, (_, (x, y)) in zip(model.compute_heatmaps(images), model.predict(images), parts):
        row, column = (np.array(np.unravel_index(heatmap.scores.argmax(), (10, 10))) + 0.5) / 10
        assert (column, row) == pytest.approx((x, y), abs=0.13)
        assert heatmap.scores.max() == pytest.approx(prediction.unknown_score, abs=1e-4)


def test_predict_draws_heatmaps(tmp_path, part_directory, model, invoke_cli):
    output = invoke_cli("predict", part_directory / "model", part_directory / "test", "--heatmaps", tmp_path)
    rows = list(csv.DictReader(io.StringIO(output)))
    assert len(rows) == len(list(tmp_path.glob("*/*.jpg"))) == 44
    for row in (select(rows, key=lambda row: float(row["unknown_score"])) for select in (min, max)):
        picture = Image.open(tmp_path / Path(row["path"]).relative_to(part_directory / "test").with_suffix(".jpg"))
        difference = np.abs(np.asarray(picture, int) - np.asarray(Image.open(row["path"]))).max()
        assert (difference > 50) == (row["label"] == "unknown")


def test_other_models_have_no_heatmaps(tmp_path, sample_directory, classifier):
    with pytest.raises(AfieldError, match="Only a one-class model"):
        classifier.predict(sample_directory / "photos", heatmaps=tmp_path / "maps")
    assert not (tmp_path / "maps").exists()


def test_defects_are_grouped_and_unnamed_ones_stay_unknown(tmp_path, part_directory, model):
    groups = afield.discover(model, part_directory / "test", output=tmp_path / "groups")
    kinds = [{Path(path).parent.name for path in group.paths} for group in groups]
    assert all({defect} in kinds for defect in DEFECTS)
    named = {defect: write_parts(tmp_path / defect, range(500, 505), defect) for defect in DEFECTS[:2]}
    rows = [f"{path},{defect}\n" for defect, directory in named.items() for path in directory.iterdir()]
    (tmp_path / "named.csv").write_text("path,label\n" + "".join(rows))
    for refitted in (
        afield.fit([part_directory / "bricks", tmp_path / "named.csv"], **OPTIONS),
        refit_classifier(model, {defect: read_images(directory) for defect, directory in named.items()}),
    ):
        recalls = afield.evaluate(refitted, part_directory / "test").recalls
        assert recalls.keys() == {"bricks", "stain", "scratch", "unknown"} and min(recalls.values()) >= 0.85


def test_target_changes_the_model_only_under_a_shift(part_directory, model):
    unshifted = afield.fit(part_directory / "bricks", target=part_directory / "test", **OPTIONS)
    assert unshifted.record["changed"] == 0 and unshifted.record["reliability"] == "high"
    good, defective = (
        [ImageOps.invert(draw_part(seed, defect)[0]).rotate(90) for seed in range(600, 600 + count)]
        for defect, count in ((None, 30), ("stain", 6))
    )
    adapted = afield.fit(part_directory / "bricks", target=good + defective, **OPTIONS)
    assert get_rejection_rate(model, good) > 0.8
    assert get_rejection_rate(adapted, good) < 0.2 and get_rejection_rate(adapted, defective) == 1


def test_export_gives_the_same_scores(tmp_path, part_directory, model):
    predictions = pickle.loads(pickle.dumps(model)).predict(part_directory / "test")
    pixels = np.stack([model.encoder.load_pixels(prediction.path) for prediction in predictions])
    [scores] = onnxruntime.InferenceSession(afield.export(model, tmp_path)).run(["unknown_score"], {"pixels": pixels})
    assert scores == pytest.approx([prediction.unknown_score for prediction in predictions], abs=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"closed_set": True}, "--closed-set"), ({"method": "jigen"}, "--method jigen"), ({"normal_class": "x"}, "'x'")],
)
def test_conflicting_settings_are_refused(part_directory, options, message):
    with pytest.raises(AfieldError, match=message):
        afield.fit(part_directory / "bricks", **options)

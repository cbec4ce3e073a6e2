from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import afield
from afield import AfieldError
from afield.common.arrays import deserialize_arrays
from afield.data import samples
from afield.inference.embedder import Embedder
from afield.retrieval.tuning import mining, pipeline
from tests.support.backbones import BACKBONE, SMALL_BACKBONE, SMALL_BACKBONE_FLAGS

GEM = SMALL_BACKBONE | {"pooling": "gem"}


def compute_map(tmp_path, images, model):
    (index := afield.Index(tmp_path / f"{len(list(tmp_path.iterdir()))}.index", model)).update(images)
    return afield.evaluate(index, images).map


def test_mined_pairs_are_true_and_improve_search(tmp_path, scene_directory):
    model = afield.tune(scene_directory, output=tmp_path / "model", steps=0, **GEM)
    assert len(model.pairs) > 40
    assert all(Path(pair.first).parent == Path(pair.second).parent for pair in model.pairs)
    untuned_map = compute_map(tmp_path, scene_directory, afield.SearchModel.of(**GEM))
    assert compute_map(tmp_path, scene_directory, tmp_path / "model") > untuned_map + 0.1
    assert Image.open(tmp_path / "model/pairs.jpg").width > 1000
    reduced = afield.tune(scene_directory, pairs=tmp_path / "model/pairs.csv", steps=0, dimensions=16, **GEM)
    assert len(reduced.pairs) == len(model.pairs)
    assert afield.embed(scene_directory / "0", reduced).vectors.shape == (6, 16)
    assert "proxy" in afield.report(model, tmp_path / "report.html").read_text()

    edited = (tmp_path / "model/pairs.csv").read_bytes() + b"\n"
    (tmp_path / "model/pairs.csv").write_bytes(edited)
    with pytest.raises(AfieldError, match="not an unmodified file"):
        afield.tune(scene_directory, output=tmp_path / "model", steps=0, **GEM)
    assert (tmp_path / "model/pairs.csv").read_bytes() == edited


def test_images_without_a_pair_lower_the_proxy(scene_directory):
    noise = np.random.default_rng(0).integers(256, size=(72, 8, 8, 3), dtype=np.uint8)
    model = afield.tune([scene_directory, noise], steps=0, **GEM)
    assert 0.2 < max(stage["proxy"] for stage in model.record["stages"]) <= 0.5


def test_labels_improve_search_for_other_instances(tmp_path, scene_directory, invoke_cli):
    rows = [f"{path},{path.parent.name}\n" for path in scene_directory.glob("[0-5]/*.jpg")]
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(rows))
    options = "--pooling", "gem", *SMALL_BACKBONE_FLAGS
    invoke_cli("tune", "--labelled", tmp_path / "labels.csv", "-o", tmp_path / "model", *options)
    record = afield.load(tmp_path / "model").record
    assert (record["pairs"], record["clusters"]) == (6 * 15, 6)
    others = [scene_directory / str(index) for index in range(6, 12)]
    paths = [path for directory in others for path in directory.iterdir()]
    (tmp_path / "others.csv").write_text("path,label\n" + "".join(f"{path},{path.parent.name}\n" for path in paths))
    untuned_map = compute_map(tmp_path, tmp_path / "others.csv", afield.SearchModel.of(**GEM))
    assert compute_map(tmp_path, tmp_path / "others.csv", tmp_path / "model") > untuned_map + 0.05


def test_labels_select_the_better_backbone(scene_directory, vit_directory, monkeypatch):
    monkeypatch.setattr(pipeline, "select_backbone", lambda *_: vit_directory)
    monkeypatch.setattr(pipeline, "DINOV2_SMALL", BACKBONE)
    model = afield.tune(labelled=scene_directory, steps=0, **GEM | {"backbone": None})
    assert model.encoder.spec.name == BACKBONE


@pytest.mark.parametrize("recipe", [{"learning_rate": 1e-3}, {"paper": True, "scales": (1.0,), "learning_rate": 1e-4}])
def test_fine_tuning_learns_p_and_is_kept_where_it_helps(scene_directory, recipe):
    pairs = [
        (scene_directory / f"{scene}/{view}.jpg", scene_directory / f"{scene}/{view + 1}.jpg")
        for scene in range(12)
        for view in range(5)
    ]
    options = {"steps": 16, "batch_size": 3, "whitening": "none", "per_channel": True, "shape": "square"}
    model = afield.tune(scene_directory, pairs=pairs, **options, **GEM, **recipe)
    before, after = model.record["stages"]
    assert after["kept"] and after["proxy"] > before["proxy"]
    exponents = deserialize_arrays(model.encoder.weights)["pool.p"]
    assert exponents.shape == (512,) and exponents.std() > 0


def draw_stamped_photo(name, position):
    image = samples.load_photo(name).resize((400, 300))
    image.paste(samples.load_photo("photographer").resize((64, 50)), position)
    ImageDraw.Draw(image).rectangle((0, 0, 399, 299), outline="white", width=12)
    ImageDraw.Draw(image).text((60, 120), "SAMPLE 2027", "red", font_size=48)
    return image


@pytest.mark.parametrize("case", ["unrelated", "copies", "stamps", "one object"])
def test_nothing_is_written_without_usable_pairs(tmp_path, scene_directory, case):
    names = ["cat", "coffee", "rocket", "astronaut", "coins", "tissue"]
    images = {
        "unrelated": lambda: [samples.load_photo(name) for name in names],
        "copies": lambda: [samples.load_photo(name).reduce(factor) for name in names for factor in (1, 1, 2)],
        "stamps": lambda: [draw_stamped_photo(name, (30 + 50 * index, 200)) for index, name in enumerate(names)],
        "one object": lambda: scene_directory / "0",
    }[case]()
    with pytest.raises(AfieldError, match="only 1 object" if case == "one object" else "no usable pairs"):
        afield.tune(images, output=tmp_path / "model", **GEM)
    assert not (tmp_path / "model").exists()


def test_invalid_requests_are_refused_before_embedding(tmp_path, scene_directory, monkeypatch):
    monkeypatch.delattr(Embedder, "stream_embeddings")
    (tmp_path / "pairs.csv").write_text(f"left,right\n{scene_directory}/0/0.jpg,{scene_directory}/0/1.jpg\n")
    with pytest.raises(AfieldError, match="first"):
        afield.tune(scene_directory, pairs=tmp_path / "pairs.csv")
    for arguments in {}, {"images": scene_directory, "labelled": scene_directory}:
        with pytest.raises(AfieldError, match="either images"):
            afield.tune(**arguments)


def test_exclude_does_not_consume_the_next_source(invoke_cli, monkeypatch):
    calls = []
    monkeypatch.setattr(afield, "tune", lambda images, **options: calls.append((images, list(options["exclude"]))))
    invoke_cli("tune", "first", "--exclude", "*.png", "second", "-o", "model")
    assert calls == [(("first", "second"), ["*.png"])]


def test_verification_results_are_cached(scene_directory, monkeypatch):
    first = afield.tune(scene_directory, steps=0, **GEM)
    monkeypatch.setattr(mining, "match_keypoints", None)
    assert afield.tune(scene_directory, steps=0, **GEM).pairs == first.pairs

"""Indexes with regions, and search by text, on a tiny SigLIP with random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import afield
from afield import AfieldError, Index
from afield.data import samples
from afield.retrieval import search
from afield.storage import vector_index
from tests.support.indexes import query_index

BACKGROUND_NAMES = "bricks", "coins", "handwriting", "photographer"
OBJECT_BOX = 330, 60, 480, 210


def draw_object():
    """Four reddish quadrants, which even a random network tells from a greyscale photo."""
    colours = np.array([[(255, 0, 0), (255, 0, 200)], [(120, 0, 0), (255, 160, 0)]], np.uint8)
    return Image.fromarray(colours).resize((150, 150), Image.Resampling.NEAREST)


def draw_scene(background_name, position=None):
    scene = samples.load_photo(background_name).convert("L").convert("RGB").resize((600, 450))
    if position:
        scene.paste(draw_object(), position)
    return scene


@pytest.fixture
def photos(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for name in BACKGROUND_NAMES:
        draw_scene(name).save(photos / f"{name}.jpg")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    draw_scene("coins", OBJECT_BOX[:2]).transpose(Image.Transpose.ROTATE_90).save(photos / "sideways.jpg", exif=exif)
    return photos


@pytest.fixture
def index(tmp_path, photos, tiny_siglip):
    with Index(tmp_path / "index", backbone=tiny_siglip, regions=True) as index:
        index.update(photos)
        yield index


def test_small_object_is_found_with_its_upright_box(index, invoke_cli, tmp_path):
    draw_object().save(tmp_path / "query.png")
    rows = [
        json.loads(line)
        for line in invoke_cli("search", index.path, tmp_path / "query.png", "--format", "jsonl").splitlines()
    ]
    assert len(rows) == len({row["path"] for row in rows}) == 5
    assert (Path(rows[0]["path"]).name, rows[0]["match"]) == ("sideways.jpg", "likely")
    assert [rows[0][column] for column in ("x1", "y1", "x2", "y2")] == pytest.approx(OBJECT_BOX, abs=30)


def test_order_and_boxes_do_not_depend_on_k(index, monkeypatch):
    monkeypatch.setattr(search, "RERANKED_COUNT", 2)
    for options in {}, {"expand": True}:
        assert index.search(draw_object(), 3, **options) == index.search(draw_object(), 5, **options)[:3]


@pytest.mark.parametrize("min_rows_for_codes", [1, 20_000])
def test_regions_follow_edits_renames_and_deletions(index, photos, monkeypatch, min_rows_for_codes):
    monkeypatch.setattr(vector_index, "MIN_ROWS_FOR_CODES", min_rows_for_codes)
    (photos / "sideways.jpg").rename(photos / "renamed.jpg")
    assert Index(index.path).update().embedded == 0
    assert Path(index.search(draw_object(), 1)[0].path).name == "renamed.jpg"
    assert bool(index.store.regions.get_snapshot().codes) == (min_rows_for_codes == 1)

    (photos / "renamed.jpg").unlink()
    draw_scene("bricks", (50, 250)).save(photos / "bricks.jpg")
    index.update()
    hits = index.search(draw_object())
    assert (len(hits), Path(hits[0].path).name) == (4, "bricks.jpg")
    assert hits[0].box == pytest.approx((50, 250, 200, 400), abs=30)
    assert [query_index(index.path, f"SELECT count(*) FROM {name}") for name in ("tiles", "regions", "patches")] == [
        [(4,)]
    ] * 3


def test_index_is_searchable_before_its_first_update_ends(index):
    query_index(index.path, "DELETE FROM meta WHERE key = 'regions/whitening'")
    assert Path(index.search(draw_object(), 1)[0].path).name == "sideways.jpg"


def test_evaluation_uses_the_regions(index, tmp_path):
    draw_object().save(tmp_path / "query.png")
    (tmp_path / "truth.csv").write_text("query,path\nquery.png,photos/sideways.jpg\n")
    [result] = afield.evaluate(index, tmp_path / "truth.csv").queries
    assert [path for path, _ in result.top] == [hit.path for hit in index.search(tmp_path / "query.png")]


def test_vectors_cannot_be_added_without_regions(index):
    with pytest.raises(AfieldError, match="has regions"):
        index.add_vectors(["name"], np.ones((1, 32)))


@pytest.mark.parametrize("regions", [False, True])
def test_text_finds_the_image_with_its_descriptor(tmp_path, photos, tiny_siglip, monkeypatch, regions):
    (index := Index(tmp_path / "text.index", backbone=tiny_siglip, regions=regions)).update(photos)
    tile = Image.open(photos / "handwriting.jpg").crop((275, 0, 600, 244)) if regions else photos / "handwriting.jpg"
    encoder = index.searcher.model.region_encoder.tile_encoder if regions else index.model.encoder
    descriptor = afield.embed(tile, afield.SearchModel(encoder)).vectors
    monkeypatch.setattr(index.searcher.model.text_encoder, "encode_texts", lambda *_: descriptor)
    [hit] = index.search(text="a  page", k=1)
    assert (hit.query, hit.query_kind, Path(hit.path).name) == ("a  page", "text", "handwriting.jpg")
    assert hit.box == ((275, 0, 600, 244) if regions else None)


def test_texts_on_the_command_line(index, invoke_cli, photos):
    shutil.rmtree(photos)
    output = invoke_cli("search", index.path, "-k", 2, "--text", "a cat", "=1+1", "coins", "--format", "jsonl")
    rows = [json.loads(line) for line in output.splitlines()]
    assert [(row["query"], row["rank"]) for row in rows] == [
        (text, rank) for text in ("a cat", "=1+1", "coins") for rank in (1, 2)
    ]
    assert rows[0]["score"] == pytest.approx(index.search(text="A CAT")[0].score, abs=1e-4)
    assert rows[0]["score"] != rows[4]["score"]


def test_invalid_text_is_refused(index):
    for arguments, message in [
        ({"text": " \n"}, "not empty"),
        ({"text": []}, "No query text"),
        ({"text": "cat " * 64}, "too long: the model reads 64 tokens"),
        ({"text": "cat", "verify": True}, "not to a text"),
    ]:
        with pytest.raises(AfieldError, match=message):
            index.search(**arguments)

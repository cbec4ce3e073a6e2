import csv
import io
import os
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

from afield import Index
from afield.data import samples
from afield.storage import vector_index


def draw_invoice(amount):
    page = Image.new("RGB", (850, 1100), "white")
    canvas, font = ImageDraw.Draw(page), ImageFont.load_default(18)
    canvas.rectangle((0, 0, 850, 120), fill=(30, 60, 120))
    for row in range(16):
        canvas.text((60, 180 + 50 * row), f"item {row}", "black", font)
        canvas.text((680, 180 + 50 * row), amount if row == 7 else "10.00", "black", font)
        canvas.line((50, 214 + 50 * row, 800, 214 + 50 * row), "grey")
    return page


def draw_product(colour):
    image = Image.new("RGB", (300, 300), "white")
    canvas = ImageDraw.Draw(image)
    canvas.rounded_rectangle((90, 60, 210, 260), 20, colour, "black", 3)
    canvas.text((110, 140), "SOAP", "white", ImageFont.load_default(30))
    return image


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


@pytest.fixture
def index(tmp_path, search_model):
    return Index(tmp_path / "index", search_model)


def list_groups(index):
    return [[os.path.basename(path) for path in group] for group in index.duplicates()]


@pytest.mark.parametrize("min_rows_for_codes", [1, 2000])
def test_copies_are_grouped_and_other_views_are_not(index, photos, sample_directory, monkeypatch, min_rows_for_codes):
    monkeypatch.setattr(vector_index, "MIN_ROWS_FOR_CODES", min_rows_for_codes)
    shutil.copytree(sample_directory / "photos", photos, dirs_exist_ok=True)
    shutil.copy(photos / "cat/0.jpg", photos / "copy.jpg")
    Image.open(photos / "rocket/1.jpg").reduce(2).save(photos / "small.webp", quality=80)
    Image.open(photos / "rocket/1.jpg").save(photos / "worse.jpg", quality=50)
    index.update(photos)
    assert list_groups(index) == [["0.jpg", "copy.jpg"], ["1.jpg", "small.webp", "worse.jpg"]]


def test_original_is_kept_among_edited_copies(index, photos, invoke_cli):
    original = samples.load_photo("astronaut")
    original.save(photos / "original.jpg", quality=90)
    shutil.copy(photos / "original.jpg", photos / "original copy.jpg")
    ImageOps.crop(original, original.width // 20).save(photos / "cropped.png")
    ImageOps.expand(original, original.width // 12, "white").save(photos / "framed.png")
    original.convert("L").save(photos / "grey.png")
    original.reduce(2).save(photos / "small.png")
    index.update(photos)
    rows = {
        os.path.basename(row["path"]): row for row in csv.DictReader(io.StringIO(invoke_cli("duplicates", index.path)))
    }
    assert (len(rows), {row["group"] for row in rows.values()}) == (6, {"1"})
    assert [name for name, row in rows.items() if row["keep"].lower() == "true"] == ["original.jpg"]
    assert [name for name, row in rows.items() if row["kind"] == "exact"] == ["original copy.jpg"]
    expected = *original.reduce(2).size, (photos / "small.png").stat().st_size
    assert tuple(int(rows["small.png"][column]) for column in ("width", "height", "bytes")) == expected
    assert len(list(photos.iterdir())) == 6


def test_documents_of_one_template_and_colour_variants_differ(index, photos):
    for amount in "128.50", "123.50", "731.94":
        draw_invoice(amount).save(photos / f"{amount}.jpg", quality=85)
    draw_invoice("128.50").resize((680, 880)).save(photos / "rescanned.jpg", quality=60)
    for name, colour in {
        "red": (200, 70, 70),
        "green": (50, 150, 50),
        "blue": (70, 105, 230),
        "black": "black",
    }.items():
        draw_product(colour).save(photos / f"{name}.jpg")  # the first three have the same luma
    index.update(photos)
    assert list_groups(index) == [["128.50.jpg", "rescanned.jpg"]]

    draw_product((200, 70, 70)).convert("L").save(photos / "grey.jpg")
    index.update()
    assert sorted(map(len, list_groups(index))) == [2, 2]  # the greyscale copy does not join the variants


def test_shifted_exposures_differ(index, photos):
    pixels = np.asarray(samples.load_photo("coffee"))
    Image.fromarray(pixels[:, :-15]).save(photos / "left.png")
    Image.fromarray(pixels[:, 15:]).save(photos / "right.png")
    index.update(photos)
    assert list_groups(index) == []


def test_links_to_one_file_are_not_copies(index, photos):
    samples.load_photo("cat").save(photos / "original.jpg")
    (photos / "a.jpg").symlink_to(photos / "original.jpg")
    (photos / "hard-linked.jpg").hardlink_to(photos / "original.jpg")
    index.update(photos)
    assert list_groups(index) == []
    shutil.copy(photos / "original.jpg", photos / "real copy.jpg")
    index.update()
    assert [(os.path.basename(file.path), file.kind, file.keep) for file in index.find_duplicates()] == [
        ("original.jpg", "exact", True),
        ("real copy.jpg", "exact", False),
    ]


def test_edited_or_missing_file_is_never_the_one_to_keep(index, photos):
    for name in "1.jpg", "2.jpg", "3.jpg":
        samples.load_photo("cat").save(photos / name)
    index.update(photos)
    samples.load_photo("coins").save(photos / "1.jpg")
    (photos / "2.jpg").unlink()
    assert [(os.path.basename(file.path), file.keep) for file in index.find_duplicates()] == [
        ("2.jpg", False),
        ("3.jpg", True),
    ]

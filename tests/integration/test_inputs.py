"""Unusual and unreadable images through the public API."""

import numpy as np
import pytest
from PIL import Image

import afield
from afield import AfieldError
from tests.support.images import write_image_tree, write_random_image
from tests.support.pixels import PHOTO, encode_tiff


def test_the_whole_image_is_used(search_model):
    blank = Image.new("RGB", (120, 640), "white")
    (marked := blank.copy()).paste(PHOTO, (10, 0))
    vectors = afield.embed([blank, marked, Image.new("RGB", (1, 1)), Image.new("RGB", (8, 2000))], search_model).vectors
    assert np.isfinite(vectors).all()
    assert vectors[0] @ vectors[1] < 0.97


def test_unreadable_files_are_skipped_and_rows_keep_their_paths(tmp_path, search_model):
    readable = [str(write_random_image(tmp_path / name, size=(200, 200))) for name in ("a.jpg", "c.jpg", "e.jpg")]
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:900])
    (tmp_path / "d.jpg").touch()
    result = afield.embed(tmp_path, search_model)
    assert result.paths == readable
    assert list(result.skipped) == [str(tmp_path / "b.jpg"), str(tmp_path / "d.jpg")]
    assert (result.vectors[2] == afield.embed(readable[2], search_model).vectors[0]).all()
    with pytest.raises(AfieldError, match=r"b\.jpg"):
        afield.embed(tmp_path, search_model, strict=True)
    with pytest.raises(AfieldError, match="No image could be read"):
        afield.embed(tmp_path / "d.jpg", search_model)


def test_unread_pages_and_bands_are_reported_even_from_the_cache(tmp_path, search_model, caplog):
    book, bands = tmp_path / "book.tif", tmp_path / "bands.tif"
    PHOTO.save(book, save_all=True, append_images=[PHOTO, PHOTO])
    bands.write_bytes(encode_tiff(np.dstack([PHOTO] * 2), photometric="minisblack", planarconfig="contig"))
    for _ in range(2):
        caplog.clear()
        afield.embed(tmp_path, search_model)
        assert "book.tif has 3 pages" in caplog.text
        assert "bands.tif has 6 bands: bands 1, 2 and 3 are used" in caplog.text
    result = afield.inspect(tmp_path)
    assert (result.extra_pages, result.extra_bands) == ({str(book): 2}, {str(bands): 3})


def test_inspect_counts_classes_and_names_unreadable_files_and_duplicates(tmp_path):
    write_image_tree(tmp_path, *(f"{domain}/{name}/1.png" for domain in "ab" for name in ("cat", "dog", "owl")))
    (tmp_path / "a/cat/copy.png").write_bytes((tmp_path / "b/dog/1.png").read_bytes())
    (tmp_path / "a/cat/empty.png").touch()
    result = afield.inspect(tmp_path)
    assert result.counts[str(tmp_path / "a"), "cat"] == 2
    assert sum(result.counts.values()) == 7
    assert list(result.unreadable) == [str(tmp_path / "a/cat/empty.png")]
    assert result.duplicates == [[str(tmp_path / "a/cat/copy.png"), str(tmp_path / "b/dog/1.png")]]


def test_inspect_takes_the_reading_options_and_counts_unlabelled_images(tmp_path, invoke_cli):
    write_image_tree(tmp_path, "1.png", "2.png", "3.png", "4.jpg", "thumbs/1.png")
    (tmp_path / "info.csv").write_text("ref,dx\n1.png,cat\n2.png,dog\n")
    options = "--path-column", "ref", "--label-column", "dx", "--exclude", "thumbs", "--exclude", "*.jpg"
    assert invoke_cli("inspect", *options, tmp_path).splitlines()[1:] == ["(no label),1", "cat,1", "dog,1"]

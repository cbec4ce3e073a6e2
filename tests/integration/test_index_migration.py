"""The migration of an index from format version 1, and the stored results of version 2."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from afield import Index
from afield.storage.database import FORMAT_VERSION
from tests.support.images import write_image_tree
from tests.support.indexes import mount_small_disk, query_index

FIXTURES = Path(__file__).parents[1] / "format-1"
VERSION_1_TABLES = {"meta", "vectors", "codes", "roots", "files"}
KILLED_MIGRATION = """
import pathlib, signal, sys
from afield.storage.database import IndexDatabase
database = IndexDatabase(pathlib.Path(sys.argv[1]))
database.connection.execute("PRAGMA cache_size = 0")  # pages reach the file before the commit
database.connection.set_trace_callback(lambda sql: "user_version =" in sql and signal.raise_signal(signal.SIGKILL))
database.migrate()
"""


def copy_fixture(directory):
    shutil.copytree(FIXTURES / "photos", directory / "photos")
    return Path(shutil.copy(FIXTURES / "photos.index", directory))


def get_format_version(path):
    return query_index(path, "PRAGMA user_version")[0][0]


def test_killed_migration_is_rolled_back_and_repeated(tmp_path):
    path = copy_fixture(tmp_path)
    vectors = query_index(path, "SELECT * FROM vectors")
    assert subprocess.run([sys.executable, "-c", KILLED_MIGRATION, path]).returncode == -signal.SIGKILL
    assert path.with_name("photos.index-journal").exists()
    assert (len(Index(path)), get_format_version(path)) == (4, 1)
    assert Index(path).update().embedded == 0
    assert (get_format_version(path), query_index(path, "SELECT * FROM vectors")) == (FORMAT_VERSION, vectors)


def test_search_does_not_write(tmp_path):
    path = copy_fixture(tmp_path)
    with Index(path) as index:
        assert len(index.search(tmp_path / "photos/rocket.jpg", under=tmp_path / "photos")) == 4
        assert (index.duplicates(), index.has_regions) == ([], False)
    assert path.read_bytes() == (FIXTURES / "photos.index").read_bytes()


def test_search_on_read_only_media(tmp_path):
    with mount_small_disk(tmp_path):
        path = copy_fixture(tmp_path)
        subprocess.run(["mount", "-o", "remount,ro", tmp_path], check=True)
        assert Index(path).search(tmp_path / "photos/rocket.jpg")[0].path == str(tmp_path / "photos/rocket.jpg")


def test_only_files_whose_pixels_change_are_embedded_again(tmp_path, search_model):
    photos, icon = write_image_tree(tmp_path / "photos", "1.png", "2.jpg"), Image.new("RGBA", (32, 32))
    icon.paste("white", (8, 8, 16, 24))  # format 1 composited it on white, which left a blank image
    icon.save(photos / "icon.png")
    path = tmp_path / "index"
    Index(path, search_model).update(photos)
    blank_vector = np.full(512, 512**-0.5, np.float16).tobytes().hex()
    icon_id = "(SELECT vector FROM files WHERE path = CAST('icon.png' AS BLOB))"
    query_index(path, f"UPDATE vectors SET data = x'{blank_vector}' WHERE id = {icon_id}")
    for (name,) in query_index(path, "SELECT name FROM sqlite_schema WHERE type = 'table'"):
        if name not in VERSION_1_TABLES:
            query_index(path, f"DROP TABLE {name}")
    query_index(path, "PRAGMA user_version = 1")

    index = Index(path, search_model)
    assert [index.update(source).embedded for source in (photos / "1.png", photos, photos)] == [0, 1, 0]
    [hit] = index.search(photos / "icon.png", 1)
    assert (hit.path, hit.score) == (str(photos / "icon.png"), pytest.approx(1, abs=1e-3))


def test_format_2_index_gives_the_pinned_hits():
    """Never regenerate this fixture: add one for a new format."""
    directory = FIXTURES.with_name("format-2")
    with Index(directory / "regions.index") as index:
        for query, expected in json.loads((directory / "regions.json").read_bytes()).items():
            hits = index.search(FIXTURES / "photos" / query, 4)
            assert (Path(hits[0].path).name, hits[0].match) == (query, "likely")
            assert hits[0].box == pytest.approx(expected["box"], abs=expected["box"][2] / 6)
            assert {Path(hit.path).name: hit.score for hit in hits} == pytest.approx(expected["scores"], abs=0.08)

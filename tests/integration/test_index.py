"""How an index follows its files."""

import os
import shutil
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

import afield
from afield import AfieldError, Index
from afield.data import samples
from afield.retrieval.index_model import IndexModel
from afield.storage.index_store import IndexStore
from tests.support.backbones import BACKBONE
from tests.support.images import write_image_tree, write_random_image
from tests.support.indexes import list_relative_paths


@pytest.fixture
def photos(tmp_path):
    return write_image_tree(tmp_path / "photos", "a/1.png", "a/2.png", "b/1.png")


@pytest.fixture
def index(tmp_path, photos, search_model):
    with Index(tmp_path / "index", search_model) as index:
        index.update(photos)
        yield index


def overwrite_keeping_size_and_mtime(path, seed):
    status = path.stat()
    write_random_image(path, seed)
    assert path.stat().st_size == status.st_size
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_only_the_missing_work_is_done(index, photos):
    write_random_image(photos / "a/2.png", seed=1)
    (photos / "a/1.png").rename(photos / "moved.png")
    (photos / "b/1.png").unlink()
    write_image_tree(photos, "new.png", os.fsdecode(b"caf\xe9.png"))
    changes = index.update(photos)
    assert (str(changes), changes.embedded) == ("2 added, 1 edited, 1 renamed, 1 deleted, 0 unchanged, 0 skipped", 3)
    assert all(hit.path == hit.query for hit in index.search(photos, 1))
    assert (index.update().unchanged, len(index.search(photos / "new.png"))) == (4, 4)


@pytest.mark.parametrize("is_windows", [False, True])
def test_edit_that_keeps_size_and_mtime_is_found(index, photos, monkeypatch, is_windows):
    if is_windows:  # there os.stat reports the creation time as st_ctime, and os.fstat the change time
        real_stat = os.stat

        def stat_with_creation_time(path):
            return SimpleNamespace(
                st_size=real_stat(path).st_size, st_mtime_ns=real_stat(path).st_mtime_ns, st_ctime_ns=0
            )

        monkeypatch.setattr("afield.data.files.sys", SimpleNamespace(**vars(sys) | {"platform": "win32"}))
        monkeypatch.setattr("afield.data.files.os", SimpleNamespace(**vars(os) | {"stat": stat_with_creation_time}))
    write_random_image(photos / "uncompressed.bmp", seed=1)
    index.update()
    overwrite_keeping_size_and_mtime(photos / "uncompressed.bmp", seed=2)
    assert index.update().edited == 1


def test_roots_are_followed_alone_and_never_twice(index, tmp_path):
    write_image_tree(tmp_path, "other/1.png", "loose/1.png", "loose/2.png")
    (tmp_path / "list.txt").write_text("other/1.png\nphotos/a/1.png\n")
    for source in "other", "photos/a", "photos/b/1.png", "loose/1.png", "list.txt":
        index.update(tmp_path / source)
    index.update()
    assert len(index.search(tmp_path / "other/1.png")) == len(index) == 5
    assert index.remove(tmp_path / "list.txt") == 2
    assert index.update(tmp_path).added == 1
    assert (index.roots, len(index)) == ([str(tmp_path)], 6)
    assert index.remove(tmp_path / "photos/a") == 2


def test_archives_and_path_columns_are_followed(index, tmp_path):
    write_image_tree(tmp_path, "other/1.png", "other/2.png", "other/3.png")
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.write(tmp_path / "other/1.png", "inner/1.png")
    (tmp_path / "table.csv").write_text("path,scan\nother/3.png,other/2.png\n")
    index.update([tmp_path / "more.zip", tmp_path / "table.csv"], path_column="scan")
    assert Index(index.path).update().unchanged == 5
    assert list_relative_paths(index, tmp_path)[:2] == ["more.zip/inner/1.png", "other/2.png"]
    assert index.search(tmp_path / "other/2.png", under=tmp_path / "more.zip")[0].path.endswith("inner/1.png")


def test_exclude_patterns_are_remembered(index, photos, invoke_cli):
    invoke_cli("index", "-o", index.path, "--exclude", "b", "--exclude", "2.*")
    write_image_tree(photos, "a/b/3.png", "a/4.png")
    Index(index.path).update(photos / "a")
    index.update()
    assert list_relative_paths(index, photos) == ["a/1.png", "a/4.png"]
    assert index.update(reset_exclude=True).added == 3
    assert index.update().unchanged == 5


def test_missing_root_does_not_empty_the_index(index, photos):
    shutil.rmtree(photos)
    with pytest.raises(AfieldError, match="no file or directory"):
        index.update(photos)
    photos.mkdir()
    with pytest.raises(AfieldError, match="plugged in"):
        index.update()
    assert len(index) == 3
    index.remove(photos)
    assert index.search(samples.load_photo("cat")) == []


def test_emptied_directory_keeps_its_rows_until_they_are_removed(index, photos, tmp_path, caplog):
    drive = write_image_tree(photos / "drive", *(f"trip/{number}.png" for number in range(6)))
    index.update()
    drive.rename(tmp_path / "unmounted")
    drive.mkdir()
    assert (index.update().deleted, len(index)) == (0, 9)
    assert "Kept 6 indexed files" in caplog.text and f"--remove {drive}" in caplog.text
    assert (index.remove(drive), len(index)) == (6, 3)


def test_files_moved_out_of_a_directory_are_renamed(index, photos):
    inbox = write_image_tree(photos / "inbox", *(f"{number}.png" for number in range(6)))
    index.update()
    inbox.rename(photos / "sorted")
    inbox.mkdir()
    assert (index.update().renamed, len(index)) == (6, 9)


def test_broken_directory_link_keeps_its_rows(index, photos, tmp_path):
    (photos / "drive").symlink_to(write_image_tree(tmp_path / "drive", "1.png"))
    index.update()
    shutil.rmtree(tmp_path / "drive")
    assert (index.update().deleted, len(index)) == (0, 4)
    assert index.remove(photos / "drive") == 1


def test_links_are_removed_and_searched_by_their_indexed_path(index, photos, tmp_path):
    (photos / "link.png").symlink_to(photos / "a/1.png")
    (photos / "linked").symlink_to(write_image_tree(tmp_path / "elsewhere", "1.png"))
    (tmp_path / "alias").symlink_to(photos)
    index.update()
    (photos / "unindexed.png").symlink_to(photos / "a/2.png")
    for directory in photos / "linked", tmp_path / "alias/linked":
        assert [hit.path for hit in index.search(photos / "a/1.png", under=directory)] == [str(photos / "linked/1.png")]
    with pytest.raises(AfieldError, match="holds nothing under"):
        index.remove(photos / "unindexed.png")
    assert index.remove(tmp_path / "alias/link.png") == 1
    assert list_relative_paths(index, photos) == ["a/1.png", "a/2.png", "b/1.png", "linked/1.png"]
    assert index.remove(tmp_path / "alias") == 4


@pytest.mark.parametrize("index_name", ["index", "new.index"])
@pytest.mark.parametrize(("owner", "method_name"), [(IndexModel, "stream_embeddings"), (IndexStore, "finish_update")])
def test_search_warns_after_an_interrupted_update(index, tmp_path, caplog, monkeypatch, index_name, owner, method_name):
    query, index = write_random_image(tmp_path / "more/new.jpg"), Index(tmp_path / index_name, index.model)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(owner, method_name, None)
        index.update(tmp_path / "more")
    Index(index.path).search(query)
    index.update(tmp_path / "more")
    Index(index.path).search(query)
    assert caplog.text.count("has not finished") == 1


def test_moved_collection_needs_no_embedding(index, tmp_path):
    (tmp_path / "photos").rename(tmp_path / "archive")
    index.move(tmp_path / "photos", tmp_path / "archive")
    assert (index.update().embedded, list_relative_paths(index, tmp_path)[0]) == (0, "archive/a/1.png")
    (tmp_path / "drive").mkdir()
    for name in "archive", "index":
        (tmp_path / name).rename(tmp_path / "drive" / name)
    assert list_relative_paths(Index(tmp_path / "drive/index"), tmp_path)[0] == "drive/archive/a/1.png"


def test_image_ids_are_not_reused(index, photos):
    largest_id = index.store.catalog.list_image_ids().max()
    index.remove(photos / "b")
    index.update(write_random_image(photos / "new.png"))
    assert index.store.catalog.list_image_ids().max() == largest_id + 1


def test_other_model_or_file_is_refused(index, photos):
    with pytest.raises(AfieldError, match="index into a new file"):
        Index(index.path, backbone=BACKBONE, size=64).update(photos)
    with pytest.raises(AfieldError, match="built without regions"):
        Index(index.path, regions=True).update(photos)
    with pytest.raises(AfieldError, match="an afield index"):
        Index(photos / "a/1.png")


def test_corrupt_index_is_named(index, photos):
    os.truncate(index.path, 20_000)
    with pytest.raises(AfieldError, match=f"{index.path} is corrupt"):
        Index(index.path).search(photos / "a/1.png")


def test_images_in_memory(tmp_path, search_model):
    index = Index(tmp_path / "index", search_model)
    index.update([samples.load_photo("cat"), np.asarray(samples.load_photo("coins"))])
    assert afield.load(index.path).search(samples.load_photo("coins"))[0].score == pytest.approx(1, abs=1e-3)

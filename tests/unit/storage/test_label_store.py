import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from afield import AfieldError
from afield.storage.label_store import LabelStore


@pytest.fixture
def store(tmp_path):
    return LabelStore(tmp_path / "review")


def test_edits_are_written_with_relative_paths(store, tmp_path):
    first, second = str(tmp_path / "a, b.jpg"), str(tmp_path / "c.jpg")
    store.apply_edit({first: "=cat", second: "dog"}, {second: True})
    before, after = store.apply_edit({second: None}, {})
    assert (before.labels, after.labels) == ({first: "=cat", second: "dog"}, {first: "=cat"})
    assert store.labels_file.read_text("utf-8-sig") == 'path,label\n"../a, b.jpg",\'=cat\n'
    assert LabelStore(tmp_path / "review").read_annotations() == after
    store.apply_edit({first: None}, {second: False})
    assert LabelStore(tmp_path / "review").read_annotations().labels == {}


def test_a_list_that_the_user_edited_keeps_its_rows_and_columns(store, tmp_path):
    store.apply_edit({str(tmp_path / "a.jpg"): "cat"}, {})
    store.labels_file.write_bytes(b"path;label;note\r\n../a.jpg;lynx;check this\r\n../b.jpg;;not sure\r\n")
    _, after = store.apply_edit({str(tmp_path / "c.jpg"): "dog"}, {})
    assert list(after.labels.values()) == ["lynx", "dog"]
    expected = "path,label,note\n../a.jpg,lynx,check this\n../b.jpg,,not sure\n../c.jpg,dog,\n"
    assert store.labels_file.read_text("utf-8-sig") == expected


@pytest.mark.parametrize("content", ["my notes\nabout this review\n", "my notes\n", '../a.jpg,cat,x\n"../b.jpg,dog\n'])
def test_an_unreadable_list_is_not_overwritten(store, tmp_path, content):
    store.labels_file.parent.mkdir()
    store.labels_file.write_text(content)
    with pytest.raises(AfieldError, match=r"labels\.csv"):
        store.apply_edit({str(tmp_path / "a.jpg"): "cat"}, {})
    assert store.labels_file.read_text() == content


def test_two_writers_lose_no_label(store, tmp_path):
    stores = store, LabelStore(tmp_path / "review")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: stores[index % 2].apply_edit({str(tmp_path / f"{index}.jpg"): "a"}, {}), range(20)))
    assert len(store.read_annotations().labels) == 20


def test_a_failed_write_changes_nothing(store, tmp_path, monkeypatch):
    _, expected = store.apply_edit({str(tmp_path / "a.jpg"): "cat"}, {})

    def fail_write(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_write)
    with pytest.raises(AfieldError, match="No space left"):
        store.apply_edit({str(tmp_path / "b.jpg"): "dog"}, {})
    assert store.read_annotations() == LabelStore(tmp_path / "review").read_annotations() == expected

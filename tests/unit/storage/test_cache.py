import os
from pathlib import Path

import pytest

from afield.storage import cache
from afield.storage.feature_cache import FILE_NAME, FeatureCache


@pytest.fixture(autouse=True)
def small_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AFIELD_CACHE", str(tmp_path))
    monkeypatch.setenv("AFIELD_CACHE_GB", "0.001")


def put_feature(value):
    features = FeatureCache("namespace")
    features.put(b"key", value)
    features.flush()


def test_features_stay_within_the_limit_and_are_cleared(tmp_path, invoke_cli):
    (tmp_path / "notes.txt").write_text("not afield's")
    features = FeatureCache("namespace")
    for index in range(1000):
        features.put(bytes(index), os.urandom(3000))
        if index % 50 == 49:
            features.flush()
    assert features.get(bytes(999)) and not features.get(bytes(0))
    assert sum(cache.measure_sizes().values()) < 1.4e6
    assert invoke_cli("cache", "--clear").count(",0.000000") == 4
    assert (tmp_path / "notes.txt").exists()


def test_namespaces_are_separate():
    put_feature(b"value")
    assert [FeatureCache(namespace).get(b"key") for namespace in ("namespace", "other")] == [b"value", None]


@pytest.mark.parametrize("corrupt", [lambda _: b"junk" * 100, lambda content: content.replace(b"stored", b"edited")])
def test_a_corrupt_feature_is_a_miss_and_is_replaced(corrupt):
    put_feature(b"stored")
    path = cache.get_cache_directory("features") / FILE_NAME
    path.write_bytes(corrupt(path.read_bytes()))
    assert FeatureCache("namespace").get(b"key") is None
    put_feature(b"recomputed")
    assert FeatureCache("namespace").get(b"key") == b"recomputed"


def test_an_unwritable_cache_still_computes(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AFIELD_CACHE", str(tmp_path / "file"))
    put_feature(b"value")
    assert cache.get_or_compute("key", lambda: 7) == 7
    assert "Continuing without the cache" in caplog.text


def test_the_least_recently_used_entry_is_evicted():
    for age, name in enumerate("ab"):
        cache.write_entry("compiled", name, bytes(400_000))
        os.utime(cache.get_cache_directory("compiled") / name, (age, age))
    cache.read_entry("compiled", "a")
    cache.write_entry("compiled", "c", bytes(400_000))
    assert [cache.read_entry("compiled", name) is not None for name in "abc"] == [True, False, True]


def test_an_entry_that_is_in_use_on_windows_is_not_an_error(monkeypatch, caplog):
    def unlink_unless_mapped(path, missing_ok=False):
        if path.name == "mapped":
            raise PermissionError
        unlink(path, missing_ok)

    unlink = Path.unlink
    monkeypatch.setattr(Path, "unlink", unlink_unless_mapped)
    for name in "mapped", "new":
        cache.write_entry("compiled", name, bytes(900_000))
    assert cache.read_entry("compiled", "new") is not None
    assert not caplog.text

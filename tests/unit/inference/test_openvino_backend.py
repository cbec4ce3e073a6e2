import numpy as np
import pytest
import torch

from afield.inference.backends.base import InputSpec, ModuleSource
from afield.inference.backends.openvino_backend import OpenVinoBackend
from afield.storage import cache


@pytest.fixture
def count_builds(tmp_path, monkeypatch):
    """Return a function that compiles and checks a ReLU, and returns how often the module has been built."""
    monkeypatch.setenv("AFIELD_CACHE", str(tmp_path / "cache"))
    builds, inputs = [], np.array([[-1, 2], [3, -4], [5, 6]], np.float32)

    def compile_and_check(precision="float32"):
        source = ModuleSource("ReLU", "relu", lambda: builds.append(1) or torch.nn.ReLU())
        runner = OpenVinoBackend(precision).compile_module(source, [InputSpec(inputs[:2], dynamic_axes=(0,))])
        assert runner(inputs)[0].tolist() == [[0, 2], [3, 0], [5, 6]]
        return len(builds)

    return compile_and_check


def test_the_cache_key_covers_the_precision(count_builds):
    assert [count_builds(), count_builds(), count_builds("auto")] == [1, 1, 2]


def test_a_process_imports_an_entry_once(count_builds, monkeypatch):
    assert [count_builds(), count_builds()] == [1, 1]
    monkeypatch.delattr(cache, "read_entry")
    assert count_builds() == 1


@pytest.mark.parametrize("has_valid_checksum", [False, True])
def test_an_unusable_entry_is_recompiled(count_builds, has_valid_checksum):
    count_builds()
    [path] = cache.get_cache_directory("compiled").glob("*.blob")
    if has_valid_checksum:  # as from another OpenVINO build: intact, but not importable
        cache.write_entry("compiled", path.name, b"stale" * 99 + path.read_bytes()[-200 : -cache.CHECKSUM_BYTES])
    else:
        path.write_bytes(path.read_bytes()[:-1])
    assert [count_builds(), count_builds()] == [2, 2]


def test_an_unwritable_cache_is_bypassed(count_builds, tmp_path, caplog):
    (tmp_path / "cache").touch()  # permissions do not stop root, but a file in the directory's place does
    assert [count_builds(), count_builds()] == [1, 2]
    assert caplog.text.count("Continuing without the cache") == 1

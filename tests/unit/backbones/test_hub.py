import os
import shutil

import huggingface_hub
import pytest

from afield import AfieldError
from afield.backbones.hub import fetch_backbone
from tests.support.processes import run_afield

REVISION = "0" * 40


@pytest.fixture
def snapshot(tmp_path, siglip_directory, monkeypatch):
    """A complete snapshot of `test/siglip` in an isolated hub cache."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    return shutil.copytree(siglip_directory, tmp_path / "models--test--siglip/snapshots" / REVISION)


def test_a_complete_snapshot_needs_no_download(snapshot, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert fetch_backbone("test/siglip", REVISION, ["tokenizer.json"]).directory == snapshot


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "preprocessor_config.json", "tokenizer.json"])
def test_an_interrupted_download_is_completed(snapshot, siglip_directory, monkeypatch, name):
    def download_snapshot(*_, **__):
        return shutil.copytree(siglip_directory, snapshot, dirs_exist_ok=True)

    (snapshot / name).unlink()
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    assert (fetch_backbone("test/siglip", REVISION, ["tokenizer.json"]).directory / name).is_file()


def test_an_unlimited_timeout_is_capped(snapshot, monkeypatch):
    def download_snapshot(*_, **__):
        assert huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT * 1000 < 2**31  # milliseconds, as `poll` takes them
        return snapshot

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    assert fetch_backbone("test/uncached").directory == snapshot


def test_a_configuration_cannot_request_code(tmp_path):
    (tmp_path / "model.safetensors").touch()
    (tmp_path / "config.json").write_text('{"model_type": "vit", "_attn_implementation_internal": "someone/kernel"}')
    with pytest.raises(AfieldError, match="requests remote code"):
        fetch_backbone(str(tmp_path))


def test_an_unavailable_backbone_is_named(tmp_path, sample_directory):
    environment = os.environ | dict.fromkeys(["HF_HOME", "HF_HUB_CACHE", "AFIELD_CACHE"], str(tmp_path))
    arguments = "embed", sample_directory / "photos", "--backbone", "places", "-o", tmp_path / "output.parquet"
    process = run_afield(*arguments, code=1, env=environment | {"HF_HUB_OFFLINE": "1"})
    assert "timm/vit_small_patch14_dinov2" in process.stderr

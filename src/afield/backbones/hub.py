"""Locating a backbone's files: in a directory, in the local Hugging Face cache, or by download."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants

from afield.backbones.spec import SIGLIP, Library
from afield.common.errors import AfieldError, wrap_parse_errors
from afield.common.progress import logger

DOWNLOAD_PATTERNS = ["*.json", "model*.safetensors"]  # never a pickle, never code
MAX_TIMEOUT_SECONDS = 3600  # the hub client raises OverflowError for an HF_HUB_ETAG_TIMEOUT that means "no timeout"
SHARD_INDEX_NAME = "model.safetensors.index.json"
# transformers would download and run a kernel that these settings name.
_REMOTE_CODE_SETTING = re.compile(r'"quantization_config"|_implementation\w*": [^,]*/')


@dataclass(frozen=True)
class BackboneFiles:
    directory: Path
    revision: str
    library: Library


def fetch_backbone(name: str, revision: str | None = None, extra_files: Sequence[str] = ()) -> BackboneFiles:
    """Return the files of a hub name or an absolute directory. The network is used only if one is missing."""
    is_local = os.path.isabs(name)
    directory = Path(name) if is_local else _download_missing_files(name, revision, extra_files)
    if missing := _list_missing_files(directory, extra_files):
        raise AfieldError(f"The backbone {name} has no {' and no '.join(missing)}. Pickled weights are not read.")
    actual_revision = _compute_local_revision(directory) if is_local else directory.name
    if is_local and revision not in (None, actual_revision):
        raise AfieldError(f"The weights in {name} have changed since the model was built. Restore them, or rebuild it.")
    return BackboneFiles(directory, actual_revision, _detect_library(directory))


def _download_missing_files(name: str, revision: str | None, extra_files: Sequence[str]) -> Path:
    try:
        config_path = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config_path, str) and not _list_missing_files(Path(config_path).parent, extra_files):
            return Path(config_path).parent
        logger.warning("Downloading %s%s. This happens once.", name, " (1.5 GB)" if name == SIGLIP else "")
        constants.HF_HUB_DISABLE_TELEMETRY = True
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
        return Path(huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=DOWNLOAD_PATTERNS))
    except AfieldError:
        raise
    except Exception as error:  # the hub client propagates the exception types of its HTTP library
        reason = str(error).strip().partition("\n")[0]
        raise AfieldError(
            f"The backbone {name!r} is not fully cached, and its download failed ({reason}). "
            "Check the name and the network, or pass a local directory."
        ) from error


def _list_missing_files(directory: Path, extra_files: Sequence[str]) -> list[str]:
    if not (directory / "config.json").is_file():
        return ["config.json"]
    required = {"model.safetensors"}
    if (shard_index := directory / SHARD_INDEX_NAME).is_file():
        with wrap_parse_errors(shard_index, "an index of weight shards", ValueError, KeyError):
            required = set(json.loads(shard_index.read_bytes())["weight_map"].values())
    if _detect_library(directory) == "transformers":
        required.add("preprocessor_config.json")
    return sorted(name for name in required.union(extra_files) if not (directory / name).is_file())


def _detect_library(directory: Path) -> Library:
    path = directory / "config.json"
    with wrap_parse_errors(path, "a model configuration", ValueError):
        config = json.loads(path.read_bytes())
    if _REMOTE_CODE_SETTING.search(json.dumps(config)):
        raise AfieldError(f"{path} requests remote code, which afield does not run.")
    return "timm" if "architecture" in config else "transformers"


def _compute_local_revision(directory: Path) -> str:
    checksum = hashlib.sha256()
    for path in sorted(directory.glob("model*.safetensors")):
        with open(path, "rb") as file:
            checksum.update(hashlib.file_digest(file, "sha256").digest())
    return checksum.hexdigest()[:40]

"""A stored model: `model.json` and safetensors files whose names contain their checksums.

New weights never overwrite old ones, and `model.json` is replaced last and atomically. An interrupted save therefore
leaves the previous model intact.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock

from afield.common import outputs
from afield.common.arrays import Arrays, deserialize_arrays
from afield.common.errors import MALFORMED_DATA_ERRORS, AfieldError, wrap_parse_errors
from afield.common.hashing import compute_checksum
from afield.common.paths import make_portable_path, resolve_portable_path

FORMAT_VERSION = 2
MANIFEST_NAME = "model.json"
_WEIGHTS_NAME = re.compile(r"[a-z]+\d*-[0-9a-f]{16}\.safetensors")

type JsonObject = dict[str, Any]
type ModelKind = Literal["classifier", "search"]


@dataclass(frozen=True)
class HeadWeights:
    """A head without PyTorch. `head_type` selects the function or module that reads `arrays`."""

    head_type: str
    arrays: Arrays


@dataclass(frozen=True)
class ModelArtifact:
    """The manifest in the current format version, and safetensors bytes by role, such as "head" or "backbone"."""

    manifest: JsonObject
    weights: dict[str, bytes] = field(default_factory=dict)
    directory: Path | None = None  # where it was loaded from, which its portable paths are relative to

    def to_files(self) -> dict[str, bytes]:
        """Return the content of each file by name, with the manifest last."""
        names = {role: f"{role}-{compute_checksum(content)}.safetensors" for role, content in self.weights.items()}
        manifest = {"afield_format": FORMAT_VERSION, **self.manifest, "weights": names}
        files = {names[role]: content for role, content in self.weights.items()}
        return files | {MANIFEST_NAME: json.dumps(manifest, indent=1).encode()}

    @classmethod
    def from_files(cls, read_file: Callable[[str], bytes], location: Path) -> Self:
        """Read and verify the files of any format version. `location` is for error messages."""
        with wrap_parse_errors(location, "an afield model", OSError, *MALFORMED_DATA_ERRORS):
            manifest = json.loads(read_file(MANIFEST_NAME))
            version = manifest.pop("afield_format")
            check_format_version(version, FORMAT_VERSION, location)
            weights = {role: _read_weights(read_file, name) for role, name in manifest.pop("weights").items()}
            return cls(_migrate_version_1(manifest, weights) if version == 1 else manifest, weights)


def check_format_version(version: int, supported_version: int, location: Path) -> None:
    if version > supported_version:
        raise AfieldError(
            f"{location} has format version {version}, and this release reads up to {supported_version}. "
            "Upgrade afield."
        )


def validate_model_output(directory: outputs.PathLike, kind: ModelKind) -> Path:
    """Return `directory` if it is absent, empty, or holds a model of `kind`. Call this before any long work."""
    directory = Path(directory)
    if not directory.exists() or (directory.is_dir() and _is_replaceable(directory, kind)):
        return directory
    raise outputs.create_overwrite_error(directory, f"an afield {kind} model")


def save_artifact(artifact: ModelArtifact, directory: outputs.PathLike) -> Path:
    directory = validate_model_output(directory, artifact.manifest["kind"])
    directory.mkdir(parents=True, exist_ok=True)
    files = _map_backbone_names(artifact, lambda name: make_portable_path(name, directory)).to_files()
    with FileLock(directory / ".lock"):
        for name, content in files.items():
            outputs.write_atomically(directory / name, content)
        for path in directory.iterdir():
            is_generated = _WEIGHTS_NAME.fullmatch(path.name) or path.name.startswith(outputs.PARTIAL_PREFIX)
            if is_generated and path.name not in files:
                path.unlink()
    return directory


def load_artifact(directory: outputs.PathLike) -> ModelArtifact:
    root = Path(directory)
    if not (root / MANIFEST_NAME).is_file():
        raise AfieldError(f"{root} is not an afield model: there is no {root / MANIFEST_NAME}. `afield fit` makes one.")
    artifact = ModelArtifact.from_files(lambda name: (root / name).read_bytes(), root)
    with wrap_parse_errors(root, "an afield model", *MALFORMED_DATA_ERRORS):
        artifact = _map_backbone_names(artifact, lambda name: resolve_portable_path(name, root))
    return replace(artifact, directory=root.resolve())


def _map_backbone_names(artifact: ModelArtifact, convert: Callable[[str], str]) -> ModelArtifact:
    """A backbone in a local directory is stored relative to the model, so that no absolute path is shared."""
    backbones = [backbone | {"name": convert(backbone["name"])} for backbone in artifact.manifest["backbones"]]
    return replace(artifact, manifest=artifact.manifest | {"backbones": backbones})


def _is_replaceable(directory: Path, kind: ModelKind) -> bool:
    if not (directory / MANIFEST_NAME).is_file():  # empty, or left by an interrupted first save
        return all(_WEIGHTS_NAME.fullmatch(name) for name in outputs.list_visible_names(directory))
    try:
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
        return manifest["afield_format"] <= FORMAT_VERSION and manifest["kind"] == kind
    except MALFORMED_DATA_ERRORS:
        return False


def _read_weights(read_file: Callable[[str], bytes], name: str) -> bytes:
    if not _WEIGHTS_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a weights file")
    content = read_file(name)
    if compute_checksum(content) not in name:
        raise ValueError(f"{name} does not match its checksum")
    return content


def _migrate_version_1(manifest: JsonObject, weights: dict[str, bytes]) -> JsonObject:
    """Version 1 has a single `backbone` and no `head_type`. Of its two heads, only OSBP's has the array `shape`."""
    migrated = dict(manifest)
    migrated["backbones"] = [migrated.pop("backbone")]
    if "head" in weights:
        migrated["head_type"] = "boundary" if "shape" in deserialize_arrays(weights["head"]) else "prototype"
    return migrated

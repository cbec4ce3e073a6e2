"""`load`: a stored model or index."""

import os
from pathlib import Path

from afield.classification.classifier import Classifier
from afield.common.errors import MALFORMED_DATA_ERRORS, AfieldError, wrap_parse_errors
from afield.common.outputs import PathLike
from afield.config.runtime import Precision, RuntimeSettings
from afield.inference.encoder import BackboneSource
from afield.retrieval.index import Index
from afield.retrieval.search_model import SearchModel
from afield.storage.database import is_index_file
from afield.storage.model_artifact import load_artifact


def load(
    path: PathLike, *, backbone: BackboneSource | None = None, device: str = "auto", precision: Precision = "auto"
) -> Classifier | SearchModel | Index:
    """Open the model or index at `path`.

    Args:
        path: A model directory or an index file.
        backbone: Your own module, if the model was fitted on one, or the new directory of a local backbone.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto or float32.

    Raises:
        AfieldError: If `path` is missing or corrupt, or has a newer format version.
    """
    if os.path.isfile(path):
        if not is_index_file(Path(path)):
            raise AfieldError(f"{os.fspath(path)} is corrupt, or is neither an afield index nor a model directory.")
        return Index(path, backbone=backbone, device=device, precision=precision)
    artifact, runtime = load_artifact(path), RuntimeSettings(device=device, precision=precision)
    with wrap_parse_errors(Path(path), "an afield model", *MALFORMED_DATA_ERRORS):
        if artifact.manifest["kind"] == "classifier":
            return Classifier.from_artifact(artifact, runtime, backbone)
        return SearchModel.from_artifact(artifact, runtime, backbone)

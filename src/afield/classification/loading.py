"""Loading a stored classifier."""

import os
from pathlib import Path

from afield.classification.classifier import Classifier
from afield.common.errors import MALFORMED_DATA_ERRORS, AfieldError, wrap_parse_errors
from afield.common.outputs import PathLike
from afield.config.runtime import RuntimeSettings
from afield.storage.model_artifact import load_artifact


def load_classifier(model: Classifier | PathLike, runtime: RuntimeSettings | None = None) -> Classifier:
    """Return `model` itself, or the classifier that is stored at that path."""
    if isinstance(model, Classifier):
        return model
    if isinstance(model, str | os.PathLike) and not os.path.isfile(model):
        artifact = load_artifact(model)
        with wrap_parse_errors(Path(model), "an afield model", *MALFORMED_DATA_ERRORS):
            if artifact.manifest["kind"] == "classifier":
                return Classifier.from_artifact(artifact, runtime or RuntimeSettings())
    raise AfieldError(f"{model} is not a classifier and has no classes. `afield fit` makes one.")

"""Which models were fitted again from a review's labels, and what each fit changed. One JSON file a model."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from afield.common import outputs
from afield.common.errors import MALFORMED_DATA_ERRORS, wrap_parse_errors
from afield.common.hashing import compute_cache_key
from afield.storage.model_artifact import MANIFEST_NAME


@dataclass(frozen=True)
class Transition:
    """The number of images whose answer went from `before` to `after`."""

    before: str
    after: str
    count: int


@dataclass(frozen=True)
class FitChanges:
    """How a model's answers on the reviewed images differ from those of `previous_model`."""

    previous_model: str
    label_count: int
    new_classes: list[str]
    changed_count: int
    transitions: list[Transition]  # the most frequent ones
    unknown_before: int
    unknown_after: int


@dataclass(frozen=True)
class RefitRecord:
    """The origin of one model. It is outdated once either fingerprint differs from that of the model on disk."""

    base_fingerprint: str
    fingerprint: str
    labels_digest: str
    fitted_threshold: float  # before any threshold that the user saved on an earlier version was applied
    changes: FitChanges
    previous_predictions: dict[str, str]  # by image id, for the answers that changed


_ADAPTER = TypeAdapter(RefitRecord)


def read_model_fingerprint(directory: Path) -> str:
    """Identify the weights of a saved model. Saving another threshold does not change the fingerprint."""
    with wrap_parse_errors(directory, "an afield model", OSError, *MALFORMED_DATA_ERRORS):
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
        return compute_cache_key(manifest["weights"], manifest.get("classes"))


def read_refit_record(file: Path) -> RefitRecord:
    """Read a record, or raise `AfieldError` if it is damaged."""
    with wrap_parse_errors(file, "the record of a fit", ValueError):
        return _ADAPTER.validate_python(json.loads(file.read_bytes()))


def write_refit_record(file: Path, record: RefitRecord) -> None:
    """Write a record atomically."""
    outputs.write_atomically(file, json.dumps(_ADAPTER.dump_python(record), indent=1).encode())

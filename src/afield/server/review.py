"""The review of one base model: its labels, and the versions that were fitted again from them.

For the base model `NAME`, the labels and the record of each fit are in `NAME-review/`, and the versions are `NAME-2`,
`NAME-3` and so on. Every version is fitted from the base model and all labels, so removing a label removes its effect.
"""

import itertools
import re
import threading
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from starlette.exceptions import HTTPException

from afield.classification.classifier import Prediction
from afield.classification.refitting import refit_classifier
from afield.common.errors import AfieldError
from afield.common.formatting import format_count
from afield.common.progress import logger
from afield.data.files import is_file
from afield.data.layouts import normalize_class_name
from afield.data.sources import UNKNOWN, ImageSource, UnlabelledImages
from afield.server.analysis import Analysis
from afield.server.image_ids import compute_image_id
from afield.server.jobs import Job, StageCallback
from afield.server.served import LoadedModel, ServedModel
from afield.storage.label_store import Annotations, LabelStore
from afield.storage.refit_history import (
    FitChanges,
    RefitRecord,
    Transition,
    read_model_fingerprint,
    read_refit_record,
    write_refit_record,
)

TRANSITION_COUNT = 3  # in the summary of a fit


def get_review_directory(base_directory: Path) -> Path:
    """Return the directory of the labels for the base model in `base_directory`."""
    return base_directory.with_name(f"{base_directory.name}-review")


def find_base_directory(directory: Path) -> Path:
    """Return the base model that the model in `directory` is a version of, or else `directory`."""
    if match := re.fullmatch(r"(.+)-\d+", directory.name):
        base_directory = directory.with_name(match[1])
        if _read_current_record(base_directory, directory):
            return base_directory
    return directory


class Review:
    """`open_model(directory, loaded)` adds a version to the server and returns it."""

    def __init__(self, base: ServedModel, open_model: Callable[[Path, LoadedModel | None], ServedModel]) -> None:
        self.base, self._open_model = base, open_model
        self.directory = get_review_directory(base.directory)
        self.label_store = LabelStore(self.directory)
        self.fit_job: Job[ServedModel] | None = None
        self._fit_labels_digest, self._lock = "", threading.Lock()
        self._records: dict[ServedModel, RefitRecord] = {}  # the oldest first

    def open_saved_versions(self) -> None:
        """Open the versions that earlier servers fitted."""
        for name in sorted((file.stem for file in self.directory.glob("*.json")), key=lambda name: (len(name), name)):
            directory = self.base.directory.with_name(name)
            if record := _read_current_record(self.base.directory, directory):
                try:
                    self._records[self._open_model(directory, None)] = record
                except AfieldError as error:
                    logger.warning("Skipped the model %s: %s", directory, error)

    def get_record(self, model: ServedModel) -> RefitRecord | None:
        """Return how `model` was fitted again, unless it or the base model has been replaced since."""
        if record := self._records.get(model):
            with suppress(AfieldError):
                fingerprints = self.base.get_current().fingerprint, model.get_current().fingerprint
                return record if fingerprints == (record.base_fingerprint, record.fingerprint) else None
        return None

    def get_latest(self) -> ServedModel:
        """Return the newest version, or the base model if there is none."""
        return next((model for model in reversed([*self._records]) if self.get_record(model)), self.base)

    def edit_labels(
        self, labels: Mapping[str, str | None], ungrouped: Mapping[str, bool]
    ) -> tuple[Annotations, Annotations]:
        """Store an edit by absolute path. A name that matches a class or an earlier label takes its spelling."""
        other_labels = {name for path, name in self.label_store.read_annotations().labels.items() if path not in labels}
        known_names = [*other_labels, *self.base.last_value.classifier.class_names]
        spellings = {normalize_class_name(name): name for name in known_names}
        resolved_names: dict[str | None, str] = {}
        for name in dict.fromkeys(name for name in labels.values() if name is not None):
            resolved_names[name] = spellings.setdefault(normalize_class_name(name), _validate_label(name))
        return self.label_store.apply_edit({path: resolved_names.get(name) for path, name in labels.items()}, ungrouped)

    def start_fit(
        self, previous: ServedModel, list_images: Callable[[], list[str]], target: ImageSource
    ) -> Job[ServedModel]:
        """Start fitting a version to succeed `previous`, or return the running fit if it has the same labels."""
        with self._lock:
            annotations = self.label_store.read_annotations()
            if self.fit_job and self.fit_job.is_running:
                if annotations.labels_digest != self._fit_labels_digest:
                    raise HTTPException(409, "Another fit is running. The labels are saved; fit again when it ends.")
                return self.fit_job
            if not annotations.labels:
                raise AfieldError("There are no labels to fit with. Label some images, or name a group.")
            self._fit_labels_digest = annotations.labels_digest
            self.fit_job = Job(
                "Fitting", lambda set_stage: self._fit_version(previous, annotations, list_images(), target, set_stage)
            )
            return self.fit_job

    def _fit_version(
        self,
        previous: ServedModel,
        annotations: Annotations,
        paths: Sequence[str],
        target: ImageSource,
        set_stage: StageCallback,
    ) -> ServedModel:
        base, previous_model, previous_record = (
            self.base.get_current(),
            previous.get_current(),
            self.get_record(previous),
        )
        images_by_label = defaultdict[str, UnlabelledImages](lambda: UnlabelledImages([]))
        for path in filter(is_file, annotations.labels):
            images_by_label[annotations.labels[path]].items.append(path)
        label_count = sum(map(len, images_by_label.values()))
        if missing_count := len(annotations.labels) - label_count:
            logger.warning("Fitting without %s whose files are missing.", format_count(missing_count, "label"))
        classifier = refit_classifier(base.classifier, dict(images_by_label), target)
        fitted_threshold = classifier.threshold
        if previous_record and previous_model.classifier.threshold != previous_record.fitted_threshold:
            classifier.threshold = previous_model.classifier.threshold  # the user saved it on a version

        set_stage("Predicting")
        analysis = Analysis(classifier)
        before, after = (one.update_predictions(paths, set_stage) for one in (previous_model.analysis, analysis))
        changed = {p: before[p].label for p in after if p in before and before[p].label != after[p].label}
        transitions = Counter((label, after[path].label) for path, label in changed.items())
        changes = FitChanges(
            previous_model=previous.directory.name,
            label_count=label_count,
            new_classes=sorted(set(classifier.class_names) - set(previous_model.classifier.class_names)),
            changed_count=len(changed),
            transitions=[Transition(*pair, count) for pair, count in transitions.most_common(TRANSITION_COUNT)],
            unknown_before=_count_unknown(before),
            unknown_after=_count_unknown(after),
        )

        set_stage("Saving")
        directory = self._create_version_directory()
        classifier.save(directory)
        fingerprint = read_model_fingerprint(directory)
        previous_predictions = {compute_image_id(path): label for path, label in changed.items()}
        record = RefitRecord(
            base.fingerprint, fingerprint, annotations.labels_digest, fitted_threshold, changes, previous_predictions
        )
        write_refit_record(self.directory / f"{directory.name}.json", record)
        version = self._open_model(directory, LoadedModel(classifier, fingerprint, analysis))
        self._records[version] = record
        return version

    def _create_version_directory(self) -> Path:
        """Claim the next name. The number of a deleted version is not used again, so numbers follow time."""
        for number in itertools.count(2):
            directory = self.base.directory.with_name(f"{self.base.directory.name}-{number}")
            if not (self.directory / f"{directory.name}.json").exists():
                with suppress(FileExistsError):
                    directory.mkdir()
                    break
        return directory


def _read_current_record(base_directory: Path, directory: Path) -> RefitRecord | None:
    """Return the record of the model in `directory`, if it describes both models as they are on disk."""
    with suppress(AfieldError, FileNotFoundError):
        record = read_refit_record(get_review_directory(base_directory) / f"{directory.name}.json")
        fingerprints = read_model_fingerprint(base_directory), read_model_fingerprint(directory)
        return record if fingerprints == (record.base_fingerprint, record.fingerprint) else None
    return None


def _validate_label(name: str) -> str:
    """Return `name` as a list stores it, or raise `AfieldError` if it cannot name a class."""
    label = unicodedata.normalize("NFC", name).strip()
    if normalize_class_name(label) == UNKNOWN:
        raise AfieldError(
            "'unknown' is the answer for images of no class. Leave these unlabelled, or give them a name."
        )
    if not label or any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in label):
        raise AfieldError(f"A class name must have text and no control characters, not {name!r}.")
    return label


def _count_unknown(predictions: Mapping[str, Prediction]) -> int:
    return sum(prediction.label == UNKNOWN for prediction in predictions.values())

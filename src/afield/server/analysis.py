"""One model's predictions, groups and suggestions for the images under review.

All of it is derived from the model and the image files, so a restart only has to compute it again.
"""

import secrets
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field

from afield.classification.classifier import Classifier, Prediction
from afield.classification.discovery import discover
from afield.classification.sample_selection import Suggestion, suggest
from afield.common.errors import AfieldError, UnreadableImageError
from afield.common.progress import observe_progress
from afield.data.decoding import get_file_signature, validate_and_digest
from afield.data.files import FileSignature
from afield.data.sources import UNKNOWN, UnlabelledImages
from afield.server.jobs import Job, StageCallback

FIRST_CHUNK_SIZE = 128
MAX_ACCEPTED_FOR_GROUPING = 5000  # they only tell `discover` how far apart the known classes are
SUGGESTION_COUNT = 24  # about one screen of the grid


@dataclass(frozen=True)
class ReviewTable:
    """A snapshot. `groups` is None until it has been computed once."""

    version: str = ""
    predictions: dict[str, Prediction] = field(default_factory=dict)  # by path
    groups: list[list[str]] | None = None
    suggestions: list[Suggestion] = field(default_factory=list)


class Analysis:
    """Keeps a `ReviewTable` up to date. Only added and changed files are predicted again."""

    def __init__(self, classifier: Classifier) -> None:
        self.table = ReviewTable()
        self._classifier = classifier
        self._signatures: dict[str, FileSignature] = {}
        self._groups_are_current = False
        self._lock = threading.RLock()
        self.job: Job[None] | None = None
        self._job_lock = threading.Lock()
        self._is_update_requested = self._accepts_requests = False

    def start_update(
        self, list_images: Callable[[], Sequence[str]], list_labelled: Callable[[], Collection[str]]
    ) -> Job[None]:
        """Update the whole table in the background. Calls during an update are merged into one more update."""

        def take_request() -> bool:
            with self._job_lock:
                self._accepts_requests, self._is_update_requested = self._is_update_requested, False
                return self._accepts_requests

        def run_updates(set_stage: StageCallback) -> None:
            while take_request():
                self._update_table(list_images(), list_labelled(), set_stage)

        with self._job_lock:
            self._is_update_requested = True
            if not (self.job and self.job.is_running and self._accepts_requests):
                self._accepts_requests, self.job = True, Job("Listing the images", run_updates)
            return self.job

    def update_predictions(self, paths: Sequence[str], set_stage: StageCallback | None = None) -> dict[str, Prediction]:
        """Return the prediction for each readable file of `paths`. Partial results are published on the way."""
        with self._lock:
            signatures = {}
            for path in paths:
                with suppress(UnreadableImageError):  # deleted since it was listed
                    signatures[path] = get_file_signature(path)
            if signatures == self._signatures and self.table.version:
                return self.table.predictions
            self._signatures = {path: old for path, old in self._signatures.items() if old == signatures.get(path)}
            self._groups_are_current = False
            predictions = {path: old for path, old in self.table.predictions.items() if path in self._signatures}
            changed_paths, start = [path for path in signatures if path not in self._signatures], 0

            def report_progress(_description: str, completed_count: int, _chunk_size: int) -> None:
                if set_stage:
                    set_stage("Predicting", start + completed_count, len(changed_paths))

            while True:
                # Chunks double, so that the first images appear at once and the table is published only a few times.
                chunk = changed_paths[start : start + max(FIRST_CHUNK_SIZE, start)]
                with observe_progress(report_progress):
                    predictions |= self._predict_files(chunk)
                self._signatures |= {path: signatures[path] for path in chunk}
                self._publish_table(
                    replace(self.table, predictions={p: predictions[p] for p in paths if p in predictions})
                )
                if (start := start + len(chunk)) == len(changed_paths):
                    return self.table.predictions

    def _predict_files(self, paths: Sequence[str]) -> dict[str, Prediction]:
        if not paths:
            return {}
        try:
            embeddings = self._classifier.embedder.embed_images(images := UnlabelledImages([*paths]))
            return {
                prediction.path: prediction for prediction in self._classifier.predict_embeddings(images, embeddings)
            }
        except AfieldError:
            if any(map(_is_readable, paths)):
                raise
            return {}  # the embedder has logged each file

    def update_groups(self, paths: Sequence[str]) -> list[list[str]]:
        """Return the paths of each group of unknown images among `paths`, the most typical first."""
        with self._lock:
            self.update_predictions(paths)
            self._update_groups()
            return self.table.groups or []

    def _update_groups(self) -> None:
        if not self._groups_are_current:
            rejected = [path for path, prediction in self.table.predictions.items() if prediction.label == UNKNOWN]
            accepted = [path for path, prediction in self.table.predictions.items() if prediction.label != UNKNOWN]
            images = UnlabelledImages([*rejected, *accepted[:: 1 + len(accepted) // MAX_ACCEPTED_FOR_GROUPING]])
            groups = discover(self._classifier, images) if rejected else []
            self._publish_table(replace(self.table, groups=[group.paths for group in groups]))
            self._groups_are_current = True

    def _update_table(self, paths: Sequence[str], labelled: Collection[str], set_stage: StageCallback) -> None:
        """Update the predictions, then the groups, then the suggestions. Each is published when it is ready."""
        with self._lock:
            set_stage("Predicting")
            self.update_predictions(paths, set_stage)
            set_stage("Grouping")
            self._update_groups()
            # Suggestions stay fixed while the user works through them.
            if all(s.path in labelled or s.path not in self.table.predictions for s in self.table.suggestions):
                set_stage("Choosing images to label")
                self._update_suggestions(labelled)

    def _update_suggestions(self, labelled: Collection[str]) -> None:
        # `suggest` itself avoids the images that the model was fitted on, and their neighbours.
        unfitted_paths = set(labelled).difference(self._classifier.examples.paths)
        images = UnlabelledImages([path for path in self.table.predictions if path not in unfitted_paths])
        suggestions = suggest(self._classifier, images, count=SUGGESTION_COUNT) if images else []
        self._publish_table(replace(self.table, suggestions=suggestions))

    def _publish_table(self, table: ReviewTable) -> None:
        self.table = replace(table, version=secrets.token_hex(8))


def _is_readable(path: str) -> bool:
    with suppress(UnreadableImageError):
        return bool(validate_and_digest(path))
    return False

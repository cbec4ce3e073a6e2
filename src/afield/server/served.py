"""A served model or index. Each follows its file: when that changes on disk, it is opened again."""

import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from afield.api.loading import load
from afield.classification.classifier import Classifier
from afield.common.errors import AfieldError
from afield.config.runtime import RuntimeSettings
from afield.data import samples
from afield.data.sources import UnlabelledImages
from afield.retrieval.duplicates import DuplicateFile
from afield.retrieval.index import Index
from afield.server.analysis import Analysis
from afield.server.batching import Batcher
from afield.storage.model_artifact import MANIFEST_NAME
from afield.storage.refit_history import read_model_fingerprint


class FileWatcher[T]:
    """Holds the result of `open_file`, and calls it again when `file` has been changed or replaced."""

    def __init__(self, file: Path, open_file: Callable[[], T], value: T | None = None) -> None:
        self._file, self._open_file, self._lock = file, open_file, threading.Lock()
        self.version = self._read_version()
        self.last_value = value or open_file()

    def get_current(self) -> T:
        """Return the value for the file as it is now, or raise `AfieldError` if it is missing or corrupt."""
        with self._lock:
            if (version := self._read_version()) != self.version:
                self.last_value, self.version = self._open_file(), version
            return self.last_value

    def _read_version(self) -> str:
        try:
            status = self._file.stat()
        except OSError:
            return ""  # open_file explains what is missing
        return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


class LoadedModel:
    """A classifier and everything that is derived from it."""

    def __init__(self, classifier: Classifier, fingerprint: str, analysis: Analysis | None = None) -> None:
        self.classifier, self.fingerprint = classifier, fingerprint
        self.batcher = Batcher(classifier.embedder)
        self.analysis = analysis or Analysis(classifier)

    def warm_up(self) -> None:
        """Load the networks, so that the first request does not wait for them."""
        images = UnlabelledImages([samples.load_photo("cat")])
        self.classifier.predict_embeddings(
            images, self.classifier.embedder.embed_images(images, use_cache=False), None, 1
        )


class LoadedIndex:
    """An index and everything that is derived from it."""

    def __init__(self, index: Index) -> None:
        self.index = index

    def warm_up(self) -> None:
        """Load the networks, so that the first request does not wait for them."""
        self.index.search(samples.load_photo("cat"), 1, cached=False)

    @cached_property
    def image_count(self) -> int:
        """The number of indexed files."""
        return len(self.index)

    @cached_property
    def duplicates(self) -> list[DuplicateFile]:
        """The files of every group of copies."""
        return self.index.find_duplicates()


class ServedModel(FileWatcher[LoadedModel]):
    """The classifier in `directory`."""

    def __init__(self, directory: Path, runtime: RuntimeSettings, loaded: LoadedModel | None = None) -> None:
        def open_model() -> LoadedModel:
            model = load(directory, device=runtime.device, precision=runtime.precision)
            if not isinstance(model, Classifier):
                raise AfieldError(
                    f"{directory} is a search model. Serve an index made with it: "
                    f"`afield index IMAGES --model {directory}`."
                )
            return LoadedModel(model, read_model_fingerprint(directory))

        super().__init__(directory / MANIFEST_NAME, open_model, loaded)
        self.directory = directory.resolve()


class ServedIndex(FileWatcher[LoadedIndex]):
    """The index in `file`."""

    def __init__(self, file: Path, runtime: RuntimeSettings) -> None:
        def open_index() -> LoadedIndex:
            if not file.is_file():
                raise AfieldError(
                    f"The index {file} has been deleted. `afield index IMAGES -o {file}` builds it again."
                )
            index = load(file, device=runtime.device, precision=runtime.precision)
            assert isinstance(index, Index)  # the only thing that `load` makes of a file
            return LoadedIndex(index)

        super().__init__(file, open_index)
        self.name = file.resolve().name

"""What a server serves: its models with their reviews, its indexes, and the images of all of them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from starlette.exceptions import HTTPException

from afield.common.errors import AfieldError
from afield.common.outputs import PathLike
from afield.config.reading import ReadOptions
from afield.config.runtime import RuntimeSettings
from afield.data.files import is_file
from afield.data.sources import ImageInput, ImageSource, UnlabelledImages, read_images
from afield.server.image_ids import ImageRegistry
from afield.server.jobs import Job
from afield.server.review import Review, find_base_directory
from afield.server.served import LoadedModel, ServedIndex, ServedModel


class ServerState:
    """The models and indexes in `paths` keep their positions. Related base models and versions follow them."""

    def __init__(
        self, paths: Sequence[PathLike], images: ImageSource, runtime: RuntimeSettings, read_options: ReadOptions
    ) -> None:
        self._runtime, self._read_options = runtime, read_options
        self._images = _validate_images(images, read_options)
        self.images = ImageRegistry(self._iterate_all_paths)
        self.indexes = [ServedIndex(Path(path), runtime) for path in paths if os.path.isfile(path)]
        self.models = [ServedModel(Path(path), runtime) for path in paths if not os.path.isfile(path)]
        self._reviews: dict[Path, Review] = {}  # by the directory of each model
        for model in self.models[:]:
            base = self._open_model(find_base_directory(model.directory), None)
            if base.directory not in self._reviews:
                self._add_review(base)
        for model in {self.get_review(model).get_latest() for model in self.models}:
            model.last_value.warm_up()
        for index in self.indexes:
            index.last_value.warm_up()

    def get_model(self, number: int) -> ServedModel:
        """Return the model at a position, or raise a 404 error."""
        return _get_entry(self.models, number, "model")

    def get_index(self, number: int) -> ServedIndex:
        """Return the index at a position, or raise a 404 error."""
        return _get_entry(self.indexes, number, "index")

    def get_review(self, model: ServedModel) -> Review:
        """Return the review that `model` is the base or a version of."""
        return self._reviews[model.directory]

    def has_review_images(self, model: ServedModel) -> bool:
        """Whether `list_review_images` has a source."""
        return bool(self._images or self._get_target(model) or self.indexes)

    def list_review_images(self, model: ServedModel) -> list[str]:
        """List the absolute paths that are now in `images`, else in the model's target, else in the indexes."""
        if not self.has_review_images(model):
            raise AfieldError("There are no images to review. Start the server with --images DIRECTORY.")
        images: Iterable[ImageInput]
        if self._images:
            images = read_images(self._images, self._read_options).items
        elif target := self._get_target(model):
            settings = self.get_review(model).base.last_value.classifier.record["settings"]  # as `fit` read the target
            path_column = self._read_options.path_column or settings.get("path_column")
            exclude = [*self._read_options.exclude, *settings.get("exclude", ())]
            images = read_images(target, ReadOptions(path_column=path_column, exclude=exclude)).items
        else:
            images = self._iterate_indexed_paths()
        return list(dict.fromkeys(os.path.abspath(image) for image in images if isinstance(image, str)))

    def start_analysis(self, model: ServedModel) -> Job[None]:
        """Bring the model's predictions, groups and suggestions up to date in the background."""
        label_store = self.get_review(model).label_store
        return model.get_current().analysis.start_update(
            lambda: self.list_review_images(model), lambda: label_store.read_annotations().labels
        )

    def start_fit(self, model: ServedModel) -> Job[ServedModel]:
        """Fit a new version in the background. Its target is the base model's, and the images under review."""
        target = self._images
        has_read_options = self._read_options.path_column or self._read_options.exclude  # the model's may differ
        if (target and has_read_options) or not (target or self._get_target(model)):
            target = UnlabelledImages([*filter(is_file, self.list_review_images(model))])
        return self.get_review(model).start_fit(model, lambda: self.list_review_images(model), target)

    def _add_review(self, base: ServedModel) -> None:
        def open_version(directory: Path, loaded: LoadedModel | None) -> ServedModel:
            self._reviews[directory] = review
            return self._open_model(directory, loaded)

        review = self._reviews[base.directory] = Review(base, open_version)
        review.open_saved_versions()

    def _open_model(self, directory: Path, loaded: LoadedModel | None) -> ServedModel:
        model = next((model for model in self.models if model.directory == directory), None)
        if not model:
            self.models.append(model := ServedModel(directory, self._runtime, loaded))
        return model

    def _get_target(self, model: ServedModel) -> list[str]:
        return self.get_review(model).base.last_value.classifier.target_sources

    def _iterate_indexed_paths(self) -> Iterator[str]:
        for index in self.indexes:
            yield from index.get_current().index.files()

    def _iterate_all_paths(self) -> Iterator[str]:
        for model in self.models:
            yield from map(os.path.abspath, model.last_value.classifier.examples.paths)
        for review in set(self._reviews.values()):
            with suppress(AfieldError):
                yield from review.label_store.read_annotations().labels
                yield from self.list_review_images(review.base)
        with suppress(AfieldError):
            yield from self._iterate_indexed_paths()


def _validate_images(images: ImageSource, read_options: ReadOptions) -> ImageSource:
    """Read `images` once, so that a mistake fails at start-up. Paths are kept as sources, to be read again later."""
    if images is None:
        return None
    sources = images if isinstance(images, list | tuple) else [images]
    listed_images = read_images(images, read_options)
    return sources if all(isinstance(source, str | os.PathLike) for source in sources) else listed_images


def _get_entry[T](entries: Sequence[T], number: int, kind: str) -> T:
    if not 0 <= number < len(entries):
        raise HTTPException(404, f"There is no {kind} {number}. /api/contents lists them.")
    return entries[number]

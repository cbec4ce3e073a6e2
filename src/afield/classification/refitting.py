"""Fitting a classifier again with additional labelled images."""

import os
from collections.abc import Mapping
from dataclasses import fields

from afield.classification.classifier import Classifier
from afield.common.errors import AfieldError
from afield.common.formatting import format_count, format_truncated_list
from afield.common.outputs import PathLike
from afield.common.progress import logger
from afield.config.fit import FitSettings
from afield.data.files import is_directory, is_file
from afield.data.layouts import normalize_class_name
from afield.data.sources import ImageInput, ImageSource, UnlabelledImages, flatten_source


def refit_classifier(
    model: Classifier, named: Mapping[str, UnlabelledImages], target: ImageSource = None, output: PathLike | None = None
) -> Classifier:
    """Return a new model with the settings, target and threshold of `model`.

    Args:
        model: Supplies the labelled images that it keeps as `examples`.
        named: More images by label. A label that differs from a class only in case joins that class, and a file that
            the model already has takes its new label.
        target: Sources to add to the model's target.
        output: A directory to save the new model in.

    Raises:
        AfieldError: If the model's labelled images were in memory, or a class has no file left.
    """
    from afield.classification.fitting import fit

    images, labels = _merge_labelled_images(model, named)
    setting_names = {setting.name for setting in fields(FitSettings)}
    options = {name: value for name, value in model.record["settings"].items() if name in setting_names}
    options |= vars(model.encoder.runtime)
    for name in "layout", "label_column":  # they described the original sources
        options.pop(name, None)
    merged_target = _merge_targets(model, target)
    if merged_target and options["method"] == "probe":
        # The new labels come from the target. Without it, the model would learn their domain as their class.
        options["method"] = "auto"
    backbone = model.record.get("backbone", model.encoder.module)
    refitted = fit(images, labels, target=merged_target or None, backbone=backbone, **options)
    refitted.threshold = model.threshold
    if output is not None:
        refitted.save(output)
    return refitted


def _merge_labelled_images(
    model: Classifier, named: Mapping[str, UnlabelledImages]
) -> tuple[list[ImageInput], list[str | int]]:
    name_by_key = {normalize_class_name(name): name for name in model.class_names}
    pairs: list[tuple[ImageInput, str]] = [*_list_existing_examples(model)]
    for name, images in named.items():
        pairs += [(image, name_by_key.setdefault(normalize_class_name(name), name)) for image in images.items]
    merged = {_get_identity(image): (image, label) for image, label in pairs}.values()
    are_integers = model.has_integer_labels and all(label.removeprefix("-").isdecimal() for _, label in merged)
    return [image for image, _ in merged], [int(label) if are_integers else label for _, label in merged]


def _list_existing_examples(model: Classifier) -> list[tuple[str, str]]:
    paths, label_indices, _ = model.examples
    if memory_count := sum(not os.path.isabs(path) for path in paths):
        raise AfieldError(
            f"The model cannot be fitted again: {format_count(memory_count, 'labelled image')} came from memory, and "
            "a model stores only paths. Call `fit` with those images and the new ones."
        )
    existing = [(path, model.class_names[index]) for path, index in zip(paths, label_indices) if is_file(path)]
    if missing := sorted(set(paths) - {path for path, _ in existing}):
        description = (
            f"{format_count(len(missing), 'labelled file')} moved or deleted: {format_truncated_list(missing, 2)}"
        )
        if empty_classes := sorted(set(model.class_names) - {label for _, label in existing}):
            raise AfieldError(f"The class {empty_classes[0]!r} has no image left to fit on, with {description}.")
        logger.warning("Fitting without %s.", description)
    return existing


def _merge_targets(model: Classifier, target: ImageSource) -> list[ImageInput]:
    sources: list[ImageInput] = [path for path in model.target_sources if is_file(path) or is_directory(path)]
    if missing := [path for path in model.target_sources if path not in sources]:
        logger.warning("Fitting without the target %s, which no longer exists.", format_truncated_list(missing))
    if model.target and not model.target_sources:
        sources += model.target.items
    if target is not None:
        sources += flatten_source(target)
    return list({_get_identity(source): source for source in sources}.values())


def _get_identity(image: ImageInput) -> str | int:
    return os.path.realpath(image) if isinstance(image, str) else id(image)

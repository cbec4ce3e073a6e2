"""The sections of the reports on a fitted classifier and on its evaluation."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from afield.api.reports import charts
from afield.api.reports.blocks import Bar, Block, ColorScale, NotedText, Section, Table, Tone
from afield.api.reports.galleries import GALLERY_SIZE, GalleryEntry, build_gallery
from afield.api.reports.shared import (
    MAX_TABLE_ROWS,
    build_metrics_section,
    build_settings_section,
    build_tone_legend,
    build_training_sections,
)
from afield.classification.classifier import Classifier, Prediction
from afield.classification.evaluation import Evaluation
from afield.classification.fit_summary import summarize_fit
from afield.classification.heatmaps import HEATMAP_COLORS
from afield.common.formatting import format_count
from afield.data.files import is_file
from afield.data.sources import UNKNOWN, ImageInput, ImageSource, UnlabelledImages, read_images

MAP_POINT_COUNT = 500  # of the labelled images, and again of the target
MIN_MAP_POINT_COUNT = 4  # t-SNE needs a perplexity of at least 1
NEAR_THRESHOLD_COUNT = 12  # on each side of the threshold
VISIBLE_CLASS_COUNT = 15  # the others are collapsed
MAX_CONFUSED_PAIRS = 15
# These two bound the size of a report.
MAX_PICTURED_ERRORS = 180
MAX_LISTED_ERRORS = 10_000


@dataclass(frozen=True)
class _Outcome:
    image: ImageInput
    prediction: Prediction
    true_class: str | None = None

    @property
    def is_error(self) -> bool:
        return self.true_class not in (None, self.prediction.label)

    @property
    def certainty(self) -> float:
        if self.prediction.label == UNKNOWN:
            return self.prediction.unknown_score
        return self.prediction.confidence * (1 - self.prediction.unknown_score)


def build_fit_sections(model: Classifier, images: ImageSource) -> Iterator[Section]:
    """Show `model` on `images`, else on its target, else on its labelled images."""
    yield Section("What was done", summarize_fit(model))
    yield from build_training_sections(model.record.get("history"))
    target = images if images is not None else model.target or model.target_sources or None
    inputs = read_images(target) if target is not None else UnlabelledImages([*filter(is_file, model.examples.paths)])
    if inputs:
        embeddings = model.embedder.embed_images(inputs)
        predictions = model.predict_embeddings(inputs, embeddings)
        outcomes = [_Outcome(*pair) for pair in zip(inputs.select(embeddings.rows).items, predictions)]
        counts = Counter(prediction.label for prediction in predictions).most_common(MAX_TABLE_ROWS)
        rows = [(name, count, Bar(count / len(outcomes))) for name, count in counts]
        yield Section("Answers", [Table(("answer", "images", "of all images"), rows)])
        if not model.has_heatmaps:
            yield from _build_map(model, embeddings.features, predictions if target is not None else [])
        yield from _build_threshold_sections(outcomes, model.threshold, model)
        yield from _build_certainty_sections(outcomes, model)
    yield build_settings_section(model)


def build_evaluation_sections(result: Evaluation) -> Iterator[Section]:
    """Show the metrics of `result`, and what went wrong."""
    model = result.model
    outcomes = [_Outcome(*row) for row in zip(result.images.items, result.predictions, result.truth)]
    errors = sorted((outcome for outcome in outcomes if outcome.is_error), key=lambda outcome: -outcome.certainty)
    pair_counts = Counter(zip(result.truth, (prediction.label for prediction in result.predictions)))
    totals = Counter(result.truth)
    error_pairs = [(pair, count) for pair, count in pair_counts.most_common() if pair[0] != pair[1]]

    summary = f"{len(errors):,} of {format_count(len(outcomes), 'answer')} {'is' if len(errors) == 1 else 'are'} wrong."
    yield build_metrics_section(summary, [row for row in result.to_rows() if not row[0].startswith("recall/")])
    if errors:
        rows = [(*pair, count, Bar(count / totals[pair[0]])) for pair, count in error_pairs[:MAX_CONFUSED_PAIRS]]
        yield Section("Most confused pairs", [Table(("true class", "answer", "errors", "of the class"), rows)])
        yield _build_errors_section(errors, model)
    yield from _build_threshold_sections(outcomes, result.threshold, model)

    top_errors = {pair[0]: f"most often answered as {pair[1]} ({count})" for pair, count in reversed(error_pairs)}
    recalls = sorted(((str(name), recall) for name, recall in result.recalls.items()), key=lambda item: item[1])[
        :MAX_TABLE_ROWS
    ]
    class_rows = [(NotedText(name, top_errors.get(name, "")), totals[name], Bar(recall)) for name, recall in recalls]
    header = "true class", "images", "recall"
    tables = [Table(header, class_rows[:VISIBLE_CLASS_COUNT])]
    if other_rows := class_rows[VISIBLE_CLASS_COUNT:]:
        tables.append(Table(header, other_rows, f"Show {len(other_rows):,} more"))
    yield Section("Classes, worst first", tables)
    matrix = charts.build_confusion_matrix(pair_counts)
    note = [f"Only the {len(matrix.names)} classes with the most errors are shown."] * (len(totals) > len(matrix.names))
    if matrix.names:
        yield Section("Confusion matrix", [*note, matrix])


def _build_errors_section(errors: Sequence[_Outcome], model: Classifier | None) -> Section:
    text = "The most confident errors come first. Some of those may be wrong labels."
    if len(errors) > MAX_PICTURED_ERRORS:
        text += f" The first {MAX_PICTURED_ERRORS} of {len(errors):,} are pictured."
    rows = [(error.prediction.path, error.true_class, error.prediction.label) for error in errors[:MAX_LISTED_ERRORS]]
    summary = f"List {'all' if len(rows) == len(errors) else 'the first'} {format_count(len(rows), 'error')}"
    gallery = build_gallery(_create_entries(errors, use_tone=False), "", MAX_PICTURED_ERRORS, model)
    return Section(
        "Worst errors", [text, *_get_scale(model), gallery, Table(("file", "true class", "answer"), rows, summary)]
    )


def _build_threshold_sections(
    outcomes: Sequence[_Outcome], threshold: float, model: Classifier | None
) -> Iterator[Section]:
    if threshold >= 1:
        return
    scores = defaultdict(list)
    for outcome in outcomes:
        series = {None: "images", UNKNOWN: UNKNOWN}.get(outcome.true_class, "known")
        scores[series].append(outcome.prediction.unknown_score)
    text = "Images to the right of the threshold are answered as unknown."
    yield Section("Unknown scores", [text, charts.build_histogram(dict(sorted(scores.items())), threshold)])

    blocks: list[Block] = [f"The images whose unknown score is nearest to the threshold, {threshold:.3g}."]
    blocks += [build_tone_legend("correct answer", "wrong answer")] * ("images" not in scores) + _get_scale(model)
    by_distance = sorted(outcomes, key=lambda outcome: abs(outcome.prediction.unknown_score - threshold))
    for title, is_rejected in ("Accepted, below the threshold", False), ("Rejected, above the threshold", True):
        if side := [outcome for outcome in by_distance if (outcome.prediction.label == UNKNOWN) == is_rejected]:
            blocks.append(build_gallery(_create_entries(side), title, NEAR_THRESHOLD_COUNT, model))
    yield Section("Close calls", blocks)


def _build_certainty_sections(outcomes: Sequence[_Outcome], model: Classifier) -> Iterator[Section]:
    ranked = sorted(outcomes, key=lambda outcome: -outcome.certainty)
    accepted = [outcome for outcome in ranked if outcome.prediction.label != UNKNOWN]
    rejected = [outcome for outcome in ranked if outcome.prediction.label == UNKNOWN]
    for title, selection in (
        ("Most confident", accepted),
        ("Least confident", accepted[::-1]),
        ("Rejected, from the clearest to the closest call", rejected[:: max(1, len(rejected) // GALLERY_SIZE)]),
    ):
        if selection:
            yield Section(title, [*_get_scale(model), build_gallery(_create_entries(selection), model=model)])


def _build_map(model: Classifier, features: np.ndarray, predictions: Sequence[Prediction]) -> Iterator[Section]:
    """Map a sample of the labelled images, and of the rows of `features` that have `predictions`."""
    generator, (_, class_indices, example_features) = np.random.default_rng(0), model.examples
    example_rows = generator.permutation(len(class_indices))[:MAP_POINT_COUNT]
    target_rows = generator.permutation(len(predictions))[:MAP_POINT_COUNT]
    labels = [model.class_names[index] for index in class_indices[example_rows]]
    labels += [predictions[row].label for row in target_rows]
    if len(labels) >= MIN_MAP_POINT_COUNT:
        points = np.vstack([example_features[example_rows], model.get_descriptors(features[target_rows])])
        text = "Similar images lie close together. Rings are labelled images; dots are target images, by their answer."
        yield Section("Map (t-SNE of a sample)", [text, *charts.build_feature_map(points, labels, len(example_rows))])


def _create_entries(outcomes: Iterable[_Outcome], use_tone: bool = True) -> Iterator[GalleryEntry]:
    for outcome in outcomes:
        prediction = outcome.prediction
        is_rejected = prediction.label == UNKNOWN
        detail = f"nearest: {prediction.nearest_class}" if is_rejected else f"confidence {prediction.confidence:.0%}"
        caption = [prediction.label, detail, f"unknown score {prediction.unknown_score:.2f}"]
        if outcome.true_class is not None:
            caption[:2] = f"true: {outcome.true_class}", f"answer: {prediction.label}"
        tone: Tone = (
            "" if outcome.true_class is None or not use_tone else "incorrect" if outcome.is_error else "correct"
        )
        yield GalleryEntry(outcome.image, prediction.path, caption, tone)


def _get_scale(model: Classifier | None) -> list[Block]:
    return [ColorScale(HEATMAP_COLORS)] if model and model.has_heatmaps else []

"""The sections that several kinds of report have."""

from collections.abc import Iterator, Mapping, Sequence

from afield.api.reports import charts
from afield.api.reports.blocks import Legend, LegendEntry, NotedText, Section, Table
from afield.classification.classifier import Classifier
from afield.retrieval.search_model import SearchModel

MAX_TABLE_ROWS = 1000
METRIC_DESCRIPTIONS = {
    "hos": "Harmonic mean of os_star and unk",
    "accuracy": "Fraction of all answers that are correct",
    "os": "Mean recall, with unknown as one more class",
    "os_star": "Mean recall of the known classes",
    "unk": "Fraction of unknown images that are rejected",
    "auroc": "How well the unknown score separates unknown from known images; 0.5 is chance",
    "calibration_error": "Mean gap between confidence and accuracy; 0 is best",
    "threshold": "Images with a higher unknown score are rejected",
    "excluded_training_images": "Not scored, because the model was fitted on them or on copies",
    "map": "Mean average precision of the rankings",
    "precision": "Fraction of the first hits that are correct",
    "recall": "Fraction of queries with a correct hit among the first",
}


def build_metrics_section(summary: str, metrics: Sequence[tuple[str, float, float | None, float | None]]) -> Section:
    """Tabulate rows of name, value and the bounds of the 95% interval."""
    rows = [(NotedText(name, METRIC_DESCRIPTIONS.get(name.partition("@")[0], "")), *row) for name, *row in metrics]
    text = f"{summary} Low and high bound a 95% interval."
    return Section("Figures", [text, Table(("metric", "value", "low", "high"), rows)])


def build_settings_section(model: Classifier | SearchModel) -> Section:
    """Tabulate the backbone, and the settings that have a value."""
    settings = {"backbone": model.encoder.spec.name} | model.record["settings"]
    rows = [(name, str(value)) for name, value in settings.items() if value is not None]
    return Section("Settings", [Table(("setting", "value"), rows)])


def build_training_sections(history: Sequence[Mapping[str, float]] | None) -> Iterator[Section]:
    """Yield the training curves, if there was training."""
    if history:
        yield Section("Training", [charts.build_curves(history)])


def build_tone_legend(correct_name: str, incorrect_name: str) -> Legend:
    """Explain the colored frames of a gallery."""
    return Legend([LegendEntry(correct_name, "var(--correct)"), LegendEntry(incorrect_name, "var(--incorrect)")])

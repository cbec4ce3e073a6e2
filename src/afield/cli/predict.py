"""`afield predict`."""

from pathlib import Path
from typing import TYPE_CHECKING

from afield.cli.options import DEFAULT_RUNTIME, Flag, Format, ImagePaths, Runtime, Strict
from afield.cli.read_options import DEFAULT_READING, Reading
from afield.data.table_writer import write_rows

if TYPE_CHECKING:
    from afield.classification.predictions import Label, Prediction

COLUMNS = "path", "label", "confidence", "unknown_score", "nearest_class"
EVIDENCE_SUFFIXES = "", "_label", "_similarity"
EVIDENCE_COUNT = 3


def predict(
    model: Path,
    /,
    *images: ImagePaths,
    threshold: float | None = None,
    explain: Flag = False,
    heatmaps: Path | None = None,
    format: Format = None,
    strict: Strict = False,
    reading: Reading = DEFAULT_READING,
    runtime: Runtime = DEFAULT_RUNTIME,
) -> None:
    """Name each image, or answer unknown.

    Args:
        model: A directory that `fit` wrote.
        threshold: Reject above this unknown score, instead of the model's own. At 1, nothing is rejected.
        explain: Add the three nearest labelled images.
        heatmaps: For a one-class model, draw in this directory where each image departs from normal.
    """
    from afield.classification.loading import load_classifier

    evidence_count = EVIDENCE_COUNT if explain else 0
    classifier = load_classifier(model, runtime)
    predictions = classifier.predict(
        images, threshold=threshold, explain=evidence_count, heatmaps=heatmaps, strict=strict, **vars(reading)
    )
    ranks = range(1, evidence_count + 1)
    columns = [*COLUMNS, *(f"example_{rank}{suffix}" for rank in ranks for suffix in EVIDENCE_SUFFIXES)]
    write_rows(columns, (_format_row(prediction, len(columns)) for prediction in predictions), format)


def _format_row(prediction: Prediction[Label], column_count: int) -> list[object]:
    row = [getattr(prediction, name) for name in COLUMNS]
    row += [value for example in prediction.evidence for value in (example.path, example.label, example.similarity)]
    return row + [None] * (column_count - len(row))

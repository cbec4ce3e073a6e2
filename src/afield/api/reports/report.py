"""`report`: one self-contained HTML file, whose size is bounded whatever the number of images."""

import base64
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from afield.api.reports import classification, retrieval
from afield.api.reports.blocks import Section
from afield.classification.classifier import Classifier
from afield.classification.evaluation import Evaluation
from afield.common import outputs
from afield.common.errors import AfieldError
from afield.common.progress import logger
from afield.data.sources import ImageSource
from afield.retrieval.evaluation import RetrievalEvaluation
from afield.retrieval.hits import Hit
from afield.retrieval.search_model import SearchModel

REPORT_MARKER = b"<!-- an afield report -->"

type ReportSubject = Classifier | Evaluation | SearchModel | RetrievalEvaluation | Sequence[Hit]


def validate_report_output(path: outputs.PathLike | None) -> None:
    """Raise `AfieldError` if `path` is a file other than a report. Commands call this before their long work."""
    if path is not None:
        outputs.validate_output_file(
            path, "an afield report", lambda file: REPORT_MARKER in outputs.read_file_header(file)
        )


def report(subject: ReportSubject, output: outputs.PathLike, images: ImageSource = None) -> Path:
    """Write an HTML report that needs no other file and no network. It contains thumbnails of the images.

    Args:
        subject: The result of `fit`, `tune`, `evaluate` or `Index.search`.
        output: The file to write. An earlier report there is replaced.
        images: For a classifier, the images to show it on. The default is its target.

    Returns:
        The path of the file.

    Raises:
        AfieldError: If `subject` is none of those results, or `output` exists and is not a report.
    """
    validate_report_output(output)
    outputs.write_atomically(Path(output), _render_page(*_build_sections(subject, images)).encode(errors="replace"))
    logger.info("Wrote the report %s.", os.fspath(output))
    return Path(output)


def _build_sections(subject: ReportSubject, images: ImageSource) -> tuple[str, Iterable[Section]]:
    match subject:
        case Classifier():
            return "A fitted classifier", classification.build_fit_sections(subject, images)
        case Evaluation():
            return "Evaluation of a classifier", classification.build_evaluation_sections(subject)
        case RetrievalEvaluation():
            return "Evaluation of an index", retrieval.build_index_evaluation_sections(subject)
        case SearchModel() if "stages" in subject.record:
            return "A tuned search model", retrieval.build_tuning_sections(subject)
        case [*hits] if all(isinstance(hit, Hit) for hit in hits):
            return "Search results", retrieval.build_search_sections(hits)
    raise AfieldError(f"subject must be a result of fit, tune, evaluate or search, not {type(subject).__name__}.")


def _render_page(title: str, sections: Iterable[Section]) -> str:
    import jinja2

    loader = jinja2.PackageLoader("afield.api.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["shorten_path"] = lambda path: "/".join(Path(path).parts[-2:])
    return environment.get_template("report.html").render(title=title, sections=sections)

"""`afield evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import afield
from afield.cli.options import DEFAULT_RUNTIME, Expand, Flag, Format, Report, Runtime, Strict, Verify
from afield.cli.read_options import DEFAULT_LABELLED_READING, LabelledReading
from afield.common.errors import AfieldError
from afield.common.progress import logger
from afield.data.table_writer import write_rows


def evaluate(
    subject: Path,
    /,
    *labelled: Annotated[str, Parameter(required=True)],
    threshold: float | None = None,
    reject_known: float | None = None,
    accept_unknown: float | None = None,
    save: Flag = False,
    protocol: Literal["easy", "medium", "hard"] | None = None,
    expand: Expand = False,
    verify: Verify = False,
    report: Report = None,
    format: Format = None,
    strict: Strict = False,
    reading: LabelledReading = DEFAULT_LABELLED_READING,
    runtime: Runtime = DEFAULT_RUNTIME,
) -> None:
    """Score a model on labelled images, or an index on queries.

    Args:
        subject: A model or an index.
        labelled: Class or instance directories, a list, or Oxford and Paris ground truth.
        threshold: Score the model at this threshold.
        reject_known: Find the threshold that rejects at most this fraction of known images, such as 0.05.
        accept_unknown: Find the threshold that accepts at most this fraction of unknown images.
        save: Store that threshold in the model.
        protocol: For the revisited Oxford and Paris sets. The default is medium.
    """
    from afield.api.reports.report import validate_report_output
    from afield.classification.evaluation import Evaluation

    validate_report_output(report)
    goals = {"threshold": threshold, "reject_known": reject_known, "accept_unknown": accept_unknown}
    if save and all(value is None for value in goals.values()):
        raise AfieldError("--save needs a threshold to store: add --threshold, --reject-known or --accept-unknown.")
    loaded = afield.load(subject, **vars(runtime))
    options = goals | {"protocol": protocol, "expand": expand, "verify": verify, "strict": strict}
    options |= vars(reading)
    result = afield.evaluate(
        loaded, labelled, None, **{name: value for name, value in options.items() if value is not None}
    )
    write_rows(["metric", "value", "low", "high"], result.to_rows(), format)
    if save and isinstance(result, Evaluation) and result.model:
        result.model.threshold = result.threshold
        logger.info("Stored the threshold %.4f in %s.", result.threshold, result.model.save(subject))
    if report:
        afield.report(result, report)

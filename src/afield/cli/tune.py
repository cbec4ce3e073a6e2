"""`afield tune`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import afield
from afield.cli.options import FLATTEN, Backbone, Output, Report
from afield.common.progress import logger
from afield.config.runtime import is_main_process
from afield.config.tune import TuneSettings


@dataclass(frozen=True, kw_only=True)
class TuneOptions(TuneSettings):
    """`--exclude` takes one glob, so that it does not consume the sources after it."""

    exclude: Annotated[Sequence[str], Parameter(consume_multiple=False, negative=())] = ()
    """Skip files and directories that match this glob, at any depth. May be repeated."""


DEFAULT_SETTINGS = TuneOptions()


def tune(
    *images: str,
    output: Output,
    labelled: Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())] = None,
    pairs: Path | None = None,
    backbone: Backbone = None,
    report: Report = None,
    settings: Annotated[TuneOptions, FLATTEN] = DEFAULT_SETTINGS,
) -> None:
    """Tune search to a collection, with or without labels.

    Args:
        images: Unlabelled image files, directories or lists.
        output: The directory for the model.
        labelled: In place of images: a directory for each instance, or a list with path and label.
        pairs: Your own matching pairs: a CSV with the columns first and second, or a COLMAP model's directory.
    """
    from afield.api.reports.report import validate_report_output

    validate_report_output(report)
    model = afield.tune(
        images or None, labelled=labelled, pairs=pairs, backbone=backbone, output=output, **asdict(settings)
    )
    if is_main_process():
        logger.info("Saved the model, its pairs and their contact sheet in %s.", output)
        if report:
            afield.report(model, report)

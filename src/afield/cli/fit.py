"""`afield fit`."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

import afield
from afield.cli.options import (
    Backbone,
    Output,
    Report,
)
from afield.common.progress import logger
from afield.config.fit import FitSettings
from afield.config.runtime import is_main_process

DEFAULT_SETTINGS = FitSettings()


def fit(
    *labelled: Annotated[str, Parameter(required=True)],
    output: Output,
    target: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    backbone: Backbone = None,
    report: Report = None,
    settings: Annotated[FitSettings, Parameter(name="*", negative_iterable=())] = DEFAULT_SETTINGS,
) -> None:
    """Learn classes from labelled images, and adapt to unlabelled ones.

    Args:
        labelled: Class directories, or tables with a path and a label for each image.
        output: The directory for the model.
        target: Unlabelled images like those that the model will see.
    """
    from afield.api.reports.report import validate_report_output

    validate_report_output(report)
    model = afield.fit(labelled, target=target, backbone=backbone, output=output, **asdict(settings))
    if is_main_process():
        logger.info("Saved the model in %s.", output)
        if report:
            afield.report(model, report)

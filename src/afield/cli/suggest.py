"""`afield suggest`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import afield
from afield.cli.options import DEFAULT_RUNTIME, Format, ImagePaths, OptionalOutput, Runtime, Strict
from afield.cli.read_options import DEFAULT_READING, Reading
from afield.common.formatting import format_count
from afield.common.progress import logger
from afield.data.table_writer import write_rows


def suggest(
    model: Path,
    /,
    *images: ImagePaths,
    count: Annotated[int, Parameter(alias="-n")] = 20,
    output: OptionalOutput = None,
    format: Format = None,
    strict: Strict = False,
    reading: Reading = DEFAULT_READING,
    runtime: Runtime = DEFAULT_RUNTIME,
) -> None:
    """Select the images whose labels help most.

    Args:
        model: A directory that `fit` wrote.
        count: The number of images to select. About three for each class is a good start.
        output: Write the list to this CSV file. Once its `label` column is filled in, `fit` reads it as a source.
    """
    from afield.classification.loading import load_classifier
    from afield.classification.sample_selection import COLUMNS, format_rows

    classifier = load_classifier(model, runtime)
    suggestions = afield.suggest(classifier, images, count=count, output=output, strict=strict, **asdict(reading))
    write_rows(COLUMNS, format_rows(suggestions), format)
    if output and suggestions:
        logger.info(
            "Wrote %s to %s. Fill in its labels, and give it to `fit` as one more source, with the same --target.",
            format_count(len(suggestions), "image"),
            output,
        )

"""`afield discover`."""

from pathlib import Path

import afield
from afield.cli.options import DEFAULT_RUNTIME, Format, ImagePaths, OptionalOutput, Runtime, Strict
from afield.cli.read_options import DEFAULT_READING, Reading
from afield.data.table_writer import write_rows


def discover(
    model: Path,
    /,
    *images: ImagePaths,
    output: OptionalOutput = None,
    format: Format = None,
    strict: Strict = False,
    reading: Reading = DEFAULT_READING,
    runtime: Runtime = DEFAULT_RUNTIME,
) -> None:
    """Group the images that a model rejects, so that you can name them.

    Args:
        model: A directory that `fit` wrote.
        output: A directory for a contact sheet and a list that `fit` accepts as one more source.
    """
    from afield.classification.loading import load_classifier

    groups = afield.discover(load_classifier(model, runtime), images, output=output, strict=strict, **vars(reading))
    write_rows(["group", "path"], ((group.number, path) for group in groups for path in group.paths), format)

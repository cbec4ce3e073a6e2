"""`afield export`."""

from pathlib import Path

import afield
from afield.cli.options import Output
from afield.common.progress import logger


def export(model: Path, /, *, output: Output) -> None:
    """Write a model as one ONNX file.

    Args:
        model: A directory that `fit` or `tune` wrote.
        output: The directory for model.onnx.
    """
    logger.info("Wrote %s.", afield.export(model, output))

"""`afield puzzles`."""

from typing import Annotated

from cyclopts import Parameter

from afield.cli.fit import DEFAULT_SETTINGS
from afield.cli.options import Backbone, ImagePaths, Output
from afield.common.progress import logger
from afield.config.fit import FitSettings


def puzzles(
    *images: ImagePaths,
    output: Output,
    backbone: Backbone = None,
    settings: Annotated[FitSettings, Parameter(name="*", negative_iterable=())] = DEFAULT_SETTINGS,
) -> None:
    """Draw a contact sheet of JiGen's training images.

    Args:
        output: The image file to write.
    """
    from afield.classification.puzzle_preview import draw_puzzles

    draw_puzzles(images, output, backbone, settings)
    logger.info("Drew %s.", output)

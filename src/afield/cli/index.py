"""`afield index`."""

from pathlib import Path

import afield
from afield.cli.options import (
    DEFAULT_DESCRIPTOR,
    DEFAULT_RUNTIME,
    Backbone,
    Descriptor,
    Flag,
    Model,
    Output,
    Ray,
    Runtime,
    Strict,
)
from afield.cli.read_options import DEFAULT_READING, Reading
from afield.common.formatting import format_count
from afield.common.progress import logger


def index(
    *images: str,
    output: Output,
    regions: Flag = False,
    model: Model = None,
    backbone: Backbone = None,
    remove: list[Path] | None = None,
    move: tuple[Path, Path] | None = None,
    reading: Reading = DEFAULT_READING,
    reset_exclude: Flag = False,
    ray: Ray = None,
    strict: Strict = False,
    descriptor: Descriptor = DEFAULT_DESCRIPTOR,
    runtime: Runtime = DEFAULT_RUNTIME,
) -> None:
    """Create an index or bring it up to date, doing only the missing work.

    Args:
        images: Image files, directories or lists. With none, the roots that the index already has.
        output: The index file.
        regions: Store several regions of each image, to find small objects and their boxes. Up to 5 times slower.
        remove: Remove this root, directory or file from the index.
        move: The old and the new path of a collection that has moved.
        reset_exclude: Drop the --exclude globs that the index remembers.
    """
    with afield.Index(output, model, backbone, regions=regions, **vars(runtime), **vars(descriptor)) as opened:
        if move:
            opened.move(*move)
        for path in remove or ():
            logger.info("Removed %s under %s.", format_count(opened.remove(path), "file"), path)
        if images or reading.exclude or reset_exclude or not (move or remove):
            changes = opened.update(images or None, strict, ray, reset_exclude=reset_exclude, **vars(reading))
            logger.info("%s.", changes)
        logger.info("%s holds %s.", output, format_count(len(opened), "image"))

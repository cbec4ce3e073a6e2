"""`afield embed`."""

import afield
from afield.cli.options import (
    DEFAULT_DESCRIPTOR,
    DEFAULT_RUNTIME,
    Backbone,
    Descriptor,
    ImagePaths,
    Model,
    Output,
    Ray,
    Runtime,
    Strict,
)
from afield.cli.read_options import DEFAULT_READING, Reading
from afield.common.formatting import format_count
from afield.common.progress import logger


def embed(
    *images: ImagePaths,
    output: Output,
    model: Model = None,
    backbone: Backbone = None,
    ray: Ray = None,
    strict: Strict = False,
    reading: Reading = DEFAULT_READING,
    descriptor: Descriptor = DEFAULT_DESCRIPTOR,
    runtime: Runtime = DEFAULT_RUNTIME,
) -> None:
    """Write the images' descriptors to a Parquet file.

    Args:
        output: The Parquet file.
    """
    result = afield.embed(
        images,
        model,
        backbone,
        output=output,
        ray=ray,
        strict=strict,
        **vars(reading),
        **vars(runtime),
        **vars(descriptor),
    )
    logger.info("Wrote %s to %s.", format_count(len(result.paths), "descriptor"), output)

"""`afield serve`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import afield
from afield.cli.options import DEFAULT_RUNTIME, Runtime
from afield.cli.read_options import DEFAULT_READING, Reading


def serve(
    *subjects: Annotated[Path, Parameter(required=True)],
    images: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: Annotated[str | None, Parameter(env_var="AFIELD_TOKEN")] = None,
    reading: Reading = DEFAULT_READING,
    runtime: Runtime = DEFAULT_RUNTIME,
) -> None:
    """Serve a web page to review, label and search images, and a JSON API.

    Args:
        subjects: Models and indexes.
        images: The images to review and label. By default, the model's target or the indexed files.
        host: The address to listen on. Any but loopback needs a token.
        port: The port; 0 takes a free one.
        token: A secret of at least 16 characters that every request must carry.
    """
    afield.serve(subjects, images=images, host=host, port=port, token=token, **asdict(reading), **asdict(runtime))

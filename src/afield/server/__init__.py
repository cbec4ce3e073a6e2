"""The web page and its JSON API."""

import os
import socket
from collections.abc import Sequence

from afield.common.errors import AfieldError
from afield.common.outputs import PathLike
from afield.common.progress import logger
from afield.config.reading import ReadOptions
from afield.config.runtime import Precision, RuntimeSettings
from afield.data.sources import ImageSource
from afield.server.guard import MIN_TOKEN_LENGTH, is_loopback

SHUTDOWN_TIMEOUT_SECONDS = 3  # after an interrupt, for the requests in progress


def serve(
    subjects: PathLike | Sequence[PathLike],
    *,
    images: ImageSource = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    path_column: str | None = None,
    exclude: Sequence[str] = (),
) -> None:
    """Serve the web page and the JSON API until interrupted.

    Args:
        subjects: The paths of classifiers and indexes.
        images: The images to review. The default is each model's target, or else the indexed files.
        host: The address to listen on.
        port: The port to listen on; 0 takes a free one.
        token: A secret that every API request must carry. A host other than loopback requires one.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto or float32.
        path_column: The column that holds the paths, if `images` is a table.
        exclude: Globs of files and directories to leave out of `images` or the target.

    Raises:
        AfieldError: If `token` is missing or too short, the port is not available, or a path cannot be opened.
    """
    import uvicorn

    from afield.server.app import create_app
    from afield.server.state import ServerState

    token = token and token.strip()  # HTTP removes white space from the ends of a header
    if (token is not None or not is_loopback(host)) and len(token or "") < MIN_TOKEN_LENGTH:
        raise AfieldError(
            f"Serving on {host} needs a --token (or AFIELD_TOKEN) of at least {MIN_TOKEN_LENGTH} characters."
        )
    paths = [subjects] if isinstance(subjects, str | os.PathLike) else list(subjects)
    if not paths:
        raise AfieldError("subjects is empty. Give at least one model or index to serve.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise AfieldError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port.") from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each response waits 40 ms for an ACK
        runtime = RuntimeSettings(device=device, precision=precision)
        app = create_app(
            ServerState(paths, images, runtime, ReadOptions(path_column=path_column, exclude=exclude)), token
        )
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        logger.warning("Serving at %s%s", address, " (the page asks for your token)" if token else "")
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS
        )
        uvicorn.Server(config).run([listener])

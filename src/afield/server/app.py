"""The ASGI application: the API under /api, and the page."""

import mimetypes
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.telemetry import TelemetryConfig
from starlette.requests import ClientDisconnect

from afield.common.errors import AfieldError, UnreadableImageError
from afield.server.guard import AccessGuard
from afield.server.routes import contents, images, indexes, models, review
from afield.server.schemas import replace_surrogates
from afield.server.state import ServerState
from afield.server.uploads import UploadLimiter, UploadLimits

# By default FastAPI reports every request to the process's OpenTelemetry providers, and an environment variable can
# make it install exporters.
NO_TELEMETRY: TelemetryConfig = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}

mimetypes.add_type("text/javascript", ".js")  # the Windows registry may say text/plain, which browsers refuse


def create_app(state: ServerState, token: str | None = None, upload_limits: UploadLimits | None = None) -> FastAPI:
    """Create the application. With a `token`, every API request must carry it."""
    # The interactive documentation pages are off because they load scripts from a CDN.
    app = FastAPI(title="afield", version=version("afield"), docs_url=None, redoc_url=None, telemetry=NO_TELEMETRY)
    app.state.server = state
    app.add_middleware(UploadLimiter, upload_limits=upload_limits or UploadLimits())
    app.add_middleware(AccessGuard, token=token)  # added last, so it runs first

    @app.exception_handler(AfieldError)
    def handle_input_error(_: Request, error: AfieldError) -> Response:
        message = f"The image cannot be read: {error}." if isinstance(error, UnreadableImageError) else str(error)
        return JSONResponse({"detail": replace_surrogates(message)}, 422)

    @app.exception_handler(ClientDisconnect)
    def handle_aborted_upload(_request: Request, _error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    for module in contents, models, review, indexes, images:
        app.include_router(module.router, prefix="/api")
    app.frontend("/", directory=Path(__file__).parent / "page", fallback=None)
    return app

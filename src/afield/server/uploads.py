"""Limits on request bodies: their size, their duration, and how many are in memory at once."""

import asyncio
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from afield.common import limits

# uvicorn buffers this much of every request anyway. Smaller bodies, such as label edits, never wait for a slot.
SMALL_BODY_BYTES = 2**16


@dataclass(frozen=True)
class UploadLimits:
    """The limits that docs/limits.md states."""

    max_bytes: int = limits.MAX_UPLOAD_BYTES
    max_concurrent: int = 16  # 1 GiB of bodies at most
    idle_timeout: float = 15  # seconds without a byte
    total_timeout: float = 300  # seconds for the whole body: 64 MiB at 2 Mbit/s
    queue_timeout: float = 60  # seconds of waiting for a slot


class UploadLimiter:
    """ASGI middleware. An upload that waits for a slot is not read, so TCP holds its sender back."""

    def __init__(self, app: ASGIApp, upload_limits: UploadLimits) -> None:
        self._app, self._limits = app, upload_limits
        self._slots = asyncio.Semaphore(upload_limits.max_concurrent)
        self._size_message = f"An upload may have at most {upload_limits.max_bytes // 2**20} MiB."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one request."""
        headers = Headers(raw=scope.get("headers", []))
        declared_bytes = int(headers.get("content-length", 0))
        if declared_bytes > self._limits.max_bytes:
            return await JSONResponse({"detail": self._size_message}, 413)(scope, receive, send)
        if declared_bytes <= SMALL_BODY_BYTES and "transfer-encoding" not in headers:
            return await self._app(scope, self._limit_body(receive) if declared_bytes else receive, send)
        try:
            await asyncio.wait_for(self._slots.acquire(), self._limits.queue_timeout)
        except TimeoutError:
            detail = f"The server is receiving {self._limits.max_concurrent} other uploads. Try again."
            return await JSONResponse({"detail": detail}, 503, {"Retry-After": "5"})(scope, receive, send)
        try:
            return await self._app(scope, self._limit_body(receive), send)
        finally:
            self._slots.release()

    def _limit_body(self, receive: Receive) -> Receive:
        loop = asyncio.get_running_loop()
        deadline, received_bytes = loop.time() + self._limits.total_timeout, 0

        async def receive_within_limits() -> Message:
            nonlocal received_bytes
            try:
                async with asyncio.timeout_at(min(deadline, loop.time() + self._limits.idle_timeout)):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "The upload stalled or took too long.", {"Connection": "close"}) from None
            received_bytes += len(message.get("body", b""))
            if received_bytes > self._limits.max_bytes:
                raise HTTPException(413, self._size_message)
            return message

        return receive_within_limits

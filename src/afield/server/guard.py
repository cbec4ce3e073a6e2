"""Access control. A page from another site must not reach the user's images through the user's browser."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MIN_TOKEN_LENGTH = 16
DEFAULT_HEADERS = {
    "Cache-Control": "private, no-cache",  # files, models and the page itself change, so browsers must revalidate
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    """Whether `host` is `localhost` or a loopback address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class AccessGuard:
    """ASGI middleware. Without a token the Host must be loopback, which defeats DNS rebinding."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve or refuse one request."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(DEFAULT_HEADERS)
            await send(message)

        refusal = self._find_refusal(Headers(scope=scope), scope["path"]) if scope["type"] == "http" else None
        app = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _find_refusal(self, headers: Headers, path: str) -> tuple[int, str] | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            hostname = urlsplit(f"//{host}").hostname or ""
            is_cross_origin = origin is not None and urlsplit(origin).netloc != host
        except ValueError:
            return 400, "The Host or Origin header is malformed."
        if not self._token and not is_loopback(hostname):
            return 403, "This server answers to loopback names only."
        if is_cross_origin:
            return 403, "Requests from other sites are refused."
        if self._token and path.startswith("/api/"):
            authorization = headers.get("authorization", "").encode("latin-1")
            if not secrets.compare_digest(authorization, f"Bearer {self._token}".encode()):
                return 401, "This server needs its token: send the header `Authorization: Bearer TOKEN`."
        return None

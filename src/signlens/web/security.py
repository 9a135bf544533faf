"""Host, origin and token checks, and security headers."""

import ipaddress
import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

TOKEN_COOKIE = "signlens-token"
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; media-src 'self' blob:; object-src 'none'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        """If `token` is None, only requests with a loopback `Host` header are served."""
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        response = None if scope["type"] == "lifespan" else self._intercept_request(HTTPConnection(scope))
        await (response or self._app)(scope, receive, send_with_headers)

    def _intercept_request(self, request: HTTPConnection) -> Response | None:
        """Return a rejection or a redirect, or None to pass `request` to the app."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # DNS rebinding can point another site's name at loopback, but cannot change the Host header.
        if not self._token and not is_loopback(re.sub(r":\d+$", "", host)):
            return JSONResponse({"detail": "This server answers only to localhost."}, 403)
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            return JSONResponse({"detail": "Another site may not use this server."}, 403)
        if not self._token:
            return None
        query_token = request.query_params.get("token", "")
        credentials = [query_token, request.headers.get("authorization", "").removeprefix("Bearer ")]
        credentials.append(request.cookies.get(TOKEN_COOKIE, ""))
        if not any(secrets.compare_digest(value.encode(), self._token.encode()) for value in credentials):
            return JSONResponse({"detail": "Open the link with the token that signlens serve printed."}, 401)
        if query_token and request.scope["type"] == "http" and request.scope["path"] == "/":
            redirect = RedirectResponse("/")  # removes the token from the address bar
            redirect.set_cookie(
                TOKEN_COOKIE, self._token, httponly=True, secure=request.scope["scheme"] == "https"
            )
            return redirect
        return None

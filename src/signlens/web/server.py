"""Binds the listening socket and runs an app with uvicorn, behind the access checks."""

import secrets
import socket
import ssl
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from signlens.core.errors import SignlensError, translate_os_errors
from signlens.web import limits
from signlens.web.protocol import TimeoutProtocol
from signlens.web.security import SecurityMiddleware, is_loopback

DEFAULT_PORT = 8765


class Server:
    def __init__(
        self, app: ASGIApp, host: str, port: int | None, certificate: Path | None, key: Path | None
    ) -> None:
        """If `port` is None, bind DEFAULT_PORT, or a free port if that one is in use."""
        token = None if is_loopback(host) else secrets.token_urlsafe(24)
        self._config = uvicorn.Config(
            SecurityMiddleware(app, token),
            http=TimeoutProtocol,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            # A frame over MAX_FRAME_BYTES gets an error message; one over this size closes the stream.
            ws_max_size=4 * limits.MAX_FRAME_BYTES,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=2,
        )
        try:
            self._config.load()
        except (ssl.SSLError, OSError) as error:
            raise SignlensError(f"{certificate}: not a PEM certificate with its key ({error})") from error
        self._socket = _create_listener(host, port)
        self._server = uvicorn.Server(self._config)
        self.port: int = self._socket.getsockname()[1]
        scheme = "https" if certificate else "http"
        query = f"?token={token}" if token else ""
        self.url = f"{scheme}://{_format_host(host)}:{self.port}/{query}"

    def run(self) -> None:
        """Serve until Ctrl-C or `stop`."""
        self._server.run([self._socket])

    def stop(self) -> None:
        """Make `run` return. May be called from another thread."""
        self._server.should_exit = True


def _format_host(host: str) -> str:
    if host in ("0.0.0.0", "::"):
        return socket.gethostname()
    return f"[{host}]" if ":" in host else host


def _create_listener(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with translate_os_errors(f"cannot listen on {host}, port {port or DEFAULT_PORT}"):
        try:
            listener = socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
        except OSError:
            if port is not None:
                raise
            listener = socket.create_server((host, 0), family=family)
    # asyncio sets TCP_NODELAY only on its own sockets; Nagle's algorithm would delay a response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

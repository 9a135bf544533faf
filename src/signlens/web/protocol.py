"""Client timeouts for uvicorn, which has one only between the requests of a keep-alive connection."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from signlens.web import limits

_CHECKS_PER_TIMEOUT = 10
_TIMEOUT_BODY = b'{"detail": "The request timed out before it was complete."}'
_TIMEOUT_RESPONSE = (
    b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%b" % (len(_TIMEOUT_BODY), _TIMEOUT_BODY)
)


class TimeoutProtocol(H11Protocol):
    """Closes a connection that waits IDLE_TIMEOUT_SECONDS for its client to send or to receive.

    At the connection limit, a new connection evicts the one that has waited longest, so that
    idle connections never cause a 503.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= limits.MAX_CONNECTIONS:
            self._evict_idle_connection()
        super().connection_made(transport)
        self._last_activity = self.loop.time()
        self._check_timeout()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # Partial headers do not restart the timeout: it bounds the time for all of them.
        if self.conn.their_state is not h11.IDLE:
            self._last_activity = self.loop.time()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._last_activity = self.loop.time()

    @property
    def _is_waiting_for_client(self) -> bool:
        is_receiving = self.conn.their_state in (h11.IDLE, h11.SEND_BODY) and not self.flow.read_paused
        return is_receiving or self.flow.write_paused

    def _check_timeout(self) -> None:
        if self not in self.connections:  # closed, or upgraded to a WebSocket
            return
        if not self._is_waiting_for_client:
            self._last_activity = self.loop.time()
        if self.loop.time() - self._last_activity >= limits.IDLE_TIMEOUT_SECONDS:
            self._abort_connection()
        else:
            self.loop.call_later(limits.IDLE_TIMEOUT_SECONDS / _CHECKS_PER_TIMEOUT, self._check_timeout)

    def _evict_idle_connection(self) -> None:
        idle_connections = [
            connection
            for connection in self.connections
            if isinstance(connection, TimeoutProtocol) and connection._is_waiting_for_client
        ]
        if idle_connections:
            min(idle_connections, key=lambda connection: connection._last_activity)._abort_connection()
        else:
            # Makes uvicorn answer 503 on this connection. A server-wide `limit_concurrency` would
            # also count the request tasks of evicted connections, which end a moment later.
            self.limit_concurrency = 0

    def _abort_connection(self) -> None:
        if self.conn.our_state is h11.SEND_RESPONSE:
            self.transport.write(_TIMEOUT_RESPONSE)
        self.connections.discard(self)
        self.transport.abort()  # close() would wait for the client to read

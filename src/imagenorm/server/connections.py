"""Keeps slow clients from holding the server's memory and sockets."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

from aiohttp import web

from imagenorm.server.limits import Limits, Refusal, too_large, unavailable

IDLE_SECONDS = 65  # Between requests: longer than the 60 s for which load balancers reuse a connection.
MAX_CONNECTIONS = 900  # Under the usual 1,024 files of a process.
SLOWEST_RATE = 64 << 10  # Bytes a second, on average, after the first `timeout` seconds.
_SMALL_BYTES, _RESERVE_BYTES = 4 << 20, 64 << 20  # Large bodies that wait in a queue leave room for small ones.
_PIECE_BYTES = 256 << 10


@dataclasses.dataclass(eq=False)
class Transfer:
    """The transfer of a request's body and then its response. While it waits for the client, `stop` can end it."""

    size: int = 0
    connection: web.RequestHandler | None = None
    stop: Callable[[Refusal], None] | None = None
    started: float = 0
    moved: float = 0  # When bytes last came or went.
    passed: int = 0

    def begin(self, connection: web.RequestHandler, stop: Callable[[Refusal], None]) -> None:
        self.connection, self.stop, self.passed = connection, stop, 0
        self.started = self.moved = time.monotonic()

    def advance(self, count: int) -> None:
        self.passed, self.moved = self.passed + count, time.monotonic()


class Connections:
    """The open connections and their transfers, kept within limits. Every method runs on the event loop."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._held = limits, 0
        self._transfers: set[Transfer] = set()
        # Connections that owe a request's headers, the longest waiting first, with their deadlines.
        self._waiting: dict[web.RequestHandler, float] = {}

    def accept(self, server: web.Server) -> web.RequestHandler:
        """Accepts a connection. At the limit, it first drops the one that has kept the server waiting longest."""
        if len(self._waiting) + len(self._transfers) >= MAX_CONNECTIONS:
            self._forget_closed()
        if len(self._waiting) + len(self._transfers) >= MAX_CONNECTIONS:
            slow = min((x for x in self._transfers if x.stop), key=lambda x: x.started, default=None)
            if slow and slow.connection and len(self._transfers) > len(self._waiting):
                self._release(slow)
                _abort(slow.connection)  # After an answer, its socket would stay open for the rest of the upload.
            elif self._waiting:
                self._close(next(iter(self._waiting)))
        connection = server()
        self._waiting[connection] = time.monotonic() + self._limits.timeout
        return connection

    @contextlib.contextmanager
    def busy(self, connection: web.RequestHandler) -> Iterator[None]:
        """Exempts a connection from the idle deadline while one of its requests is handled."""
        self._waiting.pop(connection, None)
        try:
            yield
        finally:
            self._waiting[connection] = time.monotonic() + IDLE_SECONDS

    @contextlib.contextmanager
    def transfer(self) -> Iterator[Transfer]:
        transfer = Transfer()
        self._transfers.add(transfer)
        try:
            yield transfer
        finally:
            self._release(transfer)

    def hold(self, transfer: Transfer, size: int) -> None:
        """Counts `size` bytes for a transfer. If memory is short, it drops the slow client that has held most."""
        if transfer not in self._transfers:
            return
        self._held, transfer.size = self._held + size - transfer.size, size
        room, now = self._limits.held_bytes + _RESERVE_BYTES * (size <= _SMALL_BYTES), time.monotonic()
        while self._held > room and transfer in self._transfers:
            slow = [other for other in self._transfers if other.stop and other.size]
            worst = max(slow, key=lambda other: other.size * (now - other.started), default=transfer)
            self._end(worst, unavailable("The server holds too many bytes of other requests"))

    async def read(self, request: web.Request, transfer: Transfer) -> bytes:
        """Reads a request's body. A refusal leaves the stream intact, so aiohttp reads on and can still answer."""
        receiving = asyncio.create_task(self._receive(request, transfer))
        refusals: list[Refusal] = []

        def stop(refusal: Refusal) -> None:
            refusals.append(refusal)
            receiving.cancel()

        transfer.begin(request.protocol, stop)
        try:
            return await receiving
        except asyncio.CancelledError:
            if refusals:
                raise refusals.pop() from None
            raise

    async def _receive(self, request: web.Request, transfer: Transfer) -> bytes:
        """Returns a request's body, counting it against the memory limit as it comes. Refuses one too large."""
        limit = self._limits.request_bytes
        pieces: list[bytes] = []
        try:
            while max(request.content_length or 0, transfer.passed) <= limit:
                piece = await request.content.readany()
                if not piece:
                    transfer.stop = None
                    return b"".join(pieces)
                if pieces and len(pieces[-1]) < 4096:  # A body that comes byte by byte would take 40 times its size.
                    pieces[-1] += piece
                else:
                    pieces.append(piece)
                transfer.advance(len(piece))
                self.hold(transfer, transfer.passed)
        finally:
            pieces.clear()  # A traceback would keep them.
        raise too_large(f"The request is over the limit of {limit:,} bytes. Send less, or raise --max-request-bytes.")

    async def write(
        self, request: web.Request, transfer: Transfer, body: bytes, headers: dict[str, str]
    ) -> web.StreamResponse:
        if len(body) <= _PIECE_BYTES // 4:  # It goes into the socket's buffer without a wait.
            return web.Response(body=body, headers=headers)
        response = web.StreamResponse(headers=headers)
        response.content_length = len(body)
        transfer.begin(request.protocol, lambda _: _abort(request.protocol))
        self.hold(transfer, len(body))
        await response.prepare(request)
        for start in range(0, len(body), _PIECE_BYTES):
            await response.write(memoryview(body)[start : start + _PIECE_BYTES])
            transfer.advance(_PIECE_BYTES)
        await response.write_eof()
        return response

    async def drop_late_clients(self) -> None:
        """Keeps closing the connections whose headers are overdue, and ending transfers that stall or crawl."""
        timeout, pause = self._limits.timeout, min(self._limits.timeout / 10, 0.5)
        while True:
            before = time.monotonic()
            await asyncio.sleep(pause)
            # Time in which the server itself did not listen is not held against a client.
            now = min(time.monotonic(), before + 2 * pause)
            self._forget_closed()
            for connection in [connection for connection, deadline in self._waiting.items() if deadline < now]:
                self._close(connection)
            for transfer in [transfer for transfer in self._transfers if transfer.stop]:
                if now - timeout > min(transfer.moved, transfer.started + transfer.passed / SLOWEST_RATE):
                    message = (
                        f"The request stalled for {timeout:g} s, or came at under {SLOWEST_RATE:,} bytes a second. "
                        "Send it again, or raise --timeout."
                    )
                    self._end(transfer, Refusal(HTTPStatus.REQUEST_TIMEOUT, message))

    @property
    def is_busy(self) -> bool:
        return bool(self._transfers)

    def stop_uploads(self) -> None:
        """Ends the transfers that have stalled, so that shutdown need not wait for them."""
        now = time.monotonic()
        for transfer in [x for x in self._transfers if x.stop and now - x.moved > 0.5]:
            self._end(transfer, unavailable("The server is stopping"))

    def _end(self, transfer: Transfer, refusal: Refusal) -> None:
        """Ends a transfer with a refusal: through its `stop` if it waits for the client, or else by raising."""
        stop = transfer.stop
        self._release(transfer)
        if stop is None:
            raise refusal
        stop(refusal)

    def _release(self, transfer: Transfer) -> None:
        self._transfers.discard(transfer)
        self._held, transfer.size, transfer.stop = self._held - transfer.size, 0, None

    def _forget_closed(self) -> None:
        # A connection has no transport for a moment after it is accepted, too.
        fresh = time.monotonic() + self._limits.timeout
        self._waiting = {x: due for x, due in self._waiting.items() if x.transport or fresh - 1 < due <= fresh}

    def _close(self, connection: web.RequestHandler) -> None:
        del self._waiting[connection]
        _abort(connection)


def _abort(connection: web.RequestHandler) -> None:
    if connection.transport is not None:
        connection.transport.abort()

"""Limits what one request may ask for, and how much work runs at once (docs/serving.md lists every figure)."""

import asyncio
import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import TypeVar

from imagenorm.errors import ImagenormError

T = TypeVar("T")

# Past any of these a request is large, and runs in a lane of its own.
LARGE_PIXELS = 1 << 24
LARGE_VALUES = 1 << 20
LARGE_ANSWER_BYTES = 32 << 20

QUEUE_SECONDS = 30
STOP_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Limits:
    request_bytes: int
    instances: int
    pixels: int
    timeout: float  # The seconds for which a client may keep the server waiting.

    @property
    def held_bytes(self) -> int:
        """The most bytes that all requests and responses in flight may hold together, and so any one response."""
        return max(4 * self.request_bytes, 256 << 20)

    @property
    def json_lists(self) -> int:
        """The most lists that a request's JSON may have. Each takes two bytes to send and about eighty to hold."""
        return self.held_bytes // 32


class Refusal(ImagenormError):
    """An error with its own HTTP status. Any other `ImagenormError` is answered with 400."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def too_large(message: str) -> Refusal:
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)


def unavailable(reason: str) -> Refusal:
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"{reason}. Try again shortly.")


class Lane:
    """A few threads, and a queue for them that is bounded in length and in time."""

    def __init__(self, title: str, *, threads: int, queue: int) -> None:
        self._title, self._queue, self._waiting = title, queue, 0
        self._pool, self._free = ThreadPoolExecutor(threads), asyncio.Semaphore(threads)

    async def run(self, work: Callable[[], T]) -> T:
        await (self._wait() if self._free.locked() else self._free.acquire())
        running = asyncio.get_running_loop().run_in_executor(self._pool, work)
        running.add_done_callback(lambda _: self._free.release())
        return await asyncio.shield(running)  # A thread goes on when its client leaves, and so keeps its place.

    async def _wait(self) -> None:
        if self._waiting >= self._queue:
            message = f"{self._queue} {self._title} are waiting already. Try again shortly."
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, message)
        self._waiting += 1
        try:
            await asyncio.wait_for(self._free.acquire(), QUEUE_SECONDS)
        except asyncio.TimeoutError:
            raise unavailable(f"The request waited {QUEUE_SECONDS} s behind other {self._title}") from None
        finally:
            self._waiting -= 1

"""Runs an export on KServe's model server."""

import asyncio
import importlib
import logging
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import kserve
import tensorflow as tf
from kserve.errors import InvalidInput
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.model_repository_extension import ModelRepositoryExtension
from kserve.protocol.rest.server import RESTServer
from starlette.responses import JSONResponse

from imagenorm.errors import ImagenormError
from imagenorm.serving import rest, versions
from imagenorm.threads import core_count


class _Model(kserve.Model):
    def __init__(self, name: str, folder: str, max_instances: int) -> None:
        super().__init__(name)
        self._loaded, self._max_instances = tf.saved_model.load(folder), max_instances
        self._pool = ThreadPoolExecutor(core_count())  # Off the event loop, so that health checks get through.
        self.ready = True

    def validate(self, payload: Any) -> Any:
        return payload  # `rest.predict` does it, for any JSON value.

    async def predict(self, payload: Any, headers: Any = None) -> dict[str, Any]:
        work = self._pool.submit(rest.predict, self._loaded.signatures, payload, max_instances=self._max_instances)
        try:
            return await asyncio.wrap_future(work)
        except ImagenormError as error:
            raise InvalidInput(str(error)) from None


class _FixedRepository(ModelRepositoryExtension):
    """KServe would let any client unload the model."""

    async def load(self, model_name: str) -> None:
        raise InvalidInput("This server has one fixed model. Restart it to change that.")

    unload = load


class _SizeLimit:
    """Answers 413 instead of holding a body that is too large, declared or chunked."""

    def __init__(self, app: Any, limit: int) -> None:
        self._app, self._limit = app, limit

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        pieces, size, more = [], 0, True
        while more:  # To the end, or the client would see a reset and not the answer.
            message = await receive()
            size, more = size + len(message.get("body", b"")), message.get("more_body", False)
            if size <= self._limit:
                pieces.append(message.get("body", b""))
        if size > self._limit:
            error = f"The request is over the limit of {self._limit:,} bytes. Send less, or raise --max-request-bytes."
            return await JSONResponse({"error": error}, 413)(scope, receive, send)
        waiting = [{"type": "http.request", "body": b"".join(pieces)}]

        async def replay() -> Any:
            return waiting.pop() if waiting else await receive()

        await self._app(scope, replay, send)


def _application() -> Any:
    arguments, sys.argv = sys.argv, sys.argv[:1]  # KServe parses them as it loads.
    try:
        return importlib.import_module("kserve.model_server").app
    finally:
        sys.argv = arguments


def serve(folder: str, *, name: str, host: str, port: int, max_request_bytes: int, max_instances: int) -> None:
    """Serves the newest version until the process is told to stop."""
    version = versions.find_model(folder)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ImagenormError(f"Cannot listen on {host}, port {port} ({error}). Choose another with --port.") from None
    with listener:
        repository = kserve.ModelRepository()
        repository.update(_Model(name, version, max_instances))
        app = _SizeLimit(_application(), max_request_bytes)
        server = RESTServer(app, DataPlane(repository), _FixedRepository(repository), port)
        address = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        logging.getLogger("imagenorm").info("Serving %s at http://%s/v1/models/%s:predict", version, address, name)
        server.run([listener])

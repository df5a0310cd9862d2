"""Maps the HTTP routes of the v1 and v2 protocols, `/metrics` and `/statistics` to the service."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from aiohttp import web
from prometheus_client.exposition import choose_encoder

from imagenorm.errors import ImagenormError
from imagenorm.server import tensors, v1, v2
from imagenorm.server.connections import Connections
from imagenorm.server.model import Model
from imagenorm.server.service import Service, client_name, status_of

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_JSON = "application/json"


def application(service: Service, connections: Connections) -> web.Application:
    """Builds the aiohttp application, with every route of both protocols."""
    routes, name = _Routes(service, connections), service.name
    app = web.Application(middlewares=[routes.guard])
    for path, document in {
        "/": {"status": "alive"},
        "/v1/models": {"models": [name]},
        "/v2": v2.SERVER,
        "/v2/models": {"models": [name]},
        "/v2/health/live": {"live": True},
        "/v2/health/ready": {"ready": True},
    }.items():
        app.router.add_get(path, partial(_constant, document))
    app.router.add_get("/metrics", routes.metrics)
    app.router.add_post("/v2/repository/models/{name}/{action:(?:un)?load}", _refuse_loading)
    for model in ("models/{name:[^/]+}", "models/{name:[^/]+}/versions/{version:[^/:]+}"):
        app.router.add_post(f"/v1/{model}:predict", routes.predict)
        app.router.add_post(f"/v2/{model}/infer", routes.predict)
        app.router.add_get(f"/v1/{model}/statistics", routes.statistics)
        for path, describe in {
            f"/v1/{model}": v1.status,
            f"/v1/{model}/metadata": v1.metadata,
            f"/v2/{model}": v2.metadata,
            f"/v2/{model}/ready": lambda name, _: {"name": name, "ready": True},
        }.items():
            app.router.add_get(path, partial(routes.describe, describe))
    return app


async def _constant(document: Any, request: web.Request) -> web.Response:
    return web.json_response(document)


async def _refuse_loading(request: web.Request) -> web.Response:
    raise ImagenormError("Clients cannot load or unload a model. The server follows the newest version in its folder.")


class _Routes:
    def __init__(self, service: Service, connections: Connections) -> None:
        self._service, self._connections = service, connections

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Runs a route's handler, and answers every error as {"error": ...}."""
        with self._connections.busy(request.protocol):
            try:
                response = await handler(request)
            except ConnectionError:
                raise
            except web.HTTPException as error:
                message = f"{error.reason}. Predictions are a POST to /v1/models/{self._service.name}:predict."
                return web.json_response({"error": message}, status=error.status)
            except web.RequestPayloadError:
                response = _error(HTTPStatus.BAD_REQUEST, "The body's chunks are malformed.")
            except Exception as error:
                response = _error(*status_of(error))
                error.__traceback__ = None  # Its frames hold the body, in a cycle that only the collector would free.
            if request.method == "POST":
                self._service.metrics.count(response.status)
            if not request.content.is_eof():
                response.force_close()
            return response

    def _model(self, request: web.Request) -> Model:
        return self._service.find(request.match_info["name"], request.match_info.get("version"))

    async def describe(self, describe: Callable[[str, Model], Any], request: web.Request) -> web.Response:
        return web.json_response(describe(self._service.name, self._model(request)))

    async def statistics(self, request: web.Request) -> web.Response:
        self._model(request)
        return web.Response(text=await asyncio.to_thread(self._service.statistics), content_type=_JSON)

    async def metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        body = await asyncio.to_thread(encode, self._service.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": content_type})

    async def predict(self, request: web.Request) -> web.StreamResponse:
        """Answers both a v1 `:predict` and a v2 `infer`."""
        service, model, is_v2 = self._service, self._model(request), request.path.startswith("/v2")
        client = client_name(request.remote, request.headers.get("User-Agent"))
        with self._connections.transfer() as transfer:
            json_length = request.headers.get(v2.JSON_LENGTH) if is_v2 else None
            text, binary = v2.split_body(await self._connections.read(request, transfer), json_length)
            parse = partial(v2.parse, text, binary, service.name) if is_v2 else partial(v1.parse, text)
            answer = await service.answer(model, parse, client, is_long=tensors.is_long(text))
            del text, binary, parse
            headers = {"Content-Type": _JSON}
            if answer.json_length is not None:
                headers = {"Content-Type": "application/octet-stream", v2.JSON_LENGTH: str(answer.json_length)}
            return await self._connections.write(request, transfer, answer.body, headers)


def _error(status: HTTPStatus, message: str) -> web.Response:
    is_temporary = status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
    return web.json_response({"error": message}, status=status, headers={"Retry-After": "1"} if is_temporary else None)

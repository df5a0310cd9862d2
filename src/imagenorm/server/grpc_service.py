"""Serves KServe's v2 protocol over gRPC."""

import asyncio
import functools
import time
import urllib.parse
import uuid
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import grpc
import numpy as np
from google.protobuf.message import DecodeError
from open_inference.grpc import protocol as messages

from imagenorm.core.moments import Array
from imagenorm.errors import ImagenormError
from imagenorm.server import tensors, v2
from imagenorm.server.connections import IDLE_SECONDS, MAX_CONNECTIONS, Connections
from imagenorm.server.limits import LARGE_VALUES, Limits, Refusal, unavailable
from imagenorm.server.model import Model
from imagenorm.server.service import Service, client_name, status_of

# gRPC shows nothing of a message until it is whole, so each that is arriving may be of the largest size.
_ARRIVING = 8
_PATIENCE_SECONDS = 1  # How long an arriving message keeps its place while others wait for one.
_CONTENTS = {
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    **{name: f"{name.lower()}_contents" for name in ("BOOL", "INT64", "UINT64", "FP32", "FP64", "BYTES")},
}
_CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    HTTPStatus.REQUEST_TIMEOUT: grpc.StatusCode.DEADLINE_EXCEEDED,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.TOO_MANY_REQUESTS: grpc.StatusCode.UNAVAILABLE,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    HTTPStatus.INTERNAL_SERVER_ERROR: grpc.StatusCode.INTERNAL,
}


async def start(service: Service, connections: Connections, host: str, port: int) -> tuple[Any, int]:
    """Starts the gRPC server, and returns it with its port. `host` is written as in a URL, with IPv6 in brackets."""
    methods = _Methods(service, connections)
    answers: dict[str, Callable[[Any], dict[str, Any]]] = {
        "ServerLive": lambda _: {"live": True},
        "ServerReady": lambda _: {"ready": True},
        "ServerMetadata": lambda _: v2.SERVER,
        "ModelReady": lambda request: {"ready": bool(service.find(request.name, request.version))},
        "ModelMetadata": lambda request: v2.metadata(service.name, service.find(request.name, request.version)),
    }
    handlers = {name: functools.partial(methods.describe, name, answer) for name, answer in answers.items()}
    # A stream of one message is the same on the wire, and lets the server decide when and how long to read.
    method_handlers = {
        name: grpc.stream_unary_rpc_method_handler(methods.guard(handler))
        for name, handler in {**handlers, "ModelInfer": methods.infer}.items()
    }
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("inference.GRPCInferenceService", method_handlers)],
        options=[
            ("grpc.max_receive_message_length", min(service.limits.request_bytes, 2**31 - 1)),
            ("grpc.so_reuseport", 0),  # Or two servers would share a port unawares.
            ("grpc.max_connection_idle_ms", IDLE_SECONDS * 1000),
            ("grpc.server_handshake_timeout_ms", int(service.limits.timeout * 1000)),
            ("grpc.http2.bdp_probe", 0),  # Or it would take in megabytes of each message that waits its turn.
        ],
        maximum_concurrent_rpcs=MAX_CONNECTIONS,
    )
    try:
        port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError:
        raise ImagenormError(f"Cannot listen on {host}, port {port}. Choose another with --grpc-port.") from None
    await server.start()
    return server, port


class _Methods:
    def __init__(self, service: Service, connections: Connections) -> None:
        self._service, self._connections = service, connections
        self._arriving: dict[asyncio.Future[Any], float] = {}

    def guard(self, method: Any) -> Any:
        """Wraps a method in a handler that reads its message within the limits, and turns errors into status codes."""

        async def handle(_: Any, context: Any) -> Any:
            try:
                return await method(await self._read(context), context)
            except DecodeError:
                status, message = HTTPStatus.BAD_REQUEST, "The message is not one of KServe's v2 protocol."
            except Exception as error:
                status, message = status_of(error)
                error.__traceback__ = None  # Its frames hold the message, in a cycle.
            self._service.metrics.count(status)
            context.set_code(_CODES[status])
            context.set_details(message)
            return b""

        return handle

    async def _read(self, context: Any) -> bytes:
        """Reads a call's message within the timeout. If too many are arriving, it cancels the oldest slow one."""
        while len(self._arriving) >= _ARRIVING:
            oldest, since = next(iter(self._arriving.items()))
            if time.monotonic() - since > _PATIENCE_SECONDS:
                oldest.cancel()
            await asyncio.sleep(0.01)
        timeout, reading = self._service.limits.timeout, asyncio.ensure_future(context.read())
        self._arriving[reading] = time.monotonic()
        try:
            await asyncio.wait([reading], timeout=timeout)
            if reading.cancelled():
                raise unavailable("The message came too slowly while others waited")
            if not reading.done():
                raise Refusal(HTTPStatus.REQUEST_TIMEOUT, f"The message took over {timeout:g} s. Raise --timeout.")
            if reading.result() is grpc.aio.EOF:
                raise ImagenormError("No message came.")
            return reading.result()
        finally:
            del self._arriving[reading]
            reading.cancel()

    async def describe(self, name: str, answer: Callable[[Any], dict[str, Any]], data: bytes, context: Any) -> bytes:
        request = getattr(messages, f"{name}Request").FromString(data)
        return getattr(messages, f"{name}Response")(**answer(request)).SerializeToString()

    async def infer(self, data: bytes, context: Any) -> bytes:
        with self._connections.transfer() as transfer:
            self._connections.hold(transfer, len(data))
            request = messages.ModelInferRequest.FromString(data)
            model = self._service.find(request.model_name, request.model_version)
            address = urllib.parse.unquote(context.peer()).partition(":")[2].rpartition(":")[0]
            client = client_name(address, dict(context.invocation_metadata()).get("user-agent"))
            is_long = sum(len(values) for x in request.inputs for _, values in x.contents.ListFields()) > LARGE_VALUES
            parse = functools.partial(_parse, request, self._service.name)
            answer = await self._service.answer(model, parse, client, is_long=is_long)
        self._service.metrics.count(HTTPStatus.OK)
        return answer.body


def _parse(request: Any, name: str, model: Model, limits: Limits) -> tensors.Call:
    raw = list(request.raw_input_contents)
    if raw and len(raw) != len(request.inputs):
        raise ImagenormError("raw_input_contents should have an entry for every input, or be empty.")
    sent = [
        v2.Input(item.name, item.datatype, list(item.shape), raw[index] if raw else _contents(item))
        for index, item in enumerate(request.inputs)
    ]
    chosen = request.parameters["signature_name"].string_param if "signature_name" in request.parameters else None
    wanted = list(dict.fromkeys(item.name for item in request.outputs))
    signature, inputs = v2.match_signature(sent, chosen, wanted, model, limits)
    head = {"model_name": name, "model_version": model.version, "id": request.id or str(uuid.uuid4())}
    encode = functools.partial(_encode, head, wanted or list(signature.outputs), bool(raw))
    return tensors.Call(signature, inputs, encode, answers_in_json=False)


def _contents(item: Any) -> Any:
    if item.datatype == "FP16":
        raise ImagenormError(f"{item.name:.80}: FP16 has no field of its own. Send it in raw_input_contents.")
    values = getattr(item.contents, _CONTENTS.get(item.datatype, "bytes_contents"))
    return list(values) if item.datatype == "BYTES" else np.array(values)


def _encode(head: dict[str, Any], names: list[str], came_raw: bool, outputs: dict[str, Array]) -> tensors.Answer:
    """Serializes a response. Outputs are raw if the inputs were, or if typed fields would be slow or lack the dtype."""
    described = [v2.describe_output(name, outputs[name]) for name in names]
    is_raw = came_raw or any(entry["datatype"] == "FP16" or len(row) > LARGE_VALUES for entry, row in described)
    response = messages.ModelInferResponse(**head)
    for entry, values in described:
        output = response.outputs.add(**entry)
        if is_raw:
            response.raw_output_contents.append(v2.to_raw(values))
        else:
            getattr(output.contents, _CONTENTS[entry["datatype"]]).extend(values.tolist())
    return tensors.Answer(response.SerializeToString())

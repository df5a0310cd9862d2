"""Starts the server, keeps it on the newest version, and stops it."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket

import tensorflow as tf
from aiohttp import web

from imagenorm.errors import ImagenormError
from imagenorm.server import routes
from imagenorm.server.connections import IDLE_SECONDS, Connections
from imagenorm.server.limits import STOP_SECONDS, Limits
from imagenorm.server.service import THREADS, Service
from imagenorm.server.traffic import MEASURE_SECONDS
from imagenorm.server.updates import Updates

_log = logging.getLogger("imagenorm")
_DECODING_THREADS = 8  # As many files of one request as the graph decodes at once.


def serve(
    folder: str, *, name: str, host: str, port: int, grpc_port: int | None, limits: Limits, monitored: bool
) -> signal.Signals:
    """Serves until the process is told to stop, and returns the signal. Threads may still be at work then."""
    updates = Updates(folder, monitored=monitored)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ImagenormError(f"Cannot listen on {host}, port {port} ({error}). Choose another with --port.") from None
    # By default there is a thread for each core, and one request's files could take them all.
    with contextlib.suppress(RuntimeError):  # TensorFlow has run in this process already.
        tf.config.threading.set_inter_op_parallelism_threads(_DECODING_THREADS + THREADS)
    with listener:
        service = Service(name, updates.load(), limits, monitored=monitored)
        loop = asyncio.new_event_loop()  # asyncio.run would wait for a version that is being loaded.
        url_host = f"[{host}]" if ":" in host else host
        return loop.run_until_complete(_run(service, updates, listener, url_host, grpc_port))


async def _run(
    service: Service, updates: Updates, listener: socket.socket, host: str, grpc_port: int | None
) -> signal.Signals:
    """Listens for HTTP and gRPC until SIGTERM or SIGINT, lets requests finish, and returns the signal."""
    loop, connections = asyncio.get_running_loop(), Connections(service.limits)
    signals: asyncio.Queue[signal.Signals] = asyncio.Queue()
    runner = web.AppRunner(
        routes.application(service, connections),
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        keepalive_timeout=IDLE_SECONDS,
        lingering_time=service.limits.timeout,  # A refused upload is read on, or its client would miss the answer.
        read_bufsize=64 << 10,
        shutdown_timeout=STOP_SECONDS,
    )
    await runner.setup()
    grpc_server, grpc_note = None, ""
    if grpc_port is not None:
        from imagenorm.server import grpc_service

        grpc_server, grpc_port = await grpc_service.start(service, connections, host, grpc_port)
        grpc_note = f" and by gRPC at {host}:{grpc_port}"
    handlers = runner.server
    assert handlers is not None
    http = await loop.create_server(lambda: connections.accept(handlers), sock=listener, backlog=128)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signals.put_nowait, number)
    url = f"http://{host}:{listener.getsockname()[1]}/v1/models/{service.name}:predict"
    _log.info("Serving %s at %s%s", service.model.folder, url, grpc_note)
    _log_missing_statistics(service)
    loops = connections.drop_late_clients(), _measure_traffic(service), _follow_versions(service, updates)
    chores = [asyncio.create_task(chore) for chore in loops]

    received = await signals.get()
    http.close()
    for chore in chores:
        chore.cancel()
    closing = [asyncio.ensure_future(grpc_server.stop(STOP_SECONDS))] if grpc_server else []
    deadline = loop.time() + STOP_SECONDS
    # aiohttp's own shutdown would stop reading the uploads that are about to finish.
    while connections.is_busy and loop.time() < deadline and signals.empty():
        connections.stop_uploads()
        await asyncio.sleep(0.05)
    await asyncio.wait([asyncio.ensure_future(asyncio.sleep(0.1)), *closing], timeout=0.5)  # For the last answers.
    return received


async def _measure_traffic(service: Service) -> None:
    while True:
        await asyncio.sleep(MEASURE_SECONDS)
        for traffic in service.traffic.values():
            await asyncio.to_thread(traffic.measure)
        service.alerts.update()


async def _follow_versions(service: Service, updates: Updates) -> None:
    while True:
        await asyncio.sleep(updates.seconds)
        if model := await asyncio.to_thread(updates.newer):
            await asyncio.to_thread(service.switch_to, model)
            await asyncio.to_thread(gc.collect)  # A loaded model is full of cycles.
            _log.info("Now serving %s", service.model.folder)
            _log_missing_statistics(service)


def _log_missing_statistics(service: Service) -> None:
    for traffic in service.traffic.values():
        if traffic.feature.training is None:
            _log.info(
                "%s: the export has no training statistics of the whole decoded image, so traffic is measured but "
                "not compared.",
                traffic.feature.name,
            )

"""The `imagenorm serve` command, which serves a pushed model over HTTP, and optionally over gRPC."""

import argparse
import math
import os
import signal
import sys
from typing import TextIO

from imagenorm import extras
from imagenorm.cli.options import check_exists
from imagenorm.errors import ImagenormError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run's output, a folder of versions, or one version")
    parser.add_argument("--port", type=int, default=8501)
    parser.add_argument("--grpc-port", type=int, metavar="PORT", help="also speak KServe's v2 protocol over gRPC")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--name", default="imagenorm", help="the model's name in URLs")
    parser.add_argument("--max-request-bytes", type=int, default=64 << 20, metavar="N", help="(64 MiB)")
    parser.add_argument("--max-instances", type=int, default=1024, metavar="N", help="in one request (1024)")
    parser.add_argument(
        "--max-request-pixels", type=int, default=128_000_000, metavar="N", help="of all its images (128 million)"
    )
    parser.add_argument("--timeout", type=float, default=10, metavar="SECONDS", help="for a client that stalls (10)")
    parser.add_argument("--no-statistics", action="store_true", help="do not measure the pixels that are sent")


def run(options: argparse.Namespace, out: TextIO) -> None:
    """Checks the limits and serves until a signal comes. It then ends the process, and does not return."""
    for name in ("max_request_bytes", "max_instances", "max_request_pixels", "timeout"):
        if not 0 < getattr(options, name) < math.inf:
            raise ImagenormError(f"--{name.replace('_', '-')} should be above 0, but is {getattr(options, name)}.")
    if not 0 <= (options.grpc_port or 0) < 1 << 16:
        raise ImagenormError(f"--grpc-port should be from 0 to 65535, but is {options.grpc_port}.")
    check_exists(options.folder)
    extras.require("serve")
    from imagenorm.server.limits import Limits
    from imagenorm.server.main import serve

    received = serve(
        options.folder,
        name=options.name,
        host=options.host,
        port=options.port,
        grpc_port=options.grpc_port,
        limits=Limits(options.max_request_bytes, options.max_instances, options.max_request_pixels, options.timeout),
        monitored=not options.no_statistics,
    )
    sys.stderr.flush()
    os._exit(130 if received == signal.SIGINT else 0)  # Python would wait for threads, which cannot be interrupted.

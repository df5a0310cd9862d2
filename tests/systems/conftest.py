import contextlib
import shutil
import socket
import subprocess
import time

import psutil
import pytest


@pytest.fixture(scope="session")
def private_network():
    """Stops a test whose programs listen on every interface, unless loopback is the only one."""
    up = [name for name, interface in psutil.net_if_stats().items() if interface.isup]
    assert up == ["lo"], "Run this with `make test-systems`, which gives it a network namespace of its own."


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def listening():
    """Runs a server until the block ends, and waits until its port answers."""

    @contextlib.contextmanager
    def start(line, port, **options):
        assert shutil.which(line[0]), f"{line[0]} is not on PATH; docs/architecture.md says where to get it"
        with subprocess.Popen(list(map(str, line)), **options) as server:
            try:
                while server.poll() is None:
                    with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.1)
                assert server.poll() is None
                yield server
            finally:
                server.terminate()

    return start

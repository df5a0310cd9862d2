"""A real MinIO and an emulator of Google Cloud Storage, on loopback."""

import contextlib
import os
import socket
import socketserver
import sys
import threading

import fsspec
import pytest
import tensorflow as tf

from helpers import command, needs_tfx, strict_json

pytestmark = pytest.mark.systems
KEYS = {"key": "imagenorm", "secret": "only-for-tests"}
GCS = """
import sys, threading
from gcp_storage_emulator.server import create_server
create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="bucket").start()
threading.Event().wait()
"""


def environment(**variables):
    return {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")} | variables


def at(port):
    keys = {"AWS_ACCESS_KEY_ID": KEYS["key"], "AWS_SECRET_ACCESS_KEY": KEYS["secret"]}
    return environment(AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", **keys)


@pytest.fixture(scope="module")
def minio(tmp_path_factory, photos, listening, free_port):
    port = free_port()
    settings = environment(
        MINIO_ROOT_USER=KEYS["key"], MINIO_ROOT_PASSWORD=KEYS["secret"], MINIO_UPDATE="off", MINIO_BROWSER="off"
    )
    with listening(
        ["minio", "server", "--address", f"127.0.0.1:{port}", tmp_path_factory.mktemp("minio")], port, env=settings
    ):
        store = fsspec.filesystem("s3", endpoint_url=f"http://127.0.0.1:{port}", use_listings_cache=False, **KEYS)
        store.mkdir("bucket")
        store.put(str(photos), "bucket/photos", recursive=True)
        yield store, port


@pytest.fixture(scope="module")
def s3(minio):
    return minio[0], at(minio[1])


@pytest.fixture(scope="module")
def gs(photos, listening, free_port):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with listening([sys.executable, "-c", GCS, port], port):
        from gcsfs.core import GCSFileSystem

        store = GCSFileSystem(token="anon", endpoint_url=url, use_listings_cache=False)
        for path in photos.glob("*/*/*"):
            store.pipe_file(f"bucket/photos/{path.relative_to(photos)}", path.read_bytes())
        yield store, environment(STORAGE_EMULATOR_HOST=url, FSSPEC_GS_TOKEN="anon", FSSPEC_GCS_TOKEN="anon")


@needs_tfx
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_run_from_and_to_a_bucket_pushes_a_model_that_loads(scheme, request, run, photos, tmp_path):
    store, variables = request.getfixturevalue(scheme)
    variables |= {"XDG_CACHE_HOME": str(tmp_path)}
    data, out = (f"{scheme}://bucket/{name}" for name in ("photos", "out"))
    done = command("run", data, "--out", out, "--size", 32, "--epochs", 6, env=variables)
    assert done.returncode == 0, done.stderr[-3000:]
    assert strict_json(store.cat_file("bucket/out/statistics.json")) == strict_json(
        (run / "statistics.json").read_text()
    )
    for name in store.find("bucket/out/serving_model/1"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(store.cat_file(name))
    serve = tf.saved_model.load(tmp_path / "bucket/out/serving_model/1").signatures["serving_default"]
    assert serve(image_bytes=[(photos / "val/flower/01.jpeg").read_bytes()])["label"].numpy().tolist() == [b"flower"]
    assert command("predict", out, data, "--split", "eval", env=variables).stdout.count("\n") == 25


@contextlib.contextmanager
def faulty_link(port, fails):
    """Passes requests on to a port, and drops the connection of each for which `fails` is true."""

    class Link(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as store, contextlib.suppress(OSError):
                threading.Thread(target=self.answer, args=[store], daemon=True).start()
                while (sent := self.request.recv(1 << 16)) and not fails(sent):
                    store.sendall(sent)
                self.request.shutdown(socket.SHUT_RDWR)

        def answer(self, store):
            with contextlib.suppress(OSError):
                while answer := store.recv(1 << 16):
                    self.request.sendall(answer)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Link) as link:
        link.daemon_threads = True
        threading.Thread(target=link.serve_forever, daemon=True).start()
        yield link.server_address[1]
        link.shutdown()


def test_a_passing_fault_is_retried_and_a_lasting_one_is_no_bad_record(minio, photos):
    dropped = set()

    def once(sent):
        line = sent.partition(b"\r\n")[0]
        is_new = line.startswith(b"GET") and b"/03.jpeg" in line and line not in dropped
        dropped.update([line] * is_new)
        return is_new

    with faulty_link(minio[1], once) as port:
        done = command("stats", "s3://bucket/photos", "--split", "all", "--skip-bad", "--json", env=at(port))
    assert len(dropped) == 4 and done.stdout == command("stats", photos, "--split", "all", "--json").stdout, done.stderr
    with faulty_link(minio[1], lambda sent: b"flower/03.jpeg" in sent) as port:
        done = command("stats", "s3://bucket/photos", "--skip-bad", env=at(port) | {"AWS_MAX_ATTEMPTS": "1"})
    assert (done.returncode, done.stdout) == (2, "") and "Check the network" in done.stderr

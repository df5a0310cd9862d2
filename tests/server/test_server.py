"""The real server, over HTTP."""

import asyncio
import base64
import contextlib
import re
import shutil
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import imagenorm
from helpers import crops, encode, png_declaring, refusal
from servers import get, instances, post, served, stalled_upload, until

PHOTOS = [photo for name in ("temple", "flower") for photo in crops(name, 10)]
FILES = [encode(photo, "JPEG") for photo in PHOTOS]
LIMIT = 1_000_000


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Flatten(), keras.layers.Dense(2)])
    folder = tmp_path_factory.mktemp("models")
    for _ in range(2):
        version = imagenorm.export_model(
            model, imagenorm.fit(PHOTOS), folder, image=imagenorm.Image(size=32), classes=["a", "b"]
        )
    assert version == str(folder / "2")
    return folder, tf.saved_model.load(version)


@pytest.fixture(scope="module")
def server(export, tmp_path_factory):
    flags = ["--max-request-bytes", LIMIT, "--grpc-port", 0, "--timeout", 2]
    with served(export[0], tmp_path_factory.mktemp("server") / "log", *flags) as started:
        assert str(export[0] / "2") in started.log.read_text()
        yield started


@pytest.fixture
def url(server):
    return server.url


def own_answer(export, files):
    found = export[1].signatures["serving_default"](image_bytes=tf.constant(files))
    rows = zip(found["label"].numpy(), found["probabilities"].numpy().tolist(), strict=True)
    return {"predictions": [{"label": label.decode(), "probabilities": scores} for label, scores in rows]}


def test_predictions_are_the_saved_models_own(url, export):
    wanted = own_answer(export, FILES)
    assert post(url, instances(*FILES)) == (200, wanted)
    assert post(url, instances(*FILES), "application/x-www-form-urlencoded") == (200, wanted)  # curl's default
    assert post(url, {"instances": [{"image_bytes": item} for item in instances(*FILES)["instances"]]}) == (200, wanted)
    columns = post(url, {"inputs": instances(*FILES)["instances"]})[1]["outputs"]
    assert columns["label"] == [row["label"] for row in wanted["predictions"]]
    pixels = {"signature_name": "serve_pixels", "instances": [PHOTOS[0].tolist()]}
    assert post(url, pixels) == (200, own_answer(export, [encode(PHOTOS[0])]))


def test_base64_may_be_url_safe_unpadded_or_wrapped(url, export):
    files = [file for file in FILES if len(file) % 3][:3]
    url_safe = [text.decode() for text in tf.io.encode_base64(files).numpy()]
    assert all("-" in text and "_" in text and len(text) % 4 for text in url_safe)
    padded, wrapped = ([way(x).decode() for x in files] for way in (base64.urlsafe_b64encode, base64.encodebytes))
    for texts in (url_safe, padded, wrapped):
        assert post(url, {"instances": [{"b64": text} for text in texts]}) == (200, own_answer(export, files))


BAD = [
    (instances(FILES[0][:700]), 400, "cut off"),
    (instances(b""), 400, "empty"),
    (instances(png_declaring(60000, 60000)), 400, "60000 x 60000"),
    (instances(png_declaring(15800, 15800)), 413, "--max-request-pixels"),
    (instances(*[png_declaring(4000, 3000)] * 11), 413, "128,000,000 pixels"),
    (instances(bytes(LIMIT)), 413, "over the limit"),
    (instances(*[b""] * 2000), 400, "1 to 1024"),
    ({"instances": []}, 400, "1 to 1024"),
    ({"instances": [{"b64": "?"}]}, 400, "BASE64"),
    ({"instances": [[1, 2]]}, 400, "serve_pixels"),
    ({"instances": [{"picture": 1}]}, 400, "image_bytes"),
    ({"instances": [[1, 2]], "signature_name": "serve_pixels"}, 400, "shape"),
    ({"instances": [np.zeros((4, 4, 7), int).tolist()], "signature_name": "serve_pixels"}, 400, "7 channels"),
    ({"instances": [[[[0.5, 0.5, 0.5]]]], "signature_name": "serve_pixels"}, 400, "not uint8"),
    ({"instances": [1], "signature_name": "serve_pixel"}, 400, "Did you mean"),
    ([1, 2], 400, "instances"),
    (b"{not json", 400, "format"),
]


@pytest.mark.parametrize(("body", "status", "message"), BAD, ids=[message for *_, message in BAD])
def test_a_bad_request_gets_its_reason(url, body, status, message):
    found, answer = post(url, body)
    assert found == status and message in answer["error"]


def test_a_chunked_body_is_limited_and_the_model_cannot_be_unloaded(url):
    assert post(url, (bytes(LIMIT // 2) for _ in range(3)))[0] == 413
    assert post(url.split("/v1/")[0] + "/v2/repository/models/imagenorm/unload", {})[0] == 400
    assert post(url, instances(FILES[0]))[0] == 200


def test_a_thousand_requests_from_eight_clients_lose_no_good_one(url, export):
    wanted = [own_answer(export, [file]) for file in FILES]

    def ask(index):
        if index % 10 == 0:
            body, status, _ = BAD[index // 10 % len(BAD)]
            return post(url, body)[0] == status
        return post(url, instances(FILES[index % 20])) == (200, wanted[index % 20])

    with ThreadPoolExecutor(8) as clients:
        assert sum(clients.map(ask, range(1000))) == 1000


def test_a_taken_port_and_a_folder_without_a_model(url, export, tmp_path):
    assert "--port" in refusal("serve", export[0], "--port", re.search(r":(\d+)/", url)[1])
    assert "holds no model" in refusal("serve", tmp_path)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="KServe needs Python 3.11 beside this stack")
def test_kserves_own_clients_over_v2(server, export):
    from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

    def requests():
        for name, datatype, values in (
            ("image_bytes", "BYTES", np.array(FILES[:3], object)),
            ("image", "UINT8", PHOTOS[0][None]),
        ):
            given = InferInput(name, list(values.shape), datatype)
            given.set_data_from_numpy(values, binary_data=True)
            yield InferRequest("imagenorm", [given])

    async def ask():
        rest = InferenceRESTClient(RESTConfig(protocol="v2"))
        assert await rest.is_model_ready(server.root, "imagenorm")
        async with InferenceGRPCClient(re.search(r"gRPC at (\S+)", server.log.read_text())[1]) as grpc:
            answers = [await grpc.infer(request) for request in requests()]
        return answers + [await rest.infer(server.root, request, "imagenorm") for request in requests()]

    for answer, files in zip(asyncio.run(ask()), [FILES[:3], [encode(PHOTOS[0])]] * 2, strict=True):
        found, wanted = {output.name: output.as_numpy() for output in answer.outputs}, own_answer(export, files)
        assert found["probabilities"].tolist() == [row["probabilities"] for row in wanted["predictions"]]


def test_tensorflow_servings_other_routes(server, export):
    model = server.url.removesuffix(":predict")
    assert "image_bytes" in get(f"{model}/metadata") and "AVAILABLE" in get(f"{model}/versions/2")
    assert post(f"{model}/versions/2:predict", instances(FILES[0])) == (200, own_answer(export, FILES[:1]))
    assert post(f"{model}/versions/1:predict", instances(FILES[0]))[0] == 404


def test_stalled_clients_are_answered_or_dropped_and_block_nobody(server):
    with contextlib.ExitStack() as opened:
        stalled = [opened.enter_context(stalled_upload(server.port)) for _ in range(20)]
        silent = opened.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
        assert post(server.url, instances(FILES[0]))[0] == 200
        assert {connection.recv(12) for connection in stalled} == {b"HTTP/1.1 408"}
        with contextlib.suppress(ConnectionResetError):
            assert silent.recv(1) == b""


def test_a_client_that_is_refused_halfway_can_send_the_rest_and_read_why(server):
    """Most clients read nothing until they have sent everything."""
    with stalled_upload(server.port) as connection:
        assert connection.recv(1, socket.MSG_PEEK)
        assert post(server.url, instances(FILES[0]))[0] == 200  # By now, a server that hangs up has done so.
        for _ in range(899):
            connection.sendall(bytes(1000))
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_a_new_version_is_served_without_a_failed_request_and_stopping_waits_for_no_upload(export, tmp_path):
    shutil.copytree(export[0] / "1", tmp_path / "models" / "1")
    with served(tmp_path / "models", tmp_path / "log", "--timeout", 600) as server, ThreadPoolExecutor(2) as clients:
        is_done = threading.Event()

        def ask():
            return {post(server.url, instances(FILES[0]))[0] for _ in iter(is_done.is_set, True)}

        statuses = [clients.submit(ask) for _ in range(2)]
        try:
            (tmp_path / "models" / "2").mkdir()
            (tmp_path / "models" / "2" / "saved_model.pb").write_bytes(b"damaged")
            until(lambda: "still served" in server.log.read_text())
            shutil.copytree(export[0] / "2", tmp_path / "models" / "3")
            until(lambda: '"version": "3"' in get(server.url.removesuffix(":predict")))
        finally:
            is_done.set()
        assert [found.result() for found in statuses] == [{200}, {200}]
        with stalled_upload(server.port):
            server.process.terminate()
            assert server.process.wait(60) == 0


def cut_short(path):
    path.write_bytes(path.read_bytes()[:100])


def drop_a_function(version):
    """The file still parses, and TensorFlow's loader fails with a KeyError."""
    stored = saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes())
    del stored.meta_graphs[0].graph_def.library.function[:]
    (version / "saved_model.pb").write_bytes(stored.SerializeToString())


DAMAGE = [
    lambda version: cut_short(version / "saved_model.pb"),
    lambda version: (version / "saved_model.pb").write_bytes(b""),
    lambda version: cut_short(next(version.glob("variables/*.data-*"))),
    lambda version: shutil.rmtree(version / "variables"),
    lambda version: [cut_short(path) for path in version.glob("assets.extra/*.json")],
    drop_a_function,
]


def test_a_restart_serves_the_newest_version_that_loads_until_a_later_one_is_mended(export, tmp_path):
    models, last = tmp_path / "serving_model", 2 + len(DAMAGE)
    shutil.copytree(export[0], models)
    for number, damage in enumerate(DAMAGE, 3):
        damage(shutil.copytree(export[0] / "2", models / str(number)))
    with served(tmp_path, tmp_path / "log") as server:
        log, status = server.log.read_text(), server.url.removesuffix(":predict")
        warned = re.findall(r"(\d+): cannot be loaded .* The earlier version 2 is served instead", log)
        assert warned == [str(number) for number in range(last, 2, -1)]
        assert '"version": "2"' in get(status)
        assert post(server.url, instances(FILES[0])) == (200, own_answer(export, FILES[:1]))
        shutil.copytree(export[0] / "2", models / str(last), dirs_exist_ok=True)
        until(lambda: f'"version": "{last}"' in get(status))


def test_the_server_stops_with_each_cause_if_no_version_loads(export, tmp_path):
    shutil.copytree(export[0], tmp_path, dirs_exist_ok=True)
    cut_short(tmp_path / "2" / "saved_model.pb")
    assert "2: cannot be loaded" in refusal("serve", tmp_path / "2", "--port", 0)  # It was asked for by name.
    cut_short(tmp_path / "1" / "saved_model.pb")
    message = refusal("serve", tmp_path, "--port", 0)
    assert all(f"{tmp_path / name}: cannot be loaded" in message for name in "12") and "Export it again" in message

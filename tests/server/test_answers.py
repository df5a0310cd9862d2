"""The JSON of an answer, read by the standard library."""

import json

import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import noise, strict_json
from imagenorm.server import v1, v2
from imagenorm.server.limits import Limits
from imagenorm.server.model import Model

PIXELS = [[[[0], [1]], [[2], [3]]]] * 2
LIMITS = Limits(request_bytes=1 << 20, instances=8, pixels=1 << 20, timeout=10)
ROW = [np.nan, -np.inf, np.inf, 0.5]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    norm, image = imagenorm.fit(noise(4, 2, 2, 1)), imagenorm.Image(size=2, channels=1)
    scores = tf.function(lambda x: tf.reshape(x, [-1, 4]) * 0 + ROW)
    return Model(imagenorm.export_model(scores, norm, tmp_path_factory.mktemp("models"), image=image), monitored=False)


def answer(call):
    return call.encode(call.signature(call.inputs)[0]).body


@pytest.mark.parametrize(("asked", "answered"), [("instances", "predictions"), ("inputs", "outputs")])
def test_nan_and_infinities_are_written_as_tensorflow_serving_writes_them(model, asked, answered):
    call = v1.parse(json.dumps({"signature_name": "serve_pixels", asked: PIXELS}).encode(), model, LIMITS)
    assert answer(call) == json.dumps({answered: [ROW, ROW]}, separators=(",", ":")).encode()


def test_each_row_keeps_its_own_tokens_beside_other_outputs(model):
    call = v1.parse(json.dumps({"signature_name": "serve_pixels", "instances": PIXELS}).encode(), model, LIMITS)
    outputs = {"a": np.float32([np.nan, 1]), "b": np.array([b"null", b"x"], object), "c": np.uint8([[1], [2]])}
    wanted = {"predictions": [{"a": np.nan, "b": "null", "c": [1]}, {"a": 1.0, "b": "x", "c": [2]}]}
    assert call.encode(outputs).body == json.dumps(wanted, separators=(",", ":")).encode()


def test_a_v2_answer_stays_strict_json(model):
    request = {"inputs": [{"name": "image", "datatype": "UINT8", "shape": [2, 2, 2, 1], "data": PIXELS}]}
    call = v2.parse(json.dumps(request).encode(), memoryview(b""), "imagenorm", model, LIMITS)
    assert strict_json(answer(call))["outputs"][0]["data"] == [None, None, None, 0.5] * 2

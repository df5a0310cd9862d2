"""The warm-up file for TensorFlow Serving, and the warm-up of our own server."""

import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import needs_tfx, noise, replay_warm_up
from imagenorm import Image, Normalize
from imagenorm.server.model import Model

pytestmark = pytest.mark.usefixtures("unoptimized")
SERVING = {"serving_default", "serve_pixels", "serve_examples"}


@needs_tfx
@pytest.mark.parametrize(
    ("image", "by"), [(Image(channels=2, depth=16), "site"), (Image(shape=(4, 5, 2), dtype="complex64"), None)]
)
def test_each_signature_replays_a_black_image(image, by, tmp_path):
    pixels = noise(6, 4, 5, 2, dtype=np.uint16).astype(image.pixel_dtype)
    norm = imagenorm.fit({"image": pixels, "site": np.array(["a"] * 6)}, {"image": Normalize(by=by)})
    model = tf.function(lambda x: tf.abs(x[:, 3, 4]))
    answers = replay_warm_up(imagenorm.export_model(model, norm, tmp_path, image=image))
    assert set(answers) == SERVING | {"serve_pixels_rest", "preprocess"}
    for name in answers.keys() - {"preprocess"}:  # A complex channel comes out as two, of which the first is real.
        wanted = np.abs(pixels.mean((0, 1, 2))) / pixels.std((0, 1, 2))
        np.testing.assert_allclose(answers[name]["predictions"][:, :: 1 if by else 2], [wanted], rtol=1e-5)


@needs_tfx
def test_a_model_that_refuses_blanks_gets_no_request_that_would_stop_it_loading(tmp_path):
    export = imagenorm.export_model(tf.function(lambda x: x[:, 100, 100]), None, tmp_path, image=Image())
    assert replay_warm_up(export) == {}
    assert "serve_pixels" in Model(export, monitored=False).signatures


def test_the_server_runs_each_signature_as_it_loads_a_version(tmp_path):
    calls = tf.Variable(0)

    @tf.function
    def model(images):
        return images[:, 0, 0] + tf.cast(calls.assign_add(1), tf.float32)

    served = Model(imagenorm.export_model(model, None, tmp_path, image=Image(size=4)), monitored=True)
    answer, _ = served.signature("serve_pixels")({"image": np.zeros((1, 4, 4, 3), np.uint8)})
    assert answer["predictions"].tolist() == [[int(calls) + len(SERVING) + 1] * 3]

"""Whether a model gives probabilities is read off its graph."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import imagenorm
from helpers import encode, noise
from imagenorm.tasks.activation import last_activation


class Subclassed(keras.Model):
    def call(self, x):
        return keras.ops.sigmoid(x)


def dense(*activations):
    return keras.Sequential([keras.Input((3,)), *(keras.layers.Dense(3, name) for name in activations)])


def ensemble(merge):
    inputs = keras.Input((3,))
    return keras.Model(inputs, merge([dense("softmax")(inputs) for _ in range(3)]))


def share(values):
    return values / tf.reduce_sum(values, -1, keepdims=True)


def residual(x):
    for _ in range(600):
        x = x + tf.sin(x)
    return x


@pytest.mark.parametrize(
    ("make", "wanted"),
    [
        (lambda: dense("softmax"), "softmax"),
        (lambda: dense("sigmoid"), "sigmoid"),
        (lambda: dense("softmax", None), None),
        (lambda: dense("log_softmax"), None),
        (lambda: dense("silu"), None),
        (lambda: keras.Sequential([dense("sigmoid"), keras.layers.Dropout(0.5)]), "sigmoid"),
        (lambda: keras.Sequential([dense(None), keras.layers.Softmax()]), "softmax"),
        (Subclassed, "sigmoid"),
        (lambda: tf.function(lambda x: tf.function(tf.identity)(tf.nn.softmax(x))), "softmax"),
        (lambda: lambda x: tf.function(lambda y: (y, tf.sigmoid(y)))(x)[1], "sigmoid"),
        (lambda: lambda x: (tf.nn.softmax(x) + tf.nn.softmax(-x)) / 2, "softmax"),
        (lambda: lambda x: tf.exp(x) / tf.reduce_sum(tf.exp(x), -1, keepdims=True), "softmax"),
        (lambda: lambda x: x * tf.sigmoid(x), None),
        (lambda: lambda x: x[:, :2] + 1, None),
        (lambda: residual, None),
        (lambda: lambda x: 20 * tf.sigmoid(x), None),
        (lambda: lambda x: tf.sigmoid(x) + 0.5, None),
        (lambda: lambda x: tf.sigmoid(x) / 0.1, None),
        (lambda: lambda x: 1 / tf.sigmoid(x), None),
        (lambda: lambda x: -1 * tf.sigmoid(x), None),
        (lambda: lambda x: -tf.sigmoid(x), None),
        (lambda: lambda x: 2 * tf.nn.softmax(x), None),
        (lambda: lambda x: tf.sigmoid(x) * [1, 1, 3], None),
        (lambda: lambda x: tf.maximum(tf.sigmoid(x), 2), None),
        (lambda: lambda x: tf.concat([tf.sigmoid(x), 2 * tf.sigmoid(x)], 1), None),
        (lambda: lambda x: tf.reduce_sum(tf.sigmoid(x), 0, keepdims=True), None),
        (lambda: lambda x: tf.exp(x) / tf.reduce_sum(tf.exp(-x), -1, keepdims=True), None),
        (lambda: share, None),
        (lambda: dense("tanh"), None),
        (lambda: keras.Sequential([dense("sigmoid"), keras.layers.Rescaling(20)]), None),
        (lambda: ensemble(keras.layers.Add()), None),
        (lambda: ensemble(lambda each: keras.ops.sum(keras.ops.stack(each), 0)), None),
        (lambda: ensemble(keras.layers.Average()), "softmax"),
        (lambda: ensemble(lambda each: keras.ops.mean(keras.ops.stack(each), 0)), "softmax"),
        (lambda: tf.function(ensemble(lambda each: keras.ops.sum(keras.ops.stack(each), 0) / 3)), "softmax"),
        (lambda: ensemble(lambda each: 0.1 * each[0] + 0.3 * each[1] + 0.6 * each[2]), "softmax"),
        (lambda: lambda x: tf.clip_by_value(tf.nn.softmax(x), 1e-7, 1 - 1e-7), "softmax"),
        (lambda: lambda x: share(tf.sigmoid(x)), "softmax"),
        (lambda: lambda x: 20 * tf.sigmoid(x) / 20, "sigmoid"),
        (lambda: lambda x: tf.concat([1 - tf.sigmoid(x), tf.sigmoid(x)], 1), "sigmoid"),
    ],
)
def test_the_last_activation(make, wanted):
    model = make()
    traced = tf.function(lambda x: model(x), autograph=False).get_concrete_function(tf.TensorSpec([None, 3]))
    assert last_activation(traced) == wanted


SCORES = np.float32([2, -1, 0.5])


def served(end, folder, **options):
    """Exports a model that applies `end` to SCORES, and returns the probabilities that it serves."""
    images = noise(4, 2, 2, 3)
    model = tf.function(lambda x: end(x[:, 0, 0] * 0 + SCORES), autograph=False)
    options |= {"image": imagenorm.Image(size=2), "classes": ["a", "b", "c"]}
    export = tf.saved_model.load(imagenorm.export_model(model, imagenorm.fit(images), folder, **options))
    return export.signatures["serving_default"](image_bytes=tf.constant([encode(images[0])]))["probabilities"][0]


def test_a_scaled_sigmoid_is_served_as_logits(tmp_path):
    wanted = special.softmax(20 * special.expit(SCORES.astype(float)))
    np.testing.assert_allclose(served(lambda x: 20 * tf.sigmoid(x), tmp_path), wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("end", "span"),
    [
        (lambda x: 20 * tf.sigmoid(x), "0 to 20"),
        (lambda x: -tf.nn.softmax(x), "-1 to 0"),
        (tf.tanh, "-1 to 1"),
        (tf.nn.log_softmax, "-inf to 0"),
    ],
)
def test_scores_that_leave_the_unit_range_cannot_be_declared_probabilities(end, span, tmp_path):
    with pytest.raises(imagenorm.ImagenormError, match=f"ranges from {span}. Leave logits out"):
        served(end, tmp_path, logits=False)
    assert not list(tmp_path.iterdir())


def gated(x):
    gate = tf.sigmoid(x[:, :1])
    return gate * tf.nn.softmax(x) + (1 - gate) * tf.nn.softmax(x)


@pytest.mark.parametrize(
    ("end", "wanted"),
    [(lambda x: (tf.tanh(x) + 1) / 2, (np.tanh(SCORES) + 1) / 2), (gated, special.softmax(SCORES)), (abs, [1, 1, 0.5])],
)
def test_declared_probabilities_are_accepted_unless_disproved_and_never_leave_the_unit_range(end, wanted, tmp_path):
    np.testing.assert_allclose(served(end, tmp_path, logits=False), wanted, atol=1e-6)

"""What the Trainer leaves, in the shared run and when it is called again on that run's artifacts."""

import json
import os
import re
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics

from helpers import ROOT, newest_model, put, resized, skip_module_on_arm, strict_json

skip_module_on_arm()

from imagenorm.config import Train, load_config
from imagenorm.errors import ImagenormError
from imagenorm.train import own_loop
from training import custom_config, train
from warm import Process

pytestmark = pytest.mark.usefixtures("unoptimized")


@pytest.fixture(scope="module")
def validation(photos):
    """The validation images, z-scored in NumPy, and the index of each one's class."""
    training = np.array([resized(path, (32, 32)) for path in photos.glob("train/*/*")], np.float64)
    paths = sorted(photos.glob("val/*/*"))
    images = np.array([resized(path, (32, 32)) for path in paths])
    return (images - training.mean((0, 1, 2))) / training.std((0, 1, 2)), [p.parent.name == "temple" for p in paths]


def loss_of(export, validation):
    images, numbers = validation
    model = keras.saving.load_model(export / "assets.extra" / "model.keras")
    return pytest.approx(metrics.log_loss(numbers, tf.nn.softmax(tf.cast(model(images), tf.float64))), rel=1e-4)


def curve_of(run):
    return strict_json((run / "scores.json").read_text())["curve"]


def test_the_last_validation_loss_is_that_of_the_keras_file(run, validation):
    losses = curve_of(run)["val_loss"]
    assert len(losses) == 6 and losses[-1] == loss_of(newest_model(run), validation)
    assert re.search(rf"epoch 6 of 6: .*val_loss {losses[-1]:.4g}\n", (run.parent / "stderr").read_text())
    assert f"{newest_model(run)}/assets.extra/model.keras\n" in (run.parent / "stdout").read_text()


@pytest.mark.parametrize(("name", "key"), [("train", "loss"), ("validation", "val_loss")])
def test_the_tensorboard_logs_hold_the_curve(run, name, key):
    logs = newest_model(run) / "assets.extra" / "tensorboard"
    assert f"{logs}\n" in (run.parent / "stdout").read_text()
    records = tf.data.TFRecordDataset(list(map(str, (logs / name).iterdir()))).as_numpy_iterator()
    events = map(tf.compat.v1.Event.FromString, records)
    values = {event.step: value for event in events for value in event.summary.value if value.tag == "epoch_loss"}
    assert {step: tf.make_ndarray(x.tensor) for step, x in values.items()} == dict(enumerate(curve_of(run)[key], 1))
    assert values[1].metadata.plugin_data.plugin_name == "scalars"


def test_a_warm_start_on_two_devices_goes_on_from_the_pushed_model(run, validation, warm, tmp_path):
    options = {"epochs": 1, "batch_size": 6, "warm_start": True, "learning_rate": 1e-5, "patience": 1}
    custom = custom_config(out=run, train=options) | {"backup": str(tmp_path / "backup")}
    shutil.copy(ROOT / "tests" / "support" / "training.py", os.path.dirname(warm))  # That is on its import path.
    code = Process(warm, ["-m", "training", run, tmp_path, json.dumps(custom)], log=tmp_path / "log").wait()
    log = (tmp_path / "log").read_text()
    assert code == 0 and "sharing each batch among 2 CPUs" in log, log[-3000:]
    scores = strict_json((tmp_path / "model_run" / "scores.json").read_text())
    (loss,), last = scores["curve"]["val_loss"], curve_of(run)["val_loss"][-1]
    assert loss == loss_of(tmp_path / "model", validation) and 0 < abs(loss - last) < 0.02
    assert scores["kept_epoch"] == 1 and not list((tmp_path / "backup").iterdir())
    serve = tf.saved_model.load(tmp_path / "model").signatures["serve_pixels"]
    assert serve(image=tf.zeros([1, 32, 32, 3], tf.uint8))["probabilities"].shape == [1, 2]


def test_a_warm_start_needs_an_output(run, tmp_path):
    with pytest.raises(ImagenormError, match=r"train\.warm_start .* `output`, which is empty"):
        train(run, tmp_path, custom_config(train={"warm_start": True}))


def test_the_sample_loop_is_exported_and_scored_and_an_edit_is_seen(run, validation, tmp_path, own_cache):
    source = put(tmp_path / "loop.py", (ROOT / "pipeline" / "loop.py").read_text())
    options = load_config(put(tmp_path / "a.yaml", "data: x\ntrain: {run_fn: loop.py, epochs: 3}")).train
    custom = custom_config(train=options)
    export, scores = train(run, tmp_path, custom)
    losses = scores["curve"]["val_loss"]
    assert len(losses) == 3 and losses[0] > losses[-1] == loss_of(export, validation)
    assert custom_config(train=options) == custom
    put(source, source.read_text() + "# Edited.")
    assert custom_config(train=options) != custom


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda training: None, "returned None"), (lambda fn_args: fn_args.train_files, "'train_files'.*not TFX's")],
)
def test_a_run_fn_for_tfx_is_told_what_to_do(function, message):
    with pytest.raises(ImagenormError, match=message):
        own_loop.run(function, own_loop.Training(*[None] * 8), None)


def test_a_run_fn_that_calls_fit_gets_its_curve(tmp_path):
    def run_fn(training):
        model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="zeros", use_bias=False)])
        model.compile(keras.optimizers.SGD(1.0), "mae")
        model.fit(np.ones((1, 1)), np.full((1, 1), 5), epochs=2, verbose=0)
        return model

    curve = own_loop.Curve(2, str(tmp_path))
    own_loop.run(run_fn, None, curve)
    assert curve.by_name() == {"loss": [5, 4]}


@pytest.mark.parametrize(
    ("key", "value"),
    {
        "model": "a.py",
        "loss": "mae",
        "learning_rate": 0.002,
        "patience": 1,
        "class_weights": "balanced",
        "warm_start": True,
    }.items(),
)
def test_a_key_that_a_run_fn_would_ignore_is_refused(key, value):
    assert Train(**{key: value}) != Train(run_fn="a.py", epochs=2, flip=True, warm_start=False)
    with pytest.raises(ImagenormError, match=f"train.{key} cannot be applied, since train.run_fn"):
        Train(run_fn="a.py", **{key: value})

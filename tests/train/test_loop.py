"""Validation figures, early stopping, resuming and class weights, on a few numbers in place of images."""

import contextlib
import os
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight

from helpers import put
from imagenorm.config import Train
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.tasks.classify import Classify
from imagenorm.tasks.protocol import Target
from imagenorm.train import loop, trainer
from imagenorm.train.backup import Backup
from imagenorm.train.curve import Curve

pytestmark = pytest.mark.usefixtures("unoptimized")
ONES = np.ones((4, 1), np.float32)


def batches_of(*arrays, size=100):
    options = tf.data.Options()
    options.autotune.enabled = False
    return tf.data.Dataset.from_tensor_slices(arrays).batch(size).with_options(options)


def fit(model, batches, validation, folder, backup=None, **options):
    with contextlib.closing(Curve(options["epochs"], str(folder / "logs"))) as curve:
        loop.fit(model, batches, validation, Train(**options), curve, backup)
    return curve.by_name()


def overshoot(folder, backup=None, best=2.0, **options):
    """Trains one weight from 0 towards 10, past the value that is best on the validation set. Returns it too."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.5, momentum=0.5), "mae")
    curve = fit(model, batches_of(ONES, 10 * ONES), batches_of(ONES, best * ONES), folder, backup, epochs=8, **options)
    return curve, model.get_weights()[0].item()


# By hand: each step is half of the one before, and 0.5 more.
WEIGHTS = [0.5, 1.25, 2.125, 3.0625, 4.03125, 5.015625, 6.0078125, 7.00390625]
VALIDATION_LOSSES = [abs(weight - 2) for weight in WEIGHTS]


def interrupted_after(epochs, folder):
    """Returns a backup that raises when it is to save the next epoch."""
    left = iter(range(epochs))

    def count():
        if next(left, None) is None:
            raise KeyboardInterrupt

    return Backup(str(folder / "backup"), [], {}, count)


def test_early_stopping_keeps_the_best_weights(tmp_path):
    curve, weight = overshoot(tmp_path, patience=2)
    assert (curve["val_loss"], weight) == (VALIDATION_LOSSES[:5], WEIGHTS[2])


def test_early_stopping_needs_a_finite_validation_loss(tmp_path):
    with pytest.raises(ImagenormError, match=r"train\.patience cannot be applied"):
        overshoot(tmp_path, best=np.nan, patience=2)
    with pytest.raises(ImagenormError, match=r"train\.patience cannot be applied"):  # Before it trains.
        fit(None, None, None, tmp_path, epochs=1, patience=2)


@pytest.mark.parametrize(("patience", "done", "epochs", "kept"), [(None, 2, 8, 8), (2, 4, 5, 3)])
def test_a_resumed_training_ends_as_an_unbroken_one_does(tmp_path, patience, done, epochs, kept):
    with pytest.raises(KeyboardInterrupt):
        overshoot(tmp_path, interrupted_after(done, tmp_path), patience=patience)
    for left in (epochs - done, 0):  # The second time, it was killed during the export.
        backup = interrupted_after(left, tmp_path)
        curve, weight = overshoot(tmp_path, backup, patience=patience)
        assert (curve["val_loss"], weight) == (VALIDATION_LOSSES[:epochs], WEIGHTS[kept - 1])
    assert set(os.listdir(backup.folder)) == {"curve.json", f"{epochs}.weights.h5", f"{kept}.weights.h5"}


def test_a_backup_is_found_only_with_the_same_files_and_settings(tmp_path):
    def found(**settings):
        return Backup(str(tmp_path / "backup"), [str(tmp_path / "data")], settings)

    put(tmp_path / "data" / "shard", "examples")
    put(tmp_path / found(code="a").folder / "curve.json", '[{"loss": 1}]')
    assert (found(code="a").epochs(), found(code="b").epochs()) == ([{"loss": 1}], [])
    put(tmp_path / "data" / "shard", "other examples")
    assert found(code="a").epochs() == []


def test_a_damaged_backup_is_named_and_removed(tmp_path):
    backup = interrupted_after(0, tmp_path)
    put(tmp_path / backup.folder / "curve.json", '[{"loss": 1}]')
    put(tmp_path / backup.folder / "1.weights.h5", "cut off")
    with pytest.raises(ImagenormError, match=r"could not be read.*Run again"):
        overshoot(tmp_path, backup)
    assert not os.path.exists(backup.folder)


def test_a_model_that_keras_cannot_evaluate_is_only_warned_of():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd")  # As for a loss in its own `train_step`.
    with pytest.warns(ImagenormWarning, match="no validation figures"):
        assert not trainer._can_evaluate(model, batches_of(ONES, ONES))
    model.compile("sgd", "mae")
    assert trainer._can_evaluate(model, batches_of(ONES, ONES))


def test_an_empty_validation_set_gives_no_batches():
    assert trainer._validation_batches(None, [], SimpleNamespace(counts={"train": 3, "eval": 0})) is None


def classifying(labels, classes, **options):
    task = Classify(Target(["label"], "label", classes))
    return Classify(task.fit_target([np.array([label.encode() for label in labels], object)], Train(**options)))


def test_with_weights_a_class_of_5_in_100_is_found(tmp_path):
    random = np.random.default_rng(0)
    numbers = (np.arange(1000) % 20 == 0).astype(np.int32)
    inputs, unseen = (random.normal(1.5 * numbers)[:, None].astype(np.float32) for _ in range(2))

    def recalls(**options):
        keras.utils.set_random_seed(0)
        task = classifying(np.array(["common", "rare"])[numbers], ["common", "rare"], **options)
        batches = batches_of(inputs, numbers)
        model = trainer._compiled_model(task, batches, Train(epochs=4, learning_rate=0.01), None)
        fit(model, batches, None, tmp_path, epochs=4)
        return metrics.recall_score(numbers, np.argmax(model(unseen), axis=1), average=None)

    # At best, 77% of each class can be found.
    assert recalls()[1] < 0.3 and min(recalls(class_weights="balanced")) > 0.65


@pytest.mark.parametrize("loss", [None, "categorical_crossentropy"])
@pytest.mark.parametrize("option", ["balanced", {"b": 5}])
def test_the_weighted_loss_is_scikit_learns(option, loss):
    labels, numbers = np.array(list("aaaabc")), np.array([0, 0, 0, 0, 1, 2])
    scores = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    task = classifying(labels, ["a", "b", "c", "only in validation"], class_weights=option)
    weights = compute_class_weight(option, classes=np.unique(labels), y=labels)[numbers]
    total = metrics.log_loss(
        numbers, special.softmax(scores, 1), sample_weight=weights, normalize=False, labels=range(4)
    )
    np.testing.assert_allclose(task.loss(loss, None)(tf.constant(numbers), tf.constant(scores)), total / 6, rtol=1e-5)


def test_weights_that_cannot_apply_are_refused():
    with pytest.raises(ImagenormError, match=r"train\.class_weights: there is no class 'dgo'.*dog"):
        classifying(["cat", "dog"], ["cat", "dog"], class_weights={"dgo": 2})
    with pytest.raises(ImagenormError, match=r"train\.class_weights cannot apply to the loss dice"):
        classifying("ab", ["a", "b"], class_weights="balanced").loss("dice", None)(tf.range(2), tf.eye(2))
    for value in ("equal", {}, {"cat": 0}, {"cat": "nan"}, {"cat": None}, [1, 2]):
        with pytest.raises(ImagenormError, match="class_weights: should be balanced, or weights above 0"):
            Train(class_weights=value)

"""The `.keras` file in an export, and a warm start from it."""

import dataclasses

import keras
import numpy as np
import pytest

from helpers import put
from imagenorm.errors import ImagenormError, ImagenormWarning
from imagenorm.export.description import Description
from imagenorm.train import keras_file

PETS = Description({}, {}, ["image"], target="label", classes=["cat", "dog"])


def dense(*widths):
    model = keras.Sequential([keras.Input((2,)), *map(keras.layers.Dense, widths)])
    model.compile("adam", lambda wanted, given: wanted - given)
    return model


@pytest.fixture
def pushed(tmp_path):
    model = dense(2, 2)
    PETS.save(str(tmp_path / "assets.extra"))
    keras_file.save(model, str(tmp_path))
    return model


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_warm_start_takes_every_weight_and_leaves_the_model_compiled(pushed, tmp_path):
    model = dense(2, 2)
    optimizer = model.optimizer
    keras_file.warm_start(model, PETS, str(tmp_path))
    assert all(map(np.array_equal, model.get_weights(), pushed.get_weights()))
    assert model.compiled and model.optimizer is optimizer


@pytest.mark.parametrize(
    ("widths", "changes", "message"),
    [
        ((2, 2), {"classes": ["cat", "fox"]}, r"\['dog'\] there, \['fox'\] here"),
        ((2, 2), {"classes": ["dog", "cat"]}, "differ in the classes"),
        ((2, 2), {"task": "multilabel"}, "classify there, multilabel here"),
        ((3, 2), {}, r"other shapes: .*\(2, 3\).* here"),
        ((2,), {}, r"other shapes: \(2, 2\), \(2,\) there, none here"),
    ],
)
def test_a_warm_start_stops_where_classes_or_shapes_differ(pushed, tmp_path, widths, changes, message):
    with pytest.raises(ImagenormError, match=rf"train\.warm_start: .*{message}.*Run once without"):
        keras_file.warm_start(dense(*widths), dataclasses.replace(PETS, **changes), str(tmp_path))


def test_a_warm_start_stops_at_a_damaged_or_missing_file(pushed, tmp_path):
    path = put(tmp_path / "assets.extra" / "model.keras", "cut off")
    with pytest.raises(ImagenormError, match="is damaged"):
        keras_file.warm_start(pushed, PETS, str(tmp_path))
    path.unlink()
    with pytest.raises(ImagenormError, match=r"holds no assets\.extra/model\.keras"):
        keras_file.warm_start(pushed, PETS, str(tmp_path))


@pytest.mark.parametrize("get_config", [keras.layers.Layer.get_config, lambda layer: {"thing": layer.thing}])
def test_a_model_that_keras_cannot_save_is_only_warned_of(tmp_path, get_config):
    class Opaque(keras.layers.Layer):
        def __init__(self, thing):
            super().__init__()

        def call(self, inputs):
            return inputs

    Opaque.get_config = get_config
    with pytest.warns(ImagenormWarning, match="get_config"):
        keras_file.save(keras.Sequential([keras.Input((2,)), Opaque(object())]), str(tmp_path))
    assert not list(tmp_path.iterdir())

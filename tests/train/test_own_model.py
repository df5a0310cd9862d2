"""A model that the user compiled is trained as it is, so a key that it would ignore stops the run."""

import numpy as np
import pytest
import tensorflow as tf

from helpers import put, skip_module_on_arm

skip_module_on_arm()

from imagenorm.config import Train
from imagenorm.errors import ImagenormError
from imagenorm.tasks.protocol import Target
from imagenorm.tasks.regress import Regress
from imagenorm.train import trainer
from imagenorm.usercode import UserCode

MODEL = """
import keras

def build_model(input_shape, output_shape):
    model = keras.Sequential([keras.Input(input_shape), keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("sgd", "huber")
    return model
"""


@pytest.fixture
def compiled(tmp_path, own_cache):
    task = Regress(Target(["dose"], "dose", facts={"mean": [0.0], "std": [1.0]}))
    batches = tf.data.Dataset.from_tensors((np.zeros((2, 4, 4, 3), np.float32), np.zeros((2, 1), np.float32)))
    code = UserCode.find(str(put(tmp_path / "compiled.py", MODEL)), "build_model").to_json()
    return lambda **options: trainer._compiled_model(task, batches, Train(**options), code)


@pytest.mark.parametrize(("key", "value"), [("loss", "mae"), ("learning_rate", 0.002), ("class_weights", "balanced")])
def test_a_key_that_cannot_be_applied_is_refused(compiled, key, value):
    with pytest.raises(ImagenormError, match=f"train.{key} cannot be applied.* Return it uncompiled"):
        compiled(**{key: value})


def test_without_such_a_key_the_model_keeps_its_own_loss(compiled):
    assert compiled(epochs=2, loss=None).loss == "huber"

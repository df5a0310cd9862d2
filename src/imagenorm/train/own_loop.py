"""Calls the user's `train.run_fn`, which builds and trains a model in its own way."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from imagenorm.errors import ImagenormError
from imagenorm.tasks.models import Shape, Shapes
from imagenorm.train.curve import Curve


@dataclasses.dataclass(frozen=True)
class Training:
    """The argument of `train.run_fn`."""

    batches: tf.data.Dataset  # Of (inputs, targets): normalized, shuffled and augmented.
    validation: tf.data.Dataset | None
    input_shape: Shapes
    output_shape: Shape
    classes: list[str]
    epochs: int
    loss: Any  # The task's, for a model that ends in no activation.
    log_epoch: Callable[[Mapping[str, Any]], None]


def run(function: Callable[[Training], Any], training: Training, curve: Curve) -> keras.Model:
    """Returns the model that the function trained. If it logged no epoch, the curve is that of its last `fit`."""
    try:
        model = function(training)
    except AttributeError as error:
        if error.obj is not training:
            raise
        raise ImagenormError(
            f"train.run_fn asks its argument for {error.name!r}, but that is not TFX's FnArgs. It has "
            f"{', '.join(vars(training))}. Train on those, and return the model."
        ) from None
    if not isinstance(model, keras.Model):
        raise ImagenormError(f"train.run_fn returned {model!r:.80}. Return the trained Keras 3 model (`import keras`).")
    history = getattr(getattr(model, "history", None), "history", {})
    for values in () if curve.epochs else zip(*history.values(), strict=False):
        curve.log_epoch(dict(zip(history, values, strict=True)))
    return model

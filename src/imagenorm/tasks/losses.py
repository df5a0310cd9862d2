"""The losses for `train.loss`: any of Keras's, given targets and scores in the form that it expects."""

import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from imagenorm.errors import ImagenormError, suggestion

Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
_SHORT_NAMES = {"mae": "mean_absolute_error", "mse": "mean_squared_error"}
_NOT_LOSSES = ("get", "serialize", "deserialize", "circle", "ctc")
_log = logging.getLogger("imagenorm")


def named(name: str) -> Loss:
    """Returns Keras's loss function of this name, or raises with a suggestion."""
    by_name = {
        key: value
        for key, value in vars(keras.losses).items()
        if inspect.isfunction(value) and key.islower() and key not in _NOT_LOSSES
    }
    if _SHORT_NAMES.get(name, name) not in by_name:
        raise ImagenormError(f"train.loss: Keras has no loss {name!r}. {suggestion(name, by_name)}")
    return by_name[_SHORT_NAMES.get(name, name)]


def class_probabilities(scores: tf.Tensor, activation: str | None, classes: int) -> tf.Tensor:
    """Converts a model's scores to class probabilities. A single score for two classes is the second's."""
    if scores.shape[-1] == 1 and classes == 2:
        second = scores if activation else tf.sigmoid(scores)
        return tf.concat([1 - second, second], axis=-1)
    return scores if activation else tf.nn.softmax(scores)


def class_weights(option: Mapping[str, float] | str | None, counts: Mapping[str, int]) -> dict[str, list[float]]:
    """Returns the facts of a target that hold `train.class_weights`, given each class's count in the training set."""
    if option is None:
        return {}
    if isinstance(option, str):  # A class that training lacks keeps the weight 1, for the validation loss.
        present = {name: count for name, count in counts.items() if count}
        total = sum(present.values())
        option = {name: total / (len(present) * count) for name, count in present.items()}
    for name in (name for name in option if name not in counts):
        raise ImagenormError(f"train.class_weights: there is no class {name!r}. {suggestion(name, counts)}")
    weights = {name: option.get(name, 1.0) for name in counts}
    shown = [f"{name} {weight:.3g}" for name, weight in sorted(weights.items(), key=lambda item: -item[1])]
    _log.info("  class weights: %s", ", ".join(shown if len(shown) <= 12 else [*shown[:3], "...", shown[-1]]))
    return {"class_weights": list(weights.values())}


def for_classes(name: str | None, activation: str | None, classes: int, weights: list[float] | None = None) -> Loss:
    """Returns a loss on the class indices of examples or of pixels. Indices below 0 are left out.

    It applies the classes' `weights` itself, since Keras's `class_weight` needs a loss for each example.
    """
    chosen = None if name in (None, "sparse_categorical_crossentropy") else named(name or "")

    def loss(numbers: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        numbers = tf.reshape(tf.cast(numbers, tf.int32), [-1])
        scores, is_labelled = tf.reshape(scores, [-1, scores.shape[-1]]), numbers >= 0
        if chosen is not None:
            probabilities = class_probabilities(scores, activation, classes)
            losses = chosen(tf.one_hot(numbers[is_labelled], classes), probabilities[is_labelled])
            if weights:
                if losses.shape.rank == 0:
                    raise ImagenormError(
                        f"train.class_weights cannot apply to the loss {name}, which is one figure for a whole batch. "
                        "Remove one of the two keys."
                    )
                losses *= tf.gather(tf.constant(weights, losses.dtype), numbers[is_labelled])
            return tf.math.divide_no_nan(tf.reduce_sum(losses), tf.cast(tf.size(losses), losses.dtype))
        indices: Any = tf.maximum(numbers, 0)
        if scores.shape[-1] == 1:
            losses = keras.losses.binary_crossentropy(indices[:, None], scores, from_logits=not activation)
        else:
            losses = keras.losses.sparse_categorical_crossentropy(indices, scores, from_logits=not activation)
        if weights:
            losses *= tf.gather(tf.constant(weights, losses.dtype), indices)
        counted = tf.cast(is_labelled, losses.dtype)
        return tf.math.divide_no_nan(tf.reduce_sum(losses * counted), tf.reduce_sum(counted))

    return loss

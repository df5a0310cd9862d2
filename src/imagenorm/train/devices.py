"""Chooses the tf.distribute strategy that a model is built and trained under."""

import logging
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from imagenorm.sources.examples import EVAL, TRAIN

KIND = "GPU"
_log = logging.getLogger("imagenorm")


def strategy_for(batch_size: int, counts: Mapping[str, int]) -> tf.distribute.Strategy:
    """Returns a strategy that shares each batch among the GPUs, if there are several."""
    devices = tf.config.list_logical_devices(KIND)
    if len(devices) < 2:
        return tf.distribute.get_strategy()
    # Keras fails on a first batch that it cannot share evenly.
    if batch_size % len(devices) or any(0 < counts.get(split, 0) < batch_size for split in (TRAIN, EVAL)):
        _log.info(
            f"  training on one of {len(devices)} {KIND}s. To use all, make train.batch_size a multiple of "
            f"{len(devices)}, and no larger than the training or the validation set"
        )
        return tf.distribute.get_strategy()
    _log.info(f"  sharing each batch among {len(devices)} {KIND}s")
    return tf.distribute.MirroredStrategy(devices)


def averaged(loss: Any) -> Any:
    """Returns a loss that Keras averages over the current strategy's devices. It would sum a function's scalar."""
    if not tf.distribute.has_strategy() or isinstance(loss, keras.losses.Loss):
        return loss
    return lambda targets, outputs: tf.reshape(loss(targets, outputs), [-1])

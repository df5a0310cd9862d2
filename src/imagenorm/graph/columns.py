"""Reads a stored feature as a dense tensor, whether the schema makes it dense, ragged or sparse."""

from typing import Any

import tensorflow as tf


def dense(value: Any) -> tf.Tensor:
    if isinstance(value, tf.SparseTensor):
        return tf.sparse.to_dense(value)
    return value.to_tensor() if isinstance(value, tf.RaggedTensor) else tf.convert_to_tensor(value)


def column(stored: Any) -> tf.Tensor:
    """Returns a stored feature as one value for each example."""
    return tf.reshape(dense(stored), [-1])


def as_text(keys: Any) -> tf.Tensor:
    """Returns the names of groups, which may be stored as whole numbers, as dense text."""
    keys = dense(keys)
    return keys if keys.dtype == tf.string else tf.as_string(keys)


def is_among(names: list[str], keys: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(keys[..., None] == tf.constant(names, tf.string), axis=-1)

"""Resizes a batch, [images, height, width, channels], with gathers and matrix products.

The runtimes' own resizing has no antialiasing or other weights, so the graph's weights are computed from the shape.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from imagenorm.core.masked import Masked
from imagenorm.core.namespace import Namespace
from imagenorm.core.options import Image
from imagenorm.pixels.blending import blend
from imagenorm.pixels.framing import Frame, cubic, frame


def resize(xp: Namespace, pixels: tf.Tensor, image: Image) -> Masked:
    """Returns the resized pixels, and with `resize="pad"` a mask that is false on the padding."""
    assert image.size is not None
    window, channels = frame(xp, tf.shape(pixels)[1:3], image), xp.sides(pixels)[-1]
    rows, columns = (Frame(*(tf.cast(part[axis], tf.int32) for part in window)) for axis in (0, 1))
    if image.resize == "crop" and not image.crop_ratio:
        pixels = pixels[:, rows.first : rows.first + rows.kept, columns.first : columns.first + columns.kept]

    def smooth(values: tf.Tensor) -> tf.Tensor:
        if image.antialias or image.interpolation == "bicubic":
            return _weigh(_weigh(tf.cast(values, tf.float32), _weights(xp, rows, image)), _weights(xp, columns, image))
        return _between_neighbours(_between_neighbours(tf.cast(values, tf.float32), columns, 2), rows, 1)

    def round_to(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        if dtype.is_integer:
            limits = np.iinfo(image.pixel_dtype)
            values = tf.clip_by_value(tf.round(values), float(limits.min), float(limits.max))
        return tf.cast(values, dtype)

    if image.interpolation == "nearest":
        pixels = _nearest(_nearest(pixels, rows, 1), columns, 2)
    else:
        pixels = blend(xp, Masked(pixels), smooth, round_to, image, widened_from=image.pixel_dtype).pixels
    mask = None
    if image.resize == "pad":
        spare = image.size - window.inner
        margins = tf.concat([[[0, 0]], tf.stack([spare // 2, spare - spare // 2], axis=1), [[0, 0]]], axis=0)
        pixels, inside = (tf.pad(layer, margins) for layer in (pixels, tf.ones([1, rows.inner, columns.inner, 1])))
        mask = tf.reshape(inside, [1, *image.size, 1]) > 0
    return Masked(tf.reshape(pixels, [-1, *image.size, channels]), mask)


def _floats(values: Any) -> tf.Tensor:
    return tf.cast(values, tf.float32)


def _nearest(pixels: tf.Tensor, span: Frame, axis: int) -> tf.Tensor:
    places = tf.range(span.inner) + span.start
    return tf.gather(pixels, (2 * places + 1) * span.kept // (2 * span.whole), axis=axis)


def _positions(span: Frame) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the stored pixel before each resized pixel's centre, and how far beyond it that centre lies."""
    centres = (_floats(tf.range(span.inner) + span.start) + 0.5) * (_floats(span.kept) / _floats(span.whole)) - 0.5
    return tf.floor(centres), centres - tf.floor(centres)


def _between_neighbours(values: tf.Tensor, span: Frame, axis: int) -> tf.Tensor:
    before, beyond = _positions(span)
    places = (tf.minimum(tf.maximum(tf.cast(before, tf.int32) + step, 0), span.kept - 1) for step in (0, 1))
    first, second = (tf.gather(values, place, axis=axis) for place in places)
    return first + (second - first) * tf.reshape(beyond, [-1, *[1] * (3 - axis)])


def _weights(xp: Namespace, span: Frame, image: Image) -> tf.Tensor:
    """Returns the weight of each stored pixel in each resized pixel along one axis, as [resized, stored]."""
    places = _floats(tf.range(span.kept))
    if image.antialias:
        step = 1 / (_floats(span.whole) / _floats(span.kept))
        centres = (_floats(tf.range(span.inner)) + 0.5) * step + step * _floats(span.start)
        distances = tf.abs((places + 0.5 - centres[:, None]) * (1 / tf.maximum(step, 1)))
    else:  # The op ResizeBicubic looks its weights up in steps of 1/1024.
        before, beyond = _positions(span)
        distances = tf.abs((places - before[:, None]) - tf.round(beyond * 1024)[:, None] / 1024)
    weights = tf.maximum(1 - distances, 0) if image.interpolation == "bilinear" else cubic(xp, distances)
    return weights / tf.reduce_sum(weights, axis=1, keepdims=True)  # XNNPACK miscomputes a product with 1 / sum.


def _weigh(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Resamples the second axis and swaps it with the third, so that two calls resize an image."""
    images, side, other, channels = tf.unstack(tf.shape(values))
    rows = tf.matmul(weights[None], tf.reshape(values, [images, side, other * channels]))
    return tf.transpose(tf.reshape(rows, [images, -1, other, values.shape[-1] or channels]), [0, 2, 1, 3])

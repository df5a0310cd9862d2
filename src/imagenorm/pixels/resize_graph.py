"""Resizes one image, [height, width, channels], in the graph, keeping its dtype and units."""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from imagenorm.core.masked import Masked, map_layers
from imagenorm.core.options import Image
from imagenorm.pixels.blending import blend
from imagenorm.pixels.framing import Frame, frame
from imagenorm.pixels.namespace_graph import TENSORFLOW

_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}
_MOST_WINDOWS = 16  # Enlarging all of a thin strip to crop its centre could take gigabytes.


def resize(pixels: tf.Tensor, mask: tf.Tensor | None, image: Image) -> Masked:
    """Resizes an image and its mask, [height, width, 1 or channels]: true where a pixel counts, false on padding."""
    resized = functools.partial(_resize, tf.ensure_shape(pixels, [None] * 3), mask, image)
    if image.size_before_crop != image.size:
        return resized()
    return tf.cond(tf.reduce_all(tf.equal(tf.shape(pixels)[:2], image.size)), lambda: Masked(pixels, mask), resized)


def _resize(pixels: tf.Tensor, mask: tf.Tensor | None, image: Image) -> Masked:
    """Stretches, crops or pads an image and its mask to `image.size`."""
    window = frame(TENSORFLOW, tf.shape(pixels)[:2], image)
    stored = Masked(pixels, mask)
    if image.resize == "crop" and not image.crop_ratio:
        first, end = window.first, window.first + window.kept
        stored = map_layers(stored, lambda layer: layer[first[0] : end[0], first[1] : end[1]])
    if image.interpolation == "nearest":
        resized = map_layers(stored, lambda layer: _nearest(layer, window))
    else:
        resized = blend(TENSORFLOW, stored, _resampler(window, image), round_to, image)
    if image.resize != "pad":
        return resized
    before = (image.size - window.inner) // 2
    margins = tf.concat([tf.stack([before, image.size - window.inner - before], axis=1), [[0, 0]]], axis=0)
    return map_layers(resized, lambda layer: tf.pad(layer, margins))


def _nearest(pixels: tf.Tensor, window: Frame) -> tf.Tensor:
    old = tf.shape(pixels, tf.int64)
    whole, start, size = (tf.unstack(tf.cast(part, tf.int64), 2) for part in (window.whole, window.start, window.inner))
    for axis in (0, 1):
        places = tf.range(size[axis]) + start[axis]
        pixels = tf.gather(pixels, (2 * places + 1) * old[axis] // (2 * whole[axis]), axis=axis)
    return pixels


def _resampler(window: Frame, image: Image) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a function that resamples [height, width, channels] values onto the window, in float32."""
    scale = tf.cast(window.whole, tf.float32) / tf.cast(window.kept, tf.float32)
    shift = -tf.cast(window.start, tf.float32)

    old_sides, scales, shifts, sides = (tf.unstack(part, 2) for part in (window.kept, scale, shift, window.inner))

    def along(axis: int, values: tf.Tensor) -> tf.Tensor:
        """Resamples values whose first axis is the image's `axis`."""
        return tf.raw_ops.ScaleAndTranslate(
            images=tf.reshape(values, [1, old_sides[axis], 1, -1]),
            size=[sides[axis], 1],
            scale=[scales[axis], 1.0],
            translation=[shifts[axis], 0.0],
            kernel_type=_KERNELS[image.interpolation],
            antialias=image.antialias,
        )

    def only_window(values: tf.Tensor) -> tf.Tensor:
        """Gives the bits of `tf.image.resize(antialias=True)` from its op, which is quick only along a first axis."""
        by_width = tf.transpose(tf.reshape(along(0, values), [sides[0], -1]))
        by_height = tf.transpose(tf.reshape(along(1, by_width), [-1, sides[0]]))
        return tf.reshape(by_height, [*sides, tf.shape(values)[2]])

    def whole(values: tf.Tensor) -> tf.Tensor:
        """Resamples with the ops behind `antialias=False`, which round otherwise and cannot compute just a window."""
        return tf.image.resize(values, tf.cast(window.whole, tf.int32), image.interpolation)

    def cropped(values: tf.Tensor) -> tf.Tensor:
        start, stop = window.start, window.start + image.size
        return tf.cond(
            tf.reduce_prod(window.whole) <= _MOST_WINDOWS * math.prod(image.size or ()),
            lambda: whole(values)[start[0] : stop[0], start[1] : stop[1]],
            lambda: only_window(values),
        )

    return only_window if image.antialias else cropped if image.crop_ratio else whole


def round_to(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype.is_integer:
        return tf.saturate_cast(tf.round(values), dtype)
    return values >= 0.5 if dtype == tf.bool else tf.cast(values, dtype)

"""Rotation that works inside `Dataset.map` and `tf.function`."""

import math
from typing import Any

import tensorflow as tf

from imagenorm.errors import ImagenormError, suggestion
from imagenorm.graph.resize import round_to

_INTERPOLATIONS = ("bilinear", "nearest")


def rotate(images: Any, degrees: Any, *, interpolation: Any = "bilinear", fill: float = 0.0) -> Any:
    """Turns images counter-clockwise about their centres, keeping size and dtype.

    `images` is one tensor (HW, HWC or a batch of HWC) or a tuple or dict of them. `degrees` is one angle, or
    one for each image of the batch. `interpolation` may mirror `images`: use "nearest" for masks.
    """
    if isinstance(interpolation, str):
        interpolation = tf.nest.map_structure(lambda _: interpolation, images)
    return tf.nest.map_structure(
        lambda pixels, method: _rotate(tf.convert_to_tensor(pixels), degrees, method, fill),
        images,
        interpolation,
        check_types=False,
    )


def random_rotate(
    images: Any, max_degrees: float = 180.0, *, seed: Any = None, interpolation: Any = "bilinear", fill: float = 0.0
) -> Any:
    """As `rotate`, by a uniform angle within ±`max_degrees`: fresh for each image, shared by a pair's members.

    An integer `seed` repeats the sequence of angles in a `map` without parallel calls. A pair of integers,
    such as (seed, index of the element), fixes the angle outright, whatever the order of execution.
    """
    first = tf.convert_to_tensor(tf.nest.flatten(images)[0])
    shape = tf.shape(first)[:-3]
    if seed is None or isinstance(seed, int):
        degrees = tf.random.uniform(shape, -max_degrees, max_degrees, seed=seed)
    else:
        pair = tf.stack([tf.cast(seed[0], tf.int64), tf.cast(seed[1], tf.int64)])
        degrees = tf.random.stateless_uniform(shape, pair, -max_degrees, max_degrees)
    return rotate(images, degrees, interpolation=interpolation, fill=fill)


def _rotate(pixels: tf.Tensor, degrees: Any, interpolation: str, fill: float) -> tf.Tensor:
    if interpolation not in _INTERPOLATIONS:
        raise ImagenormError(f"unknown interpolation {interpolation!r}. {suggestion(interpolation, _INTERPOLATIONS)}")
    if pixels.shape.rank is None or pixels.shape.rank < 2:
        raise ImagenormError(
            f"cannot rotate a tensor of shape {pixels.shape}. Pass images alone, and give them a known rank "
            "with tf.ensure_shape."
        )
    if pixels.dtype.is_complex:
        real, imaginary = tf.math.real(pixels), tf.math.imag(pixels)
        return tf.complex(_rotate(real, degrees, interpolation, fill), _rotate(imaginary, degrees, interpolation, 0))

    angles = tf.cast(degrees, tf.float64) * (math.pi / 180)
    # With an angle for each image, a tensor of rank 3 is a batch of masks without a channel axis.
    has_channels = pixels.shape.rank - angles.shape.rank > 2
    shape = tf.shape(pixels if has_channels else pixels[..., None])
    wide = pixels.dtype.size > 4 or pixels.dtype in (tf.int32, tf.uint32)
    batch = tf.reshape(tf.cast(pixels, tf.float64 if wide else tf.float32), tf.concat([[-1], shape[-3:]], 0))
    middle_y, middle_x = tf.unstack((tf.cast(shape[-3:-1], tf.float64) - 1) / 2, 2)
    angles = tf.reshape(angles, [-1])
    cos, sin, zero = tf.cos(angles), tf.sin(angles), tf.zeros_like(angles)
    # Each row maps a pixel of the output to its place in the input.
    transforms = [cos, -sin, middle_x - cos * middle_x + sin * middle_y,
                  sin, cos, middle_y - sin * middle_x - cos * middle_y, zero, zero]  # fmt: skip
    turned = tf.raw_ops.ImageProjectiveTransformV3(
        images=batch,
        transforms=tf.cast(tf.stack(transforms, axis=1), tf.float32),
        output_shape=shape[-3:-1],
        fill_value=fill,
        interpolation=interpolation.upper(),
    )
    return tf.ensure_shape(round_to(tf.reshape(turned, tf.shape(pixels)), pixels.dtype), pixels.shape)

"""Rotation that works inside `Dataset.map` and `tf.function`."""

import math
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from imagenorm.errors import ImagenormError, suggestion
from imagenorm.pixels.resize_graph import round_to

Tensors: TypeAlias = tf.Tensor | tuple[Any, ...] | list[Any] | dict[Any, Any]

_INTERPOLATIONS = ("bilinear", "nearest")


class CropWindow(NamedTuple):
    """A crop of an image, in fractions of its sides. Each field is a number, or one for each image of a batch."""

    share: Any  # Of each side that is kept.
    down: Any  # From the image's centre to the window's.
    right: Any


_WHOLE = CropWindow(1.0, 0.0, 0.0)


def rotate(images: Any, degrees: Any, *, interpolation: Any = "bilinear", fill: float = 0.0) -> Tensors:
    """Turns images counter-clockwise about their centres, keeping size and dtype.

    Args:
        images: One tensor (HW, HWC or a batch of HWC), or a tuple or dict of them.
        degrees: One angle, or one for each image of the batch.
        interpolation: "bilinear" or "nearest", or a tuple or dict like `images`. Use "nearest" for masks.
        fill: The value of what turns into view at the corners.

    Returns:
        Tensors in the structure of `images`.

    Raises:
        ImagenormError: If the interpolation is unknown, or a tensor has fewer than two known axes.

    Example:
        >>> rotate(np.array([[1, 2], [3, 4]]), 90).numpy().tolist()
        [[2, 4], [1, 3]]
    """
    if isinstance(interpolation, str):
        interpolation = tf.nest.map_structure(lambda _: interpolation, images)
    return tf.nest.map_structure(
        lambda pixels, method: warp(tf.convert_to_tensor(pixels), degrees, method, fill),
        images,
        interpolation,
        check_types=False,
    )


def random_rotate(
    images: Any, max_degrees: float = 180.0, *, seed: Any = None, interpolation: Any = "bilinear", fill: float = 0.0
) -> Tensors:
    """As `rotate`, by a uniform angle within ±`max_degrees`: fresh for each image, shared by a pair's members.

    Args:
        images: One tensor (HW, HWC or a batch of HWC), or a tuple or dict of them.
        max_degrees: The largest angle, in either direction.
        seed: An integer repeats the sequence of angles in a `map` without parallel calls. A pair of integers,
            such as (seed, index of the element), fixes the angle outright, whatever the order of execution.
        interpolation: As for `rotate`.
        fill: As for `rotate`.

    Returns:
        Tensors in the structure of `images`.

    Raises:
        ImagenormError: As `rotate` does.

    Example:
        >>> image, mask = tf.zeros((8, 8, 3)), tf.zeros((8, 8, 1), tf.uint8)
        >>> image, mask = random_rotate((image, mask), 30, seed=(7, 0), interpolation=("bilinear", "nearest"))
    """
    first = tf.convert_to_tensor(tf.nest.flatten(images)[0])
    shape = tf.shape(first)[:-3]
    if seed is None or isinstance(seed, int):
        degrees = tf.random.uniform(shape, -max_degrees, max_degrees, seed=seed)
    else:
        pair = tf.stack([tf.cast(seed[0], tf.int64), tf.cast(seed[1], tf.int64)])
        degrees = tf.random.stateless_uniform(shape, pair, -max_degrees, max_degrees)
    return rotate(images, degrees, interpolation=interpolation, fill=fill)


def warp(
    pixels: tf.Tensor, degrees: Any, interpolation: str, fill: float | None, window: CropWindow = _WHOLE
) -> tf.Tensor:
    """Turns `window` about its centre and enlarges it to the image's size. With no `fill`, the edge is repeated."""
    if interpolation not in _INTERPOLATIONS:
        raise ImagenormError(f"unknown interpolation {interpolation!r}. {suggestion(interpolation, _INTERPOLATIONS)}")
    if pixels.shape.rank is None or pixels.shape.rank < 2:
        raise ImagenormError(
            f"cannot rotate a tensor of shape {pixels.shape}. Pass images alone, and give them a known rank "
            "with tf.ensure_shape."
        )
    if pixels.dtype.is_complex:
        real, imaginary = tf.math.real(pixels), tf.math.imag(pixels)
        return tf.complex(
            warp(real, degrees, interpolation, fill, window),
            warp(imaginary, degrees, interpolation, fill and 0, window),
        )

    angles = tf.cast(degrees, tf.float64) * (math.pi / 180)
    # With an angle for each image, a tensor of rank 3 is a batch of masks without a channel axis.
    has_channels = pixels.shape.rank - angles.shape.rank > 2
    shape = tf.shape(pixels if has_channels else pixels[..., None])
    wide = pixels.dtype.size > 4 or pixels.dtype in (tf.int32, tf.uint32)
    batch = tf.reshape(tf.cast(pixels, tf.float64 if wide else tf.float32), tf.concat([[-1], shape[-3:]], 0))
    height, width = tf.unstack(tf.cast(shape[-3:-1], tf.float64), 2)
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    centre_y, centre_x = middle_y + window.down * height, middle_x + window.right * width
    angles = tf.reshape(angles, [-1])
    cos, sin, zero = window.share * tf.cos(angles), window.share * tf.sin(angles), tf.zeros_like(angles)
    # Each row maps a pixel of the output to its place in the input.
    transforms = [cos, -sin, centre_x - cos * middle_x + sin * middle_y,
                  sin, cos, centre_y - sin * middle_x - cos * middle_y, zero, zero]  # fmt: skip
    turned = tf.raw_ops.ImageProjectiveTransformV3(
        images=batch,
        transforms=tf.cast(tf.stack(transforms, axis=1), tf.float32),
        output_shape=shape[-3:-1],
        fill_value=fill or 0,
        fill_mode="NEAREST" if fill is None else "CONSTANT",
        interpolation=interpolation.upper(),
    )
    return tf.ensure_shape(round_to(tf.reshape(turned, tf.shape(pixels)), pixels.dtype), pixels.shape)

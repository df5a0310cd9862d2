"""Depth, alpha, channels and orientation in the graph. `convert_numpy` has the same functions, with the same results.

Pixels have their channels last.
"""

import tensorflow as tf

from imagenorm.core.masked import Masked
from imagenorm.core.options import Image
from imagenorm.pixels.convert_numpy import LUMA, TURNS


def to_depth(pixels: tf.Tensor, image: Image) -> tf.Tensor:
    """Converts between 8 and 16 bits, white to white. Class ids keep their values."""
    if pixels.dtype == image.pixel_dtype or image.indices:
        return tf.cast(pixels, image.pixel_dtype)
    wide = tf.cast(pixels, tf.int32)
    return tf.cast(wide * 257 if pixels.dtype == tf.uint8 else (wide + 128) // 257, image.pixel_dtype)


def apply_alpha(colours: tf.Tensor, alpha: tf.Tensor, white: int, image: Image) -> Masked:
    """Puts the colours on a white or black background, or masks the transparent ones, as `image.alpha` says."""
    if image.alpha in ("white", "black"):
        cover = tf.cast(alpha, tf.int64)
        mixed = tf.cast(colours, tf.int64) * cover + (white if image.alpha == "white" else 0) * (white - cover)
        colours = tf.cast((mixed + white // 2) // white, colours.dtype)
    return Masked(colours, tf.cast(alpha, tf.bool) if image.alpha == "mask" else None)


def to_channels(pixels: tf.Tensor, image: Image) -> Masked:
    """Converts grey or RGB pixels, with or without alpha, to the wanted channels. The caller refuses any others."""
    wanted, count = image.pixel_channels, tf.minimum(tf.shape(pixels)[-1], 4)
    if wanted > 4 or pixels.dtype not in (tf.uint8, tf.uint16):
        return Masked(tf.gather(pixels, [0] * wanted, axis=-1))
    colours = tf.gather(pixels, tf.range(3) * (count // 3), axis=-1)
    alpha, white = None, pixels.dtype.max
    if image.alpha != "drop" or wanted in (2, 4):
        alpha = tf.where(count % 2 == 0, tf.gather(pixels, [count - 1], axis=-1), tf.constant(white, pixels.dtype))
    colours, mask = apply_alpha(colours, alpha, white, image)
    if wanted <= 2:
        weighted = tf.reduce_sum(tf.cast(colours, tf.int64) * LUMA, axis=-1, keepdims=True)
        colours = tf.cast((weighted + 2**15) // 2**16, pixels.dtype)
    return Masked(tf.concat([colours, alpha], axis=-1) if wanted in (2, 4) else colours, mask)


def has_colour(pixels: tf.Tensor) -> tf.Tensor:
    """Tells whether any pixel is not grey."""
    colours = pixels[..., : tf.where(tf.shape(pixels)[-1] >= 3, 3, 1)]
    return tf.reduce_any(tf.not_equal(colours, pixels[..., :1]))


def upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Turns an image upright, given its EXIF orientation."""
    order = tf.gather([[1, 0, 2] if swaps else [0, 1, 2] for swaps, _ in TURNS.values()], orientation - 1)
    flips = tf.gather([[axis in mirrored for axis in (0, 1)] for _, mirrored in TURNS.values()], orientation - 1)
    return tf.reverse(tf.transpose(pixels, order), tf.reshape(tf.where(flips), [-1]))


def channels_last(stored: tf.Tensor, layout: str, image: Image) -> tf.Tensor:
    """Transposes an array, or a batch, from `layout` to the axes of decoded pixels, adding a missing channel axis."""
    if "C" not in layout:
        stored, layout = stored[..., None], layout + "C"
    if layout == image.pixel_layout:
        return stored
    batch_rank = stored.shape.rank - len(layout)
    return tf.transpose(stored, [*range(batch_rank), *(batch_rank + layout.index(a) for a in image.pixel_layout)])

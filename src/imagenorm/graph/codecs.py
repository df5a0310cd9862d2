"""A decoder for each format, which turns one file into its stored pixels, [height, width, channels]."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from imagenorm.core.options import Image
from imagenorm.formats.photo_structure import Headers, Number
from imagenorm.formats.png import IDENTITY_CHUNK, IDENTITY_PALETTE
from imagenorm.graph.headers import colour_table_bytes, numbers, read_bytes
from imagenorm.pixels.convert_graph import channels_last, to_depth


def switch(key: tf.Tensor, branches: Mapping[Any, Callable[[], Any]]) -> Any:
    """Runs a branch as `tf.switch_case` does, whose op tf.Transform cannot analyse. The last branch is the default."""
    (first, branch), *others = branches.items()
    return tf.cond(tf.equal(key, int(first)), branch, lambda: switch(key, dict(others))) if others else branch()


def jpeg(file: tf.Tensor, header: Headers, image: Image) -> tf.Tensor:
    # The default DCT is faster, but differs from Pillow's in most values.
    read = functools.partial(tf.io.decode_jpeg, file, dct_method="INTEGER_ACCURATE")
    if not image.prescale:
        return read()
    branches = {halvings: functools.partial(read, ratio=2**halvings) for halvings in range(4)}
    return switch(jpeg_halvings(header, image), branches)


def jpeg_halvings(header: Headers, image: Image) -> tf.Tensor:
    """Returns how many times, up to three, the image can be halved and still need no upsampling."""
    sides = tf.stack([header.height, header.width], axis=-1)
    if image.exif:
        is_on_its_side = header.orientation >= 5
        sides = tf.where(tf.expand_dims(is_on_its_side, -1), tf.reverse(sides, [-1]), sides)
    spare = (tf.reduce_max if image.resize == "pad" else tf.reduce_min)(sides // image.size_before_crop, axis=-1)
    return tf.reduce_sum(tf.cast(tf.expand_dims(spare, -1) >= [2, 4, 8], tf.int64), axis=-1)


def png(file: tf.Tensor, header: Headers, image: Image) -> tf.Tensor:
    """Decodes a PNG file at its own depth. For class ids it returns the stored indices, not their colours."""
    if image.indices:
        repaletted = tf.strings.join([tf.strings.substr(file, 0, 33), IDENTITY_CHUNK, _bytes_from(file, header.start)])
        file = tf.where(header.palette > 0, repaletted, file)

    def at_depth(dtype: tf.DType) -> tf.Tensor:
        read = functools.partial(tf.io.decode_png, file, dtype=dtype)
        if image.indices:  # The decoder stretches grey of under 8 bits to 0..255.
            stretch = tf.where(
                (header.palette > 0) | (header.bits >= 8), np.int64(1), 255 // tf.maximum(2**header.bits - 1, 1)
            )
            return read(0) // tf.cast(stretch, dtype)
        if image.alpha == "drop" and image.pixel_channels in (1, 3):
            return read(0)
        # Only channels=4 turns a transparent colour into alpha, and it is wrong for opaque files of few bits.
        return tf.cond(header.alpha > 0, lambda: read(4), lambda: read(0))

    return _decode_at_depth(header, image, at_depth)


def gif(file: tf.Tensor, header: Headers, image: Image) -> tf.Tensor:
    """Decodes the first frame of a GIF file. For class ids, it first swaps in a palette that maps i to i."""
    if image.indices:
        flags = read_bytes(file[None], header.start[None] + 9, 1)[0, 0]
        screen = [tf.strings.substr(file, 0, 10), b"\xf7\0\0" + IDENTITY_PALETTE]
        interlacing = tf.where(flags // 64 % 2 > 0, b"\x40", b"\0")
        frame = [tf.strings.substr(_bytes_from(file, header.start), 0, 9), interlacing]
        file = tf.strings.join([*screen, *frame, _bytes_from(file, header.start + 10 + colour_table_bytes(flags))])
    # A later frame may be larger than the canvas.
    return tf.io.decode_image(file, 3, expand_animations=False)[: header.height, : header.width]


def _bytes_from(file: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(file, tf.minimum(start, tf.cast(tf.strings.length(file), tf.int64)), np.int64(-1))


def webp(file: tf.Tensor, header: Headers, image: Image) -> tf.Tensor:
    # TensorFlow 2.21 overruns its buffer on an animation that does not declare alpha, so all are made to.
    flags = tf.where(header.alpha > 0, b"\x12", tf.strings.substr(file, 20, 1))
    file = tf.strings.join([tf.strings.substr(file, 0, 20), flags, tf.strings.substr(file, 21, -1)])
    # With DecodeWebP in it, the graph would not load in older versions of TensorFlow Serving.
    return tf.raw_ops.DecodeImage(contents=file, expand_animations=True)[0]


def bmp(file: tf.Tensor, header: Headers, image: Image) -> tf.Tensor:
    """Decodes a BMP file. TensorFlow's own decoder ignores the palette, and returns the indices as grey levels."""
    data = tf.io.decode_raw(file, tf.uint8)
    fields = numbers(
        tf.reshape(tf.slice(data, [0], [32]), [1, 32]), [Number(10, 4), Number(14, 4), Number(25, 1), Number(28, 2)]
    )
    start, header_size, height_sign, bits = tf.unstack(tf.squeeze(fields, 0))
    rows = tf.reshape(
        tf.slice(data, [start], [(header.width * bits + 31) // 32 * 4 * header.height]), [header.height, -1]
    )
    rows = tf.reverse(rows, tf.range(tf.cast(height_sign < 128, tf.int32)))
    columns = tf.range(header.width) * bits
    order = tf.constant([2, 1, 0, 3], tf.int64)[: 3 + header.alpha]

    def read_with_palette() -> tf.Tensor:
        packed = tf.cast(tf.gather(rows, columns // 8, axis=1), tf.int64)
        indices = tf.bitwise.right_shift(packed, 8 - bits - columns % 8) % 2**bits
        if image.indices:
            return tf.cast(tf.expand_dims(indices, -1), tf.uint8)
        return tf.gather(data, tf.expand_dims(14 + header_size + 4 * indices, -1) + order)

    return tf.cond(
        bits <= 8, read_with_palette, lambda: tf.gather(rows, tf.expand_dims(columns // 8, -1) + order, axis=1)
    )


def array(file: tf.Tensor, header: Headers, image: Image) -> tf.Tensor:
    """Parses a serialized tensor, and moves its channels last."""
    stored = _decode_at_depth(header, image, functools.partial(tf.io.parse_tensor, file))
    layout = image.stored_layout
    if image.is_flat:  # Grey images may come with or without a channel axis.
        layout = layout if "C" in layout else layout + "C"
        axis = layout.index("C")
        shape = tf.shape(stored)
        stored = tf.reshape(stored, tf.concat([shape[:axis], tf.ones([3 - tf.size(shape)], tf.int32), shape[axis:]], 0))
    return channels_last(tf.ensure_shape(stored, [None] * len(layout)), layout, image)


def raw(file: tf.Tensor, header: Headers, image: Image) -> tf.Tensor:
    return raw_batch(file[None], image)[0]


def raw_batch(files: tf.Tensor, image: Image) -> tf.Tensor:
    assert image.shape is not None
    values = from_bytes(files, tf.as_dtype(image.pixel_dtype))
    return channels_last(tf.reshape(values, [tf.size(files), *image.shape]), image.stored_layout, image)


def from_bytes(stored: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Reads bytes as numbers, as `decode_raw` does, and also in the wide unsigned types that it lacks."""
    signed = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype)
    return tf.bitcast(tf.io.decode_raw(stored, signed), dtype) if signed else tf.io.decode_raw(stored, dtype)


def _decode_at_depth(header: Headers, image: Image, decode_as: Callable[[tf.DType], tf.Tensor]) -> tf.Tensor:
    """Decodes at the depth that the header declares. Both branches must give one dtype, so they also convert."""
    if image.depth is None:
        return decode_as(tf.as_dtype(image.pixel_dtype))
    is_deep = header.dtype == tf.uint16.as_datatype_enum
    return tf.cond(is_deep, lambda: to_depth(decode_as(tf.uint16), image), lambda: to_depth(decode_as(tf.uint8), image))

"""Counts the pixels that a request would make the server hold, before anything is decoded."""

import math
from collections.abc import Iterator, Mapping, Sequence

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.framework.tensor_pb2 import TensorProto

from imagenorm.core.moments import Array
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.formats.stored_arrays import MASKED, is_serialized
from imagenorm.graph.headers import read_headers
from imagenorm.server.limits import Limits, too_large
from imagenorm.server.model import Model, Signature

_ANY_IMAGE = Image()


def count_pixels(model: Model, signature: Signature, inputs: Mapping[str, Array], limits: Limits) -> int:
    """Returns how many pixels a request would make the server hold, and refuses one that is over the budget."""
    total = 0
    for name, image, (frames, height, width) in _image_sizes(model, signature, inputs):
        if height * width > image.max_pixels:  # As the graph would answer.
            raise ImagenormError(
                f"An image cannot be used: the header declares {height} x {width} pixels, which is past the "
                f"model's limit of {image.max_pixels:,}. Send a smaller one."
            )
        # Resizing goes one side at a time, so a thin strip grows before it shrinks.
        rows, columns = image.size_before_crop if image.size else (0, 0)
        total += frames * max(height, rows) * max(width, columns) * math.ceil(image.pixel_channels / 4)
        if total > limits.pixels:
            raise too_large(
                f"{name}: an image of {height} x {width} takes the request past the limit of {limits.pixels:,} "
                "pixels. Send fewer or smaller images, or raise --max-request-pixels."
            )
    return total


def _image_sizes(
    model: Model, signature: Signature, inputs: Mapping[str, Array]
) -> Iterator[tuple[str, Image, tuple[int, int, int]]]:
    """Yields each image's input name, options and (frames, height, width).

    Any string is treated as a file, since the user's own code may decode it.
    """
    by_key = {feature.key: feature.image for feature in model.features}
    for name, array in inputs.items():
        image = signature.features[name].image if name in signature.features else None
        if name == "examples" and array.dtype == object:
            for key, file in _stored_strings(array):
                image = by_key.get(key)
                yield key[:80], image or _ANY_IMAGE, _size_of_file(file, image or _ANY_IMAGE)
        elif array.dtype == object:
            yield from ((name, image or _ANY_IMAGE, _size_of_file(file, image or _ANY_IMAGE)) for file in array.flat)
        elif image is not None:
            frames, height, width = _size_of_array(array.shape[1:], image)
            yield name, image, (frames * len(array), height, width)


def _stored_strings(examples: Array) -> Iterator[tuple[str, bytes]]:
    for example in examples.flat:
        try:
            stored = tf.train.Example.FromString(example).features.feature
        except DecodeError:
            raise ImagenormError("examples: each instance should be a serialized tf.train.Example.") from None
        yield from ((key, file) for key, feature in stored.items() for file in feature.bytes_list.value)


def _size_of_file(file: bytes, image: Image) -> tuple[int, int, int]:
    """Returns the (frames, height, width) that a file or a stored array declares, without decoding it."""
    if file.startswith(MASKED):
        start = len(MASKED) + 8
        file = file[start : start + int.from_bytes(file[len(MASKED) : start - 2], "little")]
    if is_serialized(file):  # A serialized tensor, unless bare pixels happen to start so.
        try:
            return _size_of_array([side.size for side in TensorProto.FromString(file).tensor_shape.dim], image)
        except DecodeError:
            pass
    if image.shape and len(file) == math.prod(image.shape) * tf.as_dtype(image.pixel_dtype).size:
        return _size_of_array(image.shape, image)
    header = read_headers(tf.constant([file]))
    return int(header.frames[0]), int(header.height[0]), int(header.width[0])


def _size_of_array(shape: Sequence[int], image: Image) -> tuple[int, int, int]:
    layout = image.stored_layout if len(shape) == len(image.stored_layout) else image.stored_layout.replace("C", "")
    sides = {axis: max(side, 1) for axis, side in zip(layout, shape, strict=False) if axis != "C"}
    height, width = sides.pop("H", 1), sides.pop("W", 1)
    return math.prod(sides.values()), height, width

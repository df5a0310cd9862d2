"""Turns an array in a file into images."""

import math

import numpy as np

from imagenorm.core import layout as layouts
from imagenorm.core.options import Image
from imagenorm.formats.pixels import Pixels, Unreadable
from imagenorm.formats.protocol import Header, Stack


def image_axes(name: str, shape: tuple[int, ...], image: Image) -> str:
    """Returns the layout of the trailing axes that make one image, for an array whose axes are unnamed."""
    if len(shape) < 2 and not image.layout:
        raise Unreadable(f"an array of shape {shape} is not an image")
    declared = image.layout if image.layout is not None else image.stored_layout if image.shape else None
    return "HW" if len(shape) == 2 and image.is_flat else layouts.resolve(name, shape, declared)


def check_size(sides: tuple[int, ...], axes: str, image: Image) -> None:
    if not math.prod(sides):
        raise Unreadable(f"an array of shape {sides} has no pixels")
    if math.prod(side for axis, side in zip(axes, sides, strict=True) if axis != "C") > image.max_pixels:
        raise Unreadable(
            f"the header declares {sides}, past the limit of {image.max_pixels} pixels; "
            "raise max_pixels if that is right"
        )


def check_dtype(dtype: np.dtype) -> None:
    if dtype.kind not in "biufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
        raise Unreadable(f"it holds {dtype}, not pixels")


def native(array: np.ndarray) -> np.ndarray:
    """Returns an array in little-endian order, with booleans as uint8."""
    return array.astype(np.uint8 if array.dtype == bool else array.dtype.newbyteorder("<"), copy=False)


def stack_of(name: str, pixels: Pixels, image: Image) -> Stack:
    """Returns the images in an array that is in memory."""
    check_dtype(pixels.dtype)
    array, axes = native(pixels.array), image_axes(name, pixels.shape, image)
    sides = array.shape[array.ndim - len(axes) :]
    check_size(sides, axes, image)
    items = array.reshape(-1, *sides)
    return Stack(
        len(items),
        lambda start, stop: (pixels.replace(array=item, layout=axes) for item in items[start:stop]),
        lambda: Header(pixels.format, sides, items.dtype.name, axes),
    )

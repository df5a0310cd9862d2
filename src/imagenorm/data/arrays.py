"""Converts what people hold, such as tensors, Pillow images and lists of them, to NumPy arrays."""

import sys
from typing import Any, Literal

import numpy as np
import PIL.Image

from imagenorm.core.masked import Incomplete, Masked
from imagenorm.errors import ImagenormError
from imagenorm.formats.photo_structure import ORIENTATION_TAG
from imagenorm.gpu import on_cpu
from imagenorm.pixels.convert_numpy import upright
from imagenorm.pixels.metadata import exif_orientation

# How a Pillow image is read: as its mode says, with grey repeated in three channels, or as a palette's indices.
PillowReading = Literal["by mode", "colour", "indices"]


def tensorflow() -> Any:
    """Returns the TensorFlow module, or None if it is not imported, in which case the data holds none of its types."""
    return sys.modules.get("tensorflow")


def is_array(data: Any) -> bool:
    return hasattr(data, "shape") and hasattr(data, "dtype")


def is_pillow(leaf: Any) -> bool:
    """Tells whether a leaf is a Pillow image or a list of them, with or without a mask."""
    pixels = Masked.of(leaf).pixels
    return is_pillow(pixels[0]) if isinstance(pixels, list) and pixels else isinstance(pixels, PIL.Image.Image)


def check_pillow_layout(name: str, layout: str) -> None:
    if not layout.endswith("HWC") and layout != "C":
        raise ImagenormError(
            f'{name}: Pillow images have the layout "HWC", also grey ones, but the layout is "{layout}". '
            "Leave layout out, or pass arrays in that layout."
        )


def to_array(leaf: Any, reading: PillowReading = "by mode") -> Any:
    """Converts a leaf to a NumPy array or a `Masked` one. A batch of images of several sizes becomes a list of them."""
    if isinstance(leaf, Masked):
        pixels, mask = to_array(leaf.pixels, reading), None if leaf.mask is None else to_array(leaf.mask, "indices")
        if isinstance(pixels, list):
            return pixels if mask is None else list(map(type(leaf), pixels, mask))
        return type(leaf)(pixels, mask)
    if isinstance(leaf, PIL.Image.Image):
        return _from_pillow(leaf, reading)
    if isinstance(leaf, np.ma.MaskedArray):
        return Incomplete(leaf.data, ~np.ma.getmaskarray(leaf))
    if isinstance(leaf, list) or (isinstance(leaf, np.ndarray) and leaf.dtype == object and leaf.ndim == 1):
        return _from_rows(list(leaf), reading)
    if (tf := tensorflow()) and isinstance(leaf, tf.RaggedTensor):
        with on_cpu():
            return [_dense_if_even(row) for row in leaf]
    if tf and isinstance(leaf, tf.SparseTensor):
        with on_cpu():
            leaf = tf.sparse.to_dense(leaf)
    if hasattr(leaf, "detach"):  # PyTorch
        leaf = leaf.detach().cpu().resolve_conj()
        leaf = (leaf.float() if "bfloat16" in str(leaf.dtype) else leaf).numpy()
    return np.asarray(leaf)


def first_image(array: Any) -> Masked:
    """Returns what `to_array` gave as a `Masked`, or the first image of a list."""
    return first_image(array[0]) if isinstance(array, list) else Masked.of(array)


def _dense_if_even(row: Any) -> Any:
    tf = tensorflow()
    dense = row.to_tensor() if isinstance(row, tf.RaggedTensor) else row
    return to_array(dense if tf.size(dense) == tf.size(row) else row)


def _from_rows(rows: list[Any], reading: PillowReading) -> Any:
    """Stacks rows that are alike. Other images stay a list, and other rows, such as polygons, count as objects."""
    if reading == "by mode" and any(isinstance(row, PIL.Image.Image) and not _is_grey(row) for row in rows):
        reading = "colour"
    if any(is_array(row) or isinstance(row, Masked) or is_pillow(row) for row in rows):
        rows = [to_array(row, reading) for row in rows]
        if not all(isinstance(row, np.ndarray) for row in rows):
            return rows
        if len({row.dtype for row in rows if row.ndim > 1}) > 1:  # Stacking would hide that their units differ.
            return rows
    try:
        return np.asarray(rows)
    except ValueError:  # They differ in shape.
        arrays = [to_array(row) for row in rows]
    ranks = {getattr(array, "ndim", 0) for array in arrays}
    return arrays if len(ranks) == 1 and min(ranks) > 1 else np.empty(len(rows), object)


def _is_grey(picture: PIL.Image.Image) -> bool:
    # Pillow opens a GIF whose palette is grey as "L", where a source gives three channels.
    return PIL.Image.getmodebase(picture.mode) == "L" and picture.mode != "PA" and picture.format != "GIF"


def _from_pillow(picture: PIL.Image.Image, reading: PillowReading) -> np.ndarray:
    """Returns the pixels that a source gives for the image's file: upright, channels last, and without alpha."""
    may_be_band = picture.format == "TIFF" and picture.mode in ("LA", "PA", "RGBA")  # In a raster, it may be infrared.
    if may_be_band:
        pixels = np.asarray(picture.convert("RGBA") if picture.mode == "PA" else picture)
    elif reading == "indices" and picture.mode == "P":
        pixels = np.asarray(picture)
    elif _is_grey(picture):
        straight = picture.convert("LA") if picture.mode == "La" else picture
        pixels = np.asarray(straight.convert("L") if straight.mode in ("1", "LA") else straight)
    else:
        # Through RGBA, since Pillow warns when it converts a palette with transparency to RGB.
        pixels = np.asarray(picture if picture.mode == "RGB" else picture.convert("RGBA"))[..., :3]
    pixels = np.atleast_3d(pixels).astype(pixels.dtype.newbyteorder("="), copy=False)
    if reading == "colour" and pixels.shape[-1] == 1:
        pixels = pixels.repeat(3, axis=-1)
    if reading == "indices":
        pixels = pixels.max(axis=-1, keepdims=True)
    return upright(pixels, exif_orientation(picture.getexif().get(ORIENTATION_TAG)))

"""Depth, alpha, channels and orientation in NumPy. `convert_graph` has the same functions, with the same results.

Pixels have their channels last.
"""

import numpy as np

from imagenorm.core.masked import Masked
from imagenorm.core.options import Image

LUMA = (19595, 38470, 7471)  # ITU-R 601 in 16-bit fixed point, which gives Pillow's values.
# For each EXIF orientation: whether rows and columns swap, and which of the two are then mirrored.
TURNS = {number: (number >= 5, axes) for number, axes in enumerate([(), (1,), (0, 1), (0,)] * 2, start=1)}


def to_depth(pixels: np.ndarray, image: Image) -> np.ndarray:
    """Converts between 8 and 16 bits, white to white. Class ids keep their values."""
    if pixels.dtype == image.pixel_dtype or image.indices:
        return pixels.astype(image.pixel_dtype, copy=False)
    if pixels.dtype == np.uint8:
        return pixels * np.uint16(257)
    return ((pixels + np.uint32(128)) // 257).astype(np.uint8)


def apply_alpha(colours: np.ndarray, alpha: np.ndarray, white: int, image: Image) -> Masked:
    """Puts the colours on a white or black background, or masks the transparent ones, as `image.alpha` says."""
    if image.alpha in ("white", "black"):
        cover = alpha.astype(np.uint32 if alpha.dtype in (np.uint8, np.uint16) else np.float64)
        mixed = colours * cover + (white if image.alpha == "white" else 0) * (white - cover)
        colours = (mixed / white if alpha.dtype.kind == "f" else (mixed + white // 2) // white).astype(colours.dtype)
    return Masked(colours, alpha != 0 if image.alpha == "mask" else None)


def to_channels(pixels: np.ndarray, image: Image) -> Masked:
    """Converts grey or RGB pixels, with or without alpha, to the wanted channels."""
    wanted, dtype = image.pixel_channels, pixels.dtype
    colours = pixels
    alpha = mask = None
    if pixels.shape[-1] in (2, 4):
        alpha = pixels[..., -1:]
        colours, mask = apply_alpha(pixels[..., :-1], alpha, np.iinfo(dtype).max, image)
    if wanted > 2 and colours.shape[-1] == 1:
        colours = np.concatenate([colours] * 3, axis=-1)
    elif wanted <= 2 and colours.shape[-1] == 3:
        weighted = sum(colours[..., index, None] * np.uint32(weight) for index, weight in enumerate(LUMA))
        colours = ((weighted + np.uint32(2**15)) >> 16).astype(dtype)
    if wanted in (2, 4):
        opacity = np.full_like(colours[..., :1], np.iinfo(dtype).max) if alpha is None else alpha
        colours = np.concatenate([colours, opacity], axis=-1)
    return Masked(colours, mask)


def has_colour(pixels: np.ndarray) -> bool:
    """Tells whether any pixel is not grey."""
    return pixels.shape[-1] >= 3 and bool((pixels[..., 1:3] != pixels[..., :1]).any())


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns an image upright, given its EXIF orientation."""
    swaps, mirrored = TURNS[orientation]
    return np.flip(pixels.swapaxes(0, 1) if swaps else pixels, mirrored)


def channels_last(stored: np.ndarray, layout: str, image: Image) -> np.ndarray:
    """Transposes an array from `layout` to the axes of decoded pixels, adding a channel axis if it has none."""
    if "C" not in layout:
        stored, layout = stored[..., None], layout + "C"
    return stored.transpose([layout.index(axis) for axis in image.pixel_layout])

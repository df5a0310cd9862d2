"""Reads what a TIFF's tags say about its samples."""

from typing import Any

import numpy as np

from imagenorm.formats import problems
from imagenorm.formats.pixels import Unreadable
from imagenorm.pixels.metadata import Alpha, Metadata, Scaling

_PREMULTIPLIED, _STRAIGHT = 1, 2  # Values of ExtraSamples.
_INK_SET, _CMYK = 332, 1
_STRAIGHT_LINE, _UNCALIBRATED = 0, 20  # ImageJ's calibration functions.
_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)  # Their decoder turns YCbCr into RGB.
_COLOURS = {"MINISBLACK": "grey", "MINISWHITE": "inverted", "PALETTE": "palette", "RGB": None, "MASK": None}


def describe(page: Any, dtype: np.dtype) -> Metadata:
    """Returns a page's colour space, value of white and alpha sample."""
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8  # tifffile widens 5-6-5 colours.
    extras = page.extrasamples
    alphas = (
        Alpha(index, kind == _PREMULTIPLIED, may_be_band=True)
        for index, kind in enumerate(extras, start=-len(extras))
        if kind in (_PREMULTIPLIED, _STRAIGHT)
    )
    colours, alpha = _colours(page, dtype), next(alphas, None)
    if alpha and page.samplesperpixel + alpha.offset < 1:
        raise Unreadable(problems.BAD_HEADER)
    white = 2 ** (bits - (dtype.kind == "i")) - 1 if dtype.kind in "biu" else 1
    return Metadata("TIFF", white=white, colours=colours, extra_samples=len(extras), alpha=alpha)


def _colours(page: Any, dtype: np.dtype) -> Any:
    photometric = getattr(page.photometric, "name", page.photometric)
    inks = page.samplesperpixel - len(page.extrasamples)
    is_cmyk = inks == 4 and np.array_equal(page.tags.valueof(_INK_SET, _CMYK), _CMYK)
    if photometric == "SEPARATED" and is_cmyk and dtype.kind == "u":
        return "cmyk"
    is_jpeg = photometric == "YCBCR" and page.compression in _JPEG_COMPRESSIONS and page.planarconfig == 1
    if photometric not in _COLOURS and not is_jpeg:
        raise Unreadable(f"its colour space is {photometric}; save it as RGB or grey")
    return _COLOURS.get(photometric)


def palette(page: Any, dtype: np.dtype) -> np.ndarray:
    table = np.transpose(page.colormap)
    if table.shape[1:] != (3,) or not len(table) or table.dtype.kind != "u" or dtype.kind not in "bu":
        raise Unreadable(problems.SHORT_PALETTE)
    return (table if table.max() < 256 else table >> 8).astype(np.uint8)  # Some programs store 8 bits in its 16.


def calibration(page: Any, dtype: np.dtype) -> Scaling:
    """Returns ImageJ's calibration of grey integers, which is also how it stores signed 16-bit values."""
    entries = page.parent.imagej_metadata or {}
    function = entries.get("cf", _UNCALIBRATED)
    if function == _UNCALIBRATED or dtype.kind != "u" or page.samplesperpixel > 1:
        return Scaling()
    slope, intercept = entries.get("c1"), entries.get("c0")
    is_line = function == _STRAIGHT_LINE and not entries.get("zeroclip")
    if not (is_line and isinstance(slope, int | float) and isinstance(intercept, int | float)):
        raise Unreadable(
            "its ImageJ calibration is not a straight line; convert it to 32-bit in ImageJ, which applies that, "
            "or pass --indices for the stored values"
        )
    return Scaling(slope, intercept)

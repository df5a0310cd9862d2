"""Helpers shared by the formats that the graph decodes: JPEG, PNG, GIF, BMP and WebP."""

import functools
import io
import logging
from collections.abc import Callable
from types import ModuleType

import numpy as np
import PIL.Image

from imagenorm.core.options import Image
from imagenorm.formats import problems
from imagenorm.formats.photo_headers import read_header
from imagenorm.formats.photo_structure import DESCRIPTIONS, UINT16, Encoding, Headers
from imagenorm.formats.pixels import Unreadable, blaming_the_file
from imagenorm.formats.protocol import File, Header, Stack
from imagenorm.pixels.convert_numpy import TURNS


class NeedsGraph(Exception):
    """The signal that only the graph can decode a file, or tell whether it is valid."""


def read(file: File, image: Image) -> Stack:
    """Returns a stack of the file's bytes, which are decoded later."""
    stored = file.stream.read()

    def describe() -> Header:
        header = read_header(stored)
        if not header.height * header.width:
            raise Unreadable(problems.BAD_HEADER)
        shape = (*upright_size(header, image), 1 if image.indices else colour_count(stored, header))
        return Header(Encoding(header.format).name, shape, dtype_name(header))

    return Stack.of(stored, describe)


def declared_shape(head: bytes) -> tuple[int, int, int]:
    header = read_header(head)
    return header.height, header.width, 4


def upright_size(header: Headers, image: Image) -> tuple[int, int]:
    swaps, _ = TURNS[header.orientation if image.exif else 1]
    return (header.width, header.height) if swaps else (header.height, header.width)


def dtype_name(header: Headers) -> str:
    return "uint16" if header.dtype == UINT16 else "uint8"


def colour_count(stored: bytes, header: Headers) -> int:
    """Returns a file's number of colour channels, 1 or 3. A BMP is grey when its whole palette is."""
    if header.format != Encoding.BMP:
        return min(header.colours, 3)
    from PIL.BmpImagePlugin import BmpImageFile

    try:
        with blaming_the_file("PIL"):
            return 1 if BmpImageFile(io.BytesIO(stored)).mode in ("1", "L") else 3
    except Unreadable:
        return 3


@functools.cache
def codecs() -> ModuleType:
    import imagecodecs

    # libpng's remarks on colour profiles and the like name no file, and change no pixel.
    logging.getLogger("imagecodecs").addHandler(logging.NullHandler())
    return imagecodecs


def by_pillow(
    opener: Callable[[io.BytesIO], PIL.Image.Image], stored: bytes, header: Headers, image: Image
) -> np.ndarray:
    """Decodes with Pillow a kind of file that no graph decodes. The result has alpha only if the file has."""
    try:
        with blaming_the_file("PIL"):
            picture = opener(io.BytesIO(stored))
            if picture.height * picture.width <= image.max_pixels:
                if image.indices and picture.mode in ("P", "1"):
                    return np.atleast_3d(np.asarray(picture)).astype(np.uint8)
                return np.asarray(picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
    except Unreadable as problem:
        raise Unreadable(
            f"it is {DESCRIPTIONS[header.foreign]} that cannot be read: {problem}; save it as PNG"
        ) from None
    raise Unreadable(problems.too_large(f"{picture.height} x {picture.width}", image))

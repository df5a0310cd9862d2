"""Reads AVIF and HEIC photographs, which no graph decodes."""

import math
import re
import struct
from collections.abc import Callable

import numpy as np

from imagenorm.core.options import Image
from imagenorm.formats import problems
from imagenorm.formats.photo_structure import ORIENTATION_TAG
from imagenorm.formats.pixels import Unreadable, Window, blaming_the_file
from imagenorm.formats.protocol import File, StoredArray
from imagenorm.pixels.metadata import Alpha, Metadata, exif_orientation
from imagenorm.pixels.samples import rescaled


def declared_shape(head: bytes) -> tuple[int, int, int]:
    """Returns the largest of the sizes that the file gives for its picture, its tiles and its previews."""
    sizes = (struct.unpack(">II", box) for box in re.findall(rb"ispe\0{4}(.{8})", head, re.DOTALL))
    width, height = max(sizes, key=math.prod, default=(0, 0))
    return height, width, 4


@blaming_the_file("PIL")
def read_avif(file: File, image: Image) -> StoredArray:
    from PIL.AvifImagePlugin import AvifImageFile

    photo = AvifImageFile(file.stream)  # PIL.Image.open would apply a limit on size of its own.
    orientation = exif_orientation(photo.getexif().get(ORIENTATION_TAG)) if image.exif else 1
    metadata = Metadata("AVIF", "HWC", white=255, orientation=orientation)
    return _stored_array(metadata, photo.size, photo.mode, blaming_the_file("PIL")(lambda: np.asarray(photo)))


@blaming_the_file("pillow_heif")
def read_heic(file: File, image: Image) -> StoredArray:
    """Opens a HEIC photograph. Samples of over 8 bits are read as 8, unless `image.depth` is 16."""
    import pillow_heif

    photo = pillow_heif.open_heif(file.stream.read(), convert_hdr_to_8bit=image.depth != 16)
    bands, _, deep = photo.mode.partition(";")
    bits = photo.info["bit_depth"]
    notes = {"bits": f"{bits}, read as 8; --depth 16 keeps them"} if bits > 8 and not deep else {}

    @blaming_the_file("pillow_heif")
    def decode() -> np.ndarray:
        # A copy, since some versions free the pixels along with `photo`. Rows may be padded.
        array = np.asarray(photo)[:, : photo.size[0]].copy()
        # The library only shifts deep samples up, which leaves white below 65535.
        return rescaled(array >> (16 - bits), 2**bits - 1, 16) if deep else array

    return _stored_array(Metadata("HEIC", "HWC", white=65535 if deep else 255, notes=notes), photo.size, bands, decode)


def _stored_array(
    metadata: Metadata, size: tuple[int, int], bands: str, decode: Callable[[], np.ndarray]
) -> StoredArray:
    """Describes a photograph from its width and height and its `bands`, which are letters as in Pillow's modes."""
    if len(bands) in (2, 4):
        metadata = metadata._replace(alpha=Alpha(is_premultiplied=bands.endswith("a")))

    def read_whole(window: Window) -> np.ndarray:
        array = np.atleast_3d(decode())
        if array.shape != (*size[::-1], len(bands)):
            raise Unreadable(problems.UNLIKE_HEADER)
        return array

    dtype = np.min_scalar_type(metadata.white)
    return StoredArray(metadata, size[::-1], dtype, read_whole, samples=len(bands), sample_axis=2, can_tile=False)

"""Tells a file's format from its name or its first bytes."""

import os
import re
import zlib

from imagenorm.formats.protocol import Format
from imagenorm.formats.table import FORMATS

HEAD_BYTES = 4096  # Enough for `by_content`.
_GZIP = b"\x1f\x8b"

DECODED = re.compile(b"|".join(row.magic or b"" for row in FORMATS if row.in_graph), re.DOTALL)
IMAGE_EXTENSIONS = {name for row in FORMATS for name in row.extensions}


def extension(path: str) -> str:
    """Returns a path's extension in lower case and without its dot, such as "nii.gz" for `scan.nii.gz`."""
    # A listing asks this of every file, and os.path.splitext takes several times as long.
    _, *suffixes = path.rpartition("/")[2].lower().lstrip(".").rsplit(".", 2)
    compound = ".".join(suffixes)
    return compound if compound in IMAGE_EXTENSIONS or not suffixes else suffixes[-1]


def stem(path: str) -> str:
    """Returns a file's name without its folder and its extension."""
    name, suffix = os.path.basename(path), extension(path)
    return name[: -len(suffix) - 1] if suffix else name


def by_name(path: str) -> Format | None:
    """Returns the format that an extension implies, so listing opens no file. The content decides how it is read."""
    suffix = extension(path)
    return next((row for row in FORMATS if suffix in row.extensions), None)


def by_content(head: bytes) -> Format | None:
    """Returns the format of a file that begins with `head`, even if that format is refused."""
    if not head.startswith(_GZIP):
        return next((row for row in FORMATS if row.matches(head)), None)
    try:
        inner = zlib.decompressobj(31).decompress(head[:HEAD_BYTES], HEAD_BYTES)
    except zlib.error:
        return None
    return next((row for row in FORMATS if row.gzipped and row.matches(inner)), None)


def is_encoded_image(head: bytes) -> bool:
    """Tells whether bytes in a record begin an image file of a format that can be read."""
    file_format = by_content(head)
    return file_format is not None and file_format.read is not None


def is_any_image(head: bytes) -> bool:
    """Tells whether the bytes begin an image file of any known format, even one that is refused."""
    return by_content(head) is not None


def companions(path: str) -> list[str]:
    """Returns the paths at which an image's sidecar files, such as its mask, may lie."""
    file_format = by_name(path)
    return [path + suffix for suffix in file_format.companions] if file_format else []


def described_by(path: str) -> str | None:
    """Returns the path of the image that a sidecar such as `scene.tif.msk` belongs to, or None for any other file."""
    for suffix in {suffix for row in FORMATS for suffix in row.companions}:
        if path.lower().endswith(suffix):
            owner = path[: -len(suffix)]
            return described_by(owner) or owner
    return None

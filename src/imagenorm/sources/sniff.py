"""Tells what a file is from its first bytes."""

import enum
import os
import re
import zlib

from imagenorm import files
from imagenorm.sources import tfrecord


class Kind(enum.Enum):
    IMAGE = enum.auto()  # Also one that cannot be read: that must be reported, not passed over.
    ARCHIVE = enum.auto()
    RECORDS = enum.auto()
    OTHER = enum.auto()


TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
NPY = b"\x93NUMPY"
DECODED = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{13}\0\0\0|RIFF....WEBP", re.DOTALL)
_FOREIGN = re.compile(
    rb"....ftyp(avi[fs]|hei[cx]|mif1|crx )|.{128}DICM|\0\0\0\x0c(jP  |JXL )|8BPS|\xff\x0a|v/1\x01", re.DOTALL
)
IMAGE_EXTENSIONS = {
    "jpg", "jpeg", "jpe", "jfif", "png", "gif", "bmp", "webp", "tif", "tiff", "npy", "heic", "heif", "avif", "jxl",
    "jp2", "dcm", "exr", "ppm", "pgm", "pbm", "pnm", "tga", "psd", "dng", "cr2", "cr3", "nef", "arw",
}  # fmt: skip


def extension(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def is_encoded_image(head: bytes) -> bool:
    return bool(DECODED.match(head) or TIFF.match(head))


def kind_of(path: str) -> Kind:
    """A name that promises an image saves opening the file; what it holds is told by content later."""
    if extension(path) in IMAGE_EXTENSIONS:
        return Kind.IMAGE
    if extension(path) == "npz":
        return Kind.ARCHIVE
    if ".tfrec" in os.path.basename(path).lower() and extension(path) not in ("json", "txt", "idx", "index"):
        return Kind.RECORDS
    try:
        head = files.read_bytes(path, 4096)
    except OSError:
        return Kind.IMAGE
    if is_encoded_image(head) or head.startswith(NPY) or _FOREIGN.match(head):
        return Kind.IMAGE
    if tfrecord.starts_with_record(head):
        return Kind.RECORDS
    if head.startswith(tfrecord.GZIP):
        try:
            start = zlib.decompressobj(31).decompress(head, 12)
        except zlib.error:
            return Kind.RECORDS
        # An empty result is an empty shard, or one that was cut off.
        return Kind.RECORDS if len(start) < 12 or tfrecord.starts_with_record(start) else Kind.OTHER
    return Kind.OTHER

"""Reads TFRecord framing.

TensorFlow's reader takes a cut-off gzip file for a shorter one, and cannot start in the middle of a file.
"""

import contextlib
import gzip
import math
import struct
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

import google_crc32c

from imagenorm import files
from imagenorm.errors import ImagenormError

GZIP = b"\x1f\x8b"
_PART_BYTES = 64 << 20
_STRIPE = 64


class Part(NamedTuple):
    """Some records of a file: a range of them, or in a gzip file every `stripes`th run of them."""

    path: str
    start: int = 0
    first: int = 0
    length: int | None = None
    stripe: int = 0
    stripes: int = 1


class Damaged(ImagenormError):
    def __init__(self, message: str, record: int = 0, reason: str = "") -> None:
        super().__init__(message)
        self.record, self.reason = record, reason


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def starts_with_record(head: bytes) -> bool:
    return len(head) >= 12 and _checksum(head[:8]) == head[8:12]


def _is_gzip(path: str) -> bool:
    head = files.read_bytes(path, 12)
    return head.startswith(GZIP) and not starts_with_record(head)


def split(path: str, *, workers: int = 1, part_bytes: int = _PART_BYTES) -> list[Part]:
    """Cuts a large file, so that it does not hold up the job."""
    size = files.stamp(path).size
    if size <= part_bytes:
        return [Part(path)]
    if _is_gzip(path):  # Every stripe inflates the whole file, which only pays with several workers.
        stripes = min(workers, math.ceil(size / part_bytes))
        return [Part(path, stripe=stripe, stripes=stripes) for stripe in range(stripes)]
    parts, last, position, index = [], Part(path), 0, 0
    with files.open_binary(path, buffered=False) as file:
        while starts_with_record(header := file.read(12)):
            if position - last.start >= part_bytes:
                parts.append(last._replace(length=index - last.first))
                last = Part(path, position, index)
            position, index = position + 16 + int.from_bytes(header[:8], "little"), index + 1
            if position >= size:
                break
            file.seek(position)
    return [*parts, last]  # The last runs to the end, and meets any damage there.


def read(part: Part) -> Iterator[tuple[int, bytes | None]]:
    """Yields each record's number and bytes, or None for a wrong checksum. Raises `Damaged` if framing is lost."""
    index = part.first
    try:
        with files.open_binary(part.path) as stored, _open_part(stored, part) as file:
            while part.length is None or index < part.first + part.length:
                header = file.read(12)
                if not header:
                    return
                if not starts_with_record(header):
                    raise EOFError("a record's header is incomplete or wrong")
                length = int.from_bytes(header[:8], "little")
                if length >= 1 << 31:
                    raise EOFError("a record's length is impossible")
                data, checksum = file.read(length), file.read(4)
                if len(checksum) < 4:
                    raise EOFError("it ends inside a record")
                if index // _STRIPE % part.stripes == part.stripe:
                    yield index, data if _checksum(data) == checksum else None
                index += 1
    except (EOFError, OSError, zlib.error) as error:
        reason = f"the file is cut off or damaged here, and the rest is lost ({error})"
        raise Damaged(f"{part.path}, record {index}: {reason}. Copy or write it again.", index, reason) from None


def _open_part(file: IO[bytes], part: Part) -> contextlib.AbstractContextManager[IO[bytes]]:
    if _is_gzip(part.path):
        return gzip.GzipFile(fileobj=file, mode="rb")  # type: ignore[return-value]
    file.seek(part.start)
    return contextlib.nullcontext(file)

"""Reads the header of one JPEG, PNG, GIF, BMP or WebP file as the graph does, without TensorFlow."""

import functools
import re
from collections.abc import Iterator
from typing import IO

from imagenorm.formats import photo_structure as structure
from imagenorm.formats.photo_structure import Encoding, Foreign, Headers, JpegSegment, Number

_KINDS = structure.kinds()
_SEGMENTS = {
    encoding: {tag: rule for (owner, tag), rule in structure.SEGMENTS.items() if owner == encoding}
    for encoding in structure.WALKS
}
_JPEG = Headers(Encoding.JPEG)
_PNG_HEAD = 26  # The length of a PNG's start, up to and including the colour type.
_EXIF_PREFIX = structure.EXIF_PREFIX.to_bytes(6, "big")
_XMP_ORIENTATION = re.compile(structure.XMP_ORIENTATION.encode())
_LATE_EXIF, _LATE_XMP = structure.LATE_ORIENTATION.encode().split(b"|")
_FIRST_READ, _LONGEST_HEAD = 1 << 12, 1 << 20


def read_header(stored: bytes) -> Headers:
    """Parses a file's header and never fails: a damaged one has size 0, and other content an encoding that says so."""
    if stored.startswith(b"\xff\xd8\xff"):
        return _walk_segments(stored, _JPEG, past_pixels=False)
    if stored.startswith(b"\x89PNG"):
        past_pixels = _LATE_EXIF in stored or _LATE_XMP in stored
        if stored[37:41] == b"IDAT" and not past_pixels:  # Small images come by the million, all with one header.
            return _bare_png(stored[:_PNG_HEAD])
        return _walk_segments(stored, _fixed_fields(stored[:_PNG_HEAD]), past_pixels=past_pixels)
    header = _fixed_fields(stored[: structure.HEAD_BYTES])
    if header.format == Encoding.GIF:
        return _find_first_gif_frame(stored, header)
    return _walk_segments(stored, header, past_pixels=False) if header.format == Encoding.WEBP else header


def pixel_count(stored: bytes) -> int:
    """Returns how many pixels a file declares over all its frames, as `max_pixels` counts them, or 0 if none."""
    header = read_header(stored)
    return header.height * header.width * header.frames


def read_head(stream: IO[bytes]) -> bytes:
    """Reads the start of a file: 4 kB, or more if that is needed to reach a JPEG's height and width."""
    head = stream.read(_FIRST_READ)
    while len(head) < _LONGEST_HEAD and head.startswith(b"\xff\xd8\xff") and not read_header(head[:-10]).width:
        if not (more := stream.read(3 * len(head))):
            break
        head += more
    return head


def holds_header(head: bytes, *, with_orientation: bool) -> bool:
    """Tells whether the start of a JPEG or PNG file gives the header that the whole file would."""
    if head.startswith(b"\xff\xd8\xff"):
        return any(rule.stop for _, rule, _, _ in segments(head, Encoding.JPEG))
    return head.startswith(b"\x89PNG") and not with_orientation


def segments(stored: bytes, encoding: Encoding) -> Iterator[tuple[bytes, JpegSegment, int, int]]:
    """Yields the type, rule, start and end of each segment of a JPEG, PNG or WebP. The last may end past the file."""
    position, (tag_field, length_field, _) = structure.WALKS[encoding]
    (tag_at, tag_bytes, *_), (length_at, length_bytes, order, *_) = tag_field, length_field
    rules, other = _SEGMENTS[encoding], structure.OTHER_SEGMENT[encoding]
    evenness = 2 if encoding == Encoding.WEBP else 1
    while position < len(stored):
        tag = stored[position + tag_at : position + tag_at + tag_bytes]
        rule = rules.get(tag, other)
        length = int.from_bytes(stored[position + length_at : position + length_at + length_bytes], order)  # type: ignore[arg-type]
        end = position + rule.fixed + rule.sized * (length + length % evenness)
        yield tag, rule, position, end
        position = end


def _number(stored: bytes, at: int, length: int, order: str = "little") -> int:
    """Reads an unsigned integer at an offset. As in the graph, bytes past the end of the file count as zeros."""
    return int.from_bytes(stored[at : at + length].ljust(length, b"\0"), order)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _fixed_fields(head: bytes) -> Headers:
    head = head.ljust(structure.HEAD_BYTES, b"\0")
    row = next(row for signs, row in _KINDS if all(head.startswith(text, at) for at, text in signs.items()))
    header = Headers._make(
        _number(head, *field[:3]) // field.divisor % field.modulus + field.plus if isinstance(field, Number) else field
        for field in row
    )
    return header._replace(height=min(header.height, 2**32 - header.height))  # A BMP's is negative if rows run down.


@functools.lru_cache(maxsize=256)
def _bare_png(head: bytes) -> Headers:
    return _fixed_fields(head)._replace(start=33)  # The pixels follow the signature (8 bytes) and IHDR (25).


def _walk_segments(stored: bytes, header: Headers, *, past_pixels: bool) -> Headers:
    """Completes `header` from a file's segments. `past_pixels` also reads those that follow the pixels."""
    encoding = header.format
    _, height, width, colours, alpha, dtype, _, _, bits, palette, start, foreign = header
    content_at, xmp_prefix = structure.WALKS[encoding][1][2].at, structure.XMP_PREFIXES.get(encoding, b"")
    exif = frame = frames = 0
    xmp = None
    for _, (_, rule, position, end) in zip(range(structure.MAX_SEGMENTS), segments(stored, encoding), strict=False):
        content = position + content_at
        if rule.exif and not exif:
            if stored.startswith(_EXIF_PREFIX, content):
                exif = content + len(_EXIF_PREFIX)
            elif encoding != Encoding.JPEG:  # In a JPEG, only the prefix tells EXIF from XMP.
                exif = content
        if rule.xmp and xmp is None and stored.startswith(xmp_prefix, content):
            xmp = stored[position:end]
        if rule.frame:
            frame = frame or _number(stored, content, 6, "big")
            foreign = Foreign.LOSSLESS_JPEG if rule.lossless else foreign
        if rule.pixels:
            start = start or position
        alpha |= rule.transparency
        frames += rule.animation
        if rule.stop > past_pixels:  # A `stop` of 1 yields to `past_pixels`, and one of 2 does not.
            break
    if frame:  # The six bytes of a JPEG's frame header: bits, height (2), width (2) and colours.
        height, width, colours = frame >> 24 & 0xFFFF, frame >> 8 & 0xFFFF, frame & 0xFF or colours
        foreign = foreign or (Foreign.DEEP_JPEG if frame >> 40 > 8 else Foreign.NO)
    orientation = (exif and _exif_orientation(stored, exif)) or _xmp_orientation(xmp)
    dtype = 0 if frames > structure.MAX_FRAMES else dtype  # A dtype of 0 marks a file that is not decoded.
    return Headers(
        encoding, height, width, colours, alpha, dtype, frames or 1, orientation, bits, palette, start, foreign
    )


def _exif_orientation(stored: bytes, start: int) -> int:
    """Returns the orientation in the EXIF block that begins at `start`, or 0 if it has none."""
    order = "big" if stored.startswith(b"M", start) else "little"
    if _number(stored, start + 2, 2, order) != 42:
        return 0
    table = start + _number(stored, start + 4, 4, order)
    tag, count = structure.ORIENTATION_TAG.to_bytes(2, order), _number(stored, table, 2, order)  # type: ignore[arg-type]
    values = [
        _number(stored, entry + 8, 4 if _number(stored, entry + 2, 2, order) == 4 else 2, order) or 1
        for entry in range(table + 2, table + 2 + 12 * min(count, structure.MAX_EXIF_ENTRIES), 12)
        if stored.startswith(tag, entry)
    ]
    value = max(values, default=0)
    return value if value <= 8 else 1


def _xmp_orientation(xmp: bytes | None) -> int:
    match = _XMP_ORIENTATION.search(xmp) if xmp else None
    return int(match[1]) if match and match[1] in b"12345678" else 1


def _find_first_gif_frame(stored: bytes, header: Headers) -> Headers:
    """Adds to a GIF's header where its first frame starts, and whether that frame differs from the canvas."""
    start, inside = 13 + structure.COLOUR_TABLE_BYTES[_number(stored, 10, 1)], False
    for _ in range(structure.MAX_SEGMENTS):
        byte = _number(stored, start, 1)  # Inside an extension each byte met is a block's length, and 0 ends it.
        if not inside and byte != ord("!"):
            break
        start, inside = start + 1 + (byte if inside else 1), byte > 0
    is_partial = stored.startswith(b",", start) and _number(stored, start + 1, 8) != _number(stored, 6, 4) << 32
    return header._replace(start=start, foreign=Foreign.PARTIAL_GIF if is_partial else Foreign.NO)

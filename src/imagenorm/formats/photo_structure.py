"""Tables of where JPEG, PNG, GIF, BMP and WebP files store their size, depth and orientation.

`photo_headers` reads these tables in Python, and `graph.headers` in TensorFlow ops.
"""

import enum
from typing import Any, NamedTuple

import numpy as np

from imagenorm.formats.stored_arrays import DTYPE_NUMBERS, MASKED, TENSOR_SIGNS

HEAD_BYTES = 70
MAX_SEGMENTS = 4096
MAX_FRAMES = MAX_SEGMENTS - 16  # Any more may not have been counted.
MAX_EXIF_ENTRIES = 64
JPEG_BYTES = 1 << 29  # TensorFlow's decoder stops at this many bytes of pixels.
ORIENTATION_TAG = 0x0112
UINT8, UINT16 = DTYPE_NUMBERS["uint8"], DTYPE_NUMBERS["uint16"]


class Encoding(enum.IntEnum):
    JPEG = 0
    PNG = 1
    GIF = 2
    BMP = 3
    WEBP = 4
    ARRAY = 5  # A serialized tensor.
    RAW = 6  # Bare pixels, known by their length.
    TIFF = 7
    MASKED = 8  # An array with its mask.
    UNKNOWN = 9


class Foreign(enum.IntEnum):
    """The kinds of JPEG, GIF and BMP file that are valid, but that no graph can decode."""

    NO = 0
    DEEP_JPEG = 1
    LOSSLESS_JPEG = 2
    HUGE_JPEG = 3
    PARTIAL_GIF = 4
    OS2_BMP = 5
    RUN_LENGTH_BMP = 6
    BIT_FIELD_BMP = 7
    OTHER_BMP = 8


DESCRIPTIONS = {
    Foreign.DEEP_JPEG: "a JPEG of more than 8 bits",
    Foreign.LOSSLESS_JPEG: "a lossless or hierarchical JPEG, or JPEG-LS",
    Foreign.HUGE_JPEG: "a JPEG of 512 MiB of pixels or more",
    Foreign.PARTIAL_GIF: "a GIF whose first frame does not match its canvas",
    Foreign.OS2_BMP: "an OS/2 BMP",
    Foreign.RUN_LENGTH_BMP: "a run-length coded BMP",
    Foreign.BIT_FIELD_BMP: "a BMP of 16 bits or with bit fields",
    Foreign.OTHER_BMP: "a BMP of an unusual depth or compression",
}


class Headers(NamedTuple):
    """The header fields of one file or, in a graph, of a batch, with an int64 for each file in each field.

    Sizes are as stored, and 0 for arrays and damaged headers.
    """

    format: Any
    height: Any = 0
    width: Any = 0
    colours: Any = 3  # 1 for a grey JPEG or PNG; 4 for a CMYK JPEG
    alpha: Any = 0  # Whether a PNG or BMP has alpha. Also 1 for an animated WebP, which always decodes with alpha.
    dtype: Any = UINT8  # TensorFlow's number for it; 0 for a file that is not what it declares.
    frames: Any = 1
    orientation: Any = 1
    bits: Any = 8  # The bit depth of a PNG's samples.
    palette: Any = 0  # Whether a PNG has one.
    start: Any = 0  # The offset of a PNG's first IDAT chunk, or of a GIF's first frame.
    foreign: Any = 0  # A `Foreign` kind.


class Number(NamedTuple):
    """The place and coding of an unsigned integer in a file. Its value is (its bytes // divisor) % modulus + plus."""

    at: int = 0
    length: int = 0
    order: str = "little"
    divisor: int = 1
    modulus: int = 2**62
    plus: int = 0

    def weights(self, width: int) -> Any:
        weights, powers = np.zeros(width, np.int64), 256 ** np.arange(self.length)
        weights[self.at : self.at + self.length] = powers if self.order == "little" else powers[::-1]
        return weights


def kinds() -> list[tuple[dict[int, bytes], Headers]]:
    """Returns, for each kind of file, its signature bytes by offset and its header fields. The first match is used."""
    png = Headers(Encoding.PNG, Number(20, 4, "big"), Number(16, 4, "big"), bits=Number(24, 1))
    bmp = Headers(Encoding.BMP, Number(22, 4), Number(18, 4))
    png_start, bmp_start = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", {0: b"BM", 15: b"\0\0\0"}
    bgr_masks = {**bmp_start, 28: b"\x20\0\3\0\0\0", 54: b"\0\0\xff\0\0\xff\0\0\xff\0\0\0"}
    return [
        ({0: b"\xff\xd8\xff"}, Headers(Encoding.JPEG)),
        *(
            ({0: png_start, **depth, 25: bytes([kind])},
             png._replace(colours=1 if kind in (0, 4) else 3, alpha=int(kind >= 4), dtype=dtype, palette=kind == 3))
            for depth, dtype in (({24: b"\x10"}, UINT16), ({}, UINT8)) for kind in (0, 2, 3, 4, 6)
        ),
        ({0: png_start[:4]}, Headers(Encoding.PNG)),
        ({0: b"GIF8"}, Headers(Encoding.GIF, Number(8, 2), Number(6, 2))),
        ({**bmp_start, 14: b"\x0c"}, Headers(Encoding.BMP, Number(20, 2), Number(18, 2), foreign=Foreign.OS2_BMP)),
        *(({**bmp_start, 28: bytes([bits, 0, 0, 0, 0, 0])}, bmp) for bits in (1, 4, 8, 24, 32)),
        *(({**bgr_masks, 14: bytes([size]), 66: b"\0\0\0\xff"}, bmp._replace(alpha=1)) for size in (56, 108, 124)),
        (bgr_masks, bmp),
        *(({**bmp_start, 30: bytes([coding])}, bmp._replace(foreign=Foreign.RUN_LENGTH_BMP)) for coding in (1, 2)),
        *((bmp_start | sign, bmp._replace(foreign=Foreign.BIT_FIELD_BMP)) for sign in ({30: b"\3"}, {28: b"\x10"})),
        (bmp_start, bmp._replace(foreign=Foreign.OTHER_BMP)),
        ({0: b"RIFF", 8: b"WEBPVP8X"},
         Headers(Encoding.WEBP, Number(27, 3, plus=1), Number(24, 3, plus=1),
                 alpha=Number(20, 1, divisor=2, modulus=2))),
        ({0: b"RIFF", 8: b"WEBPVP8L"},
         Headers(Encoding.WEBP, *(Number(21, 4, divisor=at, modulus=2**14, plus=1) for at in (2**14, 1)))),
        ({0: b"RIFF", 8: b"WEBPVP8 "}, Headers(Encoding.WEBP, *(Number(at, 2, modulus=2**14) for at in (28, 26)))),
        (TENSOR_SIGNS, Headers(Encoding.ARRAY, dtype=Number(1, 1))),
        *(({0: start}, Headers(Encoding.TIFF)) for start in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
        ({0: MASKED}, Headers(Encoding.MASKED)),
        ({}, Headers(Encoding.UNKNOWN)),
    ]  # fmt: skip


class JpegSegment(NamedTuple):
    """The rule for parsing one type of segment. The next begins `fixed` bytes on, plus its length if `sized`."""

    fixed: int
    sized: int = 1
    stop: int = 0  # 1: parsing stops here unless an orientation may follow the pixels. 2: it always stops.
    exif: int = 0
    xmp: int = 0
    pixels: int = 0
    lossless: int = 0
    frame: int = 0
    transparency: int = 0
    animation: int = 0


# For each format: the offset of the first segment, then where a segment has its type, length and first content.
WALKS = {
    Encoding.JPEG: (2, [Number(0, 2, "big"), Number(2, 2, "big"), Number(4, 6, "big")]),
    Encoding.PNG: (33, [Number(4, 4, "big"), Number(0, 4, "big"), Number(8, 6, "big")]),
    Encoding.WEBP: (12, [Number(0, 4, "big"), Number(4, 4), Number(8, 6, "big")]),
}
_RARE_FRAMES = (0xC3, 0xC5, 0xC6, 0xC7, 0xCB, 0xCD, 0xCE, 0xCF, 0xF7)
_STRAY = JpegSegment(1, sized=0)  # Like libjpeg, step over padding and stray bytes.
OTHER_SEGMENT = {Encoding.JPEG: _STRAY, Encoding.PNG: JpegSegment(12), Encoding.WEBP: JpegSegment(8)}
SEGMENTS = {
    **{(Encoding.JPEG, bytes([0xFF, marker])): JpegSegment(2) for marker in range(0x02, 0xFF)},
    **{(Encoding.JPEG, bytes([0xFF, marker])): JpegSegment(2, frame=1) for marker in range(0xC0, 0xD0)},
    **{(Encoding.JPEG, bytes([0xFF, marker])): JpegSegment(2) for marker in (0xC4, 0xC8, 0xCC)},
    **{(Encoding.JPEG, bytes([0xFF, marker])): _STRAY for marker in range(0xD0, 0xD9)},
    **{(Encoding.JPEG, bytes([0xFF, marker])): JpegSegment(2, frame=1, lossless=1) for marker in _RARE_FRAMES},
    (Encoding.JPEG, b"\xff\xe1"): JpegSegment(2, exif=4, xmp=1),
    (Encoding.JPEG, b"\xff\xd9"): JpegSegment(2, stop=1),
    (Encoding.JPEG, b"\xff\xda"): JpegSegment(2, stop=1),
    (Encoding.PNG, b"eXIf"): JpegSegment(12, exif=8),
    (Encoding.PNG, b"tRNS"): JpegSegment(12, transparency=1),
    (Encoding.PNG, b"IDAT"): JpegSegment(12, stop=1, pixels=1),
    (Encoding.PNG, b"iTXt"): JpegSegment(12, xmp=1),
    (Encoding.PNG, b"IEND"): JpegSegment(12, stop=2),
    (Encoding.WEBP, b"XMP "): JpegSegment(8, xmp=1),
    (Encoding.WEBP, b"EXIF"): JpegSegment(8, exif=8),
    (Encoding.WEBP, b"ANMF"): JpegSegment(8, animation=1),
}
EXIF_PREFIX = int.from_bytes(b"Exif\0\0", "big")
XMP_PREFIXES = {Encoding.JPEG: b"http:/", Encoding.PNG: b"XML:co"}
XMP_ORIENTATION = 'tiff:Orientation(?:="|>)([0-9])'
LATE_ORIENTATION = "eXIf|tiff:Orientation"  # Without these, nothing after a PNG's first pixels matters.
COLOUR_TABLE_BYTES = [(flags >> 7) * (6 << flags % 8) for flags in range(256)]  # By the flags of a GIF or its frame.

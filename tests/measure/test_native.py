"""The reader that needs no TensorFlow gives the graph's bits, and refuses what the graph refuses."""

import io
import struct

import imagecodecs
import numpy as np
import PIL.Image
import pytest

from helpers import IS_LINUX_ARM, assert_describes, crops, encode, image_stats, noise, pillow, put, python
from imagenorm import Image
from imagenorm.formats.encoded import NeedsGraph
from imagenorm.formats.native import NativeReader
from imagenorm.formats.pixels import Pixels, Unreadable
from imagenorm.graph import eager_decoding

(PHOTO,) = crops("temple", 1, size=(67, 91))
RGB = PIL.Image.fromarray(PHOTO)
RGBA = PIL.Image.fromarray(np.dstack([PHOTO, noise(67, 91) // 64 * 85]))


def turned(kind, orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    return encode(RGB, kind, exif=exif)


FILES = [
    *(encode(RGB, "JPEG", subsampling=sampling) for sampling in range(3)),
    encode(RGB, "JPEG", progressive=True),
    *(encode(RGB.convert(mode), "JPEG") for mode in ("L", "CMYK")),
    *(encode(RGB.convert(mode), kind) for mode in ("RGB", "L", "1", "P") for kind in ("PNG", "BMP")),
    *(encode(RGBA.convert(mode)) for mode in ("RGBA", "LA", "P")),
    encode(RGB.convert("L"), transparency=int(np.asarray(RGB.convert("L"))[0, 0])),
    *(encode(picture, "WEBP", lossless=lossless) for picture in (RGB, RGBA) for lossless in (False, True)),
    *(turned("JPEG", orientation) for orientation in range(2, 9)),
    turned("PNG", 6),
    turned("WEBP", 5),
    *(bytes(imagecodecs.png_encode(noise(21, 17, channels, dtype=np.uint16))) for channels in (1, 2, 3, 4)),
]
OPTIONS = [
    {},
    {"depth": 8, "channels": 1, "exif": False},
    {"depth": 16, "channels": 4},
    {"depth": 8, "alpha": "white"},
    {"depth": 16, "alpha": "black", "channels": 2},
    {"indices": True, "size": (20, 99)},
    {"depth": 8, "size": (24, 31)},
    {"depth": 16, "size": (130, 40), "interpolation": "bicubic", "alpha": "mask"},
    {"depth": 8, "size": 32, "resize": "pad"},
    {"depth": 8, "size": (16, 40), "resize": "crop", "interpolation": "bicubic"},
    {"depth": 8, "size": 28, "crop_ratio": 0.875, "crop_rounding": "down"},
    {"depth": 8, "size": 15, "prescale": True},
    {"depth": 8, "size": (24, 131), "antialias": False, "resize": "crop", "alpha": "mask"},
    {"depth": 16, "size": (50, 29), "antialias": False, "interpolation": "bicubic", "resize": "pad", "alpha": "mask"},
]


def assert_equal_to_the_graph(values, image):
    """Returns how many values the native reader decided on."""
    reader, decided = NativeReader(image), 0
    for number, value in enumerate(values):
        try:
            found = reader.read(value)
        except NeedsGraph:
            continue
        except Unreadable as problem:
            found = problem
        decided += 1
        (wanted,) = eager_decoding.read([value], image)
        assert isinstance(found, Unreadable) == isinstance(wanted, Unreadable), (number, found, wanted)
        if not isinstance(found, Unreadable):
            assert found.pixels.dtype == wanted.pixels.dtype and np.array_equal(found.pixels, wanted.pixels), number
            masks = (np.broadcast_to(True if x.mask is None else x.mask, x.pixels.shape) for x in (found, wanted))
            assert np.array_equal(*masks), number
    return decided


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_format_and_option(options):
    decided = assert_equal_to_the_graph(FILES, Image(**options))
    assert decided >= len(FILES) - 1 or (IS_LINUX_ARM and "size" in options)  # On Arm, the graph resizes.


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_arrays(dtype):
    arrays = [Pixels(noise(5, 20 + seed, 17, dtype=dtype, seed=seed), "NPY", layout="CHW") for seed in range(3)]
    assert assert_equal_to_the_graph(arrays, Image(dtype=dtype, channels=5, layout="CHW")) == 3
    assert_equal_to_the_graph(arrays, Image(dtype=dtype, channels=5, layout="CHW", size=9, resize="pad"))


@pytest.mark.parametrize("number", [0, 3, 6, 7, 12, 18, 19])
def test_the_same_damaged_files_are_refused(number):
    stored, random = FILES[number], np.random.default_rng(number)
    damaged = [stored[:end] for end in [*random.integers(len(stored), size=20), *range(len(stored) - 14, len(stored))]]
    for place in [*random.integers(len(stored), size=40), *random.integers(200, size=40)]:
        damaged.append(stored[:place] + bytes([stored[place] ^ 1 << random.integers(8)]) + stored[place + 1 :])
    assert assert_equal_to_the_graph(damaged, Image(max_pixels=1 << 20)) > len(damaged) / 2  # The graph has the rest.


def test_stats_inspect_and_compare_import_no_tensorflow(photos, tmp_path):
    code = """if True:
        import sys
        from imagenorm.cli.main import main
        source, out = sys.argv[1:]
        codes = [main(line) for line in (["stats", source, "--out", out], ["inspect", source], ["compare", out, out])]
        print(codes, "tensorflow" in sys.modules)
    """
    assert python(code, photos, tmp_path / "a.json").splitlines()[-1] == "[0, 0, 0] False"


def bitmap(header, body, table=b""):
    start = 14 + len(header) + len(table)
    return b"BM" + struct.pack("<III", start + len(body), 0, start) + header + table + body


def info(bits, compression, colours=0):
    return struct.pack("<IiiHHIIiiII", 40, 4, 2, 1, bits, compression, 0, 0, 0, colours, 0)


def small_frame():
    stored = bytearray(encode(noise(4, 4, 3), "GIF"))
    stored[6:10] = struct.pack("<HH", 8, 8)
    at = stored.index(b",\0\0\0\0\4\0\4\0")
    stored[at + 1 : at + 5] = struct.pack("<HH", 4, 4)
    return bytes(stored)


RARE = {
    "os2.bmp": bitmap(struct.pack("<IHHHH", 12, 4, 2, 1, 24), noise(24).tobytes()),
    "runs.bmp": bitmap(info(8, 1, 2), b"\4\0\0\0\4\1\0\1", b"\1\2\3\0\x90\x80\x70\0"),
    "fields.bmp": bitmap(info(16, 3), noise(16).tobytes(), struct.pack("<III", 0xF800, 0x7E0, 0x1F)),
    "frame.gif": small_frame(),
}


@pytest.mark.parametrize("name", RARE)
def test_files_that_no_graph_decodes_are_read_as_pillow_does_and_refused_in_serving(tmp_path, name):
    import tensorflow as tf

    import imagenorm

    assert_describes(image_stats(put(tmp_path / name, RARE[name])), [pillow(io.BytesIO(RARE[name]))])
    with pytest.raises((imagenorm.ImagenormError, tf.errors.InvalidArgumentError), match=r"BMP|GIF") as refused:
        imagenorm.decode(RARE[name])
    assert "damaged" not in str(refused.value)


def test_a_jpeg_that_is_too_large_for_the_graph(tmp_path):
    put(tmp_path / "a.jpg", encode(PIL.Image.new("RGB", (15_000, 15_000), (90, 90, 90)), "JPEG"))
    found = image_stats(tmp_path)
    assert (found["count"], found["mean"]) == ([15_000**2] * 3, [90] * 3)

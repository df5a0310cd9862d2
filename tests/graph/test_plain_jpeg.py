"""The short path for one plain JPEG reads what the long path reads, or leaves the file to it."""

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf

from helpers import encode, noise
from imagenorm.graph import plain_jpeg
from imagenorm.graph.headers import read_headers

read_header = tf.function(
    lambda file: plain_jpeg.read_header(tf.strings.substr(file, 0, plain_jpeg.WINDOW)), autograph=False
).get_concrete_function(tf.TensorSpec([], tf.string))


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}, {"comment": b"\xff\xda\xff\xc0"}])
@pytest.mark.parametrize("shape", [(300, 17, 3), (5, 700)])
def test_what_pillow_writes_is_plain(shape, options):
    is_plain, header = read_header(encode(noise(*shape), "JPEG", **options))
    assert is_plain and (header.height, header.width, header.colours) == (*shape, 1)[:3]


def test_an_orientation_is_left_to_the_long_path():
    turned = PIL.Image.Exif()
    turned[0x0112] = 6
    assert read_headers([encode(noise(4, 6, 3), "JPEG", exif=turned)]).orientation == 6


def test_a_damaged_header_reads_alike_alone_and_in_a_batch():
    random, whole, files = np.random.default_rng(0), encode(noise(9, 300, 3), "JPEG"), [b"", b"\xff\xd8\xff"]
    markers = np.flatnonzero(np.frombuffer(whole[:700], np.uint8) == 0xFF)
    for _ in range(600):
        damaged = bytearray(whole[: random.choice([len(whole), random.integers(700)], p=[0.9, 0.1])].ljust(1, b"\0"))
        place = min(random.choice(markers) + random.integers(10), len(damaged) - 1)
        damaged[place] = random.choice([0, 1, 12, 0xC0, 0xC3, 0xDA, 0xE1, 0xFF, random.integers(256)])
        files.append(bytes(damaged))
    assert 100 < sum(bool(read_header(file)[0]) for file in files) < 500
    alone = np.concatenate([read_headers([file]) for file in files], axis=1)
    assert np.array_equal(alone, read_headers(files))

"""PPM and PGM files give their stored values."""

import numpy as np
import pytest

from helpers import assert_describes, encode, image_stats, noise, put, refusal


@pytest.mark.parametrize("shape", [(5, 7, 3), (5, 7)])
def test_what_pillow_writes(shape, tmp_path):
    assert_describes(image_stats(put(tmp_path / "a.ppm", encode(noise(*shape), "PPM"))), [noise(*shape)])


def test_deep_samples_keep_their_values_and_a_comment_is_passed_over(tmp_path):
    samples = np.array([[[10, 1000, 4095], [32, 300, 9]]], ">u2")
    path = put(tmp_path / "a.ppm", b"P6\n# 3 4\n2 1\n4095\n" + samples.tobytes())
    assert_describes(image_stats(path), [samples])
    assert image_stats(path, "--depth", 16)["max"][2] == 65535


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"P5 9 9 255 abc", "cut off"),
        (b"P2 1 1 255 7", "convert it"),
        (b"P5 1 1 0 a", "header"),
        (b"P5 99999 99999 255 ", "cut off"),
    ],
)
def test_refusals(content, reason, tmp_path):
    assert reason in refusal("stats", put(tmp_path / "a.pgm", content))

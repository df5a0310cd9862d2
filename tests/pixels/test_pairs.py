"""Each rule gives the same bits in NumPy and in the graph, and those are Pillow's or Python's."""

import inspect
from fractions import Fraction

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tensorflow as tf

from helpers import noise, python
from imagenorm import Image
from imagenorm.pixels import convert_graph, convert_numpy, resize_graph, resize_numpy


def in_both(rule, *arguments):
    """Runs a rule on both sides, checks that they agree, and returns the result."""
    result = getattr(convert_numpy, rule)(*arguments)
    tensors = [tf.constant(value) if isinstance(value, np.ndarray) else value for value in arguments]
    assert_same(result, getattr(convert_graph, rule)(*tensors))
    return result


def assert_same(arrays, tensors):
    for array, tensor in zip(tf.nest.flatten(arrays), tf.nest.flatten(tensors), strict=True):
        if array is None:  # NumPy leaves out a mask under which all pixels count.
            assert tensor is None or tensor.numpy().all()
        else:
            np.testing.assert_array_equal(np.asarray(array), tensor.numpy(), strict=True)


def test_both_sides_have_the_same_rules():
    def rules(module):
        return [name for name, item in vars(module).items() if inspect.getmodule(item) is module and callable(item)]

    assert len(rules(convert_numpy)) > 5 and rules(convert_numpy) == rules(convert_graph)


def test_the_numpy_side_loads_no_tensorflow():
    code = "import sys; from imagenorm.pixels import convert_numpy, resize_numpy, samples"
    assert python(f"{code}; print('tensorflow' in sys.modules)").strip() == "False"


@pytest.mark.parametrize(("stored", "wanted"), [(8, 8), (8, 16), (16, 8), (16, 16)])
def test_depth_of_every_value(stored, wanted):
    result = in_both("to_depth", np.arange(2**stored, dtype=f"uint{stored}"), Image(depth=wanted))
    assert result.tolist() == [round(Fraction(value * (2**wanted - 1), 2**stored - 1)) for value in range(2**stored)]


def test_class_ids_keep_their_values_at_another_depth():
    assert in_both("to_depth", np.uint8([0, 7, 255]), Image(depth=16, indices=True)).tolist() == [0, 7, 255]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("alpha", ["drop", "white", "black", "mask"])
def test_alpha(alpha, dtype):
    white = int(np.iinfo(dtype).max)
    pairs = [(0, 0), (white, 0), (white, white), *noise(200, 2, dtype=dtype).tolist()]
    colours, cover = np.array(pairs, dtype).T[..., None]
    pixels, mask = in_both("apply_alpha", colours, cover, white, Image(alpha=alpha))
    behind = {"white": white, "black": 0}
    wanted = [round(Fraction(level * a + behind.get(alpha, level) * (white - a), white)) for level, a in pairs]
    assert pixels.ravel().tolist() == wanted
    assert mask is None if alpha != "mask" else mask.ravel().tolist() == [a > 0 for _, a in pairs]


@pytest.mark.parametrize("stored", [1, 2, 3, 4])
@pytest.mark.parametrize("wanted", [1, 2, 3, 4])
def test_channels(stored, wanted):
    for alpha in ("white", "black", "mask"):
        in_both("to_channels", noise(6, 7, stored, dtype=np.uint16), Image(channels=wanted, alpha=alpha, depth=16))
    pixels = noise(6, 7, stored)
    by_pillow = PIL.Image.fromarray(pixels.squeeze()).convert(["L", "LA", "RGB", "RGBA"][wanted - 1])
    np.testing.assert_array_equal(in_both("to_channels", pixels, Image(channels=wanted)).pixels.squeeze(), by_pillow)


@pytest.mark.parametrize(
    ("pixel", "is_coloured"), [([5], False), ([5, 9], False), ([5, 5, 5, 9], False), ([5, 5, 6], True)]
)
def test_colour(pixel, is_coloured):
    assert in_both("has_colour", np.uint8([[pixel]])) == is_coloured


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(orientation):
    picture = PIL.Image.fromarray(noise(4, 6, 3))
    picture.getexif()[274] = orientation
    result = in_both("upright", np.asarray(picture), orientation)
    np.testing.assert_array_equal(result, PIL.ImageOps.exif_transpose(picture))


@pytest.mark.parametrize(
    ("layout", "wanted"), [("HW", "HW"), ("WH", "HW"), ("CHW", "HWC"), ("HWC", "HWC"), ("DCHW", "DHWC")]
)
def test_channel_order(layout, wanted):
    stored = noise(*range(2, 2 + len(layout)))
    result = in_both("channels_last", stored, layout, Image(layout=layout))
    assert result.ndim == len(wanted.rstrip("C")) + 1
    np.testing.assert_array_equal(result.squeeze(), np.einsum(f"{layout}->{wanted}", stored))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("options", [{}, {"resize": "crop"}, {"resize": "pad"}, {"crop_ratio": 0.8}], ids=str)
@pytest.mark.parametrize("size", [(9, 14), (40, 25), (21, 17)])
def test_resizing(size, options, interpolation):
    image = Image(size=size, interpolation=interpolation, alpha="mask", **options)
    if not resize_numpy.can_resize(image):
        pytest.skip("On this processor only the graph blends pixels.")
    pixels, mask = noise(21, 17, 3), noise(21, 17, 1, seed=1) > 60
    in_graph = resize_graph.resize(tf.constant(pixels), tf.constant(mask), image)
    assert_same(resize_numpy.resize(pixels, mask, image), in_graph)

import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import noise, put, python
from imagenorm import ImagenormWarning, Masked, Normalize

pytestmark = pytest.mark.filterwarnings("error::imagenorm.ImagenormWarning")


def test_what_a_masked_array_hides_becomes_fill_and_what_a_mask_leaves_out_does_not():
    values = np.array([10, 30, 255], np.uint8).reshape(1, 3, 1)
    hidden = np.ma.masked_equal(values, 255)
    assert imagenorm.fit(hidden)(hidden).numpy().ravel().tolist() == [-1, 1, 0]
    assert imagenorm.fit(hidden, Normalize(over="image", fill=-5))(hidden).numpy().ravel().tolist() == [-1, 1, -5]
    masked = Masked(values, values[..., 0] < 255)
    assert imagenorm.fit(masked)(masked).numpy().ravel().tolist() == [-1, 1, 23.5]


def test_a_mask_that_would_pass_for_a_label_is_named():
    images = noise(4, 6, 6, 3)
    pairs = tf.data.Dataset.from_tensor_slices((images, images[..., :1] > 9))
    with pytest.raises(imagenorm.ImagenormError, match="looks like a mask"):
        imagenorm.fit(pairs)
    assert imagenorm.fit(pairs.map(Masked)).statistics.count[0] == (images[..., 0] > 9).sum()


@pytest.mark.parametrize(
    ("shape", "layout", "channels"),
    [
        ((2, 1, 32, 32, 16), "CDHW", 1),
        ((2, 4, 20, 20, 8), "CDHW", 4),
        ((2, 1, 32, 32, 16), "DHWC", 16),
        ((2, 3, 600, 4), "CHW", 3),
        ((2, 3, 600, 4), "HWC", 4),
        ((2, 1, 8, 8), "CHW", 1),
        ((2, 3, 8, 12), "CHW", 3),
        ((2, 3, 20, 20), "HWC", 20),
        ((30, 8, 8), "HW", 1),
        ((28, 28), "HW", 1),
        ((64, 48), "HW", 1),
        ((28, 28), "C", 28),
    ],
)
def test_a_shape_with_two_readings_stops_for_layout(shape, layout, channels):
    array = noise(*shape)
    unknown_sides = tf.TensorSpec([None] * len(shape) if len(shape) == 2 else None, tf.uint8)
    generated = tf.data.Dataset.from_generator(lambda: [array], output_signature=unknown_sides)
    for data in (array, [array, array], tf.data.Dataset.from_tensors(array), generated):
        with pytest.raises(imagenorm.ImagenormError, match=f'layout.*"{layout}"'):
            imagenorm.fit(data)
        assert imagenorm.statistics(data, layout=layout).shape == (channels,)


@pytest.mark.parametrize(
    "shape",
    [
        (5, 1, 1, 3),
        (5, 2, 2, 3),
        (5, 3, 3, 13),
        (5, 4, 8, 1),
        (2, 8, 8, 8),
        (2, 64, 64, 13),
        (2, 3, 32, 32, 3),
        (1, 100, 1),
        (2, 8, 20, 20, 6),
        (150, 4),
        (569, 30),
        (8, 100),
    ],
)
def test_ordinary_shapes_have_channels_last(shape):
    array = noise(*shape)
    np.testing.assert_allclose(imagenorm.statistics(array).mean, array.reshape(-1, shape[-1]).mean(0), rtol=1e-14)


def test_neighbouring_features_show_what_a_shape_means():
    rows, image, organ = noise(32, 30), noise(20, 24, 3), noise(20, 24, seed=1) % 2
    for data in ((rows, np.arange(32)), tf.data.Dataset.from_tensor_slices(rows).batch(32)):
        np.testing.assert_allclose(imagenorm.fit(data).offset, rows.mean(0))
    scan = imagenorm.statistics([{"image": image, "organ": organ}], mask="organ")
    np.testing.assert_allclose(scan["image"].mean, image[organ > 0].mean(0))
    assert scan["organ"].sum.tolist() == [organ.sum()]
    faces = imagenorm.statistics([{"image": noise(3, 3, 20, 20), "landmarks": noise(3, 68, 2)}], layout="CHW")
    assert faces["landmarks"].shape == (2,)


@pytest.mark.parametrize("spec", [Normalize(clip=(1, 99)), Normalize(method="robust")])
def test_a_channel_that_the_method_flattens_is_named(spec):
    image = np.zeros((1, 20, 20, 1), np.uint8)
    image[0, 0, :2] = 255
    with pytest.warns(ImagenormWarning, match="made constant by clip|equal quartiles"):
        imagenorm.fit(image, spec)
    imagenorm.fit(noise(1, 20, 20, 1), spec)


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [(np.uint16, {}, "dtype uint8 and uint16"), (np.uint8, {"nodata": 0}, "nodata none and 0.0")],
)
def test_merging_unlike_statistics_stops(dtype, options, message):
    ours = imagenorm.statistics(noise(2, 6, 6, 3))
    with pytest.raises(imagenorm.ImagenormError, match=message):
        ours.merge(imagenorm.statistics(noise(2, 6, 6, 3, dtype=dtype), **options))
    assert ours.merge(imagenorm.statistics(noise(3, 7, 9, 3))).images == 5


def test_merging_statistics_of_two_sizes_stops(tmp_path):
    put(tmp_path / "a.png", noise(12, 12, 3))
    small, large = (imagenorm.statistics(tmp_path, image=imagenorm.Image(size=size)) for size in (4, 8))
    with pytest.raises(imagenorm.ImagenormError, match="size 4x4 and 8x8"):
        small.merge(large)
    assert small.merge(small).images == 2
    with pytest.raises(imagenorm.ImagenormError, match="need one size"):
        imagenorm.statistics(noise(2, 6, 6, 3), "pixel").merge(imagenorm.statistics(noise(2, 7, 7, 3), "pixel"))


def test_measuring_arrays_imports_no_tensorflow():
    code = "import sys, numpy, imagenorm; found = imagenorm.statistics([numpy.ones((5, 5, 1))])"
    code += "; print(found.mean, 'tensorflow' in sys.modules)"
    assert python(code).split() == ["[1.]", "False"]

"""`antialias=False` on each way in, against `tf.image.resize`, Keras, and interpolation in float64."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import IS_LINUX_ARM, assert_describes, cli, encode, image_stats, noise, put, refusal
from imagenorm import Image, ImagenormError
from imagenorm.config import Config
from imagenorm.export.description import Description
from imagenorm.formats.encoded import NeedsGraph
from imagenorm.formats.native import NativeReader
from imagenorm.formats.pixels import Pixels
from imagenorm.pixels import resize_graph

KERNELS = pytest.mark.parametrize("kernel", ["bilinear", "bicubic"])


def ours(pixels, mask=None, **options):
    image = Image(antialias=False, **options)
    found = resize_graph.resize(tf.constant(pixels), None if mask is None else tf.constant(mask), image)
    return [None if layer is None else layer.numpy() for layer in found]


def stock(pixels, size, kernel="bilinear"):
    values = tf.image.resize(pixels, size, kernel, antialias=False).numpy()
    if pixels.dtype.kind == "f":
        return values.astype(pixels.dtype)
    return np.clip(np.rint(values), np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max).astype(pixels.dtype)


def by_definition(values, size, kernel):
    """Interpolates in float64, with a kernel that is not widened and has no weight outside the image."""

    def weights(old, new):
        x = np.abs(((np.arange(new) + 0.5) * old / new)[:, None] - (np.arange(old) + 0.5))
        cubic = np.select([x < 1, x < 2], [1.5 * x**3 - 2.5 * x**2 + 1, -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2])
        rows = cubic if kernel == "bicubic" else np.maximum(1 - x, 0)
        return rows / rows.sum(axis=1, keepdims=True)

    return np.einsum("ay,bx,yxc->abc", *map(weights, values.shape, size), values.astype(float), optimize=True)


@KERNELS
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float16", "float32"])
def test_every_mode_has_the_bits_of_tensorflows_resize(kernel, dtype):
    pixels = noise(45, 90, 3, dtype=dtype)
    pixels = pixels + np.array(10, dtype) if "float" in dtype else pixels
    for size in [(19, 31), (50, 97)]:
        assert np.array_equal(ours(pixels, size=size, interpolation=kernel)[0], stock(pixels, size, kernel))
    options = {"size": 28, "interpolation": kernel}
    assert np.array_equal(ours(pixels, resize="crop", **options)[0], stock(pixels[:, 22:67], (28, 28), kernel))
    assert np.array_equal(ours(pixels, crop_ratio=0.875, **options)[0], stock(pixels, (32, 64), kernel)[2:30, 18:46])
    padded, mask = ours(pixels, np.ones((45, 90, 1), bool), resize="pad", **options)
    assert np.array_equal(padded, np.pad(stock(pixels, (14, 28), kernel), [(7, 7), (0, 0), (0, 0)]))
    assert mask[7:21].all() and mask.sum() == 14 * 28


@KERNELS
@pytest.mark.parametrize("gap", ["mask", "nodata", "nan"])
def test_gaps_get_no_weight(kernel, gap):
    # At a size of 16, each centre lies on a step of the cubic's table.
    values, counts = noise(45, 27, 1).astype(np.float32), noise(45, 27, 1, seed=1) > 60
    weight = by_definition(counts, (16, 16), kernel)
    stored = np.where(counts, values, np.nan if gap == "nan" else -9999)
    options = {"size": 16, "interpolation": kernel, "nodata": -9999 if gap == "nodata" else None}
    found, mask = ours(stored, counts if gap == "mask" else None, **options)
    kept = mask if gap == "mask" else found > -9999
    assert np.array_equal(kept, weight >= 0.5) and not kept.all()
    wanted = by_definition(values * counts, (16, 16), kernel)[kept] / weight[kept]
    np.testing.assert_allclose(found[kept], wanted, atol=1e-3, rtol=0)


def test_a_flat_channel_stays_flat_and_wide_integers_keep_their_last_digit():
    flat = np.full((45, 27, 1), 0.1, np.float32)
    assert (ours(flat, size=19, interpolation="bicubic")[0] == flat[0, 0]).all()
    small = noise(45, 27, 1)
    assert np.array_equal(ours(small.astype(np.int32) + 2**30, size=16)[0] - 2**30, stock(small, (16, 16)))


@KERNELS
def test_a_strip_is_cropped_without_being_enlarged_whole(kernel):
    assert (ours(np.full((1, 60_000, 3), 7, np.uint8), size=224, crop_ratio=0.875, interpolation=kernel)[0] == 7).all()
    strip = noise(20, 400, 1)
    found, _ = ours(strip, size=8, crop_ratio=1, interpolation=kernel)
    assert np.abs(found - by_definition(strip, (8, 160), kernel)[:, 76:84].clip(0, 255)).max() <= 0.5


@KERNELS
@pytest.mark.skipif(IS_LINUX_ARM, reason="There, the graph resizes.")
def test_numpy_has_the_same_bits_or_hands_over(kernel):
    random = np.random.default_rng(0)
    for seed in range(40):
        pixels = noise(*random.integers(1, 90, 2), 1 + seed % 4, dtype=np.uint16, seed=seed)
        image = Image(size=random.integers(1, 90, 2).tolist(), depth=16, interpolation=kernel, antialias=False)
        found, _ = NativeReader(image.replace(channels=pixels.shape[-1])).read(Pixels(pixels, "NPY", layout="HWC"))
        assert np.array_equal(found, stock(pixels, image.size, kernel))
    with pytest.raises(NeedsGraph):
        NativeReader(image.replace(crop_ratio=0.9)).read(Pixels(pixels, "NPY"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aliased") / "data"
    for seed in range(3):
        put(folder / f"{seed}.png", noise(40 + seed, 53, 3, seed=seed))
    return folder


def test_each_way_in_sees_the_pixels_that_keras_loads(folder, tmp_path):
    (batch,) = keras.utils.image_dataset_from_directory(folder, labels=None, image_size=(12, 17), shuffle=False)
    wanted, image = np.rint(batch).astype(np.uint8), Image(size=(12, 17), antialias=False)
    assert_describes(image_stats(folder, "--size", "12x17", "--antialias", "false"), wanted)
    config = put(tmp_path / "a.yaml", f"data: {folder}\nimage: {{size: 12x17, antialias: false}}")
    assert_describes(image_stats(config), wanted)
    assert image_stats(config, "--antialias", "true") == image_stats(folder, "--size", "12x17")

    imagenorm.fit(folder, image=image).save(tmp_path / "norm")
    norm = imagenorm.load(tmp_path / "norm")
    np.testing.assert_allclose(norm.scale, wanted.std((0, 1, 2)), rtol=1e-12)
    model = keras.Sequential([keras.Input((12, 17, 3)), norm.layer()])
    export = imagenorm.export_model(model, norm, tmp_path / "model", image=image)
    files = tf.constant([path.read_bytes() for path in sorted(folder.iterdir())])
    served = tf.saved_model.load(export).signatures["serving_default"](image_bytes=files)["predictions"]
    np.testing.assert_allclose(served, (wanted - wanted.mean((0, 1, 2))) / wanted.std((0, 1, 2)), atol=1e-5)
    assert Description.load(f"{export}/assets.extra").images == {"image": image}


def test_statistics_record_it_and_are_not_merged_with_others(folder, tmp_path):
    smooth, aliased = tmp_path / "smooth.json", tmp_path / "aliased.json"
    cli("stats", folder, "--size", 8, "--out", smooth)
    cli("stats", folder, "--size", 8, "--antialias", "false", "--out", aliased)
    assert "antialias" not in smooth.read_text()
    assert "antialias false" in refusal("stats", smooth, aliased)
    assert image_stats(aliased, aliased)["images"] == 6
    assert "antialias false" in cli("compare", smooth, aliased).stdout
    assert "--antialias cannot apply" in refusal("stats", smooth, "--antialias", "false")
    nearest = (folder, "--size", 8, "--interpolation", "nearest")
    assert image_stats(*nearest, "--antialias", "false") == image_stats(*nearest)


def test_a_target_that_is_found_in_the_data_is_resized_as_its_image():
    config = Config(data="data", image=Image(size=8, antialias=False), task="segment")
    assert config.feature("target").image.skips_antialiasing and not config.feature("mask").image.skips_antialiasing


@pytest.mark.parametrize(
    ("library", "kernel", "advice"),
    [
        ("torchvision", "bilinear", "Resize((8, 8), InterpolationMode.BILINEAR, antialias=False)"),
        ("torchvision", "bicubic", "with bicubic interpolation and antialias=False"),
        ("huggingface", "bilinear", "with bilinear interpolation and antialias=False"),
    ],
)
def test_exports_for_other_libraries_say_it(library, kernel, advice, folder, tmp_path):
    flags = ["--size", 8, "--interpolation", kernel, "--antialias", "false"]
    assert advice in cli("export", folder, *flags, "--to", library, "--out", tmp_path / "a.json").stderr
    assert not json.loads((tmp_path / "a.json").read_text()).get("do_resize")


@pytest.mark.parametrize(
    ("options", "message"), [({}, "antialias.*no size"), ({"size": 8, "prescale": True}, "prescale.*antialias=False")]
)
def test_options_that_contradict_it_are_refused(options, message):
    with pytest.raises(ImagenormError, match=message):
        imagenorm.decode(encode(noise(8, 8, 3)), Image(antialias=False, **options))

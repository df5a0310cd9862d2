"""Elements as other libraries give them: dicts, lists of images, Pillow images and endless iterators."""

import collections
import itertools

import keras
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tensorflow as tf

import imagenorm
from helpers import noise, put
from imagenorm import ImagenormError, Normalize

pytestmark = pytest.mark.filterwarnings("error::imagenorm.ImagenormWarning")

Dataset = tf.data.Dataset
IMAGES = noise(6, 5, 6, 3)
MIXED_SIZES = [noise(height, 9 - height, 3, seed=height) for height in (2, 3, 4, 5, 6, 7)]


def pooled(images):
    return np.concatenate([np.reshape(image, (-1, 3)) for image in images]).astype(np.float64)


def assert_normalized(results, images):
    assert [result.shape for result in results] == [image.shape for image in images]
    pixels = pooled(images)
    np.testing.assert_allclose(pooled(results), (pixels - pixels.mean(0)) / pixels.std(0), atol=1e-6)


@pytest.mark.parametrize("batched", [False, True])
def test_only_the_images_of_a_dict_are_normalized(batched):
    others = {"label": np.arange(6), "is_crowd": np.arange(6) > 2, "boxes": noise(6, 2, 4, dtype=np.float32)}
    data = Dataset.from_tensor_slices({"image": IMAGES, "name": list("abcdef"), **others})
    data = data.batch(4) if batched else data
    ready = data.map(imagenorm.fit(data))
    result = next(iter((ready.unbatch() if batched else ready).batch(6)))
    assert_normalized(result["image"], IMAGES)
    for key, values in others.items():
        assert result[key].dtype == values.dtype and np.array_equal(result[key], values)


def test_a_pair_of_images_and_a_table_keep_their_labels():
    pair = {"left": IMAGES, "right": IMAGES // 2, "label": 3}
    result = imagenorm.fit([pair])(pair)
    assert_normalized(result["left"], IMAGES)
    assert_normalized(result["right"], IMAGES // 2)
    assert result["label"] == 3
    rows = [{"features": [1.0, 5.0], "label": 0}, {"features": [3.0, 9.0], "label": 1}]
    result = imagenorm.fit(rows)(rows[1])
    assert (result["features"].numpy().tolist(), result["label"]) == ([1, 1], 1)


@pytest.mark.parametrize(
    ("image", "key", "annotation"),
    [
        (IMAGES, "species", IMAGES[..., :1] % 3),
        (IMAGES[..., :1], "segmentation_mask", IMAGES[..., :1] % 3),
        (IMAGES[0], "instances", IMAGES[..., :1] % 2),
        (IMAGES[0], "joints", noise(5, 17, 3, dtype=np.float32)),
    ],
)
def test_what_may_be_an_annotation_is_not_normalized_unasked(image, key, annotation):
    element = {"image": image, key: annotation}
    with pytest.raises(ImagenormError, match=rf"{key}: may be .* annotation.*\{{'image': Normalize\(\)\}}"):
        imagenorm.fit([element])
    assert imagenorm.fit([element], {"image": Normalize()})(element)[key] is element[key]


def test_a_given_mean_applies_to_the_image_of_a_dict():
    result = imagenorm.fit(Normalize(mean=100, std=2))({"label": 3, "image": IMAGES})
    assert result["label"] == 3 and np.array_equal(result["image"], (IMAGES - 100.0) / 2)


COLUMNS = {
    "arrays": list,
    "tensors": lambda images: [tf.constant(image) for image in images],
    "Pillow": lambda images: [PIL.Image.fromarray(image) for image in images],
    "numbers": lambda images: [image.tolist() for image in images],
    "objects": lambda images: np.fromiter(images, object),
}


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("images", [list(IMAGES), MIXED_SIZES], ids=["one size", "mixed sizes"])
def test_a_list_of_images_in_a_dict_is_a_batch(column, images):
    def batch(start, stop):
        objects = [{"polygons": [[0] * (index + 1), [1]], "boxes": []} for index in range(start, stop)]
        features = {"image": COLUMNS[column](images[start:stop]), "label": list(range(start, stop))}
        return collections.UserDict(features, objects=objects, caption=["a"] * (stop - start))

    batches = [batch(0, 4), batch(4, 5), batch(5, 6)]
    for data in (batches, batch(0, 6)):
        statistics = imagenorm.statistics(data)["image"]
        assert (statistics.images, statistics.sum.tolist()) == (6, pooled(images).sum(0).tolist())
    result = imagenorm.fit(batches)(batch(0, 6))
    assert_normalized(result["image"], images)
    assert (result["label"], result["objects"]) == (list(range(6)), batch(0, 6)["objects"])


def test_images_of_mixed_sizes_have_their_own_groups_and_statistics():
    batch = {"image": COLUMNS["Pillow"](MIXED_SIZES), "site": list("ABABAB")}
    result = imagenorm.fit(batch, Normalize(by="site"))(batch)["image"]
    assert_normalized(result[::2], MIXED_SIZES[::2])
    each = imagenorm.fit(batch, Normalize(over="image"))
    result, used = each(batch, return_statistics=True)
    assert_normalized(result["image"][3:4], MIXED_SIZES[3:4])
    np.testing.assert_allclose(pooled(each.inverse(result, statistics=used)["image"]), pooled(MIXED_SIZES), atol=1e-4)
    with pytest.raises(ImagenormError, match="needs one array"):
        imagenorm.fit(batch, Normalize(over="batch"))(batch)


@pytest.mark.parametrize(
    ("element", "key"),
    [(lambda image: image, ...), (lambda image: (image, 3), 0), (lambda image: {"image": image, "label": 3}, "image")],
)
def test_the_list_that_was_fitted_on_can_be_normalized(element, key):
    elements = [element(image) for image in MIXED_SIZES]
    assert_normalized([result[key] for result in imagenorm.fit(elements)(elements)], MIXED_SIZES)


def test_a_loaders_list_is_one_element():
    batch = [IMAGES, np.arange(6)]
    for data in ([batch], IMAGES):
        images, labels = imagenorm.fit(data)(batch)
        assert_normalized(images, IMAGES)
        assert labels is batch[1]


def test_a_dict_of_splits_is_refused():
    splits = {"train": Dataset.from_tensor_slices(IMAGES), "test": Dataset.from_tensor_slices(IMAGES)}
    with pytest.raises(ImagenormError, match=r'splits train, test.*data\["train"\]'):
        imagenorm.fit(splits)


def picture(mode, height=4, width=6):
    if mode in ("I;16", "I;16B", "I", "F"):
        dtype = {"I;16": "<u2", "I;16B": ">u2", "I": "i4", "F": "f4"}[mode]
        return PIL.Image.frombytes(mode, (width, height), noise(height, width, dtype=np.uint16).astype(dtype).tobytes())
    colours = PIL.Image.fromarray(noise(height, width, 4))
    return colours.convert(mode) if "A" in mode else colours.convert("RGB").convert(mode)


def as_is(data):
    """The pixels that a normalizer sees."""
    return imagenorm.fit(Normalize(mean=0, std=1))(data).numpy()


FILES = {
    "png": ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"],
    "jpg": ["L", "RGB", "CMYK"],
    "gif": ["L", "P"],
    "bmp": ["1", "L", "P", "RGB"],
    "webp": ["RGB", "RGBA"],
    "tif": ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "I;16", "I;16B", "I", "F"],
}


@pytest.mark.parametrize(("extension", "mode"), [(key, mode) for key, modes in FILES.items() for mode in modes])
def test_a_pillow_image_gives_the_pixels_of_its_file(extension, mode, tmp_path):
    picture(mode).save(path := tmp_path / f"a.{extension}")
    ours, source = (imagenorm.statistics(data, "pixel") for data in ([PIL.Image.open(path)], tmp_path))
    assert (ours.dtype, ours.mean.tolist()) == (source.dtype, source.mean.tolist())


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp"])
def test_a_pillow_image_is_turned_upright_once(extension, tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    picture("RGB").save(path := tmp_path / f"a.{extension}", exif=exif)
    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(path))
    for opened in (PIL.Image.open(path), upright):
        assert np.array_equal(imagenorm.statistics(opened, "pixel").mean, upright)
    assert np.array_equal(imagenorm.statistics(tmp_path, "pixel").mean, upright)


@pytest.mark.parametrize("mode", ["YCbCr", "HSV", "RGBX", "RGBa", "La"])
def test_modes_that_only_memory_has(mode):
    flat = PIL.Image.new("RGBA", (6, 4), (90, 90, 90, 255)).convert("LA" if mode == "La" else "RGB").convert(mode)
    assert as_is(flat).tolist() == np.full((4, 6, 1 if mode == "La" else 3), 90).tolist()


def test_a_palette_gives_its_colours_and_grey_one_channel():
    palette = PIL.Image.new("P", (4, 4))
    palette.putpalette([10, 20, 30])
    palette.info["transparency"] = b"\x80"
    assert imagenorm.statistics([palette]).mean.tolist() == [10, 20, 30]
    for size in ((6, 4), (600, 3), (28, 28)):
        assert imagenorm.statistics([PIL.Image.new("L", size, 7)]).mean.tolist() == [7]


@pytest.mark.parametrize("modes", [("RGB", "L", "RGBA"), ("L", "L", "RGB")])
def test_grey_among_colour_gets_three_channels(modes):
    pictures = [picture(mode, 4 + index) for index, mode in enumerate(modes)]
    colours = [np.asarray(each.convert("RGB")) for each in pictures]
    norm = imagenorm.fit(pictures)
    assert_normalized([norm(each) for each in pictures], colours)
    assert_normalized(norm(pictures), colours)
    assert imagenorm.statistics({"image": pictures})["image"].sum.tolist() == pooled(colours).sum(0).tolist()


def test_a_palette_mask_gives_its_indices():
    ids = noise(5, 6) % 2
    mask = PIL.Image.fromarray(ids)
    mask.putpalette([255, 255, 255, 128, 0, 0])
    element = {"image": PIL.Image.fromarray(IMAGES[0]), "organ": mask}
    for over in ("dataset", "image"):
        result = imagenorm.fit([element], Normalize(mask="organ", over=over))(element)["image"]
        assert_normalized([result.numpy()[ids > 0]], [IMAGES[0][ids > 0]])


PILLOW_MISTAKES = {
    "colour after grey": (lambda: imagenorm.fit(map(picture, ["L", "RGB"])), r'convert\("RGB"\)'),
    "two depths": (lambda: imagenorm.fit([picture("L"), picture("I;16")]), "uint8 and uint16"),
    "two depths in a batch": (lambda: imagenorm.fit({"image": [picture("L"), picture("I;16")]}), "uint8 and uint16"),
    "another layout": (lambda: imagenorm.fit([picture("RGB")], Normalize(layout="CHW")), "Leave layout out"),
    "fitted on another": (lambda: imagenorm.fit(IMAGES[..., 0], Normalize(layout="HW"))(picture("L")), '"HWC"'),
}


@pytest.mark.parametrize("mistake", PILLOW_MISTAKES)
def test_pillow_images_that_cannot_be_pooled_stop(mistake):
    attempt, message = PILLOW_MISTAKES[mistake]
    with pytest.raises(ImagenormError, match=message):
        attempt()


class EndlessBatches(keras.utils.PyDataset):
    num_batches = None

    def __getitem__(self, index):
        return {"image": IMAGES}


@pytest.mark.parametrize(
    "endless",
    [
        lambda: itertools.repeat({"image": IMAGES, "label": 3}),
        lambda: itertools.repeat({"image": IMAGES, "size": (5, 6)}),
        lambda: itertools.cycle([{"image": IMAGES}]),
        EndlessBatches,
    ],
)
def test_endless_data_stops_for_limit(endless):
    with pytest.raises(ImagenormError, match=r"endless.*limit"):
        imagenorm.fit(endless())
    assert imagenorm.statistics(endless(), limit=2)["image"].images == 12


def test_data_with_a_length_is_read_once():
    class Wrapping:
        def __len__(self):
            return len(IMAGES)

        def __getitem__(self, index):
            assert index < 100
            return IMAGES[index % len(IMAGES)]

    for data in (Wrapping(), itertools.repeat(IMAGES[:3], 2)):
        assert imagenorm.statistics(data).images == 6


def test_the_iterator_of_keras_gives_each_image_once_in_each_pass(tmp_path):
    from keras.src.legacy.preprocessing.image import ImageDataGenerator  # tf.keras may be Keras 2 by now.

    for index, image in enumerate(IMAGES):
        put(tmp_path / "ab"[index % 2] / f"{index}.png", image)
    flow = ImageDataGenerator().flow_from_directory(tmp_path, target_size=(5, 6), batch_size=4)
    next(flow)
    norm = imagenorm.fit(flow, Normalize(clip=(0, 100)))
    assert norm.statistics.images == 6
    assert_normalized(norm(IMAGES), IMAGES)
    assert len(next(flow)[0]) == 2

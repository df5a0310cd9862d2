"""Cutting into pieces, and stitching their results."""

import contextlib

import numpy as np
import pytest

from helpers import encode, noise
from imagenorm import Image, ImagenormError
from imagenorm.config import Config
from imagenorm.formats.pixels import LargePixels, Pixels
from imagenorm.measure.patches import Scene, cut, piece_images
from imagenorm.predict import stitching
from imagenorm.sources.examples import Example

VOLUME = Image(layout="DHW", dtype="int32", channels=1)


def numbered(*shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.int32).reshape(shape)


def counted(pixels):
    return pixels.array.ravel() if pixels.mask is None else pixels.array[pixels.mask[..., 0]].ravel()


@pytest.mark.parametrize("shape", [(4, 6, 8), (5, 7, 9), (1, 1, 1), (3, 20, 2)])
def test_the_pieces_hold_each_pixel_once_and_keep_the_split(shape):
    values = {"image": Pixels(numbered(*shape), "NPY"), "target": Pixels(-numbered(*shape), "NPY")}
    pieces = list(cut(Example("a", "eval", None, values), dict.fromkeys(values, VOLUME), (2, 3, 4)))
    assert sorted(np.concatenate([counted(piece.values["image"]) for piece in pieces])) == list(numbered(*shape).flat)
    for piece in pieces:
        assert (piece.source, piece.split, piece.values["image"].shape) == ("a", "eval", (2, 3, 4, 1))
        assert np.array_equal(piece.values["target"].array, -piece.values["image"].array)


def test_a_file_and_an_array_with_channels_first_give_the_same_pieces():
    photo = noise(10, 13, 3)
    values = {"file": encode(photo), "array": Pixels(np.moveaxis(photo, -1, 0), "NPY")}
    images = {"file": Image(), "array": Image(layout="CHW", shape=(3, 10, 13))}
    pieces = list(cut(Example("a", None, None, values), images, (8,)))
    assert {image.shape for image in piece_images(images, (8,)).values()} == {(8, 8, 3)}
    for name in values:
        assert np.array_equal(pieces[1].values[name].array[:, :5], photo[:8, 8:])


def test_a_large_raster_is_read_in_bands_and_keeps_its_mask():
    array, heights = numbered(2, 21, 10), []
    whole = Pixels(array, "TIFF", mask=array % 3 > 0, layout="CHW")

    def read(window):
        heights.append(window[1].stop - window[1].start)
        return whole.replace(array=array[window], mask=whole.mask[window])

    large = LargePixels(whole, array.shape, (2, 4, 4), lambda: contextlib.nullcontext(read))
    image = Image(layout="CHW", dtype="int32", channels=2, masked=True)
    pieces = [
        piece.values["image"] for piece in cut(Example("a", None, None, {"image": large}), {"image": image}, (8,))
    ]
    assert heights == [8, 8, 5]
    assert sorted(np.concatenate([piece.array[piece.mask] for piece in pieces])) == sorted(array[whole.mask])


@pytest.mark.parametrize("shape", [(8, 8, 8), (3, 9, 30), (17, 8, 14)])
def test_stitching_puts_each_result_in_its_place_and_avoids_the_borders_of_pieces(shape, monkeypatch):
    monkeypatch.setattr(stitching, "_BYTES_IN_MEMORY", 4000)  # The larger results go to disk.
    monkeypatch.setattr(stitching, "_BATCH_PIXELS", 2000)

    def predict(pieces):
        batch = np.stack([piece["image"].array for piece in pieces])
        return {"same": batch, "inner": np.pad(np.ones((len(pieces), 6, 6, 6), bool), [(0, 0), *[(1, 1)] * 3])}

    scene = Scene({"image": Pixels(numbered(*shape), "NPY")}, {"image": VOLUME})
    found = stitching.stitch(scene, (8, 8, 8), predict)
    assert np.array_equal(found["same"][..., 0], numbered(*shape))
    assert found["inner"][1:-1, 1:-1, 1:-1].all()


def test_features_of_different_sizes_and_a_wrong_number_of_sides_are_named():
    values = {"image": Pixels(numbered(4, 4, 4), "NPY"), "mask": Pixels(numbered(4, 4, 5), "NPY")}
    ((source, reason),) = cut(Example("a.npy", None, None, values), dict.fromkeys(values, VOLUME), (2,))
    assert source == "a.npy" and "image is 4x4x4 and mask is 4x4x5" in reason
    with pytest.raises(ImagenormError, match="2 sides, but the images have the axes DHW"):
        piece_images({"image": VOLUME}, (2, 2))


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"image": {"size": 64}}, "size"),
        ({"normalize": {"per": "pixel"}}, 'per="pixel"'),
        ({"preprocessing_fn": "a.py"}, "preprocessing_fn"),
    ],
)
def test_options_that_would_mean_something_else_for_pieces_are_refused(keys, named):
    assert Config(data="scans", patch="8x16x16").patch == (8, 16, 16) and Config(data="scans", patch=8).patch == (8,)
    with pytest.raises(ImagenormError, match=f"patch.*{named}"):
        Config(data="scans", patch=8, **keys)

"""Options that are equal mean the same, also after saving and loading."""

import pickle

import numpy as np
import pytest
import tifffile

import imagenorm
from helpers import noise
from imagenorm import Image, Normalize
from imagenorm.config import Config, Feature, Train

# Each pair has the same values, and behaves differently.
PAIRS = [
    (Image(), Image(alpha="drop")),  # A raster's fourth band.
    (Image(), Image(interpolation="bilinear")),  # A mask is resized with "nearest".
    (Image(), Image(indices=False)),  # A mask with a palette.
    (Image(), Image(size=None)),  # In place of a config's or a recipe's size.
    (Normalize(like="image"), Normalize(like="image", method="zscore")),  # The method is borrowed.
    (Feature(), Feature(normalize=Normalize())),  # A mask is not normalized.
    (Feature(image=Image()), Feature(image=Image(alpha="drop"))),
    (Train(), Train(ignore_index=None)),  # 255 is read off the masks.
    (Config(data="a"), Config(data="a", normalize=None)),
]


@pytest.mark.parametrize(("left_out", "given"), PAIRS, ids=repr)
def test_an_option_that_is_given_differs_from_one_that_is_left_out(left_out, given):
    assert left_out != given and repr(left_out) != repr(given) and len({left_out, given}) == 2


@pytest.mark.parametrize(
    "options", [*(given for _, given in PAIRS), Image(nodata=np.nan), Image(indices=True)], ids=repr
)
def test_every_copy_is_equal(options):
    copies = [type(options)(**options.given()), pickle.loads(pickle.dumps(options)), options.replace()]
    copies.append(eval(repr(options), globals() | {"nan": np.nan}))
    assert all(copy == options and hash(copy) == hash(options) for copy in copies)


def test_spelling_and_order_do_not_matter():
    assert Image(size="8x8", nodata=0) == Image(nodata=0.0, size=8) != Normalize(nodata=0)


def test_options_that_give_other_channels_are_other_keys(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(8, 8, 4), photometric="rgb", extrasamples=["unassalpha"])
    shapes = {image: imagenorm.statistics(tmp_path, image=image).shape for image in PAIRS[0]}
    assert shapes == {Image(): (4,), Image(alpha="drop"): (3,)} and len(shapes) == 2

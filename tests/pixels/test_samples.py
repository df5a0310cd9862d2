"""A reader returns the samples that were written, and `interpret` applies what the file says about them."""

import contextlib
import io

import nibabel
import numpy as np
import pytest
import tifffile

from helpers import noise
from imagenorm import Image, Masked
from imagenorm.formats import recognition
from imagenorm.formats.protocol import File
from imagenorm.pixels.metadata import Alpha, Metadata, Scaling
from imagenorm.pixels.samples import interpret


def read_whole(content, image):
    with contextlib.ExitStack() as closing:
        stored = recognition.by_content(content).read(File("a", io.BytesIO(content), closing), image)
        return Masked.of(stored.read(tuple(slice(0, side) for side in stored.shape))).pixels, stored.metadata


def test_a_tiff_is_read_as_stored():
    written, file = noise(4, 5, 4), io.BytesIO()
    tags = [(274, "H", 1, 6), (42113, "s", 0, "7")]
    tifffile.imwrite(file, written, photometric="rgb", extrasamples=["assocalpha"], extratags=tags)
    samples, metadata = read_whole(file.getvalue(), Image(alpha="white", channels=3, depth=16))
    np.testing.assert_array_equal(samples, written, strict=True)
    assert (metadata.axes, metadata.orientation, metadata.missing, metadata.white) == ("HWC", 6, (7,) * 4, 255)
    assert metadata.alpha == Alpha(-1, is_premultiplied=True, may_be_band=True)


def test_a_nifti_volume_is_read_as_stored():
    written, affine = noise(4, 5, 6, dtype=np.int16), np.diag([-2.0, 3, 4, 1])
    volume = nibabel.Nifti1Image(written, affine)
    volume.header.set_slope_inter(0.5, -3)
    samples, metadata = read_whole(volume.to_bytes(), Image())
    np.testing.assert_array_equal(samples, written.T, strict=True)
    np.testing.assert_array_equal(metadata.affine, affine)
    assert (metadata.axes, metadata.scaling) == ("DHW", (0.5, -3))


@pytest.mark.parametrize("metadata", [Metadata("a"), Metadata("a", white=65535, colours="grey", missing=(9,))])
def test_samples_that_need_no_conversion_are_not_copied(metadata):
    samples = noise(4, 5, 1, dtype=np.uint16)
    (pixels, mask), nodata, _ = interpret(Masked(samples), metadata, Image())
    assert pixels is samples and mask is None and nodata == metadata.missing[0]


def test_a_missing_value_is_compared_before_scaling():
    metadata = Metadata("a", scaling=Scaling(0.5, 0), missing=(-999,))
    (pixels, mask), nodata, _ = interpret(Masked(np.int16([[100], [-999], [-1998]])), metadata, Image())
    assert pixels[mask].tolist() == [50, -999] and nodata is None

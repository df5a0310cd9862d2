"""TIFF and GeoTIFF mean what GDAL, through rasterio, and Pillow take them to mean."""

import re

import numpy as np
import PIL.Image
import pytest
import rasterio
import tifffile

import imagenorm
from helpers import assert_describes, cli, encode, image_stats, noise, pillow, put, refusal
from imagenorm.formats import windows

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
LOWEST = float(np.finfo(np.float32).min)


def raster(path, bands, *, mask=None, internal=True, colours=None, overviews=False, **options):
    """`bands` are [count, height, width]."""
    count, height, width = bands.shape
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal),
        rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **options) as file,
    ):
        if colours:
            file.write_colormap(1, colours)
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    if overviews:
        with rasterio.Env(TIFF_USE_OVR=overviews == "beside"), rasterio.open(path, "r+") as file:
            file.build_overviews([2])
    return path


def assert_as_gdal(folder, *flags):
    bands = []
    for path in sorted(folder.glob("*.tif")):
        with rasterio.open(path) as file:
            bands.append(file.read(masked=True).reshape(file.count, -1).astype(float))
    wanted, found = np.ma.concatenate(bands, axis=1), image_stats(folder, *flags)
    assert (found["images"], found["count"]) == (len(bands), wanted.count(axis=1).tolist())
    np.testing.assert_allclose([found["mean"], found["std"]], [wanted.mean(axis=1), wanted.std(axis=1)], rtol=1e-12)
    return found


@pytest.mark.parametrize("overviews", [False, "inside", "beside"])
@pytest.mark.parametrize("internal", [True, False])
def test_a_rasters_own_mask(tmp_path, internal, overviews):
    bands, mask = np.zeros((1, 8, 8), np.uint8), np.zeros((8, 8), bool)
    bands[:, :4], mask[:4] = 100, True
    raster(tmp_path / "a.tif", bands, mask=mask, internal=internal, overviews=overviews)
    assert assert_as_gdal(tmp_path)["mean"] == [100]


def test_masked_and_whole_rasters_mix(tmp_path):
    raster(tmp_path / "a.tif", noise(5, 8, 8, dtype=np.uint16), mask=noise(8, 8) > 99)
    raster(tmp_path / "b.tif", noise(5, 8, 8, dtype=np.uint16, seed=1))
    assert_as_gdal(tmp_path)


@pytest.mark.parametrize("tag", ["-3.40282e+38", "-3.4028235e+38", "-3.40282346638528860e+38"])
def test_the_lowest_float_as_nodata_however_it_is_spelt(tmp_path, tag):
    tifffile.imwrite(tmp_path / "a.tif", np.float32([[10, 30, LOWEST]]), extratags=[(42113, "s", 0, tag, False)])
    assert assert_as_gdal(tmp_path)["mean"] == [20]
    printed = re.search(r"nodata (\S+)", cli("stats", tmp_path).stderr)[1]
    np.save(tmp_path / "a.npy", np.float32([[10, 30, LOWEST]]))
    assert image_stats(tmp_path / "a.npy", "--nodata", printed)["mean"] == [20]


@pytest.mark.parametrize("other", [-1, None])
def test_each_file_has_its_own_nodata(tmp_path, other):
    raster(tmp_path / "a.tif", np.int16([[[10, -9999, -1]]]), nodata=-9999)
    raster(tmp_path / "b.tif", np.int16([[[30, -9999, -1]]]), nodata=other)
    assert_as_gdal(tmp_path)


def test_a_palettes_nodata_is_an_index(tmp_path):
    colours = {0: (9, 9, 9), 1: (0, 0, 0), 2: (200, 100, 50)}
    raster(tmp_path / "a.tif", np.uint8([[[0, 1, 2]]]), colours=colours, nodata=0, photometric="palette")
    assert image_stats(tmp_path)["mean"] == [100, 50, 25]
    assert assert_as_gdal(tmp_path, "--indices")["mean"] == [1.5]


@pytest.mark.parametrize("thumbnail_first", [True, False])
def test_a_thumbnail_is_no_image(tmp_path, thumbnail_first):
    pages = [(np.full((2, 2), 7, np.uint8), 1), (noise(8, 8), 0)]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for pixels, kind in pages if thumbnail_first else pages[::-1]:
            file.write(pixels, subfiletype=kind, metadata=None)
    assert_describes(image_stats(tmp_path), [noise(8, 8)])


@pytest.mark.parametrize("factor", [1, 257])
def test_a_colour_map_of_8_or_16_bits(tmp_path, factor):
    table = np.tile(np.uint16([[200], [100], [50]]) * factor, 256)
    tifffile.imwrite(tmp_path / "a.tif", noise(4, 4), photometric="palette", colormap=table)
    assert image_stats(tmp_path)["mean"] == [200, 100, 50]


@pytest.mark.parametrize(("kind", "on_white"), [("assocalpha", 255), ("unassalpha", 191)])
def test_alpha(tmp_path, kind, on_white):
    tifffile.imwrite(tmp_path / "a.tif", np.full((4, 4, 4), 128, np.uint8), photometric="rgb", extrasamples=[kind])
    assert image_stats(tmp_path, "--alpha", "white", "--channels", 3)["mean"] == [on_white] * 3
    assert len(image_stats(tmp_path, "--alpha", "drop")["mean"]) == 3
    assert "kept as a channel" in cli("stats", tmp_path).stderr


@pytest.mark.parametrize(("bits", "dtype"), [(4, np.uint8), (2, np.uint8), (12, np.uint16)])
def test_white_is_white_at_any_depth(tmp_path, bits, dtype):
    raster(tmp_path / "a.tif", np.full((1, 4, 4), 2**bits - 1, dtype), nbits=bits)
    assert_as_gdal(tmp_path)
    put(tmp_path / "b.png", np.full((4, 4), 255, np.uint8))
    assert image_stats(tmp_path, "--depth", 8)["mean"] == [255]


def test_pages_that_were_appended_one_by_one(tmp_path):
    for level in (10, 20, 30):
        tifffile.imwrite(tmp_path / "a.tif", np.full((4, 5), level, np.uint8), append=True)
    assert "layout" in refusal("stats", tmp_path)
    as_images, as_bands = (image_stats(tmp_path, "--layout", layout) for layout in ("HW", "CHW"))
    assert (as_images["images"], as_images["mean"], as_bands["mean"]) == (3, [20], [10, 20, 30])


def test_cmyk_is_pillows_rgb(tmp_path):
    put(tmp_path / "a.tif", encode(PIL.Image.frombytes("CMYK", (6, 5), noise(5, 6, 4).tobytes()), "TIFF"))
    assert_describes(image_stats(tmp_path), [pillow(tmp_path / "a.tif")])


@pytest.mark.parametrize(
    "options",
    [
        {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"},
        {"compress": "lzw", "interleave": "band", "blockysize": 7},
        {"nodata": 3},
        {"mask": noise(70, 90) > 50, "tiled": True, "blockxsize": 32, "blockysize": 16},
    ],
)
def test_a_large_raster_is_measured_by_tiles(tmp_path, monkeypatch, options):
    monkeypatch.setattr(windows, "LARGE_BYTES", 4000)
    monkeypatch.setattr(windows, "TILE_BYTES", 4000)
    shapes, read = [], windows.ImageWindows.read
    monkeypatch.setattr(
        windows.ImageWindows, "read", lambda *args: shapes.append(windows.shape_of(args[2])) or read(*args)
    )
    bands = noise(5, 70, 90, dtype=np.uint16) // 999
    raster(tmp_path / "a.tif", bands, **options)
    assert_as_gdal(tmp_path)
    assert len(shapes) > 4 and max(map(np.prod, shapes)) < bands.size / 4
    if "compress" in options:
        found = imagenorm.statistics(tmp_path).percentile([1, 99])
        np.testing.assert_allclose(found, np.percentile(bands, [1, 99], axis=(1, 2)), rtol=1e-12)

"""What a file says of itself counts: axes, scaling, missing values, affines and the kind of a DICOM object."""

import itertools
import json
import struct
import warnings

import h5py
import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import rasterio
import tifffile
from specimens import dicom, npy, tarred, tiff, written, zipped

import imagenorm
from helpers import assert_describes, cli, encode, image_stats, noise, put, refusal, stats, write_dicom_series
from imagenorm.formats import windows

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
AFFINE = np.array([[0.8, 0.1, 0, -30], [-0.1, 0.8, 0, 12], [0, 0, 2.5, 7], [0, 0, 0, 1]])
VOLUME = noise(4, 5, 6, dtype=np.int16) // 16
UID = pydicom.uid


@pytest.fixture(params=["whole", "by tiles"])
def any_size(request, monkeypatch):
    """Runs a test on small images, and again as if they were too large for memory."""
    if request.param == "by tiles":
        monkeypatch.setattr(windows, "LARGE_BYTES", 64)
        monkeypatch.setattr(windows, "TILE_BYTES", 64)


def config(folder, **keys):
    return put(folder / "config.yaml", json.dumps({"data": str(folder / "data"), **keys}))


def examples(source):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", imagenorm.ImagenormWarning)
        return list(imagenorm.dataset(source, split=None).as_numpy_iterator())


def assert_bands(measured, bands):
    """`bands` is a masked array with its channels first."""
    wanted = np.ma.masked_invalid(np.ma.asarray(bands).astype(float)).reshape(len(bands), -1)
    assert measured["count"] == wanted.count(axis=1).tolist()
    np.testing.assert_allclose(
        [measured["mean"], measured["std"]], [wanted.mean(axis=1), wanted.std(axis=1)], rtol=1e-12, atol=1e-14
    )


# NIfTI


def nifti(path, voxels, affine=AFFINE, order=None):
    """With `order`, nibabel stores the same voxels along other axes."""
    volume = nibabel.Nifti1Image(voxels, affine)
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(volume if order is None else volume.as_reoriented(np.array(order)), path)
    return path


def test_a_mask_in_las_is_joined_to_its_image_in_ras(tmp_path):
    image = np.zeros((4, 5, 6), np.int16)
    image[:2] = 100
    nifti(tmp_path / "data/images/a.nii.gz", image, np.eye(4))
    mask = nifti(tmp_path / "data/labels/a.nii.gz", np.uint8(image > 0), np.eye(4), [(0, -1), (1, 1), (2, 1)])
    assert nibabel.aff2axcodes(nibabel.load(mask).affine) == ("L", "A", "S")
    assert image_stats(config(tmp_path, normalize={"mask": "mask"}))["mean"] == [100]


@pytest.mark.parametrize("layout", [{}, {"layout": "HW"}])
def test_a_mask_is_joined_in_each_of_the_48_orientations(tmp_path, layout, any_size):
    mask = np.uint8(noise(4, 5, 6, seed=1) > 150)
    orders = itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
    for number, order in enumerate(orders):
        nifti(tmp_path / f"data/images/{number}.nii", VOLUME)
        nifti(tmp_path / f"data/labels/{number}.nii.gz", mask, order=np.transpose(order))
    features = {
        "mask": {"source": "labels/{id}.nii.gz", "image": layout},
        "image": {"source": "images/{id}.nii", "normalize": {"mask": "mask"}, "image": layout},
    }
    assert_bands(image_stats(config(tmp_path, features=features)), [np.tile(VOLUME[mask > 0], 48)])


@pytest.mark.parametrize(
    ("change", "shape"),
    [
        (nibabel.affines.from_matvec(np.eye(3), [1, 0, 0]), (4, 5, 6)),
        (np.diag([1, 1, 1.2, 1]), (4, 5, 6)),
        (np.diag([-1, 1, 1, 1]), (4, 5, 6)),
        (nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.2)), (4, 5, 6)),
        (np.eye(4), (4, 5, 7)),
    ],
    ids=["shifted", "other spacing", "mirrored about its corner", "rotated", "larger"],
)
def test_grids_that_differ_otherwise_stop(tmp_path, change, shape):
    nifti(tmp_path / "data/images/a.nii.gz", VOLUME)
    nifti(tmp_path / "data/labels/a.nii.gz", np.ones(shape, np.uint8), AFFINE @ change)
    message = refusal("stats", config(tmp_path, normalize={"mask": "mask"}))
    assert "is not on the grid of a.nii.gz" in message and "resample" in message
    assert cli("inspect", tmp_path / "config.yaml").returncode == 2
    if shape == VOLUME.shape:
        assert_bands(image_stats(config(tmp_path, normalize={"mask": "mask"}, image={"exif": False})), [VOLUME])


@pytest.mark.parametrize("affine", [None, AFFINE.round(2) + np.diag([1e-4, 0, 0, 0])], ids=["none", "rounded"])
def test_a_mask_without_an_affine_or_with_a_rounded_one_is_joined_as_it_is(tmp_path, affine):
    nifti(tmp_path / "data/images/a.nii.gz", VOLUME)
    nifti(tmp_path / "data/labels/a.nii.gz", np.uint8(VOLUME > 0), affine)
    assert_bands(image_stats(config(tmp_path, normalize={"mask": "mask"})), [VOLUME[VOLUME > 0]])


def test_a_nifti_mask_is_joined_to_a_dicom_series(tmp_path):
    write_dicom_series(tmp_path / "data/images/a", VOLUME, PixelSpacing=[0.5, 0.75])
    # The series begins at (0, 0, -4), and DICOM's x and y run against NIfTI's. Converters also turn the rows over.
    affine = nibabel.affines.from_matvec(np.diag([-0.75, -0.5, 2.5]), [0, 0, -4])
    nifti(tmp_path / "data/labels/a.nii.gz", np.uint8(VOLUME.T > 0), affine, [(0, 1), (1, -1), (2, 1)])
    features = {
        "image": {"source": "images/{id}", "normalize": {"mask": "mask"}},
        "mask": {"source": "labels/{id}.nii.gz"},
    }
    assert_bands(image_stats(config(tmp_path, features=features)), [VOLUME[VOLUME > 0] * 2 - 1024])


def test_scans_of_8_and_16_bits_are_not_pooled(tmp_path):
    nifti(tmp_path / "a.nii", np.full((4, 5, 6), 200, np.uint8))
    nifti(tmp_path / "b.nii", np.full((4, 5, 6), 51400, np.uint16))
    assert "--depth 8" in refusal("stats", tmp_path)
    assert image_stats(tmp_path, "--depth", 8)["mean"] == [200]
    assert image_stats(tmp_path, "--dtype", "uint16")["mean"] == [25800]
    nifti(tmp_path / "b.nii", np.full((4, 5, 6), 0.8, np.float32))
    assert "--dtype" in refusal("stats", tmp_path)


def test_wider_scans_and_all_masks_may_differ_in_dtype(tmp_path):
    for name, value, dtypes in [("a", 100, (np.int16, np.uint8)), ("b", 300, (np.float32, np.uint16))]:
        nifti(tmp_path / f"images/{name}.nii", np.full((4, 5, 6), value, dtypes[0]))
        nifti(tmp_path / f"labels/{name}.nii", np.ones((4, 5, 6), dtypes[1]))
    assert {name: entry["mean"] for name, entry in stats(tmp_path)["features"].items()} == {"image": [200], "mask": [1]}


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize(("layout", "count"), [("DHW", 20), ("DHWC", 4), ("TDHW", 4), ("HW", 60)])
def test_inspect_and_stats_count_a_4d_nifti_alike(tmp_path, layout, count, is_zipped):
    paths = [nifti(tmp_path / f"data/{n}.nii.gz", noise(6, 7, 3, 5, dtype=np.int16, seed=n)) for n in range(4)]
    source = put(tmp_path / "a.zip", zipped({p.name: p.read_bytes() for p in paths})) if is_zipped else paths[0].parent
    inspected = json.loads(cli("inspect", source, "--layout", layout, "--json").stdout)
    assert sum(inspected["splits"].values()) == image_stats(source, "--layout", layout)["images"] == count


# TIFF


@pytest.mark.parametrize("flags", [[], ["--layout", "DHW"], ["--layout", "DHWC"], ["--layout", "HW"]])
def test_an_imagej_hyperstack_keeps_its_channels(tmp_path, flags):
    stack = np.broadcast_to(np.uint16([100, 900])[:, None, None], (3, 2, 4, 5))
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    measured = image_stats(tmp_path, *flags)
    assert (measured["mean"], measured["images"]) == ([100, 900], 3 if "HW" in flags else 1)


@pytest.mark.parametrize(
    ("kind", "axes"),
    [
        *(("imagej", axes) for axes in ["ZYX", "TYX", "TCYX", "TZCYX", "ZYXS"]),
        *(("ome", axes) for axes in ["CZYX", "ZCYX", "CTZYX", "TYXS"]),
    ],
)
def test_the_axes_that_imagej_and_ome_record(tmp_path, kind, axes, any_size):
    sides = {"T": 2, "Z": 5, "C": 4, "Y": 6, "X": 7, "S": 3}
    stack, colours = noise(*map(sides.get, axes)), "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", stack, metadata={"axes": axes}, photometric=colours, **{kind: True})
    channel_axis = axes.replace("S", "C").find("C")
    (image,) = examples(tmp_path)
    np.testing.assert_array_equal(image, stack[..., None] if channel_axis < 0 else np.moveaxis(stack, channel_axis, -1))


def test_a_layout_may_say_that_imagejs_slices_are_bands_or_images(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(5, 6, 7), imagej=True, metadata={"axes": "ZYX"})
    assert_bands(image_stats(tmp_path, "--layout", "CHW"), noise(5, 6, 7))
    assert_describes(image_stats(tmp_path, "--layout", "HW"), noise(5, 6, 7))


def test_the_positions_of_an_ome_tiff_keep_their_channels(tmp_path):
    stacks = noise(2, 3, 2, 4, 5)
    put(tmp_path / "a.tif", tiff(*stacks, ome=True, metadata={"axes": "ZCYX"}))
    assert "layout" in refusal("stats", tmp_path)
    assert_bands(image_stats(tmp_path, "--layout", "DHW"), np.moveaxis(stacks, 2, 0))


def test_a_lookup_table_does_not_colour_a_hyperstacks_channels(tmp_path):
    stack, green = noise(2, 4, 5), np.uint16([[0], [257], [0]]) * np.arange(256, dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "CYX"}, colormap=green)
    assert_bands(image_stats(tmp_path), stack)


@pytest.mark.parametrize(("intercept", "slope"), [(-32768.0, 1.0), (3.5, 0.25)])
def test_imagejs_calibration(tmp_path, intercept, slope):
    stored, calibration = noise(4, 5, dtype=np.uint16), {"cf": 0, "c0": intercept, "c1": slope, "vunit": "HU"}
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata=calibration)
    assert_bands(image_stats(tmp_path), [intercept + slope * stored])
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata=calibration | {"cf": 4})
    assert "not a straight line" in refusal("stats", tmp_path)
    assert_bands(image_stats(tmp_path, "--indices"), [stored])


def test_miniswhite_is_inverted_as_in_pillow_and_that_is_said(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(4, 5), photometric="miniswhite")
    assert_describes(image_stats(tmp_path), [np.asarray(PIL.Image.open(tmp_path / "a.tif"))])
    assert "MINISWHITE: inverted" in cli("stats", tmp_path).stderr
    assert_describes(image_stats(tmp_path, "--indices"), [noise(4, 5)])


def geotiff(path, bands, *, scales=None, offsets=None, tags=None, size=None, **options):
    """With `size`, the bands fill only the raster's corner."""
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", size or width, size or height, count, dtype=bands.dtype, **options) as file:
        file.write(bands, window=((0, height), (0, width)))
        file.update_tags(**tags or {})
        if scales:
            file.scales, file.offsets = scales, offsets or [0] * count
    return path


def by_gdal(path):
    with rasterio.open(path) as file:
        return file.read(masked=True) * np.reshape(file.scales, (-1, 1, 1)) + np.reshape(file.offsets, (-1, 1, 1))


def test_gdals_scale_and_offset(tmp_path):
    geotiff(tmp_path / "a.tif", np.full((1, 4, 4), 2000, np.uint16), scales=[0.0001], offsets=[-0.1])
    assert image_stats(tmp_path)["mean"] == pytest.approx([0.1], rel=1e-15)
    assert "GDAL's scale and offset" in cli("stats", tmp_path).stderr
    geotiff(tmp_path / "b.tif", np.full((1, 4, 4), 2000, np.uint16))
    assert "differ in dtype" in refusal("stats", tmp_path)


@pytest.mark.parametrize("profile", ["GDALGeoTIFF", "BASELINE"], ids=["in tags", "in an aux.xml"])
@pytest.mark.parametrize(
    "options",
    [
        {"scales": [0.5, 1, 0.001], "offsets": [0, -7.5, 2]},
        {"scales": [2, 1, 300], "offsets": [-1000, 0, 5], "nodata": 1},
        {"scales": [0.1] * 3, "nodata": 0, "interleave": "band"},
        {"tags": {"NODATA_VALUES": "0 1 2"}},
        {"tags": {"NODATA_VALUES": "0 0 0"}, "nodata": 1, "scales": [0.5] * 3},
    ],
    ids=str,
)
def test_scaled_and_masked_rasters_equal_gdals(tmp_path, profile, options, any_size):
    path = geotiff(tmp_path / "a.tif", noise(3, 20, 20, dtype=np.uint16) % 3, profile=profile, **options)
    assert_bands(image_stats(tmp_path), by_gdal(path))


def test_each_bands_scale_follows_it_when_alpha_is_dropped(tmp_path):
    path = geotiff(tmp_path / "a.tif", noise(4, 5, 6) | 1, scales=[0.5, 2, 3, 1], photometric="rgb", alpha="yes")
    assert_bands(image_stats(tmp_path, "--alpha", "drop"), by_gdal(path)[:3])


@pytest.mark.parametrize(
    ("dtype", "options", "mean"),
    [
        ("float32", {"nodata": float(np.finfo(np.float32).min)}, 5),
        ("float32", {"nodata": -3.4e38}, 5),
        ("float32", {"nodata": np.nan}, 5),
        ("float64", {"nodata": float(np.finfo(np.float64).min)}, 5),
        ("int16", {"nodata": -9999}, 5),
        ("uint8", {"nodata": 255, "compress": "deflate"}, 5),
        ("uint8", {"nodata": 0}, 5),
        ("uint8", {"nodata": 9, "profile": "BASELINE"}, 5),
        ("uint8", {}, 1.25),  # Without a nodata value, GDAL leaves out the tiles that hold only zeros.
    ],
    ids=str,
)
def test_absent_tiles_stand_for_nodata(tmp_path, dtype, options, mean, any_size):
    tiling = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
    path = geotiff(tmp_path / "a.tif", np.full((1, 16, 16), 5, dtype), size=32, **tiling, **options)
    with tifffile.TiffFile(path) as file:
        assert file.pages.first.databytecounts.count(0) == 3
    assert image_stats(tmp_path)["mean"] == [mean] == [np.ma.masked_invalid(by_gdal(path)).mean()]


@pytest.mark.parametrize(
    ("dtype", "tag"),
    [
        ("f4", "-3.4e+38"),
        ("f4", "-3.402e38"),
        ("f4", "3.4e38"),
        ("f8", "-1.79769e+308"),
        ("f8", "-1.7976931348623157e308"),
    ],
)
def test_a_nodata_tag_that_rounds_the_extreme_float(tmp_path, dtype, tag):
    pixels = np.array([[10, 30, np.copysign(np.finfo(dtype).max, float(tag))]], dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(42113, "s", 0, tag, False)])
    assert image_stats(tmp_path)["mean"] == [20] == [by_gdal(tmp_path / "a.tif").mean()]


@pytest.mark.parametrize("planar", [2, 6])
def test_a_tiff_that_lists_too_few_tiles_is_refused(tmp_path, planar, any_size):
    whole = tiff(noise(40, 35, 3), tile=(16, 16), metadata=None)
    assert_describes(image_stats(put(tmp_path / "a.tif", whole)), [noise(40, 35, 3)])
    damaged = whole.replace(struct.pack("<HHII", 284, 3, 1, 1), struct.pack("<HHII", 284, 3, 1, planar))
    assert "damaged" in refusal("stats", put(tmp_path / "a.tif", damaged))


@pytest.mark.parametrize(("kind", "colour"), [(1, 50), (2, 100)], ids=["straight", "premultiplied"])
def test_jpeg_2000_that_keeps_its_alpha(tmp_path, kind, colour):
    stored = encode(np.full((4, 4, 4), (50, 50, 50, 128), np.uint8), "JPEG2000")
    straight = struct.pack(">3H", 3, 1, 0)  # The definition of the fourth band.
    assert stored.count(straight) == 1
    put(tmp_path / "a.jp2", stored.replace(straight, struct.pack(">3H", 3, kind, 0)))
    assert image_stats(tmp_path, "--alpha", "mask", "--channels", 4)["mean"] == [colour] * 3 + [128]
    assert image_stats(tmp_path, "--alpha", "drop")["mean"] == [colour] * 3
    assert image_stats(tmp_path)["mean"] == [50, 50, 50, 128]  # As a band, it may be no opacity at all.


# netCDF

# The dtype, the stored values, the attributes, and the values that count.
CF_CASES = {
    "missing_value": ("i2", [100, -999], {"missing_value": np.int16(-999), "scale_factor": 0.5}, [50]),
    "offset": ("i2", [4, 8, -1], {"_FillValue": np.int16(-1), "scale_factor": 0.25, "add_offset": 273.0}, [274, 275]),
    "several": ("i2", [1, 2, 3, 4], {"_FillValue": np.int16(1), "missing_value": np.int16([2, 3])}, [4]),
    "float": ("f4", [7, 1e20], {"missing_value": np.float32(1e20)}, [7]),
    "unsigned": ("i1", [-56, 10, -1], {"_Unsigned": "true", "_FillValue": np.int8(-1)}, [200, 10]),
    "bytes have no default fill": ("u1", [255, 1], {}, [255, 1]),
    "valid_range": ("i2", [-1, 0, 8, 9], {"valid_range": np.int16([0, 8]), "scale_factor": 0.5}, [0, 4]),
    "valid_min": ("f4", [-1, 0, 8], {"valid_min": np.float32(0)}, [0, 8]),
    "valid_max": ("i2", [-1, 0, 8], {"valid_max": np.int16(0)}, [-1, 0]),
    "valid unsigned": ("i2", [-9, -2, 1], {"_Unsigned": "true", "valid_range": np.int16([0, -6])}, [65527, 1]),
    "default fill": ("f4", [3, 9.969209968386869e36], {}, [3]),
    "default fill of integers": ("i2", [3, -32767], {"scale_factor": 2.0}, [6]),
}


def write_variable(path, dtype, values, attributes, *, is_netcdf=True):
    with h5py.File(path, "w") as file:
        file.create_dataset("t", data=np.array([values] * 2, dtype)).attrs.update(attributes)
        if is_netcdf:
            file.attrs["_NCProperties"] = "version=2"
            for name, side, axis in zip("yx", file["t"].shape, file["t"].dims, strict=True):
                file.create_dataset(name, data=np.arange(side)).make_scale(name)
                axis.attach_scale(file[name])
    return path


@pytest.mark.parametrize("case", CF_CASES)
@pytest.mark.parametrize("name", ["a.nc", "a.h5"])
def test_cf_attributes(tmp_path, case, name):
    dtype, values, attributes, wanted = CF_CASES[case]
    write_variable(tmp_path / name, (">" if name == "a.h5" else "<") + dtype, values, attributes)
    assert_bands(image_stats(tmp_path), [wanted * 2])


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:variable 't' has multiple fill values")
@pytest.mark.parametrize("case", CF_CASES)
def test_netcdf_equals_netcdf4_and_xarray(tmp_path, case):
    import netCDF4
    import xarray

    dtype, values, attributes, _ = CF_CASES[case]
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, side in {"time": 3, "y": 2, "x": len(values)}.items():
            file.createDimension(name, side)
            file.createVariable(name, "f8", (name,))[:] = np.arange(side)
        variable = file.createVariable("t", dtype, ("time", "y", "x"), fill_value=attributes.get("_FillValue"))
        variable[:] = np.array(values, dtype)
        variable.setncatts({name: value for name, value in attributes.items() if name != "_FillValue"})
    measured = image_stats(tmp_path, "--layout", "HW")
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        assert_bands(measured, file["t"][:][None])
    if not case.startswith(("valid", "default")):  # xarray departs from the conventions there, and masks nothing.
        with xarray.open_dataset(tmp_path / "a.nc") as file:
            assert_bands(measured, file["t"].to_numpy()[None])


def test_plain_hdf5_has_no_default_fill(tmp_path):
    write_variable(tmp_path / "a.h5", "u2", [1, 65535], {}, is_netcdf=False)
    assert image_stats(tmp_path)["mean"] == [32768]


def test_a_valid_range_in_unpacked_units(tmp_path):
    attributes = {
        "scale_factor": np.float32(0.01),
        "add_offset": np.float32(200),
        "valid_range": np.float32([150, 300]),
    }
    write_variable(tmp_path / "a.nc", "i2", [-5001, -5000, 10000, 10001], attributes)
    assert image_stats(tmp_path)["mean"] == pytest.approx([225], rel=1e-7)


def test_a_netcdf_variable_is_chosen_by_key(tmp_path):
    with h5py.File(write_variable(tmp_path / "a.nc", "i2", [4, 6], {"scale_factor": 0.5}), "a") as file:
        file["wind"] = noise(2, 2)
    assert "--key" in refusal("stats", tmp_path)
    assert image_stats(tmp_path, "--key", "t")["mean"] == [2.5]
    assert "netCDF 3" in refusal("stats", put(tmp_path / "old.nc", b"CDF\x01" + bytes(99)))


@pytest.mark.parametrize(
    "attributes", [{"scale_factor": "half"}, {"valid_range": [1, 2, 3]}, {"add_offset": [1, 2]}], ids=str
)
def test_an_attribute_that_makes_no_sense_is_named(tmp_path, attributes):
    assert next(iter(attributes)) in refusal("stats", write_variable(tmp_path / "a.nc", "i2", [4, 6], attributes))


# DICOM

DOSE = noise(3, 4, 5, dtype=np.uint16) // 32


def write_study(folder, volume=VOLUME):
    """Writes a CT series, and what a planning system exports beside it."""
    series, other = write_dicom_series(folder, volume), np.full((5, 6), 9, np.int16)
    scout = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
    put(folder / "scout.dcm", dicom(other, SeriesInstanceUID=series, **scout))
    put(folder / "seg.dcm", dicom(np.stack([other] * 2), SOPClassUID=UID.SegmentationStorage, Modality="SEG"))
    dose = {
        "DoseGridScaling": 0.001,
        "GridFrameOffsetVector": [0, 2, 4],
        "RescaleSlope": None,
        "RescaleIntercept": None,
    }
    put(folder / "dose.dcm", dicom(DOSE, SOPClassUID=UID.RTDoseStorage, Modality="RTDOSE", **dose))
    contours = pydicom.Dataset()
    contours.SOPClassUID, contours.SOPInstanceUID, contours.Modality = UID.RTStructureSetStorage, "1.2.3", "RTSTRUCT"
    contours.save_as(folder / "contours.dcm", implicit_vr=True, enforce_file_format=True)


def packed(folder, name, rename=lambda name: name):
    members = {rename(str(path.relative_to(folder))): path.read_bytes() for path in sorted(folder.rglob("*.dcm"))}
    return put(folder.parent / name, zipped(members) if name.endswith("zip") else tarred(members, "w:gz"))


@pytest.mark.parametrize("archive", [None, "a.zip", "a.tar.gz"])
@pytest.mark.parametrize("flags", [[], ["--layout", "HW"]])
def test_only_the_series_of_a_study_is_measured(tmp_path, archive, flags):
    write_study(tmp_path / "data" / "p1")
    source = packed(tmp_path / "data", archive) if archive else tmp_path / "data"
    assert_bands(image_stats(source, *flags), [VOLUME * 2 - 1024])
    message = cli("stats", source, *flags).stderr
    for name, kind in {"scout": "localizer", "seg": "SEG", "dose": "RTDOSE", "contours": "RT Structure Set"}.items():
        assert any(f"{name}.dcm" in line and kind in line for line in message.splitlines())
    assert "damaged" not in message


def test_a_dose_is_read_in_its_units_when_it_is_asked_for(tmp_path):
    write_study(tmp_path / "data" / "p1")
    assert_bands(image_stats(tmp_path / "data/p1/dose.dcm"), [DOSE * 0.001])
    assert_bands(image_stats(config(tmp_path, features={"image": {"source": "{id}/dose.dcm"}})), [DOSE * 0.001])
    assert_bands(image_stats(config(tmp_path, features={"image": {"source": "{id}/{*}.dcm"}})), [VOLUME * 2 - 1024])


def test_a_slice_whose_header_is_cut_off_is_not_passed_over(tmp_path):
    write_study(tmp_path)
    put(tmp_path / "cut.dcm", (whole := dicom(VOLUME[0]))[: whole.index(b"\x28\0\x02\0US")])
    assert "cut.dcm: it is a DICOM file without pixels" in refusal("stats", tmp_path)


@pytest.mark.parametrize("is_one_file", [False, True])
@pytest.mark.parametrize(
    ("depths", "reason"),
    [
        ([0, 2, 4, 8], "missing slice"),
        ([0, 2, 2, 4], "one position"),
        ([0, 2, 2.01, 4], "uneven"),
        ([0, 2, 4.01, 6], None),
    ],
)
def test_a_series_with_a_repeated_or_missing_slice_stops(tmp_path, depths, reason, is_one_file):
    groups = [pydicom.Dataset() for _ in depths]
    for number, (group, depth) in enumerate(zip(groups, depths, strict=True)):
        group.PlanePositionSequence = [pydicom.Dataset()]
        group.PlanePositionSequence[0].ImagePositionPatient = [0, 0, depth]
        if not is_one_file:
            put(tmp_path / f"{number}.dcm", dicom(VOLUME[number], ImagePositionPatient=[0, 0, depth]))
    if is_one_file:
        put(tmp_path / "a.dcm", dicom(VOLUME, PerFrameFunctionalGroupsSequence=groups))
    if reason:
        assert reason in refusal("stats", tmp_path) and cli("inspect", tmp_path).returncode == 2
    measured = image_stats(tmp_path, *(["--layout", "HW"] if reason else []))
    assert measured["images"] == (4 if reason else 1)
    assert_bands(measured, [VOLUME * 2 - 1024])


@pytest.mark.parametrize("high_bit", [11, 13, 15])
@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_high_bit_says_where_a_sample_lies_in_its_word(tmp_path, high_bit, dtype):
    samples, shift = noise(4, 5, dtype=dtype) >> 4, high_bit - 11
    used = np.uint16(0xFFF << shift)
    words = ((samples << shift).view(np.uint16) & used) | (noise(4, 5, dtype=np.uint16, seed=1) & ~used)
    put(tmp_path / "a.dcm", dicom(samples, HighBit=high_bit, PixelData=words.tobytes()))
    assert_bands(image_stats(tmp_path), [samples * 2.0 - 1024])


@pytest.mark.parametrize("suffix", [".dcm", ""])
@pytest.mark.parametrize("keeps_meta", [True, False])
def test_dicom_files_without_the_preamble(tmp_path, suffix, keeps_meta):
    write_dicom_series(tmp_path / "whole", VOLUME)
    for path in (tmp_path / "whole").iterdir():
        file = pydicom.dcmread(path)
        file.preamble = None
        if not keeps_meta:
            del file.file_meta
        bare = put(tmp_path / "bare" / f"{path.stem}{suffix}", written(file.save_as))
        assert b"DICM" not in bare.read_bytes()
    assert image_stats(tmp_path / "bare") == image_stats(tmp_path / "whole")


@pytest.mark.parametrize("archive", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize("suffix", [".dcm", ""])
def test_series_inside_an_archive_give_the_unpacked_result(tmp_path, archive, suffix):
    for seed, case in enumerate(["ill/p1", "ill/p2", "well/p3", "well/p4"]):
        write_dicom_series(tmp_path / "data" / case, noise(3, 5, 6, dtype=np.int16, seed=seed) // 16)
    source = packed(tmp_path / "data", archive, lambda name: name.replace(".dcm", suffix))
    measured = image_stats(source, "--by", "label")
    assert measured == image_stats(tmp_path / "data", "--by", "label") and measured["images"] == 4
    assert json.loads(cli("inspect", source, "--json").stdout)["files"] == {"used": 12, "skipped": 0, "passed_over": 0}
    assert cli("stats", source).stderr.lower().count("warning") == cli("stats", tmp_path / "data").stderr.lower().count(
        "warning"
    )


@pytest.mark.parametrize("name", ["{}.zip", "case_{}.zip"])
def test_an_archive_for_each_series(tmp_path, name):
    for seed, case in enumerate("12" if "case" in name else "ab"):
        write_dicom_series(tmp_path / "data" / case, VOLUME + seed)
        packed(tmp_path / "data" / case, name.format(case)).rename(put(tmp_path / "zips" / name.format(case), b""))
    assert image_stats(tmp_path / "zips") == image_stats(tmp_path / "data")
    assert json.loads(cli("inspect", tmp_path / "zips", "--json").stdout)["classes"] == {}


# A file for each channel


def channel_config(folder, extension, names="abc", **options):
    source = {"source": f"{{id}}_{{channel}}{extension}", "channels": list(names)}
    return config(folder, features={"image": source | {"image": options}})


@pytest.mark.parametrize("kind", ["png", "jpeg", "bmp", "gif", "webp", "tiff", "jp2"])
def test_channels_in_files_of_any_format(tmp_path, kind):
    import tensorflow as tf

    paths = [tmp_path / f"data/1_{channel}.{kind}" for channel in "dcba"]
    for seed, path in enumerate(paths):
        put(path, encode(noise(9, 8, seed=seed), kind.replace("jp2", "jpeg2000"), lossless=True))
    (image,) = examples(channel_config(tmp_path, f".{kind}", "dcba"))
    np.testing.assert_array_equal(image, np.dstack([np.asarray(PIL.Image.open(path).convert("L")) for path in paths]))
    if kind in ("png", "jpeg"):
        by_graph = [imagenorm.decode(tf.constant(path.read_bytes()), imagenorm.Image(channels=1)) for path in paths]
        np.testing.assert_array_equal(image, np.dstack(by_graph))


def test_channels_are_turned_upright_and_resized_as_one_file_is(tmp_path):
    pixels, exif = noise(12, 20, 3), PIL.Image.Exif()
    exif[0x0112] = 6
    for channel, band in zip("abc", np.moveaxis(pixels, -1, 0), strict=True):
        put(tmp_path / f"data/1_{channel}.png", encode(band, exif=exif))
    whole = put(tmp_path / "whole.png", encode(pixels, exif=exif))
    (image,) = examples(channel_config(tmp_path, ".png", size="8x6"))
    np.testing.assert_array_equal(image, imagenorm.decode(whole.read_bytes(), imagenorm.Image(size="8x6")))


def test_a_colour_file_among_the_channels_keeps_its_colours_unless_told(tmp_path):
    put(tmp_path / "data/1_a.png", noise(4, 5, 3))
    put(tmp_path / "data/1_b.png", noise(4, 5))
    assert_describes(image_stats(channel_config(tmp_path, ".png", "ab")), [np.dstack([noise(4, 5, 3), noise(4, 5)])])
    grey = PIL.Image.fromarray(noise(4, 5, 3)).convert("L")
    assert_describes(image_stats(channel_config(tmp_path, ".png", "ab", channels=2)), [np.dstack([grey, noise(4, 5)])])


@pytest.mark.parametrize("extension", [".npy", ".h5"])
def test_channels_in_arrays(tmp_path, extension):
    bands = noise(2, 6, 7, dtype=np.float32)
    for channel, band in zip("ab", bands, strict=True):
        path = put(tmp_path / f"data/1_{channel}{extension}", npy(band))
        if extension == ".h5":
            with h5py.File(path, "w") as file:
                file["band"] = band
    assert_bands(image_stats(channel_config(tmp_path, extension, "ab")), bands)


def test_grey_pngs_are_inferred_as_channels_also_in_an_archive(tmp_path):
    bands = [noise(8, 8, seed=seed) // 4 + 60 * seed for seed in range(3)]
    members = {f"{well}_s1_w{at + 1}.png": encode(bands[at]) for well in ("B02", "B03", "B04") for at in range(3)}
    assert_bands(image_stats(put(tmp_path / "a.zip", zipped(members))), np.tile(bands, 3))


def test_each_channel_keeps_its_own_nodata_mask_and_scale(tmp_path, any_size):
    options = {
        "a": {"nodata": 1, "scales": [0.5]},
        "b": {"nodata": 2, "scales": [0.25], "offsets": [3]},
        "c": {"scales": [2]},
    }
    bands = noise(1, 20, 20, dtype=np.uint16) % 4
    paths = [geotiff(tmp_path / f"data/1_{name}.tif", bands, **options[name]) for name in "abc"]
    assert_bands(image_stats(channel_config(tmp_path, ".tif")), np.ma.concatenate([by_gdal(path) for path in paths]))
    for fills in [(1, 2, None), (None, None, 3), (2, 2, 2)]:
        paths = [geotiff(path, bands, nodata=fill) for path, fill in zip(paths, fills, strict=True)]
        assert_bands(image_stats(channel_config(tmp_path, ".tif")), np.ma.concatenate([by_gdal(p) for p in paths]))


def test_large_channels_are_read_by_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "LARGE_BYTES", 1000)
    monkeypatch.setattr(windows, "TILE_BYTES", 1000)
    shapes, read = [], windows.ImageWindows.read
    monkeypatch.setattr(
        windows.ImageWindows, "read", lambda *args: shapes.append(windows.shape_of(args[2])) or read(*args)
    )
    bands = noise(3, 70, 90)
    for channel, band in zip("abc", bands, strict=True):
        geotiff(tmp_path / f"data/1_{channel}.tif", band[None])
    assert_bands(image_stats(channel_config(tmp_path, ".tif")), bands)
    assert max(map(np.prod, shapes)) <= 1000


def test_channels_of_scans_are_joined_by_their_affines(tmp_path, any_size):
    nifti(tmp_path / "data/1_a.nii", VOLUME)
    nifti(tmp_path / "data/1_b.nii", np.float32(VOLUME / 2), order=[(2, -1), (0, 1), (1, -1)])
    (image,) = examples(channel_config(tmp_path, ".nii", "ab"))
    np.testing.assert_array_equal(image, np.stack([VOLUME.T, VOLUME.T / 2], axis=-1))
    nifti(tmp_path / "data/1_b.nii", VOLUME, np.eye(4))
    assert "1_b.nii" in refusal("stats", tmp_path / "config.yaml")


def test_each_channel_may_be_a_dicom_series(tmp_path):
    write_dicom_series(tmp_path / "data/1_a", VOLUME)
    write_dicom_series(tmp_path / "data/1_b", VOLUME, RescaleSlope=0.5)
    assert_bands(image_stats(channel_config(tmp_path, "", "ab")), [VOLUME * 2 - 1024, VOLUME * 0.5 - 1024])


def test_channels_of_other_sizes_or_depths_are_named(tmp_path):
    put(tmp_path / "data/1_a.png", np.full((4, 5), 200, np.uint8))
    put(tmp_path / "data/1_b.png", np.full((8, 10), 200, np.uint8))
    assert "size: 4x5 in 1_a.png and 8x10 in 1_b.png" in refusal("stats", channel_config(tmp_path, ".png", "ab"))
    put(tmp_path / "data/1_b.png", bytes(imagecodecs.png_encode(np.full((4, 5), 25700, np.uint16))))
    assert "dtype: uint8 in 1_a.png and uint16 in 1_b.png" in refusal("stats", tmp_path / "config.yaml")
    assert image_stats(channel_config(tmp_path, ".png", "ab", depth=8))["mean"] == [200, 100]
    assert image_stats(channel_config(tmp_path, ".png", "ab", dtype="uint16"))["mean"] == [200, 25700]
    put(tmp_path / "data/1_b.png", encode(noise(4, 5))[:-20])
    assert "its channel 1_b.png" in refusal("stats", tmp_path / "config.yaml")

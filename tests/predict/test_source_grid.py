"""Predictions on their sources' grids, as nibabel, GDAL and Pillow read them. Each model gives back its input."""

import json

import nibabel
import numpy as np
import PIL.Image
import pytest
import rasterio
import tensorflow as tf
import tifffile
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from rasterio.control import GroundControlPoint

import imagenorm
from helpers import cli, noise, put, refusal, write_dicom_series, write_nifti
from imagenorm import Image, ImagenormError
from imagenorm.export.description import Description
from imagenorm.formats import stacks, windows
from imagenorm.formats.pixels import Unreadable
from imagenorm.measure.decoding import read_one
from imagenorm.predict import stitching
from imagenorm.predict.prediction_files import ArrayFolder
from imagenorm.predict.source_grid import SourceGrid

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
TRANSFORM = rasterio.Affine(10, 1, 500_000, 2, -10, 4_100_000)
ROWS, COLUMNS = np.indices((24, 48), np.float32)
RAMPS = np.stack([4 * ROWS, 4 * COLUMNS])


def export(folder, image, **description):
    """Exports a model that gives its input, and its first channel as ids. `description` is what a run would add."""
    model = tf.function(lambda x: {"values": x, "ids": tf.cast(x[..., :1], tf.int32)})
    extra = f"{imagenorm.export_model(model, None, folder, image=image)}/assets.extra"
    Description(**vars(Description.load(extra)) | description).save(extra)
    return folder


def predict(model, source, out):
    done = cli("predict", model, source, "--out", out)
    assert done.returncode == 0, done.stderr
    return out


def echo(path, image, target=None, rows=None):
    """Writes the resized pixels as `predict` would write a model's answer, and returns the file's path."""
    with stacks.open_stack(str(path), None, image) as stack:
        (value,) = stack.items(0, 1)
    answer = read_one(value, image).pixels[:rows].astype(np.float32)
    restored = SourceGrid({"image": value}, "image", image).restore(answer, target)
    folder = path.parent / "out"
    return folder / ArrayFolder(str(folder), [], flat=True).add(path.name, {"values": restored})["values"]


def write_raster(path, bands=RAMPS, **options):
    path.parent.mkdir(exist_ok=True)
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **options) as raster:
        raster.write(bands)
    return path


def test_volumes_come_back_with_their_headers(tmp_path):
    piece = Image(shape=(8, 8, 8, 1), layout="DHWC", dtype="float32", masked=True)
    whole = Image(layout="DHWC", channels=1, dtype="float32", spacing=(0.9, 0.7, 0.8))
    model = export(tmp_path / "model", piece, wholes={"image": whole}, patch=[8, 8, 8])
    turned = np.array([[0, -1.2, 0], [0, 0, 1.5], [-2, 0, 0]])
    affines = {"a": from_matvec(euler2mat(0.2, 0.1, -0.3) @ turned, [5, 6, 7]), "b": np.diag([1.3, 1, 1.1, 1])}
    (tmp_path / "data").mkdir()
    for (name, affine), kind in zip(affines.items(), (nibabel.Nifti1Image, nibabel.Nifti2Image), strict=True):
        values = apply_affine(affine, np.moveaxis(np.indices((7, 9, 8)), 0, -1)) @ [3, 5, 7] + 300
        volume = kind(values.astype(np.float32), affine)
        volume.set_qform(affine, "scanner")
        volume.set_sform(affine, "mni")
        volume.header.set_xyzt_units("micron")
        volume.header["descrip"] = "Jane Doe"
        nibabel.save(volume, tmp_path / f"data/{name}.nii")
    out = predict(model, tmp_path / "data", tmp_path / "out")
    for name in affines:
        source, found = nibabel.load(tmp_path / f"data/{name}.nii"), nibabel.load(out / f"{name}.values.nii.gz")
        assert found.shape == source.shape and found.header["descrip"] == b""
        for part in ("get_qform", "get_sform"):
            np.testing.assert_equal(getattr(found, part)(coded=True), getattr(source, part)(coded=True))
        assert found.header.get_xyzt_units()[0] == "micron"
        np.testing.assert_allclose(*(x.get_fdata()[1:-1, 1:-1, 1:-1] for x in (found, source)), rtol=1e-5)

    slices = np.full((4, 6, 5), 512, np.uint16)
    slices[1:3, :2, 3:] = 612
    write_dicom_series(tmp_path / "dicom/ct", slices, PixelSpacing=[2, 3])
    found = nibabel.load(predict(model, tmp_path / "dicom", tmp_path / "more") / "ct.ids.nii.gz")
    assert np.array_equal(found.affine, from_matvec(np.diag([-3, -2, 2.5]), [0, 0, -4]))
    assert found.get_data_dtype() == np.uint8 and np.array_equal(found.get_fdata().T > 100, slices == 612)


def test_an_export_records_a_spacing_and_class_ids_come_back_unblended(tmp_path):
    image = Image(shape=(4, 4, 4, 1), layout="DHWC", dtype="int16", spacing=2, interpolation="bicubic")
    ids = noise(4, 4, 4).astype(np.int16) % 2 * 9
    fine = np.kron(ids, np.ones((1, 1, 3), np.int16))
    model = export(tmp_path / "model", image)
    nibabel.save(nibabel.Nifti1Image(fine, np.diag([-2, 2, 2 / 3, 1])), tmp_path / "a.nii")
    assert np.array_equal(
        nibabel.load(predict(model, tmp_path / "a.nii", tmp_path / "out") / "a.ids.nii.gz").dataobj, fine
    )

    with pytest.raises(ImagenormError, match="no data here"):
        export(tmp_path / "other", image.replace(spacing="median"))
    path = model / "1/assets.extra/imagenorm.json"
    document = json.loads(path.read_text())
    assert document["resampling"] == {"image": {"orientation": "RAS", "spacing": [2] * 3, "interpolation": "bicubic"}}
    document["wholes"]["image"]["warp"] = 1
    put(path, json.dumps(document))
    assert "warp, which this version does not know" in refusal("predict", model, tmp_path / "a.nii")


def test_gdal_finds_stitched_rasters_at_their_sources_place(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "LARGE_BYTES", 1000)
    monkeypatch.setattr(stitching, "_BYTES_IN_MEMORY", 1000)
    piece = Image(shape=(128, 128, 2), dtype="float32", masked=True)
    model = export(tmp_path / "model", piece, wholes={"image": Image(channels=2, dtype="float32")})
    path = model / "1/assets.extra/imagenorm.json"  # As an earlier release wrote it.
    put(path, json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key != "patch"}))
    data, bands, crs = tmp_path / "data", noise(2, 270, 300).astype(np.float32), "EPSG:32633"
    points = [GroundControlPoint(*point) for point in ((0, 0, 10, 50), (0, 300, 11, 50), (270, 0, 10, 49))]
    write_raster(data / "tags.tif", bands, crs=crs, transform=TRANSFORM, endianness="big", nodata=-1)
    write_raster(data / "custom.tif", bands, crs="+proj=laea +lat_0=12 +lon_0=7", transform=TRANSFORM, bigtiff="yes")
    write_raster(data / "points.tif", bands, crs="EPSG:4326", gcps=points)
    write_raster(data / "aux.tif", bands, crs=crs, transform=TRANSFORM, profile="baseline")
    write_raster(data / "world.tiff", bands)
    put(data / "world.tfw", "10\n0\n0\n-10\n300\n400\n")
    tifffile.imwrite(data / "turned.tif", bands, planarconfig="separate", extratags=[(274, "H", 1, 6)])
    put(data / "turned.wld", "10\n0\n0\n-10\n300\n400\n")
    out = predict(model, data, tmp_path / "out")
    for path in data.glob("*.tif*"):
        if path.suffix != ".xml":
            with rasterio.open(path) as source, rasterio.open(out / f"{path.stem}.values.tif") as found:
                assert not source.transform.is_identity or source.gcps[0]
                assert (found.crs, found.transform, found.gcps[1]) == (source.crs, source.transform, source.gcps[1])
                assert [point.asdict() for point in found.gcps[0]] == [point.asdict() for point in source.gcps[0]]
                assert np.array_equal(found.read(), bands) and found.nodata is None
    with rasterio.open(out / "tags.ids.tif") as found:
        assert found.dtypes == ("uint8",) and np.array_equal(found.read(), bands[:1])

    moved = write_raster(tmp_path / "moved/aux.tif", crs=crs, transform=~TRANSFORM)
    with rasterio.open(predict(model, moved, out) / "aux.values.tif") as found:  # The earlier .aux.xml would win.
        assert found.transform == ~TRANSFORM


@pytest.mark.parametrize(
    ("options", "rows", "columns"),
    [
        ({}, (0, 24), (0, 48)),
        ({"resize": "pad"}, (0, 24), (0, 48)),
        ({"resize": "crop"}, (0, 24), (12, 36)),
        ({"crop_ratio": 0.5}, (6, 18), (18, 30)),
    ],
)
def test_resizing_is_undone(tmp_path, options, rows, columns):
    image, bands = Image(size=12, channels=3, **options), np.concatenate([RAMPS, RAMPS[:1]]).astype(np.uint8)
    raster = write_raster(tmp_path / "a.tif", bands, crs="EPSG:32633", transform=TRANSFORM)
    exif = PIL.Image.Exif()
    exif[274] = 6
    PIL.Image.fromarray(np.rot90(np.moveaxis(bands, 0, -1))).save(tmp_path / "b.png", exif=exif)
    covered = np.zeros((24, 48), bool)
    covered[slice(*rows), slice(*columns)] = True
    margin = 6 if covered.all() else 3  # Resizing bends a ramp at its ends.
    inner = (slice(None), *(slice(start + margin, stop - margin) for start, stop in (rows, columns)))
    with rasterio.open(echo(raster, image)) as found:
        assert found.transform == TRANSFORM and np.array_equal(found.read_masks(1) > 0, covered)
        np.testing.assert_allclose(found.read()[inner], bands[inner], atol=0.5)
    photo = np.moveaxis(np.load(echo(tmp_path / "b.png", image)), -1, 0)
    if covered.all():
        np.testing.assert_allclose(photo[inner], bands[inner], atol=0.5)
    else:
        assert photo.shape == (3, 12, 12)


def test_what_cannot_be_placed_claims_no_place(tmp_path):
    raster = write_raster(tmp_path / "a.tif", noise(3, 20, 12), crs="EPSG:32633", transform=TRANSFORM)
    image = Image(size=12)
    assert echo(raster, image, target=image).suffix == ".tif"
    assert np.load(echo(raster, image, rows=5)).shape == (5, 12, 3)
    assert np.load(echo(raster, image, target=image.replace(resize="crop"))).shape == (12, 12, 3)

    plane = write_nifti(tmp_path / "b.nii", noise(20, 12))
    assert nibabel.load(echo(plane, Image(size=12, channels=1, resize="pad"))).shape == (20, 12)
    with pytest.raises(Unreadable, match="the model crops it"):
        echo(plane, Image(size=12, channels=1, resize="crop"))

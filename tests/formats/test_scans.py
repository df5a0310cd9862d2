"""NIfTI, DICOM, HDF5 and the phones' formats, against each one's own library and NumPy."""

import logging
import shutil
import warnings
from pathlib import Path

import h5py
import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pillow_heif
import pydicom
import pytest

import imagenorm
from helpers import cli, crops, image_stats, noise, pillow, put, refusal, write_dicom_series, write_nifti
from imagenorm import extras

NIBABEL = Path(nibabel.__file__).parent / "tests" / "data"
PYDICOM = Path(pydicom.__file__).parent / "data" / "test_files"  # Its own loader may download.
SHARES = [0.5, 50, 99.5]


def assert_measures(source, arrays, channels=1, **image):
    values = np.concatenate([np.reshape(array, (-1, channels)) for array in arrays]).astype(float)
    values = values[np.isfinite(values).all(axis=1)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", imagenorm.ImagenormWarning)
        found = imagenorm.statistics(source, image=imagenorm.Image(**image))
    assert found.count.tolist() == [len(values)] * channels
    np.testing.assert_allclose([found.mean, found.std], [values.mean(axis=0), values.std(axis=0)], rtol=1e-11)
    is_counted = found.dtype.endswith(("int8", "int16"))  # Others are binned, as the manual says.
    gap = 1e-9 if is_counted else np.ptp(values) / 1000
    np.testing.assert_allclose(found.percentile(SHARES), np.percentile(values, SHARES, axis=0), atol=gap, rtol=0)
    return found


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (1, -1024), (0.25, 3.5)])
def test_nifti_volumes_of_any_shapes(tmp_path, slope, intercept):
    for index, name in enumerate(["a.nii.gz", "b.nii", "c.nii.gz"]):
        write_nifti(tmp_path / name, noise(5 + index, 7, 9 - index, dtype=np.int16, seed=index) // 16, slope, intercept)
    found = assert_measures(tmp_path, [nibabel.load(path).get_fdata() for path in tmp_path.iterdir()])
    assert found.images == 3 and "orientation: RAS" in cli("stats", tmp_path).stderr


@pytest.mark.parametrize(
    "name", ["anatomical.nii", "standard.nii.gz", "functional.nii", "example4d.nii.gz", "example_nifti2.nii.gz"]
)
def test_nibabels_samples(name):
    volume = nibabel.load(NIBABEL / name)
    if volume.ndim == 4:
        assert "--layout" in refusal("stats", NIBABEL / name)
    assert_measures(NIBABEL / name, [volume.get_fdata()], layout="DHW")
    assert "".join(nibabel.aff2axcodes(volume.affine)) in cli("inspect", NIBABEL / name, "--layout", "DHW").stdout


def test_a_scan_beside_its_preview_is_no_side_file(tmp_path):
    write_nifti(tmp_path / "scan.nii.gz", noise(4, 5, 6, dtype=np.int16))
    put(tmp_path / "preview.png", noise(4, 4))
    assert "scan.nii.gz" in refusal("stats", tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "CT_small.dcm", "MR_small.dcm", "MR_small_bigendian.dcm", "MR_small_implicit.dcm", "MR_small_RLE.dcm",
        "MR_small_jp2klossless.dcm", "MR_small_jpeg_ls_lossless.dcm", "JPEG2000.dcm", "rtdose.dcm", "image_dfl.dcm",
        "SC_rgb_rle_2frame.dcm", "SC_rgb_jpeg_dcmtk.dcm", "examples_palette.dcm", "examples_ybr_color.dcm",
    ],
)  # fmt: skip
def test_pydicoms_samples(name):
    file = pydicom.dcmread(PYDICOM / name)
    values = pydicom.pixels.apply_modality_lut(file.pixel_array, file) * file.get("DoseGridScaling", 1)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        values = pydicom.pixels.apply_color_lut(values, file)
    assert_measures(PYDICOM / name, [values], 1 if "MONO" in file.PhotometricInterpretation else 3)


def test_a_series_is_one_volume_in_hounsfield_units_ordered_by_position(tmp_path):
    stored = noise(6, 4, 5, dtype=np.int16) // 16
    stored[:, 0, 0] = -2000
    write_dicom_series(tmp_path / "scan", stored, PixelPaddingValue=-2000)
    assert assert_measures(tmp_path, [stored[stored != -2000] * 2 - 1024]).images == 1
    (volume,) = imagenorm.dataset(tmp_path, split=None)
    assert np.array_equal(volume[..., 0], stored * 2 - 1024)


def test_monochrome1_is_turned_so_that_higher_is_brighter(tmp_path):
    stored = noise(1, 4, 5, dtype=np.uint16) // 16
    plain = {"RescaleSlope": 1, "RescaleIntercept": 0, "BitsStored": 12, "HighBit": 11}
    write_dicom_series(tmp_path, stored, PhotometricInterpretation="MONOCHROME1", **plain)
    assert_measures(tmp_path, [4095 - stored])


def test_nothing_that_identifies_a_patient_reaches_an_output(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    secrets = {"PatientName": "Secret^Name", "PatientID": "SecretId", "PatientBirthDate": "19010203"}
    for name in ("whole", "cut"):
        series = write_dicom_series(tmp_path / "data" / name, noise(3, 4, 5, dtype=np.int16), **secrets)
    cut = next((tmp_path / "data" / "cut").iterdir())
    cut.write_bytes(cut.read_bytes()[:-9])
    caplog.clear()
    flags = ["--skip-bad", "--out", tmp_path / "a.json", "--report", tmp_path / "a.html", "--verbose"]
    runs = [cli("stats", tmp_path / "data", *flags), cli("inspect", tmp_path / "data"), cli("stats", tmp_path / "data")]
    assert [done.returncode for done in runs] == [0, 2, 2]
    said = [caplog.text, *(x.stdout + x.stderr for x in runs), *(path.read_text() for path in tmp_path.glob("a.*"))]
    assert not [secret for secret in ["Secret", "19010203", series] if secret in "".join(said)]


def test_hdf5_as_fastmri_stores_it(tmp_path):
    kspace = (noise(3, 6, 8, dtype="float32") + 1j * noise(3, 6, 8, dtype="float32", seed=1)).astype(np.complex64)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["kspace"], file["reconstruction_rss"], file["ismrmrd_header"] = kspace, np.abs(kspace), b"<xml/>"
    assert "--key" in refusal("stats", tmp_path, "--layout", "HW")
    found = image_stats(tmp_path, "--key", "kspace", "--layout", "HW")
    assert found["images"] == 3
    np.testing.assert_allclose(found["mean"]["imag"], kspace.imag.mean(dtype=float), rtol=1e-12)
    np.testing.assert_allclose(found["std"], kspace.astype(complex).std(), rtol=1e-12)


def test_hdf5_with_labels_and_compression(tmp_path):
    images = noise(9, 6, 8, 3)
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.create_dataset("images", data=images, chunks=(2, 3, 8, 3), compression="gzip")
        file["labels"] = np.arange(9) % 2
    assert_measures(tmp_path / "a.hdf5", [images], 3)
    assert image_stats(tmp_path / "a.hdf5", "--by", "label")["groups"]["1"]["images"] == 4


@pytest.mark.parametrize("kind", ["avif", "jp2", "heic"])
def test_the_formats_of_phones(tmp_path, kind):
    paths = [tmp_path / f"{index}.{kind}" for index in range(3)]
    for path, photo in zip(paths, crops("temple", 3), strict=True):
        picture = PIL.Image.fromarray(photo)
        (pillow_heif.from_pillow(picture) if kind == "heic" else picture).save(path)
    wanted = [np.asarray(pillow_heif.open_heif(path).to_pillow()) if kind == "heic" else pillow(path) for path in paths]
    assert_measures(tmp_path, wanted, 3)
    paths[0].write_bytes(paths[0].read_bytes()[:200])
    assert f"0.{kind}" in refusal("stats", tmp_path)


def test_jpeg_2000_keeps_its_depth_and_bands(tmp_path):
    bands = noise(9, 8, 5, dtype=np.uint16)
    assert_measures(put(tmp_path / "a.jp2", bytes(imagecodecs.jpeg2k_encode(bands, planar=False))), [bands], 5)


def test_a_missing_extra_is_named_in_one_line(tmp_path, monkeypatch):
    shutil.copy(NIBABEL / "anatomical.nii", tmp_path)
    monkeypatch.setitem(extras._MODULES, "nifti", ["a_library_that_is_missing"])
    (line,) = refusal("stats", tmp_path).partition("imagenorm: ")[2].splitlines()
    assert "[nifti]" in line


@pytest.mark.parametrize(("name", "start", "kind"), [("a.exr", b"v/1\x01", "OpenEXR"), ("a", b"NRRD0004", "NRRD")])
def test_a_format_that_is_not_read_is_refused_by_its_name(tmp_path, name, start, kind):
    put(tmp_path / name, start + bytes(99))
    put(tmp_path / "b.png", noise(4, 4))
    message = refusal("stats", tmp_path)
    assert kind in message and "damaged" not in message

"""`Image(spacing=...)`, against functions of position in the world and against nibabel."""

import json
import zipfile

import nibabel
import nibabel.processing
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nibabel.eulerangles import euler2mat
from nibabel.orientations import axcodes2ornt, ornt_transform

import imagenorm
from helpers import cli, image_stats, noise, put, refusal, write_dicom_series, write_nifti
from imagenorm import Image, ImagenormError
from imagenorm.config import Config
from imagenorm.formats import windows
from imagenorm.measure.source_pass import SourcePass
from imagenorm.resolve import resolve

STRAIGHT = from_matvec(np.diag([0.8, 1.1, 2.5]), [-7, 3, 20])
OBLIQUE = from_matvec(euler2mat(0.3, -0.2, 0.25)) @ STRAIGHT
SHAPE = (14, 11, 9)


def places(shape, affine):
    return apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def save(path, values, affine=STRAIGHT, orientation="RAS"):
    volume = nibabel.Nifti1Image(values, affine)
    volume = volume.as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(orientation)))
    return write_nifti(path, np.asarray(volume.dataobj), affine=volume.affine)


def read(source, **image):
    """The first example's features as (pixels, mask), with their axes in NIfTI's order."""
    resolved = resolve(Config(data=source, image=Image(**image)))
    source_pass = SourcePass(resolved.features)
    source_pass = source_pass.with_headers_of(source_pass.read(resolved.catalog.chunks))
    decoded = next(source_pass.decode(source_pass.read(resolved.catalog.chunks)))
    return {name: [x if x is None else x[0, ..., 0].T for x in batch] for name, batch in decoded.batches.items()}


def documented_grid(shape, affine, spacing):
    """The shape and affine that the manual promises for a volume in RAS."""
    scale = np.array(spacing[::-1]) / voxel_sizes(affine)
    sides = np.floor(shape / scale + 0.5).astype(int)
    matrix = affine[:3, :3] * scale
    return tuple(sides), from_matvec(matrix, apply_affine(affine, (np.array(shape) - 1) / 2) - matrix @ (sides - 1) / 2)


@pytest.mark.parametrize("orientation", ["RAS", "LPS", "SLA", "PIR"])
@pytest.mark.parametrize("affine", [STRAIGHT, OBLIQUE], ids=["straight", "oblique"])
@pytest.mark.parametrize(("interpolation", "degree"), [("bilinear", 1), ("bicubic", 3)])
def test_each_voxel_has_the_value_of_its_place(tmp_path, orientation, affine, interpolation, degree):
    def field(place):
        return (place @ [0.3, -0.2, 0.1]) ** degree + place @ [1, 2, 3]

    spacing = (1.5, 1.7, 0.6)
    path = save(tmp_path / "a.nii", field(places(SHAPE, affine)), affine, orientation)
    found, _ = read(path, spacing=spacing, interpolation=interpolation)["image"]
    shape, grid = documented_grid(SHAPE, affine, spacing)
    assert found.shape == shape == (19, 7, 15)
    inner = (slice(1, -1),) * 3  # The outermost voxels may lie beyond the stored centres.
    np.testing.assert_allclose(found[inner], field(places(shape, grid))[inner], atol=1e-4)


@pytest.mark.parametrize("is_large", [False, True])
def test_an_image_and_its_class_ids_agree_with_nibabel(tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(windows, "LARGE_BYTES", 100)
        monkeypatch.setattr(windows, "TILE_BYTES", 1000)
    values, ids = noise(*SHAPE, dtype=np.int16), noise(*SHAPE) % 3 * 7
    save(tmp_path / "images/a.nii.gz", values, OBLIQUE, "LPS")
    save(tmp_path / "masks/a.nii.gz", ids, OBLIQUE, "SAR")
    spacing = (1.3, 0.9, 1.03)
    found, grid = read(tmp_path, spacing=spacing), documented_grid(SHAPE, OBLIQUE, spacing)
    nudged = grid[0], grid[1] @ from_matvec(np.eye(3), [1e-4] * 3)  # Of two equally near voxels, the later counts.
    expected, expected_ids = (
        nibabel.processing.resample_from_to(nibabel.Nifti1Image(x * 1.0, OBLIQUE), to, order, "nearest").get_fdata()
        for x, to, order in ((values, grid, 1), (ids, nudged, 0))
    )
    assert (found["image"][0].dtype, found["mask"][0].dtype) == (np.int16, np.uint8)
    np.testing.assert_allclose(found["image"][0], expected, atol=0.55)  # Rounded, and the header is single precision.
    assert np.array_equal(found["mask"][0], expected_ids)
    measured = image_stats(tmp_path, "--spacing", "1.3x0.9x1.03")
    assert measured["count"] == [expected.size] and measured["mean"] == pytest.approx([found["image"][0].mean()])


def test_a_volume_at_its_own_spacing_is_only_turned(tmp_path):
    path = save(tmp_path / "a.nii", noise(*SHAPE, dtype=np.float32), OBLIQUE, "PIL")
    found, _ = read(path, spacing="median", interpolation="bicubic")["image"]
    assert np.array_equal(found, nibabel.as_closest_canonical(nibabel.load(path)).dataobj)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("gap", [np.nan, np.inf, -9999])
def test_gaps_stay_gaps_and_do_not_bleed(tmp_path, interpolation, gap):
    values = np.where(noise(*SHAPE) < 80, gap, 50).astype(np.float32)
    path = save(tmp_path / "a.nii", values, np.diag([3, 3, 3, 1]))
    found, _ = read(path, spacing=1, interpolation=interpolation, nodata=-9999)["image"]
    np.testing.assert_allclose(found, np.kron(values, np.ones((3, 3, 3))), rtol=1e-6)


def test_a_blend_does_not_become_nodata(tmp_path):
    values = np.where(np.indices((4, 4, 4))[0] % 2, 1, -1).astype(np.int16)
    found, _ = read(save(tmp_path / "a.nii", values, np.eye(4)), spacing=(1, 1, 2), nodata=0)["image"]
    assert found.shape == (2, 4, 4) and found.all()


def test_a_dicom_series_with_padding(tmp_path):
    slices = np.broadcast_to(np.arange(6, dtype=np.uint16) * 30 + 600, (4, 5, 6)).copy()
    slices[:, 0] = [0, 1, 2, 0, 1, 2]
    write_dicom_series(tmp_path / "ct", slices, PixelSpacing=[3, 3], PixelPaddingValue=0, PixelPaddingRangeLimit=2)
    found, valid = read(tmp_path, spacing=(2.5, 1, 1))["image"]
    assert found.shape == (18, 15, 4) and valid[:, :12].all() and not valid[:, 12:].any()  # LPS, so row 0 is last.
    ramp = 2 * (np.arange(15, -1, -1) * 10 + 600) - 1024
    assert (found[1:-1, :12] == ramp[:, None, None]).all()


def test_channels_and_times_are_resampled_apart(tmp_path):
    values = np.broadcast_to(np.array([10, 500], np.float32), (*SHAPE, 2))
    path = save(tmp_path / "a.nii", values, orientation="SLA")
    for layout, mean in (("DHWC", [10, 500]), ("CDHW", [10, 500]), ("TDHW", [255]), ("DHW", [255])):
        measured = image_stats(path, "--spacing", "2", "--layout", layout)
        assert measured["mean"] == pytest.approx(mean) and sum(measured["count"]) == 6 * 6 * 11 * 2
        assert (measured["min"][0], measured["max"][-1]) == pytest.approx((10, 500))


@pytest.fixture
def cases(tmp_path):
    """Each is 12 mm wide. The validation volumes would pull the median to 6 mm."""
    steps = {"train": [(1, 2, 3), (2, 2, 4), (0.5, 1, 6)], "val": [(6, 6, 6)] * 4}
    for split, spacings in steps.items():
        for index, spacing in enumerate(spacings):
            shape, affine = [int(12 / step) for step in spacing], np.diag([*spacing, 1])
            values = noise(*shape, dtype=np.int16, seed=index)
            for folder, volume in (("images", values), ("masks", (values > 0).astype(np.uint8))):
                save(tmp_path / f"data/{split}/{folder}/{index}.nii", volume, affine, ["RAS", "SPL"][index % 2])
    return tmp_path / "data"


def test_every_way_in_takes_the_median_of_the_training_split(cases, tmp_path):
    median = Image(spacing="median")
    done = cli("stats", cases, "--spacing", "median", "--split", "eval")
    assert "image: own sizes, 1 channel, int16, spacing 4×2×1 in RAS" in done.stderr
    assert json.loads(cli("inspect", cases, "--spacing", "median", "--json").stdout)["spacing"] == [4, 2, 1]
    assert "Spacing: 4×2×1 " in cli("inspect", cases, "--spacing", "median").stdout
    assert imagenorm.statistics(cases, image=median, split="all")["image"].count == 7 * 3 * 6 * 12
    assert imagenorm.fit(cases, image=median).statistics.count == 3 * 3 * 6 * 12
    for image, shape in ((median, (3, 6, 12, 1)), (Image(spacing=3), (4, 4, 4, 1))):
        volume, ids = next(iter(imagenorm.dataset(cases, split="eval", image=image, cache=tmp_path / "cache")))
        assert volume.shape == ids.shape == shape
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path in cases.rglob("*.nii"):
            archive.write(path, path.relative_to(cases))
    assert resolve(Config(data=tmp_path / "a.zip", image=median)).spacing == (4, 2, 1)


def test_the_median_leaves_out_what_the_hash_holds_out(tmp_path):
    for index in range(9):
        save(tmp_path / f"{index}.nii", noise(9, 9, 9, seed=index), np.diag([1, 1, 2**index, 1]))
    config = Config(data=tmp_path, eval_share=0.5)
    trained = [int(path[-5]) for path in imagenorm.dataset(config).file_paths]
    expected = np.median(2 ** np.array(trained))
    assert expected != 16 and resolve(config.replace(image=Image(spacing="median"))).spacing == (expected, 1, 1)


def test_statistics_of_unlike_spacings_are_not_merged(cases):
    plain, two, three = (imagenorm.statistics(cases, image=Image(spacing=x))["image"] for x in (None, 2, 3))
    unknown = imagenorm.statistics(noise(1, 2, 2, 2, 1, dtype=np.int16), layout="DHWC")  # Arrays state no spacing.
    assert two.merge(two).merge(unknown).count == 2 * two.count + 8
    for other, text in ((plain, "none"), (three, "3×3×3")):
        with pytest.raises(ImagenormError, match=f"spacing 2×2×2 .bilinear. and {text}"):
            two.merge(other)


def test_one_feature_gives_the_spacing_of_all(cases):
    features = {"image": {"source": "{split}/images/{id}.nii"}, "mask": {"source": "{split}/masks/{id}.nii"}}
    features["image"]["image"] = {"spacing": 3}
    assert imagenorm.statistics(Config(data=cases, features=features))["mask"].count == 3 * 4**3
    features["mask"]["image"] = {"spacing": 2}
    with pytest.raises(ImagenormError, match="differ in `spacing`"):
        Config(data=cases, features=features)


def test_what_cannot_be_resampled_stops(tmp_path):
    good = save(tmp_path / "scans/a.nii", noise(*SHAPE))
    assert cli("stats", good, "--spacing", "1").returncode == 0
    nibabel.save(nibabel.Nifti1Image(noise(*SHAPE, seed=1), None), tmp_path / "scans/b.nii")
    photo = put(tmp_path / "a.png", noise(4, 4, 3))
    for source, name in ((tmp_path / "scans", "b.nii"), (photo, "a.png")):
        for spacing in ("median", "1"):
            assert f"{name}: it is no volume that states its spacing" in refusal("stats", source, "--spacing", spacing)
    assert image_stats(tmp_path / "scans", "--spacing", "median", "--skip-bad")["images"] == 1
    assert "check the units" in refusal("stats", good, "--spacing", "1000")
    assert "max_pixels" in refusal("stats", good, "--spacing", "0.001")
    assert "size is for resizing" in refusal("stats", good, "--spacing", "1", "--size", "8")
    assert "layout" in refusal("stats", good, "--spacing", "1", "--layout", "HW")
    for spacing in ("1x1", "0", "nan", "mean"):
        assert "such as 2.5x1x1" in refusal("stats", good, "--spacing", spacing)
    with pytest.raises(ImagenormError, match="spacing needs a volume's affine"):
        imagenorm.decode(photo.read_bytes(), Image(spacing=1))

"""CT volumes of differing shapes from two scanners, from NIfTI files to stitched predictions."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import tensorflow as tf
from nibabel.orientations import axcodes2ornt, ornt_transform

import imagenorm
from helpers import cli, image_stats, needs_tfx, newest_model, put, strict_json, write_nifti
from imagenorm import Image
from imagenorm.config import Config
from imagenorm.measure.profile import Profile

CONFIG = """
data: cases.csv
out: out
patch: 8x16x16
normalize: {mask: mask, clip: [0.5, 99.5]%s}
columns: [dose]
train: {epochs: 5, batch_size: 4, flip: both}
"""


def stored_by(values, fineness=1, orientation="RAS"):
    """Returns voxels of 1x1x2 mm in RAS as a scanner with thinner slices and other axes stores them, and the affine.

    Each slice is repeated, so resampling to 2 mm gives back these very values.
    """
    volume = nibabel.Nifti1Image(values.repeat(fineness, axis=2), np.diag([1, 1, 2 / fineness, 1]))
    volume = volume.as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(orientation)))
    return np.asarray(volume.dataobj), volume.affine


def write_cases(folder, scanners=({}, {})):
    """A bright ball in noise. Site B has another gain and offset. Returns each site's foreground in training.

    `scanners` has the arguments of `stored_by` for each site.
    """
    random, rows, foreground = np.random.default_rng(0), ["image,mask,split,site,dose"], {"A": [], "B": []}
    for index in range(10):
        shape, site, split = (
            random.integers([17, 17, 9], [30, 30, 16]),
            "AABABABAAB"[index],
            "val" if index > 7 else "train",
        )
        inside = np.linalg.norm(np.indices(shape).T - shape / 2, axis=-1).T < 6
        units = random.normal(np.where(inside, 100, -100), 30)
        units = np.round(units if site == "A" else 3 * units + 500).astype(np.int16)
        for name, values, intercept in (("ct", units + 1024, -1024), ("organ", inside.astype(np.uint8), 0)):
            stored, affine = stored_by(values, **scanners[site == "B"])
            write_nifti(folder / f"{name}{index}.nii.gz", stored, 1, intercept, affine)
        rows.append(f"ct{index}.nii.gz,organ{index}.nii.gz,{split},{site},{index / 2}")
        foreground[site] += units[inside].tolist() * (split == "train")
    put(folder / "cases.csv", "\n".join(rows))
    return foreground


def test_the_foreground_figures_of_nnu_net(tmp_path):
    values = [value for site in write_cases(tmp_path).values() for value in site]
    config = put(tmp_path / "a.yaml", CONFIG % "")
    found = image_stats(config, "--split", "train")
    np.testing.assert_allclose([*found["mean"], *found["std"]], [np.mean(values), np.std(values)], rtol=1e-13)
    ends = imagenorm.statistics(config, split="train")["image"].percentile([0.5, 99.5])
    np.testing.assert_allclose(ends.ravel(), np.percentile(values, [0.5, 99.5]), rtol=1e-13)


@needs_tfx
@pytest.mark.pipeline
def test_a_run_trains_on_pieces_by_site_and_predict_stitches(tmp_path):
    foreground = write_cases(tmp_path, scanners=({}, {"fineness": 2, "orientation": "ILP"}))
    volume = nibabel.load(tmp_path / "ct2.nii.gz")
    assert volume.header.get_zooms() == (1, 1, 1) and nibabel.aff2axcodes(volume.affine) == tuple("ILP")
    done = cli("run", put(tmp_path / "a.yaml", CONFIG % ", by: site"), "--spacing", "median")
    assert done.returncode == 0, done.stderr
    assert "spacing 2×1×1 in RAS" in done.stdout
    extra = strict_json(Path(newest_model(tmp_path / "out"), "assets.extra", "imagenorm.json").read_text())
    assert extra["patch"] == [8, 16, 16]
    assert extra["resampling"]["image"] == {"orientation": "RAS", "spacing": [2, 1, 1], "interpolation": "bilinear"}
    measured = strict_json((tmp_path / "out" / "statistics.json").read_text())["features"]["image"]
    groups = measured["groups"]
    assert measured["measured_with"]["spacing"] == "2×1×1 (bilinear)"
    for site, values in foreground.items():
        assert groups[site]["count"] == [len(values)]
        np.testing.assert_allclose(groups[site]["mean"], np.mean(values), rtol=1e-13)

    model = tf.saved_model.load(newest_model(tmp_path / "out")).signatures
    pieces, sites = np.full((3, 8, 16, 16, 1), 120, np.int32), tf.constant(["A", "B", "new"])
    others = {"site": sites, "dose": tf.zeros(3)}
    assert model["serve_pixels"](image=pieces, **others)["site_is_known"].numpy().tolist() == [True, True, False]
    ready = model["preprocess"](image_bytes=tf.constant([x.tobytes() for x in pieces]), **others)["image"]
    for found, values in zip(ready, [*foreground.values(), foreground["A"] + foreground["B"]], strict=True):
        ends = np.percentile(values, [0.5, 99.5])
        clipped = np.clip(values, *ends)
        np.testing.assert_allclose(found, (np.clip(120, *ends) - clipped.mean()) / clipped.std(), rtol=1e-5)

    done = cli("predict", tmp_path / "out", tmp_path / "cases.csv", "--split", "eval", "--out", tmp_path / "found")
    assert done.returncode == 0, done.stderr
    for index in (8, 9):
        given, wanted = (nibabel.load(tmp_path / f"{name}{index}.nii.gz") for name in ("found/ct", "organ"))
        assert given.shape == wanted.shape and np.array_equal(given.affine, wanted.affine)
        given, wanted = given.get_fdata(), wanted.get_fdata()
        assert 2 * np.sum(given * wanted) / np.sum(given + wanted) > 0.85


@needs_tfx
def test_a_step_that_resolves_for_itself_settles_the_median_and_the_transform_only_checks_it(tmp_path):
    from imagenorm.tfx.components.example_gen import component, executor
    from imagenorm.tfx.components.inputs import check_spacing

    write_cases(tmp_path, scanners=({"fineness": 4, "orientation": "SPL"}, {}))
    reader = component.ImageExampleGen(tmp_path / "cases.csv", image=Image(spacing="median"))
    features = executor._training_data(reader.exec_properties).features
    assert [feature.image.spacing for feature in features.values()] == [(0.5, 1, 1)] * 2

    ingested = Profile(wholes={name: feature.image for name, feature in features.items()})
    for spacing in (None, "median", (0.5, 1, 1)):
        check_spacing(Config(data="", image=Image(spacing=spacing)), ingested)
    for spacing, profile in ((1, ingested), ("median", Profile()), (1, None)):
        with pytest.raises(imagenorm.ImagenormError, match="Give that spacing to ImageExampleGen"):
            check_spacing(Config(data="", image=Image(spacing=spacing)), profile)

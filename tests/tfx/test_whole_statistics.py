"""Patches are normalized by the statistics of their whole image, in `dataset`, in a run and in `predict`."""

import argparse
import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf

import imagenorm
from helpers import cli, needs_tfx, newest_model, put
from imagenorm import ImagenormError
from imagenorm.cli.measuring import measure_and_fit
from imagenorm.config import Config
from imagenorm.report import stages

CONFIG = """
data: data
out: out
patch: 8
features:
  image:
    source: "{split}/noisy/{id}.png"
    normalize: [{over: image, nodata: 0}, {landmarks: {percentiles: [0, 50, 100]}}]
  target: {source: "{split}/clean/{id}.png", normalize: {like: image}}
train: {epochs: 1}
"""


def write_scenes(folder):
    """Scenes of several sizes that brighten from left to right, so that no patch is like its whole."""
    random, scenes = np.random.default_rng(0), []
    for index, (height, width) in enumerate([(8, 16), (24, 29), (9, 20), (16, 16)]):
        ramp = np.linspace(1, 3, width) ** (index + 1) * random.uniform(100, 200, (height, width))
        scenes.append(np.where(np.arange(height)[:, None] > 0, ramp, 0).astype(np.uint16))
        for kind in ("noisy", "clean"):
            put(folder / "data" / ("val" if index == 3 else "train") / kind / f"{index}.png", scenes[-1])
    return scenes


def standardized(scene, training):
    """The z-score is linear, so landmarks give after it what they would give alone."""
    marks = [np.percentile(x[x > 0], [0, 50, 100]) for x in (*training, scene)]
    standard = np.mean([100 * (x - x[0]) / np.ptp(x) for x in marks[:-1]], axis=0)
    return np.where(scene > 0, np.interp(scene, marks[-1], standard), 0)


def test_dataset_gives_each_patch_the_statistics_of_its_whole(tmp_path):
    *training, scene = write_scenes(tmp_path)
    config = put(tmp_path / "a.yaml", CONFIG)
    norm = imagenorm.fit(config)
    patches = [inputs["image"] for inputs, _ in imagenorm.dataset(config, split="eval").map(norm)]
    joined = np.block([[x[..., 0] for x in row] for row in (patches[:2], patches[2:])])
    np.testing.assert_allclose(joined, standardized(scene, training), atol=1e-4)
    np.testing.assert_allclose(norm({"image": scene[..., None]})["image"][..., 0], joined, atol=1e-4)


def test_a_preview_fits_patches_as_their_whole_images(tmp_path):
    write_scenes(tmp_path)
    config = str(put(tmp_path / "a.yaml", CONFIG))
    profile, (fitted, _) = measure_and_fit(config, argparse.Namespace(split=None))
    expected = imagenorm.fit(config).fitted[0].steps[1].constants["reference"]
    np.testing.assert_allclose(fitted.steps[1].constants["reference"], expected, atol=1e-4)
    for name, sample in profile.details["image"].samples.items():
        whole = np.asarray(PIL.Image.open(tmp_path / "data" / name))
        first = next(stages.after_each_step(fitted, stages.inputs_of(fitted, {"image": sample})))
        counted, expected = sample.pixels > 0, (sample.pixels - whole[whole > 0].mean()) / whole[whole > 0].std()
        np.testing.assert_allclose(first[counted], expected[counted], atol=1e-5)


@needs_tfx
@pytest.mark.pipeline
def test_a_run_serves_patches_as_their_whole_image(tmp_path):
    *training, scene = write_scenes(tmp_path)
    done = cli("run", put(tmp_path / "a.yaml", CONFIG))
    assert done.returncode == 0, done.stderr

    # As a client would, from what the export records.
    version, counted = newest_model(tmp_path / "out"), scene[scene > 0]
    recorded = json.loads(Path(version, "assets.extra", "imagenorm.json").read_text())["whole_statistics"]
    assert [record["numbers"] for record in recorded.values()] == [["offset 0", "scale 0"], ["own 0", "own 1", "own 2"]]
    marks = (np.percentile(counted, [0, 50, 100]) - counted.mean()) / counted.std()
    numbers = [[counted.mean(), counted.std()]], [marks.tolist()]
    carried = {key: tf.constant(value, tf.float32) for key, value in zip(recorded, numbers, strict=True)}
    model, patch = tf.saved_model.load(version).signatures, scene[:8, 8:]
    served = model["preprocess"](image_bytes=tf.constant([patch.tobytes()]), **carried)["image"]
    np.testing.assert_allclose(served[0, ..., 0], standardized(scene, training)[:8, 8:], atol=1e-4)

    put(tmp_path / "new" / "a.png", scene)
    done = cli("predict", tmp_path / "out", tmp_path / "new", "--out", tmp_path / "found")
    assert done.returncode == 0, done.stderr
    expected = model["serve_pixels"](image=patch[None, ..., None], **carried)["target"][0]
    np.testing.assert_allclose(np.load(tmp_path / "found" / "a.npy")[:5, -5:], expected[:5, -5:], rtol=1e-4)


@pytest.mark.parametrize(
    ("normalize", "message"),
    [
        ([{"clip": [1, 99]}, {"over": "image"}], "is not fitted until afterwards"),
        ({"per": "pixel"}, "would take each piece for an image"),
    ],
)
def test_what_cannot_be_known_before_cutting_is_refused(normalize, message):
    assert Config(data="a", patch=8, normalize=[{"over": "image"}, {"clip": [1, 99]}]).patch == (8,)
    with pytest.raises(ImagenormError, match=message):
        Config(data="a", patch=8, normalize=normalize)

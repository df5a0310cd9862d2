"""Pipelines whose target is an image."""

import runpy
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tifffile

import imagenorm
from helpers import ROOT, assert_describes, cli, newest_model, noise, put, skip_module_on_arm, strict_json

skip_module_on_arm()
pytestmark = pytest.mark.pipeline


def test_the_complex_config_beats_the_mean_target(tmp_path):
    write_scans = runpy.run_path(ROOT / "configs" / "sample_data.py")["write_scans"]
    write_scans(tmp_path / "data" / "complex", np.random.default_rng(0))
    write_scans(tmp_path / "unseen", np.random.default_rng(1), count=10)
    config = shutil.copy(ROOT / "configs" / "complex.yaml", tmp_path)
    done = cli("run", config, "--epochs", 3)
    assert done.returncode == 0, done.stderr

    scans, targets = np.load(tmp_path / "unseen" / "inputs.npy"), np.load(tmp_path / "unseen" / "targets.npy")
    model = tf.saved_model.load(newest_model(tmp_path / "data" / "complex-out")).signatures
    predicted = model["serve_pixels"](image=tf.constant(scans))["target"].numpy()
    mean_target = np.load(tmp_path / "data" / "complex" / "targets.npy").mean(axis=0)
    assert np.mean((predicted - targets) ** 2) < np.mean((mean_target - targets) ** 2) / 4
    assert np.array_equal(
        model["serving_default"](image_bytes=tf.constant([x.tobytes() for x in scans]))["target"], predicted
    )
    held_out = {row.tobytes() for row, _ in imagenorm.dataset(config, split="eval").as_numpy_iterator()}
    training = [x for x in np.load(tmp_path / "data" / "complex" / "inputs.npy") if x.tobytes() not in held_out]
    centred = scans - np.mean(training, axis=0, dtype=np.float64)
    expected = (centred - centred.min((1, 2, 3), keepdims=True)) / np.ptp(centred, (1, 2, 3), keepdims=True)
    served = model["preprocess"](image_bytes=tf.constant([x.tobytes() for x in scans]))["image"]
    np.testing.assert_allclose(served, expected, rtol=2**-23, atol=1e-12)


def test_tiff_bands_to_masks_with_rotation_in_training_alone(tmp_path):
    bands = noise(10, 12, 12, 5, dtype=np.uint16)
    for index, image in enumerate(bands):
        split = tmp_path / "data" / ("train" if index < 8 else "test")
        put(split / "masks" / f"{index}.png", (image[..., 0] > 30000).astype(np.uint8))
        (split / "images").mkdir(exist_ok=True)
        tifffile.imwrite(split / "images" / f"{index}.tif", image, photometric="minisblack", planarconfig="contig")
    done = cli(
        "run",
        put(tmp_path / "config.yaml", "data: data\nout: out\ntask: image_to_image\ntrain: {epochs: 1, rotate: 30}"),
    )
    assert done.returncode == 0, done.stderr

    assert_describes(strict_json((tmp_path / "out" / "statistics.json").read_text())["features"]["image"], bands[:8])
    model = tf.saved_model.load(newest_model(tmp_path / "out")).signatures
    predicted = model["serve_pixels"](image=tf.constant(bands[8:]))["mask"].numpy()
    assert (
        f"Held-out mean squared error: {np.mean((predicted - (bands[8:, ..., :1] > 30000)) ** 2):.4g}\n" in done.stdout
    )
    served = model["preprocess"](image_bytes=tf.constant([image.tobytes() for image in bands]))["image"]
    np.testing.assert_allclose(served, (bands - bands[:8].mean((0, 1, 2))) / bands[:8].std((0, 1, 2)), atol=2e-6)


def test_complex64_stacks_in_and_out_and_a_model_over_max_error_is_held_back(tmp_path):
    scans = (noise(12, 8, 8, 1, dtype="float32") + 1j * noise(12, 8, 8, 1, dtype="float32", seed=1)).astype("complex64")
    for split, part in (("train", scans[:9]), ("val", scans[9:])):
        (tmp_path / "data" / split).mkdir(parents=True)
        np.save(tmp_path / "data" / split / "inputs.npy", part)
        np.save(tmp_path / "data" / split / "targets.npy", part.conj() + 100j)
    config = put(tmp_path / "config.yaml", "data: data\nevaluate: {max_error: 0.001}")
    done = cli("run", config, "--out", tmp_path / "out", "--epochs", 1)
    assert done.returncode == 1 and not (tmp_path / "out" / "serving_model").exists(), done.stderr
    assert "Phase of the mean" in (tmp_path / "out" / "held-back.html").read_text()
    (model,) = tmp_path.glob("out/pipeline/Trainer/model/*/Format-Serving")
    predicted = tf.saved_model.load(model).signatures["serve_pixels"](image=tf.constant(scans[9:]))
    error = np.mean(np.abs(predicted["target"].numpy() - scans[9:].conj() - 100j) ** 2)
    assert error < 20 and f"Held-out mean squared error: {error:.4g}\n" in done.stdout

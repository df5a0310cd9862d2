"""The shipped config of each task, from bundled data to an export that calls no Python."""

import json
import runpy
import shutil

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf

from helpers import ROOT, cli, newest_model, skip_module_on_arm, strict_json

skip_module_on_arm()
pytestmark = pytest.mark.pipeline

SAMPLES = runpy.run_path(ROOT / "configs" / "sample_data.py")


def trained(tmp_path, task, epochs, paths):
    """The run's scores, its report, and what its export answers for these files."""
    done = cli("run", shutil.copy(ROOT / "configs" / f"{task}.yaml", tmp_path), "--epochs", epochs)
    assert done.returncode == 0, done.stdout + done.stderr
    out = tmp_path / "data" / f"{task}-out"
    assert b"PyFunc" not in (newest_model(out) / "saved_model.pb").read_bytes()
    serve = tf.saved_model.load(newest_model(out)).signatures["serving_default"]
    served = {name: x.numpy() for name, x in serve(tf.constant([path.read_bytes() for path in paths])).items()}
    return strict_json((out / "scores.json").read_text()), (out / "report.html").read_text(), served


def test_segment(tmp_path):
    SAMPLES["write_frames"](tmp_path / "data" / "frames", np.random.default_rng(0))
    paths = sorted(tmp_path.glob("data/frames/val/images/*"))
    scores, page, served = trained(tmp_path, "segment", 8, paths)
    wanted = np.array([PIL.Image.open(path.parents[1] / "masks" / path.name) for path in paths])
    wanted, given = wanted[wanted != 255], np.array(served["mask"])[..., 0][wanted != 255]
    figure = np.mean([np.sum((wanted == i) & (given == i)) / np.sum((wanted == i) | (given == i)) for i in range(11)])
    assert scores["model"] == pytest.approx(figure) and figure > 0.5 and scores["trivial"] < 0.1
    assert "255 is ignored" in page and "Targets beside predictions" in page and "Nothing looks wrong" in page


def test_regress(tmp_path):
    from sklearn.datasets import load_digits

    SAMPLES["write_values"](tmp_path / "data" / "digits")
    scores, page, served = trained(tmp_path, "regress", 8, sorted(tmp_path.glob("data/digits/*.png")))
    assert np.abs(np.ravel(served["value"]) - load_digits().target).mean() < 0.8
    assert scores["model"] < scores["trivial"] / 3 and "Residuals" in page


def test_multilabel(tmp_path):
    SAMPLES["write_frames"](tmp_path / "data" / "frames", np.random.default_rng(0))
    rows = [json.loads(line) for line in (tmp_path / "data" / "frames.jsonl").read_text().splitlines()][800:]
    scores, page, served = trained(tmp_path, "multilabel", 12, [tmp_path / "data" / row["path"] for row in rows])
    answers = [set(map(bytes.decode, labels)) - {""} for labels in served["labels"]]
    pairs = [(set(row["label"]), answer) for row, answer in zip(rows, answers, strict=True)]
    overlap = 2 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)
    assert overlap > 0.6 and scores["model"] > max(0.6, 1.5 * scores["trivial"]) and "Learning curve" in page

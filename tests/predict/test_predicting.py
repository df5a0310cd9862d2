"""`imagenorm predict`, against NumPy and against the served signature."""

import csv
import io
import json

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf
import tifffile

import imagenorm
from helpers import cli, contents, encode, newest_model, noise, put, refusal, strict_json
from imagenorm import Image, Normalize
from imagenorm.predict.prediction_files import ArrayFolder, CsvTable, JsonTable

CLASSES = ["red", "green", "=blue"]
IMAGES = noise(40, 6, 6, 3)


def probabilities(images):
    scores = np.exp((images[:, 0, 0] - 100.0) / 50)
    return scores / scores.sum(1, keepdims=True)


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def exported(folder, function, **options):
    norm = imagenorm.fit(IMAGES, Normalize(mean=100, std=50))
    imagenorm.export_model(tf.function(function), norm, folder, image=Image(size=6), **options)


@pytest.fixture(scope="module")
def classifier(made_once):
    """Scores each class by one channel of the first pixel."""
    return made_once("first-pixel", lambda folder: exported(folder, lambda x: x[:, 0, 0], classes=CLASSES))


def test_files_that_the_graph_reads_and_files_that_it_cannot_and_bad_ones(classifier, tmp_path):
    data, out = tmp_path / "data", put(tmp_path / "out.csv", "earlier")
    names = [f"{index:02}.{'png' if index % 3 else 'tif'}" for index in range(40)]
    for name, image in zip(names, IMAGES, strict=True):
        put(data / name, image) if name.endswith("png") else tifffile.imwrite(put(data / name, b""), image)
    put(data / "20b.png", encode(IMAGES[0])[:60])
    assert "20b.png" in refusal("predict", classifier, data, "--out", out)
    assert contents(tmp_path).keys() - {path.relative_to(tmp_path) for path in data.iterdir()} == {
        out.relative_to(tmp_path)
    }
    assert out.read_text() == "earlier"

    done = cli("predict", classifier, data, "--out", out, "--skip-bad")
    assert done.returncode == 0 and "Skipped 20b.png" in done.stderr
    found = rows(out.read_text())
    assert list(found[0]) == ["source", "label", "probability_red", "probability_green", "probability_=blue"]
    assert [row["source"] for row in found] == names
    assert [row["label"] for row in found] == [["red", "green", "'=blue"][i] for i in IMAGES[:, 0, 0].argmax(1)]
    np.testing.assert_allclose(
        [list(map(float, [*row.values()][2:])) for row in found], probabilities(IMAGES), atol=1e-6
    )


def test_a_stack_as_json_lines(classifier, tmp_path):
    np.save(tmp_path / "=x.npy", IMAGES)
    assert cli("predict", classifier, tmp_path / "=x.npy", "--out", tmp_path / "new/out.jsonl").returncode == 0
    found = list(map(strict_json, (tmp_path / "new/out.jsonl").read_text().splitlines()))
    assert found[0]["source"].startswith("=x.npy") and {row["label"] for row in found} == set(CLASSES)
    np.testing.assert_allclose([row["probabilities"] for row in found], probabilities(IMAGES), atol=1e-6)


def test_arrays_go_to_a_folder(tmp_path):
    exported(tmp_path / "model", lambda x: x[..., :2])
    for index, name in enumerate(["a/x.png", "a/x.bmp", "b/x.png"]):
        put(tmp_path / "data" / name, encode(IMAGES[index], name[-3:].upper()))
    assert "--out FOLDER" in refusal("predict", tmp_path / "model", tmp_path / "data")
    assert cli("predict", tmp_path / "model", tmp_path / "data", "--out", tmp_path / "out").returncode == 0
    found = {row["source"]: row["predictions"] for row in rows((tmp_path / "out/predictions.csv").read_text())}
    assert found == {"a/x.bmp": "a/x.npy", "a/x.png": "a/x-2.npy", "b/x.png": "b/x.npy"}
    np.testing.assert_allclose(np.load(tmp_path / "out/a/x-2.npy"), (IMAGES[0, ..., :2] - 100.0) / 50, atol=1e-6)


def test_a_destination_that_would_lose_something_is_refused(classifier, tmp_path):
    manifest = put(tmp_path / "list.csv", "path\na.png\n")
    assert "is an input" in refusal("predict", classifier, manifest, "--out", manifest)
    assert ".jsonl" in refusal("predict", classifier, manifest, "--out", tmp_path / "out.xlsx")
    assert "holds no model" in refusal("predict", tmp_path, manifest)


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers():
    names, stream = ["=SUM(A1).png", "+a", "-1+1", "@a", " =a", "\ta", "-1", 'a,"b"\n=c', "a\r=b", "é"], io.StringIO()
    table = CsvTable(stream, [])
    for name in names:
        table.add(name, {"=age": np.float32(-0.1), "labels": np.array([b"=a", b"b", b""], object)})
    found = rows(stream.getvalue())
    assert [row["source"] for row in found] == [f"'{name}" for name in names[:6]] + names[6:]
    assert (found[0]["'=age"], found[0]["labels"]) == ("-0.1", "'=a;b")


def test_json_lines_have_no_nan():
    stream = io.StringIO()
    JsonTable(stream, []).add("a", {"x": np.array([np.nan, 1], np.float32), "unseen_group": np.True_})
    assert strict_json(stream.getvalue()) == {"source": "a", "x": [None, 1], "unseen_group": True}


def test_files_stay_inside_the_folder_(tmp_path):
    ids = np.arange(300, dtype=np.int32).reshape(15, 20, 1)
    for _ in range(2):
        folder = ArrayFolder(str(tmp_path / "out"), ["target"], flat=True)
        assert folder.add("../../up.jpg", {"mask": ids}) == {"mask": "up.png"}
    assert folder.add("/abs/ct.nii.gz", {"target": ids - 0.4}) == {"target": "abs/ct.png"}
    assert np.array_equal(PIL.Image.open(tmp_path / "out/up.png"), ids[..., 0])
    assert np.array_equal(PIL.Image.open(tmp_path / "out/abs/ct.png"), np.minimum(ids[..., 0], 255))


@pytest.mark.pipeline
def test_a_runs_model_answers_as_it_does_when_served(run, photos, tmp_path):
    assert cli("predict", run, photos, "--split", "eval", "--out", tmp_path / "a.jsonl").returncode == 0
    found = list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines()))
    model = tf.saved_model.load(newest_model(run))
    served = model.signatures["serving_default"](tf.constant([(photos / row["source"]).read_bytes() for row in found]))
    assert len(found) == 24 and [row["label"].encode() for row in found] == served["label"].numpy().tolist()
    np.testing.assert_allclose([row["probabilities"] for row in found], served["probabilities"], atol=1e-6)

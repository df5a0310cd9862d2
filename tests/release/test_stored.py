"""What the releases stored opens whole. Never write these fixtures again, or edit these tests to get green."""

import base64
import contextlib
import json
import re
import sqlite3
import subprocess
import sys
import tarfile
import urllib.request

import keras
import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import ROOT, assert_describes, cli, contents, encode, image_stats, needs_tfx, put

FIXTURES = ROOT / "tests" / "fixtures" / "release-0.1.0"
WRITTEN_IN = "/srv/project"
# The run trained on the first eight, as train/CLASS/INDEX.png, and evaluated on the last two.
IMAGES = (np.arange(10 * 12 * 12 * 3) ** 2 % 251).astype(np.uint8).reshape(10, 12, 12, 3)
ZSCORES = (IMAGES - IMAGES[:8].mean((0, 1, 2))) / IMAGES[:8].std((0, 1, 2))
FILES = [encode(image) for image in IMAGES]
each_release = pytest.mark.parametrize(
    "release", sorted(FIXTURES.parent.glob("release-*")), ids=lambda folder: folder.name.removeprefix("release-")
)


@pytest.fixture
def release():
    return FIXTURES


@pytest.fixture
def project(release, tmp_path):
    """Data, a config and a run's whole output, as if they had been written here."""
    with tarfile.open(release / "project.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            put(tmp_path / member.name, archive.extractfile(member).read())
    pointer, store = tmp_path / "out" / "pipeline" / "analyzer_cache" / "latest", tmp_path / "out" / "metadata.sqlite"
    put(pointer, pointer.read_text().replace(WRITTEN_IN, str(tmp_path)))
    with contextlib.closing(sqlite3.connect(store)) as metadata, metadata:
        for table, column in (("Artifact", "uri"), ("ExecutionProperty", "string_value")):
            metadata.execute(f"update {table} set {column} = replace({column}, ?, ?)", (WRITTEN_IN, str(tmp_path)))
    return tmp_path


@each_release
def test_the_statistics_and_the_normalizer_of_a_run_and_of_its_export(project):
    assert_describes(image_stats(project / "out"), IMAGES[:8])
    for folder in ("out", "out/transform_graph", "out/serving_model/1"):
        np.testing.assert_allclose(imagenorm.load(project / folder)(IMAGES), ZSCORES, atol=1e-6)
    assert cli("report", project / "out").returncode == 0
    assert cli("export", project / "out", "--to", "torchvision").returncode == 0
    handed = json.loads((project / "out" / "export" / "torchvision.json").read_text())
    np.testing.assert_allclose(handed["mean"], IMAGES[:8].mean((0, 1, 2)) / 255, rtol=1e-14)


def test_a_keras_file_with_the_layer():
    model = keras.saving.load_model(FIXTURES / "layer.keras")
    normalized, restored = model(IMAGES)
    np.testing.assert_allclose(normalized, ZSCORES, atol=1e-6)
    np.testing.assert_allclose(restored, IMAGES, atol=1e-4)


def signatures(folder):
    def described(tensors):
        return {name: (tensor.dtype, tensor.shape.as_list()) for name, tensor in tensors.items()}

    return {
        name: (described(function.structured_input_signature[1]), described(function.structured_outputs))
        for name, function in tf.saved_model.load(folder).signatures.items()
    }


@needs_tfx
@each_release
def test_a_run_is_run_again_in_place_and_serves_the_same_signatures(project):
    models = project / "out" / "serving_model"
    before = contents(models / "1")
    done = cli("run", project / "config.yaml", "--epochs", 2)
    assert done.returncode == 0, done.stderr
    assert_describes(image_stats(project / "out"), IMAGES[:8])
    assert contents(models / "1") == before
    old, new = signatures(models / "1"), signatures(models / "2")
    assert old == {name: new[name] for name in old}
    served = tf.saved_model.load(models / "2").signatures["preprocess"](image_bytes=tf.constant(FILES))
    np.testing.assert_allclose(served["image"], ZSCORES, atol=1e-6)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="KServe needs Python 3.11 beside this stack")
def test_the_export_is_served_on_every_route(project):
    model = tf.saved_model.load(project / "out" / "serving_model" / "1")
    wanted = model.signatures["serving_default"](image_bytes=tf.constant(FILES))["probabilities"].numpy().tolist()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    line = [sys.executable, "-m", "imagenorm", "serve", project / "out", "--port", "0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            host = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            body = json.dumps({"instances": [{"b64": base64.b64encode(file).decode()} for file in FILES]}).encode()
            answer = json.load(direct.open(f"{host}/v1/models/imagenorm:predict", body, timeout=120))
            assert [row["probabilities"] for row in answer["predictions"]] == wanted
            assert json.load(direct.open(f"{host}/v1/models/imagenorm"))["ready"] is True
            assert json.load(direct.open(f"{host}/v1/models"))["models"] == ["imagenorm"]
            for route in ("", "metrics", "v2", "v2/health/live", "v2/health/ready", "v2/models/imagenorm/ready"):
                assert direct.open(f"{host}/{route}").status == 200
        finally:
            server.kill()

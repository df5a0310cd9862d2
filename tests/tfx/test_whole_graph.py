"""Whatever is made from a transform graph reproduces all of it, or stops."""

import csv
import io
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import cli, encode, noise, put, refusal, skip_module_on_arm, strict_json

skip_module_on_arm()

import apache_beam as beam
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam

from imagenorm import ImagenormError
from imagenorm.server.features import read_features
from imagenorm.tfx.kubeflow import steps

pytestmark = pytest.mark.pipeline
IMAGES = noise(12, 8, 8, 3) | 1
FILES = tf.constant(list(map(encode, IMAGES)))
IDENTITY = tf.function(lambda x: x)
FUNCTION = """
import imagenorm, tensorflow as tf
from imagenorm import Normalize
from imagenorm.transform import normalize

def preprocessing_fn(inputs):
    x = imagenorm.decode(inputs["image"], imagenorm.Image(size=8, channels=3))
    return {"label": inputs["label"], %s}
"""
CHAIN = """"image": normalize(
        normalize(x, Normalize(method="center", per="pixel")), Normalize(method="minmax", over="image", per="global")
    )"""
DECIBELS = '"image": normalize(10 * tf.math.log(tf.cast(x, tf.float32)) / tf.math.log(10.0))'


def zscore(values, axis=(0, 1, 2)):
    return (values - values.mean(axis)) / values.std(axis)


def fitted(folder, config, data="data"):
    """The output folder of a run, as far as its first two steps fill it."""
    for index, image in enumerate(np.concatenate([IMAGES, noise(2, 8, 8, 3, seed=1)])):
        put(folder / "data" / ("train" if index < 12 else "val") / "ab"[index % 2] / f"{index:02}.png", image)
    out = put(folder / "out" / ".imagenorm", "").parent
    homes = {"transform_graph": f"{out}/transform_graph", "statistics": f"{folder}/statistics"}
    steps.fit(str(folder / data), config, **homes, report=f"{out}/report.html")
    shutil.copy(folder / "statistics" / "statistics.json", out)
    return out


def with_function(folder, outputs):
    return fitted(folder, f"preprocessing_fn: {put(folder / 'own.py', FUNCTION % outputs)}")


def served(model, transform, folder, **options):
    export = tf.saved_model.load(imagenorm.export_model(model, transform, folder, **options))
    return lambda **inputs: export.signatures["serving_default"](**inputs)


def chained(images):
    centred = images - images.mean(0)
    low, high = (extreme(centred, (1, 2, 3), keepdims=True) for extreme in (np.min, np.max))
    return (centred - low) / (high - low)


@pytest.mark.parametrize(
    ("outputs", "reference"),
    [(CHAIN, chained), (DECIBELS, lambda images: zscore(10 * np.log10(images.astype(float))))],
    ids=["chain", "decibels"],
)
@pytest.mark.usefixtures("unoptimized")
def test_a_graph_of_several_steps_is_served_whole_and_never_in_part(outputs, reference, tmp_path):
    out = with_function(tmp_path, outputs)
    answer = served(IDENTITY, out, tmp_path / "model")(image_bytes=FILES)
    np.testing.assert_allclose(answer["predictions"], reference(IMAGES), atol=1e-5)

    for place in (out, tmp_path / "model" / "1", tmp_path / "statistics"):
        with pytest.raises(ImagenormError, match="would leave the rest out"):
            imagenorm.load(place)
    assert strict_json((out / "transform_graph" / "normalizer.json").read_text())["format"] == 2
    assert "cannot express what preprocessing_fn does" in refusal("export", out, "--to", "keras")
    assert cli("report", out).returncode == 0 and "imagenorm.load" not in (out / "report.html").read_text()

    done = cli("compare", out, tmp_path / "data" / "train", "--json")
    assert done.returncode == 0 and np.allclose(strict_json(done.stdout)["features"]["image"]["shift"], 0)
    (watched,) = read_features(str(tmp_path / "model" / "1"))
    np.testing.assert_allclose(watched.training.mean.reshape(-1, 3).mean(0), IMAGES.mean((0, 1, 2)))


def test_a_named_normalization_beside_outputs_of_any_type(tmp_path):
    outputs = """"image": normalize(tf.cast(x, tf.float32), name="rgb"), "mask": tf.cast(x > 99, tf.uint8),
        "bright": x[:, 0, 0, 0] > 99, "half": tf.cast(x[:, 0, 0], tf.float16), "sum": tf.cast(x[:, 0, 0], tf.int32)"""
    out = with_function(tmp_path, outputs)
    model = tf.function(lambda x: {name: x[name] for name in ("image", "mask", "bright", "half", "sum")})
    answer = served(model, out, tmp_path / "model")(image_bytes=FILES)
    assert np.array_equal(answer["mask"], IMAGES > 99) and np.array_equal(answer["bright"], IMAGES[:, 0, 0, 0] > 99)
    assert np.array_equal(answer["half"], IMAGES[:, 0, 0]) and np.array_equal(answer["sum"], IMAGES[:, 0, 0])
    np.testing.assert_allclose(answer["image"], zscore(IMAGES), atol=1e-5)

    restored = served(lambda x: x["image"], out, tmp_path / "autoencoder", target="image")(image_bytes=FILES)
    np.testing.assert_allclose(restored["image"], IMAGES, atol=1e-3)


@pytest.mark.usefixtures("unoptimized")
def test_compare_reads_a_source_as_the_run_did(tmp_path):
    out = fitted(tmp_path, "{image: {size: 2}, normalize: {per: global}}")  # Shrinking noise lowers its std.
    assert cli("compare", out, tmp_path / "data" / "train").returncode == 0
    assert cli("compare", tmp_path / "data" / "train", out).returncode == 0
    assert cli("compare", out, tmp_path / "data" / "train", "--size", "8x8").returncode == 1

    model = keras.Sequential([keras.Input((2, 2, 3)), imagenorm.load(out).layer()])
    once, held = (served(x, out, tmp_path / "model")(image_bytes=FILES)["predictions"] for x in (IDENTITY, model))
    np.testing.assert_allclose(held, once, atol=1e-6)


@pytest.mark.usefixtures("unoptimized")
def test_each_column_reaches_the_model_from_its_own_cells(tmp_path):
    names = ["CD4", "CD4%", "dose (mg)", "größe", "Site"]
    numbers = np.random.default_rng(0).normal([280, 100, 5, 170], 10, (14, 4)).round(1)
    rows = [
        [
            f"data/{'train' if i < 12 else 'val'}/{'ab'[i % 2]}/{i:02}.png",
            "train" if i < 12 else "val",
            i % 2,
            *row,
            "A",
        ]
        for i, row in enumerate(numbers)
    ]
    put(
        tmp_path / "list.csv",
        "".join(",".join(map(str, row)) + "\n" for row in [["path", "split", "label", *names], *rows]),
    )
    out = fitted(tmp_path, '{columns: [CD4, "CD4%", Dose(mg), größe], normalize: {by: site}}', "list.csv")
    assert (
        "A"
        in strict_json(cli("stats", tmp_path / "list.csv", "--by", "site", "--json").stdout)["features"]["image"][
            "groups"
        ]
    )

    wanted = dict(zip(["CD4", "CD4%", "Dose(mg)", "größe"], zscore(numbers[:12], 0).T, strict=True))
    for number, keys in enumerate([["CD4%"], list(wanted)]):
        model = tf.function(lambda x, keys=keys: tf.concat([*(x[key] for key in keys), x["image"][:, 0, 0]], 1))
        imagenorm.export_model(model, out, tmp_path / f"model-{number}")
        done = cli("predict", tmp_path / f"model-{number}", tmp_path / "list.csv", "--split", "train")
        assert done.returncode == 0, done.stderr
        found = sorted(csv.DictReader(io.StringIO(done.stdout)), key=lambda row: row["source"][-6:])
        for index, key in enumerate(keys):
            np.testing.assert_allclose([float(row[f"predictions_{index}"]) for row in found], wanted[key], atol=1e-4)
    signature = tf.saved_model.load(tmp_path / "model-1" / "1").signatures["serving_default"]
    assert {"CD4", "CD4_percent_sign"} < set(signature.structured_input_signature[1])

    element = {"image": IMAGES, "site": ["A"] * 12}
    np.testing.assert_allclose(imagenorm.load(out)(element)["image"], zscore(IMAGES), atol=1e-5)
    with pytest.raises(ImagenormError, match="CD4%: the run's transform graph changes it"):
        imagenorm.load(out)(element | {"CD4%": numbers[:12, 1]})


def test_every_input_of_a_stock_graph_is_served(tmp_path):
    def preprocessing_fn(inputs):
        return {
            "pixels": imagenorm.transform.normalize(imagenorm.decode(inputs["photo"], imagenorm.Image(size=8))),
            "age_z": tft.scale_to_z_score(inputs["age"]),
            "site_id": tft.compute_and_apply_vocabulary(inputs["site"]),
            "label": inputs["label"],
        }

    ages, sites = np.arange(12, dtype=np.float32) ** 2, [b"x"] * 8 + [b"y"] * 4
    rows = [
        {"photo": file, "age": age, "site": site, "label": 0}
        for file, age, site in zip(FILES.numpy(), ages, sites, strict=True)
    ]
    dtypes = {"photo": tf.string, "age": tf.float32, "site": tf.string, "label": tf.int64}
    metadata = tft.DatasetMetadata.from_feature_spec({k: tf.io.FixedLenFeature([], v) for k, v in dtypes.items()})
    with tft_beam.Context(str(tmp_path / "scratch")), beam.Pipeline("FnApiRunner") as pipeline:
        graph = (pipeline | beam.Create(rows), metadata) | tft_beam.AnalyzeDataset(preprocessing_fn)
        _ = graph | tft_beam.WriteTransformFn(str(tmp_path / "graph"))

    inputs = {
        "site_id": keras.Input((), dtype="int64", name="site_id"),
        "pixels": keras.Input((8, 8, 3), name="pixels"),
        "age_z": keras.Input((), name="age_z"),
    }
    outputs = {name: keras.layers.Identity()(value) for name, value in inputs.items()}
    for model in (keras.Model(inputs, outputs), keras.Model(list(inputs.values()), outputs)):
        answer = served(model, tmp_path / "graph", tmp_path / "model")(
            photo_bytes=FILES, age=tf.constant(ages), site=tf.constant(sites)
        )
        np.testing.assert_allclose(answer["pixels"], zscore(IMAGES), atol=1e-5)
        np.testing.assert_allclose(answer["age_z"], zscore(ages, 0), atol=1e-5)
        assert answer["site_id"].numpy().tolist() == [0] * 8 + [1] * 4
    with pytest.raises(ImagenormError, match="takes 'age', which the transform does not give"):
        imagenorm.export_model(keras.Model({"age": inputs["age_z"]}, outputs["age_z"]), tmp_path / "graph", tmp_path)

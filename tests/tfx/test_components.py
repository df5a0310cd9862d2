"""Our components among the stock ones."""

import glob
import runpy
import shutil
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import imagenorm
from helpers import (
    ROOT,
    assert_describes,
    cli,
    encode,
    example,
    newest_model,
    noise,
    put,
    python,
    skip_module_on_arm,
    write_records,
)

skip_module_on_arm()

import tensorflow_transform as tft
from tfx import v1 as tfx
from tfx_bsl.public import tfxio

from imagenorm.config import Feature
from imagenorm.sources import tfrecord
from imagenorm.tfx import ImageExampleGen, ImageTransform
from imagenorm.tfx.components.transform import batches
from tfx_runs import imported_examples, measured, newest_artifacts, records_read, run_components, run_until_training

pytestmark = pytest.mark.pipeline
IMAGES = noise(12, 32, 32, 3)
RECORDS = [example(image=encode(image), label=index % 2) for index, image in enumerate(IMAGES)]
GRAPH_ONLY = {"materialize": False, "disable_statistics": True}


def zscore(images):
    return (images - images.mean((0, 1, 2))) / images.std((0, 1, 2))


def test_after_import_example_gen_and_before_bulk_inferrer(tmp_path):
    write_records(tmp_path / "data" / "a.tfrecord", RECORDS)
    everything = tfx.proto.Input(splits=[tfx.proto.Input.Split(name=name, pattern="*") for name in ("train", "eval")])
    examples = tfx.components.ImportExampleGen(str(tmp_path / "data"), everything)
    found = run_components(tmp_path, [examples, ImageTransform(examples.outputs["examples"])])
    assert_describes(measured(found), IMAGES)

    spec = tft.TFTransformOutput(found["TransformGraph"].uri).transformed_feature_spec()
    stored = tf.data.TFRecordDataset(glob.glob(f"{found['Examples'].uri}/Split-eval/*"), "GZIP")
    written = tf.io.parse_example(next(iter(stored.batch(99))), spec)["image"]
    np.testing.assert_allclose(np.sort(written, axis=0), np.sort(zscore(IMAGES), axis=0), atol=2e-6)

    model = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.GlobalAveragePooling2D()])
    imagenorm.export_model(model, found["TransformGraph"].uri, tmp_path / "models")
    (tmp_path / "models" / "1").rename(tmp_path / "models" / "Format-Serving")
    trained = tfx.dsl.Importer(str(tmp_path / "models"), tfx.types.standard_artifacts.Model).with_id("model")
    examples = tfx.components.ImportExampleGen(str(tmp_path / "data"), everything)
    bulk = tfx.components.BulkInferrer(
        examples.outputs["examples"],
        trained.outputs["result"],
        data_spec=tfx.proto.DataSpec(example_splits=["eval"]),
        model_spec=tfx.proto.ModelSpec(model_signature_name=["serve_examples"]),
    )
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    folder = run_components(tmp_path, [examples, trained, bulk])["InferenceResult"].uri
    logs = map(PredictionLog.FromString, tf.data.TFRecordDataset(glob.glob(f"{folder}/*"), "GZIP").as_numpy_iterator())
    predicted = np.concatenate([tf.make_ndarray(log.predict_log.response.outputs["predictions"]) for log in logs])
    np.testing.assert_allclose(np.sort(predicted, axis=0), np.sort(zscore(IMAGES).mean((1, 2)), axis=0), atol=2e-6)


def test_the_same_preprocessing_fn_in_the_stock_transform(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "pipeline")
    for index, image in enumerate(np.concatenate([IMAGES, IMAGES[:2] // 2])):
        put(tmp_path / "data" / ("train" if index < 12 else "val") / str(index % 2) / f"{index}.png", image)
    examples = ImageExampleGen(tmp_path / "data")
    stock = tfx.components.Transform(
        examples.outputs["examples"],
        examples.outputs["schema"],
        preprocessing_fn="preprocessing.preprocessing_fn",
        materialize=False,
        disable_statistics=True,
    )
    graph = run_components(tmp_path, [examples, stock])["TransformGraph"].uri
    export = tf.saved_model.load(imagenorm.export_model(tf.function(lambda x: x), graph, tmp_path / "models"))
    served = export.signatures["serving_default"](image_bytes=tf.constant(list(map(encode, IMAGES))))["predictions"]
    np.testing.assert_allclose(
        served, zscore(np.clip(IMAGES, *np.percentile(IMAGES, (0.5, 99.5), (0, 1, 2)))), atol=2e-6
    )


STORED_AS = {
    "scalar": tf.io.FixedLenFeature([], tf.string),
    "single": tf.io.FixedLenFeature([1], tf.string),
    "variable": tf.io.VarLenFeature(tf.string),
}
RAW = imagenorm.Image(shape=(32, 32, 3), dtype="uint8")  # Far quicker to trace than the decoder of image files.


def test_every_schema_gives_the_same_statistics_and_raw_records_keep_their_size(tmp_path):
    def run(name, records):
        write_records(tmp_path / name / "Split-train" / "shard.gz", records, "GZIP")
        schema = tfx.dsl.Importer(str(tmp_path / "schema"), tfx.types.standard_artifacts.Schema).with_id("schema")
        examples = imported_examples(tmp_path / name)
        features = {key: Feature(image=RAW) for key in STORED_AS}
        transform = ImageTransform(
            examples.outputs["result"], schema.outputs["result"], features=features, **GRAPH_ONLY
        )
        return run_components(tmp_path, [schema, examples, transform])

    put(tmp_path / "schema" / "schema.pbtxt", str(tft.DatasetMetadata.from_feature_spec(STORED_AS).schema))
    records = [example(**dict.fromkeys(STORED_AS, image.tobytes())) for image in IMAGES]
    artifacts = run("whole", records)
    for key in STORED_AS:
        assert_describes(measured(artifacts, key), IMAGES)
    with pytest.raises(imagenorm.ImagenormError, match=r"shard\.gz, record 12: lacks the feature 'variable'"):
        run("lacking", [*records, example(scalar=IMAGES[0].tobytes(), single=IMAGES[0].tobytes())])


@pytest.mark.parametrize("stored_as", STORED_AS)
def test_every_schema_decodes_files_and_names_a_record_without_the_image(stored_as, tmp_path):
    schema = tft.DatasetMetadata.from_feature_spec({"image": STORED_AS[stored_as]}).schema
    reader = batches.ReadBatches(schema, {"image": imagenorm.Image()}, IMAGES[0].nbytes)
    (batch,) = reader.process(tfrecord.Part(str(write_records(tmp_path / "whole", RECORDS))))
    files = tfxio.TensorAdapter(batches.adapter_config(schema)).ToBatchTensors(batch)["image"]
    assert np.array_equal(imagenorm.decode(files, imagenorm.Image(size=32)), IMAGES)
    with pytest.raises(imagenorm.ImagenormError, match="lacking, record 12: lacks the feature 'image'"):
        list(reader.process(tfrecord.Part(str(write_records(tmp_path / "lacking", [*RECORDS, example(label=1)])))))


def test_stock_analyzers_and_a_second_pass_beside_ours(tmp_path):
    module = put(
        tmp_path / "mixed.py",
        """
import tensorflow as tf, tensorflow_transform as tft, imagenorm

def preprocessing_fn(inputs):
    pixels = imagenorm.decode(inputs["image"], imagenorm.Image(shape=(32, 32, 3), dtype="uint8"))
    return {
        "image": imagenorm.transform.normalize(pixels, imagenorm.Normalize(clip=(5, 95))),
        "tags": tft.compute_and_apply_vocabulary(inputs["tags"], vocab_filename="tags"),
        "label": tft.scale_to_z_score(tf.cast(inputs["label"], tf.float32)),
    }
""",
    )
    tags = [[b"any", b"even"][: 2 - index % 2] for index in range(12)]
    records = [example(image=image.tobytes(), label=i, tags=tags[i]) for i, image in enumerate(IMAGES)]
    write_records(tmp_path / "data" / "Split-train" / "shard", records)
    examples = imported_examples(tmp_path / "data")
    transform = ImageTransform(examples.outputs["result"], preprocessing_fn=str(module), **GRAPH_ONLY)
    graph = tft.TFTransformOutput(run_components(tmp_path, [examples, transform])["TransformGraph"].uri)
    assert graph.vocabulary_by_name("tags") == [b"any", b"even"]
    outputs = graph.transform_features_layer()(tf.io.parse_example(records, graph.raw_feature_spec()))
    clipped = np.clip(IMAGES, *np.percentile(IMAGES, (5, 95), (0, 1, 2)))
    np.testing.assert_allclose(outputs["image"], zscore(clipped), atol=2e-6)
    np.testing.assert_allclose(np.ravel(outputs["label"]), (np.arange(12) - 5.5) / np.arange(12).std(), atol=2e-6)


def test_a_record_that_cannot_be_decoded_is_named(tmp_path):
    write_records(
        tmp_path / "data" / "Split-train" / "shard", [*RECORDS[:3], example(image=encode(IMAGES[0])[:99], label=1)]
    )
    examples = imported_examples(tmp_path / "data")
    with pytest.raises(imagenorm.ImagenormError, match=r"shard, record 3: .*cut off"):
        run_components(tmp_path, [examples, ImageTransform(examples.outputs["result"])])


@pytest.mark.usefixtures("unoptimized")
def test_only_the_new_span_is_read_also_over_a_rolling_window(tmp_path, monkeypatch):
    spans = [noise(count, 32, 32, 3, seed=count) // (day + 1) for day, count in enumerate((5, 6, 7))]
    config = put(tmp_path / "config.yaml", "data: day-{SPAN}\nout: warm\nspans: 2\ntrain: {epochs: 1}\ndrift: {}")

    def write_day(day):
        for index, image in enumerate([*spans[day], IMAGES[0]]):
            split = "train" if index < len(spans[day]) else "val"
            put(tmp_path / f"day-{day}" / split / str(index % 2) / f"{index}.png", image)

    write_day(0)
    write_day(1)
    run_until_training(config)
    first = newest_artifacts(tmp_path / "warm")
    assert records_read(first) == 5 + 6
    assert_describes(measured(first), np.concatenate(spans[:2]))

    write_day(2)
    done = cli("run", config)
    assert done.returncode == 0, done.stderr
    warm = newest_artifacts(tmp_path / "warm")
    assert records_read(warm) == 7
    assert_describes(measured(warm), np.concatenate(spans[1:]))
    assert "ImageExampleGen-1: cached" in done.stderr and "Span 2 against earlier spans:\nimage: DRIFTED" in done.stderr

    run_until_training(config, "--out", tmp_path / "cold")
    cold = newest_artifacts(tmp_path / "cold")
    assert (records_read(cold), measured(cold)) == (6 + 7, measured(warm))

    shutil.rmtree(tmp_path / "warm" / "serving_model")
    monkeypatch.setattr(sys, "argv", ["", str(config)])
    runpy.run_path(str(ROOT / "pipeline" / "local_runner.py"), run_name="__main__")
    assert (newest_model(tmp_path / "warm") / "saved_model.pb").exists()


def test_keras_3_works_when_tf_transform_is_imported_first(tmp_path):
    code = """if True:
        import tensorflow_transform, keras, imagenorm, numpy, sys
        norm = imagenorm.fit(numpy.arange(24.0).reshape(2, 2, 2, 3))
        keras.Sequential([keras.Input((2, 2, 3)), norm.layer()]).save(sys.argv[1])
        print(keras.saving.load_model(sys.argv[1])(numpy.full((1, 2, 2, 3), 10.5))[0, 0, 0, 0].numpy())
    """
    assert float(python(code, tmp_path / "model.keras")) == 0


OWN_CONSTANTS = """
import tensorflow as tf, imagenorm

def preprocessing_fn(inputs):
    pixels = imagenorm.decode(inputs["image"], imagenorm.Image(size=4, resize="crop"))
    return {"image": tf.cast(pixels, tf.float32) - 100, "label": inputs["label"]}
"""


def test_a_function_with_constants_of_its_own_gets_the_statistics_of_what_it_decodes(tmp_path):
    from imagenorm.report.page import report_on

    wide = noise(8, 4, 12, 3)
    for index, image in enumerate(wide):
        put(tmp_path / "data" / ("train" if index < 6 else "val") / "ab"[index % 2] / f"{index}.png", image)
    examples = ImageExampleGen(tmp_path / "data")
    module = put(tmp_path / "own.py", OWN_CONSTANTS)
    own = ImageTransform(examples.outputs["examples"], module_file=module, **GRAPH_ONLY)
    found = run_components(tmp_path, [examples, own])
    assert_describes(measured(found), wide[:6, :, 4:8])
    page = report_on(found["imagenorm.ImageStatistics"].uri)
    assert "ormalized" not in page and f"{wide[:6, ..., 0].mean():.8g}" not in page
    assert f"{wide[:6, :, 4:8, 0].mean():.8g}" in page

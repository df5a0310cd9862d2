"""`ImageTransform` in place of the stock `Transform`, which is the reference for all that it gives."""

import glob
import inspect
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from helpers import encode, example, noise, put, skip_module_on_arm, write_records

skip_module_on_arm()

import tensorflow_model_analysis as tfma
import tensorflow_transform as tft
from ml_metadata.proto import metadata_store_pb2
from tensorflow_metadata.proto.v0 import anomalies_pb2
from tfx import v1 as tfx
from tfx.orchestration import metadata
from tfx.types import Channel, channel, standard_artifacts

from imagenorm import ImagenormError
from imagenorm.tfx import ImageTransform
from imagenorm.tfx.components import inputs
from imagenorm.tfx.components.transform import user_functions
from tfx_runs import imported_examples, records_read, run_components

import tensorflow_data_validation as tfdv  # isort: skip

Transform = tfx.components.Transform
CHANNELS = Channel(standard_artifacts.Examples), Channel(standard_artifacts.Schema)
IMAGES = noise(16, 8, 8, 3)

MODULE = """
import tensorflow as tf, tensorflow_transform as tft, imagenorm
from tfx.components.transform.stats_options_util import StatsType

def preprocessing_fn(inputs, custom_config):
    pixels = imagenorm.decode(inputs["image"], imagenorm.Image(shape=(8, 8, 3), dtype="uint8"))
    return {
        "image": imagenorm.transform.normalize(pixels),
        "brightness": tf.reduce_mean(tf.cast(pixels, tf.float32), (1, 2, 3)),
        "dose": tft.scale_to_z_score(inputs["dose"]) * custom_config["gain"],
        "site": tft.compute_and_apply_vocabulary(inputs["site"], vocab_filename="sites"),
        "label": inputs["label"],
    }

def stats_options_updater_fn(stats_type, options, custom_config):
    options.num_histogram_buckets = custom_config["gain"]
    if stats_type == StatsType.POST_TRANSFORM:
        assert options.vocab_paths["sites"].endswith("/transform_fn/assets/sites")
        next(feature for feature in options.schema.feature if feature.name == "dose").float_domain.max = 1
    return options

def run_fn(fn_args):
    graph = tft.TFTransformOutput(fn_args.transform_output)
    records = tf.data.TFRecordDataset(tf.io.gfile.glob(fn_args.train_files), "GZIP")
    batch = tf.io.parse_example(next(iter(records.batch(99))), graph.transformed_feature_spec())
    model = tf.Module()
    model.layer = graph.transform_features_layer()
    model.cut = tf.Variable(tf.reduce_mean(batch["dose"]))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    def serve(examples):
        features = model.layer(tf.io.parse_example(examples, graph.raw_feature_spec()))
        return {"outputs": tf.cast(features["dose"] > model.cut, tf.float32)}

    tf.saved_model.save(model, fn_args.serving_model_dir, {"serving_default": serve})
"""


def test_it_has_every_argument_of_the_stock_transform_in_its_place_and_with_its_default():
    stock, ours = (list(inspect.signature(kind.__init__).parameters.values()) for kind in (Transform, ImageTransform))
    assert [(p.name, p.kind) for p in ours[: len(stock)]] == [(p.name, p.kind) for p in stock]
    defaults = {p.name: p.default for p in stock if p.default is not p.empty}
    assert defaults.items() <= {p.name: p.default for p in ours}.items()
    assert all(p.kind is p.KEYWORD_ONLY and p.default is not p.empty for p in ours[len(stock) :])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"materialize": False},
        {"disable_statistics": True},
        {"disable_analyzer_cache": True},
        {"analyzer_cache": Channel(standard_artifacts.TransformCache)},
    ],
    ids=lambda options: "".join(options),
)
def test_it_has_every_channel_of_the_stock_transform(options):
    stock, ours = (kind(*CHANNELS, None, "json.loads", **options) for kind in (Transform, ImageTransform))

    def described(channels):
        return {key: (item.type, item.matching_channel_name) for key, item in channels.items()}

    assert described(ours.inputs) == described(stock.inputs)
    assert described(ours.outputs) == described(stock.outputs) | described({"statistics": ours.outputs["statistics"]})


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"force_tf_compat_v1": True}, "force_tf_compat_v1"),
        ({"module_file": "a.py", "stats_options_updater_fn": "a.b"}, "stats_options_updater_fn and module_file"),
        ({"module_file": "a.py", "preprocessing_fn": "a.b"}, "preprocessing_fn and module_file"),
        ({"splits_config": tfx.proto.SplitsConfig(transform=["train"])}, "splits_config"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(options, name):
    with pytest.raises(ImagenormError, match=name):
        ImageTransform(*CHANNELS, **options)


@pytest.mark.parametrize(
    ("key", "value"), [("payload_format", "FORMAT_TF_SEQUENCE_EXAMPLE"), ("file_format", "FILE_FORMAT_PARQUET")]
)
def test_other_formats_of_examples_are_refused(key, value):
    artifact = standard_artifacts.Examples()
    inputs.check_format([artifact])
    artifact.set_string_custom_property(key, value)
    with pytest.raises(ImagenormError, match=f"{key} is {value}"):
        inputs.check_format([artifact])


def test_a_module_file_may_be_a_uri_and_an_empty_parameter_is_refused(tmp_path):
    module = put(tmp_path / "remote.py", "preprocessing_fn = print")
    assert "preprocessing_fn = print" in ImageTransform(*CHANNELS, f"file://{module}").exec_properties["code"]
    with pytest.raises(ImagenormError, match="is empty"):
        user_functions.find({"module_file": ""})


def newest_outputs(folder, step):
    """The folders of each output of a step's last execution."""
    with metadata.Metadata(metadata.sqlite_metadata_connection_config(str(folder / "metadata.sqlite"))) as opened:
        store, outputs = opened.store, {}
        executions = store.get_executions_by_context(store.get_context_by_type_and_name("node", f"test.{step}").id)
        for event in store.get_events_by_execution_ids([max(execution.id for execution in executions)]):
            if event.type == metadata_store_pb2.Event.OUTPUT:
                (artifact,) = store.get_artifacts_by_id([event.artifact_id])
                outputs.setdefault(event.path.steps[0].key, []).append(artifact.uri)
        return {key: sorted(uris) for key, uris in outputs.items()}


def transformed(outputs, split, order, index=0):
    spec = tft.TFTransformOutput(*outputs["transform_graph"]).transformed_feature_spec()
    shards = glob.glob(f"{outputs['transformed_examples'][index]}/Split-{split}/*")
    batch = tf.io.parse_example(next(iter(tf.data.TFRecordDataset(shards, "GZIP").batch(99))), spec)
    return {key: values.numpy()[np.argsort(np.ravel(batch[order]))] for key, values in batch.items()}


def statistics(outputs, key):
    return tfdv.load_stats_binary(f"{outputs[key][0]}/FeatureStats.pb")


def by_feature(outputs, key):
    return {feature.path.step[0]: feature for feature in statistics(outputs, key).datasets[0].features}


def anomalies(outputs):
    path = Path(*outputs["post_transform_anomalies"], "SchemaDiff.pb")
    return dict(anomalies_pb2.Anomalies.FromString(path.read_bytes()).anomaly_info)


def stock_pipeline(transform_class, folder):
    splits = [tfx.proto.Input.Split(name=name, pattern=f"{name}/*") for name in ("train", "eval")]
    reader = tfx.components.ImportExampleGen(str(folder / "data"), tfx.proto.Input(splits=splits))
    examples = reader.outputs["examples"]
    measured = tfx.components.StatisticsGen(examples)
    schema = tfx.components.SchemaGen(measured.outputs["statistics"])
    transform = transform_class(
        examples, schema.outputs["schema"], preprocessing_fn="team.preprocessing_fn", custom_config={"gain": 3},
        stats_options_updater_fn="team.stats_options_updater_fn",
    )  # fmt: skip
    trainer = tfx.components.Trainer(
        run_fn="team.run_fn",
        examples=transform.outputs["transformed_examples"],
        transform_graph=transform.outputs["transform_graph"],
        schema=transform.outputs["post_transform_schema"],
    )
    bar = tfma.MetricThreshold(value_threshold=tfma.GenericValueThreshold(lower_bound={"value": 0.99}))
    judging = tfma.EvalConfig(
        model_specs=[tfma.ModelSpec(label_key="label", signature_name="serving_default", model_type="tf_generic")],
        metrics_specs=[tfma.MetricsSpec(metrics=[tfma.MetricConfig(class_name="ExactMatch", threshold=bar)])],
        slicing_specs=[tfma.SlicingSpec()],
    )
    evaluator = tfx.components.Evaluator(examples, trainer.outputs["model"], eval_config=judging)
    destination = tfx.proto.PushDestination(filesystem={"base_directory": str(folder / "pushed")})
    pusher = tfx.components.Pusher(
        trainer.outputs["model"], evaluator.outputs["blessing"], push_destination=destination
    )
    return [reader, measured, schema, transform, trainer, evaluator, pusher]


@pytest.mark.pipeline
@pytest.mark.usefixtures("unoptimized")
def test_a_stock_pipeline_gives_the_same_after_the_swap(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(put(tmp_path / "code" / "team.py", MODULE).parent)
    records = []
    for index, image in enumerate(IMAGES):
        site = [b"oslo", b"oslo", b"lima"][index % 3]
        record = tf.train.Example.FromString(example(image=image.tobytes(), label=index % 2, site=site))
        record.features.feature["dose"].float_list.value.append(100 * (index % 2) + index)
        records.append(record.SerializeToString())
    write_records(tmp_path / "data" / "train" / "shard", records[:12])
    write_records(tmp_path / "data" / "eval" / "shard", records[12:])
    run_components(tmp_path, stock_pipeline(Transform, tmp_path)[:4])  # The later steps would only take time.
    run_components(tmp_path, stock_pipeline(ImageTransform, tmp_path))
    assert len(list(tmp_path.glob("pushed/*/saved_model.pb"))) == 1
    stock, ours = newest_outputs(tmp_path, "Transform"), newest_outputs(tmp_path, "ImageTransform")

    for split in ("train", "eval"):
        np.testing.assert_equal(transformed(ours, split, "dose"), transformed(stock, split, "dose"))
    held_out = transformed(ours, "eval", "dose")["image"]
    expected = (IMAGES[[12, 14, 13, 15]] - IMAGES[:12].mean((0, 1, 2))) / IMAGES[:12].std((0, 1, 2))
    np.testing.assert_allclose(held_out, expected, atol=2e-6)

    for key in stock.keys() - {"transform_graph", "updated_analyzer_cache"}:
        assert sorted(os.listdir(*ours[key])) == sorted(os.listdir(*stock[key])), key
    for key, kind in {"pre_transform_stats": "string_stats", "post_transform_stats": "num_stats"}.items():
        theirs, mine = by_feature(stock, key), by_feature(ours, key)
        measured, counted = getattr(theirs.pop("image"), kind), getattr(mine.pop("image"), kind)
        assert mine == theirs and len(mine["dose"].num_stats.histograms[0].buckets) == 3
        measured.common_stats.ClearField("num_values_histogram")
        assert counted == type(measured)(common_stats=measured.common_stats)
    assert anomalies(ours) == anomalies(stock) and list(anomalies(ours)) == ["dose"]
    # The stock output of the later schema lacks the vocabulary's range, which its graph's own copy has.
    graph = tft.TFTransformOutput(*stock["transform_graph"])
    schemas = [tfdv.load_schema_text(f"{ours[f'{side}_transform_schema'][0]}/schema.pbtxt") for side in ("pre", "post")]
    tfdv.get_feature(graph.transformed_metadata.schema, "dose").float_domain.max = 1
    assert schemas == [graph.raw_metadata.schema, graph.transformed_metadata.schema]


PLAIN = """
import tensorflow as tf, tensorflow_transform as tft

def preprocessing_fn(inputs, custom_config):
    pixels = tf.map_fn(tf.io.decode_png, inputs["image"], fn_output_signature=tf.uint8)
    pixels = tf.cast(tf.reshape(pixels, [-1, 8, 8, 3]), tf.float32)
    return {"image": pixels - tft.max(pixels) * custom_config.get("gain", 1), "label": inputs["label"]}

def stats_options_updater_fn(stats_type, options):
    options.feature_allowlist = ["image"]
    return options
"""


@pytest.mark.pipeline
@pytest.mark.usefixtures("unoptimized")
def test_a_module_without_imagenorm_named_at_run_time_over_two_spans(tmp_path):
    spans = {"first": IMAGES[:5] // 2, "second": IMAGES[5:12]}
    for name, images in spans.items():
        records = [example(image=encode(image), label=index) for index, image in enumerate(images)]
        write_records(tmp_path / name / "Split-train" / "shard", records)

    def run(names, source):
        readers = [imported_examples(tmp_path / name).with_id(name) for name in names]
        module = tfx.dsl.experimental.RuntimeParameter("module", str, str(put(tmp_path / "plain.py", source)))
        examples = channel.union([reader.outputs["result"] for reader in readers])
        return run_components(tmp_path, [*readers, ImageTransform(examples, None, module, cache_dir=tmp_path / "kept")])

    assert records_read(run(["first"], PLAIN)) == 5
    assert records_read(run(spans, PLAIN)) == 7
    outputs = newest_outputs(tmp_path, "ImageTransform")
    written = sorted((transformed(outputs, "train", "label", index)["image"] for index in (0, 1)), key=len)
    np.testing.assert_equal(written, [images - float(IMAGES[5:12].max()) for images in spans.values()])
    (image,) = by_feature(outputs, "post_transform_stats").values()
    assert image.num_stats.mean == pytest.approx(np.concatenate(written).mean(dtype=float), rel=1e-6)

    with pytest.raises(ImagenormError, match="asks for 'picture'"):  # TFX's cache notices the edit.
        run(spans, PLAIN.replace('inputs["image"]', 'inputs["picture"]'))

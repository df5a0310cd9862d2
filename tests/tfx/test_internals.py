"""The names that TFX, Beam and tf.Transform do not promise: all in one module, and each still what we take it for."""

import ast
import inspect

import pytest

from helpers import ROOT, example, skip_module_on_arm

skip_module_on_arm()

import apache_beam as beam
import tensorflow_transform as tft
from tfx import v1 as tfx
from tfx.dsl.components.base import base_driver
from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_run_executor
from tfx.orchestration.portable import base_driver as portable_driver
from tfx.orchestration.portable import data_types

from imagenorm.tfx import ImageExampleGen, ImageStatistics, ImageTransform, internals

UNPROMISED = (
    "apache_beam.internal",
    "apache_beam.runners",
    "tensorflow_transform.beam.analysis_graph_builder",
    "tfx.components.util",
    "tfx.dsl.compiler",
    "tfx.dsl.components.base.base_beam_executor",
    "tfx.dsl.components.base.base_driver",
    "tfx.orchestration.experimental",
    "tfx.orchestration.kubeflow.v2.container",
    "tfx.orchestration.portable",
    "tfx.proto.orchestration",
    "tfx_bsl.coders",
)


class Executor(internals.PipelineExecutor):
    def Do(self, *_):
        pass


def unpromised_names(path):
    protected = {name for name in dir(Executor(None)) if name.startswith("_") and "__" not in name}
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                is_theirs = name.startswith(("apache_beam", "tfx", "tensorflow_transform"))
                if name.startswith(UNPROMISED) or (is_theirs and "._" in name):
                    yield name
        elif isinstance(node, ast.Attribute) and node.attr in {*protected, "analysis_graph_builder"}:
            yield node.attr


def test_no_other_module_uses_them():
    users = {path.name: names for path in ROOT.glob("src/**/*.py") if (names := list(unpromised_names(path)))}
    assert list(users) == ["internals.py"], users


def test_an_executors_pipeline_has_its_options():
    context = Executor.Context(
        beam_pipeline_args=["--runner=FnApiRunner", "--sdk_container_image=unused", "--direct_num_workers=3"]
    )
    pipeline = Executor(context).new_pipeline()
    assert isinstance(pipeline, beam.Pipeline) and pipeline.options.get_all_options()["direct_num_workers"] == 3


def test_both_kinds_of_driver_add_properties():
    class Doubling(internals.Driver):
        def added_properties(self, properties):
            return {"twice": properties["once"] * 2}

    assert "resolve_exec_properties" in vars(base_driver.BaseDriver) and "run" in vars(portable_driver.BaseDriver)
    driver, given = Doubling(None), {"once": "a"}
    assert driver.resolve_exec_properties(given, None, None) == {"once": "a", "twice": "aa"}
    assert driver.run(data_types.ExecutionInfo(exec_properties=given)).exec_properties["twice"].string_value == "aa"


def test_single_steps_belong_to_one_run(tmp_path):
    examples = ImageExampleGen(tmp_path)
    pipeline = tfx.dsl.Pipeline("a", str(tmp_path), components=[ImageTransform(examples.outputs["examples"]), examples])
    steps = dict(internals.single_steps(pipeline))
    assert list(steps) == ["ImageExampleGen", "ImageTransform"]
    assert [node.pipeline_node.node_info.id for step in steps.values() for node in step.nodes] == list(steps)
    (run_id,) = {step.runtime_spec.pipeline_run_id.field_value.string_value for step in steps.values()}
    assert run_id


@pytest.mark.parametrize(
    ("function", "count"),
    [(internals.get_analysis_cache_entry_keys, 4), (internals.get_analysis_dataset_keys, 5)],
)
def test_the_questions_to_the_analyzer_cache(function, count):
    names = list(inspect.signature(function).parameters)
    assert (names[:3], names[count - 1]) == (["preprocessing_fn", "specs", "dataset_keys"], "force_tf_compat_v1")


def test_records_go_to_arrow_and_back():
    import tensorflow as tf

    schema = tft.DatasetMetadata.from_feature_spec({"a": tf.io.VarLenFeature(tf.int64)}).schema
    batch = internals.ExamplesToRecordBatchDecoder(schema.SerializeToString()).DecodeBatch([example(a=[1, 2])])
    assert batch.to_pydict() == {"a": [[1, 2]]}
    assert internals.RecordBatchToExamplesEncoder(schema).encode(batch) == [example(a=[1, 2])]


@pytest.mark.parametrize("blessed", [0, 1])
def test_a_blessing_is_read(blessed):
    blessing = tfx.types.standard_artifacts.ModelBlessing()
    blessing.set_int_custom_property("blessed", blessed)
    assert internals.is_model_blessed(blessing) == blessed


def test_notebooks_know_how_to_show_our_statistics():
    shown_by = internals.visualizations.get_registry().get_visualization(ImageStatistics.TYPE_NAME)
    assert shown_by.ARTIFACT_TYPE is ImageStatistics


def test_the_container_entry_point_takes_parsed_and_other_arguments():
    assert len(inspect.signature(kubeflow_v2_run_executor.main).parameters) == 1
    assert "json_serialized_inputs_spec_args" in inspect.getsource(kubeflow_v2_run_executor)

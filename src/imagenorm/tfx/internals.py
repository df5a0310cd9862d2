"""Every name of Beam, TFX and tf.Transform that we use although its makers do not promise it.

Each has its reason here, and a test in tests/tfx/test_internals.py that fails if it moves. Nothing is patched.
"""

import argparse
import datetime
from collections.abc import Sequence
from typing import Any

import apache_beam as beam

# Which spans the analyzer cache already covers. The stock Transform asks the same two functions.
from tensorflow_transform.beam.analysis_graph_builder import get_analysis_cache_entry_keys, get_analysis_dataset_keys

# The test that the Pusher applies to a blessing, so that the drift check reads one in the same way.
from tfx.components.util.model_utils import is_model_blessed
from tfx.dsl.compiler import compiler, constants
from tfx.dsl.components.base import base_beam_executor, base_driver

# The one way to show an artifact in a notebook.
from tfx.orchestration.experimental.interactive import visualizations
from tfx.orchestration.portable import base_driver as portable_driver
from tfx.orchestration.portable import runtime_parameter_utils
from tfx.proto.orchestration import driver_output_pb2

# The public TFXIO offers these only within a source that holds every record on the local runner.
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder, RecordBatchToExamplesEncoder

__all__ = [
    "Driver", "ExamplesToRecordBatchDecoder", "PipelineExecutor", "RecordBatchToExamplesEncoder",
    "get_analysis_cache_entry_keys", "get_analysis_dataset_keys", "is_model_blessed", "run_kubeflow_step",
    "single_steps", "visualizations",
]  # fmt: skip


class PipelineExecutor(base_beam_executor.BaseBeamExecutor):
    """A Beam executor with public access to its pipeline, which TFX hands over only through a protected method."""

    def new_pipeline(self) -> beam.Pipeline:
        return self._make_beam_pipeline()


class Driver(base_driver.BaseDriver, portable_driver.BaseDriver):
    """A driver that adds execution properties, since only a driver runs before TFX consults its cache.

    It has two base classes, since notebooks call one kind of driver and LocalDagRunner another.
    """

    def __init__(self, metadata_handle: Any) -> None:
        base_driver.BaseDriver.__init__(self, metadata_handle)
        portable_driver.BaseDriver.__init__(self, metadata_handle)

    def added_properties(self, properties: dict[str, Any]) -> dict[str, str]:
        raise NotImplementedError

    def run(self, execution_info: Any) -> Any:
        result = driver_output_pb2.DriverOutput()
        for name, value in self.added_properties(execution_info.exec_properties).items():
            result.exec_properties[name].string_value = value
        return result

    def resolve_exec_properties(self, exec_properties: dict[str, Any], *_: Any) -> dict[str, Any]:
        return exec_properties | self.added_properties(exec_properties)


def single_steps(pipeline: Any) -> list[tuple[str, Any]]:
    """Splits one run into each step's name and a plan of it alone, as LocalDagRunner reports nothing between steps."""
    plan, steps = compiler.Compiler().compile(pipeline), []
    run_id = datetime.datetime.now().isoformat()
    runtime_parameter_utils.substitute_runtime_parameter(plan, {constants.PIPELINE_RUN_ID_PARAMETER_NAME: run_id})
    for index, node in enumerate(plan.nodes):
        step = type(plan)()
        step.CopyFrom(plan)
        del step.nodes[index + 1 :], step.nodes[:index]
        steps.append((node.pipeline_node.node_info.id, step))
    return steps


def run_kubeflow_step(options: argparse.Namespace, beam_arguments: Sequence[str]) -> None:
    """Calls TFX's container entry point, after ours has brought the call to the form that Vertex AI gives."""
    from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_run_executor

    kubeflow_v2_run_executor.main((options, beam_arguments))

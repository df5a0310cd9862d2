"""The Evaluator of our pipeline, whose memory grows with neither the number nor the size of the records."""

import gc
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
import tensorflow_model_analysis as tfma
from tfx import components
from tfx.dsl.components.base import executor_spec
from tfx.types import artifact_utils
from tfx.utils import path_utils, proto_utils

from imagenorm.sources import tfrecord
from imagenorm.sources.examples import EVAL
from imagenorm.tfx.beam_options import BeamExecutor
from imagenorm.tfx.components.artifacts import set_blessing
from imagenorm.tfx.components.transform.batches import checked, shards
from imagenorm.tfx.internals import ExamplesToRecordBatchDecoder

_BATCH_BYTES = 4 << 20
_LEAST_WEIGHT = _BATCH_BYTES // 128  # So a batch has 128 records at most.


class EvaluatorExecutor(BeamExecutor):
    def Do(self, input_dict: Any, output_dict: Any, exec_properties: dict[str, Any]) -> None:
        """Runs TensorFlow Model Analysis on one model, and blesses it if it passes the config's thresholds."""
        config = proto_utils.json_to_proto(exec_properties["eval_config"], tfma.EvalConfig())
        trained = artifact_utils.get_single_instance(input_dict["model"])
        model = tfma.default_eval_shared_model(path_utils.serving_model_path(trained.uri), eval_config=config)
        evaluation = artifact_utils.get_single_uri(output_dict["evaluation"])
        paths = [path for artifact in input_dict["examples"] for path in shards(artifact, EVAL)]
        parts = [part for path in paths for part in tfrecord.split(path, workers=self.expected_workers())]
        with self.new_pipeline() as pipeline:
            _ = (
                pipeline
                | beam.Create(parts)
                | beam.FlatMap(_records)
                # Batches grow from one record for as long as they are quick, so a large model gets small ones.
                | beam.BatchElements(_LEAST_WEIGHT, _BATCH_BYTES, target_batch_duration_secs=1, element_size_fn=_weight)
                | beam.Map(_to_arrow)
                | tfma.ExtractEvaluateAndWriteResults(model, eval_config=config, output_path=evaluation)
            )
        blessing = artifact_utils.get_single_instance(output_dict["blessing"])
        blessing.set_string_custom_property("current_model", trained.uri)
        blessing.set_int_custom_property("current_model_id", trained.id)  # TFX finds the latest blessed model by this.
        set_blessing(blessing, is_blessed=tfma.load_validation_result(evaluation).validation_ok)


class Evaluator(components.Evaluator):
    """TFX's Evaluator with batches of bounded size. It takes one model and an `eval_config`, and reads `eval`."""

    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(EvaluatorExecutor)


def _records(part: tfrecord.Part) -> Iterator[bytes]:
    return (checked(part.path, number, record) for number, record in tfrecord.read(part))


def _weight(record: bytes) -> int:
    return max(len(record), _LEAST_WEIGHT)


def _to_arrow(records: list[bytes]) -> pa.RecordBatch:
    """Returns the parsed features beside the records themselves, which the model's signature takes."""
    gc.collect(generation=1)  # TFMA leaves each batch in a reference cycle, of too few objects to set this off.
    parsed = ExamplesToRecordBatchDecoder().DecodeBatch(records)
    stored = pa.array([[record] for record in records], pa.large_list(pa.large_binary()))
    return pa.RecordBatch.from_arrays([*parsed.columns, stored], [*parsed.schema.names, tfma.ARROW_INPUT_COLUMN])

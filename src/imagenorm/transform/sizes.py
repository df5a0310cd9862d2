"""Beam encodes dozens of batches at every step just to report their mean size. Arrays can simply tell it."""

from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf

from imagenorm.transform.combine import MeasureBundles


class _Batch:
    """The element type that selects `BatchCoder`."""


class BatchCoder(beam.coders.Coder):
    """Runners fuse these steps as a rule; one that does not still gets whole batches."""

    def encode(self, value: Any) -> bytes:
        return beam.coders.PickleCoder().encode(value)

    def decode(self, encoded: bytes) -> Any:
        return beam.coders.PickleCoder().decode(encoded)

    def estimate_size(self, value: Any) -> int:
        if isinstance(value, pa.RecordBatch):
            return value.nbytes
        return sum(np.asarray(part).nbytes for part in tf.nest.flatten(value, expand_composites=True))


beam.coders.registry.register_coder(_Batch, BatchCoder)


class _FindBatches(beam.pipeline.PipelineVisitor):
    def __init__(self) -> None:
        self.found: list[beam.PCollection] = []

    def enter_composite_transform(self, transform_node: Any) -> None:
        if isinstance(transform_node.transform, MeasureBundles):
            (batches,) = transform_node.inputs
            while isinstance(batches.producer.transform, beam.ParDo):
                self.found.append(batches)
                if batches.element_type is pa.RecordBatch:
                    break
                (batches,) = batches.producer.inputs


def estimate_without_encoding(pipeline: beam.Pipeline) -> None:
    """For the steps from the records to our analyzers. Call it last: their new type suits no further step."""
    visitor = _FindBatches()
    pipeline.visit(visitor)
    for batches in visitor.found:
        batches.element_type = _Batch

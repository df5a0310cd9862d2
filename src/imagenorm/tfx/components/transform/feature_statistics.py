"""Writes the stock Transform's five TFDV outputs. TFDV sees no pixels, so an image is only counted there."""

import dataclasses
import json
import math
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa
import tensorflow_transform as tft
from tensorflow_metadata.proto.v0 import schema_pb2, statistics_pb2
from tfx.components.transform.stats_options_util import StatsType
from tfx.utils import io_utils

from imagenorm import files
from imagenorm.errors import ImagenormError
from imagenorm.tfx.components import schemas
from imagenorm.transform.trace import Trace

# On older systems TFDV loads only after TFX.
import tensorflow_data_validation as tfdv  # isort: skip

_BEFORE = ("pre_transform_schema", "pre_transform_stats")
_AFTER = ("post_transform_schema", "post_transform_stats", "post_transform_anomalies")
OUTPUTS = (*_BEFORE, *_AFTER)
_STATISTICS_FILE, _ANOMALIES_FILE = "FeatureStats.pb", "SchemaDiff.pb"
_Updater = Callable[[StatsType, tfdv.StatsOptions], tfdv.StatsOptions]


@dataclasses.dataclass(frozen=True)
class FeatureStatistics:
    """Describes the examples on one side of the transform."""

    options: tfdv.StatsOptions
    images: dict[str, schema_pb2.Feature]
    schema_folder: str
    statistics_folder: str
    anomalies_folder: str | None = None

    @classmethod
    def before(cls, schema: schema_pb2.Schema, traced: Trace, update: _Updater, outputs: Any) -> "FeatureStatistics":
        options = _options(StatsType.PRE_TRANSFORM, schema, None, update)
        images = () if options.enable_semantic_domain_stats else traced.images  # Those are TFDV's image statistics.
        return cls(options, _only_counted(images, schema, options), *(outputs[key][0].uri for key in _BEFORE))

    @classmethod
    def after(cls, graph: str, traced: Trace, update: _Updater, outputs: Any) -> "FeatureStatistics":
        schema = tft.TFTransformOutput(graph).transformed_metadata.schema
        options = _options(StatsType.POST_TRANSFORM, schema, _vocabulary_paths(graph), update)
        images = [
            feature.name
            for feature in schema.feature
            if len(feature.shape.dim) > 1 and traced.images.keys() & traced.needs.get(feature.name, ())
        ]
        return cls(options, _only_counted(images, schema, options), *(outputs[key][0].uri for key in _AFTER))

    def add(self, label: str, streams: list[beam.PCollection]) -> None:
        """Adds the statistics of these streams of Arrow batches to their pipeline."""
        # Pixels go before `Flatten`, which holds its input on the local runner.
        blanked = [
            stream | f"DropPixels[{label}-{index}]" >> beam.Map(_without_values, list(self.images))
            for index, stream in enumerate(streams)
        ]
        counted = {name: feature.SerializeToString() for name, feature in self.images.items()}
        schema = None if self.options.schema is None else self.options.schema.SerializeToString()
        _ = (
            blanked
            | f"Flatten[{label}]" >> beam.Flatten()
            | f"Statistics[{label}]" >> tfdv.GenerateStatistics(self.options)
            | f"CountImages[{label}]" >> beam.Map(_with_image_counts, counted)
            | f"WriteStatistics[{label}]" >> beam.Map(_write, self.statistics_folder, self.anomalies_folder, schema)
        )
        if self.options.schema is not None:
            io_utils.write_pbtxt_file(os.path.join(self.schema_folder, schemas.FILE_NAME), self.options.schema)


def _options(
    stats_type: StatsType, schema: schema_pb2.Schema, vocabularies: dict[str, str] | None, update: _Updater
) -> tfdv.StatsOptions:
    """Returns the options that the stock Transform starts from, as the user's function changes them."""
    copy = schema_pb2.Schema.FromString(schema.SerializeToString())
    default = tfdv.StatsOptions(schema=copy, vocab_paths=vocabularies, experimental_use_sketch_based_topk_uniques=True)
    options = update(stats_type, default)
    if not isinstance(options, tfdv.StatsOptions):
        raise ImagenormError(f"stats_options_updater_fn returned {options!r:.80}. Return the StatsOptions.")
    if options.experimental_result_partitions != 1:
        raise ImagenormError(
            "stats_options_updater_fn: sets experimental_result_partitions, but statistics go to one file. Leave it 1."
        )
    return options


def _vocabulary_paths(graph: str) -> dict[str, str]:
    listing = os.path.join(graph, tft.TFTransformOutput.TRANSFORMED_METADATA_DIR, tft.TFTransformOutput.ASSET_MAP)
    names = json.loads(files.read_text(listing)) if files.exists(listing) else {}
    assets = os.path.join(graph, tft.TFTransformOutput.TRANSFORM_FN_DIR, "assets")
    return {key: os.path.join(assets, name) for key, name in names.items()}


def _only_counted(
    images: Collection[str], schema: schema_pb2.Schema, options: tfdv.StatsOptions
) -> dict[str, schema_pb2.Feature]:
    """Returns the images but for those that the user's options ask about, by name or by a change to their schema."""
    updated = {feature.name: feature for feature in options.schema.feature} if options.schema else {}
    named = {str(name) for name in options.feature_allowlist or ()}
    return {
        feature.name: feature
        for feature in schema.feature
        if feature.name in images and feature.name not in named and updated.get(feature.name, feature) == feature
    }


def _without_values(batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    columns = [pa.nulls(batch.num_rows) if name in names else batch.column(name) for name in batch.schema.names]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)


def _with_image_counts(measured: Any, images: Mapping[str, bytes]) -> Any:
    """Returns TFDV's statistics with each image as present in every example, so that they fit the whole schema."""
    statistics = statistics_pb2.DatasetFeatureStatisticsList.FromString(measured.SerializeToString())
    for dataset in statistics.datasets:
        for entry in (entry for entry in dataset.features if entry.path.step[0] in images):
            feature = schema_pb2.Feature.FromString(images[entry.path.step[0]])
            size, count = math.prod(axis.size for axis in feature.shape.dim), dataset.num_examples
            is_text = feature.type == schema_pb2.BYTES
            entry.Clear()
            entry.path.step.append(feature.name)
            entry.type = entry.STRING if is_text else entry.FLOAT if feature.type == schema_pb2.FLOAT else entry.INT
            common = (entry.string_stats if is_text else entry.num_stats).common_stats
            common.num_non_missing, common.tot_num_values = count, count * size
            common.min_num_values = common.max_num_values = common.avg_num_values = size
    return statistics


def _write(statistics: Any, folder: str, anomalies_folder: str | None, schema: bytes | None) -> None:
    files.write(os.path.join(folder, _STATISTICS_FILE), statistics.SerializeToString())
    if anomalies_folder and schema is not None:
        anomalies = tfdv.validate_statistics(statistics, schema_pb2.Schema.FromString(schema))
        files.write(os.path.join(anomalies_folder, _ANOMALIES_FILE), anomalies.SerializeToString())

"""The executor of `ImageTransform`, on tf.Transform's public Beam API."""

import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.metrics.metric import MetricsFilter
from tfx.proto import transform_pb2
from tfx.types import artifact_utils
from tfx.utils import proto_utils
from tfx_bsl.public import tfxio

from imagenorm import files
from imagenorm.config import Data, Feature
from imagenorm.core import conditions, storage
from imagenorm.core.statistics import Statistics
from imagenorm.data.normalizer import Normalizer
from imagenorm.errors import ImagenormError, find_input_error
from imagenorm.export.description import Description
from imagenorm.fitting.fitted import Fitted
from imagenorm.gc_freeze import ignoring_old_objects
from imagenorm.gpu import memory_on_demand
from imagenorm.graph import tracing
from imagenorm.measure import profile as profiles
from imagenorm.measure.profile import Profile
from imagenorm.sources import tfrecord
from imagenorm.sources.examples import TRAIN
from imagenorm.tfx import internals
from imagenorm.tfx.beam_options import BeamExecutor
from imagenorm.tfx.components import inputs
from imagenorm.tfx.components.transform import (
    analyzer_cache,
    batches,
    cache_aliases,
    feature_statistics,
    user_functions,
)
from imagenorm.tfx.components.transform.columns import WithColumns
from imagenorm.tfx.components.transform.description import describe, lacks_of
from imagenorm.tfx.components.transform.feature_statistics import FeatureStatistics
from imagenorm.transform.analyzer import AnalyzerTotal
from imagenorm.transform.preprocessing import Configured, Custom
from imagenorm.transform.trace import Trace, trace
from imagenorm.usercode import UserCode


@dataclasses.dataclass(frozen=True)
class _Job:
    preprocessing_fn: Callable[..., Any]
    traced: Trace
    digest: str | None  # For `cache_aliases`.
    reader: batches.ReadBatches
    adapter: tfxio.TensorAdapterConfig
    spans: dict[Any, list[tfrecord.Part]]  # By tf.Transform's key for each.
    scratch: str

    def read(self, pipeline: beam.Pipeline, label: str, parts: list[tfrecord.Part]) -> beam.PCollection:
        return pipeline | f"Parts[{label}]" >> beam.Create(parts) | f"Read[{label}]" >> beam.ParDo(self.reader)


class TransformExecutor(BeamExecutor):
    @ignoring_old_objects()
    @memory_on_demand()
    def Do(self, input_dict: Any, output_dict: Any, exec_properties: dict[str, Any]) -> None:
        """Fits the transform, and writes its graph, normalizer, description, statistics and any examples."""
        exec_properties = exec_properties | user_functions.find(exec_properties)  # Kubeflow runs no driver.
        inputs.check_format(input_dict["examples"])
        data, artifacts = Data(**json.loads(exec_properties["options"])), input_dict["examples"]
        splits = transform_pb2.SplitsConfig(
            analyze=[TRAIN], transform=artifact_utils.decode_split_names(artifacts[0].split_names)
        )
        if exec_properties.get("splits_config"):
            splits = proto_utils.json_to_proto(exec_properties["splits_config"], transform_pb2.SplitsConfig())
        inputs.check_splits(artifacts, list(splits.analyze))
        spans = [batches.shards(artifact, split) for artifact in artifacts for split in splits.analyze]
        paths = [path for span in spans for path in span]
        schema, ingested = inputs.load_schema(input_dict.get("schema"), paths), inputs.load_profile(artifacts)
        inputs.check_spacing(data, ingested)

        code = exec_properties.get(user_functions.CODE) or ""
        custom_config = exec_properties.get("custom_config") or "null"
        configured = None if code else inputs.configured_function(data, ingested, paths)
        function: Callable[..., Any] = (
            Custom(UserCode.from_json(code), user_functions.custom_config(exec_properties))
            if configured is None
            else WithColumns(configured, data.columns)
        )
        adapter = batches.adapter_config(schema)
        traced, digest = cache_aliases.trace_with_digest(function, tfxio.TensorAdapter(adapter).TypeSpecs())
        description = describe(data, configured, traced, ingested)
        graph = artifact_utils.get_single_uri(output_dict["transform_graph"])
        job = _Job(
            preprocessing_fn=function,
            traced=traced,
            digest=digest,
            reader=batches.ReadBatches(schema, traced.images, traced.decoded_bytes),
            adapter=adapter,
            spans={
                key: self._parts(shards)
                for span in spans
                for key, shards in analyzer_cache.by_key(span, code + custom_config).items()
            },
            scratch=os.path.join(graph, "scratch"),
        )

        with (
            analyzer_cache.folder(input_dict, output_dict, exec_properties, list(job.spans), job.scratch) as cache,
            _naming_bad_records(job.reader, job.spans),
        ):
            totals, records_read = self._analyze(job, graph, cache=cache)
        tft.tf_metadata.metadata_io.write_metadata(
            tft.DatasetMetadata(schema), os.path.join(graph, tft.TFTransformOutput.RAW_METADATA_DIR)
        )
        statistics = artifact_utils.get_single_instance(output_dict["statistics"])
        measured = _store_normalizer(description, traced, totals, graph, statistics.uri)
        profile = ingested and ingested.mark_decoded_differently(
            [name for name in ingested.traits if _decodes_differently(name, ingested, description)]
        )
        if profile is not None and not (measured and measured.keys() <= set(description.fitted_as.values())):
            # Whoever compares data with these statistics has decoded pixels, and not what the function made of them.
            changed = {f"{name}_changed": measured.pop(name) for name in measured.keys() - set(traced.on_decoded)}
            measured = self._measure_decoded(job, profile, description) | measured | changed
            storage.StatisticsFile(measured).save(os.path.join(graph, storage.FILE_NAME))  # For the skew check.
        if profile is not None:
            profile.save(os.path.join(statistics.uri, profiles.FILE_NAME))
        (profile or Profile()).statistics_file(measured).save(os.path.join(statistics.uri, storage.FILE_NAME))
        description.save(graph)
        statistics.set_int_custom_property(batches.RECORDS_READ, records_read)
        has_statistics = all(map(output_dict.get, feature_statistics.OUTPUTS))
        if has_statistics or output_dict.get("transformed_examples"):
            inputs.check_splits(artifacts, list(splits.transform))
            update = user_functions.options_updater(exec_properties) if has_statistics else None
            self._apply(job, graph, artifacts, list(splits.transform), outputs=output_dict, update=update)
        tf.io.gfile.rmtree(job.scratch)

    def _parts(self, paths: list[str]) -> list[tfrecord.Part]:
        workers = self.expected_workers()
        return [part for path in paths for part in tfrecord.split(path, workers=workers)]

    def _analyze(self, job: _Job, graph: str, cache: str | None) -> tuple[dict[str, bytes], int]:
        """Runs the analysis and writes the graph. Returns each analyzer's total, and how many records were read."""
        pipeline = self.new_pipeline()
        # With a deep copy, a second pass reads the files again instead of holding their records.
        with tft_beam.Context(temp_dir=job.scratch, use_deep_copy_optimization=True), tracing.recording() as calls:
            transform_fn = _add_analysis(pipeline, job, cache)
        _ = transform_fn | tft_beam.WriteTransformFn(graph)
        stored = {}
        for index, measured in enumerate(call for call in calls if isinstance(call, AnalyzerTotal)):
            stored[measured.key] = os.path.join(job.scratch, f"total-{index}")
            _ = measured.total | f"StoreTotal[{index}]" >> beam.Map(
                lambda total, path: files.write(path, total), stored[measured.key]
            )
        result = pipeline.run()
        result.wait_until_finish()
        counters = result.metrics().query(MetricsFilter().with_name(batches.RECORDS_READ))["counters"]
        records_read = sum(counter.result for counter in counters)
        return {key: files.read_bytes(path) for key, path in stored.items()}, records_read

    def _measure_decoded(self, job: _Job, profile: Profile, description: Description) -> dict[str, Statistics]:
        """Returns statistics of the decoded pixels. It reuses ingestion's, unless ingestion decodes differently."""
        measured = {k: v for k, v in profile.statistics.get(TRAIN, {}).items() if k not in profile.decoded_differently}
        images = {key: image for key, image in job.traced.images.items() if key not in measured}
        if images:
            specs = {key: Feature(image=image).normalization(image) for key, image in images.items()}
            function = Configured({key: key for key in images}, images, specs)
            traced = trace(function, tfxio.TensorAdapter(job.adapter).TypeSpecs())
            job = dataclasses.replace(job, preprocessing_fn=function, traced=traced)
            totals, _ = self._analyze(job, os.path.join(job.scratch, "decoded"), cache=None)
            fitted = _fit_features(description, traced, totals)
            measured |= {item.feature.name: item.statistics for item in fitted if item.statistics}
        return measured

    def _apply(
        self, job: _Job, graph: str, artifacts: list[Any], splits: list[str], *, outputs: Any, update: Any
    ) -> None:
        """Runs the graph over these splits, for the transformed examples and, given `update`, for TFDV's outputs."""
        written = _transformed_artifacts(outputs, artifacts, splits)
        parts = {
            (index, split): self._parts(batches.shards(artifact, split))
            for index, artifact in enumerate(artifacts)
            for split in splits
        }
        stored = tft.TFTransformOutput(graph)
        schema = stored.transformed_metadata.schema.SerializeToString()
        with _naming_bad_records(job.reader, parts), self.new_pipeline() as pipeline, tft_beam.Context(job.scratch):
            transform_fn, streams = pipeline | tft_beam.ReadTransformFn(graph), []
            for index, split in parts:
                label = f"{split}-{index}"
                transform = f"Transform[{label}]" >> tft_beam.TransformDataset(output_record_batches=True)
                records = job.read(pipeline, label, parts[index, split])
                transformed, _ = ((records, job.adapter), transform_fn) | transform
                streams.append(transformed | f"Batches[{label}]" >> beam.Keys())
                if written:
                    prefix = os.path.join(artifact_utils.get_split_uri([written[index]], split), "transformed_examples")
                    encoded = streams[-1] | f"Encode[{label}]" >> beam.FlatMap(batches.to_examples, schema)
                    _ = encoded | f"Write[{label}]" >> beam.io.WriteToTFRecord(prefix, file_name_suffix=".gz")
            if update:
                analyzed = job.read(pipeline, "analyzed", list(itertools.chain(*job.spans.values())))
                FeatureStatistics.before(stored.raw_metadata.schema, job.traced, update, outputs).add("raw", [analyzed])
                streams = streams or [pipeline | "NoSplits" >> beam.Create([])]
                FeatureStatistics.after(graph, job.traced, update, outputs).add("transformed", streams)


def _transformed_artifacts(outputs: Any, artifacts: list[Any], splits: list[str]) -> list[Any]:
    """Returns the output for each artifact of examples, if any is wanted. Several lie within the one that TFX made."""
    written = outputs.get("transformed_examples") or []
    if len(written) == 1 < len(artifacts):
        written = outputs["transformed_examples"] = artifact_utils.replicate_artifacts(written[0], len(artifacts))
    for output, artifact in zip(written, artifacts, strict=False):
        output.split_names, output.span = artifact_utils.encode_split_names(splits), artifact.span
    return written


def _add_analysis(pipeline: beam.Pipeline, job: _Job, cache: str | None) -> Any:
    """Adds the analysis to a pipeline and returns its transform function. Spans that are in `cache` are not read."""
    # A second pass cannot be cached, and with a cache it would flatten the spans, which holds their records.
    if cache is None or job.traced.reads_twice or not (job.traced.features or job.traced.analyzed):
        records = job.read(pipeline, "all", [part for parts in job.spans.values() for part in parts])
        return (records, job.adapter) | tft_beam.AnalyzeDataset(job.preprocessing_fn)
    keys, specs = list(job.spans), tfxio.TensorAdapter(job.adapter).TypeSpecs()
    cached, needed = {}, keys
    if any(files.is_folder(os.path.join(cache, key.key)) for key in keys):
        entries = internals.get_analysis_cache_entry_keys(job.preprocessing_fn, specs, keys, force_tf_compat_v1=False)
        for key in keys:
            renamed = cache_aliases.earlier_keys(os.path.join(cache, key.key), job.digest, entries)
            read = f"ReadCache[{key.key}]" >> tft_beam.analyzer_cache.ReadAnalysisCacheFromFS(cache, [key], renamed)
            if stored := (pipeline | read).get(key):
                cached[key] = stored._replace(cache_dict={renamed[old]: total for old, total in stored.items()})
        needed = internals.get_analysis_dataset_keys(
            job.preprocessing_fn, specs, keys, cached, force_tf_compat_v1=False
        )
    data = {key: job.read(pipeline, key.key, parts) if key in needed else None for key, parts in job.spans.items()}
    transform_fn, new = (data, cached, job.adapter) | tft_beam.AnalyzeDatasetWithCache(
        job.preprocessing_fn, pipeline=pipeline
    )
    for key, computed in (new or {}).items():
        cache_aliases.note(os.path.join(cache, key.key), job.digest, computed.keys())
    if new:
        _ = new | tft_beam.analyzer_cache.WriteAnalysisCacheToFS(pipeline, cache, keys)
    return transform_fn


@contextlib.contextmanager
def _naming_bad_records(reader: batches.ReadBatches, parts: dict[Any, list[tfrecord.Part]]) -> Iterator[None]:
    """Turns a failure of the Beam job in the block into an error that names the unusable records, if there are any."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        bad = [] if find_input_error(error) else reader.name_bad_records(itertools.chain(*parts.values()))
        if not bad:
            raise find_input_error(error) or error from None
        remedy = "Mend them, or read the files through ImageExampleGen with skip_bad=True."
        raise ImagenormError("\n  ".join(["These records cannot be used:", *bad]) + f"\n{remedy}") from None


def _decodes_differently(name: str, profile: Profile, description: Description) -> bool:
    """Tells whether the `preprocessing_fn` decodes a feature to other pixels than ingestion measured."""
    ingested = profile.statistics.get(TRAIN, {}).get(name)
    if ingested is None or name not in description.images:
        return False
    image = description.with_spacing(name)
    is_alike = not conditions.differences(ingested.conditions, conditions.from_image(image, profile.traits[name].sizes))
    return not (is_alike and ingested.shape == (image.pixel_channels,) and ingested.dtype == image.pixel_dtype)


def _fit_features(description: Description, traced: Trace, totals: dict[str, bytes]) -> Iterator[Fitted]:
    """Yields each traced feature, fitted to the totals that its analyzers stored."""
    for feature, passes in traced.features:
        if not all(key in totals for keys in passes for key in keys):
            continue  # Nothing that is returned depends on it, so it was never measured.
        statistics = [[storage.from_bytes(totals[key]) for key in keys] for keys in passes]
        if feature.input_step.is_measured and feature.name in description.images:
            image = description.with_spacing(feature.name)
            statistics[0][0] = statistics[0][0].measured_under(conditions.from_image(image))
        yield Fitted.of(feature, dict(zip(feature.measured_steps, statistics, strict=True)))


def _store_normalizer(
    description: Description, traced: Trace, totals: dict[str, bytes], *folders: str
) -> dict[str, Statistics]:
    """Saves the fitted normalizer into each folder, and returns the statistics that were measured for it."""
    fitted = list(_fit_features(description, traced, totals))
    for item in fitted:
        item.warn_of_fallbacks()
    lacks = lacks_of(description, traced, [item.feature.name for item in fitted])
    for folder in folders if fitted else ():
        Normalizer.of_named(fitted, lacks).save(folder)
    return {item.feature.name: item.statistics for item in fitted if item.statistics}

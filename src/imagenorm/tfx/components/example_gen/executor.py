"""Reads a source with Beam and writes its splits, as the executor of `ImageExampleGen`."""

import collections
import contextlib
import dataclasses
import functools
import json
import logging
import os
import pickle
import uuid
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tfx.types import artifact_utils
from tfx.utils import io_utils
from tqdm.auto import tqdm

from imagenorm import files
from imagenorm.config import Config
from imagenorm.distributed.chunks import profile_chunks
from imagenorm.errors import ImagenormError
from imagenorm.files import tree
from imagenorm.fitting.plan import FIRST_PATCH
from imagenorm.formats.declared_pixels import to_file
from imagenorm.gpu import memory_on_demand
from imagenorm.measure import profile as profiles
from imagenorm.measure import whole_statistics
from imagenorm.measure.profile import Profile
from imagenorm.measure.source_pass import SourcePass, profile_source
from imagenorm.resolve import TrainingData, resolve
from imagenorm.sources import audit
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.examples import EVAL, TEST, TRAIN, Chunk, Example
from imagenorm.sources.splits import Splitter, without_copies
from imagenorm.targets.cell_reader import CellReader
from imagenorm.targets.inference import without_data
from imagenorm.tfx.beam_options import BeamExecutor
from imagenorm.tfx.components import inputs, schemas, span_cache
from imagenorm.usercode.origins import own_version


def config_of(properties: dict[str, Any]) -> Config:
    return Config(data=properties["input_base"], **json.loads(properties["options"]))


def _training_data(properties: dict[str, Any]) -> TrainingData:
    """Loads the data that was handed over under this fingerprint, or else resolves it here."""
    if folder := properties.get("handover_folder"):
        with contextlib.suppress(FileNotFoundError):
            return pickle.loads(files.read_bytes(os.path.join(folder, properties.get("fingerprint", ""))))
    resolved = resolve(config_of(properties))
    # Given no task, ImageTransform assumes one from the names alone, so the same one is assumed here.
    assumed = without_data(resolved.config, resolved.catalog.features, has_labels=resolved.catalog.has_labels)
    return dataclasses.replace(resolved, config=resolved.config.replace(**assumed.keys())).for_training()


class IngestExecutor(BeamExecutor):
    @memory_on_demand()  # TensorFlow may start here, and its choice then holds for ImageTransform too.
    def Do(self, input_dict: Any, output_dict: Any, exec_properties: dict[str, Any]) -> None:
        """Writes the source's splits as TFRecords, with their profile and their schema."""
        resolved = _training_data(exec_properties)
        examples = artifact_utils.get_single_instance(output_dict["examples"])
        schema_path = os.path.join(output_dict["schema"][0].uri, schemas.FILE_NAME)
        if cache := exec_properties.get(span_cache.PROPERTY):
            profile = self._ingest_new_spans(resolved, examples.uri, schema_path, os.path.join(cache, "examples"))
        else:
            profile = self._ingest(resolved, examples.uri, schema_path)
        examples.split_names = artifact_utils.encode_split_names([s for s in (TRAIN, EVAL, TEST) if profile.used[s]])
        examples.span = int(exec_properties["span"])
        examples.set_string_custom_property("payload_format", "FORMAT_TF_EXAMPLE")
        examples.set_string_custom_property("file_format", "tfrecords_gzip")

    def _ingest_new_spans(self, resolved: TrainingData, folder: str, schema_path: str, cache: str) -> Profile:
        """Ingests each span alone, as `imagenorm run` does, or takes it from the cache. Returns the merged profile.

        Each span's profile stays in a folder of its own, and its shards have its key in their names.
        """
        _remove_folders(folder, ("Split-", inputs.SPAN_FOLDER))  # Of an attempt that failed.
        keys, total = [], Profile(warnings=resolved.catalog.warnings)
        options = {key: value for key, value in resolved.config.given().items() if key != "spans"}
        for number, (location, _) in resolved.catalog.span_listings.items():
            config = Config(**options | {"data": location})
            span = dataclasses.replace(resolved, config=config, catalog=resolved.catalog.of_span(number))
            key, part = span_cache.key_of(own_version(), span.fingerprint), f"{folder}/{inputs.SPAN_FOLDER}{number}"
            is_cached = span_cache.restore(cache, key, part)
            logging.getLogger("imagenorm").info("Span %d: %s", number, "cached" if is_cached else "reading")
            if not is_cached:
                self._ingest(span, part, os.path.join(part, schemas.FILE_NAME))
                span_cache.store(cache, key, part)
            for split, shard in (name.split("/") for name in tree.file_names(part) if name.startswith("Split-")):
                files.make_folder(os.path.join(folder, split))
                tf.io.gfile.rename(f"{part}/{split}/{shard}", f"{folder}/{split}/span-{number}-{key}-{shard}")
            keys.append(key)
            total = total.merge(Profile.load(os.path.join(part, profiles.FILE_NAME)))
        total.save(os.path.join(folder, profiles.FILE_NAME))
        files.write(schema_path, files.read_bytes(os.path.join(part, schemas.FILE_NAME)))
        span_cache.keep_only(cache, keys)
        return total

    def _ingest(self, resolved: TrainingData, folder: str, schema_path: str) -> Profile:
        """Writes the data's splits and its profile into `folder`, and its schema. Returns the profile."""
        data, cells = resolved.config, resolved.cell_reader
        catalog, splitter = resolved.division
        splitter = without_copies(catalog, splitter)

        def run_pass(source_pass: SourcePass) -> Profile:
            with tqdm(desc="Reading", total=catalog.listing.expected, unit=" images", disable=None, leave=False) as bar:
                return self._write_shards(catalog, source_pass, splitter, cells, folder, bar)

        source_pass = SourcePass(resolved.features, for_pipeline=True, with_details=True)
        if data.patch:
            source_pass = source_pass.in_pieces(data.patch, catalog.chunks)
        source_pass, profile = profile_source(source_pass, catalog, run_pass)
        profile.check(data.data, skip_bad=data.skip_bad, max_bad_share=data.max_bad_share)
        if splitter.by_hash and not (profile.used[TRAIN] and profile.used[EVAL]):
            # Every image of one side may have proved unreadable.
            splitter = without_copies(catalog, splitter.with_both_sides(*profile.fractions))
            _, profile = profile_source(source_pass, catalog, run_pass)
        if not (profile.used[TRAIN] and profile.used[EVAL]):
            raise ImagenormError(
                f"{data.data}: has {profile.used[TRAIN]} images to train on and {profile.used[EVAL]} to evaluate. "
                "Each needs at least one."
            )

        profile.warnings = list(dict.fromkeys(resolved.catalog.warnings + audit.of_leaks(splitter.leaks)))
        profile.copies = splitter.copies
        if data.patch:
            profile.wholes, profile.pieces = source_pass.wholes, source_pass.images
            profile.carried = whole_statistics.describe(source_pass.adaptive, source_pass.wholes)
        elif data.spacing:
            profile.wholes = source_pass.images
        profile.save(os.path.join(folder, profiles.FILE_NAME))
        lengths = {key: len(record["numbers"]) for key, record in profile.carried.items()}
        lengths |= {FIRST_PATCH: 1} if lengths else {}
        schema = schemas.of_examples(dict.fromkeys(catalog.features, "string") | cells.dtypes, lengths)
        io_utils.write_pbtxt_file(schema_path, schema)
        return profile

    def _write_shards(
        self, catalog: Catalog, source_pass: SourcePass, splitter: Splitter, cells: CellReader, folder: str, bar: tqdm
    ) -> Profile:
        """Runs one Beam pass that replaces the shards in `folder`, and returns the merged profile."""
        _remove_folders(folder, ("Split-",))  # Of an earlier pass.
        scratch = os.path.join(folder, "scratch")
        files.make_folder(scratch)
        write = functools.partial(_write_chunk, source_pass, splitter, cells, folder)
        profile = profile_chunks(self.new_pipeline(), catalog, write, scratch, bar)
        tf.io.gfile.rmtree(scratch)
        return profile


def _remove_folders(parent: str, prefixes: tuple[str, ...]) -> None:
    for name in tf.io.gfile.listdir(parent) if files.is_folder(parent) else ():
        if name.startswith(prefixes):
            tf.io.gfile.rmtree(os.path.join(parent, name))


def _write_chunk(
    source_pass: SourcePass, splitter: Splitter, cells: CellReader, folder: str, index: int, span: str, chunk: Chunk
) -> Iterator[Profile]:
    """Measures one chunk of a source, writes its usable examples to a shard of each split, and yields its profiles."""
    writers = {}
    with contextlib.ExitStack() as shards:
        items = map(splitter.assign, splitter.kept(source_pass.read([chunk]), span))
        for good, profile in source_pass.run(map(cells.check, items)):
            for example in good:
                if example.split not in writers:
                    writers[example.split] = shards.enter_context(_shard(folder, example.split or TRAIN, index))
                writers[example.split].write(_serialize(example, source_pass, cells))
            profile.classes = {
                split: cells.count_labels([e for e in good if e.split == split]) for split in profile.used
            }
            profile.labels = sum(profile.classes.values(), collections.Counter())
            fractions = [splitter.fraction(example) for example in good]
            profile.fractions = min(fractions, default=1.0), max(fractions, default=0.0)
            yield profile


@contextlib.contextmanager
def _shard(folder: str, split: str, index: int) -> Iterator[tf.io.TFRecordWriter]:
    """Opens a shard that is named by its chunk and appears when whole, so a retried bundle adds nothing twice."""
    partial = os.path.join(folder, "scratch", uuid.uuid4().hex)
    # TFX expects gzip, but images hardly shrink.
    with tf.io.TFRecordWriter(partial, tf.io.TFRecordOptions("GZIP", compression_level=0)) as writer:
        yield writer
    files.make_folder(os.path.join(folder, f"Split-{split}"))
    tf.io.gfile.rename(partial, os.path.join(folder, f"Split-{split}", f"data_tfrecord-{index:05d}.gz"), overwrite=True)


def _serialize(example: Example, source_pass: SourcePass, cells: CellReader) -> bytes:
    record = tf.train.Example()
    for name, image in example.values.items():
        # Arrays carry their shape, since another span may have another.
        stored = to_file(image, source_pass.images[name], self_describing=True)
        record.features.feature[name].bytes_list.value.append(stored)
    for key, value in cells.read(example).items():
        if isinstance(value, str | list):
            text = value if isinstance(value, str) else "\n".join(value)
            record.features.feature[key].bytes_list.value.append(text.encode("utf-8", "backslashreplace"))
        else:
            record.features.feature[key].float_list.value.append(value)
    for key, numbers in example.carried.items():
        record.features.feature[key].float_list.value.extend(numbers)
    return record.SerializeToString()

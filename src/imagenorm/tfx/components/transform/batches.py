"""Streams TFRecords as small Arrow batches. The stock source would hold them all on the local runner."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx.types import artifact_utils
from tfx_bsl.public import tfxio

from imagenorm import files
from imagenorm.config import SOURCE
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.graph.decode import decode_masked
from imagenorm.measure.decoding import BATCH_EXAMPLES, decoded_bytes, groups
from imagenorm.measure.profile import NAMED_FILES
from imagenorm.sources import tfrecord
from imagenorm.tfx.internals import ExamplesToRecordBatchDecoder, RecordBatchToExamplesEncoder
from imagenorm.threads import map_ahead

RECORDS_READ = "records_read"
_STORED_BYTES = 8 << 20  # Records are copied several times, which is faster in small pieces.
_DECODED_BYTES = 28 << 20  # The graph costs milliseconds a call; over 32 MB, glibc maps fresh pages for each batch.


def shards(examples: Any, split: str) -> list[str]:
    folder = artifact_utils.get_split_uri([examples], split)
    return [os.path.join(folder, name) for name, is_folder in files.list_folder(folder) if not is_folder]


def checked(path: str, number: int, record: bytes | None) -> bytes:
    """Returns a record that `tfrecord.read` gave, and raises if its checksum was wrong."""
    if record is None:
        raise ImagenormError(f"{path}, record {number}: its checksum is wrong. Copy or write the file again.")
    return record


def adapter_config(schema: schema_pb2.Schema) -> tfxio.TensorAdapterConfig:
    return tfxio.TFExampleBeamRecord("tfrecords", ["imagenorm"], schema).TensorAdapterConfig()


def to_examples(transformed: pa.RecordBatch, schema: bytes) -> list[bytes]:
    return RecordBatchToExamplesEncoder(schema_pb2.Schema.FromString(schema)).encode(transformed)


class NumberedRecords(NamedTuple):
    path: str
    numbers: list[int]
    records: pa.RecordBatch

    def name(self, row: int) -> str:
        where = f"{self.path}, record {self.numbers[row]}"
        sources = self.records.column(SOURCE)[row].as_py() if SOURCE in self.records.schema.names else None
        if sources and isinstance(sources[0], bytes):
            return f"{where} ({sources[0].decode(errors='replace')})"
        return where


class ReadBatches(beam.DoFn):
    """Reads `tfrecord.Part`s as Arrow batches that are bounded by both their stored and their decoded size."""

    def __init__(self, schema: schema_pb2.Schema, images: Mapping[str, Image], example_bytes: int) -> None:
        self._schema, self._images = schema.SerializeToString(), dict(images)
        self._size = max(1, min(BATCH_EXAMPLES, _DECODED_BYTES // example_bytes))
        self._required = sorted({*images, *(feature.name for feature in schema.feature if feature.HasField("shape"))})

    def process(self, part: tfrecord.Part) -> Iterator[pa.RecordBatch]:
        for batch in self._batches(part):
            beam.metrics.Metrics.counter("imagenorm", RECORDS_READ).inc(len(batch.numbers))
            yield batch.records

    def _batches(self, part: tfrecord.Part) -> Iterator[NumberedRecords]:
        stored = groups(tfrecord.read(part), lambda numbered: len(numbered[1] or b""), _STORED_BYTES, self._size)
        for batch in map_ahead(functools.partial(self._parse, part.path), map(dict, stored)):
            yield from self._split_by_decoded_size(batch)

    def _split_by_decoded_size(self, batch: NumberedRecords) -> Iterator[NumberedRecords]:
        """Splits a batch further if its images keep their own sizes, which only their headers tell."""
        sizes = [0] * len(batch.numbers)
        for key, image in self._images.items():
            if not (image.size or image.shape):
                for row, values in enumerate(batch.records.column(key).to_pylist()):
                    sizes[row] += sum(decoded_bytes(value, image) for value in values if isinstance(value, bytes))
        for rows in groups(range(len(sizes)), lambda row: sizes[row], _DECODED_BYTES):
            start, stop = rows[0], rows[-1] + 1
            yield NumberedRecords(batch.path, batch.numbers[start:stop], batch.records[start:stop])

    def _parse(self, path: str, records: dict[int, bytes | None]) -> NumberedRecords:
        """Parses records, given by their numbers, and raises with the number of one that is damaged or incomplete."""
        intact = [checked(path, number, record) for number, record in records.items()]
        decoder = ExamplesToRecordBatchDecoder(self._schema)
        try:
            batch = NumberedRecords(path, list(records), decoder.DecodeBatch(intact))
        except RuntimeError as error:
            if len(records) > 1:
                for number, record in records.items():
                    self._parse(path, {number: record})
            raise ImagenormError(
                f"{path}, record {next(iter(records))}: is not a tf.Example of this schema ({error})."
            ) from None
        for key in self._required:
            lengths = pc.list_value_length(batch.records.column(key)).fill_null(0).to_numpy()
            if not lengths.all():
                raise ImagenormError(
                    f"{batch.name(int(lengths.argmin()))}: lacks the feature {key!r}. Mend the record, or read the "
                    "files through ImageExampleGen with skip_bad=True."
                )
        return batch

    def name_bad_records(self, parts: Iterable[tfrecord.Part]) -> list[str]:
        """Lists the first unusable records with reasons, since tf.Transform reports a failure for a whole batch."""
        adapter = tfxio.TensorAdapter(adapter_config(schema_pb2.Schema.FromString(self._schema)))

        def problem(records: pa.RecordBatch) -> str | None:
            try:
                tensors = adapter.ToBatchTensors(records, produce_eager_tensors=True)
                for key, image in self._images.items():
                    decode_masked(tensors[key], image)
            except ValueError as error:
                return str(error).splitlines()[0]
            return None

        messages: list[str] = []
        for batch in (batch for part in parts for batch in self._batches(part)):
            if batch_problem := problem(batch.records):
                by_row = {row: problem(batch.records.slice(row, 1)) for row in range(len(batch.numbers))}
                messages += [f"{batch.name(row)}: {reason}" for row, reason in by_row.items() if reason] or [
                    f"{batch.name(0)} onwards: {batch_problem}"
                ]
            if len(messages) >= NAMED_FILES:
                break
        return messages[:NAMED_FILES]

"""Reads examples that are JPEG, PNG, GIF, BMP or WebP files on a disk, with stock operations alone.

The headers are read once, in Python. So the graph needs neither the decoder's parser nor the branches of formats
that do not occur, which would cost time for each file and for each epoch.
"""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from imagenorm import files
from imagenorm.core.masked import kind_for
from imagenorm.core.options import Image
from imagenorm.feed.order import Reader, no_autograph
from imagenorm.feed.rows import Listed, Row
from imagenorm.formats import photo_headers, photos
from imagenorm.formats.encoded import NeedsGraph
from imagenorm.formats.photo_structure import Encoding, Headers
from imagenorm.formats.pixels import Unreadable
from imagenorm.gpu import on_cpu
from imagenorm.graph.batches import decode_photo
from imagenorm.measure import decoding
from imagenorm.measure.source_pass import SourcePass
from imagenorm.sources.examples import Example
from imagenorm.threads import core_count

_FAILED = (
    ": cannot be decoded, or has changed since the dataset was made. `imagenorm stats` says what is wrong with a file. "
    "Mend it or pass skip_bad=True, and call imagenorm.dataset again."
)


class Photo(NamedTuple):
    """A file's header, and a digest of the `length` bytes that it was read from."""

    path: str
    header: Headers
    length: int
    digest: int


def read_headers(listed: Listed, rows: Sequence[Row]) -> tuple[SourcePass, dict[str, Photo]]:
    """Returns the pass with every example's headers, and by path the photographs that `rows` lie in.

    Of other examples it reads only as much as inferring the options takes.
    """
    source_pass, own, found = listed.source_pass, {id(row.chunk) for row in rows}, dict[str, Photo]()
    declared = source_pass.declared.values()
    is_settled = all(image.size and image.channels and (image.dtype or image.depth) for image in declared)
    has_size = all(image.size for image in declared)
    is_resampled = any(image.spacing for image in declared)

    def opened(row: Row) -> Iterator[tuple[Example, Mapping[str, str]]]:
        """Yields the example with enough of its files for their headers, and the paths that the graph may read."""
        entry, is_own = row.entry, id(row.chunk) in own
        paths = entry.paths if entry and not (entry.channels or entry.series or is_resampled) else {}
        heads = _heads(paths, complete=is_own or not has_size)  # A PNG may state its orientation after its pixels.
        for item in [Example(row.source, None, None, dict(heads))] if heads else source_pass.read([row.chunk]):
            if isinstance(item, Example):
                yield item, paths if is_own and all(map(files.is_local, paths.values())) else {}

    def examples() -> Iterator[Example]:
        wanted = (row for row in listed.unopened if id(row.chunk) in own or not is_settled)
        for group in decoding.groups(itertools.chain.from_iterable(map(opened, wanted)), lambda pair: pair[0].size):
            values = ((path, example.values[name]) for example, paths in group for name, path in paths.items())
            starts = {path: value for path, value in values if isinstance(value, bytes)}
            digests = _digest(list(starts.values())).numpy().tolist() if starts else []
            for (path, start), digest in zip(starts.items(), digests, strict=True):
                found[path] = Photo(path, photo_headers.read_header(start), len(start), digest)
            yield from (example for example, _ in group)

    return source_pass.with_headers_of(examples()), found


def _heads(paths: Mapping[str, str], *, complete: bool) -> dict[str, bytes]:
    """Returns the start of each feature's file, or nothing if that does not suffice for one of them."""
    heads = {}
    for name, path in paths.items():
        try:
            with files.open_binary(path, buffered=False) as file:
                heads[name] = photo_headers.read_head(file)
        except OSError:
            return {}
        if not photo_headers.holds_header(heads[name], with_orientation=complete):
            return {}
    return heads


def _digest(contents: Any) -> tf.Tensor:
    with on_cpu():
        return tf.strings.to_hash_bucket_fast(contents, 2**63 - 1)


def reader(rows: Sequence[Row], found: Mapping[str, Photo], images: Mapping[str, Image]) -> Reader | None:
    """Returns the reader of these rows, or None unless each of their files is a photograph that the graph decodes."""
    columns: dict[str, list[Photo]] = {}
    for name, image in images.items():
        paths = [row.entry.paths[name] if row.entry else "" for row in rows]
        if image.masked or image.shape or not all(path in found for path in paths):
            return None
        columns[name] = [found[path] for path in paths]
        if not all(_graph_decodes(header, image) for header in {photo.header for photo in columns[name]}):
            return None
    decoders = {name: _decoder(column, images[name]) for name, column in columns.items()}
    sources = tf.constant([row.source.encode(errors="backslashreplace") for row in rows])

    def read(order: tf.Tensor) -> tf.data.Dataset:
        @no_autograph
        def decode(place: tf.Tensor) -> Any:
            return place, {name: decoder(tf.gather(order, place)) for name, decoder in decoders.items()}

        @no_autograph
        def check(place: tf.Tensor, decoded: Any) -> Any:
            number = tf.gather(order, place)
            message = tf.strings.join([tf.gather(sources, number), _FAILED])
            with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.equal(place, decoded[0]), data=[message])]):
                return tf.identity(number), decoded[1]

        # A decoder's error names no file. So it is dropped, and the gap that it leaves raises an error that does.
        decoded = tf.data.Dataset.range(len(rows)).map(decode, num_parallel_calls=2 * core_count()).ignore_errors()
        blank = tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), decoded.element_spec[1])
        end = tf.data.Dataset.from_tensors((np.int64(-1), blank))
        return tf.data.Dataset.zip(tf.data.Dataset.range(len(rows)), decoded.concatenate(end)).map(check)

    return read


def _graph_decodes(header: Headers, image: Image) -> bool:
    try:
        photos.decoder_for(header, image)
    except (Unreadable, NeedsGraph):
        return False
    return not photos.is_foreign(header, image)


def _decoder(column: list[Photo], image: Image) -> Any:
    """Returns a function that reads and decodes one feature of the example with a given number."""
    paths = tf.constant([os.fsencode(photo.path.removeprefix("file://")) for photo in column])
    fields = np.array([(photo.length, photo.digest, *photo.header) for photo in column], np.int64).T
    # TensorFlow removes the branches that depend on a field that all files share.
    tables = [tf.constant(values) if (values != values[0]).any() else values[0] for values in fields]
    kinds = sorted({Encoding(photo.header.format) for photo in column})
    image = image.replace(exif=image.exif and any(photo.header.orientation > 1 for photo in column))

    def decode(number: tf.Tensor) -> Any:
        length, digest, *header = (tf.gather(x, number) if tf.is_tensor(x) else tf.constant(x) for x in tables)
        content = tf.io.read_file(tf.gather(paths, number))
        is_unchanged = tf.equal(_digest(tf.strings.substr(content, np.int64(0), length)), digest)
        with tf.control_dependencies([tf.raw_ops.Assert(condition=is_unchanged, data=[number])]):
            decoded = decode_photo(tf.identity(content), Headers(*header), image, kinds)
        kind = kind_for(image)
        return kind(*decoded) if kind else decoded.pixels

    return decode

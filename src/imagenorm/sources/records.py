"""Reads tf.Example records that hold encoded files, raw bytes, serialized tensors, or lists of numbers."""

import contextlib
import dataclasses
import functools
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from imagenorm.config import Data
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.formats import recognition, stacks, stored_arrays
from imagenorm.formats.pixels import Pixels, Unreadable
from imagenorm.sources import labels, tfds, tfrecord
from imagenorm.sources.examples import TRAIN, Example, RowChunk, Skipped
from imagenorm.sources.location import FoundFile, Location
from imagenorm.sources.protocol import Listing

_LABEL_KEYS = ("label", "labels", "class", "image/class/text", "image/class/label")
_SIDE_KEYS = (("height", "rows"), ("width", "cols"), ("depth", "channels"))
_SHORTEST_IMAGE = 16  # Values in a list. Shorter ones are boxes or labels, unless the shape says otherwise.


@dataclasses.dataclass(frozen=True)
class RecordChunk(RowChunk):
    part: tfrecord.Part
    class_names: dict[str, list[str]]  # By the key of each feature that holds a class's number.
    is_indexed = False

    def read(self, images: Mapping[str, Image]) -> Iterator[Example | Skipped]:
        keys = {name: key for name, key in self.image_keys.items() if name in images}
        try:
            for index, record in tfrecord.read(self.part):
                source = f"{self.name}, record {index}"
                try:
                    row = _parse(record)
                    values = {name: _read_image(row, key, images[name]) for name, key in keys.items()}
                    yield self.example(source, functools.partial(_cell, row, self.class_names), values)
                except Unreadable as problem:
                    yield Skipped(source, str(problem))
        except tfrecord.Damaged as damage:
            if self.part.stripe == 0:
                yield Skipped(f"{self.name}, record {damage.record}", damage.reason)


def fits(file: FoundFile, location: Location) -> bool:
    if ".tfrec" in os.path.basename(file.path).lower() and file.extension not in ("json", "txt", "idx", "index"):
        return True
    head = location.head(file)
    if not head.startswith(tfrecord.GZIP) or tfrecord.starts_with_record(head):
        return tfrecord.starts_with_record(head)
    try:
        start = zlib.decompressobj(31).decompress(head, 12)
    except zlib.error:
        return True
    return len(start) < 12 or tfrecord.starts_with_record(start)  # An empty shard, or one that was cut off.


def list_files(found: list[FoundFile], location: Location) -> Listing:
    found = tfds.with_splits(found, location.name)
    parts = chunks([(file.source, file.path, file.split) for file in found], location.data)
    first = parts[0]
    columns = [*(first.labels.columns if first.labels else ()), *first.columns]
    notes = [f"The {name} is the feature {key}." for name, key in first.image_keys.items()]
    return Listing(parts, list(first.image_keys), {file.split for file in found}, first.labels, columns, notes=notes)


def chunks(paths: list[tuple[str, str, str | None]], data: Data) -> list[RecordChunk]:
    """Builds the chunks from each file's name, path and split."""
    leading = [path for _, path, split in sorted(paths, key=lambda item: item[2] != TRAIN)]
    records = list(_first_records(leading))
    keys, label_key = _find_keys(leading, records, data)
    class_names = tfds.class_names(os.path.dirname(leading[0])) if leading else {}
    label_key = label_key or (next(iter(class_names)) if len(class_names) == 1 else None)
    form = None
    if label_key:
        values = [_cell(one, {}, label_key) for one in records]
        form = labels.of_values("feature", label_key, values)
        form = form._replace(form="class") if form.form == "single" and label_key in class_names else form
        may_be_amounts = data.task == "regress" or any(isinstance(value, int) and value < -1 for value in values)
        if form.form == "single" and not data.label and not may_be_amounts:
            class_names[label_key] = []  # So -1 means no label.
    sides = {prefix + name for names in _SIDE_KEYS for name in names for prefix in ("", "image/")}
    others = sorted({key for one in records for key in one} - {*keys.values(), label_key} - sides)
    columns = tuple(key for key in others if all(_is_short(_values(one, key)) for one in records))
    return [
        RecordChunk(path, name, split, keys, label_key, form, columns, part, class_names)
        for name, path, split in paths
        for part in tfrecord.split(path)
    ]


def _is_short(values: Any) -> bool:
    return len(values) <= 1 and not any(isinstance(v, bytes) and (len(v) > 256 or b"\0" in v) for v in values)


def _parse(record: bytes | None) -> Mapping[str, Any]:
    import tensorflow as tf  # Only when there are records to parse, since it takes seconds.
    from google.protobuf.message import DecodeError

    if record is None:
        raise Unreadable("its checksum is wrong")
    try:
        return tf.train.Example.FromString(record).features.feature
    except DecodeError:
        raise Unreadable("it is not a tf.Example") from None


def _values(row: Mapping[str, Any], key: str) -> Any:
    kind = row[key].WhichOneof("kind") if key in row else None
    return getattr(row[key], kind).value if kind else []


def _first_records(paths: list[str], count: int = 16) -> Iterator[Mapping[str, Any]]:
    for path in paths:
        with contextlib.suppress(tfrecord.Damaged):
            for _, record in tfrecord.read(tfrecord.Part(path, length=count)):
                with contextlib.suppress(Unreadable):
                    yield _parse(record)
                    count -= 1
        if count <= 0:
            return


def _find_keys(paths: list[str], records: list[Mapping[str, Any]], data: Data) -> tuple[dict[str, str], str | None]:
    """Returns each image feature's key in the records, and the label's key or None."""
    present = sorted({key for row in records for key in row})
    keys = {}
    for name, feature in data.described().items():
        key = feature.source_name or (name if len(data.features) > 1 else None)
        if not records:  # Reading them will report the problem.
            key = key or name
        elif key is None:
            image = feature.stored_as()
            candidates = sorted(
                {k for row in records for k in row if _may_be_image(_values(row, k), row, image)}
                - {data.label, *_LABEL_KEYS}
            )
            if len(candidates) != 1:
                raise ImagenormError(
                    f"{paths[0]}: {'several features may be' if candidates else 'no feature looks like'} the image, "
                    f"among {', '.join(candidates or present)}. Name it with --key (in a config, `source`); "
                    "for bare pixels also give --shape and --dtype."
                )
            key = candidates[0]
        elif key not in present:
            raise ImagenormError(f"{paths[0]}: has no feature {key!r}. {suggestion(key, present)}")
        keys[name] = key
    if data.label and records and data.label not in present:
        raise ImagenormError(
            f"{paths[0]}: has no feature {data.label!r} for the label. {suggestion(data.label, present)}"
        )
    named = [key for key in _LABEL_KEYS if key not in keys.values() and any(_values(one, key) for one in records)]
    named.sort(key=lambda key: not any(len(_values(one, key)) == 1 for one in records))
    return keys, data.label or next(iter(named), None)


def _may_be_image(values: Any, row: Mapping[str, Any], image: Image) -> bool:
    shape = image.shape or _declared_shape(row)
    if len(values) == 1 and isinstance(values[0], bytes):
        stored = values[0]
        fits = shape is not None and len(stored) in [math.prod(shape) * size for size in (1, 2, 4, 8, 16)]
        return fits or recognition.is_encoded_image(stored) or stored_arrays.parse(stored) is not None
    return len(values) == math.prod(shape) if shape else len(values) >= _SHORTEST_IMAGE


def _declared_shape(row: Mapping[str, Any]) -> tuple[int, ...] | None:
    sides: list[Any] = []
    for names in _SIDE_KEYS:
        listed = [_values(row, prefix + name) for name in names for prefix in ("", "image/")]
        sides.append(next((values[0] for values in listed if len(values) == 1 and isinstance(values[0], int)), None))
    shape = tuple(side for side in sides if side)
    return shape if sides[0] and sides[1] and min(shape) > 0 else None


def _read_image(row: Mapping[str, Any], key: str, image: Image) -> bytes | Pixels:
    """Returns the image under a record's `key`: an encoded file, a serialized tensor, or bare pixels."""
    values = _values(row, key)
    if not values:
        raise Unreadable(f"it lacks the feature {key!r}")
    shape = image.shape or _declared_shape(row)
    if isinstance(values[0], bytes):
        if len(values) > 1:
            raise Unreadable(f"{key!r} holds {len(values)} values, not one image")
        stored, dtype = values[0], np.dtype(image.pixel_dtype).newbyteorder("<")
        is_raw = shape is not None and len(stored) == math.prod(shape) * dtype.itemsize
        if not (is_raw and image.shape) and recognition.is_encoded_image(stored):
            return stacks.only_image(stored, image)
        tensor = None if is_raw else stored_arrays.parse(stored)
        if tensor is not None:
            return stacks.only(Pixels(tensor, "tensor"), image)
        if shape is None:
            return stored  # The decoder will report the problem.
        if not is_raw:
            raise Unreadable(
                f"{key!r} has {len(stored)} bytes, which is not {dtype.name} of shape {shape}; set shape and dtype"
            )
        flat = np.frombuffer(stored, dtype)
    else:
        flat = np.array(values, np.float32 if isinstance(values[0], float) else np.int64)
        if shape is None:
            raise ImagenormError(f"{key!r} is a list of {flat.size} numbers. Give its shape, as in --shape 28x28x1.")
        if flat.size != math.prod(shape):
            raise Unreadable(f"{key!r} has {flat.size} values, which is not shape {shape}")
    return stacks.only(
        Pixels(flat.reshape(shape or ()), "raw"),
        image.replace(layout=image.stored_layout if image.shape else "HWC"[: len(shape or ())]),
    )


def _cell(row: Mapping[str, Any], class_names: Mapping[str, list[str]], key: str) -> Any:
    values = list(_values(row, key))
    return labels.class_of(values if len(values) > 1 else next(iter(values), None), class_names.get(key))

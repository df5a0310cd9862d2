"""The stored form of statistics: strict JSON, with large arrays in an .npz beside it (docs/api.md)."""

import base64
import dataclasses
import enum
import hashlib
import io
import json
import math
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from imagenorm import files
from imagenorm.core.accumulator import named
from imagenorm.core.histogram import Histogram
from imagenorm.core.moments import Array, FloatMoments, IntegerMoments, Moments
from imagenorm.core.statistics import Statistics
from imagenorm.errors import ImagenormError
from imagenorm.files import destinations

FORMAT = 1
NORMALIZER_FORMAT = 2  # For a normalizer with a chain, or one that is only part of a transform graph.
FILE_NAME = "statistics.json"
_READABLE = ("count", "excluded", "sum", "mean", "variance", "std", "min", "max")
_INLINE_VALUES = 1024
_MAX_HISTOGRAM_BYTES = 16 << 16  # An int64 key and count for each 16-bit level.
_DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, RecursionError,
           EOFError, zlib.error, zipfile.BadZipFile)  # fmt: skip


class Document(enum.Enum):
    """A kind of JSON file: a key that only it has, what to call it, and how to use it."""

    STATISTICS = "features", "a statistics file", "Give it to `imagenorm stats`, or load a run's output folder"
    NORMALIZER = "normalizer", "a saved normalizer", "Read it with `imagenorm.load`"
    PROFILE = "surveys", "the profile of a run", "Give the run's output folder"
    DESCRIPTION = "needs", "the description of a transform graph", "Give the graph's folder to `imagenorm.load`"
    SCORES = "trivial", "the scores of a run", "Give the run's output folder"

    def __init__(self, key: str, title: str, use: str) -> None:
        self.key, self.title, self.use = key, title, use
        signature = rb'(?s)\A\{\s*"format": \d+,.*?\n "%b": ' % key.encode()
        self.kind = destinations.Kind(title, (".json",), signature)


class Arrays:
    """Converts arrays to JSON values and back. Large ones go into the dict `outside`, if there is one."""

    def __init__(self, outside: dict[str, Array] | None = None) -> None:
        self.outside = outside

    def write(self, array: Any) -> Any:
        array = np.atleast_1d(array)
        if array.dtype.kind == "c":
            return {"real": self.write(array.real), "imag": self.write(array.imag)}
        if self.outside is not None and array.size > _INLINE_VALUES:
            key = str(len(self.outside))
            self.outside[key] = _without_objects(array)
            return {"npz": key}
        if array.dtype == object:  # As text, since many JSON readers round long integers.
            return array.astype(str).tolist()
        return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()

    def read(self, value: Any, dtype: Any, shape: tuple[int, ...]) -> Array:
        if isinstance(value, dict) and "real" in value:
            return self.read(value["real"], dtype, shape) + 1j * self.read(value["imag"], dtype, shape)
        array = (self.outside or {})[value["npz"]] if isinstance(value, dict) else value
        if dtype is object:
            return np.array([int(item) for item in np.ravel(array)], object).reshape(shape)
        return np.array(array, dtype).reshape(shape)


def _without_objects(array: Array) -> Array:
    """Converts Python integers to int64, or to text if they are too long, since an .npz holds no objects."""
    if array.dtype != object:
        return array
    try:
        return array.astype(np.int64)
    except OverflowError:
        return array.astype(bytes)


def encode(statistics: Statistics, arrays: Arrays, *, readable: bool = True) -> dict[str, Any]:
    """Returns the JSON form of statistics. `readable` adds derived values, such as the mean, for people."""
    entry: dict[str, Any] = {name: getattr(statistics, name) for name in ("images", "per", "layout", "dtype")}
    entry["shape"] = list(statistics.shape)
    entry |= {
        name: arrays.write(getattr(statistics, name))
        for name in (_READABLE if readable else ("excluded", "min", "max"))
    }
    if readable and statistics.per != "pixel":
        entry |= {name: np.flatnonzero(getattr(statistics, name)).tolist() for name in ("constant", "empty")}
    state = entry["state"] = {"moments": _encode_moments(statistics.moments, arrays)}
    if statistics.cross_moments is not None:
        state["cross"] = _encode_moments(statistics.cross_moments, arrays)
    if statistics.histograms is not None:
        state["histograms"] = [_encode_histogram(histogram) for histogram in statistics.histograms]
    if statistics.samples is not None:
        state["samples"] = arrays.write(np.concatenate(statistics.samples))
    if statistics.conditions:
        entry["measured_with"] = dict(statistics.conditions)
    if statistics.groups:
        entry["groups"] = {name: encode(group, arrays, readable=readable) for name, group in statistics.groups.items()}
    return entry


def decode(entry: Mapping[str, Any], arrays: Arrays) -> Statistics:
    """Rebuilds statistics from the JSON that `encode` gave. Raises ValueError if its parts disagree."""
    shape, state = tuple(int(side) for side in entry["shape"]), entry["state"]
    cells = math.prod(shape)
    low, high = (arrays.read(entry[name], np.float64, (cells,)) for name in ("min", "max"))
    histograms = tuple(map(_decode_histogram, state["histograms"])) if "histograms" in state else None
    moments = _decode_moments(state["moments"], arrays, (cells,))
    if histograms is not None and [h.counts.sum() for h in histograms] != moments.count.tolist():
        raise ValueError("the histograms disagree with the counts")
    if entry["per"] not in ("channel", "pixel", "global") or (moments.count < 0).any():
        raise ValueError("per or count is impossible")
    return Statistics(
        per=entry["per"],
        layout=str(entry["layout"]),
        dtype=np.dtype(str(entry["dtype"])).name,
        shape=shape,
        images=int(entry["images"]),
        moments=moments,
        flat_excluded=arrays.read(entry["excluded"], np.int64, (cells,)),
        flat_min=np.where(np.isnan(low), np.inf, low),
        flat_max=np.where(np.isnan(high), -np.inf, high),
        histograms=histograms,
        samples=(arrays.read(state["samples"], np.float64, (-1, cells)),) if "samples" in state else None,
        cross_moments=_decode_moments(state["cross"], arrays, (cells, cells)) if "cross" in state else None,
        conditions=dict(entry.get("measured_with", {})),
        groups={name: decode(group, arrays) for name, group in entry.get("groups", {}).items()},
    )


def _encode_moments(moments: Moments, arrays: Arrays) -> Any:
    moments = moments.unbounded() if isinstance(moments, IntegerMoments) else moments
    return {field.name: arrays.write(getattr(moments, field.name)) for field in dataclasses.fields(moments)}


def _decode_moments(entry: Any, arrays: Arrays, second_shape: tuple[int, ...]) -> Moments:
    shape = second_shape[:1]
    count = arrays.read(entry["count"], np.int64, shape)
    if "total" in entry:
        total = arrays.read(entry["total"], object, shape)
        return IntegerMoments(count, total, arrays.read(entry["squares"], object, second_shape))
    pivot, residue = (arrays.read(entry[name], np.float64, shape) for name in ("pivot", "residue"))
    return FloatMoments(count, pivot, residue, arrays.read(entry["deviations"], np.float64, second_shape))


def _encode_histogram(histogram: Histogram) -> Any:
    gaps_and_counts = np.stack([np.diff(histogram.keys, prepend=0), histogram.counts]).astype("<i8")
    return {"shift": histogram.shift, "bins": base64.b64encode(zlib.compress(gaps_and_counts.tobytes())).decode()}


def _decode_histogram(entry: Any) -> Histogram:
    inflater = zlib.decompressobj()
    data = inflater.decompress(base64.b64decode(entry["bins"]), _MAX_HISTOGRAM_BYTES + 1)
    if not inflater.eof or not 0 <= entry["shift"] < 63:
        raise ValueError("a histogram is cut off or too large")
    steps, counts = np.frombuffer(data, "<i8").astype(np.int64).reshape(2, -1)
    return Histogram(np.cumsum(steps), counts, int(entry["shift"]))


def to_text(document: Mapping[str, Any]) -> str:
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def _to_npz(arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    # np.savez stamps each member with the time, and equal arrays must give equal bytes.
    with zipfile.ZipFile(buffer, "w") as archive:
        for key, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue()


def _from_npz(data: bytes) -> dict[str, Array]:
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        return dict(archive)


def write_document(path: files.PathLike, kind: Document, make: Callable[[Arrays], Mapping[str, Any]]) -> None:
    """Writes the document that `make` returns, and beside it an .npz of the large arrays that it stored."""
    destinations.check(os.fspath(path), kind.kind)
    arrays = Arrays(None if files.is_device(path) else {})
    document = make(arrays)
    if arrays.outside:
        # Named by content and written first, so that the JSON never points at another run's arrays.
        data, real = _to_npz(arrays.outside), files.real(os.fspath(path))
        npz_path = f"{os.path.splitext(real)[0]}-{hashlib.sha256(data).hexdigest()[:12]}.npz"
        files.write(npz_path, data)
        if os.path.isfile(real):
            shutil.copymode(real, npz_path)
        document = {**document, "arrays": os.path.basename(npz_path)}
    files.write(path, to_text(document))


def is_array_file(path: str) -> bool:
    """Tells whether a file is the .npz of a document: its name ends in a hash, and its first member is 0.npy."""
    # In a zip file, the name of the first member starts at byte 30.
    return re.search(r"-[0-9a-f]{12}\.npz$", path) is not None and files.peek(path, 35, tail=False)[30:] == b"0.npy"


def read_document(path: files.PathLike, kind: Document, parse: Any) -> Any:
    """Returns `parse(document, arrays)`, and turns any sign of damage into one clear error."""
    text = files.read_text(path)
    try:
        document = json.loads(text)
        newest = NORMALIZER_FORMAT if Document.NORMALIZER.key in document and "lacks" in document else FORMAT
        if document["format"] not in (FORMAT, newest):
            raise ImagenormError(
                f"{path}: has format {document['format']!r}, and this version reads {newest}. Upgrade imagenorm."
            )
        for other in Document:
            if other.key in document and kind.key not in document:
                raise ImagenormError(f"{path}: is {other.title}, not {kind.title}. {other.use}.")
        arrays = Arrays()
        if "arrays" in document:
            folders = (os.path.dirname(path), os.path.dirname(files.real(os.fspath(path))))
            places = [os.path.join(folder, os.path.basename(document["arrays"])) for folder in folders]
            npz_path = next(filter(files.exists, places), places[0])
            if not files.exists(npz_path):
                raise ImagenormError(f"{path}: its arrays are in {npz_path}, which is missing. Keep the two together.")
            arrays = Arrays(_from_npz(files.read_bytes(npz_path)))
        return parse(document, arrays)
    except ImagenormError:
        raise
    except _DAMAGE as error:
        raise ImagenormError(
            f"{path}: is not {kind.title}, or is damaged ({type(error).__name__}: {str(error)[:120]}). Write it again."
        ) from None


def to_bytes(statistics: Statistics) -> bytes:
    """Serializes statistics to the compact form that travels between workers and into the analyzer cache."""
    arrays = Arrays({})
    head = json.dumps(encode(statistics, arrays, readable=False)).encode()
    return zlib.compress(head + b"\0" + (_to_npz(arrays.outside) if arrays.outside else b""), 1)


def from_bytes(data: bytes) -> Statistics:
    head, _, npz = zlib.decompress(data).partition(b"\0")
    return decode(json.loads(head), Arrays(_from_npz(npz) if npz else None))


@dataclasses.dataclass(frozen=True)
class StatisticsFile:
    """The content of statistics.json: each feature's statistics, the skipped examples, and a count of side files."""

    features: dict[str, Statistics]
    skipped: list[dict[str, str]] = dataclasses.field(default_factory=list)
    passed_over: int = 0

    def merge(self, other: "StatisticsFile") -> "StatisticsFile":
        if set(self.features) != set(other.features):
            raise ImagenormError(
                f"the features {sorted(self.features)} and {sorted(other.features)} differ. Measure both alike."
            )
        features = {}
        for name, ours in self.features.items():
            with named(name):
                features[name] = ours.merge(other.features[name])
        return StatisticsFile(features, self.skipped + other.skipped, self.passed_over + other.passed_over)

    def document(self, arrays: Arrays) -> dict[str, Any]:
        features = {name: encode(statistics, arrays) for name, statistics in self.features.items()}
        return {"format": FORMAT, "features": features, "skipped": self.skipped, "passed_over": self.passed_over}

    def save(self, path: files.PathLike) -> None:
        write_document(path, Document.STATISTICS, self.document)

    @classmethod
    def parse(cls, document: Any, arrays: Arrays) -> "StatisticsFile":
        features = {name: decode(entry, arrays) for name, entry in document["features"].items()}
        skipped = [{key: str(item[key]) for key in ("source", "reason")} for item in document["skipped"]]
        return cls(features, skipped, int(document.get("passed_over", 0)))

    @classmethod
    def load(cls, path: files.PathLike) -> "StatisticsFile":
        return read_document(path, Document.STATISTICS, cls.parse)

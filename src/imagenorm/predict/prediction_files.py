"""Writes predictions: a table with a row for each example, and a file for each image or array."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TextIO

import numpy as np
import PIL.Image

from imagenorm import files
from imagenorm.config import SOURCE
from imagenorm.files import destinations
from imagenorm.pixels.samples import rounded
from imagenorm.predict.source_grid import Placed

TABLE_KIND = destinations.Kind("a table of predictions", (".csv", ".jsonl", ".ndjson"), rb'\A(source,|\{"source": )')
_PROBABILITIES = "probabilities"
_FORMULA = re.compile(r"(?![-+]\d*\.?\d+\Z)(\s*[-+=@]|[\t\r])")  # A spreadsheet formula, but not a signed number.
_EXTENSION = re.compile(r"\.[A-Za-z]\w{1,4}(\.gz)?$")
_LARGEST_PNG = 1 << 26  # In pixels. Pillow treats a much larger image as a decompression bomb.
_LONGEST_NAME = 200  # In bytes. File systems allow 255.


class CsvTable:
    def __init__(self, stream: TextIO, classes: Sequence[str]) -> None:
        self._stream, self._classes, self._has_header = stream, classes, False

    def _write(self, cells: Iterable[Any]) -> None:
        line = io.StringIO()  # The writer quotes a cell that holds CR or LF only if it ends lines in CRLF.
        csv.writer(line).writerow(map(_escape_formula, cells))
        print(line.getvalue().removesuffix("\r\n"), file=self._stream)

    def add(self, source: str, outputs: Mapping[str, Any]) -> None:
        cells = [(SOURCE, source)]
        for name, value in _sorted_outputs(outputs):
            if not isinstance(value, list):
                cells.append((name, value))
            elif all(isinstance(item, str) for item in value):
                cells.append((name, ";".join(value)))
            elif name == _PROBABILITIES and len(value) == len(self._classes):
                cells += zip((f"probability_{label}" for label in self._classes), value, strict=True)
            else:
                cells += [(f"{name}_{index}" if len(value) > 1 else name, x) for index, x in enumerate(value)]
        if not self._has_header:
            self._write(name for name, _ in cells)
            self._has_header = True
        self._write(value for _, value in cells)


class JsonTable:
    def __init__(self, stream: TextIO, classes: Sequence[str]) -> None:
        self._stream = stream

    def add(self, source: str, outputs: Mapping[str, Any]) -> None:
        print(json.dumps({SOURCE: source, **dict(_sorted_outputs(outputs))}), file=self._stream)


TABLES: dict[str, type[CsvTable | JsonTable]] = {".csv": CsvTable, ".jsonl": JsonTable, ".ndjson": JsonTable}


def _sorted_outputs(outputs: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Returns the outputs as (name, Python value) pairs, sorted by name but with the many probabilities last."""
    names = sorted(outputs, key=lambda name: (name == _PROBABILITIES, name))
    return [(name, _to_python(np.asarray(outputs[name]))) for name in names]


def _to_python(value: Any) -> Any:
    if value.ndim:  # Lists of labels are padded with empty ones.
        return [item for item in (_to_python(np.asarray(item)) for item in value) if item != ""]
    if value.dtype.kind == "f":
        return float(str(value)) if math.isfinite(value) else None  # The fewest digits that give this float32 back.
    item = value.item()
    return item.decode("utf-8", "backslashreplace") if isinstance(item, bytes) else item


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


class ArrayFolder:
    """A folder of predicted arrays, each named after its source. `pictures` names the outputs that are 8-bit images."""

    def __init__(self, folder: str, pictures: Collection[str], *, flat: bool) -> None:
        self._folder, self._pictures, self._flat = folder, pictures, flat
        self._taken: set[str] = set()

    def add(self, source: str, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """Saves each output of two or more axes, and returns the outputs with its file's path in place of each."""
        arrays = {name: value for name, value in outputs.items() if isinstance(value, Placed) or np.ndim(value) > 1}
        stem = self._stem(source)
        paths = {
            name: self._save(name, f"{stem}.{_safe_file_name(name)}" if len(arrays) > 1 else stem, array)
            for name, array in arrays.items()
        }
        return {**outputs, **paths}

    def _stem(self, source: str) -> str:
        parts = [_safe_file_name(part) for part in _EXTENSION.sub("", source).split("/") if part.strip(".")]
        stem = base = "/".join(parts) or "image"
        copies = 1
        while stem.casefold() in self._taken:  # As for a.jpg beside a.png.
            copies += 1
            stem = f"{base}-{copies}"
        self._taken.add(stem.casefold())
        return stem

    def _save(self, name: str, stem: str, array: np.ndarray | Placed) -> str:
        files.make_folder(os.path.dirname(os.path.join(self._folder, stem)))
        if isinstance(array, Placed):
            file, pixels = stem + array.placement.suffix, array.result.pixels
            dtype = self._narrow_dtype(name, pixels)
            if dtype is None:  # NIfTI has no half precision.
                dtype = np.dtype(np.float32) if pixels.dtype == np.float16 else pixels.dtype
            array.placement.write(os.path.join(self._folder, file), array.result, array.layout, dtype)
            return file
        picture = self._picture(name, array)
        file = f"{stem}.npy" if picture is None else f"{stem}.png"
        with files.replacing(os.path.join(self._folder, file)) as stream:
            if picture is None:
                np.save(stream, array)
            else:
                PIL.Image.fromarray(picture).save(stream, "PNG")
        return file

    def _picture(self, name: str, array: np.ndarray) -> np.ndarray | None:
        """Returns an output as the pixels of a PNG, or None unless it is a 2-D mask or an 8-bit image."""
        if not self._flat or array.shape[2:] not in ((), (1,), (3,)) or math.prod(array.shape[:2]) > _LARGEST_PNG:
            return None
        array = array[..., 0] if array.shape[2:] == (1,) else array
        dtype = self._narrow_dtype(name, array) if array.ndim == 2 or array.dtype.kind == "f" else None
        return None if dtype is None else rounded(array, dtype)

    def _narrow_dtype(self, name: str, array: np.ndarray) -> np.dtype | None:
        """Returns uint8 or uint16 for class ids that fit them, uint8 for an 8-bit image, and otherwise None."""
        if array.dtype.kind in "biu" and array.min() >= 0 and (highest := int(array.max())) < 1 << 16:
            return np.min_scalar_type(highest)
        if name in self._pictures and array.dtype.kind == "f" and np.isfinite([array.min(), array.max()]).all():
            return np.dtype(np.uint8)
        return None


def _safe_file_name(name: str) -> str:
    return re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", name).encode()[-_LONGEST_NAME:].decode(errors="ignore")

"""Parses the text in a manifest's cells as a number, a class, or a list of labels."""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from imagenorm.errors import ImagenormError, suggestion
from imagenorm.formats.pixels import Unreadable
from imagenorm.sources.names import find_column

SEPARATORS = ";|,"
_LARGEST_FLOAT32 = 3.4028234e38
_MISSING = ("", "na", "n/a", "nan", "null", "none", "?", "-")
_TRUTHS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}


def require_column(key: str, name: str, columns: Iterable[str]) -> str:
    columns = list(columns)
    column = find_column(name, columns)
    if column is None:
        remedy = suggestion(name, columns) if columns else "List the images in a manifest that has that column."
        raise ImagenormError(f"{key}: the data has no column {name!r}. {remedy}")
    return column


def to_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def numbers_in(cells: Sequence[str]) -> list[float] | None:
    """Returns the numbers in a column, or None unless it holds only numbers and missing values."""
    numbers = [to_number(cell) for cell in cells if cell.lower() not in _MISSING]
    return [number for number in numbers if number is not None] if numbers and None not in numbers else None


def read_number(name: str, text: str | None) -> float:
    number = to_number(text or "")
    if number is None or abs(number) > _LARGEST_FLOAT32:
        raise Unreadable(
            f"its {name} is {text!r:.40}; write a number like 1200.5, within float32's range"
            if text
            else f"it has no {name}"
        )
    return number


def holds_truths(cells: Sequence[str]) -> bool:
    return any(cells) and all(cell.lower() in _TRUTHS for cell in cells if cell)


def read_truth(name: str, cells: Mapping[str, str]) -> bool:
    if cells.get(name, "").lower() not in _TRUTHS:
        raise Unreadable(f"its {name} is {cells.get(name, '')!r:.40}, not 0 or 1")
    return _TRUTHS[cells[name].lower()]


def to_list(text: str) -> list[str] | None:
    """Parses a list as JSON writes it, or as pandas writes a list of words into a CSV file. Other text gives None."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    try:
        items = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        item = r"""'[^'\\]*'|"[^"\\]*\""""
        is_python = re.fullmatch(rf"\[(?:{item})(?:, *(?:{item}))*\]", text)
        return [quoted[1:-1] for quoted in re.findall(item, text)] if is_python else None
    return items if all(isinstance(item, str) for item in items) else None


def separator_in(cells: Collection[str]) -> str | None:
    """Returns the punctuation mark that separates the labels in a column, or None if no cell has one."""
    return next((sign for sign in SEPARATORS if any(sign in cell for cell in cells)), None)


def label_separator(cells: Iterable[str]) -> str | None:
    """Returns the separator with which `read_labels` splits the cells of a column. None means spaces."""
    texts = set(cells)
    bare = [text for text in texts if to_list(text) is None]
    is_spaced = bare and len(bare) == len(texts)  # Beside lists, or as a folder's name, a bare text is one label.
    return separator_in(bare) or (None if is_spaced else ";")


def read_labels(text: str, separator: str | None) -> list[str]:
    items = to_list(text)
    if items is None and text.startswith("["):
        raise Unreadable(f"its label {text!r:.60} is not a list of names")
    return sorted({" ".join(item.split()) for item in (text.split(separator) if items is None else items)} - {""})

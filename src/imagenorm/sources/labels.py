"""Turns stored labels into text. `targets` decides what the text means."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from imagenorm.config import LABEL, Data
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.formats.pixels import Unreadable
from imagenorm.formats.stacks import label_text
from imagenorm.sources.names import find_column

Form = Literal["class", "single", "list", "one_hot", "multi_hot", "vector"]
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
BOOKKEEPING_COLUMN = re.compile(r"(^|[\s_-])(id|idx|index|fold|bytes|channels)$|^unnamed", re.IGNORECASE)


class Labels(NamedTuple):
    """Describes how a source holds its labels.

    A "class" is surely one, as a folder's name is. A "single" value may be a class or an amount. A "list" names any
    number of classes. A "one_hot" row becomes its class, and a "multi_hot" row the list of its classes. A "vector" has
    a number for each of `names`.
    """

    origin: str  # For messages.
    form: Form = "class"
    names: tuple[str, ...] = ()  # The column, or the places of a vector.

    @property
    def columns(self) -> tuple[str, ...]:
        """Returns the keys under which the label is also in `Example.metadata`."""
        return () if self.form in ("class", "one_hot") else self.names

    def read(self, value: Any) -> tuple[str | None, dict[str, str]]:
        """Converts a stored value to an example's label, and to its columns."""
        if value is None:
            return None, {}
        if self.form in ("class", "single"):
            text = text_of(value)
            return text, dict.fromkeys(self.columns, text)
        row = [label_text(item) for item in (value if isinstance(value, list) else [value])]
        if self.form == "vector":
            if len(row) != len(self.names):
                raise Unreadable(f"its label has {len(row)} numbers, and the others' {len(self.names)}")
            return text_of(row), dict(zip(self.names, row, strict=True))
        if self.form != "list":
            if not _are_flags(row) or (self.form == "one_hot" and len(_set_flags(row)) != 1):
                raise Unreadable(f"its label is not {self.form.replace('_', '-')}, as the first ones are")
            row = _set_flags(row)
        text = row[0] if self.form == "one_hot" else text_of(row)
        return text, dict.fromkeys(self.columns, text)


def of_values(kind: str, name: str, values: Sequence[Any]) -> Labels:
    """Infers the form of labels from stored numbers, texts or lists, all or the first. `kind` is what holds them."""
    origin = f"the {kind} {name}"
    if not any(isinstance(value, list) for value in values):
        return Labels(origin, "single", (name,))
    rows = [list(map(label_text, row if isinstance(row, list) else [row])) for row in values if row is not None]
    if len({len(row) for row in rows}) == 1 and len(rows[0]) > 1:
        if all(map(_are_flags, rows)):
            is_one_hot = all(len(_set_flags(row)) == 1 for row in rows)
            return Labels(origin, "one_hot" if is_one_hot else "multi_hot", (name,))
        if (kind == "array" and not isinstance(values[0][0], str | bytes)) or _are_amounts(rows):
            return Labels(origin, "vector", tuple(f"{name}_{index}" for index in range(len(rows[0]))))
    return Labels(origin, "list", (name,))


def _are_flags(row: list[str]) -> bool:
    return {text.lower() for text in row} <= {"0", "1", "0.0", "1.0", "false", "true"}


def _set_flags(row: list[str]) -> list[str]:
    return [str(index) for index, text in enumerate(row) if text.lower() in ("1", "1.0", "true")]


def _are_amounts(rows: list[list[str]]) -> bool:
    """Tells whether the rows hold numbers that cannot be the ids of classes."""
    try:
        numbers = [[float(text) for text in row] for row in rows]
    except ValueError:
        return False
    return any(len(set(row)) < len(row) or not all(n.is_integer() and n >= 0 for n in row) for row in numbers)


def text_of(value: Any) -> str:
    """Writes one value as text, and several as a JSON array of texts."""
    if isinstance(value, list):
        return json.dumps([label_text(item) for item in value], ensure_ascii=False)
    return "" if value is None else label_text(value)


def parts(label: str) -> list[str]:
    """Splits a label into its values."""
    try:
        values = json.loads(label) if label.startswith("[") else None
    except (ValueError, RecursionError):
        values = None
    return [str(value) for value in values] if isinstance(values, list) else [label]


def in_class_order(labels: Iterable[str]) -> list[str]:
    """Sorts class names: numbers first, by their value, and then the others."""
    return sorted(labels, key=lambda name: (0, int(name), name) if name.isascii() and name.isdigit() else (1, 0, name))


def choose_column(names: Sequence[str], data: Data, usual: Sequence[str]) -> str | None:
    """Chooses the column that `label` names, or else the first of the usual names that is there."""
    matches = (find_column(name, names) for name in ([data.label] if data.label else usual))
    column = next(filter(None, matches), None)
    if data.label and column is None:
        raise ImagenormError(
            f"{data.data}: has no column {data.label!r} for the label. {suggestion(data.label, names)}"
        )
    return column


def only_column(columns: Mapping[str, Iterable[str]], data: Data, *, or_amounts: bool = False) -> str | None:
    """Returns a table's one further column, as of `id,breed`, if it has no other use and could be a label."""
    taken = {find_column(name, columns) for name in (*data.columns, *data.groups, data.split_by or "")}
    free = [name for name in columns if name not in taken]
    if len(free) != 1 or data.targets not in ((), (LABEL,)) or BOOKKEEPING_COLUMN.search(free[0]):
        return None
    cells = list(filter(None, columns[free[0]]))
    repeats = len(set(cells)) <= max(2, 0.8 * len(cells))
    are_amounts = or_amounts and 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)
    return free[0] if cells and (repeats or are_amounts) else None


def class_of(value: Any, class_names: Sequence[str] | None) -> Any:
    """Replaces a class's number by its name, if there are names. Hugging Face and TFDS store -1 for no class."""
    if class_names is None or not isinstance(value, int | list):
        return value
    if isinstance(value, list):
        return [class_of(item, class_names) for item in value]
    return None if value == -1 else class_names[value] if 0 <= value < len(class_names) else value

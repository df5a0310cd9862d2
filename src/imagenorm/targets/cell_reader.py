"""Reads the values of an example other than its images: its target, its numeric columns and its groups."""

import collections
from collections.abc import Iterable

from imagenorm.config import LABEL, SOURCE, Data
from imagenorm.formats.pixels import Unreadable
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.examples import Example, Skipped
from imagenorm.targets import cells
from imagenorm.targets.table import TargetKind, row_of

Value = str | float | list[str]


class CellReader:
    """Parses the label and the columns of examples, for a config whose `task` and `target` are set."""

    def __init__(self, data: Data, catalog: Catalog) -> None:
        """Finds the columns that hold the targets, numeric inputs and groups. Raises if one is missing."""

        def columns(key: str, names: Iterable[str]) -> dict[str, str]:
            return {name: cells.require_column(key, name, catalog.columns) for name in names}

        self.kind = kind = row_of(data.task or "").target_kind
        self.has_classes = kind in (TargetKind.LABEL, TargetKind.LABELS)
        has_target_columns = kind == TargetKind.NUMBERS or (kind == TargetKind.LABELS and len(data.targets) > 1)
        self._targets = data.targets
        self._target_columns = columns("target", [n for n in data.targets if has_target_columns and n != LABEL])
        self._numbers, self._groups = columns("columns", data.columns), columns("by", data.groups)
        label_texts = catalog.columns.get(catalog.label_column or "", ()) if kind == TargetKind.LABELS else ()
        self._separator = cells.label_separator(label_texts)

        numbers = [*data.columns, *(data.targets if kind == TargetKind.NUMBERS else ())]
        texts = [SOURCE, *data.groups, *([LABEL] if self.has_classes else [])]
        self.dtypes = dict.fromkeys(texts, "string") | dict.fromkeys(numbers, "float32")  # Of what every example has.

    def read(self, example: Example) -> dict[str, Value]:
        """Returns an example's values by the keys that they are stored under. Raises `Unreadable` for a bad cell."""
        values: dict[str, Value] = {SOURCE: example.source, **self._target(example)}
        values |= {key: cells.read_number(key, example.metadata.get(name)) for key, name in self._numbers.items()}
        return values | {key: example.metadata.get(name, "") for key, name in self._groups.items()}

    def _target(self, example: Example) -> dict[str, Value]:
        label, row, columns = example.label, example.metadata, self._target_columns
        if self.kind == TargetKind.NUMBERS:
            return {k: cells.read_number(k, row.get(columns[k]) if k in columns else label) for k in self._targets}
        if self.kind == TargetKind.LABELS and columns:
            return {LABEL: [column for column in columns.values() if cells.read_truth(column, row)]}
        if self.kind == TargetKind.LABELS:
            return {LABEL: cells.read_labels(label or "", self._separator)}
        if self.kind == TargetKind.LABEL and label is None:
            raise Unreadable("it has no label, unlike the others")
        return {} if label is None else {LABEL: label}

    def check(self, item: Example | Skipped) -> Example | Skipped:
        """Returns the item as it is, or as `Skipped` if one of its cells cannot be read."""
        try:
            if isinstance(item, Example):
                self.read(item)
        except Unreadable as problem:
            return Skipped(item.source, str(problem))
        return item

    def count_labels(self, examples: Iterable[Example]) -> collections.Counter[str]:
        """Counts how many of the examples have each class."""
        targets = (self._target(example).get(LABEL) for example in examples)
        lists = (value if isinstance(value, list) else [value] for value in targets)
        return collections.Counter(label for labels in lists for label in labels if isinstance(label, str))

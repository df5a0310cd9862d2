"""Gives examples the columns of their tables, and chooses between those columns and the folders for the label."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Mapping

from imagenorm.config import LABEL, MASK, TARGET, Data
from imagenorm.sources import labels
from imagenorm.sources.entries import Entry
from imagenorm.sources.names import LABEL_COLUMNS, find_column, name_key, some, split_in
from imagenorm.sources.proposal import FOLDER_COLUMN
from imagenorm.sources.protocol import Listing
from imagenorm.sources.table_matching import Match

Cells = dict[int, str]  # By an example's position.


@dataclasses.dataclass
class _Column:
    """The cells that one or more tables have under one name."""

    name: str
    cells: Cells
    is_label_by_name: bool = False
    is_in_label_table: bool = False
    doubt: str = ""  # Why it cannot be the label unless the config says so.
    has_lists: bool = False  # Whether an example's rows differ in it.


def apply(entries: list[Entry], matches: list[Match], data: Data, listing: Listing) -> list[Entry]:
    """Returns the entries with their columns and labels. Where the label is in doubt, they have none."""
    if not matches and not data.label:
        return entries
    wants_label = data.label or data.task in ("classify", "multilabel") or LABEL in data.targets
    has_answers = not wants_label and any({MASK, TARGET} & set(entry.paths) for entry in entries)
    columns = _columns([match for match in matches if match.has_header or not has_answers], entries)
    folder_labels = {at: entry.label for at, entry in enumerate(entries) if entry.label is not None and listing.labels}
    folder_column = next(iter(listing.labels.names), FOLDER_COLUMN) if listing.labels else FOLDER_COLUMN
    chosen = None if has_answers else _choose(columns, entries, folder_column, data, listing)
    if chosen and folder_labels and not data.label:
        chosen = _compare_with_folders(chosen, folder_labels, entries, data, listing)
    is_in_doubt = chosen is not None and bool(chosen.doubt) and not (chosen.has_lists and data.task == "multilabel")
    if chosen and is_in_doubt:
        listing.label_doubt, listing.labels = chosen.doubt, None
    kept = {c.name: c.cells for c in columns if c is chosen or not c.has_lists or c.name in data.targets}
    if varying := [column.name for column in columns if column.name not in kept]:
        listing.notes.append(f"Columns that differ among an image's rows are not read: {some(varying, 8)}.")
    if folder_labels and chosen and (is_in_doubt or data.label):
        kept = {folder_column: folder_labels} | kept
    elif folder_labels:  # Under that name it would be taken for the label.
        kept = {name: cells for name, cells in kept.items() if name_key(name) != LABEL}
    entries = [_add_cells(entry, position, kept) for position, entry in enumerate(entries)]
    if chosen is None:
        if len(kept) > 1:
            listing.label_doubt = f"no column of {some(match.file.source for match in matches)} is surely the label"
        return entries
    cells = {} if is_in_doubt else chosen.cells
    if folder_labels and cells and not data.label:  # They agree, and the table labels images outside class folders.
        return [entry._replace(label=cells.get(position)) for position, entry in enumerate(entries)]
    entries = [entry._replace(label=cells.get(position)) for position, entry in enumerate(entries)]
    listing.labels = None
    if len(set(cells.values())) < 2:
        return entries
    listing.notes.append(f"The labels are the column {chosen.name}.")
    return with_labels(entries, chosen.name, listing)


def with_labels(entries: list[Entry], name: str, listing: Listing) -> list[Entry]:
    """Infers the form of the labels that the entries have from the column `name`, and converts them to it."""
    texts = [entry.label for entry in entries]
    values = [text and (labels.parts(text) if labels.parts(text) != [text] else text) for text in texts]
    inferred = listing.labels = labels.of_values("column", name, values)
    if inferred.form in ("single", "list"):
        return entries
    read = [inferred.read(value) for value in values]
    return [
        entry._replace(label=text, metadata={k: v for k, v in entry.metadata.items() if k != name} | columns)
        for entry, (text, columns) in zip(entries, read, strict=True)
    ]


def _add_cells(entry: Entry, position: int, columns: Mapping[str, Cells]) -> Entry:
    cells = {name: column[position] for name, column in columns.items() if position in column}
    return entry._replace(metadata={**entry.metadata, **cells}) if cells else entry


def _columns(matches: list[Match], entries: list[Entry]) -> list[_Column]:
    by_key = collections.defaultdict(list)
    for match in matches:
        for key in match.table.names:
            by_key[key].append((match.file.source, _column(match, key, entries)))
    return [column for parts in by_key.values() for column in _merge_columns(dict(parts), entries)]


def _column(match: Match, key: str, entries: list[Entry]) -> _Column:
    """Returns a table's column. Where an example's rows differ in it, as boxes do, each cell becomes a list."""
    is_label_table = bool(not split_in(match.file.stem)[1] or re.search(r"(?i)label|class|truth", match.file.stem))
    is_label_name = key in LABEL_COLUMNS and match.has_header
    column = _Column(match.table.names[key], cells={}, is_label_by_name=is_label_name, is_in_label_table=is_label_table)
    several = collections.defaultdict(set)
    for row, positions in zip(match.table.rows, match.positions, strict=True):
        cell = unicodedata.normalize("NFC", row.get(key, ""))
        for position in positions if cell else ():
            if column.cells.setdefault(position, cell) != cell:
                several[position].add(cell)
    if several:
        column.cells = {at: labels.text_of(sorted({cell, *several.get(at, ())})) for at, cell in column.cells.items()}
        column.has_lists = True
        column.doubt = f"the rows of {entries[min(several)].source} in {match.file.source} differ in {column.name}"
    return column


def _merge_columns(parts: Mapping[str, _Column], entries: list[Entry]) -> list[_Column]:
    """Joins the same column of several tables. Where they disagree, each table's version is a column of its own."""
    merged = dataclasses.replace(next(iter(parts.values())), cells={})
    origins: dict[int, str] = {}
    rivals: dict[str, None] = {}
    for table, part in parts.items():
        merged.doubt, merged.has_lists = merged.doubt or part.doubt, merged.has_lists or part.has_lists
        for position, cell in part.cells.items():
            origin = origins.setdefault(position, table)
            if merged.cells.setdefault(position, cell) != cell and not {origin, table} <= set(rivals):
                rivals |= dict.fromkeys([origin, table])
                clash = f"{origin} and {table} give {entries[position].source} different values of {part.name}"
    if not rivals:
        return [merged]
    agreed = {at: cell for table, part in parts.items() if table not in rivals for at, cell in part.cells.items()}
    versions = [
        dataclasses.replace(parts[table], name=f"{merged.name} of {table}", cells=agreed | parts[table].cells)
        for table in rivals
    ]
    return [dataclasses.replace(merged, cells={}, doubt=clash, has_lists=False), *versions]


def _choose(
    columns: list[_Column], entries: list[Entry], folder_column: str, data: Data, listing: Listing
) -> _Column | None:
    """Returns the column that `label` names, one of a usual name, or the only one. None leaves the labels alone."""
    by_name = {column.name: column for column in columns}
    if data.label:
        if listing.labels and find_column(data.label, [folder_column, LABEL]) and not find_column(data.label, by_name):
            return None
        for name in dict.fromkeys(name for entry in entries for name in entry.metadata):
            cells = {at: entry.metadata[name] for at, entry in enumerate(entries) if entry.metadata.get(name)}
            by_name.setdefault(name, _Column(name, cells))
        return by_name[labels.choose_column(list(by_name), data, ()) or ""] if by_name else None
    usual = labels.choose_column(list(by_name), data, LABEL_COLUMNS)
    values = {name: column.cells.values() for name, column in by_name.items()}
    only = labels.only_column(values, data, or_amounts=not listing.labels)
    rivalled = next((column for column in columns if column.doubt and not column.cells), None)
    return by_name.get(usual or only or "") or (None if listing.labels else rivalled)


def _compare_with_folders(
    column: _Column, folder_labels: Cells, entries: list[Entry], data: Data, listing: Listing
) -> _Column | None:
    """Compares a column with the class folders. Returns it in their names, or in doubt; None if it is no label."""
    pairs = {(folder_labels[at], cell): at for at, cell in column.cells.items() if at in folder_labels}
    folders = {name_key(name): name for name in folder_labels.values()}
    renamed = {cell: folder for folder, cell in pairs}
    clashes = [
        position
        for (folder, cell), position in pairs.items()
        if folders.get(name_key(cell), renamed[cell]) != folder or len({folder for folder, _ in pairs}) < len(renamed)
    ]
    clashes.sort(key=lambda position: name_key(folder_labels[position]) == name_key(column.cells[position]))
    cells = {at: renamed.get(cell) or folders.get(name_key(cell), "") for at, cell in column.cells.items()}
    if not column.doubt and not clashes and all(cells.values()):
        return dataclasses.replace(column, cells=cells | folder_labels)
    says_labels = column.is_label_by_name or column.is_in_label_table
    if not says_labels or data.has_templates:  # A template with {label} has chosen the folders.
        return None
    if column.doubt:
        return column
    at = clashes[0] if clashes else next(at for at, cell in cells.items() if not cell)
    place = f"{folder_labels[at]!r} by its folder" if at in folder_labels else "in no class folder"
    doubt = f"{entries[at].source} is {place}, but {column.cells[at]!r} by the column {column.name}"
    return dataclasses.replace(column, doubt=doubt)

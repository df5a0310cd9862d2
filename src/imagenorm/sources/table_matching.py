"""Judges by its cells whether a table is about the images, and finds its header and the column that names them."""

import contextlib
import functools
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from imagenorm.config import LABEL, SOURCE
from imagenorm.config.templates import SPLIT, SPLIT_NAMES
from imagenorm.errors import ImagenormError
from imagenorm.formats import recognition
from imagenorm.sources import table_files
from imagenorm.sources.image_names import ImageNames
from imagenorm.sources.location import FoundFile
from imagenorm.sources.names import split_in
from imagenorm.sources.table_files import HeaderRow, Table

_ID_COLUMN = re.compile(
    r"(?i:(image|img|file|photo|picture|scan|sample|case)?[\s_-]?(id|name|path|filename|uri|key)?|.*[\s_-]u?id)"
    r"|\w+(Id|ID)"
)
_SMALL_NUMBER = re.compile(r"(0|[1-9]\d{0,4})(\.0)?")  # Any count or measurement may equal such a file's name.
_UNNAMED = "column "
_PROBED_ROWS = 200


class Match(NamedTuple):
    """A table, and the examples that each of its rows names."""

    file: FoundFile
    table: Table  # Its `names` lack the column that names the examples.
    key: str  # That column.
    positions: list[list[int]]  # For each row.
    has_header: bool = True

    @property
    def lost_rows(self) -> list[int]:
        return [row for row, positions in enumerate(self.positions) if not positions]


class _Shape(NamedTuple):
    """One way to read a table's first lines. Shapes are compared as tuples, so earlier fields weigh more."""

    names_images: bool
    has_id_column: bool
    share: float  # Of the rows that name an image.
    width: int
    header: HeaderRow


def is_id_column(name: str) -> bool:
    return bool(name and _ID_COLUMN.fullmatch(name))


def split_of(file: FoundFile) -> str | None:
    """Returns the split in a table's name, unless it has two, as train_test_split.csv and trainval.csv do."""
    words = re.findall(r"train|val|test", file.stem.lower())
    return split_in(file.stem)[0] if len(set(words)) < 2 else None


def is_predictions(top: str) -> bool:
    """Tells whether a table's first lines are those that `imagenorm predict` writes."""
    first_line = top.lstrip().partition("\n")[0]
    columns = re.findall(r'"([^"]*)":' if first_line.startswith("{") else r'[^,;\t"\r]+', first_line)
    return columns[:1] == [SOURCE] and not any(map(_is_file_column, columns))


def _is_file_column(name: str) -> bool:
    """Tells a column that names files from an output of a model, which may be called `image` or `class_id`."""
    return re.fullmatch(r"(?i)id|(image|img|file)?[\s_-]?(path|name)|file|(image|img)[\s_-]?id", name) is not None


def share_of_images(file: FoundFile, top: str, names: ImageNames) -> float | None:
    """Returns the share of a table's first rows that name an image, or None if the rest is not worth reading."""
    if table_files.is_json(file.path, top):
        rows = [re.findall(r'[^"\s:,{}][^",}]*', line) for line in top.splitlines() if line.strip()]
        share = sum(any(map(names.may_name, row)) for row in rows) / max(len(rows), 1)
        return share if share or any(is_id_column(cell) for row in rows for cell in row) else None
    shape = _best_shape(file, top, names)
    is_worthwhile = shape.share >= 0.5 or (file.extension != "txt" and (shape.names_images or shape.has_id_column))
    return shape.share if is_worthwhile else None


def parse(file: FoundFile, text: str, names: ImageNames) -> Table:
    """Returns the table in a text, whose header is the row of names above the rows that name images."""
    return table_files.parse(file.path, text, lambda top: _best_shape(file, top, names).header)


def _best_shape(file: FoundFile, top: str, names: ImageNames) -> _Shape:
    no_header = HeaderRow(",", 0, [f"{_UNNAMED}1"])
    shapes = [_Shape(names_images=False, has_id_column=False, share=0, width=0, header=no_header)]
    for delimiter in f"{table_files.DELIMITERS} ":
        with contextlib.suppress(ImagenormError):
            shapes.append(_shape(list(table_files.split_rows(file.path, top, delimiter)), delimiter, names))
    return max(shapes, key=lambda shape: shape[:-1])


def _shape(rows: list[tuple[int, list[str]]], delimiter: str, names: ImageNames) -> _Shape:
    """Finds the header among rows split by `delimiter`, and scores how well they read as a table of images."""
    naming = {line: cells for line, cells in rows if any(map(names.may_name, cells))}
    others = [(line, cells) for line, cells in rows if line not in naming and not any(map(recognition.by_name, cells))]
    headers = [row for row in others if row[0] < max(naming, default=row[0] + 1) and any(map(is_id_column, row[1]))]
    has_id_column = bool(headers)
    width = max(map(len, naming.values()), default=1)
    if naming and not headers:  # A row whose image is missing has a number where the header has a word.
        first_line, first = next(iter(naming.items()))
        key = next(at for at, cell in enumerate(first) if names.may_name(cell))
        above = [(line, cells) for line, cells in others if line < first_line and len(cells) > key]
        headers = [row for row in above if re.fullmatch(r"\D*", row[1][key]) and sum(map(bool, row[1])) >= width / 2]
    start = next((line for line, cells in rows if len(cells) == width), 1) - 1
    unnamed = start, [f"{_UNNAMED}{number}" for number in range(1, width + 1)]
    header = HeaderRow(delimiter, *max(headers, key=lambda row: sum(map(bool, row[1])), default=unnamed))
    below = [line in naming for line, _ in rows if line > header.line]
    return _Shape(bool(naming), has_id_column, sum(below) / max(len(below), 1), len(header.names), header)


def match(file: FoundFile, table: Table, names: ImageNames, key: str | None = None) -> Match | None:
    """Joins a table by the column that names the most examples, or by `key`. Returns None without enough evidence."""
    probed = table.rows[:_PROBED_ROWS]
    columns = [
        column
        for column, name in table.names.items()
        if is_id_column(name) or any(names.may_name(row.get(column, "")) for row in probed)
    ]
    matches = (_match_by(file, table, names, column) for column in ([key] if key else columns))
    credible = [match for match in matches if (key and any(match.positions)) or _is_credible(match, table, names)]
    best = max(credible, key=functools.partial(_strength, table), default=None)
    if best is None or not all(name.startswith(_UNNAMED) for name in table.names.values()):
        return best
    return best._replace(table=_infer_column_names(file, best.table), has_header=False)


def _match_by(file: FoundFile, table: Table, names: ImageNames, key: str) -> Match:
    cells = [row.get(key, "") for row in table.rows]
    column, folder, table_split = set(cells), posixpath.dirname(file.source), split_of(file)
    positions = []
    for row, cell in zip(table.rows, cells, strict=True):
        row_split = SPLIT_NAMES.get(row.get(SPLIT, "").lower())
        named = names.find(cell, folder, row_split or table_split, column) if names.may_name(cell) else []
        # A row may hold out an image of train/, or disagree with its folder.
        positions.append(named or (names.find(cell, folder, split=None, column=column) if row_split and cell else []))
    others = {column: name for column, name in table.names.items() if column != key}
    return Match(file, table._replace(names=others), key, positions)


def _matched_positions(match: Match) -> set[int]:
    return {position for positions in match.positions for position in positions}


def _are_small_numbers(match: Match) -> bool:
    cells = (row[match.key] for row, named in zip(match.table.rows, match.positions, strict=True) if named)
    return all(map(_SMALL_NUMBER.fullmatch, cells))


def _strength(table: Table, match: Match) -> tuple[int, bool, bool]:
    return len(_matched_positions(match)), not _are_small_numbers(match), is_id_column(table.names[match.key])


def _is_credible(match: Match, table: Table, names: ImageNames) -> bool:
    """Tells whether most rows name an example or most examples have a row, and not by the chance of small numbers."""
    named = _matched_positions(match)
    if not named:
        return False
    splits = {names.entries[position].split for position in named}
    covers_most = 2 * len(named) >= sum(entry.split in splits for entry in names.entries)
    if _are_small_numbers(match):
        name, is_expected = table.names[match.key], bool(split_of(match.file)) or match.file.is_given
        is_id = is_id_column(name) or (name == f"{_UNNAMED}1" and (is_expected or LABEL in match.file.stem.lower()))
        return is_id and (covers_most or is_expected)
    return covers_most or 2 * len(match.lost_rows) <= len(table.rows)


def _infer_column_names(file: FoundFile, table: Table) -> Table:
    """Names the columns of a table without a header by their cells: one may hold splits, and one labels."""

    def cells(column: str) -> Iterable[str]:
        return (row[column] for row in table.rows if row.get(column))

    meanings = {}
    for column in table.names:
        is_split_table = len(table.names) == 1 and re.search(r"split|partition", file.stem.lower())
        if is_split_table or (any(cells(column)) and all(cell.lower() in SPLIT_NAMES for cell in cells(column))):
            meanings[SPLIT] = column
    others = [column for column in table.names if column not in meanings.values()]
    words = [column for column in others if not all(re.fullmatch(r"[-+\d.eE]+", cell) for cell in cells(column))]
    for column in others if len(others) == 1 else words if len(words) == 1 else ():
        is_row_number = column == f"{_UNNAMED}1" and len(set(cells(column))) == len(table.rows)
        if column in words or not is_row_number:
            meanings[LABEL] = column
    rows = [row | {name: row.get(column, "") for name, column in meanings.items()} for row in table.rows]
    return Table({name: name for name in meanings}, rows, table.lines)

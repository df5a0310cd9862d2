"""Parses CSV, TSV and JSON Lines text, as people and spreadsheets save it."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from imagenorm.errors import ImagenormError
from imagenorm.formats import recognition
from imagenorm.sources.names import name_key

EXTENSIONS = ("csv", "tsv", "txt", "jsonl", "ndjson")
DELIMITERS = ",;\t|"
SPLIT_COLUMNS = ("split", "set", "subset")
TITLE_LINES = 50


class Table(NamedTuple):
    """Holds the cells of a table as text. A column goes by the `name_key` of its name."""

    names: dict[str, str]  # Each column's name as the table spells it.
    rows: list[dict[str, str]]
    lines: list[int]  # Of each row.


class HeaderRow(NamedTuple):
    """Describes a table's header. Where it has none, `line` lies above the first row, and the names are made up."""

    delimiter: str
    line: int
    names: list[str]


def parse(path: str, text: str, find_header: Callable[[str], HeaderRow]) -> Table:
    """Returns the table in a text. `find_header` is given its first lines, unless they are JSON."""
    if is_json(path, text):
        return _parse_json_lines(path, text)
    return _parse_delimited(path, text, find_header(top_of(text)))


def is_json(path: str, text: str) -> bool:
    return text.lstrip().startswith("{") or recognition.extension(path) in ("jsonl", "ndjson")


def top_of(text: str) -> str:
    """Returns the lines in which a header may lie."""
    lines = io.StringIO(text, newline="")
    return "".join(lines.readline() for _ in range(TITLE_LINES))


def split_rows(path: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the line and the cells of each row that is not empty."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ImagenormError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None


def _parse_json_lines(path: str, text: str) -> Table:
    """Parses a table with a JSON object on each line. Every value becomes text, and nulls are left out."""
    table = Table({}, [], [])
    for line, content in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if not content.strip():
            continue
        try:
            entry = json.loads(content, parse_int=str, parse_float=str)
            cells = {
                name_key(key): value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                for key, value in entry.items()
                if value is not None
            }
        except (ValueError, AttributeError, RecursionError) as error:
            raise ImagenormError(
                f"{path}, line {line}: is not a JSON object ({error}). Write one on each line."
            ) from None
        table.names.update({name_key(key): key.strip() for key, value in entry.items() if value is not None})
        table.rows.append(cells)
        table.lines.append(line)
    return table


def _parse_delimited(path: str, text: str, header: HeaderRow) -> Table:
    """Parses the rows below the header of a CSV or similar table, skipping any repeat of the header."""
    keys = list(map(name_key, header.names))
    table = Table({key: name for key, name in zip(keys, header.names, strict=True) if key}, [], [])
    if len(table.names) < sum(map(bool, keys)):
        raise ImagenormError(f"{path}, line {header.line}: two columns have the same name. Rename one.")
    for line, cells in split_rows(path, text, header.delimiter):
        if line <= header.line or (name_key(cells[0]) == keys[0] and list(map(name_key, cells)) == keys):
            continue
        if any("\n" in cell and _holds_rows(cell, header) for cell in cells):
            raise ImagenormError(f"{path}, line {line}: a quote that opens above runs over rows of files. Close it.")
        if any(cells[len(keys) :]):
            raise ImagenormError(
                f"{path}, line {line}: has {len(cells)} cells under {len(keys)} columns. "
                f"Quote values that hold {header.delimiter!r}."
            )
        table.rows.append({key: cell for key, cell in zip(keys, cells, strict=False) if key})
        table.lines.append(line)
    return table


def _holds_rows(cell: str, header: HeaderRow) -> bool:
    """Tells whether a cell of several lines has swallowed rows: it names a file, or its lines are as wide as rows."""
    lines = cell.splitlines()[1:]
    are_rows = len(lines) > 1 and all(line.count(header.delimiter) == len(header.names) - 1 for line in lines)
    return are_rows or any(map(recognition.by_name, re.split(r"[,;\t|\r\n]", cell)))

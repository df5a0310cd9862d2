"""Reads a CSV, TSV or JSON Lines file that is given as the source, and that lists the images or their ids."""

import dataclasses
import functools
import itertools
import json
import os
import re
from collections.abc import Mapping

from imagenorm import files
from imagenorm.config import IMAGE, TARGET, Data
from imagenorm.config.templates import SPLIT_NAMES
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.files.stores import Unreachable
from imagenorm.formats import recognition
from imagenorm.sources import entries, folders, labels, layout, side_tables, table_files, table_labels, table_matching
from imagenorm.sources.entries import Entry
from imagenorm.sources.examples import Skipped
from imagenorm.sources.image_names import ImageNames
from imagenorm.sources.location import FoundFile, Location, open_location
from imagenorm.sources.names import LABEL_COLUMNS, feature_for, name_key, question, some
from imagenorm.sources.protocol import Listing
from imagenorm.sources.table_files import HeaderRow, Table

_PATH_COLUMNS = ("path", "file", "filename", "filepath", "uri")
_PROBED_ROWS = 100
_NAME_IT = "Call it `path`, or name it with --key (in a config, `source`). For ids, give the images' folder."


class _NoPaths(ImagenormError):
    """The table has no column of paths, though it may have one of ids."""


def fits(file: FoundFile, location: Location) -> bool:
    """Accepts a table only when it is asked for. `side_tables` handles a table found among the images."""
    return file.is_given and file.extension in table_files.EXTENSIONS


def list_files(found: list[FoundFile], location: Location) -> Listing:
    listing, texts = Listing(tables=[file.path for file in found]), {file: files.read_text(file.path) for file in found}
    try:
        listed = _by_paths(texts, location.data, listing)
    except _NoPaths:
        if not (by_ids := _by_ids(texts, location)):
            raise
        listed, listing = by_ids
    else:
        paths = (path for entry in listed for path in entry.paths.values())
        if not any(map(files.exists, itertools.islice(paths, _PROBED_ROWS))):
            listed, listing = _by_ids(texts, location) or (listed, listing)
    listing.chunks = entries.chunks(entries.fill(listing, listed))
    listing.skipped += [Skipped(entry.source, entry.problem) for entry in listed if entry.problem and not entry.paths]
    return listing


def _by_paths(texts: Mapping[FoundFile, str], data: Data, listing: Listing) -> list[Entry]:
    """Returns an entry for each row of tables that hold paths."""
    listed, name = list[Entry](), None
    for file, text in texts.items():
        if data.has_templates:
            raise _NoPaths(f"{file.path}: no column names the files that the templates match, or their {{id}}.")
        table = table_files.parse(file.path, text, functools.partial(_find_header, file.path, data))
        rows, label = _rows(file, table, data, listing)
        listed, name = listed + rows, name or label
    if name is None:
        columns = dict.fromkeys(name for entry in listed for name in entry.metadata)
        name = labels.only_column({name: [entry.metadata.get(name, "") for entry in listed] for name in columns}, data)
        listed = [entry._replace(label=entry.metadata.get(name) or None) for entry in listed] if name else listed
    if name is not None and len({entry.label for entry in listed} - {None}) > 1:
        return table_labels.with_labels(listed, name, listing)
    return listed


def _by_ids(texts: Mapping[FoundFile, str], location: Location) -> tuple[list[Entry], Listing] | None:
    """Returns the examples below the tables' folder that the tables name, or None if they name none."""
    data, listing = location.data, Listing()
    keys = [name_key(feature.source_name) for feature in data.features.values() if feature.source_name]
    features = {name: f.replace(source=None) if f.source_name else f for name, f in data.features.items()}
    if not keys and any(table_matching.is_predictions(table_files.top_of(text)) for text in texts.values()):
        return None
    try:
        beside = open_location(location.root, data.replace(splits={}, **({"features": features} if keys else {})))
        images = [file for file in beside.found if file.extension in recognition.IMAGE_EXTENSIONS]
        arranged = folders.examples(layout.with_splits(images, listing, beside.data), beside, listing) if images else []
    except ImagenormError as error:
        if data.has_templates or isinstance(error, Unreachable):
            raise
        return None  # The table may have nothing to do with that folder.
    names, matches = ImageNames(arranged), []
    for file, text in texts.items():
        if not keys and table_matching.share_of_images(file, table_files.top_of(text), names) is None:
            return None
        table = table_matching.parse(file, text, names)
        match = table_matching.match(file, table, names, next((key for key in keys if key in table.names), None))
        if match is None:
            return None
        matches.append(match)
    listing = dataclasses.replace(listing, labels=None, split_places={}, passed_over=[], warnings=[])
    unlabelled = [entry._replace(label=None) for entry in names.entries]  # The table alone says what there is.
    joined = side_tables.join(unlabelled, matches, data, listing, data.splits)
    named = {position for match in matches for positions in match.positions for position in positions}
    listed = [joined[position] for position in sorted(named)]
    for match in matches:
        for row in match.lost_rows:
            source = f"{match.file.source}, line {match.table.lines[row]}"
            problem = f"no one image is called {match.table.rows[row].get(match.key, '')!r}"
            listed.append(Entry(source, listed[0].split, label=None, paths={}, problem=problem))
    return listed, listing


def _rows(file: FoundFile, table: Table, data: Data, listing: Listing) -> tuple[list[Entry], str | None]:
    """Returns a manifest's entries, and the name of its column of labels."""
    path = file.path
    if not table.rows:
        raise ImagenormError(f"{path}: lists no images. Add a row for each.")
    features = _feature_columns(path, table, data)
    others = [column for column in table.names if not any(column in group for group in features.values())]
    label = labels.choose_column(others, data, LABEL_COLUMNS) or ""
    split = next((column for column in table_files.SPLIT_COLUMNS if column in others), "")

    configured = {value.lower(): name for name, values in data.splits.items() for value in values}
    for name, group in features.items():
        listing.notes.append(f"The {name} files are in the column {', '.join(table.names[c] for c in group)}.")

    folder, listed = os.path.dirname(path), []
    for line, record in zip(table.lines, table.rows, strict=True):
        named = record.get(split, "").lower()
        if split and not configured and named not in SPLIT_NAMES:
            raise ImagenormError(
                f"{path}, line {line}: unknown split {named!r}. {suggestion(named, ['train', 'val', 'test'])}"
            )
        cells = {column: record.get(column, "").replace("\\", "/") for group in features.values() for column in group}
        unusable = [column for column, cell in cells.items() if not cell or "\0" in cell]
        problem = f"its {unusable[0]} is empty or not a path" if unusable else None
        source = f"{os.path.basename(path)}, line {line}" if problem else next(iter(cells.values()))
        paths = {
            name: tuple(files.absolute(cells[c], folder) for c in group)
            for name, group in features.items()
            if not problem
        }
        listed.append(
            Entry(
                source,
                file.split or (configured or SPLIT_NAMES).get(named),
                record.get(label) or None,
                {name: group[0] for name, group in paths.items()},
                channels={name: group for name, group in paths.items() if len(group) > 1},
                problem=problem,
                metadata={table.names[column]: record.get(column, "") for column in others if column != split},
            )
        )
    return listed, table.names.get(label)


def _feature_of(column: str) -> str | None:
    if column in _PATH_COLUMNS:
        return IMAGE
    return feature_for(re.sub(r"(filepath|filename|path|file|name|uri)$", "", column))


def _feature_columns(path: str, table: Table, data: Data) -> dict[str, list[str]]:
    """Returns the column of each feature, or the columns of its channels."""
    columns = list(table.names)
    of_files = [c for c in columns if any(recognition.by_name(row.get(c, "")) for row in table.rows[:_PROBED_ROWS])]
    unnamed = [column for column in of_files if not _feature_of(column) and column != "source"]

    def candidates(name: str) -> list[str]:
        named = [column for column in columns if _feature_of(column) == name]
        return [column for column in named if column in of_files] or (named or unnamed if name == IMAGE else [])

    if not data.features:
        wanted = {name: candidates(name) for name in dict.fromkeys([IMAGE, *filter(None, map(_feature_of, columns))])}
        wanted = {name: matches for name, matches in wanted.items() if matches or name == IMAGE}
    else:
        wanted = {}
        for name, feature in data.features.items():
            exact = [column for column in columns if column == name_key(feature.source_name or name)]
            wanted[name] = exact or (
                [] if feature.source_name else candidates(name if len(data.features) > 1 else IMAGE)
            )
    for name, matches in wanted.items():
        if channels := data.feature(name).channels:
            wanted[name] = list(map(name_key, channels))
            for channel in (channel for channel in channels if name_key(channel) not in columns):
                choices = suggestion(channel, table.names.values())
                raise ImagenormError(f"{path}: has no column {channel!r} for a channel of {name}. {choices}")
        elif not matches:
            raise _NoPaths(f"{path}: no column may hold the {name} files, among {', '.join(columns)}. {_NAME_IT}")
        elif len(matches) > 1:
            spelled = {feature: [table.names[column] for column in group] for feature, group in wanted.items()}
            problem = f"several columns may hold the {name} files, among {some(spelled[name], 8)}"
            raise question(path, problem, _readings(name, spelled))
    return wanted


def _readings(name: str, columns: Mapping[str, list[str]]) -> list[tuple[str, list[str]]]:
    """Returns the ways to read the several columns that may hold a feature, each with its config lines."""

    def lines(chosen: Mapping[str, Mapping[str, object]]) -> list[str]:
        features = {feature: {"source": group[0]} for feature, group in columns.items() if group} | dict(chosen)
        return ["features:", *(f"  {key}: {json.dumps(keys, ensure_ascii=False)}" for key, keys in features.items())]

    candidates = columns[name]
    readings = [("A file for each channel", lines({name: {"channels": candidates}}))]
    readings += [(f"The {name} files are in {column}", lines({name: {"source": column}})) for column in candidates]
    for first, second in (
        itertools.permutations(candidates) if len(candidates) == 2 and list(columns) == [IMAGE] else ()
    ):
        pair = {IMAGE: {"source": first}, TARGET: {"source": second}}
        readings.append((f"{first} is an input, and {second} its target", lines(pair)))
    return readings


def _find_header(path: str, data: Data, top: str) -> HeaderRow:
    """Returns the widest row near the top that names a column of files, or else the row above the first file."""
    wanted = {name_key(n) for name, f in data.features.items() for n in (f.source_name or name, *f.channels)}
    named, above, bare = [], [], []
    for delimiter in table_files.DELIMITERS:
        previous = None
        for line, cells in table_files.split_rows(path, top, delimiter):
            if any(map(recognition.by_name, cells)):
                if previous and len(previous.names) == len(cells) > 1 and all(previous.names[1:]):
                    above.append(previous)
                elif recognition.by_name(cells[0]) and len(cells) <= 2:
                    bare.append(HeaderRow(delimiter, line - 1, ["path", "label"][: len(cells)]))
                break
            previous = HeaderRow(delimiter, line, cells)
            if any(key in wanted or _feature_of(key) == IMAGE for key in map(name_key, cells)):
                named.append(previous)
    if not (headers := named or above or bare):
        raise _NoPaths(f"{path}: no header names a column of files. {_NAME_IT}")
    return max(headers, key=lambda header: (sum(map(bool, header.names)), header.line))

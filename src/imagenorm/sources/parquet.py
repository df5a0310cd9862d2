"""Reads Parquet files with images in them, as Hugging Face's data sets are stored."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from imagenorm import extras, files
from imagenorm.config import IMAGE, MASK, Data
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.formats import recognition, stacks
from imagenorm.formats.pixels import Pixels, Unreadable, blaming_the_file
from imagenorm.sources import labels, layout
from imagenorm.sources.examples import Example, RowChunk, Skipped
from imagenorm.sources.labels import Labels
from imagenorm.sources.location import FoundFile, Location
from imagenorm.sources.names import (
    LABEL_COLUMNS,
    SPLIT_WORD,
    common_start,
    grouped,
    name_key,
    question,
    role_of,
    some,
    without_split_word,
)
from imagenorm.sources.protocol import Listing
from imagenorm.sources.table_files import Table

_CHUNK_BYTES = 64 << 20
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 16, 4096
_BUFFER_BYTES = 1 << 20


def fits(file: FoundFile, location: Location) -> bool:
    return file.extension == "parquet" and (file.is_given or not location.has_loose_images)


@dataclasses.dataclass(frozen=True)
class ParquetChunk(RowChunk):
    class_names: dict[str, list[str]]  # By column.
    groups: range = range(0)
    first_row: int = 0
    is_indexed = True

    def read(self, images: Mapping[str, Image]) -> Iterator[Example | Skipped]:
        keys = {name: column for name, column in self.image_keys.items() if name in images}
        for number, row in enumerate(self._rows(list(keys.values())), self.first_row):
            source = f"{self.name}[{number}]"
            try:
                values = {name: _image(row[column], images[name]) for name, column in keys.items()}
                yield self.example(source, row.get, values)
            except Unreadable as problem:
                yield Skipped(source, str(problem))

    def _rows(self, image_columns: list[str]) -> Iterator[dict[str, Any]]:
        wanted = [*image_columns, *self.columns, *filter(None, [self.label_key])]
        count = _ROWS_AT_ONCE if image_columns else _CELLS_AT_ONCE
        with _open_parquet(self.path) as file:
            for group in self.groups:  # One by one, or Arrow keeps what it has read.
                for batch in file.iter_batches(count, [group], wanted, use_threads=False):
                    for row in batch.to_pylist() if wanted else [{}] * batch.num_rows:
                        yield {
                            column: labels.class_of(value, self.class_names.get(column))
                            for column, value in row.items()
                        }


def _image(cell: Any, image: Image) -> bytes | Pixels:
    stored = cell["bytes"] if isinstance(cell, dict) else cell
    if not isinstance(stored, bytes):
        raise Unreadable("it holds no image's bytes; save the data set with its images embedded")
    return stored if recognition.DECODED.match(stored) else stacks.only_image(stored, image)


@contextlib.contextmanager
def _open_parquet(path: str) -> Iterator[Any]:
    import pyarrow.parquet

    with files.open_binary(path) as stream:
        try:
            with blaming_the_file("pyarrow"):
                yield pyarrow.parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        except Unreadable as problem:
            raise ImagenormError(f"{path}: {problem}. Download or write it again.") from None


def list_files(found: list[FoundFile], location: Location) -> Listing:
    """Lists Parquet files that have columns of images, in chunks of whole row groups."""
    extras.require("parquet", "Reading Parquet files")
    listing, chunks, rows = Listing(splits=set()), list[ParquetChunk](), 0
    has_archives = any(other.extension in ("tar", "zip", "tgz", "gz") for other in location.found)
    found = layout.with_splits_in_names(found)
    for file in found:
        with _open_parquet(file.path) as table:
            if (has_archives or len(found) > 1) and not _columns_by_kind(table.schema_arrow)[0]:
                listing.passed_over += file.passed_over("it holds no images", is_data=not has_archives)
                continue
            template = _empty_chunk(file, table, location.data, listing)
            groups = [table.metadata.row_group(index) for index in range(table.num_row_groups)]
        if chunks and set(template.image_keys) != set(listing.features):
            raise ImagenormError(f"{file.path}: has other columns of images than {found[0].path}. Give one kind.")
        listing.features = list(template.image_keys)
        listing.splits.add(file.split)
        listing.columns += template.columns
        start = first_row = size = 0
        for index, group in enumerate(groups, 1):
            size += group.total_byte_size
            if size >= _CHUNK_BYTES or index == len(groups):
                chunks.append(dataclasses.replace(template, groups=range(start, index), first_row=first_row))
                first_row += sum(group.num_rows for group in groups[start:index])
                start, size = index, 0
        rows += first_row
    if files.is_folder(location.name) and not location.splits_are_given:
        read = {chunk.path for chunk in chunks}
        _check_one_config([file for file in found if file.path in read], location)
    listing.columns += listing.labels.columns if listing.labels else ()
    listing.chunks, listing.expected = chunks, rows
    return listing


def _check_one_config(found: list[FoundFile], location: Location) -> None:
    """Raises if a split comes in several folders or under several prefixes, as the configs of a data set do."""

    def config_of(file: FoundFile) -> tuple[str, ...]:
        prefix = without_split_word(file.stem).partition(SPLIT_WORD)[0]
        return *(name for name in file.folders if "=" not in name), prefix  # A partition is called year=2024.

    def pattern(group: list[FoundFile]) -> str:
        folder = "/".join(common_start([file.path.split("/")[:-1] for file in group]))
        return os.path.join(folder, f"{prefix}*.parquet") if (prefix := config_of(group[0])[-1]) else folder

    configs = grouped(found, config_of).values()
    splits = [split for group in configs for split in {file.split for file in group} - {None}]
    if len(set(splits)) < len(splits):
        options = [(f"The config of {group[0].source}", pattern(group)) for group in configs]
        options.append(("All files are parts of one data set", os.path.join(location.root, "**", "*.parquet")))
        problem = f"{some(group[0].source for group in configs)} may be configs, each a data set of its own"
        raise question(location.name, problem, [(reason, [f"data: {json.dumps(path)}"]) for reason, path in options])


def side_table(path: str, is_key: Callable[[str], bool]) -> Table | None:
    """Returns the cells of a file that holds no images, if `is_key` accepts the name of one of its columns."""
    extras.require("parquet", "Reading Parquet files")
    with _open_parquet(path) as file:
        held, flat = _columns_by_kind(file.schema_arrow)
        if held or not any(map(is_key, flat)):
            return None
        keys, stored = {name: name_key(name) for name in flat}, file.read(flat).to_pylist()
    rows = [{keys[name]: labels.text_of(value) for name, value in row.items()} for row in stored]
    return Table({key: name for name, key in keys.items()}, rows, list(range(1, len(rows) + 1)))


def _empty_chunk(file: FoundFile, table: Any, data: Data, listing: Listing) -> ParquetChunk:
    """Returns a chunk of none of the file's rows, which says what each column holds."""
    schema = table.schema_arrow
    held, flat = _columns_by_kind(schema)
    images = _image_columns(file.path, held, data)
    label, class_names = labels.choose_column(flat, data, LABEL_COLUMNS), _class_names(schema)
    if label is None and len(class_names) == 1:
        (label,) = class_names
    if label and listing.labels is None:
        listing.labels = _labels(table, label, class_names.get(label))
    listing.notes += [f"The {name} is the column {column}." for name, column in images.items()]
    if unread := [field.name for field in schema if field.name not in (*flat, *images.values())]:
        listing.notes.append(f"Columns that are not read: {some(unread, 8)}.")
    others = tuple(name for name in flat if name != label)
    return ParquetChunk(file.path, file.source, file.split, images, label, listing.labels, others, class_names)


def _columns_by_kind(schema: Any) -> tuple[list[str], list[str]]:
    """Returns the columns that hold files, and those that hold plain values or lists of them."""
    from pyarrow import types

    def holds_files(kind: Any) -> bool:
        if types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return types.is_binary(kind) or types.is_large_binary(kind)

    def is_flat(kind: Any) -> bool:
        is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
        inner = kind.value_type if is_list else kind
        return not types.is_nested(inner) and not holds_files(inner)

    return [f.name for f in schema if holds_files(f.type)], [f.name for f in schema if is_flat(f.type)]


def _image_columns(path: str, candidates: list[str], data: Data) -> dict[str, str]:
    """Returns each feature's column, among the `candidates` that hold images, as the config or their names say."""
    if not candidates:
        raise ImagenormError(f"{path}: has no column of images. If it lists files, save it as a CSV manifest.")
    roles = {column: role_of(column) or role_of(f"{column}s") for column in candidates}
    by_role = {role: column for column, role in roles.items() if role}
    if len(candidates) == 1:
        by_role = {IMAGE: candidates[0]}
    elif len(candidates) == 2 and list(by_role) == [MASK]:
        by_role[IMAGE] = next((column for column in candidates if roles[column] != MASK), candidates[0])
    if data.features:
        chosen = {
            name: feature.source_name or (name if name in candidates else by_role.get(name, name))
            for name, feature in data.features.items()
        }
        for column in set(chosen.values()) - set(candidates):
            raise ImagenormError(f"{path}: has no column of images called {column!r}. {suggestion(column, candidates)}")
        return chosen
    if IMAGE not in by_role or len(by_role) < len(candidates):
        raise ImagenormError(
            f"{path}: the columns {some(candidates, 8)} all hold images. Name one with --key (in a config, `source`)."
        )
    return {IMAGE: by_role[IMAGE]} | by_role


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Returns the names of the classes in each column, from the description that Hugging Face stores."""

    def entries(value: Any) -> dict[str, Any]:
        return value if isinstance(value, dict) else {}

    with blaming_the_file("json"):
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    names = {}
    for column, kind in entries(entries(entries(described).get("info")).get("features")).items():
        item = entries(kind[0] if kind and isinstance(kind, list) else entries(kind).get("feature", kind))
        if item.get("_type") == "ClassLabel" and isinstance(item.get("names"), list):
            names[column] = item["names"]
    return names


def _labels(table: Any, column: str, class_names: list[str] | None) -> Labels:
    batch = next(table.iter_batches(_CELLS_AT_ONCE, columns=[column]), None)
    values = [labels.class_of(value, class_names) for value in batch[0].to_pylist()] if batch else []
    inferred = labels.of_values("column", column, [value for value in values if value is not None])
    return inferred._replace(form="class") if inferred.form == "single" and class_names is not None else inferred

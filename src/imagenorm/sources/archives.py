"""Reads zip and tar archives of folders, and WebDataset shards. Nothing is unpacked to disk."""

import collections
import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from imagenorm import files
from imagenorm.core.options import Image
from imagenorm.errors import ImagenormError
from imagenorm.formats import recognition, stacks
from imagenorm.formats.pixels import Unreadable
from imagenorm.formats.protocol import StudyRole
from imagenorm.sources import archive_members, entries, folders, labels, layout, series, side_tables, table_files
from imagenorm.sources.archive_members import Member
from imagenorm.sources.entries import Entry
from imagenorm.sources.examples import Example, Skipped, printable
from imagenorm.sources.location import HIDDEN, FoundFile, Location, PassedOver, is_side_name, with_given_splits
from imagenorm.sources.names import LABEL_NAMES, find_column, grouped, split_in
from imagenorm.sources.protocol import Listing

_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_NUMBERED = re.compile(r"(^|[-_. ]|shard|part|batch|data|set|train|val|test)\d+$", re.IGNORECASE)
_SLICE_EXTENSION = re.compile(r"dcm|dicom|ima|\d*")  # Scanners also name slices by a number or a UID.
_WINDOW_BYTES, _MOST_WINDOW_BYTES = 8 << 20, 256 << 20
_STREAM_PARTS = 4  # Each part of a compressed tar inflates all that lies before it.
_NOT_INSIDE = "it is not read from inside an archive, so unpack it"


def is_archive(file: FoundFile) -> bool:
    return _SUFFIX.search(file.path) is not None


def fits(file: FoundFile, location: Location) -> bool:
    """Accepts an archive, unless there are also loose images, which were most often unpacked from it."""
    return is_archive(file) and (file.is_given or not location.has_loose_images)


@dataclasses.dataclass(frozen=True)
class ArchiveChunk:
    entries: list[Entry]  # In the order in which they are stored.
    members: dict[str, Member]  # By path.
    is_indexed = True

    def identity(self) -> Any:
        return self, files.stamps(sorted({member.archive for member in self.members.values()}))

    def only(self, splits: Collection[str | None]) -> "ArchiveChunk | None":
        kept = [entry for entry in self.entries if entry.split in splits]
        return dataclasses.replace(self, entries=kept) if kept else None

    def outline(self, images: Mapping[str, Image], *, exact: bool) -> Iterator[Example]:
        usable = [entry for entry in self.entries if not entry.problem]
        stacked = [e for e in usable if exact and entries.has_spare_axes(e, images)]
        contents = dataclasses.replace(self, entries=stacked)._contents(images)
        lengths = {entry.source: entries.count_images(entry, images, stored) for entry, stored in contents}
        for entry in usable:
            length = lengths.get(entry.source, 1)
            yield from (entry.example(index, length, values={}) for index in range(length))

    def read(self, images: Mapping[str, Image]) -> Iterator[Example | Skipped]:
        for entry, stored in self._contents(images):
            yield from entries.read_entry(entry, images, stored=stored)

    def _contents(self, images: Mapping[str, Image]) -> Iterator[tuple[Entry, dict[str, bytes]]]:
        """Yields each entry, marked if one of its files is damaged, and the content of its files by path."""
        with contextlib.ExitStack() as opened:
            readers: dict[str, Callable[[Member, Image], bytes]] = {}
            for window, wanted in self._windows():
                stored, damaged = {}, {}
                features = {path: name for entry in window for name in entry.paths for path in entry.files_of(name)}
                for member in sorted(wanted, key=lambda member: (member.archive, member.offset)):
                    if member.archive not in readers:
                        readers[member.archive] = opened.enter_context(archive_members.reader(member.archive))
                    try:
                        stored[member.path] = readers[member.archive](member, images[features[member.path]])
                    except Unreadable as error:
                        damaged[member.path] = str(error)
                yield from ((entry.with_problem_from(damaged), stored) for entry in window)

    def _windows(self) -> Iterator[tuple[list[Entry], set[Member]]]:
        """Yields the entries of each forward sweep. Pairs that lie far apart in a compressed tar need long sweeps."""
        window, wanted, size, end = list[Entry](), set[Member](), 0, 0
        for entry in self.entries:
            needed = [] if entry.problem else [self.members[path] for path in entry.all_paths]
            turns_back = any(m.offset < end and not archive_members.is_seekable(m.archive) for m in needed)
            if size > (_MOST_WINDOW_BYTES if turns_back else _WINDOW_BYTES):
                yield window, wanted
                window, wanted, size, end = [], set(), 0, 0
            window.append(entry)
            wanted.update(needed)
            size, end = size + sum(member.size for member in needed), max([end, *(member.offset for member in needed)])
        yield window, wanted


def list_files(found: list[FoundFile], location: Location) -> Listing:
    """Lists the images inside zip and tar archives, with labels from their folders, sidecars and tables."""
    listing = Listing(containers=[file.path for file in found])
    members: dict[str, Member] = {}
    sidecars: dict[str, dict[str, Any]] = collections.defaultdict(dict)  # By the key of a WebDataset's sample.
    inside, sidecar_paths, texts = [], [], []
    for archive in found:
        for member, content in archive_members.members(archive.path):
            if member.path in members:
                raise ImagenormError(f"{archive.path}: holds {member.name} twice. Pack it again, with one of them.")
            members[member.path] = member
            file = _as_file(archive, member, is_alone=len(found) == 1)
            if any(is_side_name(part) for part in member.name.split("/") if part != "."):
                listing.passed_over.append(PassedOver(member.path, HIDDEN))
            elif content is not None and (cells := _cells(file, content)):
                sidecars[_key(member.path)] |= cells
                sidecar_paths.append(member.path)
            elif file.extension in recognition.IMAGE_EXTENSIONS or _SLICE_EXTENSION.fullmatch(file.extension):
                inside.append(file)
            else:
                texts += [file] if file.extension in table_files.EXTENSIONS else []
                is_data = file.extension in ("npz", "parquet", "tfrecord", "msk") or is_archive(file)
                listing.passed_over.append(
                    PassedOver(file.path, _NOT_INSIDE if is_data else "it is not an image", is_data)
                )
    roles = _study_roles([members[file.path] for file in inside if _SLICE_EXTENSION.fullmatch(file.extension)])
    strays = {f.path for f in inside if f.extension not in recognition.IMAGE_EXTENSIONS and f.path not in roles}
    listing.passed_over += [PassedOver(path, "it is not an image") for path in sorted(strays)]
    inside = [file for file in inside if file.path not in strays]
    if location.data.splits and not location.data.has_split_in_templates:
        inside, left_out = with_given_splits(inside, location.data.splits, location.name)
        listing.passed_over += left_out
        location = dataclasses.replace(location, data=location.data.replace(splits={}), splits_are_given=True)
    if not inside:
        return dataclasses.replace(listing, used=[], features=[], splits=set())
    member_problems = {path: member.problem for path, member in members.items() if member.problem}

    def read(few: list[Entry], images: Mapping[str, Image]) -> Iterator[Example | Skipped]:
        chunks = _chunks([entry.with_problem_from(member_problems) for entry in few], members)
        return (item for chunk in chunks for item in chunk.read(images))

    inside = series.with_series(layout.with_splits(inside, listing, location.data), roles, location.data, listing)
    listed = folders.arrange(inside, location, listing, read)
    listed = _apply_sidecars(listed, sidecars, location, listing)

    def unpack(chosen: list[FoundFile]) -> dict[str, bytes]:
        return archive_members.contents(members[file.path] for file in chosen if file.path in members)

    listed = side_tables.apply(listed, [*location.found, *texts], location, listing, unpack)
    listed = entries.fill(listing, [entry.with_problem_from(member_problems) for entry in listed])
    keys = {_key(path) for path in listing.used or ()}
    listing.used = [*(listing.used or ()), *(path for path in sidecar_paths if _key(path) in keys)]
    listing.passed_over += [PassedOver(path, "it is not an image") for path in sidecar_paths if _key(path) not in keys]
    listing.chunks = _chunks(listed, members)
    return listing


def _study_roles(candidates: list[Member]) -> dict[str, StudyRole]:
    """Returns the role of each member that is a DICOM file, reading each archive once and forwards."""
    roles: dict[str, StudyRole] = {}
    for archive, inside in grouped((m for m in candidates if not m.problem), lambda member: member.archive).items():
        by_path = {member.path: member for member in inside}
        with archive_members.opener(archive) as open_member:
            roles |= stacks.study_roles(by_path, lambda path: open_member(by_path[path]))  # noqa: B023
    return roles


def _as_file(archive: FoundFile, member: Member, *, is_alone: bool) -> FoundFile:
    """Places a member in a folder of its archive's name, as for cats.zip, unless the archive is a numbered shard."""
    name = _SUFFIX.sub("", archive.source.rpartition("/")[2])
    parts = tuple(part for part in member.name.split("/") if part not in ("", "."))
    file = FoundFile.at(member.path, parts)
    is_shard = _NUMBERED.search(name) is not None
    folder = () if is_shard or is_alone else (name,)
    return file._replace(
        source=file.source if is_alone else f"{archive.source}/{file.source}",
        folders=(*archive.folders, *folder, *file.folders),
        unpacked=("/".join([*archive.source.split("/")[:-1], *map(printable, folder), file.source]), file.source),
        split=archive.split or (split_in(name)[0] if is_shard and not is_alone else None),
    )


def _key(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"


def _cells(file: FoundFile, content: bytes) -> dict[str, Any]:
    """Reads a sidecar's class, or the plain values of its JSON object."""
    if file.extension == "cls":
        return {"cls": content.decode(errors="backslashreplace").strip()}
    try:
        return {key: value for key, value in json.loads(content).items() if not isinstance(value, dict)}
    except (ValueError, AttributeError, RecursionError):
        return {}


def _apply_sidecars(
    listed: list[Entry], sidecars: Mapping[str, dict[str, Any]], location: Location, listing: Listing
) -> list[Entry]:
    """Returns the entries with labels and columns from their WebDataset sidecars, and sets `listing.labels`."""
    rows = [sidecars.get(_key(next(iter(entry.paths.values()), "")), {}) for entry in listed]
    names = list(dict.fromkeys(name for row in rows for name in row))
    wanted = [location.data.label] if location.data.label else ["cls", *LABEL_NAMES]  # A table may have it instead.
    label = next(filter(None, (find_column(name, names) for name in wanted)), None)
    if label == "cls" and not location.data.label:
        rows = [row | {label: None} if str(row.get(label)) == "-1" else row for row in rows]
    if label:
        listing.labels = labels.of_values("key", label, [row[label] for row in rows if row.get(label) is not None])
        listing.labels = listing.labels._replace(form="class") if label == "cls" else listing.labels
        listing.notes.append(f"The labels are the samples' {label}.")
    completed = []
    for entry, row in zip(listed, rows, strict=True):
        text, cells = listing.labels.read(row.get(label)) if label and listing.labels else (entry.label, {})
        others = {name: labels.text_of(value) for name, value in row.items() if name != label}
        completed.append(entry._replace(label=text, metadata={**entry.metadata, **others, **cells}))
    return completed


def _chunks(listed: list[Entry], members: Mapping[str, Member]) -> list[ArchiveChunk]:
    listed = sorted(listed, key=lambda entry: members[entry.all_paths[0]].offset)
    by_archive = grouped(listed, lambda entry: members[entry.all_paths[0]].archive)
    chunks = []
    for archive, inside in sorted(by_archive.items()):
        step = entries.ENTRIES_PER_CHUNK
        step = step if archive_members.is_seekable(archive) else max(step, math.ceil(len(inside) / _STREAM_PARTS))
        for part in (inside[at : at + step] for at in range(0, len(inside), step)):
            chunks.append(ArchiveChunk(part, {path: members[path] for entry in part for path in entry.all_paths}))
    return chunks

"""Reads examples that are files, or stacks in files."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from imagenorm import files
from imagenorm.config import IMAGE
from imagenorm.core.options import Image
from imagenorm.files import stores
from imagenorm.formats import limits, recognition, stacks
from imagenorm.formats.pixels import Pixels, Unreadable, reason_for
from imagenorm.formats.protocol import Stack
from imagenorm.formats.table import FORMATS
from imagenorm.pixels.grids import Grid
from imagenorm.sources import channel_files
from imagenorm.sources.examples import Chunk, Example, Skipped, stable_fraction
from imagenorm.sources.protocol import Listing

ENTRIES_PER_CHUNK = 1024
_STACK_PART_BYTES = 256 << 20
_MOST_ZIP_PARTS = 4  # Each part of an .npz reads past those before it.
_REQUEST_BYTES = 4 << 20  # A smaller file in a store is fetched without asking for its size.
_ARRAY_SUFFIXES = (".npy", *(f".{name}" for row in FORMATS if row.members for name in row.extensions))
_PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".JPEG")


class Entry(NamedTuple):
    """Names one file for each feature of an example or a stack. `paths`, `members` and `channels` are by feature."""

    source: str
    split: str | None
    label: str | None
    paths: dict[str, str]
    members: Mapping[str, str] = {}  # The array within an .npz or an HDF5 file.
    series: Mapping[str, tuple[str, ...]] = {}  # The slices of each scan, keyed by the scan's path.
    channels: Mapping[str, tuple[str, ...]] = {}  # A file for each channel.
    problem: str | None = None
    metadata: Mapping[str, str] = {}
    labels: Sequence[str] | None = None  # One for each image of a stack.
    columns: Mapping[str, Sequence[str]] = {}  # Each has a cell for each image of a stack.
    label_paths: tuple[str, ...] = ()  # The files that `labels` and `columns` came from.
    grey: tuple[str, ...] = ()  # Features of shape (N, H, W), as their N labels show; not (H, W, C).

    @property
    def all_paths(self) -> list[str]:
        more = (path for group in (*self.series.values(), *self.channels.values()) for path in group)
        return list(dict.fromkeys([*self.paths.values(), *more, *self.label_paths]))

    def files_of(self, feature: str) -> tuple[str, ...]:
        paths = self.channels.get(feature, [self.paths[feature]])
        return tuple(member for path in paths for member in self.series.get(path, [path]))

    def with_problem_from(self, problems: Mapping[str, str]) -> "Entry":
        """Returns the entry, marked if one of its paths is among the `problems`."""
        return self._replace(problem=self.problem or next(filter(None, map(problems.get, self.all_paths)), None))

    def example(self, index: int, length: int, values: dict[str, bytes | Pixels]) -> Example:
        """Builds the example for the image at position `index` of this entry's `length` images."""
        columns = {name: column[index] for name, column in self.columns.items() if len(column) == length}
        return Example(
            self.source if length == 1 else f"{self.source}[{index}]",
            self.split,
            self.label if self.labels is None else self.labels[index],
            values,
            {**self.metadata, **columns},
        )


@dataclasses.dataclass(frozen=True)
class EntryChunk:
    entries: list[Entry]
    part: int = 0
    parts: int = 1
    is_indexed = True

    def identity(self) -> Any:
        paths = [path for entry in self.entries for path in entry.all_paths]
        return self, files.stamps([*paths, *(other for path in paths for other in recognition.companions(path))])

    def only(self, splits: Collection[str | None]) -> "EntryChunk | None":
        kept = [entry for entry in self.entries if entry.split in splits]
        return dataclasses.replace(self, entries=kept) if kept else None

    def read(self, images: Mapping[str, Image]) -> Iterator[Example | Skipped]:
        for entry in self.entries:
            yield from read_entry(entry, images, self.part, self.parts)

    def outline(self, images: Mapping[str, Image], *, exact: bool) -> Iterator[Example]:
        for entry in self.entries if self.part == 0 else ():
            if not entry.problem:
                length = len(entry.labels) if entry.labels is not None else count_images(entry, images) if exact else 1
                yield from (entry.example(index, length, values={}) for index in range(length))


def count_images(entry: Entry, images: Mapping[str, Image], stored: Mapping[str, bytes] | None = None) -> int:
    """Counts an entry's images, opening files that may be stacks. One that cannot be opened counts as one image."""
    name = next(iter(entry.paths))
    if entry.problem or holds_one_image(entry, images):
        return 1
    try:
        with contextlib.ExitStack() as opened:
            return open_feature(entry, name, images[name], opened, stored).length
    except (Unreadable, OSError):
        return 1


def holds_one_image(entry: Entry, images: Mapping[str, Image]) -> bool:
    """Tells whether an entry is known to be one example without opening its files."""
    return not (entry.problem or entry.labels or _may_be_stack(entry) or has_spare_axes(entry, images))


def has_spare_axes(entry: Entry, images: Mapping[str, Image]) -> bool:
    """Tells whether an entry's file may have more axes than are declared for an image, and so hold several."""
    name, path = next(iter(entry.paths.items()))
    if not (images[name].layout or images[name].shape):
        return False
    file_format = recognition.by_name(path)
    return not (file_format and file_format.in_graph)


def open_features(
    entry: Entry, images: Mapping[str, Image], opened: contextlib.ExitStack, stored: Mapping[str, bytes] | None = None
) -> dict[str, Stack]:
    """Opens each feature of an entry. Scans are turned to lie on the grid of the image, or else of the first."""
    features, grid = {}, None
    for name in sorted(entry.paths, key=lambda name: name != IMAGE):
        features[name] = open_feature(entry, name, images[name], opened, stored, grid)
        grid = grid or features[name].grid
    return {name: features[name] for name in entry.paths}


def open_feature(
    entry: Entry,
    name: str,
    image: Image,
    opened: contextlib.ExitStack,
    stored: Mapping[str, bytes] | None = None,
    grid: Grid | None = None,
) -> Stack:
    """Opens one feature of an entry, on `grid`. `stored` holds the content of each path, for files in an archive."""
    if name in entry.grey and image.layout is None and image.shape is None:
        image = image.replace(layout="HW")
    parts, file_image = {}, image.replace(channels=None) if name in entry.channels else image
    for path in entry.channels.get(name, [entry.paths[name]]):
        member, series = entry.members.get(name), entry.series.get(path, ())
        parts[path] = opened.enter_context(
            stacks.open_stack(path, member, file_image, series, contents=stored, reference=grid)
        )
        grid = grid or parts[path].grid
    return channel_files.join(parts, image) if name in entry.channels else parts[path]


def read_entry(
    entry: Entry, images: Mapping[str, Image], part: int = 0, parts: int = 1, stored: Mapping[str, bytes] | None = None
) -> Iterator[Example | Skipped]:
    """Yields the examples in one of `parts` equal parts of an entry, and a `Skipped` where reading fails.

    `stored` holds the files' contents by path, if they were read already, as those in an archive are.
    """
    source = entry.source
    is_reported = part == 0  # Only the first part reports a problem with the whole file.
    try:
        if entry.problem:
            raise Unreadable(entry.problem)
        if not entry.channels and all(path.endswith(_PHOTO_SUFFIXES) for path in entry.paths.values()):
            # Opening a stack takes longer than decoding a small image.
            read = _read_if_small if stored is None else stored.__getitem__
            contents: dict[str, Any] = {name: read(path) for name, path in entry.paths.items()}
            if all(map(recognition.DECODED.match, contents.values())):
                yield Example(source, entry.split, entry.label, contents, entry.metadata)
                return
        with contextlib.ExitStack() as opened:
            opened_stacks = open_features(entry, images, opened, stored)
            lengths = {name: stack.length for name, stack in opened_stacks.items()}
            length = max(lengths.values())
            if min(lengths.values()) != length or not length:
                raise Unreadable(f"its stacks are empty or of different lengths: {lengths}")
            if entry.labels is not None and len(entry.labels) != length:
                raise Unreadable(f"it has {len(entry.labels)} labels for {length} images")
            start, stop = (length * edge // parts for edge in (part, part + 1))
            items = {name: stack.items(start, stop) for name, stack in opened_stacks.items()}
            for index in range(start, stop):
                example = entry.example(index, length, values={})
                source, is_reported = example.source, True
                example.values = {name: next(item) for name, item in items.items()}
                yield example
        return
    except (Unreadable, OSError) as error:
        reason = reason_for(error)
    if is_reported:
        yield Skipped(source, reason)


def _read_if_small(path: str) -> bytes:
    """Returns a file's content, or nothing if it is so large that its header must be checked first."""
    if files.is_local(path):
        with files.open_binary(path, buffered=False) as file:
            return file.read() if os.fstat(file.fileno()).st_size <= limits.spare_bytes() else b""
    try:
        start = stores.call("cat_file", path, start=0, end=_REQUEST_BYTES)
    except stores.Unreachable:  # S3 refuses a range of an empty file. A store that is down fails again on opening.
        return b""
    if len(start) < _REQUEST_BYTES:
        return start
    size = files.stamp(path).size
    if size > limits.spare_bytes():
        return b""
    return start + stores.call("cat_file", path, start=len(start), end=size) if size > len(start) else start


def fill(listing: Listing, entries: list[Entry]) -> list[Entry]:
    """Fills in all of a listing but its chunks. Returns the entries, with those that lack a feature marked."""
    listing.features = list(dict.fromkeys(name for entry in entries if not entry.problem for name in entry.paths))
    lacking = f"it lacks one of the features {', '.join(listing.features)}"
    entries = [
        entry._replace(problem=lacking) if not entry.problem and len(entry.paths) < len(listing.features) else entry
        for entry in entries
    ]
    listing.columns = list(dict.fromkeys(name for entry in entries for name in (*entry.metadata, *entry.columns)))
    listing.splits = {entry.split for entry in entries}
    listing.used = [path for entry in entries if not entry.problem for path in entry.all_paths]
    listing.skipped = [Skipped(path, entry.problem) for entry in entries if entry.problem for path in entry.all_paths]
    if not any(map(_may_be_stack, entries)):
        listing.expected = len(entries)
    return entries


def _may_be_stack(entry: Entry) -> bool:
    return bool(entry.members) or next(iter(entry.paths.values()), "").lower().endswith(_ARRAY_SUFFIXES)


def chunks(entries: list[Entry]) -> list[EntryChunk]:
    """Groups entries in an order that mixes the classes. A large stack is cut, so that several workers share it."""
    if len(entries) <= ENTRIES_PER_CHUNK and all(_may_be_stack(entry) and not entry.problem for entry in entries):
        stamps = [files.stamps(list(entry.paths.values())) for entry in entries]
        sizes = [max(stamp.size if stamp else 0 for stamp in group) for group in stamps]
        if max(sizes, default=0) > _STACK_PART_BYTES // 16:
            counts = [math.ceil(size / _STACK_PART_BYTES) or 1 for size in sizes]
            counts = [min(n, _MOST_ZIP_PARTS) if e.members else n for e, n in zip(entries, counts, strict=True)]
            return [EntryChunk([e], part, n) for e, n in zip(entries, counts, strict=True) for part in range(n)]
    entries = sorted(entries, key=lambda entry: stable_fraction(entry.source[::-1]))
    return [EntryChunk(entries[at : at + ENTRIES_PER_CHUNK]) for at in range(0, len(entries), ENTRIES_PER_CHUNK)]


def in_name_order(shuffled: Sequence[Chunk]) -> list[Chunk]:
    """Sorts the chunks' entries by name again, for results that people read."""
    mixed = [chunk for chunk in shuffled if isinstance(chunk, EntryChunk) and chunk.parts == 1]
    listed = sorted((entry for chunk in mixed for entry in chunk.entries), key=lambda entry: entry.source)
    return [EntryChunk(listed), *(chunk for chunk in shuffled if not any(chunk is other for other in mixed))]

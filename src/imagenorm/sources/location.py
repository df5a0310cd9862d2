"""Finds the files at a location: in a folder, matched by a pattern, or given one by one."""

import dataclasses
import fnmatch
import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from imagenorm import files
from imagenorm.config import Data
from imagenorm.core import storage
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.files import stores, tree
from imagenorm.formats import recognition
from imagenorm.sources.examples import printable
from imagenorm.sources.names import grouped

_SIDE_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "dicomdir"}
# Never opened to see what they are: a set for detection has one for each image.
_NO_PIXELS = {"txt", "xml", "json", "jsonl", "geojson", "csv", "tsv", "md", "yaml", "yml", "html", "py", "cache"}
HIDDEN = "it is hidden, or the system made it"
_OUTPUT = "it is the output of a run"
# A folder that holds one of these files holds no data.
_RESULT_MARKERS = {
    files.OUTPUT_MARKER: _OUTPUT,
    **{marker: f"it holds {kind}" for kind, marker in files.RESULT_MARKERS.items()},
    "saved_model.pb": "it is a saved model",
}


class FoundFile(NamedTuple):
    path: str
    source: str  # Relative to the folder that was given.
    folders: tuple[str, ...]  # Those above it that have not been taken for a split or a feature.
    stem: str
    extension: str
    split: str | None = None
    is_given: bool = False  # The user named this very file.
    series: tuple[str, ...] = ()  # The paths of all the files that make one image with it.
    unpacked: tuple[str, ...] = ()  # In an archive: its path if the archive were unpacked, and its path in the archive.

    @classmethod
    def at(cls, path: str, parts: tuple[str, ...]) -> "FoundFile":
        """Describes the file at `path`. `parts` are the names that lead to it from the folder that was given."""
        name, extension = parts[-1], recognition.extension(parts[-1])
        stem = name[: -len(extension) - 1] if extension else name
        return cls(path, printable("/".join(parts)), parts[:-1], stem, extension)

    @property
    def relative(self) -> str:
        """The path that templates match."""
        return self.unpacked[0] if self.unpacked else self.source

    @property
    def spellings(self) -> tuple[str, ...]:
        """The paths that a template may match. A series goes by its folder, or by its first slice."""
        first_slice = (f"{self.source}/{printable(os.path.basename(self.path))}",) if self.series else ()
        return self.unpacked or (self.source, *first_slice)

    @property
    def may_hold_pixels(self) -> bool:
        return self.is_given or self.extension not in _NO_PIXELS

    def passed_over(self, reason: str, *, is_data: bool = True) -> list["PassedOver"]:
        return [PassedOver(path, reason, is_data) for path in self.series or [self.path]]


class PassedOver(NamedTuple):
    path: str
    reason: str
    is_data: bool = False  # Whether it could have been used, which earns a warning.


@dataclasses.dataclass
class Location:
    """The files that were found at the path or pattern which the user gave."""

    name: str
    data: Data
    found: list[FoundFile]
    passed_over: list[PassedOver] = dataclasses.field(default_factory=list)
    root: str = ""  # The folder that names are relative to.
    splits_are_given: bool = False  # Whether `splits` has put the files in theirs.
    _last_head: tuple[str, bytes] = ("", b"")

    def head(self, file: FoundFile) -> bytes:
        """Reads a file's first bytes, once for all sources; none if its name rules pixels out. May raise OSError."""
        if file.may_hold_pixels and self._last_head[0] != file.path:
            self._last_head = file.path, files.peek(file.path, recognition.HEAD_BYTES, tail=False)
        return self._last_head[1] if file.may_hold_pixels else b""

    def beside(self, file: FoundFile) -> list[FoundFile]:
        """Returns the files of the same folder."""
        return self._by_folder[file.path.rpartition("/")[0]]

    @functools.cached_property
    def has_loose_images(self) -> bool:
        """Tells whether there are more image files than the few that a README shows."""
        return sum(file.extension in recognition.IMAGE_EXTENSIONS for file in self.found) > 3

    @functools.cached_property
    def _by_folder(self) -> dict[str, list[FoundFile]]:
        return grouped(self.found, lambda file: file.path.rpartition("/")[0])


def is_side_name(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SIDE_NAMES


def open_location(name: str, data: Data) -> Location:
    """Finds the files at a location. Where `splits` names folders or files, each file gets its split."""
    location = _find_files(name, data)
    if len(location.found) == 1 and location.found[0].is_given:  # Its source knows what `splits` means there.
        return location
    named = {
        split: tuple(_relative_to_root(place, location.root) for place in places)
        for split, places in data.splits.items()
    }
    for split, places in named.items():
        for place in filter(_is_elsewhere, places):
            outside = _find_files(place, data)
            prefix = "" if files.exists(place) and not files.is_folder(place) else f"{split}/"
            location.found += [file._replace(split=split, source=prefix + file.source) for file in outside.found]
            location.passed_over += outside.passed_over
    if not named or data.has_split_in_templates:  # There, `splits` names values of {split}.
        return location
    location.found, left = with_given_splits(location.found, named, name)
    location.passed_over += left
    return dataclasses.replace(location, data=data.replace(splits={}), splits_are_given=True)


def _relative_to_root(place: str, root: str) -> str:
    """Makes a place relative to `root` if it lies there, and otherwise absolute."""
    path = files.absolute(place, root)
    return "." if path.rstrip("/.") == root.rstrip("/") else path.removeprefix(os.path.join(root, ""))


def _is_elsewhere(place: str) -> bool:
    return os.path.isabs(place) or files.is_uri(place)


def with_given_splits(
    found: list[FoundFile], named: dict[str, tuple[str, ...]], where: str
) -> tuple[list[FoundFile], list[PassedOver]]:
    """Gives files the splits of their places, at any depth, so that `train: a` finds both images/a and masks/a."""
    places = [(split, place) for split, places in named.items() for place in places if not _is_elsewhere(place)]
    places.sort(key=lambda item: (item[1] == ".", -item[1].count("/")))  # The most exact comes first.
    placed, left, met = [], [], set()
    for file in found:
        matches = [(split, place, stripped) for split, place in places if (stripped := _strip_place(file, place))]
        if file.split or not matches:
            is_kept = file.split or not file.may_hold_pixels  # A table beside the splits may describe them.
            placed += [file] if is_kept else []
            left += [] if is_kept else file.passed_over("it is in none of `splits`")
            continue
        split, place, stripped = min(matches, key=lambda match: not file.source.startswith(f"{match[1]}/"))
        met.add((split, place))
        placed.append(stripped._replace(split=split))
    for split, place in places:
        if (split, place) not in met:
            tops = sorted({file.source.partition("/")[0] for file in found})
            raise ImagenormError(
                f"{where}: splits: {split}: {place!r} names no folder or file there, or another split has it. "
                f"{suggestion(place, tops[:20])}"
            )
    return placed, left


def _strip_place(file: FoundFile, place: str) -> FoundFile | None:
    """Returns the file without the folders that `place` names, or None if it is not there."""
    wanted = [part for part in place.split("/") if part not in ("", ".")]
    parts = (*file.folders, os.path.basename(file.path))
    for start in range(len(parts) - len(wanted) + 1):
        stop = start + len(wanted)
        pairs = zip(parts[start:stop], wanted, strict=True)
        if all(part == name or fnmatch.fnmatchcase(part, name) for part, name in pairs):
            is_given = stop == len(parts) and parts[-1] == wanted[-1]
            return file._replace(folders=file.folders[:start] + file.folders[stop:], is_given=is_given)
    return None


def _find_files(name: str, data: Data) -> Location:
    """Finds the file, the files below the folder, or the matches of the pattern that `name` gives."""
    path = files.absolute(name)
    if files.exists(path) and not files.is_folder(path):
        file = FoundFile.at(path, (os.path.basename(path),))._replace(is_given=True)
        return Location(name, data, [file], root=os.path.dirname(path))
    wildcard = None if files.is_folder(path) else re.search(r"[*?[]", name)
    root = files.absolute(os.path.dirname(name[: wildcard.start()])) if wildcard else path
    location = Location(name, data, [], root=root)
    try:
        starts = tree.glob(name) if wildcard else [tree.Node(path)] if files.is_folder(path) else []
        for node, reason in _walk(starts, enters=not wildcard or "**" not in name):
            node_path = files.absolute(node.path) if wildcard else node.path
            if reason:
                location.passed_over.append(PassedOver(node_path, reason))
            elif node.kind == stores.FILE:
                location.found.append(FoundFile.at(node_path, node.names))
    except OSError as error:
        raise ImagenormError(
            f"{error.filename}: cannot be listed ({error.strerror or error}). Check its permissions."
        ) from None
    if not starts:
        problem = "matches no file" if wildcard else "there is no such file or folder"
        raise ImagenormError(f"{name}: {problem}. Check the path.")
    return location


def _walk(starts: list[tree.Node], *, enters: bool) -> Iterator[tuple[tree.Node, str | None]]:
    """Yields the starts and the nodes below them, each with the reason to pass it over, if there is one."""
    for start in starts:
        reason = next(filter(None, map(_why_not_data, (*start.parents, start))), None)
        yield start, reason
        if enters and start.kind == stores.FOLDER and not reason:
            yield from ((node, _why_not_data(node)) for node in tree.walk(start, lambda node: not _why_not_data(node)))


def _why_not_data(node: tree.Node) -> str | None:
    if not node.parents:  # The user named this folder.
        return None
    if is_side_name(node.names[-1]):
        return HIDDEN
    if node.names[-1] == files.PIPELINE_FOLDER and files.OUTPUT_MARKER in node.parents[-1].entries:
        return _OUTPUT  # After `run --out .`
    if node.kind == stores.FOLDER:
        return next((reason for marker, reason in _RESULT_MARKERS.items() if marker in node.entries), None)
    if node.kind == stores.FILE:
        return "it holds saved statistics" if storage.is_array_file(node.path) else None
    return "it is a link that leads back up" if node.kind == tree.LOOP else "it is a pipe or a device"

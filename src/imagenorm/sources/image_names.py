"""Finds the examples that a cell of a table names: by path, by file name, by name without extension, or by `{id}`."""

import collections
import functools
import posixpath
import re
import unicodedata
from collections.abc import Collection, Sequence

from imagenorm.formats import recognition
from imagenorm.sources.entries import Entry
from imagenorm.sources.examples import TRAIN
from imagenorm.sources.names import grouped

_ARCHIVE_AS_FOLDER = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))(?=/)", re.IGNORECASE)
_NUMBER = re.compile(r"0*([0-9]+)(\.0)?")


def bare(name: str) -> str:
    """Returns a path without an image's extension, spelled one way on every system."""
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    stem, _, extension = (name[:-3] if name.endswith(".gz") else name).rpartition(".")
    return _ARCHIVE_AS_FOLDER.sub("", stem if stem and extension.lower() in recognition.IMAGE_EXTENSIONS else name)


def _number(name: str) -> str | None:
    """Returns a whole number as a spreadsheet writes it, so that 7, 007 and 7.0 agree."""
    match = _NUMBER.fullmatch(name)
    return match and match[1]


class ImageNames:
    """Indexes examples by their names. Each index is built on first use, since most text files name no image."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries

    @functools.cached_property
    def _paths(self) -> list[str]:
        return [bare(entry.source) for entry in self.entries]

    @functools.cached_property
    def _by_id(self) -> dict[str, list[int]]:
        positions = collections.defaultdict(list)
        for position, entry in enumerate(self.entries):
            if "id" in entry.metadata:
                positions[bare(entry.metadata["id"])].append(position)
        return dict(positions)

    @functools.cached_property
    def stems(self) -> set[str]:
        return {path.rpartition("/")[2] for path in self._paths} | set(self._by_id)

    @functools.cached_property
    def _by_number(self) -> dict[str | None, list[str]]:
        stems = collections.defaultdict(list)
        for stem in filter(str.isdigit, self.stems):
            stems[_number(stem)].append(stem)
        return dict(stems)

    @functools.cached_property
    def by_ending(self) -> dict[str, list[int]]:
        """The positions of the examples by each way to name them: with all their folders, some or none."""
        positions = collections.defaultdict(list)
        for position, path in enumerate(self._paths):
            parts = path.split("/")
            for start in range(len(parts)):
                positions["/".join(parts[start:])].append(position)
        return dict(positions)

    @functools.cached_property
    def _by_path(self) -> dict[str, list[int]]:
        return dict(grouped(range(len(self._paths)), self._paths.__getitem__))

    @functools.cached_property
    def _folders(self) -> set[str]:
        """The folders that have examples in them or below them."""
        parents = [folder.split("/") for folder in {posixpath.dirname(path) for path in self._paths}]
        return {"/".join(parts[:depth]) for parts in parents for depth in range(1, len(parts) + 1)}

    @functools.cached_property
    def splits(self) -> set[str | None]:
        return {entry.split for entry in self.entries}

    def may_name(self, cell: str) -> bool:
        """Tells quickly whether a cell could name an example."""
        return bare(cell).rpartition("/")[2] in self.stems or _number(cell) in self._by_number

    def find(self, cell: str, folder: str, split: str | None, column: Collection[str]) -> list[int]:
        """Returns the positions of the examples that a cell names: none, one, or all that have it as their `{id}`.

        `folder` is the table's, `split` is the one that the table or the row speaks of, and `column` has all its cells.
        """
        name, folder = posixpath.normpath(bare(cell)), folder and bare(f"{folder}/")[:-1]
        if name not in self.stems and len(stems := self._by_number.get(_number(name), [])) == 1:
            name = name if stems[0] in column else stems[0]
        positions = self._by_path.get(posixpath.normpath(f"{folder}/{name}") if folder else name) or self._ending_in(
            name
        )
        is_id = not positions
        positions = positions or self._by_id.get(name, [])
        if folder and folder in self._folders and ".." not in cell:  # A table among images speaks of those alone.
            positions = [at for at in positions if self._paths[at].startswith(f"{folder}/")]
        if split and split in self.splits:
            positions = [at for at in positions if self.entries[at].split in (split, None)]
        if len(positions) > 1:
            positions = [at for at in positions if self.entries[at].source.endswith(cell)] or positions
            positions = [at for at in positions if self.entries[at].split == TRAIN] or positions
        return positions if is_id or len(positions) == 1 else []

    def _ending_in(self, name: str) -> list[int]:
        """Finds the examples whose paths end in a name, or with whose whole paths the name ends."""
        parts = name.split("/")
        endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return self.by_ending.get(name) or next(filter(None, map(self._by_path.get, endings)), [])

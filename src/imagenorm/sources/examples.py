"""Defines examples, and the chunks in which every source gives them."""

import dataclasses
import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from imagenorm import files
from imagenorm.core.options import Image
from imagenorm.formats.pixels import Pixels
from imagenorm.sources.labels import Labels, text_of

TRAIN, EVAL, TEST = "train", "eval", "test"
ALL = "all"  # The name for all splits together, and for data that has none.


@dataclasses.dataclass
class Example:
    source: str
    split: str | None
    label: str | None  # Several values are a JSON array: see `labels.parts`.
    values: dict[str, bytes | Pixels]
    metadata: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Its other columns, as text.
    carried: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # For a patch, its image's statistics.

    @property
    def size(self) -> int:
        return sum(value.nbytes if isinstance(value, Pixels) else len(value) for value in self.values.values())


class Skipped(NamedTuple):
    source: str
    reason: str


class Chunk(Protocol):
    """A piece of a source that one worker reads. Its pickle is small."""

    @property
    def is_indexed(self) -> bool:
        """Tells whether `outline` is quick, because it need not read past the pixels."""

    def read(self, images: Mapping[str, Image]) -> Iterator[Example | Skipped]: ...

    def outline(self, images: Mapping[str, Image], *, exact: bool) -> Iterator[Example]:
        """Yields the examples without pixels. Unless `exact`, a file of several images may yield one example."""

    def only(self, splits: Collection[str | None]) -> "Chunk | None":
        """Returns the part of the chunk that is in these splits, if any."""

    def identity(self) -> Any:
        """Returns a value that changes whenever what `read` gives might."""


@dataclasses.dataclass(frozen=True)
class RowChunk:
    """The common part of chunks that hold rows of one file and one split. A subclass adds `read`."""

    path: str
    name: str  # For messages.
    split: str | None
    image_keys: dict[str, str]  # The column of each feature.
    label_key: str | None
    labels: Labels | None
    columns: tuple[str, ...]  # The others that are read.

    def read(self, images: Mapping[str, Image]) -> Iterator[Example | Skipped]:
        """Yields each row's example, with only the features that `images` names."""
        raise NotImplementedError

    def outline(self, images: Mapping[str, Image], *, exact: bool) -> Iterator[Example]:
        return (item for item in self.read({}) if isinstance(item, Example))

    def example(self, source: str, cell: Callable[[str], Any], values: dict[str, bytes | Pixels]) -> Example:
        """Builds the example of a row. `cell` gives the row's value in a column."""
        label, cells = self.labels.read(cell(self.label_key)) if self.labels and self.label_key else (None, {})
        return Example(source, self.split, label, values, {key: text_of(cell(key)) for key in self.columns} | cells)

    def only(self, splits: Collection[str | None]) -> Any:
        return self if self.split in splits else None

    def identity(self) -> Any:
        return self, files.stamps([self.path])


def stable_fraction(source: str) -> float:
    """Hashes a name to a number in [0, 1), so that adding files moves none between splits."""
    return int.from_bytes(hashlib.sha256(source.encode("utf-8", "surrogatepass")).digest()[:6], "big") / 2**48


def printable(text: str) -> str:
    """Escapes the characters that UTF-8 cannot encode, which a file's name may hold."""
    return text.encode("utf-8", "backslashreplace").decode()

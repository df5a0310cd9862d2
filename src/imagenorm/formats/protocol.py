"""The interface between a file format's reader and the rest of the program."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np

from imagenorm.core.masked import Masked
from imagenorm.core.options import Image
from imagenorm.formats.pixels import Pixels, Placement, Window
from imagenorm.pixels.grids import Grid
from imagenorm.pixels.metadata import Metadata


class File(NamedTuple):
    """An open file, as a format's reader gets it."""

    name: str  # For messages.
    stream: IO[bytes]  # Seekable, and at its start.
    closing: contextlib.ExitStack  # What a reader enters here is closed with the file.
    path: str | None = None  # None inside an archive or a record, where it cannot be opened again.
    member: str | None = None  # The array that is wanted, of a file that holds several.
    series: Sequence[str] = ()  # The paths of all the files that make one image with this one.
    contents: Mapping[str, bytes] | None = None  # Inside an archive: the content of each of those paths.
    reference: Grid | None = None  # The grid of the scan that this file belongs to, as a mask or a further channel.


class StoredArray(NamedTuple):
    """The samples in an open file, unconverted, and what the file says about them."""

    metadata: Metadata
    shape: tuple[int, ...]  # Without the axis of a pixel's samples.
    dtype: np.dtype
    read: Callable[[Window], np.ndarray | Masked]  # Reads a window of `shape`, with any samples on a further axis.
    block: tuple[int, ...] | None = None  # The shape of the parts that can only be read whole.
    samples: int = 1  # The number of samples in a pixel.
    sample_axis: int | None = None  # Their place among the image's axes.
    has_mask: bool = False
    can_tile: bool = True  # False if `read` gives the whole array for any window.
    member: str | None = None  # The array's name, in a file that holds several.
    placement: Placement | None = None


class Header(NamedTuple):
    """The format, shape, dtype and layout of each image in a file, learnt without decoding it."""

    format: str
    shape: tuple[int, ...]
    dtype: str
    layout: str = "HWC"
    notes: Mapping[str, str] = {}


class Stack(NamedTuple):
    """The images in one file. `items(start, stop)` reads some: bytes if the graph can decode them, or else Pixels."""

    length: int
    items: Callable[[int, int], Iterator[bytes | Pixels]]
    header: Callable[[], Header]
    grid: Grid | None = None  # Where the voxels lie, if the file says so.

    @classmethod
    def of(cls, value: bytes | Pixels, header: Callable[[], Header]) -> "Stack":
        """Returns a stack of one image that is already in memory."""
        return cls(1, lambda start, stop: iter([value][start:stop]), header)


class StudyRole(NamedTuple):
    """The place of one file among those that a scanner exports together."""

    series: object = None  # Equal, and not None, for files that make one image.
    rank: int = 0  # 0 for the scan itself. A file that only accompanies files of a lower rank is not pooled with them.
    kind: str = ""  # What such a file is, as in "a localizer".


Reader = Callable[[File, Image], StoredArray | Stack]


@dataclasses.dataclass(frozen=True)
class Format:
    """The description of one file format in `table.FORMATS`: how it is recognised, and what reads it."""

    name: str
    magic: bytes | None  # A regular expression for the file's first bytes. None if only the extension tells.
    extensions: tuple[str, ...]
    read: Reader | None = None  # None for a format that is refused by name.
    in_graph: bool = False  # Whether the served graph decodes such files.
    extra: str | None = None  # The extra that installs its library.
    is_scan: bool = False  # Whether it holds a scanner's measurements, which are not pooled with pictures.
    gzipped: bool = False  # Whether it also comes inside gzip.
    companions: tuple[str, ...] = ()  # Suffixes of files beside it that describe it, and are no images.
    members: Callable[[File], dict[str, tuple[int, ...]]] | None = None  # The shape of each array that it holds.
    study_role: Callable[[File], StudyRole] | None = None  # For a format that may spread an image over files.
    # For a format that is read whole: the height, width and most 16-bit samples per pixel, from its first bytes.
    declared_shape: Callable[[bytes], tuple[int, int, int]] | None = None

    def matches(self, head: bytes) -> bool:
        return self.magic is not None and re.match(self.magic, head, re.DOTALL) is not None

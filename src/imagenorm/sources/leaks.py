"""Finds images that lie on both sides of a split, by their content."""

import collections
import contextlib
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from imagenorm import files
from imagenorm.core.options import Image
from imagenorm.formats import declared_pixels, photos, tiles
from imagenorm.formats.encoded import NeedsGraph
from imagenorm.formats.photo_headers import read_header
from imagenorm.formats.pixels import LargePixels, Pixels, Unreadable
from imagenorm.pixels.accepted import bare_length
from imagenorm.sources.entries import Entry, EntryChunk
from imagenorm.sources.examples import EVAL, TEST, TRAIN, Chunk, Example
from imagenorm.sources.protocol import Listing

MOST_CONTAINER_BYTES = 1 << 30  # Images inside containers are compared by reading them all.
_SAMPLE_BYTES = 4096
_ORDER = {TRAIN: 0, EVAL: 1, TEST: 2}

SplitOf = Callable[[Example], str | None]


class Leak(NamedTuple):
    """Names a held-out image that an earlier split has too. Among several spans, a name begins with its span's."""

    source: str
    split: str
    other: str  # The same image in an earlier split.
    other_split: str
    is_left_out: bool  # The other is a training image of the same span.


class _ExampleInSplit(NamedTuple):
    span: str
    split: str
    source: str
    entry: Entry | None = None  # If it has a file of its own.
    is_blank: bool = False  # Known only of an image's second appearance in the training split.


def are_files(listing: Listing, images: Mapping[str, Image]) -> bool:
    """Tells whether each example has a file of its own, whose size tells most of them apart."""
    return all(
        isinstance(chunk, EntryChunk)
        and not any(entry.members or entry.labels for entry in chunk.entries)
        and {example.source for example in chunk.outline(images, exact=True)} <= {e.source for e in chunk.entries}
        for chunk in listing.chunks
    )


def is_too_large(listing: Listing, images: Mapping[str, Image]) -> bool:
    """Tells whether the examples lie in containers that would take too long to read through."""
    if are_files(listing, images):
        return False
    paths = listing.containers or list(dict.fromkeys(listing.used or ()))
    return sum(stamp.size for stamp in files.stamps(paths) if stamp) > MOST_CONTAINER_BYTES


def find(
    spans: Mapping[str, Listing], images: Mapping[str, Image], inputs: Sequence[str], split_of: SplitOf
) -> list[Leak]:
    """Finds the held-out examples whose `inputs` are those of an example in an earlier split."""
    loose = {span: listing for span, listing in spans.items() if are_files(listing, images)}
    chunks = _alike_files(loose, inputs[0], split_of)
    for span, listing in spans.items():
        if span not in loose and not is_too_large(listing, images):
            chunks += [(span, chunk) for chunk in listing.chunks]
    leaks = []
    for group in _groups_across_splits(_key_by_content(chunks, images, inputs, split_of)):
        if any(item.is_blank for item in group):  # Empty tiles are equal without being copies.
            continue
        group.sort(key=lambda item: (_ORDER[item.split], item.source, item.span))
        trained = {item.span: item for item in reversed(group) if item.split == TRAIN}
        for item in group:
            if (other := trained.get(item.span, group[0])).split != item.split:
                name, other_name = item.span + item.source, other.span + other.source
                leaks.append(Leak(name, item.split, other_name, other.split, is_left_out=item.span in trained))
    return sorted(leaks)


def _groups_across_splits(keyed: Iterable[tuple[Hashable, _ExampleInSplit]]) -> list[list[_ExampleInSplit]]:
    """Returns the groups of equal key that reach into several splits."""
    groups = collections.defaultdict(list)
    for key, item in keyed:
        if key is not None:
            groups[key].append(item)
    return [group for group in groups.values() if len({item.split for item in group}) > 1]


def _alike_files(spans: Mapping[str, Listing], feature: str, split_of: SplitOf) -> list[tuple[str, Chunk]]:
    """Returns the span and a chunk of each file that matches one of another split in size and in its middle."""
    candidates = [
        _ExampleInSplit(span, split, entry.source, entry)
        for span, listing in spans.items()
        for chunk in listing.chunks
        if isinstance(chunk, EntryChunk) and chunk.part == 0
        for entry in chunk.entries
        if not entry.problem and (split := split_of(entry.example(0, 1, {})))
    ]
    for keys_of in (_sizes, functools.partial(files.map_paths, _size_and_middle_hash)):
        keys = keys_of([item.entry.paths[feature] for item in candidates if item.entry])
        candidates = list(itertools.chain(*_groups_across_splits(zip(keys, candidates, strict=True))))
    return [(item.span, EntryChunk([item.entry])) for item in candidates if item.entry]


def _sizes(paths: list[str]) -> list[int | None]:
    return [stamp.size if stamp and stamp.size else None for stamp in files.stamps(paths)]


def _size_and_middle_hash(path: str) -> Hashable:
    with contextlib.suppress(OSError), files.open_binary(path, buffered=False) as file:  # Decoding it will say so.
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _SAMPLE_BYTES, 0) // 2)
        return size, hashlib.sha256(file.read(_SAMPLE_BYTES)).digest()
    return None


def _key_by_content(
    chunks: Iterable[tuple[str, Chunk]], images: Mapping[str, Image], inputs: Sequence[str], split_of: SplitOf
) -> Iterator[tuple[Hashable, _ExampleInSplit]]:
    """Reads the chunks, and yields each example that is in a split with a hash of its `inputs`."""
    in_training = collections.Counter[bytes]()
    for span, chunk in chunks:
        for item in chunk.read(images):
            if isinstance(item, Example) and (split := split_of(item)):
                with contextlib.suppress(Unreadable):  # Decoding it will say so.
                    key = b"".join(_digest(item.values[name]) for name in inputs)
                    in_training[key] += split == TRAIN
                    recurs = split == TRAIN and in_training[key] == 2
                    is_blank = recurs and all(_is_blank(item.values[name], images[name]) for name in inputs)
                    yield key, _ExampleInSplit(span, split, item.source, is_blank=is_blank)


def _digest(value: bytes | Pixels) -> bytes:
    if isinstance(value, bytes):
        return hashlib.sha256(value).digest()
    digest, whole = hashlib.sha256(repr((value.shape, value.dtype.str)).encode()), {"": value}
    for part in tiles.split(whole) if tiles.can_split(whole) else [whole]:
        digest.update(part[""].array.tobytes())
    return digest.digest()


def _is_blank(value: bytes | Pixels, image: Image) -> bool:
    """Tells whether all pixels are the same. What only the graph decodes, or memory cannot hold, counts as not."""
    if isinstance(value, LargePixels):
        return False
    try:
        if isinstance(value, Pixels):
            axes = declared_pixels.axes_of(value, image)
            pixels = np.moveaxis(value.array, axes.index("C"), -1) if "C" in axes else value.array[..., None]
        elif len(value) == bare_length(image):
            return len(set(value)) == 1
        else:
            header = read_header(value)
            pixels = photos.decoder_for(header, image)(value, header, image)
    except (Unreadable, NeedsGraph):
        return False
    rows = pixels.reshape(-1, pixels.shape[-1])
    return np.array_equal(rows[1:], rows[:-1], equal_nan=True)

"""Reads the headers of a source's first example."""

import contextlib
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence

from imagenorm.core.options import Image
from imagenorm.formats import stacks
from imagenorm.formats.pixels import Pixels, Unreadable
from imagenorm.formats.protocol import Header, Stack
from imagenorm.sources.entries import Entry, EntryChunk, open_feature
from imagenorm.sources.examples import Chunk, Example

_TRIES = 8


def first_headers(chunks: Sequence[Chunk], images: Mapping[str, Image]) -> dict[str, Header]:
    """Returns the header of each feature, or nothing if none of the first few examples can be read."""
    for item in itertools.islice(_candidates(chunks, images), _TRIES):
        try:
            with contextlib.ExitStack() as opened:
                if isinstance(item, Entry):
                    return {name: open_feature(item, name, images[name], opened).header() for name in item.paths}
                return {name: _header(value, images[name], opened) for name, value in item.values.items()}
        except (Unreadable, OSError):
            continue
    return {}


def _candidates(chunks: Sequence[Chunk], images: Mapping[str, Image]) -> Iterator[Entry | Example]:
    for chunk in chunks:
        if isinstance(chunk, EntryChunk):
            yield from (entry for entry in chunk.entries if not entry.problem)
        else:
            yield from (item for item in chunk.read(images) if isinstance(item, Example))


def _header(value: bytes | Pixels, image: Image, opened: contextlib.ExitStack) -> Header:
    if isinstance(value, Pixels):
        return Header(value.format, value.shape, value.dtype.name, value.layout or image.stored_layout, value.notes)
    stack: Stack = opened.enter_context(stacks.open_stream("an example", io.BytesIO(value), image))
    return stack.header()

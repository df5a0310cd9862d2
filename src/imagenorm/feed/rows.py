"""Numbers the selected examples of a source, and notes where each can be read."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from imagenorm.config import IMAGE
from imagenorm.measure.source_pass import Item, SourcePass
from imagenorm.sources.catalog import Catalog
from imagenorm.sources.entries import Entry, EntryChunk, holds_one_image
from imagenorm.sources.examples import Chunk, Example, Skipped
from imagenorm.sources.splits import Selection


@dataclasses.dataclass(kw_only=True)
class Row(Example):
    """An example without its pixels, which are the item at `position` of those that `chunk` gives."""

    chunk: Chunk
    position: int = 0

    @property
    def entry(self) -> Entry | None:
        """Returns the files that hold the example, unless it lies in an archive or among records."""
        return self.chunk.entries[0] if isinstance(self.chunk, EntryChunk) else None

    @property
    def file_path(self) -> str:
        """Returns the path of the example's image or, if it is no file of its own, the example's name."""
        paths = self.entry.paths if self.entry else {}
        return paths.get(IMAGE) or next(iter(paths.values()), self.source)


class Listed(NamedTuple):
    items: list[Row | Skipped]  # The selected ones.
    unopened: list[Row]  # Of every split. Each is alone in its files, whose headers `source_pass` has not seen.
    source_pass: SourcePass


def list_rows(selection: Selection, catalog: Catalog, source_pass: SourcePass) -> Listed:
    """Lists the selected examples. Only files that may hold several are opened, in every split of the catalog."""
    unopened: list[Row] = []
    images = source_pass.declared

    def opened_items(chunks: Iterable[Chunk], listed: list[Item]) -> Iterator[Item]:
        for chunk in _smallest(chunks):
            if isinstance(chunk, EntryChunk) and not source_pass.patch and holds_one_image(chunk.entries[0], images):
                unopened.append(_row(chunk.entries[0].example(0, 1, values={}), chunk, 0))
                listed.append(unopened[-1])
                continue
            for position, item in enumerate(source_pass.read([chunk])):
                listed.append(item if isinstance(item, Skipped) else _row(item, chunk, position))
                if not source_pass.patch:  # The options of patches are settled.
                    yield item

    def read(chunks: Iterable[Chunk]) -> Iterator[Item]:
        nonlocal source_pass
        listed: list[Item] = []
        source_pass = source_pass.with_headers_of(opened_items(chunks, listed))
        return iter(listed)

    items = [item for item in selection.items(read) if isinstance(item, Row | Skipped)]
    if not source_pass.patch:
        read(catalog.within(catalog.splits - selection.catalog.splits).chunks)
    return Listed(items, unopened, source_pass)


def _row(example: Example, chunk: Chunk, position: int) -> Row:
    return Row(
        example.source,
        example.split,
        example.label,
        {},
        example.metadata,
        example.carried,
        chunk=chunk,
        position=position,
    )


def _smallest(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Cuts chunks of files into one for each entry, so that any entry can be read alone."""
    for chunk in chunks:
        if isinstance(chunk, EntryChunk):
            yield from (EntryChunk([entry], chunk.part, chunk.parts) for entry in chunk.entries)
        else:
            yield chunk

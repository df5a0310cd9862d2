"""Turns examples into batches of pixels, of bounded size and in order, and finds the ones that cannot be used.

TensorFlow is imported only when an example needs the graph.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from imagenorm.core.masked import Masked, map_layers
from imagenorm.core.options import Image
from imagenorm.formats import tiles as tiling
from imagenorm.formats.encoded import NeedsGraph
from imagenorm.formats.native import NativeReader
from imagenorm.formats.photo_headers import pixel_count
from imagenorm.formats.pixels import Pixels, Unreadable
from imagenorm.sources.examples import Example, Skipped

BATCH_BYTES = 16 << 20
BATCH_EXAMPLES = 1024
GRAPH_BYTES = 64 << 20  # Decoded bytes per call of a graph: a few photographs, which it decodes in parallel.
_STACKED_BYTES = 4 << 20  # The most decoded bytes that are copied into one batch.
_LONE_BYTES = 256 << 10  # For a larger example, the copy costs more than it saves.
_Item = TypeVar("_Item")


class Decoded(NamedTuple):
    """A batch of decoded examples, in which all images of a feature have the same size."""

    examples: list[Example]
    batches: dict[str, Masked]  # NumPy arrays: [examples, *size, channels]. The mask is None if all pixels count.
    continues: bool = False  # Whether this is a further tile of an example that was yielded before.
    is_tile: bool = False


def decoded_bytes(value: bytes | Pixels, image: Image, area: float = 0) -> int:
    """Estimates from its header the bytes that a decoded image takes, before or after resizing if that is more."""
    area = max(area, pixel_count(value) if isinstance(value, bytes) else 0, math.prod(image.size or ()))
    stored = len(value) if isinstance(value, bytes) else value.nbytes
    return max(stored, int(area) * image.pixel_channels * np.dtype(image.pixel_dtype).itemsize)


def groups(
    items: Iterable[_Item],
    size_of: Callable[[Any], int] = lambda example: example.size,
    most_bytes: int = BATCH_BYTES,
    most_items: int = BATCH_EXAMPLES,
) -> Iterator[list[_Item]]:
    """Cuts items into lists, each of which ends as it reaches a limit. By default, stored bytes are counted."""
    group: list[_Item] = []
    size = 0
    for item in items:
        group.append(item)
        size += 0 if isinstance(item, Skipped) else size_of(item)
        if size >= most_bytes or len(group) >= most_items:
            yield group
            group, size = [], 0
    if group:
        yield group


def decode(
    examples: list[Example], areas: Mapping[str, np.ndarray], images: Mapping[str, Image], *, tiles: bool = False
) -> Iterator[Decoded | Skipped]:
    """Yields the examples as decoded batches, or as `Skipped`. `areas` holds each stored image's number of pixels.

    With `tiles`, an example that is too large for memory comes in parts. Should a later part be unreadable, the
    example is then `Skipped`, and the earlier parts must not count.
    """
    for is_tiled, run in itertools.groupby(enumerate(examples), lambda pair: tiles and _can_tile(pair[1], images)):
        indices, neighbours = zip(*run, strict=True)
        if is_tiled:
            for example in neighbours:
                yield from _by_tiles(example, images)
            continue
        features = [
            _read_each([example.values[name] for example in neighbours], areas[name][list(indices)], image)
            for name, image in images.items()
        ]
        yield from _batches(zip(neighbours, *features, strict=True), list(images))


def read_one(value: bytes | Pixels, image: Image) -> Masked:
    """Decodes one image to its pixels, [*size, channels], and its mask or None. Raises Unreadable."""
    (decoded,) = _read_each([value], np.zeros(1), image)
    if isinstance(decoded, Unreadable):
        raise decoded
    return decoded


def _read_each(values: list[bytes | Pixels], areas: np.ndarray, image: Image) -> Iterator[Masked | Unreadable]:
    """Yields each value decoded, without TensorFlow if possible. Neighbours that need the graph go to it together."""
    reader = NativeReader(image)
    waiting: list[bytes | Pixels] = []
    waiting_bytes = 0
    for value, area in zip(values, areas, strict=True):
        decoded: Masked | Unreadable | None = None
        try:
            decoded = reader.read(value)
        except Unreadable as problem:
            decoded = Unreadable(str(problem))  # Without the traceback, which holds the pixels.
        except NeedsGraph:
            waiting.append(value)
            waiting_bytes += decoded_bytes(value, image, area)
        if waiting and (decoded is not None or waiting_bytes >= GRAPH_BYTES):
            yield from _by_graph(waiting, image)
            waiting, waiting_bytes = [], 0
        if decoded is not None:
            yield decoded
    if waiting:
        yield from _by_graph(waiting, image)


def _by_graph(values: list[bytes | Pixels], image: Image) -> Iterator[Masked | Unreadable]:
    from imagenorm.graph import eager_decoding

    return eager_decoding.read(values, image)


def _batches(rows: Iterable[tuple[Any, ...]], names: list[str]) -> Iterator[Decoded | Skipped]:
    """Gathers neighbouring rows of one size into batches. A row is an example, and then each feature's result."""

    def shapes_of(row: tuple[Any, ...]) -> list[tuple[int, ...] | None]:
        return [None if isinstance(result, Unreadable) else result.pixels.shape for result in row[1:]]

    for shapes, alike in itertools.groupby(rows, shapes_of):
        for first in alike:
            if None in shapes:
                name, problem = names[shapes.index(None)], first[1 + shapes.index(None)]
                yield Skipped(first[0].source, str(problem) if len(names) == 1 else f"{name}: {problem}")
                continue
            size = sum(image.pixels.nbytes for image in first[1:])
            capacity = _STACKED_BYTES // size if size < _LONE_BYTES else 1
            examples, *features = zip(first, *itertools.islice(alike, capacity - 1), strict=True)  # noqa: B031
            yield Decoded(list(examples), dict(zip(names, map(_stack_images, features), strict=True)))


def _stack_images(images: tuple[Masked, ...]) -> Masked:
    """Stacks images into a batch. If any has a mask, those without one count as wholly valid."""
    if len(images) == 1:
        return map_layers(images[0], lambda layer: layer[None])
    pixels = np.array([image.pixels for image in images])
    depth = max((image.mask.shape[-1] for image in images if image.mask is not None), default=0)
    if not depth:
        return Masked(pixels)
    masks = np.empty((*pixels.shape[:-1], depth), bool)
    for index, image in enumerate(images):
        masks[index] = True if image.mask is None else image.mask
    return Masked(pixels, masks)


def _can_tile(example: Example, images: Mapping[str, Image]) -> bool:
    return tiling.can_split(example.values) and all(
        _keeps_size(example.values[n], image) for n, image in images.items()
    )


def _keeps_size(value: bytes | Pixels, image: Image) -> bool:
    """Tells whether decoding resizes nothing. Fitting infers a `size` also where all images have it already."""
    if image.size is None:
        return True
    sides = value.sides if isinstance(value, Pixels) else {}
    return image.resize == "stretch" and image.size == (sides.get("H"), sides.get("W"))


def _by_tiles(example: Example, images: Mapping[str, Image]) -> Iterator[Decoded | Skipped]:
    readers = {name: NativeReader(image.replace(size=None)) for name, image in images.items()}
    large = {name: value for name, value in example.values.items() if isinstance(value, Pixels)}
    try:
        for index, tile in enumerate(tiling.split(large)):
            batches = {name: _stack_images((reader.read(tile[name]),)) for name, reader in readers.items()}
            yield Decoded([example], batches, continues=index > 0, is_tile=True)
    except Unreadable as problem:
        yield Skipped(example.source, str(problem))

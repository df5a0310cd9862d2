"""Cuts an example that is too large for memory into tiles or slabs."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping

from imagenorm.formats.pixels import LargePixels, Pixels


def can_split(values: Mapping[str, bytes | Pixels]) -> bool:
    """Tells whether some feature is large and all are arrays of one size, so that their tiles stay aligned."""
    if not any(isinstance(value, LargePixels) for value in values.values()):
        return False
    sizes = {tuple(_size(value).items()) if isinstance(value, Pixels) else () for value in values.values()}
    return len(sizes) == 1 and () not in sizes


def split(values: Mapping[str, Pixels]) -> Iterator[dict[str, Pixels]]:
    """Yields the same tile of every feature, with all its channels, tile by tile. Any tile may raise Unreadable."""
    large = max((value for value in values.values() if isinstance(value, LargePixels)), key=lambda value: value.nbytes)
    steps = dict(zip(large.layout or "", large.tile, strict=True))
    cuts = {
        axis: [slice(start, min(start + steps[axis], side)) for start in range(0, side, steps[axis])]
        for axis, side in _size(large).items()
    }
    with contextlib.ExitStack() as opened:
        readers = {name: opened.enter_context(value.windows()) for name, value in values.items()}
        for parts in itertools.product(*cuts.values()):
            tile = dict(zip(cuts, parts, strict=True))
            yield {name: readers[name](value.window(tile)) for name, value in values.items()}


def _size(pixels: Pixels) -> dict[str, int]:
    return {axis: side for axis, side in pixels.sides.items() if axis != "C"}

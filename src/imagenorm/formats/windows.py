"""Reads the images of an array that stays in its file, a window at a time."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from imagenorm import files
from imagenorm.core.masked import Masked, map_layers
from imagenorm.core.options import Image
from imagenorm.formats import arrays, problems
from imagenorm.formats.pixels import LargePixels, Pixels, Unreadable, Window, blaming_the_file
from imagenorm.formats.protocol import File, Header, Stack, StoredArray
from imagenorm.pixels.convert_numpy import TURNS
from imagenorm.pixels.grids import Grid
from imagenorm.pixels.samples import interpret

EXAMPLES = "N"  # An axis along which images follow each other.
LARGE_BYTES = 64 << 20  # A larger image is read only when it is asked for, and in tiles if that will do.
TILE_BYTES = 16 << 20
_MOST_BYTES = 1 << 56  # No file is this large, and NumPy and `seek` fail on numbers not far above.
_SEEK_BYTES = 16 << 10  # Reading through a smaller gap is quicker than seeking over it.


def stack(stored: StoredArray, file: File, image: Image, reader: Callable[[File, Image], Any]) -> Stack:
    """Returns the stack of images in the array that `reader` found in a file.

    `reader` is called again for a large image, whose pixels may be wanted after the file is closed.
    """
    images = ImageWindows(file, stored, image)
    template, sides, counts = images.template, images.sides, images.counts
    size = math.prod(sides) * template.dtype.itemsize

    @contextlib.contextmanager
    def reopen(place: Window) -> Iterator[Callable[[Window], Pixels]]:
        assert file.path is not None
        with contextlib.ExitStack() as closing:
            with blaming_the_file():
                stream = closing.enter_context(files.open_binary(file.path))
                reopened = ImageWindows(file, reader(file._replace(stream=stream, closing=closing), image), image)
            if reopened.shape != images.shape:
                raise Unreadable("it changed while it was being read")
            yield lambda window: reopened.read(place, window)[0]

    def items(start: int, stop: int) -> Iterator[Pixels]:
        stop = min(stop, math.prod(counts))
        while start < stop:
            first = [int(index) for index in np.unravel_index(start, counts)] if counts else []
            place, count = [slice(index, index + 1) for index in first], 1
            if counts:
                count = min(stop - start, counts[-1] - first[-1], max(LARGE_BYTES // 2 // size, 1))
                place[-1] = slice(first[-1], first[-1] + count)
            if size > LARGE_BYTES and file.path is not None and stored.can_tile:
                yield LargePixels(template, sides, images.tile(), functools.partial(reopen, tuple(place)))
            else:
                yield from images.read(tuple(place), tuple(slice(0, side) for side in sides))
            start += count

    header = Header(template.format, sides, template.dtype.name, images.layout, template.notes)
    return Stack(math.prod(counts), items, lambda: header, images.grid)


class ImageWindows:
    """Reads windows of the images in a stored array: converted to pixels, upright, and in the wanted layout.

    `shape` covers the whole converted array, and `axes` has for each axis a letter of `layout`, or EXAMPLES.
    `template` has the dtype and notes of the pixels, but not their size. `grid` is where the voxels lie, if known.
    """

    def __init__(self, file: File, stored: StoredArray, image: Image) -> None:
        """Works out the converted array's shape, axes and orientation from the metadata, without reading pixels."""
        self._stored, self._image, metadata = stored, image, stored.metadata
        empty = Masked(np.zeros((0, stored.samples), stored.dtype), np.zeros((0, 1), bool) if stored.has_mask else None)
        (array, mask), nodata, notes = interpret(empty, metadata, image)
        self.shape = self._insert_sample_axis(stored.shape, array.shape[-1])
        if min(self.shape, default=0) < 0 or math.prod(filter(None, self.shape)) > _MOST_BYTES:
            raise Unreadable(problems.BAD_HEADER)
        if metadata.axes is None:
            name = f"{file.name}:{stored.member}" if stored.member else file.name
            self.layout = arrays.image_axes(name, self.shape, image)
            self.axes = self.layout.rjust(len(self.shape), EXAMPLES)
        else:
            self.axes, self.layout = _match_axes(metadata.axes, image)
        swaps, mirrored = TURNS[metadata.orientation if image.exif else 1]
        self.axes = self.axes.translate(str.maketrans("HW", "WH")) if swaps else self.axes
        self._mirrored = tuple(self.axes.index("HW"[axis]) for axis in mirrored)
        grid, placement = Grid.of(file.name, metadata, self.shape), stored.placement
        self.grid = grid if image.exif or image.spacing else None
        if grid and image.exif and file.reference and metadata.axes:
            turned, self._mirrored = _align_axes(metadata.axes, grid, file.reference)
            renamed = dict(zip(metadata.axes, self.axes, strict=True))  # The layout may omit or rename an axis.
            self.axes, self.grid = "".join(map(renamed.__getitem__, turned)), file.reference
            if turned != metadata.axes or self._mirrored:  # Its own header no longer describes the voxels.
                grid, placement = file.reference, None
        self.counts = [side for axis, side in zip(self.axes, self.shape, strict=True) if axis == EXAMPLES]
        self.sides = self._reorder_to_layout(self.shape)
        arrays.check_size(self.sides, self.layout, image)
        arrays.check_dtype(stored.dtype)
        array = arrays.native(array)
        self.template = Pixels(
            array, metadata.format, nodata, mask, self.layout, notes, metadata.physical, grid, placement
        )

    def read(self, place: Window, window: Window) -> list[Pixels]:
        """Reads one window, given in the layout's axes, from each image that `place` selects on the EXAMPLES axes."""
        places, named = iter(place), dict(zip(self.layout, window, strict=True))
        parts = [next(places) if axis == EXAMPLES else named[axis] for axis in self.axes]
        for axis in self._mirrored:
            parts[axis] = slice(self.shape[axis] - parts[axis].stop, self.shape[axis] - parts[axis].start)
        at = self._stored.sample_axis
        channels = slice(None) if at is None else parts.pop(at)
        with blaming_the_file():
            values = Masked.of(self._stored.read(tuple(parts)))
            if values.pixels.ndim == len(parts):
                values = map_layers(values, lambda layer: layer[..., None])
            values, _, _ = interpret(values, self._stored.metadata, self._image)
        order = sorted(range(len(self.axes)), key=lambda index: self.layout.find(self.axes[index]))

        def arrange_axes(layer: np.ndarray) -> np.ndarray:
            if at is not None and self.axes[at] != "C":  # Only along channels may a mask be shorter than its pixels.
                layer = np.broadcast_to(layer, values.pixels.shape)
            layer = layer[..., channels] if layer.shape[-1] > 1 else layer
            layer = np.flip(layer[..., 0] if at is None else np.moveaxis(layer, -1, at), self._mirrored)
            return np.ascontiguousarray(layer.transpose(order)).reshape(-1, *self._reorder_to_layout(layer.shape))

        images, masks = map_layers(values, arrange_axes)
        return [
            self.template.replace(array=array, mask=None if masks is None else masks[index])
            for index, array in enumerate(arrays.native(images))
        ]

    def tile(self) -> tuple[int, ...]:
        """Returns the shape of a tile: whole blocks with all their channels, joined along the last axes first."""
        block = self._insert_sample_axis(self._stored.block or (1,) * len(self._stored.shape), self.template.shape[-1])
        sides = zip(self.axes, block, self.shape, strict=True)
        tile = [{EXAMPLES: 1, "C": side}.get(axis, min(length, side)) for axis, length, side in sides]
        for index in reversed(range(len(tile))):
            if self.axes[index] != EXAMPLES:
                room = TILE_BYTES // (math.prod(tile) * self.template.dtype.itemsize)
                tile[index] = min(tile[index] * max(room, 1), self.shape[index])
        return self._reorder_to_layout(tuple(tile))

    def _insert_sample_axis(self, lengths: tuple[int, ...], count: int) -> tuple[int, ...]:
        at = self._stored.sample_axis
        return lengths if at is None else (*lengths[:at], count, *lengths[at:])

    def _reorder_to_layout(self, lengths: tuple[int, ...]) -> tuple[int, ...]:
        named = dict(zip(self.axes, lengths, strict=True))
        return tuple(named.get(axis, 1) for axis in self.layout)


def _align_axes(axes: str, grid: Grid, reference: Grid) -> tuple[str, tuple[int, ...]]:
    """Returns a scan's axes under the letters that they have in `reference`, and the indices of those to mirror."""
    letters, opposite = grid.turn_onto(reference) or ({}, [])
    turned = axes.translate(str.maketrans(letters))
    if not letters or set(turned) != set(axes):
        raise Unreadable(
            f"{os.path.basename(grid.name)} ({grid}) is not on the grid of {os.path.basename(reference.name)} "
            f"({reference}), in position or direction; resample it, or set `exif: false` to join them voxel by voxel"
        )
    return turned, tuple(index for index, axis in enumerate(turned) if axis in opposite)


def _match_axes(axes: str, image: Image) -> tuple[str, str]:
    """Returns the `axes` and `layout` of an array with named axes. Axes that the layout omits index the images."""
    layout = image.layout or (image.stored_layout if image.shape else axes.replace("C", ""))
    layout += "" if "C" in layout else "C"
    if not {"H", "W"} <= set(layout):
        raise Unreadable(f'its axes are {axes}, which the layout "{image.layout}" does not fit; leave layout out')
    if image.size and len(layout) > 3:
        raise Unreadable('it is a volume or a sequence, which is not resized; drop size, or set layout "HW" for slices')
    spare, unnamed = [axis for axis in layout if axis not in axes + "C"], [axis for axis in axes if axis not in layout]
    if spare and unnamed:  # The user's layout decides whether frames are depth or time.
        axes = axes.replace(unnamed[-1], spare[-1])
    return "".join(axis if axis in layout else EXAMPLES for axis in axes), layout


def shape_of(window: Window) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in window)


@blaming_the_file()
def read_values(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Reads an array of the given shape and dtype from the stream's current position."""
    pieces, size = [], math.prod(shape) * dtype.itemsize
    while size and (piece := stream.read(min(size, LARGE_BYTES))):  # A header alone must not claim memory.
        pieces.append(piece)
        size -= len(piece)
    if size:
        raise Unreadable("the file is cut off")
    return np.frombuffer(b"".join(pieces), dtype).reshape(shape)


def read_contiguous(
    stream: IO[bytes], begin: int, shape: tuple[int, ...], dtype: np.dtype, window: Window
) -> np.ndarray:
    """Reads a window of an uncompressed array in C order. It only seeks forwards, which suits a gzip stream."""

    def fill(target: np.ndarray, at: int, axis: int) -> None:
        inner, rows = shape[axis + 1 :], window[axis]
        stride = math.prod(inner) * dtype.itemsize
        if stride > TILE_BYTES or (stride > _SEEK_BYTES and target.shape[1:] != inner):
            for row in range(len(target)):
                fill(target[row], at + (rows.start + row) * stride, axis + 1)
            return
        stream.seek(at + rows.start * stride)
        for row in range(0, len(target), TILE_BYTES // stride):
            part = target[row : row + TILE_BYTES // stride]
            part[...] = read_values(stream, (len(part), *inner), dtype)[(slice(None), *window[axis + 1 :])]

    if not 0 <= begin <= _MOST_BYTES - math.prod(shape) * dtype.itemsize:
        raise Unreadable(problems.BAD_HEADER)
    values = np.empty(shape_of(window), dtype)
    fill(values, begin, 0)
    return values

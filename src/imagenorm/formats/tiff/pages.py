"""Finds the image and its mask among a TIFF's pages, and reads windows of their samples."""

import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from imagenorm.formats import limits, problems, windows
from imagenorm.formats.pixels import Unreadable, Window

_REDUCED, _MASK = 0b001, 0b100  # Bits of NewSubfileType.
_DNG_VERSION, _RAW_COLOURS = 50706, (32803, 34892)
_SLIDE_PICTURES = ("Thumbnail", "Label", "Macro", "Overview")  # What slide scanners store beside the scan.


class Pages:
    """TIFF pages of one kind, as an array of shape (*sides, samples). `axes` has tifffile's letter for each side."""

    def __init__(self, stream: IO[bytes], series: list[Any]) -> None:
        first, self.page = series[0], series[0].keyframe
        self._stream, self._series = stream, series
        _check_counts(*first.shape, *self.page.shaped, *self._segment, self.page.samplesperpixel, least=1)
        _check_counts(self.page.tiledepth)
        self.samples, self.dtype = self.page.samplesperpixel, first.dtype
        self._shape, axes = tuple(first.shape), first.axes
        if len(series) > 1:
            self._shape, axes = (len(series), *self._shape), "I" + axes
        usual = len(axes) - (1 if self.page.planarconfig == 1 else 3)
        self.sample_axis = None if self.samples == 1 else axes.index("S") if "S" in axes else usual
        self.sides, self.axes = self._without_samples(self._shape), "".join(self._without_samples(axes))
        self._is_small = math.prod(self.sides) * self.samples * self.dtype.itemsize <= windows.LARGE_BYTES
        self._offset = first.dataoffset if len(series) == 1 else None
        self._plane = self._find_plane()

    def _without_samples(self, values: Any) -> tuple[Any, ...]:
        return tuple(value for axis, value in enumerate(values) if axis != self.sample_axis)

    def _find_plane(self) -> int | None:
        """Returns the index in `sides` of a page's rows (columns are next), or None if the array was reshaped."""
        last = len(self.sides) - 1
        while last > 1 and self.sides[last] == 1 and self.page.imagewidth > 1:
            last -= 1
        fits = self.sides[last - 1 : last + 1] == (self.page.imagelength, self.page.imagewidth)
        return last - 1 if fits and len(self._pages) == math.prod(self.sides[: last - 1]) else None

    @functools.cached_property
    def _pages(self) -> list[Any]:
        return [page for series in self._series for page in series.pages]

    @property
    def _segment(self) -> tuple[int, int]:
        page = self.page
        return (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)

    @property
    def block(self) -> tuple[int, ...]:
        if self._offset is not None:
            return (1,) * len(self.sides)
        if self._plane is None:
            return self.sides
        return (1,) * self._plane + self._segment + self.sides[self._plane + 2 :]

    def check_is_whole(self) -> None:
        if any(page is None for page in self._pages):
            raise Unreadable("it lacks some of the planes that its description lists")
        size = self._series[0].parent.filehandle.size
        for page in self._pages:
            _check_counts(*page.dataoffsets, *page.databytecounts)
            if len(page.dataoffsets) != len(page.databytecounts):
                raise Unreadable(problems.BAD_HEADER)
            if any(at + count > size for at, count in zip(page.dataoffsets, page.databytecounts, strict=True)):
                raise Unreadable("the file is cut off")
        inflated = self.page.tiledepth * math.prod(self._segment) * self.page.shaped[-1] * self.dtype.itemsize
        largest = max([inflated, *(count for page in self._pages for count in page.databytecounts)])
        # Compression can also enlarge, and one strip may hold all the pages.
        limits.check_spare("a strip or tile", largest, 2 * math.prod(self._shape) * self.dtype.itemsize)

    def read(self, window: Window, nodata: Sequence[float | None] = (None,)) -> np.ndarray:
        """Reads a window. As in GDAL, the tiles that a sparse file leaves out hold each band's `nodata`, or else 0."""
        fill = np.array([_as_sample(value, self.dtype) for value in nodata], self.dtype)
        needs_fill = fill.any() and self._is_sparse
        if needs_fill and self._plane is None:
            raise Unreadable("it leaves out tiles of a reshaped array; save it with all its tiles")
        if (self._is_small and not needs_fill) or (self._offset is None and self._plane is None):
            return self._whole[window]
        if self._offset is not None:
            parts = list(window)
            if self.sample_axis is not None:
                parts.insert(self.sample_axis, slice(0, self.samples))
            dtype = self.dtype.newbyteorder(self._series[0].parent.byteorder)
            samples = windows.read_contiguous(self._stream, self._offset, self._shape, dtype, tuple(parts))
            return self._samples_last(samples.astype(self.dtype, copy=False))
        assert self._plane is not None
        numbers = np.arange(len(self._pages)).reshape(self.sides[: self._plane])[window[: self._plane]]
        rows, columns = window[self._plane : self._plane + 2]
        samples = np.full((numbers.size, *windows.shape_of((rows, columns)), self.samples), fill)
        for target, number in zip(samples, np.ravel(numbers), strict=True):
            self._fill(target, self._pages[number], rows, columns)
        return samples.reshape(*windows.shape_of(window), self.samples)

    @functools.cached_property
    def _is_sparse(self) -> bool:
        return not all(all(page.dataoffsets) and all(page.databytecounts) for page in self._pages)

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        for page in self._pages:
            if not page.keyframe.is_contiguous:  # tifffile would leave unlisted segments uninitialised.
                self._count_segments(page)
        parts = [series.asarray() for series in self._series]
        if sum(part.size for part in parts) != math.prod(self._shape):
            raise Unreadable(problems.UNLIKE_HEADER)
        return self._samples_last((parts[0] if len(parts) == 1 else np.stack(parts)).reshape(self._shape))

    def _samples_last(self, array: np.ndarray) -> np.ndarray:
        return array[..., None] if self.sample_axis is None else np.moveaxis(array, self.sample_axis, -1)

    def _count_segments(self, page: Any) -> tuple[int, int, int]:
        """Returns a page's planes, and its strips or tiles down and across. Refuses a page that lists fewer."""
        key, (height, width) = page.keyframe, self._segment
        counts = key.shaped[0], _divide_up(key.imagelength, height), _divide_up(key.imagewidth, width)
        if len(page.dataoffsets) < math.prod(counts) * _divide_up(key.imagedepth, max(key.tiledepth, 1)):
            raise Unreadable(problems.BAD_HEADER)
        return counts

    def _fill(self, target: np.ndarray, page: Any, rows: slice, columns: slice) -> None:
        """Fills `target` with a window of one page, decoding only the strips or tiles that the window touches."""
        key, (height, width) = page.keyframe, self._segment
        planes, down, across = self._count_segments(page)
        for plane, row, column in itertools.product(
            range(planes),
            range(rows.start // height, _divide_up(rows.stop, height)),
            range(columns.start // width, _divide_up(columns.stop, width)),
        ):
            index, top, left = (plane * down + row) * across + column, row * height, column * width
            ys = slice(max(top, rows.start), min(top + height, rows.stop))
            xs = slice(max(left, columns.start), min(left + width, columns.stop))
            bands = slice(plane, plane + 1) if planes > 1 else slice(None)
            part = target[_from(ys, rows.start), _from(xs, columns.start), bands]
            if not page.dataoffsets[index] or not page.databytecounts[index]:  # Left out of a sparse file.
                continue
            self._stream.seek(page.dataoffsets[index])
            stored = self._stream.read(page.databytecounts[index])
            decoded, *_ = key.decode(stored, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)
            decoded = decoded[0, _from(ys, top), _from(xs, left)]
            if decoded.shape != part.shape:
                raise Unreadable(problems.UNLIKE_HEADER)
            part[...] = decoded


def _check_counts(*values: Any, least: int = 0) -> None:
    """Refuses anything but whole numbers. In a damaged file, tifffile gives tags of any type and length."""
    if not all(isinstance(value, int | np.integer) and value >= least for value in values):
        raise Unreadable(problems.BAD_HEADER)


def _as_sample(nodata: float | None, dtype: np.dtype) -> float:
    """Returns a nodata value as a sample of the dtype, or 0 if the dtype cannot hold it."""
    if nodata is None:
        return 0
    if dtype.kind in "fc":
        extreme = float(np.finfo(dtype).max)
        return min(max(nodata, -extreme), extreme) if math.isfinite(nodata) else nodata
    return int(nodata) if dtype.kind in "iu" and np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max else 0


def _divide_up(length: int, step: int) -> int:
    """Divides two integers, rounding up."""
    return -(-length // step)


def _from(part: slice, origin: int) -> slice:
    return slice(part.start - origin, part.stop - origin)


def find(stream: IO[bytes]) -> tuple[Pages, Pages | None]:
    """Returns the pages of the image, and those of its mask if the file has one. Previews and overviews are skipped."""
    import tifffile

    tiff = tifffile.TiffFile(stream)
    if tiff.is_ome and len(set(re.findall(r'FileName="([^"]*)"', tiff.ome_metadata))) > 1:
        stream.seek(0)  # Each file of such a set is listed, and gives its own planes.
        tiff = tifffile.TiffFile(stream, is_ome=False)
    first = tiff.pages.first
    _check_counts(first.photometric)
    if _DNG_VERSION in first.tags or any(page.photometric in _RAW_COLOURS for page in [first, *(first.pages or ())]):
        raise Unreadable("it is a camera's raw file; develop it first")
    if first.dtype is None:
        raise Unreadable(f"its samples are of a kind that is not read ({first.bitspersample} bits)")
    # tifffile takes a preview that comes first for the top of a pyramid, or hides pages behind one.
    levels = [level for series in tiff.series for level in series.levels[: None if _is(series, _REDUCED) else 1]]
    if not levels:
        raise Unreadable(problems.BAD_HEADER)
    pictures = [series for series in levels if not _is(series, _MASK)] or levels
    full = [series for series in pictures if not _is(series, _REDUCED) and series.name not in _SLIDE_PICTURES]
    image = _join_series(stream, full or [max(pictures, key=lambda series: series.size)])
    masks = [series for series in levels if _is(series, _MASK) and not _is(series, _REDUCED) and series not in pictures]
    return image, _join_series(stream, masks) if masks else None


def _is(series: Any, kind: int) -> bool:
    return bool(series.keyframe.subfiletype & kind)


def _join_series(stream: IO[bytes], series: list[Any]) -> Pages:
    """Joins tifffile's series into one checked `Pages`. Pages that were appended one by one are a series each."""
    import tifffile

    if len({one.shape for one in series}) > 1:
        raise Unreadable("it holds pages of different sizes; save each as a file")
    pages = [one.keyframe for one in series]
    for page in pages:
        _check_counts(page.photometric, page.compression, page.planarconfig, page.samplesperpixel, *page.shaped)
    if len({(page.dtype, page.bitspersample, page.photometric, page.shaped) for page in pages}) > 1:
        raise Unreadable("it holds pages of different depths or colour spaces; save each as a file")
    for page in pages:
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            name = getattr(page.compression, "name", page.compression)
            raise Unreadable(f"its compression ({name}) is not read; save it with LZW or Deflate")
    joined = Pages(stream, series)
    joined.check_is_whole()
    return joined

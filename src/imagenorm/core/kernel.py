"""The kernel that computes `Statistics` from pixels, for every entry point."""

import dataclasses
import math
from typing import Any

import numpy as np

from imagenorm.core import conditions, counting, histogram, moments
from imagenorm.core import layout as layouts
from imagenorm.core.histogram import Histogram
from imagenorm.core.masked import both
from imagenorm.core.moments import Array
from imagenorm.core.spec import MAX_ACCUMULATOR_BYTES
from imagenorm.core.statistics import Statistics
from imagenorm.errors import ImagenormError

_BYTES_PER_CELL = 128  # Sums as Python integers, counts and extremes.


@dataclasses.dataclass(frozen=True)
class MeasureSettings:
    """The settings of a measurement: the layout, the kinds of statistics to keep, and the limit on their size."""

    layout: str
    per: str = "channel"
    nodata: float | None = None
    percentiles: bool = True
    covariance: bool = False
    max_bytes: int = MAX_ACCUMULATOR_BYTES


def measure(
    pixels: Array,
    settings: MeasureSettings,
    mask: Array | None = None,
    *,
    earlier: Statistics | None = None,
) -> Statistics:
    """Measures a batch. `mask` broadcasts to it and is true where a pixel counts.

    `earlier` holds the statistics that the result will be merged with. Reusing their bin widths saves work.
    """
    layouts.check_rank("", pixels.shape, settings.layout)
    shape: Any = layouts.cell_shape(pixels.shape, settings.layout, settings.per)
    if settings.per == "pixel":
        _check_size(settings, math.prod(shape) * _BYTES_PER_CELL, f"images of shape {shape}")
    pixels = _to_supported_dtype(pixels)
    values = _as_columns(pixels, settings, shape)
    valid = None if mask is None else _as_columns(np.broadcast_to(mask, pixels.shape), settings, shape)
    if settings.nodata is not None:
        valid = both(valid, ~is_nodata(values, settings.nodata))

    if counting.is_countable(values.dtype) and (settings.per != "pixel" or not shape):
        fields = _fields_by_counting(values, valid)
    else:
        per_pixel = bool(shape) and settings.per == "pixel"
        fields, valid = _fields_by_summing(values, valid, settings, per_pixel=per_pixel, earlier=earlier)
    if settings.covariance:
        complete_rows = values if valid is None else values[valid.all(axis=1)]
        fields["cross_moments"] = moments.from_values(complete_rows, valid=None, cross=True)
    images = math.prod(pixels.shape[: pixels.ndim - len(settings.layout)])
    excluded = len(values) - fields["moments"].count
    fields["conditions"] = conditions.from_nodata(settings.nodata)
    return Statistics(settings.per, settings.layout, values.dtype.name, shape, images, flat_excluded=excluded, **fields)


class Counter:
    """A running `measure` of unmasked 8- and 16-bit batches of any size, each counted as it comes and never copied."""

    def __init__(self, first: Array, settings: MeasureSettings) -> None:
        self._settings = settings
        self._shape: Any = layouts.cell_shape(first.shape, settings.layout, settings.per)
        self._counts = counting.LevelCounts(first.dtype, math.prod(side or 0 for side in self._shape))

    @staticmethod
    def suits(pixels: Array, settings: MeasureSettings) -> bool:
        """Tells whether pixels of this dtype can be measured with these settings by counting alone."""
        is_supported = (
            pixels.dtype.kind in "iu" and pixels.dtype.isnative and settings.per != "pixel" and not settings.covariance
        )
        return is_supported and counting.is_countable(pixels.dtype)

    def takes(self, pixels: Array) -> bool:
        """Tells whether a batch has the dtype and the channels of the batches counted so far."""
        shape = layouts.cell_shape(pixels.shape, self._settings.layout, self._settings.per)
        return (pixels.dtype, shape) == (self._counts.dtype, self._shape)

    def add(self, pixels: Array) -> None:
        self._counts.add(_as_columns(pixels, self._settings, self._shape))

    def result(self, images: int) -> Statistics:
        """Returns the statistics of all batches, without the nodata level. The caller counts the `images`."""
        settings, levels = self._settings, self._counts.levels()
        if settings.nodata is not None:
            levels = [
                (values[keep], counts[keep])
                for values, counts in levels
                for keep in [~is_nodata(values, settings.nodata)]
            ]
        fields = _fields_from_levels(levels)
        fields["conditions"] = conditions.from_nodata(settings.nodata)
        excluded = self._counts.rows - fields["moments"].count
        return Statistics(
            per=settings.per,
            layout=settings.layout,
            dtype=self._counts.dtype.name,
            shape=self._shape,
            images=images,
            flat_excluded=excluded,
            **fields,
        )


def accumulate(total: Statistics | None, part: Statistics, settings: MeasureSettings) -> Statistics:
    """Merges `part` into `total`, and raises if the values kept for per-pixel percentiles pass the size limit."""
    total = part if total is None else total.merge(part)
    if total.samples is not None:
        size = sum(chunk.nbytes for chunk in total.samples)
        _check_size(settings, size, f"percentiles of {total.images:,} images of shape {total.shape}")
    return total


def is_nodata(values: Array, nodata: float) -> Array:
    typed = typed_nodata(nodata, values.dtype)
    return np.zeros(values.shape, bool) if typed is None else values == typed


def typed_nodata(nodata: float, dtype: Any) -> Any:
    """Returns the nodata value as this dtype stores it, or None if it cannot occur in this dtype."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu":
        with np.errstate(over="ignore"):
            return dtype.type(nodata)
    limits = np.iinfo(dtype)
    if nodata == float(limits.max):  # The largest 64-bit values round up as floats.
        return dtype.type(limits.max)
    return dtype.type(nodata) if float(nodata).is_integer() and limits.min <= nodata <= limits.max else None


def _check_size(settings: MeasureSettings, size: int, what: str) -> None:
    if size > settings.max_bytes:
        raise ImagenormError(
            f"per-pixel statistics for {what} need {size:,} bytes, over the limit of {settings.max_bytes:,}. "
            'Use smaller images or per="channel", or raise max_accumulator_bytes.'
        )


def _to_supported_dtype(pixels: Array) -> Array:
    if pixels.dtype.kind == "b":
        return pixels.astype(np.uint8)
    if pixels.dtype.name == "bfloat16":
        return pixels.astype(np.float32)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def _as_columns(array: Array, settings: MeasureSettings, shape: tuple[int, ...]) -> Array:
    """Reshapes an array to a matrix with a column for each cell (channel or pixel) of the statistics."""
    axis = layouts.channel_axis(settings.layout)
    if settings.per == "channel" and axis is not None:
        array = np.moveaxis(array, axis, -1)
    cells = math.prod(shape)
    return array.reshape(array.size // max(cells, 1), cells)


def _fields_by_counting(values: Array, valid: Array | None) -> dict[str, Any]:
    if valid is None:
        levels = counting.count_levels(values)
    else:
        kept = (column[keep][:, None] for column, keep in zip(values.T, valid.T, strict=True))
        levels = [counting.count_levels(column)[0] for column in kept]
    return _fields_from_levels(levels)


def _fields_from_levels(levels: list[tuple[Array, Array]]) -> dict[str, Any]:
    return {
        "moments": moments.from_counted_integers(levels),
        "flat_min": np.array([values.min() if len(values) else np.inf for values, _ in levels], np.float64),
        "flat_max": np.array([values.max() if len(values) else -np.inf for values, _ in levels], np.float64),
        "histograms": tuple(Histogram.from_levels(*column) for column in levels),
    }


def _fields_by_summing(
    values: Array, valid: Array | None, settings: MeasureSettings, per_pixel: bool, earlier: Statistics | None
) -> tuple[dict[str, Any], Array | None]:
    """Returns the fields of `Statistics` from sums of the values, and `valid` without the non-finite ones."""
    if not per_pixel:
        values = np.asfortranarray(values)  # Every later step is faster on contiguous columns.
    ordered = np.abs(values.astype(np.complex128)) if values.dtype.kind == "c" else values
    low, high = _extremes(ordered, valid)
    if np.isnan(low).any() or (low == -np.inf).any() or (high == np.inf).any():
        valid = both(valid, np.isfinite(ordered))
        low, high = _extremes(ordered, valid)
    fields: dict[str, Any] = {"moments": moments.from_values(values, valid), "flat_min": low, "flat_max": high}
    if settings.percentiles and per_pixel:
        fields["samples"] = (ordered.copy() if valid is None else np.where(valid, ordered, np.nan),)
    elif settings.percentiles:
        earlier_histograms = earlier.histograms if earlier and earlier.histograms else ()
        fields["histograms"] = tuple(
            histogram.from_column(
                column if valid is None else column[valid[:, i]],
                earlier_histograms[i].shift if i < len(earlier_histograms) else 0,
            )
            for i, column in enumerate(ordered.T)
        )
    return fields, valid


def _extremes(values: Array, valid: Array | None) -> tuple[Array, Array]:
    if valid is None and len(values):
        return values.min(axis=0).astype(np.float64), values.max(axis=0).astype(np.float64)
    values = values if values.dtype.kind == "f" else values.astype(np.float64)
    keep = True if valid is None else valid
    low = np.where(keep, values, np.inf).min(axis=0, initial=np.inf)
    high = np.where(keep, values, -np.inf).max(axis=0, initial=-np.inf)
    return low.astype(np.float64), high.astype(np.float64)

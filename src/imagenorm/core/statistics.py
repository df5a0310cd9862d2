"""`Statistics`: the immutable, mergeable result of measuring, which every entry point produces."""

import dataclasses
import functools
import html
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from imagenorm.core import conditions as recorded
from imagenorm.core.conditions import Conditions
from imagenorm.core.counting import is_countable
from imagenorm.core.histogram import Histogram
from imagenorm.core.moments import Array, Moments
from imagenorm.core.moments import merge as merge_moments
from imagenorm.errors import ImagenormError
from imagenorm.files import PathLike

MAX_GROUPS = 1000
_TABLE_COLUMNS = ("count", "excluded", "mean", "std", "min", "max")
_TABLE_ROWS = 16


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Statistics:
    """Population statistics over all pixels pooled, in the input's own units. Get one from `imagenorm.statistics`.

    `count`, `excluded`, `sum`, `mean`, `variance`, `std`, `min` and `max` are arrays with a value for each channel
    (or pixel). For complex data, `min`, `max` and percentiles are of the magnitude.

    Attributes:
        images: How many images were measured.
        groups: With `by`, the statistics of each group, by its name.

    Example:
        >>> imagenorm.statistics(np.array([[[[0], [200]]]], np.uint8)).std
        array([100.])
    """

    per: str
    layout: str
    dtype: str
    shape: tuple[int, ...]  # The shape of each statistic. The arrays below are flattened.
    images: int
    moments: Moments
    flat_excluded: Array
    flat_min: Array  # +inf where there is no value
    flat_max: Array
    histograms: tuple[Histogram, ...] | None = None
    samples: tuple[Array, ...] | None = None  # Per pixel, raw values take less memory than histograms.
    cross_moments: Moments | None = None
    conditions: Conditions = dataclasses.field(default_factory=dict)
    groups: Mapping[str, "Statistics"] = dataclasses.field(default_factory=dict)

    def _unflatten(self, flat: Array) -> Array:
        return np.array(flat).reshape(self.shape)

    @property
    def count(self) -> Array:
        """The number of values that were counted."""
        return self._unflatten(self.moments.count)

    @property
    def excluded(self) -> Array:
        """The number of values that were left out as NaN, infinite, nodata or masked."""
        return self._unflatten(self.flat_excluded)

    @property
    def sum(self) -> Array:
        """The sum of the counted values."""
        return self._unflatten(self.moments.sum)

    @property
    def mean(self) -> Array:
        """The mean of the counted values."""
        return self._unflatten(self.moments.mean)

    @property
    def variance(self) -> Array:
        """The population variance. For complex values, it is their mean squared distance from the mean."""
        variance = self.moments.variance
        if not self.is_complex:  # Rounding must not give a constant channel a spread.
            variance = np.where(self.flat_min == self.flat_max, 0.0, variance)
        return self._unflatten(variance)

    @property
    def std(self) -> Array:
        """The square root of the variance."""
        return np.asarray(np.sqrt(self.variance))

    @property
    def min(self) -> Array:
        """The smallest value or, for complex values, the smallest magnitude."""
        return self._unflatten(np.where(self.moments.count > 0, self.flat_min, np.nan))

    @property
    def max(self) -> Array:
        """The largest value or, for complex values, the largest magnitude."""
        return self._unflatten(np.where(self.moments.count > 0, self.flat_max, np.nan))

    @property
    def constant(self) -> Array:
        """A flag for each channel (or pixel) that is true if all its values are equal."""
        return np.asarray(self.variance == 0)

    @property
    def empty(self) -> Array:
        """A flag for each channel (or pixel) that is true if none of its values was counted."""
        return np.asarray(self.count == 0)

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    def percentile(self, q: Any) -> Array:
        """Percentiles, as `np.percentile` defines them. `percentile_error` bounds their error.

        Args:
            q: A number from 0 to 100, or a list of them.

        Returns:
            An array of the statistics' shape, after an axis for `q` if that is a list.

        Raises:
            ImagenormError: If percentiles were not kept, or `q` is out of range.

        Example:
            >>> imagenorm.statistics(np.array([[[[0], [200]]]], np.uint8)).percentile(25)
            array([50.])
        """
        q = np.asarray(q, np.float64)
        if not ((q >= 0) & (q <= 100)).all():
            raise ImagenormError(f"A percentile lies between 0 and 100, but this is {q}.")
        if self.histograms is not None:
            cells = zip(self.histograms, self.flat_min, self.flat_max, strict=True)
            flat = np.stack([histogram.percentile(q, low, high) for histogram, low, high in cells], axis=-1)
        elif self.samples is not None:
            flat = _sample_percentile(self.samples, q)
        else:
            raise ImagenormError("These statistics hold no percentiles. Measure with percentiles=True.")
        return flat.reshape(q.shape + self.shape)

    @property
    def percentile_error(self) -> Array:
        """The bound on the relative error of each value that a percentile is read from; 0 when exact."""
        if self.histograms is None:
            return np.zeros(self.shape)
        return self._unflatten(np.array([histogram.relative_error for histogram in self.histograms]))

    def merge(self, other: "Statistics") -> "Statistics":
        """Pools two sets of statistics that were measured in the same way.

        Args:
            other: The statistics of other images.

        Returns:
            The statistics of both data sets together.

        Raises:
            ImagenormError: If they differ in shape or type, or in how the images were read.

        Example:
            >>> imagenorm.statistics(images[:1]).merge(imagenorm.statistics(images[1:])).images == len(images)
            True
        """
        self._check_comparable(other)
        if unlike := self.differences(other):
            raise ImagenormError(f"statistics with {unlike} cannot be merged. Measure both alike.")
        dtype = np.result_type(self.dtype, other.dtype)
        histograms = samples = cross = None
        if self.histograms is not None and other.histograms is not None:
            merged = map(Histogram.merge, self.histograms, other.histograms)
            histograms = tuple(merged if is_countable(dtype) else map(Histogram.bounded, merged))
        if self.samples is not None and other.samples is not None:
            samples = self.samples + other.samples
        if self.cross_moments is not None and other.cross_moments is not None:
            cross = merge_moments(self.cross_moments, other.cross_moments)
        return dataclasses.replace(
            self,
            dtype=dtype.name,
            images=self.images + other.images,
            moments=merge_moments(self.moments, other.moments),
            flat_excluded=self.flat_excluded + other.flat_excluded,
            flat_min=np.minimum(self.flat_min, other.flat_min),
            flat_max=np.maximum(self.flat_max, other.flat_max),
            histograms=histograms,
            samples=samples,
            cross_moments=cross,
            conditions=recorded.merged(self.conditions, other.conditions),
            groups={} if self._lacks_groups() or other._lacks_groups() else _merge_groups(self.groups, other.groups),
        )

    def differences(self, other: "Statistics") -> str:
        """Describes how the two sets of statistics were measured differently. The text is empty if they are alike."""
        ours, theirs = ({"dtype": x.dtype, "layout": x.layout, **x.conditions} for x in (self, other))
        if "layout" not in self.conditions or "layout" not in other.conditions:
            ours["layout"], theirs["layout"] = self.layout, other.layout
        if (self.groups and other._lacks_groups()) or (other.groups and self._lacks_groups()):
            return "groups and without"
        return "; ".join(recorded.differences(ours, theirs))

    def _lacks_groups(self) -> bool:
        """Tells whether something was measured, but not by groups."""
        return not self.groups and bool(self.images or self.count.any() or self.excluded.any())

    def measured_under(self, conditions: Conditions) -> "Statistics":
        """Returns a copy that records these conditions of measuring, also in each group."""
        groups = {name: group.measured_under(conditions) for name, group in self.groups.items()}
        return dataclasses.replace(self, conditions={**self.conditions, **conditions}, groups=groups)

    def without_samples(self) -> "Statistics":
        groups = {name: group.without_samples() for name, group in self.groups.items()}
        return dataclasses.replace(self, samples=None, groups=groups)

    def save(self, path: PathLike) -> None:
        """Writes a statistics.json, which `imagenorm stats`, `compare`, `report` and `export` read.

        Args:
            path: The file to write. Per-pixel arrays go to an .npz beside it.

        Example:
            >>> imagenorm.statistics(images).save("statistics.json")
        """
        from imagenorm.core.storage import StatisticsFile

        StatisticsFile({"image": self}).save(path)

    def _check_comparable(self, other: "Statistics") -> None:
        """Raises if the two differ in `per`, in shape, or in whether they are complex."""
        if self.per != other.per or self.is_complex != other.is_complex:
            raise ImagenormError(
                f"statistics of {self.dtype} per {self.per} and of {other.dtype} per {other.per} cannot be "
                "merged. Measure both alike."
            )
        if self.shape != other.shape and self.per == "pixel":
            raise ImagenormError(
                f"per-pixel statistics need one size, but there are images of {self.shape} and {other.shape}. "
                'Resize them, or use per="channel".'
            )
        if self.shape != other.shape:
            raise ImagenormError(
                f"the number of channels changes from {self.shape} to {other.shape}. Give every image the same "
                'channels, or pass the right layout (layout="" for batches of scalars).'
            )

    def table(self) -> tuple[str, list[list[str]]]:
        """Returns a title and rows of text, header first: a row for each channel, or the range over pixels."""
        title = f"Statistics of {self.images:,} {self.dtype} images, per {self.per}"
        columns = [getattr(self, name).ravel() for name in _TABLE_COLUMNS]
        if self.per == "pixel" and self.shape:
            title += f", shape {self.shape}" + ", as magnitudes" * self.is_complex
            columns = [np.abs(column) if self.is_complex else column for column in columns]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)  # Pixels with no value at all.
                rows = [
                    [name, *(_format_number(reduce(column)) for column in columns)]
                    for name, reduce in (("lowest", np.nanmin), ("highest", np.nanmax))
                ]
            return title, [["pixel", *_TABLE_COLUMNS], *rows]
        notes = np.where(self.empty, "empty", np.where(self.constant, "constant", "")).ravel()
        rows = [
            [str(i) if self.shape else "all", *(_format_number(column[i]) for column in columns), str(notes[i])]
            for i in range(min(len(notes), _TABLE_ROWS))
        ]
        if len(notes) > _TABLE_ROWS:
            title += f" (the first {_TABLE_ROWS} of {len(notes)})"
        return title, [["channel", *_TABLE_COLUMNS, ""], *rows]

    def __repr__(self) -> str:
        title, rows = self.table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
        return "\n".join([title, *lines])

    def _repr_html_(self) -> str:
        title, rows = self.table()
        body = "".join(
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for tag, row in zip(["th"] + ["td"] * (len(rows) - 1), rows, strict=True)
        )
        return f"<table><caption>{html.escape(title)}</caption>{body}</table>"


def merge_all(parts: Iterable[Statistics]) -> Statistics:
    return functools.reduce(Statistics.merge, parts)


def pool_groups(groups: Mapping[str, Statistics]) -> Statistics:
    """Returns the statistics of all the groups together, with each group's own under `groups`."""
    return dataclasses.replace(merge_all(groups.values()), groups=_merge_groups(groups, theirs={}))


def _merge_groups(ours: Mapping[str, Statistics], theirs: Mapping[str, Statistics]) -> dict[str, Statistics]:
    names = sorted({*ours, *theirs})
    if len(names) > MAX_GROUPS:
        raise ImagenormError(
            f"`by` gives over {MAX_GROUPS:,} groups, which is the limit ({names[0]!r}, {names[1]!r}, ...). Name a key "
            'with fewer values; for statistics of each image, use over="image".'
        )
    return {name: merge_all(side[name] for side in (ours, theirs) if name in side) for name in names}


def _format_number(value: Any) -> str:
    return f"{value:,}" if isinstance(value, np.integer) else f"{value:.8g}"


def _sample_percentile(samples: tuple[Array, ...], q: Array) -> Array:
    # np.nanpercentile loops over columns in Python; sorting puts NaN last in all of them at once.
    ordered = np.sort(np.concatenate(samples), axis=0)
    if not len(ordered):
        return np.full(q.shape + ordered.shape[1:], np.nan)
    last = np.maximum(np.count_nonzero(ordered == ordered, axis=0) - 1, 0)  # Only NaN differs from itself.
    position = last * (q[..., None] / 100)
    rank = np.floor(position).astype(np.int64)
    cells = np.arange(ordered.shape[1])
    below = ordered[rank, cells].astype(np.float64)
    return below + (ordered[np.minimum(rank + 1, last), cells] - below) * (position - rank)

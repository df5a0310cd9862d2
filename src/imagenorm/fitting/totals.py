"""Fits a step to `Totals`, and gives those of a measured data set."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from imagenorm.core.moments import Array, FloatMoments
from imagenorm.core.namespace import Namespace
from imagenorm.core.statistics import Statistics
from imagenorm.steps.protocol import Constants, Step, Totals


def fit(xp: Namespace, step: Step, totals: Totals) -> Constants:
    """Returns a step's constants. With `clip`, `low` and `high` hold the bounds."""
    if step.clip is None:
        return step.fit(xp, totals)
    low, high = totals.percentiles(step.clip)
    low, high = xp.where(totals.has_values, low, -math.inf), xp.where(totals.has_values, high, math.inf)
    return {**step.fit(xp, totals.clipped(low, high) if step.fit_on == "clipped" else totals), "low": low, "high": high}


class DatasetTotals:
    """The totals of a data set. `second_pass` holds the statistics of its clipped values, if those were measured."""

    def __init__(self, statistics: Statistics, second_pass: Statistics | None = None) -> None:
        self._statistics, self._second_pass = statistics, second_pass
        self.has_values, self.min, self.max = ~statistics.empty, statistics.min, statistics.max

    @property
    def mean(self) -> Array:
        return self._statistics.mean

    @property
    def std(self) -> Array:
        return self._statistics.std

    @property
    def covariance(self) -> Array:
        assert self._statistics.cross_moments is not None
        return np.nan_to_num(self._statistics.cross_moments.variance)

    def percentiles(self, qs: Sequence[float]) -> Sequence[Array]:
        return list(np.clip(self._statistics.percentile(qs), self.min, self.max))

    def clipped(self, low: Array, high: Array) -> Totals:
        return DatasetTotals(self._second_pass) if self._second_pass else _ClippedTotals(self._statistics, low, high)


class _ClippedTotals(DatasetTotals):
    """The totals that a data set would have after clipping, computed from its histograms."""

    def __init__(self, statistics: Statistics, low: Array, high: Array) -> None:
        super().__init__(statistics)
        self.min, self.max = (np.where(statistics.empty, np.nan, bound) for bound in (low, high))

    @property
    def mean(self) -> Array:
        return self._moments.mean.reshape(self.min.shape)

    @property
    def std(self) -> Array:
        return np.where(self.min == self.max, 0.0, np.sqrt(self._moments.variance).reshape(self.min.shape))

    @functools.cached_property
    def _moments(self) -> FloatMoments:
        rows = []
        for histogram, low, high in zip(self._statistics.histograms or (), self.min.flat, self.max.flat, strict=True):
            values, counts = np.clip(histogram.values, low, high), histogram.counts
            mean = math.fsum(values * counts) / max(counts.sum(), 1)
            rows.append((counts.sum(), mean, 0.0, math.fsum((values - mean) ** 2 * counts)))
        return FloatMoments(*map(np.array, zip(*rows, strict=True)))


class BlankTotals:
    """Totals of ones. Fitting a step to them shows the shapes of its constants before any data is read."""

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self.has_values, self.mean = np.ones(shape, bool), np.ones(shape, dtype)
        self.std = self.min = self.max = np.ones(shape)

    @property
    def covariance(self) -> Array:
        return np.diag(self.mean)

    def percentiles(self, qs: Sequence[float]) -> Sequence[Array]:
        return [self.max] * len(qs)

    def clipped(self, low: Array, high: Array) -> Totals:
        return self

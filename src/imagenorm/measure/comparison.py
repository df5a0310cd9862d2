"""Measures the drift between two sets of statistics, and names its common causes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from imagenorm.core.histogram import Histogram
from imagenorm.core.layout import channel_axis
from imagenorm.core.moments import Array
from imagenorm.core.statistics import Statistics
from imagenorm.errors import ImagenormError

_CLOSE = 0.3  # How near, as a share or in stds, the data must come to what a cause predicts.
_MISSING_WEIGHT = 0.4  # At the default threshold, the missing share may change by a tenth.


class _Channels(NamedTuple):
    mean: Array
    std: Array
    images: int


@dataclasses.dataclass(frozen=True)
class Comparison:
    feature: str
    shift: Array  # B's mean less A's, in A's stds.
    ratio: Array  # B's std over A's.
    distance: Array  # The largest gap between the cumulative histograms (Kolmogorov-Smirnov).
    causes: list[str]
    drifted: bool

    def to_json(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("shift", "ratio", "distance")}
        finite = {name: [x if np.isfinite(x) else None for x in array.tolist()] for name, array in numbers.items()}
        return {**finite, "causes": self.causes, "drifted": self.drifted}

    def __str__(self) -> str:
        lines = [f"{self.feature}: {'DRIFTED' if self.drifted else 'alike'}"]
        if len(self.shift):
            lines.append("  channel  shift (stds)  std ratio  histogram distance")
        for channel, (shift, ratio, distance) in enumerate(zip(self.shift, self.ratio, self.distance, strict=True)):
            lines.append(
                f"  {channel:7}  {shift:+12.3f}  {ratio:9.4g}  {'-' if np.isnan(distance) else f'{distance:.3f}':>18}"
            )
        return "\n".join([*lines, *(f"  Likely cause: {cause}" for cause in self.causes)])


def compare_files(
    first: Mapping[str, Statistics], second: Mapping[str, Statistics], threshold: float
) -> list[Comparison]:
    """Compares the features of the same name, or the only feature of each side whatever its name."""
    if len(first) == len(second) == 1:
        second = dict(zip(first, second.values(), strict=True))
    shared = [name for name in first if name in second]
    if not shared:
        raise ImagenormError(
            f"The features {list(first)} and {list(second)} have no name in common. Compare like with like."
        )
    return [compare(name, first[name], second[name], threshold) for name in shared]


def compare(name: str, first: Statistics, second: Statistics, threshold: float) -> Comparison:
    """Compares `second` (B) with `first` (A). They have drifted if a measure passes `threshold` or a cause fits."""
    is_pooled = "global" in (first.per, second.per)
    a, b = by_channel(first, is_pooled=is_pooled), by_channel(second, is_pooled=is_pooled)
    if len(a.mean) != len(b.mean):
        cause = f"A has {len(a.mean)} channels and B has {len(b.mean)}."
        return Comparison(name, np.zeros(0), np.zeros(0), np.zeros(0), causes=[cause], drifted=True)
    gap = b.mean - a.mean
    # As in normalizing, a constant channel has scale 1.
    shift = (np.abs(gap) if gap.dtype.kind == "c" else gap) / np.where(a.std > 0, a.std, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(a.std == b.std, 1.0, b.std / a.std)
        spread = np.abs(np.log(ratio))
    distance = np.full(len(shift), np.nan)
    if first.histograms and second.histograms and len(first.histograms) == len(second.histograms) == len(shift):
        distance = np.array(list(map(_histogram_distance, first.histograms, second.histograms)))
    causes = [] if gap.dtype.kind == "c" else _causes(a, b)
    if (first.dtype, second.dtype) in (("uint8", "uint16"), ("uint16", "uint8")) and _differ_in_depth(a, b):
        causes = [f"two depths. A is {first.dtype} and B is {second.dtype}; --depth brings them to one."]
    missing = [_missing_share(side) for side in (first, second)]
    if abs(missing[1] - missing[0]) > threshold * _MISSING_WEIGHT:
        causes.append(f"missing pixels. {missing[0]:.0%} of A and {missing[1]:.0%} of B are NaN, nodata or masked.")
    emptied = np.isnan(a.mean) != np.isnan(b.mean)
    beyond = (np.abs(shift) > threshold) | (spread > threshold) | (distance > threshold) | emptied
    resizings = [side.conditions.get("resize") for side in (first, second)]
    if beyond.any() and all(resizings) and resizings[0] != resizings[1]:
        causes.append(f"resizing. A was measured with ({resizings[0]}) and B with ({resizings[1]}).")
    spacings = [side.conditions.get("spacing") for side in (first, second)]
    if beyond.any() and all(spacings) and spacings[0] != spacings[1]:
        causes.append(f"resampling. A was measured at a spacing of {spacings[0]} and B at {spacings[1]}.")
    return Comparison(name, shift, ratio, distance, causes, drifted=bool(beyond.any() or causes))


def _differ_in_depth(a: _Channels, b: _Channels) -> bool:
    """Tells whether two sets of values differ in scale, rather than being the same values in a wider dtype."""
    lower, higher = sorted(np.nan_to_num(side.mean + side.std).max() for side in (a, b))
    return bool(higher > 4 * lower)


def _missing_share(statistics: Statistics) -> float:
    excluded = float(statistics.excluded.sum())
    return excluded / max(excluded + float(statistics.count.sum()), 1)


def by_channel(statistics: Statistics, *, is_pooled: bool = False) -> _Channels:
    """Returns each channel's mean and std, or with `is_pooled` those of all channels together."""
    axis = channel_axis(statistics.layout) if statistics.per == "pixel" and not is_pooled else None
    depth = statistics.shape[axis] if axis else 1 if statistics.per == "pixel" or is_pooled else statistics.count.size

    def columns(array: Array) -> Array:
        return np.nan_to_num(np.moveaxis(array, axis, -1) if axis else array).reshape(-1, depth)

    count, mean, variance = map(columns, (statistics.count, statistics.mean, statistics.variance))
    with np.errstate(invalid="ignore"):
        weights = count / count.sum(axis=0)
    pooled = (weights * mean).sum(axis=0)
    std = np.sqrt((weights * (variance + np.abs(mean - pooled) ** 2)).sum(axis=0))
    return _Channels(pooled, std, statistics.images)


def _histogram_distance(first: Histogram, second: Histogram) -> float:
    if not (len(first.keys) and len(second.keys)):
        return np.nan
    shares = [dataclasses.replace(h, counts=sign * h.counts / h.counts.sum()) for sign, h in ((1, first), (-1, second))]
    return float(np.abs(np.cumsum(shares[0].merge(shares[1]).counts)).max())


def _resembles(data: _Channels, mean: Any, std: Any) -> bool:
    has_mean = np.abs(data.mean - mean) < _CLOSE * np.maximum(std, np.abs(mean))
    has_std = np.abs(data.std - std) < _CLOSE * std
    return bool(np.all(has_mean & has_std))


def _causes(a: _Channels, b: _Channels) -> list[str]:
    """Returns the classic mistakes that would turn one side into the other: a factor of 255, normalizing twice, BGR."""
    if not (np.all(a.std > 0) and np.all(b.std > 0)):
        return []
    for (small, large), (x, y) in (("AB", (a, b)), ("BA", (b, a))):
        if _resembles(y, 255 * x.mean, 255 * x.std):
            scaled = _Channels(255 * x.mean, 255 * x.std, x.images)
            return [
                f"a factor of 255. {small} is on a scale of 0 to 1 and {large} on 0 to 255.",
                *_swapped_channels_cause(scaled, y),
            ]
    if _resembles(b, a.mean, a.std):
        return _swapped_channels_cause(a, b)
    for (before, after), (x, y) in (("AB", (a, b)), ("BA", (b, a))):
        twice = any(_resembles(y, -x.mean / x.std, unit / x.std) for unit in (1, 255))
        # Normalized data is centred, so normalizing it again moves it to -mean/std of the original.
        again = _resembles(x, 0, 1) and bool(np.all(y.mean < -0.5))
        if twice or again:
            return [f"normalizing twice. {after} looks like {before} after one normalization too many."]
    for name, data in (("B", b), ("A", a)):
        if _resembles(data, 0, 1):
            return [f"normalizing twice. {name} is already normalized (mean 0, std 1), and the other is not."]
    return _swapped_channels_cause(a, b)


def _swapped_channels_cause(a: _Channels, b: _Channels) -> list[str]:
    """Returns an RGB/BGR swap as a cause if red minus blue, in mean and std, changes sign, as sampling rarely does."""
    if len(a.mean) not in (3, 4):
        return []
    lead_a, lead_b = (np.array([x.mean[0] - x.mean[2], x.std[0] - x.std[2]]) / x.std[:3].mean() for x in (a, b))
    noise = max(0.1, 2.5 / np.sqrt(max(min(a.images, b.images), 1)))
    change, mirrored = np.linalg.norm(lead_a - lead_b), np.linalg.norm(lead_a + lead_b)
    if (change > noise and mirrored < change / 2) or (change > 0.05 and mirrored < change / 50):
        return ["RGB against BGR. The first and third channels have changed places; OpenCV reads BGR."]
    return []

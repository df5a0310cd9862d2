"""Finds problems in a data set that are worth reporting, such as constant channels, saturation and outliers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imagenorm.core.histogram import Histogram
from imagenorm.core.statistics import Statistics
from imagenorm.measure.report_samples import ReportSamples
from imagenorm.sources.names import some

_SPIKE_SHARE = 0.01
_SATURATED_SHARE = 0.05
# In 8 bits, a bright sky takes less than this, and the paper of a drawing more.
_BLOWN_SHARES = (0.2, 0.5)
_FARTHEST = 5
_FAR_IN_STDS, _FAR_IN_SPREADS, _LEAST_OTHERS = 1.5, 6, 10


class Finding(NamedTuple):
    title: str
    text: str
    is_warning: bool = True
    pictures: Sequence[tuple[str, np.ndarray]] = ()  # Each with its caption.


def for_feature(
    name: str, statistics: Statistics, details: ReportSamples | None, colours: Sequence[str] = (), *, flat: bool = True
) -> list[Finding]:
    """Returns the findings on one feature, given per-channel `statistics` and any channel names in `colours`."""
    findings = [*(_flat_channels(statistics, colours) if flat else ()), *_spikes(statistics, colours)]
    if details is not None:
        findings += [*_mixtures(details), *_far_images(statistics, details)]
    return [finding._replace(title=f"{name}: {finding.title}") for finding in findings]


def _name_channels(indices: list[int], colours: Sequence[str]) -> str:
    plural = "s" * (len(indices) > 1)
    if colours:
        return f"{' and '.join(colours[index] for index in indices)} channel{plural}"
    return f"channel{plural} {some(map(str, indices), 12)}"


def _flat_channels(statistics: Statistics, colours: Sequence[str]) -> Iterator[Finding]:
    if statistics.per == "pixel":
        return
    if constant := np.flatnonzero(statistics.constant).tolist():
        yield Finding(
            f"constant {_name_channels(constant, colours)}",
            "Every pixel there has the same value, so it tells a model nothing. It keeps scale 1.",
        )
    if empty := np.flatnonzero(statistics.empty).tolist():
        yield Finding(f"empty {_name_channels(empty, colours)}", "Every pixel there is NaN, nodata or masked.")


def _spikes(statistics: Statistics, colours: Sequence[str]) -> Iterator[Finding]:
    """Yields findings for many pixels at one extreme: a fill value if far from the rest, or else saturation."""
    fills: dict[float, list[int]] = {}
    saturated: dict[int, float] = {}
    is_8_bit = statistics.dtype == "uint8"
    for channel, histogram in enumerate(statistics.histograms or ()):
        if len(histogram.keys) < (32 if is_8_bit else 8):  # Masks and drawings have few levels.
            continue
        for end, extreme in ((0, statistics.min), (-1, statistics.max)):
            share = histogram.counts[end] / histogram.counts.sum()
            if share >= _SPIKE_SHARE and _is_far_from_rest(histogram, end):
                fills.setdefault(float(extreme.flat[channel]), []).append(channel)
            elif end == -1 and _is_cut_off(histogram, share, is_photo=is_8_bit or statistics.max.max() == 1):
                saturated[channel] = share
    for value, channels in fills.items():
        yield Finding(
            f"{value:g} looks like an undeclared nodata value",
            f"It is common in the {_name_channels(channels, colours)} and far from every other value, so it skews "
            f"the mean and the std. If it marks missing pixels, set nodata to {value!r}.",
        )
    if saturated:
        yield Finding(
            f"saturated {_name_channels(list(saturated), colours)}",
            f"Up to {max(saturated.values()):.0%} of the pixels have the highest value. "
            "Detail there is lost, unless it is a plain background.",
            is_warning=not is_8_bit,
        )


def _is_far_from_rest(histogram: Histogram, end: int) -> bool:
    values = histogram.values if end == 0 else histogram.values[::-1]
    return bool(abs(values[1] - values[0]) > 0.5 * abs(values[-2] - values[1]))


def _is_cut_off(histogram: Histogram, share: float, *, is_photo: bool) -> bool:
    """Tells whether the highest value is clipping: values crowd up to a limit, but lie apart from a background."""
    least, most = _BLOWN_SHARES if is_photo else (_SATURATED_SHARE, 1)
    places = (histogram.values - histogram.values[0]) / np.ptp(histogram.values)
    # The share of the other pixels in the second-highest sixteenth of the range.
    near = histogram.counts[(places >= 0.875) & (places < 0.9375)].sum() / histogram.counts[:-1].sum()
    is_spike = histogram.counts[-1] > 4 * histogram.counts[:-1].mean()
    return bool(least <= share < most and is_spike and (near >= 0.5 / 16 or not is_photo))


def _mixtures(details: ReportSamples) -> Iterator[Finding]:
    counts = details.counts
    if counts["grey"] == counts["all"]:
        yield Finding(
            "grey stored as colour", "Every image has three equal channels. Set channels to 1.", is_warning=False
        )
    if counts["unit_range"] and counts["byte_range"] and counts["floats"]:
        yield Finding(
            "mixed scales, 0 to 1 and 0 to 255",
            f"{counts['unit_range']:,} images lie within 0 to 1 and {counts['byte_range']:,} reach into 0 to 255. "
            "Bring them to one scale.",
        )


def _outliers(statistics: Statistics, details: ReportSamples) -> list[tuple[str, float]]:
    """Returns the images whose channel means lie far from all the others', each with its distance in stds.

    Several may hide each other, so the farthest few are left out together, and then one fewer.
    """
    if statistics.is_complex or statistics.per != "channel" or not details.mean_sums:
        return []
    scale = np.where(statistics.std > 0, statistics.std, np.inf)
    means = {source: np.array(values) for source, values in details.extremes.items()}
    distances = {source: np.nan_to_num(np.abs(means[source] - statistics.mean) / scale) for source in means}
    far = sorted((s for s in means if distances[s].max() > _FAR_IN_STDS), key=lambda s: -distances[s].max())[:_FARTHEST]
    while far:
        others = details.counts["all"] - len(far)
        centre, square = (
            (np.array(total) - sum(means[source] ** power for source in far)) / max(others, 1)
            for power, total in enumerate(details.mean_sums, 1)
        )
        stands_out = np.abs(means[far[-1]] - centre) > _FAR_IN_SPREADS * np.sqrt(np.maximum(square - centre**2, 0))
        if others >= _LEAST_OTHERS and (stands_out & (distances[far[-1]] > _FAR_IN_STDS)).any():
            break
        far.pop()
    return [(source, float(distances[source].max())) for source in far]


def _far_images(statistics: Statistics, details: ReportSamples) -> Iterator[Finding]:
    if far_images := _outliers(statistics, details):
        listed = "; ".join(f"{source} ({distance:.1f})" for source, distance in far_images)
        yield Finding(
            "images that lie far from the rest",
            f"By a channel's mean, in stds: {listed}. Check that they belong.",
            pictures=[(source, details.thumbnails[source]) for source, _ in far_images if source in details.thumbnails],
        )

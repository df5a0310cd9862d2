"""Tabulates the statistics of groups, and finds the group that is an outlier."""

import numpy as np

from imagenorm.core.statistics import Statistics
from imagenorm.measure.comparison import by_channel

_FAR_SHIFT = 1.0  # In stds.
_FAR_RATIO = 2.0
_SHOWN_CHANNELS = 4


def table(statistics: Statistics) -> list[list[str]]:
    """Returns rows of text, header first, with each group's number of images, means and stds."""

    def format_channels(values: np.ndarray) -> str:
        ellipsis = ", ..." if len(values) > _SHOWN_CHANNELS else ""
        return ", ".join(f"{value:.6g}" for value in values[:_SHOWN_CHANNELS]) + ellipsis

    channels = {name: by_channel(group) for name, group in statistics.groups.items()}
    rows = [
        [name, f"{group.images:,}", format_channels(group.mean), format_channels(group.std)]
        for name, group in channels.items()
    ]
    return [["group", "images", "mean", "std"], *rows]


def standing_apart(statistics: Statistics) -> str | None:
    """Returns a sentence on the group that lies farthest from the median of the groups, or None if none is far."""
    channels = {name: by_channel(group) for name, group in statistics.groups.items() if not group.empty.any()}
    if len(channels) < 2:
        return None
    names = list(channels)
    means = np.array([np.abs(c.mean) if statistics.is_complex else c.mean for c in channels.values()])
    stds = np.array([group.std for group in channels.values()])
    # Of two groups, neither is the odd one; of more, the median lies among the ordinary ones.
    usual_mean, usual_std = (part[0] if len(names) == 2 else np.median(part, axis=0) for part in (means, stds))
    with np.errstate(divide="ignore", invalid="ignore"):
        shifts = np.where(usual_std > 0, np.abs(means - usual_mean) / usual_std, 0).max(axis=1)
        ratios = np.where((usual_std > 0) & (stds > 0), np.maximum(stds / usual_std, usual_std / stds), 1).max(axis=1)
    distances = np.maximum(shifts / _FAR_SHIFT, np.log(ratios) / np.log(_FAR_RATIO))
    far = int(distances.argmax())
    if distances[far] <= 1:
        return None
    others = repr(names[0]) if len(names) == 2 else "the others"
    return (
        f"The group {names[far]!r} stands apart from {others}: its mean by up to {shifts[far]:.1f} stds, "
        f"and its std by a factor of up to {ratios[far]:.1f}."
    )

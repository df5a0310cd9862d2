"""Detects training-serving skew from a client's classic mistakes, using a few numbers about each recent image."""

import functools
from typing import NamedTuple

import numpy as np

from imagenorm.core.kernel import is_nodata
from imagenorm.core.moments import Array
from imagenorm.core.statistics import Statistics
from imagenorm.measure.comparison import by_channel

WINDOW = 200  # Images.
BGR, SCALE = "bgr", "scale"
_SAMPLED_PIXELS = 256
_IMAGES_FOR_SCALE, _IMAGES_FOR_BGR = 25, 50
_UNIT = 1.25  # Values from 0 to 1, with room for a resize's overshoot.
_FAR_FROM_UNIT = 16
# Twice the log of how much likelier the images must be as BGR than as RGB.
_EVIDENCE = 25
# As BGR they must also lie this much nearer to training, in squared distance: other content is no swap.
_NEARER = 3
_LEAST_SPREAD = 0.02  # Of a clue between images, lest one picture sent over and over seem to be certain proof.


class Cause(NamedTuple):
    kind: str
    text: str


class Judge:
    """Compares images with training. An image's "clues" are its extremes, and how its red differs from its blue."""

    def __init__(self, training: Statistics, nodata: float | None) -> None:
        """Works out training's range and, for colour images, the clues that training data would give."""
        self._nodata, channels = nodata, by_channel(training)
        self._images = max(channels.images, 1)
        self._low, self._high = float(np.nanmin(training.min)), float(np.nanmax(training.max))
        self._typical = float(np.max(np.abs(channels.mean) + channels.std))
        self._expected: Array | None = None
        if len(channels.mean) in (3, 4) and channels.std[:3].all():
            self._centre, self._spread = channels.mean[:3].mean(), channels.std[:3].mean()
            means = (channels.mean[[0, 2]] - self._centre) / self._spread
            squares = means**2 + (channels.std[[0, 2]] / self._spread) ** 2
            self._levels, shares = np.zeros(0), np.zeros((0, 2))
            if training.histograms:
                self._levels = np.unique(training.percentile(np.arange(1, 8) * 12.5)[:, [0, 2]].mean(axis=1))
                both = training.histograms[0], training.histograms[2]
                shares = np.array([[h.counts[h.values > x].sum() / h.counts.sum() for h in both] for x in self._levels])
            self._expected = np.vstack([means / 4, squares / 8, shares]) @ [1, -1]

    def clues(self, pixels: Array, mask: Array | None) -> Array:
        """Returns a row of clues for each image that has a valid pixel among those sampled."""
        flat = pixels.reshape(len(pixels), -1, pixels.shape[-1])
        places = _sampled_places(flat.shape[1])
        sample = np.moveaxis(flat.take(places, axis=1), -1, 0)  # [channel, image, place]
        values = sample.astype(np.float32, order="C")
        valid = np.isfinite(values).all(axis=0)
        if mask is not None:
            valid &= mask.reshape(len(pixels), -1, mask.shape[-1]).take(places, axis=1).all(axis=-1)
        if self._nodata is not None:
            valid &= ~is_nodata(sample, self._nodata).any(axis=0)
        values[:, ~valid] = 0  # It adds nothing to a difference between channels.
        columns = [values.min(axis=(0, 2)), values.max(axis=(0, 2))]
        count = valid.sum(axis=1)
        if self._expected is not None:
            red, blue = values[0], values[2]
            lead = (red - blue) / np.float32(self._spread)
            level = (red + blue - np.float32(2 * self._centre)) / np.float32(self._spread)
            sums = [lead.sum(axis=1) / 4, (lead * level).sum(axis=1) / 8]
            sums += [((red > x).view(np.int8) - (blue > x)).sum(axis=1, dtype=np.int16) for x in self._levels.tolist()]
            columns += [total / np.maximum(count, 1) for total in sums]
        clues = np.stack(columns, axis=1).astype(np.float64)
        return clues[(count > 0) & np.isfinite(clues).all(axis=1)]

    def cause(self, clues: Array) -> Cause | None:
        return self._wrong_scale(clues[-_IMAGES_FOR_SCALE:]) or self._swapped_channels(clues[:, 2:])

    def _wrong_scale(self, clues: Array) -> Cause | None:
        """Detects pixels on another scale than training's, or already normalized, from their extremes."""
        if len(clues) < _IMAGES_FOR_SCALE:
            return None
        low, high = clues[:, 0].min(), clues[:, 1].max()
        ranges = (
            f"The values lie between {low:.3g} and {high:.3g}, and in training between {self._low:g} and {self._high:g}"
        )
        factor = "a factor of 255" if self._high < 256 * _UNIT else "scaling"
        if self._typical > _FAR_FROM_UNIT and low >= 1 - _UNIT and high <= _UNIT:
            blank = " Or the images are blank." if high == 0 else ""
            return Cause(SCALE, f"{factor}, 0 to 1 for 0 to {self._high:g}. {ranges}. Send stored pixels.{blank}")
        if self._typical > _FAR_FROM_UNIT and self._low >= 0 and -8 < low < 1 - _UNIT and high < 8:
            return Cause(SCALE, f"normalizing twice. {ranges}. Send stored pixels; the model normalizes them.")
        if self._high <= _UNIT and np.median(clues[:, 1]) > _FAR_FROM_UNIT:
            return Cause(SCALE, f"a factor of 255, 0 to 255 for 0 to 1. {ranges}. Scale them as training did.")
        return None

    def _swapped_channels(self, clues: Array) -> Cause | None:
        """Detects BGR sent for RGB, which flips each clue's sign. Distances are in units of the clues' spread."""
        if self._expected is None or len(clues) < _IMAGES_FOR_BGR:
            return None
        variation = np.cov(clues, rowvar=False) + _LEAST_SPREAD**2 * np.eye(clues.shape[1])
        gaps = clues.mean(axis=0)[:, None] + np.outer(self._expected, [-1, 1])
        as_rgb, as_bgr = (gaps * np.linalg.solve(variation, gaps)).sum(axis=0) / (1 / len(clues) + 1 / self._images)
        if as_rgb - as_bgr > _EVIDENCE and as_rgb > _NEARER * as_bgr:
            return Cause(BGR, "BGR for RGB. The first and third channels have changed places; OpenCV reads BGR.")
        return None


@functools.lru_cache(maxsize=16)
def _sampled_places(count: int) -> Array:
    """Returns the pixel indices to sample, spread by the golden ratio since an even stride could fall on one column."""
    if count <= _SAMPLED_PIXELS:
        return np.arange(count)
    return np.sort((np.arange(_SAMPLED_PIXELS) * (5**0.5 - 1) / 2 % 1 * count).astype(np.intp))

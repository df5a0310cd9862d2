"""Nyúl and Udupa's piecewise linear standardization of intensities."""

import itertools
import math
from typing import Annotated, Any

import pydantic
from pydantic import Field

from imagenorm.core.namespace import Namespace
from imagenorm.errors import ImagenormError
from imagenorm.steps.matching import Matching
from imagenorm.steps.protocol import Constants, Percentile
from imagenorm.steps.row_totals import RowTotals

_TOP = 100.0  # Where the last landmark goes. The first goes to 0.


class Landmarks(Matching):
    """Maps each image's percentiles onto standard ones, from 0 to 100, linearly between them and beyond the ends.

    Each channel has its own. An image whose first and last landmark are equal, as a constant one's are, becomes 0.

    Args:
        percentiles: The landmarks, in rising order. By default they are 1, 10, 20 … 90 and 99.
        reference: An image to take the standard landmarks from, as an array or a file. By default they are the
            average over the training images.
        mask: The key of a feature that is non-zero where pixels count. `nodata=0` leaves out a black background.

    Raises:
        ImagenormError: If the percentiles do not rise.

    Example:
        >>> ramp = np.arange(101.0).reshape(1, 101, 1)
        >>> imagenorm.fit(Landmarks(percentiles=(0, 50, 100), reference=ramp))(ramp**2)[0, 50].numpy()
        array([50.], dtype=float32)
    """

    percentiles: Annotated[tuple[Percentile, ...], Field(min_length=2)] = (1, *range(10, 100, 10), 99)

    @pydantic.model_validator(mode="after")
    def _check_order(self) -> "Landmarks":
        if any(low >= high for low, high in itertools.pairwise(self.percentiles)):
            raise ValueError(f"percentiles should rise, as in [1, 50, 99], but are {list(self.percentiles)}.")
        return self

    def summarize(self, xp: Namespace, values: Any, valid: Any) -> Any:
        marks = RowTotals(xp, xp.swapaxes(values, 1, 2), xp.swapaxes(valid, 1, 2)).percentiles(self.percentiles)
        stacked = xp.where((marks[-1] > marks[0])[:, None, :], xp.stack(marks, axis=1), math.nan)
        return self._flat(xp, stacked)

    def as_reference(self, xp: Namespace, summaries: Any) -> Any:
        marks = xp.reshape(summaries, [-1, len(self.percentiles), summaries.shape[-1] // len(self.percentiles)])
        return self._flat(xp, (marks - marks[:, :1]) / (marks[:, -1:] - marks[:, :1]) * _TOP)

    def apply(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        own, reference = self._landmarks(xp, values, constants)
        return xp.where(xp.isfinite(own[0]), _through(xp, values, own, reference), values * 0.0)

    def inverse(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        own, reference = self._landmarks(xp, values, constants)
        return xp.where(xp.isfinite(own[0]), _through(xp, values, reference, own), values)

    def _flat(self, xp: Namespace, marks: Any) -> Any:
        """Reshapes [images, landmarks, channels] to a row for each image."""
        return xp.reshape(marks, [-1, len(self.percentiles) * xp.sides(marks)[-1]])

    def _landmarks(self, xp: Namespace, values: Any, constants: Constants) -> tuple[Any, Any]:
        """Returns the images' and the reference's landmarks along a first axis, to broadcast against the values."""
        size = constants["reference"].shape[0]
        if values.shape[-1] not in (None, channels := size // len(self.percentiles)):
            raise ImagenormError(
                f"was fitted on {channels} channels, but got {values.shape[-1]}. Bring the data to that form, or fit "
                "again on it."
            )
        own = xp.reshape(xp.ensure_shape(constants["own"], [None, size]), [-1, len(self.percentiles), 1, channels])
        return xp.swapaxes(own, 0, 1), xp.reshape(xp.cast(constants["reference"], "float64"), [-1, 1, 1, channels])


def _through(xp: Namespace, values: Any, sources: Any, targets: Any) -> Any:
    """Maps values along the lines through these points. A value at which several points lie takes the last one's."""
    starts, lows = sources[:-1], targets[:-1]
    widths = sources[1:] - starts
    slopes = xp.where(widths > 0, (targets[1:] - lows) / widths, 0.0)
    result = None
    for start, slope, low in zip(*(xp.unstack(part, axis=0) for part in (starts, slopes, lows)), strict=True):
        line = (values - start) * slope + low
        result = line if result is None else xp.where(values >= start, line, result)
    return result

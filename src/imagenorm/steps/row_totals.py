"""The `Totals` of the values at hand, such as those of each image."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from imagenorm.core.namespace import Namespace, is_complex
from imagenorm.steps.protocol import Totals


def clip(xp: Namespace, values: Any, low: Any, high: Any) -> Any:
    """Clips float64 or complex128 values. Complex values are clipped in magnitude and keep their phase."""
    if not is_complex(values):
        return xp.clip(values, low, high)
    magnitude = xp.abs(values)
    factor = clip(xp, magnitude, low, high) / xp.where(magnitude > 0, magnitude, 1)
    return values * xp.cast(factor, values.dtype.name)


class RowTotals:
    """The totals of each row of an array or a tensor: reductions along the last axis over the `valid` values."""

    def __init__(self, xp: Namespace, values: Any, valid: Any) -> None:
        self._xp, self._values, self._valid = xp, values, valid
        self._count = xp.sum(xp.cast(valid, "int64"), axis=-1)
        self.has_values = self._count > 0

    def _average(self, values: Any) -> Any:
        xp = self._xp
        return xp.sum(xp.where(self._valid, values, 0), axis=-1) / self._divisor(values.dtype.name)

    def _divisor(self, dtype: str) -> Any:
        return self._xp.cast(self._xp.cast(self._xp.maximum(self._count, 1), "float64"), dtype)

    def _sortable_values(self, missing: float) -> Any:
        """Returns the values, or their magnitudes if they are complex, with `missing` for those that are not valid."""
        xp = self._xp
        return xp.where(self._valid, xp.abs(self._values) if is_complex(self._values) else self._values, missing)

    @functools.cached_property
    def mean(self) -> Any:
        rough = self._average(self._values)
        return rough + self._average(self._values - rough[..., None])  # Makes a flat channel's mean exact.

    @property
    def std(self) -> Any:
        return self._xp.sqrt(self._average(self._xp.abs(self._values - self.mean[..., None]) ** 2))

    @functools.cached_property
    def min(self) -> Any:
        return self._xp.min(self._sortable_values(math.inf), axis=-1)

    @functools.cached_property
    def max(self) -> Any:
        return self._xp.max(self._sortable_values(-math.inf), axis=-1)

    @property
    def covariance(self) -> Any:
        xp = self._xp
        is_complete = xp.broadcast_to(xp.all(self._valid, axis=-2, keepdims=True), xp.sides(self._valid))
        complete = RowTotals(xp, self._values, is_complete)
        centred = xp.where(is_complete, self._values - complete.mean[..., None], 0)
        products = xp.matmul(centred, xp.conj(xp.swapaxes(centred, -1, -2)))
        return products / complete._divisor(products.dtype.name)[..., None]

    def percentiles(self, qs: Sequence[float]) -> Sequence[Any]:
        xp = self._xp
        ordered, last = xp.sort(self._sortable_values(math.inf), axis=-1), xp.maximum(self._count - 1, 0)[..., None]
        position = xp.cast(last, "float64") * xp.cast([q / 100 for q in qs], "float64")
        rank = xp.cast(position, "int64")
        below, above = (xp.take_along_axis(ordered, at, axis=-1) for at in (rank, xp.minimum(rank + 1, last)))
        return xp.unstack(below + (above - below) * (position - xp.floor(position)), axis=-1)

    def clipped(self, low: Any, high: Any) -> Totals:
        return RowTotals(self._xp, clip(self._xp, self._values, low[..., None], high[..., None]), self._valid)

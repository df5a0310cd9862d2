"""The methods of `Normalize`. Each gives the offset and the scale of (x - offset) / scale."""

from collections.abc import Callable
from typing import Any, NamedTuple

from imagenorm.core.namespace import Namespace
from imagenorm.steps.protocol import Needs, Totals

# Directions with less variance than this share of the largest are rounding noise, and keep scale 1.
_WHITEN_TOLERANCE = 1e-13


class Method(NamedTuple):
    """A rule for the offset and the scale. `Normalize` deals with a scale of 0, and with a channel without values."""

    offset_and_scale: Callable[[Namespace, Totals, Any], tuple[Any, Any]]  # The last is the `Normalize`.
    needs: Needs
    takes_complex: bool


def _zscore(xp: Namespace, totals: Totals, step: Any) -> tuple[Any, Any]:
    return totals.mean, totals.std


def _center(xp: Namespace, totals: Totals, step: Any) -> tuple[Any, Any]:
    return totals.mean, 1.0


def _minmax(xp: Namespace, totals: Totals, step: Any) -> tuple[Any, Any]:
    return totals.min, totals.max - totals.min


def _maxabs(xp: Namespace, totals: Totals, step: Any) -> tuple[Any, Any]:
    return 0.0, xp.maximum(-totals.min, totals.max)


def _robust(xp: Namespace, totals: Totals, step: Any) -> tuple[Any, Any]:
    lower, median, upper = totals.percentiles([25, 50, 75])
    return median, upper - lower


def _stretch(xp: Namespace, totals: Totals, step: Any) -> tuple[Any, Any]:
    """Where the percentiles are equal, as in a nearly empty field, the range keeps its few bright spots within 1."""
    low, high = totals.percentiles(step.percentiles)
    return low, xp.where(high > low, high - low, totals.max - totals.min)


def _whiten(xp: Namespace, totals: Totals, step: Any) -> tuple[Any, Any]:
    """Returns the covariance's symmetric root as the scale (ZCA), the whitening that stays closest to the input."""
    variances, axes = xp.linalg.eigh(totals.covariance)
    variances = xp.real(variances)
    is_above_noise = variances > xp.max(variances, axis=-1, keepdims=True) * _WHITEN_TOLERANCE
    spread = xp.cast(xp.sqrt(xp.where(is_above_noise, variances, 1)), axes.dtype.name)
    return totals.mean, xp.matmul(axes * spread[..., None, :], xp.conj(xp.swapaxes(axes, -1, -2)))


METHODS = {
    "zscore": Method(_zscore, Needs.MOMENTS, takes_complex=True),
    "center": Method(_center, Needs.MOMENTS, takes_complex=True),
    "minmax": Method(_minmax, Needs.EXTREMES, takes_complex=False),
    "maxabs": Method(_maxabs, Needs.EXTREMES, takes_complex=True),
    "robust": Method(_robust, Needs.PERCENTILES, takes_complex=False),
    "stretch": Method(_stretch, Needs.PERCENTILES | Needs.EXTREMES, takes_complex=False),
    "whiten": Method(_whiten, Needs.MOMENTS | Needs.COVARIANCE, takes_complex=True),
}

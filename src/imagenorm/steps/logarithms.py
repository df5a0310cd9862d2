"""The steps that take a logarithm."""

import math
from typing import Annotated, Any

from pydantic import Field, FiniteFloat

from imagenorm.core.namespace import Namespace
from imagenorm.steps.protocol import Constants, Step

Floor = Annotated[FiniteFloat, Field(gt=0)] | None


class Log(Step):
    """Takes the natural logarithm of x + offset. Where that sum is zero or negative, the pixel is missing.

    Args:
        offset: What to add first. With 1, a count of zero becomes 0.
        floor: Raises smaller sums to this, so that none is missing.

    Example:
        >>> imagenorm.fit(Log(offset=1))(np.zeros((1, 1, 1))).numpy()
        array([[[0.]]], dtype=float32)
    """

    offset: FiniteFloat = 0.0
    floor: Floor = None

    def apply(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        return _logarithm(xp, values + self.offset, self.floor)

    def inverse(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        return xp.exp(values) - self.offset


class Decibels(Step):
    """Converts power to decibels, 10·log10(x). Where it is zero or negative, the pixel is missing.

    Args:
        amplitude: Whether the values are amplitudes, for 20·log10(x).
        floor: Raises smaller values to this, so that none is missing.

    Example:
        >>> imagenorm.fit(Decibels())(np.full((1, 1, 1), 0.01)).numpy()
        array([[[-20.]]], dtype=float32)
    """

    amplitude: bool = False
    floor: Floor = None

    @property
    def _factor(self) -> float:
        return (20 if self.amplitude else 10) / math.log(10)

    def apply(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        return _logarithm(xp, values, self.floor) * self._factor

    def inverse(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        return xp.exp(values / self._factor)


def _logarithm(xp: Namespace, values: Any, floor: float | None) -> Any:
    return xp.log(xp.where(values > 0, values, math.nan) if floor is None else xp.maximum(values, floor))

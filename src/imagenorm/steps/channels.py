"""The steps that may change the number of channels: windows, magnitudes and normalized differences."""

from typing import Any

import pydantic
from pydantic import NonNegativeInt

from imagenorm.core.namespace import Namespace
from imagenorm.errors import ImagenormError
from imagenorm.steps.protocol import Constants, Numbers, Step


class Window(Step):
    """Maps the values from `low` to `high` onto 0 to 1, and clamps the rest, as a radiologist's window does.

    Args:
        low: The value that becomes 0. With a list, each window gives a channel, or a copy of all the channels.
        high: The value that becomes 1, in the same form.

    Raises:
        ImagenormError: If the lists differ in length, or a `high` is not above its `low`.

    Example:
        >>> imagenorm.fit(Window([0, -20], [80, 180]))(np.full((1, 1, 1), 20.0)).numpy()
        array([[[0.25, 0.2 ]]], dtype=float32)
    """

    low: Numbers
    high: Numbers

    def __init__(self, low: Any, high: Any, **options: Any) -> None:
        super().__init__(**options | {"low": low, "high": high})

    @pydantic.model_validator(mode="after")
    def _check_windows(self) -> "Window":
        if len(self.low) != len(self.high) or any(low >= high for low, high in zip(self.low, self.high, strict=True)):
            raise ValueError(
                f"a window runs from its low to a greater high, but low is {list(self.low)} and high is "
                f"{list(self.high)}. For a level and a width, give level - width / 2 and level + width / 2."
            )
        return self

    @property
    def changes_channels(self) -> bool:
        return len(self.low) > 1

    @property
    def loses(self) -> str | None:
        return "the one scale that all channels shared" if self.changes_channels else None

    def apply(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        shares = [(values - low) / (high - low) for low, high in zip(self.low, self.high, strict=True)]
        joined = xp.concatenate(shares, _required(channel_axis)) if self.changes_channels else shares[0]
        return xp.clip(joined, 0.0, 1.0)

    def inverse(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        return values * (self.high[0] - self.low[0]) + self.low[0]


class Magnitude(Step):
    """Takes the absolute value. With `complex_pairs=True`, each two channels are a real and an imaginary part.

    Example:
        >>> imagenorm.fit(Magnitude())(np.full((1, 1, 1), 3 + 4j)).numpy()
        array([[[5.]]], dtype=float32)
    """

    @property
    def changes_channels(self) -> bool:
        return self.complex_pairs

    def check_complex(self, name: str) -> None:
        """Accepts complex values."""

    def apply(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        return xp.abs(values)

    @property
    def loses(self) -> str:
        return "the sign or the phase"


class NormalizedDifference(Step):
    """Adds the channel (a - b) / (a + b) behind the others, as for NDVI. It is 0 where a + b is 0.

    Args:
        a: The index of a channel, from 0, such as that of near infrared.
        b: The index of another, such as that of red.

    Raises:
        ImagenormError: If the two are the same.

    Example:
        >>> imagenorm.fit(NormalizedDifference(1, 0))(np.array([[[1.0, 3.0]]])).numpy()
        array([[[1. , 3. , 0.5]]], dtype=float32)
    """

    a: NonNegativeInt
    b: NonNegativeInt

    def __init__(self, a: Any, b: Any, **options: Any) -> None:
        super().__init__(**options | {"a": a, "b": b})

    @pydantic.model_validator(mode="after")
    def _check_channels(self) -> "NormalizedDifference":
        if self.a == self.b:
            raise ValueError(f"a and b are both channel {self.a}, so the result would always be 0. Name two channels.")
        return self

    @property
    def changes_channels(self) -> bool:
        return True

    def apply(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        axis = _required(channel_axis)
        if max(self.a, self.b) >= (values.shape[axis] or float("inf")):
            raise ImagenormError(
                f"{self!r} names channel {max(self.a, self.b)}, but there are {values.shape[axis]}. Count them from 0."
            )
        a, b = (xp.take(values, [index], axis=axis) for index in (self.a, self.b))
        total = a + b
        return xp.concatenate([values, xp.where(total == 0, 0.0, (a - b) / total)], axis)

    def inverse(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        return values[(..., slice(None, -1), *[slice(None)] * (-_required(channel_axis) - 1))]


def _required(channel_axis: int | None) -> int:
    if channel_axis is None:
        raise ImagenormError('this step adds channels, and the layout has none. Add an axis, and use "HWC" or "DHWC".')
    return channel_axis

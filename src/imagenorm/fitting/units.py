"""The units that a normalization was fitted in, so that it is never applied to pixels in others."""

from typing import NamedTuple

import numpy as np

from imagenorm.core.statistics import Statistics
from imagenorm.steps.normalize import Normalize
from imagenorm.steps.protocol import Step

_OVERSHOOT = 0.5  # Of the white level. Bicubic resizing in floats passes both ends.
_BYTE = 256
_SURELY_UNSCALED = 64  # Neither a share of white nor a logarithm of one comes this high.


def white_level(dtype: str) -> int:
    """Returns the stored value of white, which libraries that scale integers map to 1."""
    return {"uint8": 255, "uint16": 65535}.get(dtype, 1)


class Units(NamedTuple):
    """The type and the range of the values that were measured."""

    dtype: str
    low: float
    high: float

    @classmethod
    def of(cls, statistics: Statistics | None) -> "Units | None":
        """Returns the units that statistics show, or None if they are missing, complex or empty."""
        if statistics is None or statistics.is_complex or statistics.empty.all():
            return None
        return cls(statistics.dtype, float(np.nanmin(statistics.min)), float(np.nanmax(statistics.max)))

    def suit(self, dtype: str) -> bool:
        """Tells whether the values may have been pixels of this type, at most cast or resized."""
        if self.dtype in (dtype, "uint8"):
            return self.dtype == dtype
        white = white_level(dtype)
        if white == 1:  # Floats and wide integers may be in any units.
            return False
        are_whole = self.low.is_integer() and self.high.is_integer()
        if white > _BYTE >= self.high and "float" in self.dtype:  # It was on an 8-bit scale, or a smaller one.
            return False
        is_unscaled = self.high > _SURELY_UNSCALED or (are_whole and (self.high > 1 or "float" not in self.dtype))
        return is_unscaled and -_OVERSHOOT * white <= self.low and self.high <= (1 + _OVERSHOOT) * white


def mismatch(spec: Step, units: Units | None, dtype: str) -> str | None:
    """Says why a normalization does not suit pixels of this type. Only 8- and 16-bit pixels have known units."""
    if white_level(dtype) == 1:
        return None
    if isinstance(spec, Normalize) and spec.mean and spec.std and not spec.has_images:
        are_shares = max(map(abs, spec.mean)) <= 1 and max(spec.std) < 1
        is_dark = units is not None and units.dtype == dtype and units.high <= 1
        return "has a mean and a std for values from 0 to 1" if are_shares and not is_dark else None
    if units is None or units.suit(dtype):
        return None
    return f"was fitted on {units.dtype} values from {units.low:.4g} to {units.high:.4g}"

"""What a file says about the meaning of its stored samples."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np


class Scaling(NamedTuple):
    """The linear map from stored numbers to physical units: value = stored × slope + intercept."""

    slope: float | tuple[float, ...] = 1  # A tuple has a number for each sample of a pixel.
    intercept: float | tuple[float, ...] = 0

    @classmethod
    def of_bands(cls, slopes: Sequence[float], intercepts: Sequence[float]) -> "Scaling":
        """Returns the scaling of several bands, with a single number where all have the same."""
        return cls(*(numbers[0] if len(set(numbers)) == 1 else tuple(numbers) for numbers in (slopes, intercepts)))


class Alpha(NamedTuple):
    """Says which sample of a pixel is its opacity."""

    offset: int = -1  # Counted from the end, since a palette or CMYK changes the number of samples before it.
    is_premultiplied: bool = False
    may_be_band: bool = False  # In a raster, the sample that is marked as alpha is often really infrared.


class Metadata(NamedTuple):
    """A reader's description of the samples that it returns. `samples.interpret` applies it."""

    format: str
    axes: str | None = None  # A letter for each axis, if the file names them.
    scaling: Scaling = Scaling()
    physical: bool = False  # Whether the scaled values have units, so that they mean the same in any dtype.
    missing: tuple[float | None, ...] = (None,)  # The stored value that marks a gap, for each sample or for all.
    missing_is_rounded: bool = False  # Whether it was stored as text, which may round the extremes of floats.
    missing_is_colour: bool = False  # Whether a pixel is a gap only where each of its samples has its missing value.
    also_missing: tuple[float, ...] = ()  # Further stored values that mark a gap in any sample.
    valid_range: tuple[float, float] | None = None  # The least and the greatest stored value that is no gap.
    white: int = 0  # The stored value of full intensity, or 0 if the format defines none.
    colours: Literal["grey", "inverted", "palette", "cmyk"] | None = None  # None for RGB and for other bands.
    palette: np.ndarray | None = None  # [indices, 3] of uint8
    extra_samples: int = 0  # How many samples follow a pixel's colours.
    alpha: Alpha | None = None
    orientation: int = 1  # From 1 to 8, as in EXIF.
    affine: np.ndarray | None = None  # From a voxel's column, row and slice to its place in the scanner, as RAS.
    notes: Mapping[str, str] = {}  # Text for the user.


def exif_orientation(tag: object) -> int:
    """Returns a tag's value as an EXIF orientation. A missing or invalid value means upright."""
    return tag if isinstance(tag, int) and 1 <= tag <= 8 else 1

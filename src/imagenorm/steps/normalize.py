"""`Normalize`: the step that subtracts an offset and divides by a scale."""

import contextlib
import math
import os
import types
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, PlainSerializer, WrapValidator

from imagenorm.core.namespace import NUMPY, Namespace
from imagenorm.errors import ImagenormError, suggestion
from imagenorm.steps.given_image import GivenImage, serialize
from imagenorm.steps.methods import METHODS
from imagenorm.steps.protocol import Constants, Needs, Numbers, Percentile, Step, Totals


def _check_method(name: str) -> str:
    if name not in METHODS:
        raise ValueError(f"there is no method {name!r}. {suggestion(name, METHODS)}")
    return name


def _is_image(value: Any) -> bool:
    """Tells an image, its path or its stored form from one number or a list of them, which a config gives as text."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            float(value.replace(",", " ").split()[0] if value.strip(", ") else 0)
            return False
    if isinstance(value, list | tuple):
        return any(isinstance(row, list | tuple) for row in value)
    return isinstance(value, str | os.PathLike | dict | GivenImage) or NUMPY.ndim(value) > 1


NumbersOrImage = Annotated[
    Numbers,
    WrapValidator(lambda value, as_numbers: GivenImage.of(value) if _is_image(value) else as_numbers(value)),
    PlainSerializer(serialize),
]


class Normalize(Step):
    """What to measure and how to apply it. The default is a z-score for each channel, over the whole data set.

    Args:
        method: "zscore", "center", "minmax", "maxabs", "robust", "stretch" or "whiten".
        per: One statistic for each "channel", for each "pixel", or one that is "global".
        over: Whether statistics come from the "dataset", from each "image" or from each "batch".
        layout: The trailing axes, such as "HWC", "CHW" or "DHWC". Axes before them are batch axes.
        clip: Two percentiles to clip to before fitting, such as (0.5, 99.5).
        like: The key of a feature whose statistics, and whose unset options, to borrow.
        mask: The key of a feature that is non-zero where pixels count.
        nodata: A value that marks missing pixels.
        fill: What missing and non-finite pixels become after normalizing.
        complex_pairs: Whether each two channels are a real and an imaginary part.
        max_accumulator_bytes: The limit on memory for per-pixel statistics.
        mean: Given means, in the input's units: one for all, one for each channel, or an image such as a dark frame,
            as an array or a file.
        std: Given standard deviations, in the same forms. Where an image of them is not above 0, pixels are missing.
        by: The key of a feature or column, such as a site. Each of its values gets statistics of its own.
        percentiles: The two that "stretch" maps to 0 and 1, without clamping.
        fit_on: With `clip`, whether the method is fitted on the "clipped" values or, as in nnU-Net, the "unclipped".
        where: Fits on the images with these values alone, such as {"treatment": "DMSO"}. A list allows several.

    Raises:
        ImagenormError: If an option is unknown, or two do not go together.

    Example:
        >>> Normalize(clip=(0.5, 99.5))
        Normalize(clip=(0.5, 99.5))
    """

    method: Annotated[str, AfterValidator(_check_method)] = "zscore"
    mean: NumbersOrImage | None = None
    std: NumbersOrImage | None = None
    percentiles: tuple[Percentile, Percentile] = (1.0, 99.0)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _imply_per_pixel(cls, options: Any) -> Any:
        has_image = isinstance(options, dict) and any(_is_image(options.get(key, ())) for key in ("mean", "std"))
        return {"per": "pixel", **options} if has_image else options

    @pydantic.model_validator(mode="after")
    def _check_percentiles(self) -> "Normalize":
        if "percentiles" in self.model_fields_set and self.method != "stretch":
            raise ValueError(f'percentiles go with method="stretch", not "{self.method}". To clamp, use clip.')
        if self.percentiles[0] >= self.percentiles[1]:
            raise ValueError(f"percentiles holds a lower and a higher one, like (1, 99), not {self.percentiles}.")
        return self

    @pydantic.model_validator(mode="after")
    def _check_given_values(self) -> "Normalize":
        """Refuses a `mean` and `std` that are incomplete, or come with an option that needs measuring."""
        if not (self.mean or self.std):
            return self
        if not (self.mean and self.std):
            raise ValueError("mean and std go together. Give both; mean=0 or std=1 leaves that step out.")
        if isinstance(self.std, tuple) and min(self.std) <= 0:
            raise ValueError(f"std: the value should be greater than 0, but is {min(self.std):g}.")
        if len({*(lengths := self._given_lengths)} - {1}) > 1:
            raise ValueError(f"mean has {lengths[0]} values and std has {lengths[1]}. Give one a channel.")
        clashes = {
            f'method="{self.method}"': METHODS[self.method].needs != Needs.MOMENTS,
            f'per="{self.per}"': (self.per == "pixel") != self.has_images
            or (self.per == "global" and self.given_channels > 1),
            f'over="{self.over}"': self.over != "dataset",
            "clip": self.clip,
            "by": self.by is not None,
            "where": self.where,
            "complex_pairs": self.complex_pairs,
        }
        if clash := next((option for option, is_set in clashes.items() if is_set), None):
            raise ValueError(f"{clash} does not go with this mean and std, which are given. Drop it, or them.")
        return self

    @property
    def _given_lengths(self) -> list[int]:
        return [len(given) for given in (self.mean, self.std) if isinstance(given, tuple)]

    @property
    def given_channels(self) -> int:
        """The length of the given lists of means or stds: 0 if there is none, and 1 if one serves all channels."""
        return max(self._given_lengths, default=0)

    @property
    def has_images(self) -> bool:
        """Whether the mean or the std is a given image."""
        return any(isinstance(given, GivenImage) for given in (self.mean, self.std))

    @property
    def needs(self) -> Needs:
        return Needs.NOTHING if self.mean else METHODS[self.method].needs

    @property
    def takes_float32(self) -> bool:
        return self.over == "dataset" and not (self.mixes_channels or self.clip or self.has_images)

    def check_complex(self, name: str) -> None:
        if not METHODS[self.method].takes_complex:
            raise ImagenormError(
                f'{name}: method="{self.method}" needs ordered values, and these are complex. Use "maxabs", which '
                'keeps the phase, or "zscore"; or make the real and imaginary parts two channels.'
            )

    def fit(self, xp: Namespace, totals: Totals) -> Constants:
        offset, scale = map(xp.widen, METHODS[self.method].offset_and_scale(xp, totals, self))
        if not self.mixes_channels:
            scale = xp.where(totals.has_values & (scale > 0), scale, 1)
        return {"offset": xp.where(totals.has_values, offset, 0), "scale": scale}

    def given_constants(self, layout: str) -> Constants:
        mean, std = (_given_array(given, layout, self.has_images) for given in (self.mean, self.std))
        try:
            mean, std = NUMPY.broadcast_arrays(mean, std)
        except ValueError:
            raise ImagenormError(f"mean has the shape {mean.shape} and std {std.shape}. Give both one.") from None
        constants = self.fit(NUMPY, types.SimpleNamespace(mean=mean, std=std, has_values=NUMPY.ones(mean.shape, bool)))
        is_dead = ~(NUMPY.isfinite(mean) & NUMPY.isfinite(std) & (std > 0))
        return {name: NUMPY.where(is_dead, math.nan, constant) for name, constant in constants.items()}

    def apply(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        offset, scale = constants["offset"], constants["scale"]
        fitted_in = NUMPY if isinstance(offset, NUMPY.ndarray) else xp  # NumPy results are constants of a graph.
        if values.dtype.name == "float32" and not self.mixes_channels:
            coarse, factor, remainder = _float32_constants(fitted_in, offset, scale, values.shape)
            if self.method == "center":  # Grappler would drop a factor of 1, and then join the offset's two parts.
                return ((values - coarse) * (2 * factor) - 2 * remainder) * 0.5
            return (values - coarse) * factor - remainder
        centred = values - xp.cast(offset, values.dtype.name)
        if not self.mixes_channels:
            return centred / xp.cast(scale, values.dtype.name)
        is_present = xp.isfinite(centred)  # A missing channel must not spoil the others.
        mixed = _mix_channels(xp, xp.where(is_present, centred, 0), fitted_in.linalg.inv(scale), channel_axis)
        return xp.where(is_present, mixed, math.nan)

    def inverse(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        offset, scale = (xp.cast(constants[name], values.dtype.name) for name in ("offset", "scale"))
        return (_mix_channels(xp, values, scale, channel_axis) if self.mixes_channels else values * scale) + offset


def _given_array(given: Any, layout: str, beside_image: bool) -> Any:
    """Returns a given image in this layout, or given numbers as one for all or as one for each channel."""
    if isinstance(given, GivenImage):
        return NUMPY.asarray(given.in_layout(layout), "float64")
    shape = [-1 if axis == "C" else 1 for axis in layout] if beside_image and "C" in layout else [-1]
    return NUMPY.reshape(NUMPY.array(given, "float64"), shape if len(given) > 1 else ())


def _float32_constants(xp: Namespace, offset: Any, scale: Any, shape: Any) -> list[Any]:
    """Returns the constants of `(x - coarse) * factor - remainder`, which in float32 is as exact as its result."""
    # float32 holds only the coarse part of a large offset. The remainder is taken off after scaling, where
    # Grappler cannot fold the two parts back together.
    coarse = xp.cast(offset, "float32")
    remainder = xp.cast((offset - xp.cast(coarse, "float64")) / scale, "float32")
    parts = [coarse, xp.cast(1 / scale, "float32"), remainder]  # A float32 reciprocal is only approximate.
    # Broadcasting along a short last axis is slow, so the constants are spread over a whole row.
    row = NUMPY.zeros([side or 1 for side in shape[-2:]] if len(shape) >= 3 else [], NUMPY.float32)
    return [part + row if len(part.shape) else part for part in parts]


def _mix_channels(xp: Namespace, values: Any, matrix: Any, channel_axis: int | None) -> Any:
    """Multiplies each pixel by a matrix: one for all, or one for each image."""
    moved = values[..., None] if channel_axis is None else xp.moveaxis(values, channel_axis, -1)
    sides = xp.sides(moved)
    rows = xp.reshape(moved, [*sides[: len(matrix.shape) - 2], -1, sides[-1]])
    mixed = xp.reshape(xp.matmul(rows, xp.swapaxes(xp.cast(matrix, values.dtype.name), -1, -2)), sides)
    result = mixed[..., 0] if channel_axis is None else xp.moveaxis(mixed, -1, channel_axis)
    return xp.ensure_shape(result, list(values.shape))

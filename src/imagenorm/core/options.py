"""`Image`: how stored images become pixels."""

import math
import numbers
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field, PositiveInt

from imagenorm.core.spec import LayoutName, Spec
from imagenorm.errors import ImagenormError

Dtype = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
    "float16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip

MAX_PIXELS = 250_000_000
ORIENTATION = "RAS"  # Where the columns, rows and slices of a resampled volume advance: right, anterior, superior.


def _split_dimensions(value: Any) -> Any:
    return re.split(r"\s*[x×X,]\s*", value.strip()) if isinstance(value, str) else value


def _parse_size(value: Any) -> Any:
    sides = [value] if isinstance(value, int) else _split_dimensions(value)
    if not hasattr(sides, "__len__") or len(sides) not in (1, 2):
        raise ValueError(f"should be a height and a width, such as 224x224, but is {value!r}.")
    return (sides[0], sides[-1])


def _parse_spacing(value: Any) -> Any:
    if isinstance(value, str) and value == "median":
        return value
    try:
        parts = [value] if isinstance(value, numbers.Real) else _split_dimensions(value)
        steps = tuple(map(float, parts))
    except (TypeError, ValueError):
        steps = ()
    if isinstance(value, bool) or len(steps) not in (1, 3) or not all(0 < step < math.inf for step in steps):
        raise ValueError(
            'should be "median", or the distances between slices, rows and columns, such as 2.5x1x1, or one for all, '
            f"but is {value!r}."
        )
    return steps * (3 // len(steps))


def spacing_text(spacing: Sequence[float] | str) -> str:
    """Returns a spacing as it is printed, which `--spacing` reads too."""
    return spacing if isinstance(spacing, str) else "×".join(f"{step:.12g}" for step in spacing)


def _dtype_name(value: Any) -> Any:
    return getattr(value, "name", None) or getattr(value, "__name__", value)


def _to_int(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdigit() else value


Size = Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_parse_size)]
Patch = Annotated[
    tuple[PositiveInt, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, int) else _split_dimensions(value)),
]
Spacing = Annotated[tuple[float, float, float] | Literal["median"], BeforeValidator(_parse_spacing)]
Shape = Annotated[tuple[PositiveInt, ...], BeforeValidator(_split_dimensions)]


class Image(Spec):
    """How stored images become pixels.

    Commands and components infer unset options from the data. `decode` assumes three channels of uint8.

    Args:
        size: (height, width), "HxW" or one number to resize to.
        channels: 1 makes colour grey; 2 and 4 keep alpha.
        dtype: Of the pixels. Arrays are cast to it if their values fit.
        depth: 8 or 16 brings files of both depths to one, white to white.
        resize: "stretch"; "crop", to the centre; or "pad", whose padding is masked.
        interpolation: "bilinear", "bicubic" or "nearest".
        antialias: False resizes as `tf.image.resize` does by default, for a model that was trained so.
        alpha: "drop" it; put the image on "white" or "black"; or "mask" the transparent pixels. If it is left
            out, photographs lose their alpha, but a TIFF or an array keeps every band, since one may be infrared.
        exif: Whether to turn images upright.
        shape: Of stored arrays.
        layout: The axes of stored arrays, such as "CHW".
        nodata: A value that marks missing pixels.
        max_pixels: Larger images are refused from their headers.
        crop_ratio: Resizes the shorter side to `size / crop_ratio`, and then takes the centre.
        crop_rounding: Where that centre starts if the margin is odd: at the "even" pixel, as in torchvision and
            timm, or rounded "down", as in transformers.
        indices: The values are class ids: a palette's indices, in one channel, never blended or rescaled.
        prescale: Lets the JPEG decoder shrink by 2, 4 or 8 before resizing. Faster, but gives other pixels.
        masked: Stored arrays may carry masks of their own, as rasters do.
        spacing: Turns volumes to RAS, and resamples them to these distances between slices, rows and columns, in
            their files' units; or to the "median" of the training split.

    Raises:
        ImagenormError: If an option is unknown, out of range, or at odds with another.

    Example:
        >>> Image(size=224, resize="crop", crop_ratio=0.875).size_before_crop
        (256, 256)
    """

    size: Size | None = None
    channels: PositiveInt | None = None
    dtype: Annotated[Dtype, BeforeValidator(_dtype_name)] | None = None
    depth: Annotated[Literal[8, 16], BeforeValidator(_to_int)] | None = None
    resize: Literal["stretch", "crop", "pad"] = "stretch"
    interpolation: Literal["bilinear", "bicubic", "nearest"] = "bilinear"
    alpha: Literal["drop", "white", "black", "mask"] = "drop"
    exif: bool = True
    shape: Shape | None = None
    layout: LayoutName | None = None
    nodata: float | None = None
    max_pixels: PositiveInt = MAX_PIXELS
    crop_ratio: Annotated[float, Field(ge=0.01, le=1)] | None = None
    crop_rounding: Literal["even", "down"] = "even"
    indices: bool = False
    prescale: bool = False
    masked: bool = False
    antialias: bool = True
    spacing: Spacing | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _add_implied_options(cls, options: Any) -> Any:
        if isinstance(options, dict) and options.get("indices"):
            options = {"interpolation": "nearest", **options}
        if isinstance(options, dict) and options.get("crop_ratio"):
            options = {"resize": "crop", **options}
        return options

    @pydantic.model_validator(mode="after")
    def _check_geometry(self) -> "Image":
        if self.crop_ratio and self.resize != "crop":
            raise ValueError(f'crop_ratio goes with resize="crop", but resize is {self.resize!r}. Drop one.')
        if self.crop_rounding != "even" and not self.crop_ratio:
            raise ValueError("crop_rounding goes with crop_ratio. Give that too, or drop it.")
        if self.prescale and not self.antialias:
            raise ValueError("prescale averages pixels as it shrinks, which antialias=False rules out. Drop one.")
        return self

    @pydantic.model_validator(mode="after")
    def _check_spacing(self) -> "Image":
        for option in ("size", "crop_ratio", "resize", "prescale", "antialias") if self.spacing else ():
            if option in self.model_fields_set and getattr(self, option) is not None:
                raise ValueError(f"spacing resamples volumes, and {option} is for resizing 2-D images. Drop one.")
        if self.spacing and self.layout and re.sub("[TC]", "", self.layout) != "DHW":
            raise ValueError(
                f"spacing resamples volumes with the axes D, H and W in this order, but the layout is {self.layout!r}. "
                "Drop one."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _check_indices(self) -> "Image":
        allowed: dict[str, list[Any]] = {
            "interpolation": ["nearest"],
            "channels": [None, 1],
            "alpha": ["drop"],
            "depth": [None, 16],
        }
        for option, values in {**allowed, "prescale": [False]}.items():
            if self.indices and getattr(self, option) not in values:
                raise ValueError(
                    f"indices are class ids, which {option}={getattr(self, option)!r} would alter. Drop it."
                )
        return self

    @pydantic.model_validator(mode="after")
    def _check_consistency(self) -> "Image":
        if self.depth and self.dtype not in (None, f"uint{self.depth}"):
            raise ValueError(f"depth={self.depth} gives uint{self.depth}, not {self.dtype}. Leave dtype out.")
        if self.shape and len(self.shape) != len(self.stored_layout):
            raise ValueError(
                f"shape {self.shape} does not fit the layout {self.stored_layout!r}. "
                'Give a layout with one letter for each axis, such as "DHWC".'
            )
        if self.size and not self.is_flat:
            raise ValueError(f"only 2-D images can be resized, but the layout is {self.layout!r}. Drop size.")
        if self.size and self.size[0] * self.size[1] > self.max_pixels:
            raise ValueError(f"size {self.size} is over the limit of max_pixels={self.max_pixels}. Raise it.")
        return self

    def check_has_size(self) -> None:
        """Raises if an option for resizing is given without `size`. Call it once nothing else can fill in `size`."""
        for option in ("crop_ratio", "prescale", "antialias"):
            if getattr(self, option) != Image.model_fields[option].default and self.size is None:
                raise ImagenormError(f"{option} says how to resize, but no size is given. Give one, or drop {option}.")

    @property
    def summary(self) -> str:
        """A line for people to read, with the size, channels and dtype, and a nodata value that can be pasted."""
        size = "×".join(map(str, self.size)) if self.size else "own sizes"
        channels = f"{self.pixel_channels} channel{'s' * (self.pixel_channels > 1)}"
        nodata = "" if self.nodata is None else f", nodata {self.nodata!r}".removesuffix(".0")
        spacing = f", spacing {spacing_text(self.spacing)} in {ORIENTATION}" if self.spacing else ""
        return f"{size}, {channels}, {self.pixel_dtype}{nodata}{spacing}"

    def without_spacing(self) -> "Image":
        """Returns the options for volumes that are already resampled, as those are that reach a graph."""
        return Image(**{name: getattr(self, name) for name in self.model_fields_set - {"spacing"}})

    @property
    def size_before_crop(self) -> tuple[int, int]:
        """The height and width that a resized image must cover before its centre is cropped."""
        assert self.size is not None
        height, width = (math.floor(side / (self.crop_ratio or 1)) for side in self.size)
        return height, width

    @property
    def skips_antialiasing(self) -> bool:
        """Tells whether `antialias=False` changes the pixels. It does not with "nearest", which never blends."""
        return not self.antialias and self.interpolation != "nearest"

    @property
    def pixel_dtype(self) -> str:
        return self.dtype or f"uint{self.depth or 8}"

    @property
    def stored_layout(self) -> str:
        """The axes of a stored array."""
        if self.layout is not None:
            return self.layout
        return "HW" if self.shape and len(self.shape) == 2 else "HWC"

    @property
    def pixel_layout(self) -> str:
        """The axes of decoded pixels, which always have channels last."""
        return "HWC" if self.is_flat else self.stored_layout.replace("C", "") + "C"

    @property
    def is_flat(self) -> bool:
        return set(self.stored_layout) - {"C"} == {"H", "W"}

    @property
    def pixel_channels(self) -> int:
        if self.channels or not self.shape:
            return self.channels or (1 if self.indices else 3)
        return dict(zip(self.stored_layout, self.shape, strict=True)).get("C", 1)

    @property
    def has_mask(self) -> bool:
        """Tells whether decoding can give pixels that statistics must leave out."""
        return self.masked or self.alpha == "mask" or (self.resize == "pad" and self.size is not None)

    @property
    def mask_channels(self) -> int:
        """The mask's channel count: 1, or the pixels' with `masked`, as a raster may lack a value in one band alone."""
        return self.pixel_channels if self.masked else 1

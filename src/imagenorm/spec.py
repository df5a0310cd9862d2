"""`Image` and `Normalize`: frozen, validated descriptions of what to decode and how to normalize it."""

import json
import re
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from imagenorm.errors import ImagenormError, suggestion

Per = Literal["channel", "pixel", "global"]
Dtype = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
    "float16", "float32", "float64", "complex64", "complex128",
]  # fmt: skip

MAX_PIXELS = 250_000_000
MAX_ACCUMULATOR_BYTES = 2 << 30


class Spec(pydantic.BaseModel):
    """A frozen set of options whose mistakes are told in plain words."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="strings")

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except pydantic.ValidationError as error:
            # A misspelt key also shows as a missing one; the misspelling is the cause.
            first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            raise ImagenormError(self._explain(first)) from None

    @classmethod
    def _explain(cls, problem: Any) -> str:
        path = [str(part) for part in problem["loc"] if not isinstance(part, int)]
        where = "".join(f"{part}: " for part in path)
        if problem["type"] == "extra_forbidden":
            return f"unknown key {path[-1]!r}. {suggestion(path[-1], cls.model_fields)}"
        if problem["type"] == "value_error":
            return f"{where}{problem['ctx']['error']}"
        if problem["type"] == "missing" and len(problem["loc"]) == 1:
            return f"the key {path[0]!r} is missing. Add it."
        return f"{where}{problem['msg'].replace('Input', 'the value', 1)}, but is {problem['input']!r:.80}."

    def given(self) -> dict[str, Any]:
        """The options that were set outright, as JSON values."""
        return json.loads(self.model_dump_json(exclude_unset=True))

    def replace(self, **changes: Any) -> Any:
        return type(self)(**{**{name: getattr(self, name) for name in self.model_fields_set}, **changes})

    def __repr_args__(self) -> Any:
        fields = type(self).model_fields
        return [(name, value) for name, value in super().__repr_args__() if value != fields[str(name)].default]


def _split_dimensions(value: Any) -> Any:
    return re.split(r"\s*[x×X,]\s*", value.strip()) if isinstance(value, str) else value


def _parse_size(value: Any) -> Any:
    sides = [value] if isinstance(value, int) else _split_dimensions(value)
    if not hasattr(sides, "__len__") or len(sides) not in (1, 2):
        raise ValueError(f"should be a height and a width, such as 224x224, but is {value!r}.")
    return (sides[0], sides[-1])


def check_layout(layout: str) -> str:
    axes = layout.upper().lstrip("NB")  # NCHW is CHW behind a batch axis.
    if set(axes) - set("DHWTC") or len(set(axes)) < len(axes):
        raise ImagenormError(
            f"a layout names axes with the letters D, H, W, T and C, each once, but this is {layout!r}. "
            'Write it like "HWC", "CHW" or "HW".'
        )
    return axes


def _dtype_name(value: Any) -> Any:
    return getattr(value, "name", None) or getattr(value, "__name__", value)


def _to_int(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdigit() else value


Size = Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_parse_size)]
Shape = Annotated[tuple[PositiveInt, ...], BeforeValidator(_split_dimensions)]
LayoutName = Annotated[str, AfterValidator(check_layout)]
Key = str | int


class Image(Spec):
    """How stored images become pixels. See docs/inputs.md for every option."""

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

    @pydantic.model_validator(mode="after")
    def _check(self) -> "Image":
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
            return self.channels or 3
        return dict(zip(self.stored_layout, self.shape, strict=True)).get("C", 1)

    @property
    def has_mask(self) -> bool:
        """Whether decoding can give pixels that statistics must leave out."""
        return self.alpha == "mask" or (self.resize == "pad" and self.size is not None)


class Normalize(Spec):
    """What to measure and how to apply it. See docs/normalize.md for every option."""

    method: Literal["zscore", "center", "minmax", "maxabs", "robust", "whiten"] = "zscore"
    per: Per = "channel"
    over: Literal["dataset", "image", "batch"] = "dataset"
    layout: LayoutName | None = None
    clip: tuple[Annotated[float, Field(ge=0)], Annotated[float, Field(le=100)]] | None = None
    like: Key | None = None
    mask: Key | None = None
    nodata: float | None = None
    fill: float = 0.0
    complex_pairs: bool = False
    max_accumulator_bytes: PositiveInt = MAX_ACCUMULATOR_BYTES

    @pydantic.model_validator(mode="after")
    def _check(self) -> "Normalize":
        if self.clip and self.clip[0] >= self.clip[1]:
            raise ValueError(f"clip holds a lower and a higher percentile, like (0.5, 99.5), not {self.clip}.")
        if self.method == "whiten" and self.per != "channel":
            raise ValueError(f'whitening works across channels, not per="{self.per}". Use per="channel".')
        if self.per == "pixel" and self.over == "image":
            raise ValueError('within one image, a pixel has one value. Use over="dataset" or per="channel".')
        return self

    @property
    def needs_percentiles(self) -> bool:
        return self.method == "robust" or self.clip is not None

    def refuse_if_unservable(self, name: str) -> None:
        if self.over == "batch":
            raise ImagenormError(
                f'{name}: over="batch" cannot be served, since a prediction would depend on its neighbours '
                'in the request. Use over="dataset" or over="image".'
            )

"""`Step`: one operation of a normalization, with its options and its arithmetic."""

import enum
import numbers
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol

import pydantic
from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt

from imagenorm.core.namespace import Namespace
from imagenorm.core.spec import MAX_ACCUMULATOR_BYTES, LayoutName, Per, Spec
from imagenorm.errors import ImagenormError

Key = str | int
Constants = Mapping[str, Any]
_ONLY_FOR_FITTING = ("per", "over", "clip", "fit_on", "mask", "by", "where", "max_accumulator_bytes")


def _as_list(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [value] if isinstance(value, numbers.Real | str) else value


def _as_names(value: Any) -> Any:
    """Returns the texts that a cell may hold for these values. NumPy and TensorFlow spell a truth value differently."""
    if not isinstance(items := _as_list(value), list | tuple):
        return value
    spellings = ([str(item), str(item).lower()] if isinstance(item, bool) else [str(item)] for item in items)
    return [text for texts in spellings for text in texts]


Percentile = Annotated[float, Field(ge=0, le=100)]
Numbers = Annotated[tuple[FiniteFloat, ...], Field(min_length=1), BeforeValidator(_as_list)]
Names = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_as_names)]


class Needs(enum.Flag):
    """The kinds of totals that a step can be fitted on."""

    NOTHING = 0
    MOMENTS = enum.auto()
    EXTREMES = enum.auto()
    PERCENTILES = enum.auto()
    COVARIANCE = enum.auto()


class Totals(Protocol):
    """What a step is fitted on: the statistics of a data set or of each image. Complex values sort by magnitude.

    Each is an array with a value for each channel or pixel. The covariance has one more axis.
    """

    @property
    def has_values(self) -> Any: ...

    @property
    def mean(self) -> Any: ...

    @property
    def std(self) -> Any: ...

    @property
    def min(self) -> Any: ...

    @property
    def max(self) -> Any: ...

    @property
    def covariance(self) -> Any: ...

    def percentiles(self, qs: Sequence[float]) -> Sequence[Any]: ...

    def clipped(self, low: Any, high: Any) -> "Totals": ...


class Step(Spec):
    """One operation on pixels. A subclass adds its own options, and writes its arithmetic against `xp`.

    `xp` has NumPy's functions, for arrays or for tensors. A step gets float64 or complex128 values in which missing
    pixels are NaN, and must keep those NaN. Whatever is not finite after the last step becomes `fill`.
    `Normalize` describes the options that all steps share, which say where the totals come from.
    """

    per: Per = "channel"
    over: Literal["dataset", "image", "batch"] = "dataset"
    layout: LayoutName | None = None
    clip: tuple[Percentile, Percentile] | None = None
    like: Key | None = None
    mask: Key | None = None
    nodata: float | None = None
    fill: float = 0.0
    complex_pairs: bool = False
    max_accumulator_bytes: PositiveInt = MAX_ACCUMULATOR_BYTES
    by: Key | None = None
    fit_on: Literal["clipped", "unclipped"] = "clipped"
    where: Annotated[dict[Key, Names], Field(min_length=1)] | None = None

    @property
    def needs(self) -> Needs:
        """The totals that `fit` reads. With none, the step needs no pass over the data."""
        return Needs.NOTHING

    @property
    def takes_float32(self) -> bool:
        """Whether `apply`, as the only step, is as exact on float32 as its float32 result can show."""
        return False

    @property
    def changes_channels(self) -> bool:
        """Whether the result has other channels than the input."""
        return False

    @property
    def is_adaptive(self) -> bool:
        """Whether some of the constants come from each image or batch."""
        return self.over != "dataset"

    @property
    def assumes_units(self) -> bool:
        """Whether a default of the step holds only for pixels as they are decoded, so that it must come first."""
        return False

    def check_range(self, dtype: str, high: float) -> None:
        """Raises if the step's options cannot be meant for an input of this type whose values reach `high`."""

    def check_complex(self, name: str) -> None:
        """Raises if the step has no meaning for complex values."""
        raise ImagenormError(f"{name}: {self!r} needs real values, and these are complex. Take their magnitude first.")

    def fit(self, xp: Namespace, totals: Totals) -> Constants:
        """Returns the step's constants by name. Each has the shape of the totals, or further axes behind that."""
        return {}

    def given_constants(self, layout: str) -> Constants:
        """Returns the constants of a step that needs no totals, for images of this layout."""
        return {}

    def apply(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        """Returns the step's result. The constants that have the shape of the totals broadcast against `values`."""
        raise NotImplementedError(f"{type(self).__name__} must define apply.")

    def inverse(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        """Undoes `apply`, for the values that it did not clamp."""
        raise NotImplementedError(f"{type(self).__name__} has no inverse.")

    @property
    def loses(self) -> str | None:
        """What the step drops, so that nothing can undo it, or None if it has an inverse."""
        return "some of its input" if type(self).inverse is Step.inverse else None

    @pydantic.model_validator(mode="after")
    def _check_shared_options(self) -> "Step":
        if not self.is_fitted and (unused := [name for name in _ONLY_FOR_FITTING if name in self.model_fields_set]):
            raise ValueError(f"{unused[0]} says what to fit on, and {type(self).__name__} fits nothing. Drop it.")
        if self.clip and self.clip[0] >= self.clip[1]:
            raise ValueError(f"clip holds a lower and a higher percentile, like (0.5, 99.5), not {self.clip}.")
        if self.fit_on == "unclipped" and not self.clip:
            raise ValueError('fit_on="unclipped" goes with clip. Give that too, or drop it.')
        if self.mixes_channels and self.per != "channel":
            raise ValueError(f'whitening works across channels, not per="{self.per}". Use per="channel".')
        if self.per == "pixel" and self.over == "image":
            raise ValueError('within one image, a pixel has one value. Use over="dataset" or per="channel".')
        if self.by is not None and self.over != "dataset":
            raise ValueError(f'by divides a data set into groups, and over="{self.over}" measures none. Drop one.')
        if self.where and self.over != "dataset":
            raise ValueError(f'where picks images of a data set, and over="{self.over}" measures none. Drop one.')
        return self

    @property
    def steps(self) -> tuple["Step", ...]:
        """The step as a chain of one, so that callers treat steps and chains alike."""
        return (self,)

    @property
    def is_fitted(self) -> bool:
        """Whether this kind of step has constants."""
        return type(self).fit is not Step.fit

    @property
    def mixes_channels(self) -> bool:
        return Needs.COVARIANCE in self.needs

    @property
    def needs_percentiles(self) -> bool:
        return Needs.PERCENTILES in self.needs or self.clip is not None

    def __repr_args__(self) -> Any:
        return sorted(super().__repr_args__(), key=lambda option: option[0] in Step.model_fields)

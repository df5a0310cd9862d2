"""`Matching`: the base of the steps that make each image look like a reference."""

from typing import Annotated, Any

import pydantic
from pydantic import Field, FiniteFloat

from imagenorm.core.namespace import NUMPY, Namespace
from imagenorm.errors import ImagenormError
from imagenorm.steps.given_image import GivenImage
from imagenorm.steps.protocol import Constants, Needs, Step, Totals

White = Annotated[FiniteFloat, Field(gt=0)]


class Matching(Step):
    """A step that summarizes each image in a few numbers, and maps it so that those become the reference's.

    The reference is the average over the training images that are not blank, or the summary of a given image.
    `apply` and `inverse` get values of shape [images, pixels, channels], and the constants `own`, of shape
    [images, numbers], and `reference`, of shape [numbers].
    """

    reference: GivenImage | None = None

    @pydantic.model_validator(mode="after")
    def _check_unused_options(self) -> "Matching":
        for option in ("per", "over", "clip", "fit_on", "by", *(["where"] if self.reference else [])):
            if option in self.model_fields_set:
                raise ValueError(f"{type(self).__name__} maps each image onto one reference. Drop {option}.")
        return self

    @property
    def needs(self) -> Needs:
        return Needs.NOTHING if self.reference else Needs.MOMENTS

    @property
    def is_adaptive(self) -> bool:
        return True

    def summarize(self, xp: Namespace, values: Any, valid: Any) -> Any:
        """Returns each image's numbers, from its `valid` values. They are NaN for an image that is blank."""
        raise NotImplementedError(f"{type(self).__name__} must define summarize.")

    def as_reference(self, xp: Namespace, summaries: Any) -> Any:
        """Returns summaries in the form in which they are averaged."""
        return summaries

    def fit(self, xp: Namespace, totals: Totals) -> Constants:
        if not totals.has_values.all():
            raise ImagenormError(
                f"{self!r} finds every image blank, and has no reference. Check the data and its mask."
            )
        return {"reference": totals.mean}

    def given_constants(self, layout: str) -> Constants:
        assert self.reference is not None
        pixels = NUMPY.asarray(self.reference.in_layout(layout), "float64")
        pixels = NUMPY.moveaxis(pixels, layout.index("C"), -1) if "C" in layout else pixels[..., None]
        values = pixels.reshape(1, -1, pixels.shape[-1])
        self.check_range("float64", float(NUMPY.nanmax(values)))
        with NUMPY.errstate(all="ignore"):
            (summary,) = self.as_reference(NUMPY, self.summarize(NUMPY, values, NUMPY.isfinite(values)))
        if not NUMPY.isfinite(summary).all():
            raise ImagenormError(
                f"the reference, {self.reference!r}, is blank. Give an image like those to be matched."
            )
        return {"reference": summary}


class Stain(Matching):
    """A matching of the colours of RGB tiles. A blank tile stays as it is, and the others stay within 0 and `white`."""

    white: White = 255.0

    @property
    def assumes_units(self) -> bool:
        return "white" not in self.model_fields_set

    def check_range(self, dtype: str, high: float) -> None:
        if high > 1.5 * self.white or (high <= 1.5 < self.white / 2 and "float" in dtype):
            raise ImagenormError(
                f"{type(self).__name__} takes {self.white:g} for white, but the {dtype} values reach {high:.6g}. "
                "Give their value of white, such as white=1 or white=65535."
            )

    def _shares_of_white(self, xp: Namespace, values: Any) -> Any:
        if values.shape[-1] not in (3, None):
            raise ImagenormError(
                f"{type(self).__name__} needs red, green and blue, but there are {values.shape[-1]} channels. "
                "Set `channels` to 3 where the images are decoded."
            )
        return xp.clip(xp.ensure_shape(values, [None, None, 3]) / self.white, 0.0, 1.0)

    def _unless_blank(self, xp: Namespace, values: Any, constants: Constants, shares: Any) -> Any:
        """Returns the new colours, given as `shares` of white, or for a blank image its own `values`."""
        return xp.where(xp.isfinite(constants["own"][:, :1, None]), xp.clip(shares, 0.0, 1.0) * self.white, values)

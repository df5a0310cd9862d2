"""Macenko's normalization of haematoxylin and eosin."""

import math
from typing import Annotated, Any

from pydantic import Field, FiniteFloat

from imagenorm.core.namespace import Namespace
from imagenorm.steps.matching import Stain
from imagenorm.steps.protocol import Constants
from imagenorm.steps.row_totals import RowTotals

_LEVELS = 255.0  # The method's constants are for 8 bits.
_STRONG = 99  # The percentile of each stain's concentration that is matched.
_LEAST_TISSUE = 0.02  # With less, that percentile would measure the glass.
_LEAST_ANGLE = math.radians(1)  # Between two stains that can be told apart.
_LEAST_CONCENTRATION = 0.01


class Macenko(Stain):
    """Separates each RGB image into two stains, and mixes it anew from the reference's stains at their strength.

    A tile with less than 2% of tissue, or in which two stains cannot be told apart, stays as it is.

    Args:
        reference: An image, as an array or a file. By default, the training images' stains are averaged.
        white: The value of full intensity: 255, or for example 1 or 65535. The result is in the same units.
        light: The intensity of empty glass, on a scale of 0 to 255. Optical density is -ln((I + 1) / light).
        threshold: The least optical density of tissue, in every channel.
        percentile: The stains lie at this percentile of the tissue's angles, from either end.

    Raises:
        ImagenormError: If an option is out of range, or the reference cannot be read.

    Example:
        >>> imagenorm.fit(images, Macenko())(np.full((1, 1, 3), 250, np.uint8)).numpy()
        array([[[250., 250., 250.]]], dtype=float32)
    """

    light: Annotated[float, Field(gt=1, le=256)] = 240.0
    threshold: Annotated[FiniteFloat, Field(gt=0)] = 0.15
    percentile: Annotated[float, Field(ge=0, lt=50)] = 1.0

    def summarize(self, xp: Namespace, values: Any, valid: Any) -> Any:
        """Returns the optical densities of haematoxylin and of eosin, and then the strength of each."""
        density, counted = self._density(xp, values), xp.all(valid, axis=-1)
        is_tissue = counted & xp.all(density >= self.threshold, axis=-1)
        middle, across = _plane(xp, density, is_tissue)
        angles = xp.arctan2(_dot(xp, density, across[:, None, :]), _dot(xp, density, middle[:, None, :]))
        ends = RowTotals(xp, angles, is_tissue).percentiles([self.percentile, 100 - self.percentile])
        first, second = (middle * xp.cos(angle)[:, None] + across * xp.sin(angle)[:, None] for angle in ends)
        is_bluer = first[:, :1] > second[:, :1]  # Haematoxylin absorbs more red.
        stains = [xp.where(is_bluer, first, second), xp.where(is_bluer, second, first)]
        amounts = _unmix(xp, density, *(stain[:, None, :] for stain in stains))
        strengths = [RowTotals(xp, amount, counted).percentiles([_STRONG])[0] for amount in amounts]
        tissue, pixels = (xp.sum(xp.cast(flags, "float64"), axis=-1) for flags in (is_tissue, counted))
        is_usable = (tissue >= pixels * _LEAST_TISSUE) & (ends[1] - ends[0] >= _LEAST_ANGLE)
        is_usable = is_usable & (xp.minimum(*strengths) >= _LEAST_CONCENTRATION)
        return xp.where(is_usable[:, None], xp.concatenate([*stains, xp.stack(strengths, axis=-1)], -1), math.nan)

    def apply(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        own, reference = constants["own"][:, None, :], xp.cast(constants["reference"], "float64")
        amounts = _unmix(xp, self._density(xp, values), own[..., 0:3], own[..., 3:6])
        haematoxylin, eosin = (
            (amount * (reference[6 + index] / own[..., 6 + index]))[..., None] * reference[3 * index : 3 * index + 3]
            for index, amount in enumerate(amounts)
        )
        return self._unless_blank(xp, values, constants, xp.exp(-(haematoxylin + eosin)) * (self.light / _LEVELS))

    @property
    def loses(self) -> str:
        return "the colour that two stains do not explain"

    def _density(self, xp: Namespace, values: Any) -> Any:
        return -xp.log((self._shares_of_white(xp, values) * _LEVELS + 1.0) / self.light)


def _dot(xp: Namespace, first: Any, second: Any) -> Any:
    return xp.sum(first * second, axis=-1)


def _plane(xp: Namespace, density: Any, is_tissue: Any) -> tuple[Any, Any]:
    """Returns two unit vectors at right angles that span the plane in which each image's tissue varies most.

    The first points at the tissue's mean, so that angles do not wrap around, whatever signs the eigenvectors have.
    """
    channels = xp.swapaxes(density, 1, 2)
    totals = RowTotals(xp, channels, xp.broadcast_to(is_tissue[:, None, :], xp.sides(channels)))
    _, axes = xp.linalg.eigh(totals.covariance)
    minor, major = axes[..., 1], axes[..., 2]
    angle = xp.arctan2(_dot(xp, totals.mean, minor), _dot(xp, totals.mean, major))[:, None]
    return major * xp.cos(angle) + minor * xp.sin(angle), minor * xp.cos(angle) - major * xp.sin(angle)


def _unmix(xp: Namespace, density: Any, first: Any, second: Any) -> tuple[Any, Any]:
    """Returns the least-squares concentrations of two unit stains. It solves in closed form, which cannot fail."""
    overlap, along_first, along_second = _dot(xp, first, second), _dot(xp, density, first), _dot(xp, density, second)
    determinant = 1.0 - overlap * overlap
    return (along_first - overlap * along_second) / determinant, (along_second - overlap * along_first) / determinant

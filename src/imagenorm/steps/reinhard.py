"""Reinhard's transfer of colour, in CIE Lab."""

import math
from typing import Any

from imagenorm.core.namespace import NUMPY, Namespace
from imagenorm.steps.matching import Stain
from imagenorm.steps.protocol import Constants
from imagenorm.steps.row_totals import RowTotals

_BLANK_SPREAD = 1.0  # Of L, which runs from 0 to 100. A scanner's noise on empty glass stays below it.
_LEAST_SPREAD = 0.01  # Of a or b. Below it an image is grey, and they are only shifted.
_SRGB_TO_XYZ = ((0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227))
_ROOTS_TO_LAB = ((0.0, 116.0, 0.0), (500.0, -500.0, 0.0), (0.0, 200.0, -200.0))
_KNEE = 6 / 29  # Below it, Lab's cube root is a straight line.
_SRGB_KNEE, _SRGB_SLOPE = 0.04045, 12.92


class Reinhard(Stain):
    """Gives each RGB image the reference's mean and std of L, a and b. A blank tile stays as it is.

    Args:
        reference: An image, as an array or a file. By default the means and stds are averaged over the training images.
        white: The value of full intensity: 255, or for example 1 or 65535. The result is in the same units.
        mask: The key of a feature that is non-zero where pixels count, such as tissue.

    Raises:
        ImagenormError: If an option is unknown, or the reference cannot be read.

    Example:
        >>> matched = imagenorm.fit(Reinhard(reference=images[0]))(images)
        >>> np.allclose(matched[0], images[0], atol=1e-3)
        True
    """

    def summarize(self, xp: Namespace, values: Any, valid: Any) -> Any:
        lab = xp.swapaxes(_to_lab(xp, self._shares_of_white(xp, values)), 1, 2)
        totals = RowTotals(
            xp, lab, xp.broadcast_to(xp.all(xp.swapaxes(valid, 1, 2), axis=1, keepdims=True), xp.sides(lab))
        )
        spread = totals.std
        return xp.where(spread[:, :1] >= _BLANK_SPREAD, xp.concatenate([totals.mean, spread], -1), math.nan)

    def apply(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        return self._transfer(xp, values, constants, constants["own"][:, None, :], constants["reference"])

    def inverse(self, xp: Namespace, values: Any, constants: Constants, channel_axis: int | None) -> Any:
        return self._transfer(xp, values, constants, constants["reference"], constants["own"][:, None, :])

    def _transfer(self, xp: Namespace, values: Any, constants: Constants, source: Any, target: Any) -> Any:
        source, target = xp.cast(source, "float64"), xp.cast(target, "float64")
        spread, wanted = source[..., 3:], target[..., 3:]
        gain = xp.where(xp.minimum(spread, wanted) > _LEAST_SPREAD, wanted / spread, 1.0)
        lab = (_to_lab(xp, self._shares_of_white(xp, values)) - source[..., :3]) * gain + target[..., :3]
        return self._unless_blank(xp, values, constants, _from_lab(xp, lab))


def _matrices() -> tuple[Any, Any]:
    """Returns the matrices that take rows of linear RGB to XYZ as shares of white, and their cube roots to Lab."""
    to_xyz = NUMPY.array(_SRGB_TO_XYZ).T
    return to_xyz / to_xyz.sum(axis=0), NUMPY.array(_ROOTS_TO_LAB).T


def _to_lab(xp: Namespace, rgb: Any) -> Any:
    """Converts sRGB from 0 to 1 to Lab under D65, but leaves in L the 16 that matching would cancel."""
    to_xyz, to_lab = _matrices()
    linear = xp.where(rgb > _SRGB_KNEE, ((rgb + 0.055) / 1.055) ** 2.4, rgb / _SRGB_SLOPE)
    xyz = xp.matmul(linear, to_xyz)
    return xp.matmul(xp.where(xyz > _KNEE**3, xyz ** (1 / 3), xyz / (3 * _KNEE**2) + 4 / 29), to_lab)


def _from_lab(xp: Namespace, lab: Any) -> Any:
    from_xyz, from_lab = map(NUMPY.linalg.inv, _matrices())
    roots = xp.matmul(lab, from_lab)
    linear = xp.matmul(xp.where(roots > _KNEE, roots * roots * roots, (roots - 4 / 29) * (3 * _KNEE**2)), from_xyz)
    return xp.where(linear > _SRGB_KNEE / _SRGB_SLOPE, linear ** (1 / 2.4) * 1.055 - 0.055, linear * _SRGB_SLOPE)

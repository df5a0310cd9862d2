"""Brings a predicted image or volume from the model's grid back to that of its source."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from imagenorm.core.masked import Masked
from imagenorm.core.options import Image
from imagenorm.formats import declared_pixels, encoded, resampled
from imagenorm.formats.nifti_placement import NiftiPlacement
from imagenorm.formats.photo_headers import read_header
from imagenorm.formats.pixels import Pixels, Placement, Unreadable
from imagenorm.pixels import resize_numpy
from imagenorm.pixels.resampling import Resampling, interpolate

_RESIZING = ("size", "resize", "crop_ratio", "crop_rounding")


@dataclasses.dataclass(frozen=True)
class Placed:
    """A result on the grid of a source whose place in the world is known. Its mask is false outside a crop."""

    result: Masked
    layout: str
    placement: Placement


class SourceGrid:
    """The grid of one example's image `key`, which a model reads as `image` says."""

    def __init__(self, values: Mapping[str, bytes | Pixels], key: str, image: Image) -> None:
        value, grid = values[key], resampled.grid_of(values)
        self._image, self._axes = image, image.pixel_layout[:-1]
        self._sides = _sides_of(value, image)
        self._resampling = Resampling(grid, image.spacing) if grid and isinstance(image.spacing, tuple) else None
        self._placement = _placement_of(value, self._sides)

    def restore(self, result: np.ndarray, target: Image | None) -> np.ndarray | Placed:
        """Returns an output on this grid if it has a value for each pixel that the model saw, and else unchanged.

        `target` says how the output's true values were read in training, if it had any.
        """
        image, rank = self._image, len(self._axes)
        sides = self._sides | (self._resampling.sides if self._resampling else {})
        seen = image.size or tuple(map(sides.get, self._axes))
        is_alike = not (target and image.size) or all(getattr(target, key) == getattr(image, key) for key in _RESIZING)
        if not (self._sides and is_alike and result.shape[:rank] == seen and result.ndim <= rank + 1):
            return result
        layout = image.pixel_layout[: result.ndim]
        interpolation = (target or image).interpolation if result.dtype.kind in "fc" else "nearest"
        restored = Masked(result)
        if self._resampling:
            restored = Masked(self._resampling.undo(result, layout, interpolation))
        elif image.size:
            restored = _undo_resizing(result, (self._sides["H"], self._sides["W"]), image, interpolation)
        if self._placement is None:  # Neither a PNG nor an array can mark what a crop left out.
            return restored.pixels if restored.mask is None else result
        if restored.mask is not None and isinstance(self._placement, NiftiPlacement):
            raise Unreadable(
                "the model crops it, and NIfTI cannot mark the voxels that have no prediction; "
                "train with `resize: pad` or with `patch`"
            )
        return Placed(restored, layout, self._placement)


def _sides_of(value: bytes | Pixels, image: Image) -> dict[str, int]:
    """Returns the length of each axis of an upright image by its letter, or nothing if no header tells them."""
    if isinstance(value, Pixels):
        return dict(zip(declared_pixels.axes_of(value, image), value.shape, strict=True))
    size = encoded.upright_size(read_header(value), image)
    if all(size) and image.is_flat:
        return dict(zip("HW", size, strict=True))
    return dict(zip(image.stored_layout, image.shape or (), strict=False))


def _placement_of(value: bytes | Pixels, sides: dict[str, int]) -> Placement | None:
    if not isinstance(value, Pixels):
        return None
    placement = value.placement or (NiftiPlacement.of_grid(value.grid) if value.grid and "D" in sides else None)
    return placement if placement and placement.places(sides) else None


def _undo_resizing(result: np.ndarray, size: tuple[int, int], image: Image, interpolation: str) -> Masked:
    """Resizes a result to `size`, without its padding. Pixels that a crop left out are zero, and masked."""
    footprints = resize_numpy.footprints(size, image)
    positions, margins = {}, [(0, 0)] * result.ndim
    for axis, (begin, end, resized) in enumerate(footprints):
        centres = np.arange(size[axis]) + 0.5
        before, after = int((centres < begin).sum()), int((centres > end).sum())
        scale = (resized.stop - resized.start) / (end - begin)
        positions[axis], margins[axis] = (centres[before : size[axis] - after] - begin) * scale - 0.5, (before, after)
    unpadded = result[tuple(footprint.resized for footprint in footprints)]
    pixels = interpolate(Masked(unpadded), positions, interpolation).pixels
    if not np.any(margins):
        return Masked(pixels)
    covered = np.ones(pixels.shape[:2] + (1,) * (pixels.ndim - 2), bool)
    return Masked(np.pad(pixels, margins), np.pad(covered, margins))
